/* What the C file of a row-wise op gives to the run time. Stored packages keep a copy of this
   file, so a change of layout needs a new version in GEN_OPS_ROW_KERNEL. */
#ifndef GEN_OPS_ROW_H
#define GEN_OPS_ROW_H

#include <stdbool.h>
#include <stddef.h>

/* A row is read and written in whole groups of this many elements, so its arrays are padded. */
#define GEN_OPS_LANES 32

typedef struct {
    int item_size; /* 4 for float, 8 for double */
    int operands, results;
    int scratch; /* rows that carry values from one pass to a later one */
    int cost;    /* of one element, in multiplications */
    /* For each operand and result: 'r' for a row, '1' for one number, 'l' for an int64 label,
       '0' for a gradient that is always 0, and so is not written. */
    const char *kinds;
    /* One row. `arrays` are the operands, the results and the scratch rows, all contiguous.
       `next` guesses where each operand's and result's next row lies, for prefetching only.
       Returns true only if the run time need not look for results that are not finite. */
    bool (*row)(ptrdiff_t length, void *const *arrays, const void *const *next);
    /* The same, quicker, but it returns false if the row needs `row`. May be null. */
    bool (*usual)(ptrdiff_t length, void *const *arrays, const void *const *next);
} gen_ops_row_kernel;

/* The exported pair of kernels: float32, then float64. */
#define GEN_OPS_ROW_KERNEL(name) const gen_ops_row_kernel gen_ops_row_v1_##name[2]

/* The same for a bundle: GEN_OPS_LANES rows side by side, of at most 1,024 entries. Each array
   holds one entry of every row, then the next. `odd` has a number for each row, which is set to 1
   if that row needs `rows->row`. */
typedef struct {
    bool (*bundle)(ptrdiff_t length, void *const *arrays, void *odd);
    const gen_ops_row_kernel *rows; /* in another library, so the run time fills it in */
} gen_ops_row_bundles;

#define GEN_OPS_ROW_BUNDLES(name, f32, f64)                                                        \
    gen_ops_row_bundles gen_ops_bundles_v1_##name[2] = {{f32, NULL}, {f64, NULL}}

#endif
