/* Feeds a row kernel from arrays of any strides and dtypes. */
#include <stdlib.h>

#include "aligned.h"
#include "row_plan.h"
#include "runtime.h"
#include "stream.h"

enum {
    STACK_BYTES = 65536,
    /* Rows that lie side by side in memory, as along a middle axis, are moved together. */
    TURNED_ROWS = 32,
    MOST_TURNED_BYTES = 1 << 25,
    BATCH_BYTES = 4096, /* so are short rows, up to this much of each array */
    SHORTEST_STREAMED = 1024, /* bytes in a row */
    FOLDED_ELEMENTS = 16384, /* for one thread at a time */
};

/* The last group of a row that is still to be loaded. */
static void pad(char *row, ptrdiff_t n, int size) {
    const ptrdiff_t last = (n - 1) & -GEN_OPS_LANES;
    for (int i = 0; n && size == 4 && i < GEN_OPS_LANES; i++) ((float *)row)[last + i] = 1;
    for (int i = 0; n && size == 8 && i < GEN_OPS_LANES; i++) ((double *)row)[last + i] = 1;
}

/* Some columns of the rows that follow `count` turned ones. */
static void prefetch_next(const view *v, ptrdiff_t count, ptrdiff_t begin, ptrdiff_t end) {
    for (ptrdiff_t column = begin, bytes = count * v->down; column < end; column++)
        for (ptrdiff_t i = bytes; i < 2 * bytes; i += CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)v->data + column * v->across + i), 0, 2);
}

/* Result `a` of `count` rows. */
static void store(const plan *p, int a, char *own, const view *to, ptrdiff_t count, bool streams) {
    const gen_ops_row_kernel *k = p->kernel;
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], run = p->sums[a - k->operands].run;
    for (ptrdiff_t i = 0; streams && i < count; i++)
        stream(to->data + i * to->down, own + i * p->pitch, n * k->item_size);
    for (ptrdiff_t i = 0; run && i < count; i++)
        gen_ops_add_runs(own + i * p->pitch, n, run, k->item_size);
    if (!streams)
        gen_ops_store(own, p->pitch, k->item_size, to, count, run ? n / run : width_of(k, a, n));
}

/* Each array has room for a batch of rows in `spare`, and the kernel's scratch rows follow. */
static void run_rows(plan *p, ptrdiff_t begin, ptrdiff_t end, char *spare) {
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, given = k->operands + k->results;
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], pitch = p->pitch, room = p->batch * pitch;
    void *rows[given + k->scratch];
    const void *next[given];
    const char *held[given];
    char *totals[given];
    view views[given];
    ptrdiff_t apart[given], ahead[given]; /* from row to row, in `rows` and in `next` */
    bool is_direct[given], streams[given], is_usual = k->usual, has_turned = false;
    for (int a = 0; a < given; a++) {
        const view v = views[a] = p->views[a];
        const bool has_runs = a >= k->operands && p->sums[a - k->operands].run;
        const bool is_whole = n % GEN_OPS_LANES == 0 && v.across == size && !has_runs;
        const bool fits = k->kinds[a] != 'r' || is_whole;
        is_direct[a] = v.data && (v.stored == LABEL || (v.stored == as_computed(size) && fits));
        streams[a] = p->streams && a >= k->operands && k->kinds[a] == 'r' && is_direct[a];
        is_direct[a] &= !streams[a];
        apart[a] = is_direct[a] ? v.down : (v.data && v.down) || p->summed[a] ? pitch : 0;
        held[a] = NULL;
        has_turned |= k->kinds[a] == 'r' && is_turned(&v) && !has_runs;
        if (a >= k->operands || k->kinds[a] != 'r' || is_direct[a]) continue;
        for (ptrdiff_t i = 0; i < (apart[a] ? p->batch : 1); i++)
            pad(spare + a * room + i * pitch, n, size);
    }
    for (int a = 0; a < k->scratch; a++) rows[given + a] = spare + given * room + a * pitch;

    for (ptrdiff_t row = begin, count, left = 0; row < end; row += count, left -= count) {
        for (int a = 0; a < given && !left; a++)
            if (views[a].data) views[a].data = row_of(p->r, p->arrays[a], row);
        if (!left) left = p->even - row % p->even;
        count = least(p->batch, least(left, end - row));
        for (int a = 0; a < given; a++) {
            const view *v = views + a;
            char *const own = rows[a] = is_direct[a] ? v->data : spare + a * room;
            const bool moves = v->down && v->across == stored_size(v->stored) && !streams[a];
            next[a] = moves ? (void *)((uintptr_t)v->data + count * v->down) : rows[0];
            ahead[a] = moves ? v->down : 0;
            if (is_direct[a] || a >= k->operands || (!v->down && held[a] == v->data)) continue;
            held[a] = v->data;
            gen_ops_load(own, pitch, size, v, v->down ? count : 1, width_of(k, a, n));
        }
        bool are_checked = true;
        for (ptrdiff_t i = 0; i < count; i++) {
            /* Unusual rows come together, so after one the rest of the piece does not try. */
            is_usual = is_usual && k->usual(n, rows, next);
            if (!is_usual) are_checked &= k->row(n, rows, next);
            for (int a = 0; a < given; a++) {
                rows[a] = (char *)rows[a] + apart[a];
                next[a] = (void *)((uintptr_t)next[a] + ahead[a]);
            }
            for (int a = 0; has_turned && count > 1 && a < given; a++)
                if (is_turned(views + a))
                    prefetch_next(views + a, count, n * i / count, n * (i + 1) / count);
        }
        /* Asking the processor takes as long as a short row, so one answer serves the batch. */
        const int first = gen_ops_first_suspect(p, are_checked);
        for (ptrdiff_t i = 0; first < given && i < count; i++) {
            for (int a = 0; a < given; a++) rows[a] = (char *)rows[a] - apart[a];
            if (gen_ops_extreme_rows(p, n, rows, first, false)) gen_ops_run_row(p, n, rows);
        }
        for (int a = 0; a < given; a++) {
            if (views[a].stored == LABEL) check_labels(p, views[a].data, apart[a], count);
            for (ptrdiff_t i = 0; p->summed[a] && i < count; i++) {
                if (row + i == begin)
                    memcpy(totals[a] = total_of(p, a, begin), spare + a * room, n * size);
                else
                    gen_ops_add(totals[a], spare + a * room + i * pitch, n, size);
            }
            if (!views[a].data) continue;
            if (a >= k->operands && !is_direct[a])
                store(p, a, spare + a * room, views + a, count, streams[a]);
            views[a].data += count * views[a].down;
        }
    }
    if (p->streams) finish_streaming();
}

