/* Runs several elementwise kernels in one pass over arrays of any layout, as `native/grid.py` plans
   it. The last two axes are cut into tiles, and a tile into blocks of rows that fit in the cache. */
#include "drivers.h"
#include "storage.h"
#include "stream.h"

enum { ALONG_ROWS = 1, DOWN_COLUMNS = 2 };

typedef struct {
    intptr_t size, ndim, operands, outputs, launches, spares;
    intptr_t height, rows, width; /* a tile's rows, a block's rows, and the columns of both */
    intptr_t grain, streams;
    intptr_t shape[]; /* followed by the operands and outputs, and then the launches */
} request;

typedef struct {
    intptr_t stored;
    /* An output that is summed along an axis has one number for each tile there. */
    intptr_t summed;
    intptr_t strides[];
} operand;

typedef struct {
    const gen_ops_kernel *kernel;
    intptr_t heads, has_uniform_params;
    /* The operands for its heads and variables. Then for each result the output that it is a term
       of, or -1. */
    intptr_t arrays[];
} launch;

typedef struct {
    const request *r;
    char *const *data;
} grid;

static const operand *operand_at(const request *r, int a) {
    return (const operand *)(r->shape + r->ndim + a * (r->ndim + 2));
}

static ptrdiff_t tiles_along(const request *r, int axis) {
    const ptrdiff_t unit = axis == r->ndim - 1 ? r->width : axis == r->ndim - 2 ? r->height : 1;
    return (r->shape[axis] + unit - 1) / unit;
}

#define TOTAL(real)                                                                                \
    static real total_##real(const real *terms, ptrdiff_t n) {                                     \
        enum { LANES = 32 };                                                                       \
        real lanes[LANES] = {0}, rest = 0;                                                         \
        ptrdiff_t i = 0;                                                                           \
        for (; i + LANES <= n; i += LANES)                                                         \
            _Pragma("omp simd") for (int k = 0; k < LANES; k++) lanes[k] += terms[i + k];          \
        for (int half = LANES / 2; i && half; half /= 2)                                           \
            for (int k = 0; k < half; k++) lanes[k] += lanes[k + half];                            \
        for (; i < n; i++) rest += terms[i];                                                       \
        return lanes[0] + rest;                                                                    \
    }
TOTAL(float)
TOTAL(double)

static void add_up(view to, int summed, bool is_first, char *terms, ptrdiff_t rows, ptrdiff_t n,
                   int size) {
    if (summed == (ALONG_ROWS | DOWN_COLUMNS)) n *= rows, rows = 1;
    for (ptrdiff_t row = 0; row < rows; row++, terms += n * size) {
        union { float single; double wide; } total;
        if (summed & ALONG_ROWS && size == 4) total.single = total_float((float *)terms, n);
        if (summed & ALONG_ROWS && size == 8) total.wide = total_double((double *)terms, n);
        const void *from = summed & ALONG_ROWS ? (void *)&total : terms;
        const ptrdiff_t count = summed & ALONG_ROWS ? 1 : n;
        if (summed & DOWN_COLUMNS && (row || !is_first))
            gen_ops_add(to.data, from, count, size);
        else
            memcpy(to.data + row * to.down, from, count * size);
    }
}

/* `at` has a block of each array. `spare` are further blocks, which keep the hoisted values. */
static void run_launches(const request *r, char *const *at, char *spare, ptrdiff_t bytes,
                         ptrdiff_t n, bool is_first) {
    const int size = r->size, count = r->operands + r->outputs;
    bool is_begun[count];
    memset(is_begun, 0, count);
    char *const shared = spare; /* the flags, then each result that is not an output's first term */
    spare += r->spares * bytes;
    const launch *l = (const launch *)operand_at(r, count);
    for (int done = 0; done < r->launches; done++) {
        const gen_ops_kernel *k = l->kernel;
        const intptr_t *outputs = l->arrays + l->heads + k->variables;
        void *arrays[HEADS + k->variables + k->hoisted + k->results + 1];
        void **hoisted = arrays + HEADS + k->variables, **results = hoisted + k->hoisted;
        for (int a = 0; a < l->heads; a++) arrays[a] = at[l->arrays[a]];
        for (int a = 0; a < k->variables; a++) arrays[HEADS + a] = at[l->arrays[l->heads + a]];
        for (int a = 0; a < k->hoisted; a++, spare += bytes) hoisted[a] = spare;
        for (int a = 0; a < k->results; a++) {
            const bool begins = outputs[a] >= 0 && !is_begun[outputs[a]];
            results[a] = begins ? at[outputs[a]] : shared + (1 + a) * bytes;
            if (begins) is_begun[outputs[a]] = true;
        }
        results[k->results] = shared;
        if (k->hoist && (is_first || !l->has_uniform_params)) {
            k->hoist(0, arrays);
            for (int a = 0; a < k->hoisted; a++) fill(hoisted[a], hoisted[a], bytes / size, size);
            for (ptrdiff_t i = 1; !l->has_uniform_params && i < n; i++) k->hoist(i, arrays);
        }
        gen_ops_run_block(k, l->heads, arrays, n);
        for (int a = 0; a < k->results; a++)
            if (outputs[a] >= 0 && results[a] != at[outputs[a]])
                gen_ops_add(at[outputs[a]], results[a], n, size);
        l = (const launch *)(outputs + k->results);
    }
}

