/* Feeds a row kernel short rows side by side. Alone, such a row would leave most lanes idle, and
   each of its reductions would wait for the one before. */
#include "row_plan.h"

enum { ROWS = GEN_OPS_LANES };

/* Of one array. Even with one column, it holds the labels. */
static ptrdiff_t room_of(const plan *p) {
    return (p->r->shape[p->r->ndim - 1] + 1) * ROWS * p->kernel->item_size + CACHE_LINE;
}

size_t gen_ops_bundle_bytes(const plan *p) {
    return (p->kernel->operands + 2 * p->kernel->results + p->kernel->scratch) * room_of(p);
}

#define HELPERS(real)                                                                              \
    static uint32_t bits_##real(const real *marks) {                                               \
        uint32_t bits = 0, any = 0;                                                                \
        for (int i = 0; i < ROWS; i++) any |= marks[i] != 0;                                       \
        for (int i = 0; any && i < ROWS; i++) bits |= (uint32_t)(marks[i] != 0) << i;              \
        return bits;                                                                               \
    }                                                                                              \
    static void add_rows_##real(real *totals, real *entries, ptrdiff_t n) {                        \
        for (; n--; *totals++ = *entries, entries += ROWS)                                         \
            _Pragma("GCC unroll 5") for (int half = ROWS / 2; half; half /= 2)                     \
                for (int i = 0; i < half; i++) entries[i] += entries[i + half];                    \
    }
HELPERS(float)
HELPERS(double)

void gen_ops_add_lanes(void *totals, void *groups, ptrdiff_t n, int size) {
    size == 4 ? add_rows_float(totals, groups, n) : add_rows_double(totals, groups, n);
}

/* The row in one lane of the bundle, by itself. */
static void run_alone(plan *p, ptrdiff_t n, void *const *arrays, int lane, char *spare) {
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, given = k->operands + k->results;
    void *rows[given + k->scratch];
    for (int a = 0; a < given + k->scratch; a++) rows[a] = spare + a * p->pitch;
    for (int a = 0; a < k->operands; a++) {
        const int own = k->kinds[a] == 'l' ? sizeof(int64_t) : size;
        copy(rows[a], own, (char *)arrays[a] + lane * own, ROWS * size, width_of(k, a, n), own);
    }
    gen_ops_run_row(p, n, rows);
    for (int a = k->operands; a < given; a++)
        copy((char *)arrays[a] + lane * size, ROWS * size, rows[a], size, width_of(k, a, n), size);
}

/* By all rows, as a weight or a param is. */
static bool is_shared(const array *a) {
    for (int back = 2; back <= a->ndim; back++)
        if (stride(a, back)) return false;
    return true;
}

/* Loads an operand or stores a result, for `count` rows from `row` on. */
static void move(plan *p, int a, char *bundle, ptrdiff_t row, ptrdiff_t count) {
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], width = width_of(p->kernel, a, n);
    const int size = p->kernel->item_size;
    const view *v = p->views + a;
    for (ptrdiff_t done = 0, some; done < count; done += some) {
        some = least(count - done, p->even - (row + done) % p->even);
        const view turned = {row_of(p->r, p->arrays[a], row + done), v->across, v->down, v->stored};
        if (a >= p->kernel->operands)
            gen_ops_store(bundle + done * size, ROWS * size, size, &turned, width, some);
        else if (p->kernel->kinds[a] != 'l')
            gen_ops_load(bundle + done * size, ROWS * size, size, &turned, width, some);
        else
            copy(bundle + done * sizeof(int64_t), 8, turned.data, v->down, some, sizeof(int64_t));
        /* The processor does not foresee the next rows, since these were not read in order. */
        if (v->down < CACHE_LINE || v->down != width * stored_size(v->stored)) continue;
        for (ptrdiff_t i = ROWS * v->down; i < (ROWS + some) * v->down; i += CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)turned.data + i), 0, 2);
    }
    if (v->stored == LABEL) check_labels(p, bundle, sizeof(int64_t), count);
}

void gen_ops_run_bundles(plan *p, ptrdiff_t begin, ptrdiff_t end, char *spare) {
    const gen_ops_row_bundles *bundles = p->r->kernel;
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, given = k->operands + k->results, all = given + k->scratch;
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], room = room_of(p);
    /* After the kernel's arrays come the sums of each result, and then what a lone row needs. */
    void *arrays[all];
    for (int a = 0; a < all; a++) arrays[a] = spare + a * room;
    char *const sums = spare + (all - k->operands) * room;
    char *const alone = spare + (all + k->results) * room;
    for (int a = 0; a < given; a++) {
        if (p->summed[a]) memset(sums + a * room, 0, room);
        if (a < k->operands && end - begin < ROWS) memset(arrays[a], 0, room);
    }

    for (ptrdiff_t row = begin; row < end; row += ROWS) {
        const ptrdiff_t count = least(ROWS, end - row);
        for (int a = 0; a < k->operands; a++)
            if (row == begin || !is_shared(p->arrays[a])) move(p, a, arrays[a], row, count);
        union { float single[ROWS]; double wide[ROWS]; } marks = {.wide = {0}};
        const bool is_checked = bundles->bundle(n, arrays, &marks);
        uint32_t odd = size == 4 ? bits_float(marks.single) : bits_double(marks.wide);
        odd |= gen_ops_extreme_rows(p, n, arrays, gen_ops_first_suspect(p, is_checked), true);
        for (int lane = 0; odd && lane < count; lane++)
            if (odd >> lane & 1) run_alone(p, n, arrays, lane, alone);
        for (int a = k->operands; a < given; a++) {
            if (p->views[a].data) move(p, a, arrays[a], row, count);
            const ptrdiff_t run = count == ROWS ? n * ROWS : count;
            for (ptrdiff_t i = 0; p->summed[a] && i < n * ROWS; i += round_up(run, ROWS))
                gen_ops_add(sums + a * room + i * size, (char *)arrays[a] + i * size, run, size);
        }
    }
    for (int a = k->operands; a < given; a++)
        if (p->summed[a]) gen_ops_add_lanes(total_of(p, a, begin), sums + a * room, n, size);
}
