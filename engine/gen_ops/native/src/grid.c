/* Runs several elementwise kernels in one pass over arrays of any layout, as `native/grid.py` plans
   it. The last two axes are cut into tiles, and a tile into blocks of rows that fit in the cache. */
#include <stdatomic.h>

#include "drivers.h"
#include "storage.h"
#include "stream.h"

enum { ALONG_ROWS = 1, DOWN_COLUMNS = 2 };
enum { MOST_LINES = 512 };
enum { TILES_A_MISS = 32 }; /* with more blocks that hold a rare element, a call stops fusing */

/* All the launches on one block. `at` and `down` have the operands, the outputs and the hoisted
   values. It prefetches the `next` block. Returns false if an element is rare. */
typedef bool fused_loop(char *const *at, const ptrdiff_t *down, char *const *next, ptrdiff_t rows,
                        ptrdiff_t n);

typedef struct {
    fused_loop *fused; /* may be null */
    intptr_t run;      /* the fewest columns that it takes */
    intptr_t size, ndim, operands, outputs, launches, spares;
    intptr_t height, rows, width; /* a tile's rows, a block's rows, and the columns of both */
    intptr_t grain, streams, prefetches;
    intptr_t shape[]; /* followed by the operands and outputs, and then the launches */
} request;

typedef struct {
    intptr_t stored;
    /* An output that is summed along an axis has one number for each tile there. */
    intptr_t summed;
    intptr_t in_place; /* whether the fused loop takes it where it lies */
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
    const ptrdiff_t *tiles; /* along each axis */
    atomic_ptrdiff_t misses; /* that are still allowed */
} grid;

static const operand *operand_at(const request *r, int a) {
    return (const operand *)(r->shape + r->ndim + a * (r->ndim + 3));
}

static ptrdiff_t unit_along(const request *r, int axis) {
    return axis == r->ndim - 1 ? r->width : axis == r->ndim - 2 ? r->height : 1;
}

static void add_up(const view *to, int summed, bool is_first, char *terms, ptrdiff_t rows, ptrdiff_t n,
                   int size) {
    if (summed == (ALONG_ROWS | DOWN_COLUMNS)) n *= rows, rows = 1;
    for (ptrdiff_t half; summed == DOWN_COLUMNS && (half = rows / 2); rows -= half)
        gen_ops_add(terms, terms + (rows - half) * n * size, half * n, size);
    for (ptrdiff_t row = 0; row < rows; row++, terms += n * size) {
        if (summed & ALONG_ROWS) gen_ops_add_runs(terms, n, n, size);
        const ptrdiff_t count = summed & ALONG_ROWS ? 1 : n;
        if (summed & DOWN_COLUMNS && (row || !is_first))
            gen_ops_add(to->data, terms, count, size);
        else
            memcpy(to->data + row * to->down, terms, count * size);
    }
}

static const launch *launch_after(const launch *l) {
    return (const launch *)(l->arrays + l->heads + l->kernel->variables + l->kernel->results);
}

/* Gives `arrays` the launch's heads, variables and hoisted values. Returns where the next launch
   has those last. */
static char *const *point(const launch *l, char *const *at, char *const *hoisted, void **arrays) {
    const gen_ops_kernel *k = l->kernel;
    for (int a = 0; a < l->heads; a++) arrays[a] = at[l->arrays[a]];
    for (int a = 0; a < k->variables; a++) arrays[HEADS + a] = at[l->arrays[l->heads + a]];
    for (int a = 0; a < k->hoisted; a++) arrays[HEADS + k->variables + a] = *hoisted++;
    return hoisted;
}

/* `at` has a block of each array, and then of each hoisted value. */
static void hoist(const request *r, char *const *at, ptrdiff_t bytes, ptrdiff_t n, bool is_first) {
    char *const *hoisted = at + r->operands + r->outputs;
    const launch *l = (const launch *)operand_at(r, r->operands + r->outputs);
    for (int done = 0; done < r->launches; done++, l = launch_after(l)) {
        const gen_ops_kernel *k = l->kernel;
        void *arrays[HEADS + k->variables + k->hoisted];
        hoisted = point(l, at, hoisted, arrays);
        if (!k->hoist || (!is_first && l->has_uniform_params)) continue;
        k->hoist(0, arrays);
        for (int a = -k->hoisted; a < 0; a++)
            fill(hoisted[a], hoisted[a], bytes / r->size, r->size);
        for (ptrdiff_t i = 1; !l->has_uniform_params && i < n; i++) k->hoist(i, arrays);
    }
}

