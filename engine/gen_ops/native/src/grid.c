/* Runs an elementwise kernel on arrays of several axes that do not flatten to one, such as a slice
   of columns or a broadcast row. NumPy would hand those over a row at a time, on one thread. */
#include <stdbool.h>
#include <stdint.h>

#include "drivers.h"

enum {
    MAX_OPERANDS = 64,
    LONG_ROW_BYTES = 4096, /* shorter rows are joined, so that each run fills whole vectors */
    SCRATCH_BYTES = 16384,
};

typedef struct {
    const gen_ops_kernel *kernel;
    int heads, count;
    const array *const *arrays; /* of one shape */
    const char *stored;
    bool flat[MAX_OPERANDS]; /* one stride leads from each element to the next */
    int uneven;              /* how many are not */
    bool joined;
} grid;

static char *element(const array *a, ptrdiff_t index) {
    char *place = a->data;
    for (int axis = a->ndim - 1; axis > 0; index /= a->shape[axis--])
        place += index % a->shape[axis] * a->strides[axis];
    return place + index * a->strides[0];
}

static bool is_flat(const array *a) {
    for (int axis = 1; axis < a->ndim; axis++)
        if (a->strides[axis - 1] != a->strides[axis] * a->shape[axis]) return false;
    return true;
}

static void gather(char *to, const array *a, ptrdiff_t index, ptrdiff_t end, int size) {
    const int last = a->ndim - 1;
    const ptrdiff_t length = a->shape[last], rows = a->shape[last - 1], step = a->strides[last];
    while (index < end) {
        ptrdiff_t column = index % length;
        const char *start = element(a, index - column);
        for (ptrdiff_t row = index / length % rows; row < rows && index < end; row++) {
            const ptrdiff_t n = least(length - column, end - index);
            copy(to, size, start + column * step, step, n, size);
            to += n * size;
            index += n;
            start += a->strides[last - 1];
            column = 0;
        }
    }
}

static void run_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const grid *g = context;
    const int size = g->kernel->item_size, last = g->arrays[0]->ndim - 1;
    const ptrdiff_t length = g->arrays[0]->shape[last];
    const bool joined = g->joined;
    const int share = joined ? SCRATCH_BYTES / g->uneven & -GEN_OPS_GROUP_BYTES : 0;
    _Alignas(CACHE_LINE) char scratch[SCRATCH_BYTES];
    char *operands[MAX_OPERANDS];
    ptrdiff_t steps[MAX_OPERANDS];

    for (ptrdiff_t n; begin < end; begin += n) {
        n = least(end - begin, joined ? share / size : length - begin % length);
        char *spare = scratch;
        for (int a = 0; a < g->count; a++) {
            if (joined && !g->flat[a]) {
                steps[a] = g->stored && g->stored[a] ? 2 : size;
                gather(spare, g->arrays[a], begin, begin + n, steps[a]);
                operands[a] = spare;
                spare += share;
            } else {
                operands[a] = element(g->arrays[a], begin);
                steps[a] = g->arrays[a]->strides[last];
            }
        }
        gen_ops_run_stored(g->kernel, g->heads, n, operands, steps, g->stored);
    }
}

void gen_ops_run_arrays(const gen_ops_kernel *kernel, int heads, const array *const *arrays,
                        const char *stored) {
    grid g = {.kernel = kernel, .heads = heads, .arrays = arrays, .stored = stored};
    g.count = heads + kernel->variables + kernel->results;
    g.joined = arrays[0]->shape[arrays[0]->ndim - 1] * kernel->item_size < LONG_ROW_BYTES;
    for (int a = 0; a < g.count; a++) {
        g.flat[a] = is_flat(arrays[a]);
        g.uneven += !g.flat[a];
        g.joined &= g.flat[a] || a < heads + kernel->variables;
    }
    g.joined &= g.uneven > 0;
    ptrdiff_t count = 1;
    for (int axis = 0; axis < arrays[0]->ndim; axis++) count *= arrays[0]->shape[axis];
    if (arrays[0]->ndim == 1)
        run_piece(&g, 0, count); /* one run, which shares itself out */
    else
        gen_ops_parallel(run_piece, &g, count, gen_ops_grain(kernel, heads, count));
}

typedef struct {
    python_layout python;
    const gen_ops_kernel *kernel;
    intptr_t heads;
} request;

/* `tuple` has the NumPy arrays, with their axes merged. */
void gen_ops_run_grid(const request *r, const char *tuple) {
    const array *arrays[MAX_OPERANDS];
    for (int a = 0; a < r->heads + r->kernel->variables + r->kernel->results; a++)
        arrays[a] = array_at(&r->python, tuple, a);
    gen_ops_run_arrays(r->kernel, (int)r->heads, arrays, NULL);
}
