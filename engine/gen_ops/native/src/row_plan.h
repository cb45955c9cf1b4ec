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
    const fusion *fusion; /* may be null */
    const sum *sums;      /* of the results */
    ptrdiff_t period;     /* no piece has rows of two of these */
    bool streams;         /* whether results go past the cache */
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

static inline ptrdiff_t pieces_a_period(const plan *p) { return (p->period - 1) / p->grain + 1; }

/* The row in which the piece from `begin` adds up a summed result. */
static inline char *total_of(const plan *p, int a, ptrdiff_t begin) {
    const ptrdiff_t piece = begin / p->period * pieces_a_period(p) + begin % p->period / p->grain;
    return p->summed[a] + piece * p->r->shape[p->r->ndim - 1] * p->kernel->item_size;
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

/* Whether a step has overflowed or underflowed since the last call. The processor keeps note. */
bool gen_ops_left_the_range(void);

/* The first array that may show a row's need of float64, just after a kernel has returned
   `is_checked`: an operand if some step left the range, or else a result, or none at all. */
int gen_ops_first_suspect(const plan *p, bool is_checked);

/* A bit for the one row, or for each of a bundle, that has finite operands and an extreme array
   from `first` on: an operand that is far from 1, or a result that is not finite. */
uint32_t gen_ops_extreme_rows(const plan *p, ptrdiff_t n, void *const *arrays, int first,
                              bool is_bundle);

/* One row by `row`, and then in float64 if it needs that, whatever other rows have done. */
void gen_ops_run_row(plan *p, ptrdiff_t n, void *const *rows);

/* The bytes of `spare` that the next needs, besides room for one row of every array. */
size_t gen_ops_bundle_bytes(const plan *p);
void gen_ops_run_bundles(plan *p, ptrdiff_t begin, ptrdiff_t end, char *spare);

/* The sum of each of `n` groups of lanes, which it overwrites. */
void gen_ops_add_lanes(void *totals, void *groups, ptrdiff_t n, int size);

/* Whether the fused kernel has done the piece. */
bool gen_ops_run_fused(plan *p, ptrdiff_t begin, ptrdiff_t end);

#endif
