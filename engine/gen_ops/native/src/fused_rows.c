/* Feeds a fused row kernel: see `fused_rows.h`. It does a piece of ordinary rows, or none of it. */
#include <fenv.h>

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
        check_labels(p, own, sizeof(int64_t), count);
        return sizeof(int64_t);
    }
    if (k->kinds[a] == '1') {
        const view numbers = {v->data, 0, v->down, v->stored};
        if (is_operand) gen_ops_load(own, 0, size, &numbers, 1, count);
        return size;
    }
    const view spread = {v->data, v->across, 0, v->stored};
    if (p->summed[a]) /* -0 leaves any first term as it is */
        fill(own, size == 4 ? (char *)&(float){-0.f} : (char *)&(double){-0.}, n * copies, size);
    else if (is_operand && copies > 1)
        gen_ops_load(own, copies * size, size, &spread, n, copies);
    else if (is_operand)
        gen_ops_load(own, 0, size, v, 1, n);
    return 0;
}

bool gen_ops_run_fused(plan *p, ptrdiff_t begin, ptrdiff_t end) {
    const fusion *f = p->fusion;
    const gen_ops_row_kernel *k = p->kernel;
    const int size = k->item_size, given = k->operands + k->results, all = given + k->scratch;
    const ptrdiff_t n = p->r->shape[p->r->ndim - 1], count = end - begin;
    /* The bytes for one entry of a shared array, and of a scratch one. */
    const ptrdiff_t narrow = f->is_across ? GEN_OPS_LANES * size : size;
    const ptrdiff_t wide = f->is_across ? round_up(count, GEN_OPS_LANES) * size : size;
    const ptrdiff_t room = round_up(n * narrow + count * 8, GEN_OPS_GROUP_BYTES) + CACHE_LINE;
    if (count > p->even - begin % p->even || (f->is_across && count < GEN_OPS_LANES)) return false;
    char *const spare = aligned_block(CACHE_LINE, given * room + k->scratch * n * wide);
    if (!spare) return false;

    void *arrays[all];
    ptrdiff_t steps[all], apart[all], ahead[given];
    for (int a = given; a < all; a++)
        arrays[a] = spare + given * room + (a - given) * n * wide, steps[a] = wide, apart[a] = 0;
    for (int a = 0; a < given; a++) {
        view v = p->views[a];
        if (v.data) v.data = row_of(p->r, p->arrays[a], begin);
        const bool in_place = f->in_place[a];
        arrays[a] = in_place ? v.data : spare + a * room;
        steps[a] = in_place ? v.across : narrow;
        apart[a] = in_place ? v.down : prepare(p, a, arrays[a], &v, n, count);
        ahead[a] = in_place && f->is_across ? row_of(p->r, p->arrays[a], end) - v.data : v.down;
    }

    feclearexcept(FE_OVERFLOW | FE_UNDERFLOW);
    bool is_done = f->run(n, arrays, steps, apart, ahead, count);
    is_done &= size == 8 || !fetestexcept(FE_OVERFLOW | FE_UNDERFLOW);
    for (int a = k->operands; a < given && is_done; a++) {
        const view *v = p->views + a;
        if (p->summed[a]) {
            char *const total = total_of(p, a, begin);
            if (f->is_across) gen_ops_add_lanes(total, arrays[a], n, size);
            if (!f->is_across) memcpy(total, arrays[a], n * size);
        } else if (v->data && k->kinds[a] == '1') {
            const view numbers = {row_of(p->r, p->arrays[a], begin), 0, v->down, v->stored};
            gen_ops_store(arrays[a], 0, size, &numbers, 1, count);
            is_done = are_finite(arrays[a], count, size);
        }
    }
    free_block(spare);
    return is_done;
}