/* Each array's first element in a tile, and how many rows and columns that has. */
static void find_tile(const grid *g, ptrdiff_t tile, view *views, ptrdiff_t extent[2]) {
    const request *r = g->r;
    const int count = r->operands + r->outputs, last = r->ndim - 1;
    for (int a = 0; a < count; a++) {
        const operand *x = operand_at(r, a);
        views[a] = (view){g->data[a], x->strides[last - 1], x->strides[last], x->stored};
    }
    for (int axis = last; axis >= 0; axis--) {
        const ptrdiff_t tiles = tiles_along(r, axis), index = tile % tiles;
        const ptrdiff_t unit = axis == last ? r->width : axis == last - 1 ? r->height : 1;
        const int sum = axis == last ? ALONG_ROWS : DOWN_COLUMNS;
        if (axis >= last - 1) extent[last - axis] = least(unit, r->shape[axis] - index * unit);
        for (int a = 0; a < count; a++) {
            const operand *x = operand_at(r, a);
            views[a].data += index * (x->summed & sum ? 1 : unit) * x->strides[axis];
        }
        tile /= tiles;
    }
}

static void run_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const request *r = ((const grid *)context)->r;
    const int size = r->size, count = r->operands + r->outputs;
    const ptrdiff_t bytes = round_up(r->rows * r->width * size, GEN_OPS_GROUP_BYTES);
    ptrdiff_t blocks = count + r->spares;
    const launch *l = (const launch *)operand_at(r, count);
    for (int i = 0; i < r->launches; i++) {
        blocks += l->kernel->hoisted;
        l = (const launch *)(l->arrays + l->heads + l->kernel->variables + l->kernel->results);
    }
    _Alignas(CACHE_LINE) char scratch[blocks * bytes];
    view views[count];
    char *at[count];
    struct { const char *data; ptrdiff_t rows, n; } held[count]; /* in each operand's block */
    memset(held, 0, sizeof held);

    for (ptrdiff_t tile = begin, extent[2] = {0}; tile < end; tile++) {
        find_tile(context, tile, views, extent);
        for (ptrdiff_t row = 0, n = extent[0], pitch = n * size; row < extent[1]; row += r->rows) {
            const ptrdiff_t rows = least(r->rows, extent[1] - row), used = rows * pitch;
            for (int a = 0; a < count; a++) {
                const view v = views[a];
                const bool is_direct = v.stored == as_computed(size) && v.across == size &&
                                       (rows == 1 || v.down == pitch) &&
                                       used % GEN_OPS_GROUP_BYTES == 0;
                const bool is_kept = operand_at(r, a)->summed || (r->streams && a >= r->operands);
                at[a] = is_direct && !is_kept ? v.data : scratch + a * bytes;
                if (a >= r->operands || is_direct) continue;
                if (held[a].data == v.data && held[a].rows == rows && held[a].n == n) continue;
                held[a].data = v.data, held[a].rows = rows, held[a].n = n;
                gen_ops_load(at[a], pitch, size, v, rows, n);
                const ptrdiff_t padding = -used & (GEN_OPS_GROUP_BYTES - 1);
                copy(at[a] + used, size, at[a], 0, padding / size, size);
            }
            run_launches(r, at, scratch + count * bytes, bytes, rows * n, tile == begin && !row);
            for (int a = 0; a < count; a++) {
                const view v = views[a];
                const int summed = operand_at(r, a)->summed;
                if (!(summed & DOWN_COLUMNS)) views[a].data += rows * v.down;
                if (a < r->operands || at[a] == v.data) continue;
                if (summed)
                    add_up(v, summed, !row, at[a], rows, n, size);
                else if (r->streams && rows == 1 && v.stored == as_computed(size) && v.across == size)
                    stream(v.data, at[a], used);
                else
                    gen_ops_store(at[a], pitch, size, v, rows, n);
            }
        }
    }
    if (r->streams) finish_streaming();
}

/* `data` has the address of each operand and output. With `threads`, see `gen_ops_limit_caller`. */
int gen_ops_run_grid(const request *r, char *const *data, int threads) {
    ptrdiff_t tiles = 1;
    for (int axis = 0; axis < r->ndim; axis++) tiles *= tiles_along(r, axis);
    gen_ops_limit_caller(threads);
    gen_ops_parallel(run_piece, &(grid){r, data}, tiles, r->grain);
    gen_ops_limit_caller(0);
    return 0;
}