/* `shared` are further blocks: the flags, then each result that is not an output's first term. */
static void run_launches(const request *r, char *const *at, char *shared, ptrdiff_t bytes,
                         ptrdiff_t n, const uintptr_t *lines, ptrdiff_t wanted) {
    const int size = r->size, count = r->operands + r->outputs;
    bool is_begun[count];
    memset(is_begun, 0, count);
    char *const *hoisted = at + count;
    const launch *l = (const launch *)operand_at(r, count);
    for (int done = 0; done < r->launches; done++, l = launch_after(l)) {
        const gen_ops_kernel *k = l->kernel;
        const intptr_t *outputs = l->arrays + l->heads + k->variables;
        void *arrays[HEADS + k->variables + k->hoisted + k->results + 1];
        void **results = arrays + HEADS + k->variables + k->hoisted;
        hoisted = point(l, at, hoisted, arrays);
        for (int a = 0; a < k->results; a++) {
            const bool begins = outputs[a] >= 0 && !is_begun[outputs[a]];
            results[a] = begins ? at[outputs[a]] : shared + (1 + a) * bytes;
            if (begins) is_begun[outputs[a]] = true;
        }
        results[k->results] = shared;
        const ptrdiff_t share = wanted / (r->launches - done);
        gen_ops_run_block(k, l->heads, arrays, n, lines, share);
        lines += share, wanted -= share;
        for (int a = 0; a < k->results; a++)
            if (outputs[a] >= 0 && results[a] != at[outputs[a]])
                gen_ops_add(at[outputs[a]], results[a], n, size);
    }
}

typedef struct {
    ptrdiff_t tile, row;     /* where it starts */
    ptrdiff_t rows, n, left; /* its size, and the tile's rows from its first one on */
    view *views;
} block;

static void start_tile(const grid *g, ptrdiff_t tile, block *b) {
    const request *r = g->r;
    const int count = r->operands + r->outputs, last = r->ndim - 1;
    b->tile = tile, b->row = 0;
    for (int a = 0; a < count; a++) b->views[a].data = g->data[a];
    for (int axis = last; axis >= 0; axis--) {
        const ptrdiff_t index = tile % g->tiles[axis], unit = unit_along(r, axis);
        const int sum = axis == last ? ALONG_ROWS : DOWN_COLUMNS;
        if (axis == last) b->n = least(unit, r->shape[axis] - index * unit);
        if (axis == last - 1) b->left = least(unit, r->shape[axis] - index * unit);
        for (int a = 0; index && a < count; a++) {
            const operand *x = operand_at(r, a);
            b->views[a].data += index * (x->summed & sum ? 1 : unit) * x->strides[axis];
        }
        tile /= g->tiles[axis];
    }
    b->rows = least(r->rows, b->left);
}

/* After the last block comes the first. */
static void find_next(const grid *g, const block *b, block *next) {
    const request *r = g->r;
    if (b->rows == b->left) return start_tile(g, b->tile + 1, next);
    next->tile = b->tile, next->row = b->row + b->rows, next->n = b->n;
    next->left = b->left - b->rows, next->rows = least(r->rows, next->left);
    for (int a = 0; a < r->operands + r->outputs; a++) {
        const ptrdiff_t rows = operand_at(r, a)->summed & DOWN_COLUMNS ? 0 : b->rows;
        next->views[a].data = b->views[a].data + rows * b->views[a].down;
    }
}

/* Lists the cache lines that `next` has and `b` lacks, for dense or interleaved arrays. */
static ptrdiff_t list_lines(const request *r, const block *b, const block *next, uintptr_t *lines,
                            ptrdiff_t most) {
    const bool widens = !((const launch *)operand_at(r, r->operands + r->outputs))->kernel->loop;
    ptrdiff_t count = 0;
    for (int a = 0; a < r->operands + r->outputs * !r->streams; a++) {
        const view *v = next->views + a;
        if (v->data == b->views[a].data || operand_at(r, a)->summed) continue;
        const bool turned = is_turned(v);
        const ptrdiff_t step = turned ? v->down : v->across, apart = turned ? v->across : v->down;
        ptrdiff_t runs = !apart ? 1 : turned ? next->n : next->rows;
        ptrdiff_t bytes = step * (turned ? next->rows : next->n);
        if (apart == bytes) bytes *= runs, runs = 1;
        const ptrdiff_t each = (bytes + CACHE_LINE - 1) / CACHE_LINE;
        if (step <= 0 || step > 2 * stored_size(v->stored) || count + runs * each > most) continue;
        /* A converted array is read in bursts, which no processor follows. */
        const bool is_converted = widens || step != r->size || v->stored != as_computed(r->size);
        if (runs == 1 && FOLLOWS_STREAMS && !is_converted) continue;
        for (uintptr_t start = (uintptr_t)v->data; runs--; start += apart, count += each)
            for (ptrdiff_t i = 0; i < each; i++) lines[count + i] = start + i * CACHE_LINE;
    }
    return count;
}

static bool is_dense(const view *v, int size, ptrdiff_t rows, ptrdiff_t n) {
    return v->stored == as_computed(size) && v->across == size && (rows == 1 || v->down == n * size);
}

