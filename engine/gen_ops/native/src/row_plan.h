/* What the two drivers of row kernels share. */
#ifndef GEN_OPS_ROW_PLAN_H
#define GEN_OPS_ROW_PLAN_H

#include <stdatomic.h>

#include "rows.h"
#include "storage.h"

typedef struct {
    const row_request *r;
    const gen_ops_row_kernel *kernel;
    const array *const *arrays; /* operands, then results; null for a result that is not wanted */
    view *views;                /* of the first rows */
    char **summed;              /* for each that is summed, a row for each piece; or else null */
    ptrdiff_t even;             /* so many rows in turn are evenly spaced in every array */
    ptrdiff_t batch, pitch, grain;
    atomic_int faults;
} plan;

/* The stride of the axis that is `back` from the end, 0 where the array is broadcast. */
static inline ptrdiff_t stride(const array *a, int back) {
    return back > a->ndim || a->shape[a->ndim - back] == 1 ? 0 : a->strides[a->ndim - back];
}

static inline char *row_of(const row_request *r, const array *a, ptrdiff_t row) {
    char *start = a->data;
    for (int back = 2; back < r->ndim; back++) {
        start += row % r->shape[r->ndim - back] * stride(a, back);
        row /= r->shape[r->ndim - back];
    }
    return r->ndim > 1 ? start + row * stride(a, r->ndim) : start;
}

/* The last group of a row that is still to be loaded. */
static inline void pad(char *row, ptrdiff_t n, int size) {
    const ptrdiff_t last = (n - 1) & -GEN_OPS_LANES;
    for (int i = 0; n && size == 4 && i < GEN_OPS_LANES; i++) ((float *)row)[last + i] = 1;
    for (int i = 0; n && size == 8 && i < GEN_OPS_LANES; i++) ((double *)row)[last + i] = 1;
}

static inline ptrdiff_t width_of(const gen_ops_row_kernel *k, int a, ptrdiff_t n) {
    return k->kinds[a] == 'r' ? n : 1;
}

static inline void check_labels(plan *p, const char *first, ptrdiff_t apart, ptrdiff_t count) {
    const uint64_t n = p->r->shape[p->r->ndim - 1];
    int misses = 0;
    for (ptrdiff_t i = 0; i < count; i++) misses |= *(const uint64_t *)(first + i * apart) >= n;
    if (misses) p->faults |= LABEL_OUT_OF_RANGE;
}

/* One row by `row`. A float32 row whose operands are finite and whose results are not is computed
   again in float64. */
void gen_ops_run_row(plan *p, ptrdiff_t n, void *const *rows, const void *const *next);

/* The bytes of `spare` that the next needs, besides room for one row of every array. */
size_t gen_ops_bundle_bytes(const plan *p);
void gen_ops_run_bundles(plan *p, ptrdiff_t begin, ptrdiff_t end, char *spare);

#endif
