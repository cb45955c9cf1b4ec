/* What a generated C file gives to the run time. Stored packages keep a copy of this file, so a
   change of layout needs a new version in GEN_OPS_KERNEL. */
#ifndef GEN_OPS_KERNEL_H
#define GEN_OPS_KERNEL_H

#include <stddef.h>
#include <stdint.h>

/* Loops see whole groups only. With no remainder loop, every element meets the same code. */
#define GEN_OPS_GROUP_BYTES 256

typedef struct {
    int item_size; /* 4 for float, 8 for double */
    int variables; /* inputs, data and params */
    int params;
    int hoisted; /* values that depend on the params alone */
    int results;
    int cost; /* of one element, in multiplications */

    /* `arrays` are contiguous and no output overlaps another array: two head gradients, the
       variables, the hoisted values, the results, and one flag an element. */
    void (*loop)(size_t groups, void *const *arrays);
    /* Computes element `i` again, after `loop` has flagged it. May be null. Where float32 has
       the float64 kernel's, that kernel's loop computes its flagged elements together. */
    void (*rare)(size_t i, void *const *arrays);
    /* Computes the hoisted values of element `i`. Null if there are none. */
    void (*hoist)(size_t i, void *const *arrays);

    /* How many of the two head gradients `loop` and `rare` multiply by: as many as the kernel's
       usual caller has. Version 1 ended before this field, and always took both. */
    int heads;
} gen_ops_kernel;

/* The exported kernels: float32, then float64. Where float32 has no loop, a third does its work
   in float64. */
#define GEN_OPS_KERNEL(name) const gen_ops_kernel gen_ops_v2_##name[]

/* One long chain of dependent steps leaves the processor idle, so a loop takes four vectors at a
   time: up to 1.8 times as fast. gcc has no pragma for that, but fills a whole vector of a loop's
   narrowest type. So flags are a quarter as wide as numbers, and every loop writes them. */
typedef uint8_t gen_ops_flag_f32;
typedef uint16_t gen_ops_flag_f64;

#if defined(__clang__)
#define GEN_OPS_VECTORIZE _Pragma("clang loop vectorize(assume_safety) interleave_count(4)")
#else
#define GEN_OPS_VECTORIZE _Pragma("omp simd")
#endif

#endif