static void run_piece(void *context, ptrdiff_t piece, ptrdiff_t unused) {
    plan *p = context;
    const ptrdiff_t first = piece / pieces_a_period(p) * p->period;
    const ptrdiff_t begin = first + piece % pieces_a_period(p) * p->grain;
    const ptrdiff_t end = least(begin + p->grain, first + p->period);
    if (p->fusion && gen_ops_run_fused(p, begin, end)) return;
    const gen_ops_row_kernel *k = p->kernel;
    const size_t bytes = p->pitch * ((k->operands + k->results) * p->batch + k->scratch) +
                         (p->r->is_bundled ? gen_ops_bundle_bytes(p) : 0);
    _Alignas(CACHE_LINE) char stack[STACK_BYTES];
    char *spare = bytes <= STACK_BYTES ? stack : aligned_block(CACHE_LINE, bytes);
    if (spare)
        (p->r->is_bundled ? gen_ops_run_bundles : run_rows)(p, begin, end, spare);
    else
        p->faults |= OUT_OF_MEMORY;
    if (spare != stack) free_block(spare);
}

typedef struct {
    char *to, *from;
    int size;
} fold;

static void fold_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const fold *f = context;
    gen_ops_add(f->to + begin * f->size, f->from + begin * f->size, end - begin, f->size);
}

/* Stores the sum of `count` rows. Each step adds their second half to the first, so the error grows
   only with the log of the count. */
static void add_pieces(char *pieces, ptrdiff_t count, ptrdiff_t n, int size, const view *to) {
    for (ptrdiff_t half; (half = count / 2); count -= half) {
        fold f = {pieces, pieces + (count - half) * n * size, size};
        gen_ops_parallel(fold_piece, &f, half * n, FOLDED_ELEMENTS);
    }
    gen_ops_store(pieces, 0, size, to, 1, n);
}

static const gen_ops_row_kernel *kernel_of(const row_request *r) {
    return r->is_bundled ? ((const gen_ops_row_bundles *)r->kernel)->rows : r->kernel;
}

