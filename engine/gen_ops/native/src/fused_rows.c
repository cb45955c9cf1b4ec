/* Feeds a fused row kernel: see `fused_rows.h`. It does a piece of ordinary rows, or none of it. */
#include "aligned.h"
#include "drivers.h"
#include "row_plan.h"

static bool are_finite(const void *numbers, ptrdiff_t count, int size) {
    bool all = true;
    for (ptrdiff_t i = 0; i < count; i++) {
        const double x = size == 4 ? ((const float *)numbers)[i] : ((const double *)numbers)[i];
        all &= x - x == 0;
    }
    return all;
}

/* Fills the room of an array that is not taken in place. Returns how far apart its rows are. */
static ptrdiff_t prepare(plan *p, int a, char *own, const view *v, ptrdiff_t n, ptrdiff_t count) {
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, copies = p->fusion->is_across ? GEN_OPS_LANES : 1;
    const bool is_operand = a < k->operands;
    if (k->kinds[a] == 'l') {
        copy(own, sizeof(int64_t), v->data, v->down, count, sizeof(int64_t));
        if (v->stored == LABEL) check_labels(p, own, sizeof(int64_t), count);
        return sizeof(int64_t);
    }
    if (k->kinds[a] == '1') {
        const view numbers = {v->data, 0, v->down, v->stored};
        if (is_operand) gen_ops_load(own, 0, size, &numbers, 1, count);
        return size;
    }
    const view spread = {v->data, v->across, 0, v->stored};
    if (is_operand && copies > 1)
        gen_ops_load(own, copies * size, size, &spread, n, copies);
    else if (is_operand)
        gen_ops_load(own, 0, size, v, 1, n);
    return 0;
}

static ptrdiff_t scratch_bytes(const plan *p) {
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], rows = p->fusion->together;
    const ptrdiff_t entries = p->fusion->is_across ? round_up(rows, GEN_OPS_LANES) * n
                                                   : round_up(n, GEN_OPS_LANES) * rows;
    return entries * p->kernel->item_size;
}

/* Rows that are evenly spaced. Each array has `room` in `spare`, and the scratch arrays follow. */
static bool run_even(plan *p, ptrdiff_t begin, ptrdiff_t count, char *spare, ptrdiff_t room) {
    const fusion *f = p->fusion;
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, given = k->operands + k->results, all = given + k->scratch;
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1];
    void *arrays[all];
    ptrdiff_t steps[all], apart[all], ahead[given];
    for (int a = given; a < all; a++) {
        arrays[a] = spare + given * room + (a - given) * scratch_bytes(p), apart[a] = 0;
        steps[a] = round_up(f->is_across ? count : n, GEN_OPS_LANES) * size;
    }
    for (int a = 0; a < given; a++) {
        view v = p->views[a];
        if (v.data) v.data = row_of(p->r, p->arrays[a], begin);
        const bool in_place = f->in_place[a];
        arrays[a] = in_place ? v.data : spare + a * room;
        apart[a] = in_place ? v.down : prepare(p, a, arrays[a], &v, n, count);
        steps[a] = !f->is_across ? v.down : in_place ? v.across : GEN_OPS_LANES * size;
        ahead[a] = in_place && f->is_across ? row_of(p->r, p->arrays[a], begin + count) - v.data
                                            : f->together * v.down;
    }

    bool is_done = f->run(n, arrays, steps, apart, ahead, count);
    for (int a = k->operands; a < given && is_done; a++) {
        const view *v = p->views + a;
        if (!v->data || k->kinds[a] != '1') continue;
        const view numbers = {row_of(p->r, p->arrays[a], begin), 0, v->down, v->stored};
        gen_ops_store(arrays[a], 0, size, &numbers, 1, count);
        is_done = are_finite(arrays[a], count, size);
    }
    return is_done;
}

bool gen_ops_run_fused(plan *p, ptrdiff_t begin, ptrdiff_t end) {
    const gen_ops_row_kernel *k = p->kernel;
    const bool is_across = p->fusion->is_across;
    const int size = k->item_size, given = k->operands + k->results;
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], shared = is_across ? n * GEN_OPS_LANES : n;
    const ptrdiff_t rows = end - begin;
    const ptrdiff_t room = round_up(shared * size + rows * 8, GEN_OPS_GROUP_BYTES) + CACHE_LINE;
    if (is_across && (rows < GEN_OPS_LANES || rows > p->even - begin % p->even)) return false;
    char *const spare = aligned_block(CACHE_LINE, given * room + k->scratch * scratch_bytes(p));
    if (!spare) return false;

    /* -0 leaves any first term as it is. */
    char *const nothing = size == 4 ? (char *)&(float){-0.f} : (char *)&(double){-0.};
    for (int a = k->operands; a < given; a++)
        if (p->summed[a]) fill(spare + a * room, nothing, shared, size);
    bool is_done = true;
    gen_ops_left_the_range(); /* in other rows */
    for (ptrdiff_t row = begin, count; row < end && is_done; row += count) {
        count = least(end - row, p->even - row % p->even);
        is_done = run_even(p, row, count, spare, room) && (size == 8 || !gen_ops_left_the_range());
    }
    for (int a = k->operands; a < given && is_done; a++) {
        if (!p->summed[a]) continue;
        if (is_across) gen_ops_add_lanes(total_of(p, a, begin), spare + a * room, n, size);
        if (!is_across) memcpy(total_of(p, a, begin), spare + a * room, n * size);
    }
    free_block(spare);
    return is_done;
}
