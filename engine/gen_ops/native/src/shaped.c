/* Feeds a shaped kernel from arrays of vectors and matrices, which it turns a tile at a time. */
#include <stdbool.h>

#include "runtime.h"
#include "strided.h"
#include "tiles.h"

enum { LINE = GEN_OPS_LINE_BYTES, MOST_ENTRIES = 16, MEMORY_COST = 4, PIECE_WORK = 3000000 };

typedef struct {
    const shaped_request *request;
    const shaped_array *arrays;
    ptrdiff_t entries; /* of all the arrays */
} plan;

/* One line of each of `ways` entries, `apart` bytes from the next, to or from their elements. */
#define TURN(real, ways)                                                                           \
    case ways * 16 + sizeof(real): {                                                               \
        enum { N = LINE / sizeof(real) };                                                          \
        real *restrict whole = (real *)elements, *restrict line = (real *)lines;                   \
        const ptrdiff_t step = apart / sizeof(real);                                               \
        if (is_load) {                                                                             \
            _Pragma("omp simd") for (int i = 0; i < N; i++)                                        \
                for (int k = 0; k < ways; k++) line[k * step + i] = whole[i * ways + k];           \
        } else {                                                                                   \
            _Pragma("omp simd") for (int i = 0; i < N; i++)                                        \
                for (int k = 0; k < ways; k++) whole[i * ways + k] = line[k * step + i];           \
        }                                                                                          \
        break;                                                                                     \
    }

static void turn_few(char *elements, char *lines, ptrdiff_t apart, int ways, int size,
                     bool is_load) {
    switch (ways * 16 + size) {
        TURN(float, 1) TURN(float, 2) TURN(float, 3) TURN(float, 4)
        TURN(double, 1) TURN(double, 2) TURN(double, 3) TURN(double, 4)
    }
}

/* Compilers vectorise a stride of up to 4 with shuffles, so a matrix takes two such steps. */
static void turn(char *elements, char *lines, int entries, int size, bool is_load) {
    if (entries <= 4) {
        turn_few(elements, lines, LINE, entries, size, is_load);
        return;
    }
    const int columns = entries % 4 ? 3 : 4, rows = entries / columns;
    _Alignas(CACHE_LINE) char between[MOST_ENTRIES * LINE]; /* each column, with its rows mixed */
    for (int step = 0; step < 2; step++)
        if (step == is_load)
            for (int j = 0; j < columns; j++)
                turn_few(between + j * rows * LINE, lines + j * LINE, columns * LINE, rows, size,
                         is_load);
        else
            for (int i = 0; i < rows; i++)
                turn_few(elements + i * columns * LINE, between + i * LINE, rows * LINE, columns,
                         size, is_load);
}

static void load_tile(char *lines, const shaped_array *a, ptrdiff_t begin, ptrdiff_t n, int size) {
    const ptrdiff_t lanes = LINE / size, bytes = a->entries * size, first = begin % a->count;
    if (a->repeats == 1 && first + lanes <= a->count) {
        turn(a->data + first * bytes, lines, a->entries, size, true);
        return;
    }
    for (ptrdiff_t i = 0; i < lanes; i++) { /* the last element fills a short tile */
        const ptrdiff_t own = (begin + least(i, n - 1)) / a->repeats % a->count;
        copy(lines + i * size, LINE, a->data + own * bytes, size, a->entries, size);
    }
}

static void store_tile(char *lines, const shaped_array *a, ptrdiff_t begin, ptrdiff_t n, int size) {
    const ptrdiff_t bytes = a->entries * size;
    if (n * size == LINE)
        turn(a->data + begin * bytes, lines, a->entries, size, false);
    else
        for (ptrdiff_t i = 0; i < n; i++)
            copy(a->data + (begin + i) * bytes, size, lines + i * size, LINE, a->entries, size);
}

static void run_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const plan *p = context;
    const shaped_request *r = p->request;
    const int size = r->kernel->item_size, arrays = r->operands + r->results;
    _Alignas(CACHE_LINE) char tile[p->entries * LINE];
    for (ptrdiff_t at = begin, n; at < end; at += n) {
        n = least(LINE / size, end - at);
        char *lines = tile;
        for (int a = 0; a < arrays; lines += p->arrays[a++].entries * LINE) {
            const shaped_array *x = p->arrays + a;
            if (a == r->operands) r->kernel->tile(tile, lines);
            if (a >= r->operands) {
                if (x->data) store_tile(lines, x, at, n, size);
            } else if (!x->data) {
                if (at == begin) memset(lines, 0, x->entries * LINE);
            } else if (at == begin || x->count > 1) {
                load_tile(lines, x, at, n, size);
            }
        }
    }
}

void gen_ops_run_shaped(const shaped_request *r, const shaped_array *arrays) {
    plan p = {r, arrays, 0};
    for (int a = 0; a < r->operands + r->results; a++) p.entries += arrays[a].entries;
    const ptrdiff_t cost = r->kernel->cost + MEMORY_COST * p.entries;
    const int size = r->kernel->item_size;
    gen_ops_limit_caller(r->threads);
    gen_ops_parallel(run_piece, &p, r->count, round_up(PIECE_WORK / cost / size + 1, LINE));
    gen_ops_limit_caller(0);
}