/* Returns the faults. `stored` may be null, if all are as the kernel reads them. */
static int run(const row_request *r, const array *const *arrays, const int *stored,
               const fusion *f) {
    const gen_ops_row_kernel *k = kernel_of(r);
    const int given = k->operands + k->results, size = k->item_size;
    const ptrdiff_t n = r->shape[r->ndim - 1];
    view views[given];
    char *summed[given];
    const sum *const sums = (const sum *)(r->shape + r->ndim);
    /* The extra line keeps rows of 1,024 from all falling into the same sets of the cache. */
    const ptrdiff_t pitch = round_up(n, GEN_OPS_LANES) * size + CACHE_LINE;
    plan p = {r, k, arrays, views, summed, .even = 1, .batch = 1, pitch, r->grain, f, sums};

    bool is_even = true;
    for (int a = 0; a < given; a++) {
        const ptrdiff_t period = a < k->operands ? 0 : sums[a - k->operands].period;
        views[a] = (view){.stored = stored ? stored[a] : as_computed(size)};
        if (arrays[a]) views[a].across = stride(arrays[a], 1);
        if (arrays[a] && !period) views[a].data = arrays[a]->data;
        if (period && (!p.period || period < p.period)) p.period = period;
        summed[a] = NULL;
    }
    ptrdiff_t rows = 1;
    for (int back = 2; back <= r->ndim; rows *= r->shape[r->ndim - back++]) {
        if (r->shape[r->ndim - back] == 1) continue;
        for (int a = 0; a < given; a++) {
            if (!views[a].data) continue;
            if (rows == 1) views[a].down = stride(arrays[a], back);
            is_even &= stride(arrays[a], back) == rows * views[a].down;
        }
        if (is_even) p.even *= r->shape[r->ndim - back];
    }
    if (!r->is_bundled) p.batch = least(BATCH_BYTES / pitch + 1, p.even);
    for (int a = 0; a < given && !r->is_bundled; a++)
        if (k->kinds[a] == 'r' && is_turned(views + a))
            p.batch = least(least(TURNED_ROWS, p.even), MOST_TURNED_BYTES / (pitch * given) + 1);
    p.streams = n * size >= SHORTEST_STREAMED && worth_streaming(rows * n * size);
    if (!rows) return 0;
    if (!p.period) p.period = rows, p.grain = round_up(p.grain, p.batch);
    if (f && f->is_across) p.grain = f->together;
    const ptrdiff_t pieces = rows / p.period * pieces_a_period(&p);
    for (int a = k->operands; a < given; a++)
        if (sums[a - k->operands].period && !(summed[a] = malloc(pieces * n * size + 1)))
            p.faults |= OUT_OF_MEMORY;
    /* Unusual rows come together, so the first decide whether the others try the fused kernel. */
    if (f && !p.faults && !gen_ops_run_fused(&p, 0, f->is_across ? GEN_OPS_LANES : 1))
        p.fusion = NULL;
    if (!p.faults) gen_ops_parallel(run_piece, &p, pieces, 1);
    for (int a = k->operands; a < given; free(summed[a++])) {
        if (!summed[a] || p.faults & OUT_OF_MEMORY) continue;
        const ptrdiff_t period = sums[a - k->operands].period;
        for (ptrdiff_t row = 0; row < rows; row += period) {
            views[a].data = row_of(r, arrays[a], row);
            add_pieces(total_of(&p, a, row), pieces / (rows / period), n, size, views + a);
        }
    }
    return p.faults;
}

/* On a tuple of NumPy arrays, with None for a result that is not wanted. `f` may be null. */
int gen_ops_run_rows(const row_request *r, const char *tuple, const fusion *f) {
    const int given = kernel_of(r)->operands + kernel_of(r)->results;
    const array *arrays[given];
    for (int a = 0; a < given; a++) arrays[a] = array_at(&r->python, tuple, a);
    return run(r, arrays, NULL, f);
}

int gen_ops_run_tensor_rows(const row_request *r, const tensor *words, const fusion *f,
                            char *const *data, int threads) {
    static double zero;
    const int given = kernel_of(r)->operands + kernel_of(r)->results;
    array arrays[given];
    const array *pointers[given];
    int stored[given];
    for (int a = 0; a < given; a++, words = (const tensor *)(words->sizes + 2 * words->ndim)) {
        char *const start = words->slot < 0 ? (char *)&zero : data[words->slot];
        arrays[a] = (array){start, words->ndim, words->sizes, words->sizes + words->ndim};
        pointers[a] = words->slot >= 0 || a < kernel_of(r)->operands ? arrays + a : NULL;
        stored[a] = words->stored;
    }
    gen_ops_limit_caller(threads);
    const int faults = run(r, pointers, stored, f);
    gen_ops_limit_caller(0);
    return faults;
}
