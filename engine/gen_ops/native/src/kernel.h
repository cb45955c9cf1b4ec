/* What a generated C file gives to the run time. Stored packages keep a copy of this file, so a
   change of layout needs a new version in GEN_OPS_KERNEL. */
#ifndef GEN_OPS_KERNEL_H
#define GEN_OPS_KERNEL_H

#include <stddef.h>

/* Loops see whole groups only. With no remainder loop, every element meets the same code. */
#define GEN_OPS_GROUP 32

typedef struct {
    int item_size; /* 4 for float, 8 for double */
    int variables; /* inputs, data and params */
    int params;
    int hoisted; /* values that depend on the params alone */
    int results;
    int cost; /* of one element, in multiplications */

    /* `arrays` are contiguous and no output overlaps another array: two head gradients, the
       variables, the hoisted values, the results and, if `rare` is set, one flag an element. */
    void (*loop)(size_t groups, void *const *arrays);
    /* Computes element `i` again, after `loop` has flagged it. May be null. */
    void (*rare)(size_t i, void *const *arrays);
    /* Computes the hoisted values of element `i`. Null if there are none. */
    void (*hoist)(size_t i, void *const *arrays);
} gen_ops_kernel;

/* The exported pair of kernels: float32, then float64. */
#define GEN_OPS_KERNEL(name) const gen_ops_kernel gen_ops_v1_##name[2]

/* Two vectors at a time, because one long chain of dependent steps leaves the processor idle. */
#if defined(__clang__)
#define GEN_OPS_VECTORIZE_F32 _Pragma("clang loop vectorize(assume_safety) interleave_count(2)")
#define GEN_OPS_VECTORIZE_F64 GEN_OPS_VECTORIZE_F32
#elif defined(__AVX512F__)
#define GEN_OPS_VECTORIZE_F32 _Pragma("omp simd simdlen(32)")
#define GEN_OPS_VECTORIZE_F64 _Pragma("omp simd simdlen(16)")
#else
#define GEN_OPS_VECTORIZE_F32 _Pragma("omp simd")
#define GEN_OPS_VECTORIZE_F64 GEN_OPS_VECTORIZE_F32
#endif

#endif
