/* Runs an elementwise kernel on arrays of several axes that do not flatten to one, such as a slice
   of columns or a broadcast row. NumPy would hand those over a row at a time, on one thread. */
#include <stdbool.h>
#include <stdint.h>

#include "runtime.h"
#include "strided.h"

enum {
    MAX_OPERANDS = 64,
    LONG_ROW_BYTES = 4096, /* shorter rows are joined, so that each run fills whole vectors */
    SCRATCH_BYTES = 16384,
};

typedef struct {
    const gen_ops_kernel *kernel;
    int heads, count;
    const array *arrays[MAX_OPERANDS]; /* of one shape */
    bool flat[MAX_OPERANDS];           /* one stride leads from each element to the next */
    int uneven;                        /* how many are not */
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
    const bool joined = length * size < LONG_ROW_BYTES;
    const int share = SCRATCH_BYTES / g->uneven / GEN_OPS_GROUP_BYTES * GEN_OPS_GROUP_BYTES;
    _Alignas(CACHE_LINE) char scratch[SCRATCH_BYTES];
    char *operands[MAX_OPERANDS];
    ptrdiff_t steps[MAX_OPERANDS];

    for (ptrdiff_t n; begin < end; begin += n) {
        n = least(end - begin, joined ? share / size : length - begin % length);
        char *spare = scratch;
        for (int a = 0; a < g->count; a++) {
            if (joined && !g->flat[a]) {
                gather(spare, g->arrays[a], begin, begin + n, size);
                operands[a] = spare;
                steps[a] = size;
                spare += share;
            } else {
                operands[a] = element(g->arrays[a], begin);
                steps[a] = g->arrays[a]->strides[last];
            }
        }
        gen_ops_run(g->kernel, g->heads, n, operands, steps);
    }
}

typedef struct {
    python_layout python;
    const gen_ops_kernel *kernel;
    intptr_t heads;
} request;

/* `tuple` has the arrays that `gen_ops_run` takes as operands. The results are contiguous and
   overlap nothing. Returns 0, and does nothing, if every array is flat. */
int gen_ops_run_grid(const request *r, const char *tuple) {
    grid g = {.kernel = r->kernel, .heads = (int)r->heads};
    g.count = g.heads + g.kernel->variables + g.kernel->results;
    for (int a = 0; a < g.count; a++) {
        g.arrays[a] = array_at(&r->python, tuple, a);
        g.flat[a] = is_flat(g.arrays[a]);
        g.uneven += !g.flat[a];
    }
    ptrdiff_t count = 1;
    for (int axis = 0; axis < g.arrays[0]->ndim; axis++) count *= g.arrays[0]->shape[axis];
    if (g.uneven) gen_ops_parallel(run_piece, &g, count, gen_ops_grain(g.kernel, g.heads, count));
    return g.uneven;
}
