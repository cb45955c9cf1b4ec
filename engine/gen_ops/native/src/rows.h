/* How a row kernel is run on another library's arrays. A serialised XLA executable holds a
   `row_request` and its `tensor`s, so a change of layout needs a new `_ROW` in `native/xla.py`. */
#ifndef GEN_OPS_ROWS_H
#define GEN_OPS_ROWS_H

#include "row.h"
#include "strided.h"

typedef struct {
    python_layout python;
    const void *kernel; /* a `gen_ops_row_kernel`, or a `gen_ops_row_bundles` */
    ptrdiff_t is_bundled, grain;
    ptrdiff_t variables, ndim; /* the operands after so many are head gradients */
    ptrdiff_t shape[]; /* that all broadcast to, with the row last. Each result's `sum` follows. */
} row_request;

/* So many neighbouring rows, or else entries of a row, are added up in a result. 0 for none. */
typedef struct {
    ptrdiff_t period, run;
} sum;

typedef struct {
    intptr_t slot; /* in `data`; -1 for an operand that is 0, or a result that is not wanted */
    intptr_t stored, ndim;
    ptrdiff_t sizes[]; /* followed by as many strides */
} tensor;

/* A kernel that `native/fused_rows.py` has compiled. */
typedef struct {
    /* `count` rows of `n`. The bytes of each array go along a pass, from row to row, and to what is
       prefetched. Returns false if a row is not ordinary. */
    bool (*run)(ptrdiff_t n, void *const *arrays, const ptrdiff_t *steps, const ptrdiff_t *apart,
                const ptrdiff_t *ahead, ptrdiff_t count);
    intptr_t is_across; /* whether it is the rows that lie side by side, and not their entries */
    intptr_t together;  /* the most rows that go through a pass together */
    char in_place[];    /* for each operand and result */
} fusion;

enum { OUT_OF_MEMORY = 1, LABEL_OUT_OF_RANGE = 2 };

/* `words` describe each operand and result in turn. `f` may be null. Returns the faults. */
int gen_ops_run_tensor_rows(const row_request *r, const tensor *words, const fusion *f,
                            char *const *data, int threads);

#endif
