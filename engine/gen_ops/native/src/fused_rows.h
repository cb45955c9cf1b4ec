/* One kernel of a row-wise op, read with macros that take its arrays where they lie. Before this
   text, `native/fused_rows.py` defines the SOURCE, the KERNEL, and each array's FORMAT and USE. */
#include "gen-ops-math.h"
#include "gen-ops-row.h"

enum { IN_PLACE, SHARED, SUMMED, UNWANTED };
enum { BFLOAT16 = 2, FLOAT16, LANES = GEN_OPS_LANES };
#define BYTES(a) (FORMAT(a) >= BFLOAT16 ? 2 : sizeof(gen_real))

#if IS_ACROSS
/* The rows lie side by side in memory, one in each lane. A group is one entry of 32 rows, and the
   groups of an entry follow each other. A shared or summed array has 32 copies of each entry. */
#define GEN_OPS_ONLY_CHAINS
#define GEN_OPS_BUNDLES_H
enum { GEN_ROWS = MOST_ROWS };
#include "gen-ops-reductions.h"

#define EACH_FIRST for (ptrdiff_t first = 0; first < count; first += LANES)
#define GEN_EACH_ELEMENT                                                                           \
    GEN_ACROSS for (ptrdiff_t lane = 0, row = first; lane < LANES; lane++, row++)
#define GEN_EACH_ROW EACH_FIRST GEN_EACH_ELEMENT
#define GEN_EACH_BLOCK for (ptrdiff_t entry = 0; entry < length;)
#define GEN_EACH_GROUP                                                                             \
    for (ptrdiff_t end = entry + 32; entry < end && entry < length; entry++) EACH_FIRST
#define GEN_GIVE_UP_IF(condition) odd[lane] = gen_select(condition, 1, odd[lane])
#define GEN_LABEL(name, a) GEN_GIVEN(int64_t, name, a)
#define GEN_MARK(name, label)                                                                      \
    gen_real name[LANES];                                                                          \
    GEN_EACH_ELEMENT name[lane] = gen_select(label[row] == (gen_real)entry, 1, 0)
#define GEN_FLAG(name) const gen_real *const all_##name = name + first
#define GEN_SPREAD GEN_FLAG

/* What a total loses as it takes in a block goes into the next block. */
#define GEN_SLOT row
#define GEN_TOTAL(kind, name)                                                                      \
    gen_each name, lanes_##name;                                                                   \
    GEN_EACH_ROW name[row] = lanes_##name[row] = GEN_NO_##kind
#define GEN_START(kind, name)
#define GEN_FINISH(kind, name) GEN_EACH_ROW { FINISH_##kind(name[row], lanes_##name[row]); }
#define FINISH_sum(total, block)                                                                   \
    const gen_real sum = total + block, lost = block - (sum - total);                              \
    total = sum, block = gen_select(lost - lost == 0, lost, 0)
#define FINISH_max(total, block) total = block
#define FINISH_peak FINISH_max

#define AT(type, a)                                                                                \
    ((type *)((char *)own.to[a] + entry * steps[a]))[USE(a) == IN_PLACE ? row : lane]
#define FRESH(term) gen_select(fresh[lane] != 0, term, 0)
#define AHEAD(a, half)                                                                             \
    gen_prefetch((char *)arrays[a] + ahead[a] + entry * steps[a], half, first, BYTES(a))
#else
#include "gen-ops-reductions.h"
#undef GEN_ROW_PARAMETERS
#undef GEN_PREFETCH
#undef GEN_TRY

#define AT(type, a) ((type *)own.to[a])[i]
#define FRESH(term) term
#define AHEAD(a, half) gen_prefetch((char *)arrays[a] + ahead[a], half, group, BYTES(a))
#endif

/* `odd` becomes other than 0 in the lane of a row that is not ordinary. */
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
        const ptrdiff_t first = IS_ACROSS && done ? count - LANES : done;
        const ptrdiff_t rows = IS_ACROSS ? (count - first) & -LANES : 1;
        void *arrays[ALL];
        for (int a = 0; a < ALL; a++) arrays[a] = (char *)starts[a] + first * apart[a];
        for (int i = 0; i < LANES; i++) fresh[i] = first + i >= done;
        if (!KERNEL(n, arrays, steps, ahead, rows, fresh, odd) && IS_CHECKED) return false;
        done = first + rows;
    }
    for (int i = 0; i < LANES; i++)
        if (odd[i] != 0) return false;
    return true;
}
