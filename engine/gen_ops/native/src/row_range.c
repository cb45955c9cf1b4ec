/* Finds the float32 rows that may have left the range, and computes them in float64. */
#include <fenv.h>
#include <math.h>

#include "aligned.h"
#include "row_plan.h"

bool gen_ops_left_the_range(void) {
    const bool has_left = fetestexcept(FE_OVERFLOW | FE_UNDERFLOW);
    if (has_left) feclearexcept(FE_OVERFLOW | FE_UNDERFLOW);
    return has_left;
}

int gen_ops_first_suspect(const plan *p, bool is_checked) {
    const gen_ops_row_kernel *k = p->kernel;
    if (k->item_size == 8) return k->operands + k->results;
    return gen_ops_left_the_range() ? 0 : k->operands + is_checked * k->results;
}

/* Magnitudes are in the order of their bits, with NaN last. */
static inline int32_t magnitude(float x) {
    return (union { float value; int32_t bits; }){x}.bits & INT32_MAX;
}

/* A bit for each of so many rows, side by side, with a magnitude of `most` or more, or under `least`
   and not 0. */
static inline __attribute__((always_inline)) uint32_t
outside(const float *entries, ptrdiff_t n, int rows, float least, float most) {
    int32_t found[GEN_OPS_LANES] = {0};
    uint32_t bits = 0;
    for (ptrdiff_t j = 0; j < n; j++, entries += rows)
        for (int i = 0; i < rows; i++) {
            const int32_t size = magnitude(entries[i]);
            found[i] |= (size != 0) & (size < magnitude(least));
            found[i] |= size >= magnitude(most);
        }
    for (int i = 0; i < rows; i++) bits |= (uint32_t)found[i] << i;
    return bits;
}

static uint32_t array_outside(const plan *p, int a, const float *entries, ptrdiff_t n,
                              bool is_bundle, float least, float most) {
    if (!p->arrays[a] || p->kernel->kinds[a] == 'l') return 0;
    n = width_of(p->kernel, a, n);
    return is_bundle ? outside(entries, n, GEN_OPS_LANES, least, most)
                     : outside(entries, n, 1, least, most);
}

/* Most underflow is harmless, as in the tail of a softmax. Only a huge operand could bring it back,
   or dividing by a tiny one. */
uint32_t gen_ops_extreme_rows(const plan *p, ptrdiff_t n, void *const *arrays, int first,
                              bool is_bundle) {
    const gen_ops_row_kernel *k = p->kernel;
    uint32_t bits = 0;
    for (int a = first; a < k->operands + k->results; a++) {
        const float least = a < p->r->variables && k->kinds[a] == 'r' ? 0x1p-20f : 0;
        const float most = a < k->operands ? 0x1p20f : INFINITY;
        bits |= array_outside(p, a, arrays[a], n, is_bundle, least, most);
    }
    for (int a = 0; a < k->operands && bits; a++)
        bits &= ~array_outside(p, a, arrays[a], n, is_bundle, 0, INFINITY);
    return bits;
}

void gen_ops_run_row(plan *p, ptrdiff_t n, void *const *rows) {
    const void *const *const next = (const void *const *)rows;
    /* Padding that repeats the last entry leaves the range only where the row does. */
    const int size = p->kernel->item_size, left = -n & (GEN_OPS_LANES - 1);
    for (int a = 0; a < p->kernel->operands && left; a++)
        if (p->kernel->kinds[a] == 'r')
            copy((char *)rows[a] + n * size, size, (char *)rows[a] + (n - 1) * size, 0, left, size);
    gen_ops_left_the_range(); /* in another row */
    const int first = gen_ops_first_suspect(p, p->kernel->row(n, rows, next));
    if (!gen_ops_extreme_rows(p, n, rows, first, false)) return;
    const gen_ops_row_kernel *k = p->kernel + 1;
    const int given = k->operands + k->results, count = given + k->scratch;
    const ptrdiff_t padded = round_up(n, GEN_OPS_LANES), pitch = padded + GEN_OPS_LANES;
    double *const block = aligned_block(CACHE_LINE, count * pitch * sizeof *block);
    if (!block) {
        p->faults |= OUT_OF_MEMORY;
        return;
    }
    void *wide[count];
    for (int a = 0; a < count; a++) {
        wide[a] = a < given && k->kinds[a] == 'l' ? rows[a] : block + a * pitch;
        const ptrdiff_t read = a < k->operands && wide[a] != rows[a] ? width_of(k, a, padded) : 0;
        for (ptrdiff_t i = 0; i < read; i++) ((double *)wide[a])[i] = ((const float *)rows[a])[i];
    }
    k->row(n, wide, next);
    for (int a = k->operands; a < given; a++)
        for (ptrdiff_t i = 0; p->arrays[a] && i < width_of(k, a, n); i++)
            ((float *)rows[a])[i] = (float)((const double *)wide[a])[i];
    free_block(block);
}
