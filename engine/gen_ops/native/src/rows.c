/* Feeds a row kernel from arrays of any strides, a row at a time. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "drivers.h"

enum { STACK_BYTES = 65536 };

typedef struct {
    const gen_ops_row_kernel *kernel;
    const array *const *arrays; /* operands, then results; null for a result that is not wanted */
    const char *stored;
    const char *summed;         /* for each result, whether it is added up over each piece's rows */
    const ptrdiff_t *shape;     /* that all broadcast to; the row is the last axis */
    int ndim;
    ptrdiff_t grain;
    atomic_bool out_of_memory;
} plan;

/* The stride of the axis that is `back` from the end, 0 where the array is broadcast. */
static ptrdiff_t stride(const array *a, int back) {
    return back > a->ndim || a->shape[a->ndim - back] == 1 ? 0 : a->strides[a->ndim - back];
}

static char *row_of(const plan *p, const array *a, ptrdiff_t row) {
    char *start = a->data;
    for (int back = 2; back < p->ndim; back++) {
        start += row % p->shape[p->ndim - back] * stride(a, back);
        row /= p->shape[p->ndim - back];
    }
    return p->ndim > 1 ? start + row * stride(a, p->ndim) : start;
}

#define FOR_TYPE(real)                                                                             \
    static void pad_##real(real *to, ptrdiff_t n) {                                                \
        for (ptrdiff_t i = n; i % GEN_OPS_LANES; i++) to[i] = 1;                                   \
    }                                                                                              \
    static void add_##real(real *restrict to, const real *restrict from, ptrdiff_t n) {            \
        for (ptrdiff_t i = 0; i < n; i++) to[i] += from[i];                                        \
    }
FOR_TYPE(float)
FOR_TYPE(double)

static void run_rows(const plan *p, ptrdiff_t begin, ptrdiff_t end, char *spare, size_t row_bytes) {
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, given = k->operands + k->results;
    const ptrdiff_t n = p->shape[p->ndim - 1];
    const bool whole = n % GEN_OPS_LANES == 0;
    void *rows[given + k->scratch];
    const void *next[given];
    const char *gathered[given];
    for (int a = 0; a < given + k->scratch; a++) rows[a] = spare + a * row_bytes;
    memcpy(next, rows, sizeof next);
    memset(gathered, 0, sizeof gathered);
    bool is_usual = k->usual;

    for (ptrdiff_t row = begin; row < end; row++) {
        for (int a = 0; a < given; a++) {
            const array *source = p->arrays[a];
            if (!source || (a >= k->operands && p->summed[a - k->operands])) continue;
            char *start = row_of(p, source, row);
            const ptrdiff_t step = stride(source, 1);
            const int stored = p->stored ? p->stored[a] : AS_COMPUTED;
            if (step == (stored ? 2 : size)) next[a] = (void *)((uintptr_t)start + stride(source, 2));
            if (!stored && (k->kinds[a] == '1' || (whole && step == size))) {
                rows[a] = start;
            } else if (a < k->operands && start != gathered[a]) {
                gathered[a] = start;
                load(rows[a], start, step, k->kinds[a] == '1' ? 1 : n, size, stored);
                size == 4 ? pad_float(rows[a], n) : pad_double(rows[a], n);
            }
        }
        /* Unusual rows come together, so after one the rest of the piece does not try. */
        is_usual = is_usual && k->usual(n, rows, next);
        if (!is_usual) k->row(n, rows, next);
        for (int a = k->operands; a < given; a++) {
            const array *result = p->arrays[a];
            if (!result || rows[a] != spare + a * row_bytes) continue;
            if (!p->summed[a - k->operands]) {
                store(row_of(p, result, row), stride(result, 1), rows[a],
                      k->kinds[a] == '1' ? 1 : n, size, p->stored ? p->stored[a] : AS_COMPUTED);
                continue;
            }
            void *to = result->data + begin / p->grain * n * size;
            if (row == begin)
                memcpy(to, rows[a], n * size);
            else
                size == 4 ? add_float(to, rows[a], n) : add_double(to, rows[a], n);
        }
    }
}

static void run_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    plan *p = context;
    const gen_ops_row_kernel *k = p->kernel;
    const size_t groups = (p->shape[p->ndim - 1] + GEN_OPS_LANES - 1) / GEN_OPS_LANES;
    /* The extra line keeps rows of 1,024 from all falling into the same sets of the cache. */
    const size_t row_bytes = groups * GEN_OPS_LANES * k->item_size + CACHE_LINE;
    const size_t bytes = row_bytes * (k->operands + k->results + k->scratch);
    _Alignas(CACHE_LINE) char stack[STACK_BYTES];
    char *spare = bytes <= STACK_BYTES ? stack : aligned_alloc(CACHE_LINE, bytes);
    if (spare)
        run_rows(p, begin, end, spare, row_bytes);
    else
        p->out_of_memory = true;
    if (spare != stack) free(spare);
}

bool gen_ops_run_row_arrays(const row_request *r, const array *const *arrays, const char *stored) {
    const int ndim = (int)r->ndim;
    const char *summed = (const char *)(r->shape + ndim);
    plan p = {r->kernel, arrays, stored, summed, r->shape, ndim, r->grain, false};
    ptrdiff_t rows = 1;
    for (int axis = 0; axis < ndim - 1; axis++) rows *= p.shape[axis];
    gen_ops_parallel(run_piece, &p, rows, p.grain);
    return !p.out_of_memory;
}

/* The same for a tuple of NumPy arrays, with None for a result that is not wanted. */
int gen_ops_run_rows(const row_request *r, const char *tuple) {
    const int given = r->kernel->operands + r->kernel->results;
    const array *arrays[given];
    for (int a = 0; a < given; a++) arrays[a] = array_at(&r->python, tuple, a);
    return gen_ops_run_row_arrays(r, arrays, NULL);
}
