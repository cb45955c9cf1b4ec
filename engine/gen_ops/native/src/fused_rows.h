/* One kernel of a row-wise op, read with macros that take its arrays where they lie. Before this
   text, `native/fused_rows.py` defines the SOURCE, the KERNEL, and each array's FORMAT and USE,
   and puts the macros of `rows_across.h` or `rows_stacked.h`. */
#include "gen-ops-math.h"
#include "gen-ops-row.h"

enum { IN_PLACE, SHARED, SUMMED, UNWANTED };
enum { BFLOAT16 = 2, FLOAT16, LANES = GEN_OPS_LANES };
#define BYTES(a) (FORMAT(a) >= BFLOAT16 ? 2 : sizeof(gen_real))

#define GEN_OPS_ONLY_CHAINS
#define GEN_OPS_BUNDLES_H
enum { GEN_ROWS = MOST_ROWS };
#include "gen-ops-reductions.h"

/* `odd` becomes other than 0 somewhere if a row is not ordinary. */
#define GEN_ROW_PARAMETERS                                                                         \
    ptrdiff_t length, void *const *arrays, const ptrdiff_t *restrict steps,                        \
        const ptrdiff_t *ahead, ptrdiff_t count, const gen_real *fresh, gen_real *restrict odd
#define GEN_TRY(usual)
#define GEN_PREFETCH(a, half) if (USE(a) == IN_PLACE && half * BYTES(a) != 2) AHEAD(a, half)

#undef GEN_READ
#undef GEN_WRITE
#define GEN_READ(a)                                                                                \
    (FORMAT(a) == BFLOAT16  ? from_bfloat16(AT(uint16_t, a))                                       \
     : FORMAT(a) == FLOAT16 ? from_float16(AT(uint16_t, a))                                        \
                            : AT(gen_real, a))
#define GEN_WRITE(a, value)                                                                        \
    if (USE(a) != UNWANTED) {                                                                      \
        const gen_real result = value;                                                             \
        if (!IS_CHECKED && a < GIVEN) odd[lane] += result - result;                                \
        if (USE(a) == SUMMED) AT(gen_real, a) += FRESH(result);                                    \
        else if (FORMAT(a) == BFLOAT16) AT(uint16_t, a) = to_bfloat16(result);                     \
        else if (FORMAT(a) == FLOAT16) AT(uint16_t, a) = to_float16(result);                       \
        else AT(gen_real, a) = result;                                                             \
    }

/* The other kernels are left out. */
#undef GEN_OPS_ROW_KERNEL
#undef GEN_OPS_ROW_BUNDLES
#define GEN_OPS_ROW_KERNEL(name)                                                                   \
    static const struct { int a, b, c, d, e; const void *f, *g, *h; } unused_##name[]
#define GEN_OPS_ROW_BUNDLES(...)
#include SOURCE

/* The `run` of a `fusion`. Side by side, the last 32 rows may overlap the others, and only those
   that are `fresh` count in a sum. */
bool gen_ops_fused(ptrdiff_t n, void *const *starts, const ptrdiff_t *steps, const ptrdiff_t *apart,
                   const ptrdiff_t *ahead, ptrdiff_t count) {
    _Alignas(64) REAL odd[LANES] = {0}, fresh[LANES];
    for (ptrdiff_t done = 0; done < count;) {
        const ptrdiff_t first = IS_ACROSS && done ? count - LANES : done, left = count - first;
        const ptrdiff_t rows = IS_ACROSS ? left & -LANES : left < GEN_ROWS ? left : GEN_ROWS;
        void *arrays[ALL];
        for (int a = 0; a < ALL; a++) arrays[a] = (char *)starts[a] + first * apart[a];
        for (int i = 0; IS_ACROSS && i < LANES; i++) fresh[i] = first + i >= done;
        KERNEL(n, arrays, steps, ahead, rows, fresh, odd);
        done = first + rows;
    }
    int odds = 0;
    for (int i = 0; i < LANES; i++) odds |= odd[i] != 0;
    return !odds;
}
