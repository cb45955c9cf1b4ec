/* Runs kernels on the memory of another library's tensors, as `native/tensors.py` describes it. */
#include <stdbool.h>

#include "drivers.h"

/* Among a request's words. `ndim` sizes follow it, then as many strides in elements. */
typedef struct {
    char *data; /* null for a result that is not wanted */
    intptr_t stored, item_size, ndim;
    ptrdiff_t sizes[];
} tensor;

static const tensor *after(const tensor *t) { return (const tensor *)(t->sizes + 2 * t->ndim); }

/* In bytes, along one of `ndim` axes that it is broadcast to. */
static ptrdiff_t stride_along(const tensor *t, int axis, int ndim) {
    axis -= ndim - t->ndim;
    return axis < 0 || t->sizes[axis] == 1 ? 0 : t->sizes[t->ndim + axis] * t->item_size;
}

typedef struct {
    const gen_ops_kernel *kernel;
    intptr_t threads, heads;
} elementwise_request; /* followed by the tensors */

/* The tensors are the operands of `gen_ops_run`. The results have the shape of the whole. */
void gen_ops_run_tensors(const elementwise_request *r) {
    const int given = r->heads + r->kernel->variables, count = given + r->kernel->results;
    const tensor *tensors[count], *result = NULL;
    for (int a = 0; a < count; a++) {
        tensors[a] = a ? after(tensors[a - 1]) : (const tensor *)(r + 1);
        if (a >= given && tensors[a]->data && !result) result = tensors[a];
    }
    if (!result) return; /* they are empty */

    /* The axes in the order of the result's memory, merged wherever every tensor allows it. */
    const int ndim = result->ndim;
    int order[ndim + 1], long_axes = 0, kept = 0;
    for (int axis = 0; axis < ndim; axis++) {
        if (result->sizes[axis] == 0) return;
        if (result->sizes[axis] == 1) continue;
        const ptrdiff_t *strides = result->sizes + ndim;
        int i = long_axes++;
        for (; i && strides[order[i - 1]] < strides[axis]; i--) order[i] = order[i - 1];
        order[i] = axis;
    }
    ptrdiff_t shape[ndim + 1], strides[count][ndim + 1];
    shape[0] = 1;
    memset(strides, 0, sizeof strides);
    for (int i = 0; i < long_axes; i++) {
        const ptrdiff_t length = result->sizes[order[i]];
        bool merges = kept > 0;
        for (int a = 0; a < count && merges; a++)
            merges = strides[a][kept - 1] == length * stride_along(tensors[a], order[i], ndim);
        if (!merges) shape[kept++] = 1;
        shape[kept - 1] *= length;
        for (int a = 0; a < count; a++)
            strides[a][kept - 1] = stride_along(tensors[a], order[i], ndim);
    }

    array arrays[count];
    const array *pointers[count];
    char stored[count];
    for (int a = 0; a < count; a++) {
        arrays[a] = (array){tensors[a]->data, kept ? kept : 1, shape, strides[a]};
        pointers[a] = arrays + a;
        stored[a] = tensors[a]->stored;
    }
    gen_ops_limit_caller(r->threads);
    gen_ops_run_arrays(r->kernel, r->heads, pointers, stored);
    gen_ops_limit_caller(0);
}

/* `words` are the tensors of a row kernel's operands and results. Returns whether it ran. */
int gen_ops_run_tensor_rows(const row_request *r, const tensor *words, int threads) {
    const int count = r->kernel->operands + r->kernel->results;
    array arrays[count];
    const array *pointers[count];
    ptrdiff_t strides[count][r->ndim + 1];
    char stored[count];
    for (int a = 0; a < count; a++, words = after(words)) {
        const int ndim = words->ndim;
        for (int axis = 0; axis < ndim; axis++) strides[a][axis] = stride_along(words, axis, ndim);
        arrays[a] = (array){words->data, ndim, words->sizes, strides[a]};
        pointers[a] = words->data || a < r->kernel->operands ? arrays + a : NULL;
        stored[a] = words->stored;
    }
    gen_ops_limit_caller(threads);
    const bool ran = gen_ops_run_row_arrays(r, pointers, stored);
    gen_ops_limit_caller(0);
    return ran;
}