typedef struct {
    const char *data;
    ptrdiff_t rows, n;
} held; /* what an operand's block of the scratch has */

/* Where a loop is to find each array of the block. Operands that it cannot take where they lie are
   copied to the scratch. */
static inline void place(const request *r, const block *b, bool is_fused, char *scratch,
                         ptrdiff_t bytes, held *has, char **at, ptrdiff_t *down) {
    const ptrdiff_t size = r->size, rows = b->rows, n = b->n, used = rows * n * size;
    for (int a = 0; a < r->operands + r->outputs; a++) {
        const view *v = b->views + a;
        const operand *x = operand_at(r, a);
        const bool fits = is_dense(v, size, rows, n) && used % GEN_OPS_GROUP_BYTES == 0;
        const bool is_streamed = r->streams && a >= r->operands;
        const bool is_direct = x->in_place && (is_fused || (fits && !is_streamed));
        at[a] = is_direct ? v->data : scratch + a * bytes;
        down[a] = is_direct ? v->down : n * size;
        if (a >= r->operands || is_direct) continue;
        if (has[a].data == v->data && has[a].rows == rows && has[a].n == n) continue;
        has[a] = (held){v->data, rows, n};
        gen_ops_load(at[a], n * size, size, v, rows, n);
        copy(at[a] + used, size, at[a], 0, (-used & (GEN_OPS_GROUP_BYTES - 1)) / size, size);
    }
}

static void run_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    grid *const g = context;
    const request *r = g->r;
    const int size = r->size, count = r->operands + r->outputs;
    const ptrdiff_t bytes = round_up(r->rows * r->width * size, GEN_OPS_GROUP_BYTES);
    int arrays = count; /* with the hoisted values */
    const launch *l = (const launch *)operand_at(r, count);
    for (int i = 0; i < r->launches; i++, l = launch_after(l)) arrays += l->kernel->hoisted;
    _Alignas(CACHE_LINE) char scratch[(arrays + r->spares) * bytes];
    view views[2][count];
    for (int a = 0; a < count; a++) {
        const operand *x = operand_at(r, a);
        const ptrdiff_t *last = x->strides + r->ndim - 1;
        views[0][a] = views[1][a] = (view){NULL, last[-1], last[0], x->stored};
    }
    uintptr_t lines[MOST_LINES];
    char *at[arrays], *ahead[arrays];
    ptrdiff_t down[arrays];
    held has[count];
    memset(has, 0, sizeof has);

    block pair[2] = {{.views = views[0]}, {.views = views[1]}};
    start_tile(g, begin, pair);
    for (ptrdiff_t i = 0; pair[i % 2].tile < end; i++) {
        block *const b = pair + i % 2, *const next = pair + (i + 1) % 2;
        const ptrdiff_t rows = b->rows, n = b->n, pitch = n * size;
        for (int a = count; a < arrays; a++) at[a] = scratch + a * bytes, down[a] = pitch;
        find_next(g, b, next);
        for (int a = 0; a < count; a++) ahead[a] = next->views[a].data;
        const bool fuses = r->fused && n >= r->run && g->misses > 0;
        place(r, b, fuses, scratch, bytes, has, at, down);
        if (arrays > count) hoist(r, at, bytes, rows * n, i == 0);
        if (!fuses || !r->fused(at, down, ahead, rows, n)) {
            if (fuses) g->misses--;
            if (fuses) place(r, b, false, scratch, bytes, has, at, down);
            const ptrdiff_t wanted = r->prefetches ? list_lines(r, b, next, lines, MOST_LINES) : 0;
            run_launches(r, at, scratch + arrays * bytes, bytes, rows * n, lines, wanted);
        }
        for (int a = r->operands; a < count; a++) {
            const view *v = b->views + a;
            const int summed = operand_at(r, a)->summed;
            if (summed)
                add_up(v, summed, !b->row, at[a], rows, n, size);
            else if (at[a] != v->data && r->streams && is_dense(v, size, rows, n))
                stream(v->data, at[a], rows * pitch);
            else if (at[a] != v->data)
                gen_ops_store(at[a], pitch, size, v, rows, n);
        }
    }
    if (r->streams) finish_streaming();
}

/* `data` has the address of each operand and output. With `threads`, see `gen_ops_limit_caller`. */
int gen_ops_run_grid(const request *r, char *const *data, int threads) {
    ptrdiff_t tiles[r->ndim], count = 1;
    for (int axis = 0; axis < r->ndim; axis++)
        count *= tiles[axis] = (r->shape[axis] - 1) / unit_along(r, axis) + 1;
    gen_ops_limit_caller(threads);
    gen_ops_parallel(run_piece, &(grid){r, data, tiles, count / TILES_A_MISS + 1}, count, r->grain);
    gen_ops_limit_caller(0);
    return 0;
}
