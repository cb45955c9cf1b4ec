/* The macros of `fused_rows.h` for a stack: contiguous rows that each pass takes in turn. So no row
   waits for its own reduction, and what is one number a row is computed for all of them at once.
   A long row is a stack by itself. `steps` go from row to row. */
#define COUNT (GEN_ROWS > 1 ? count : 1)
#define GEN_EACH_ROW _Pragma("omp simd") for (ptrdiff_t row = 0; row < COUNT; row++)
#define GEN_EACH_BLOCK                                                                             \
    for (ptrdiff_t done = 0, end; done < length; done = end)                                       \
        if ((end = length - done < LANES ? length : gen_block_end(done, length)))                  \
            for (ptrdiff_t row = 0; row < COUNT; row++)
#define GEN_EACH_GROUP                                                                             \
    for (ptrdiff_t group = done - OVERLAP, more = 1; more; more = (group += LANES) < end)
#define GEN_EACH_ELEMENT GEN_ACROSS for (ptrdiff_t lane = 0, i = group; lane < LANES; lane++, i++)
#define GEN_GIVE_UP_IF(condition) odd[row] = gen_select(condition, 1, odd[row])
#define GEN_LABEL(name, a) const int64_t *const name = arrays[a]
#define GEN_MARK(name, label) const gen_real *const name = GEN_T(gen_one_hot)(label[row] - group)
#define GEN_FLAG(name)                                                                             \
    const gen_real *const all_##name = GEN_T(gen_inside)(name[row] != 0 ? LANES : 0)
#define GEN_SPREAD(name)                                                                           \
    gen_real all_##name[LANES];                                                                    \
    GEN_EACH_LANE all_##name[lane] = name[row];                                                    \
    __asm__("" : "+m"(all_##name))

/* In place of padding, the last group overlaps the one before it. That only rotates its lanes,
   which are then paired as in the op's own kernel, so a sum keeps its bits. */
#define OVERLAP (IS_RAGGED && end - done < LANES ? done + LANES - end : 0)
#define IF_FRESH(term, otherwise)                                                                  \
    gen_select(IS_RAGGED && GEN_T(gen_inside)(OVERLAP)[lane] != 0, otherwise, term)
#define FRESH(term) IF_FRESH(term, (gen_real)-0.0)

#define GEN_SLOT lane
#define GEN_TOTAL(kind, name)                                                                      \
    gen_total total_##name = {GEN_NO_##kind, 0};                                                   \
    gen_real fours_##name[4 * GEN_ROWS];                                                           \
    gen_each name;                                                                                 \
    for (int k = 0; k < GEN_ROWS; k++) name[k] = GEN_NO_##kind
#define GEN_START(kind, name)                                                                      \
    _Alignas(64) gen_real lanes_##name[LANES];                                                     \
    GEN_EACH_LANE lanes_##name[lane] = GEN_NO_##kind
#define PAIR(kind) GEN_T(gen_pair_##kind)
#define HALVE(kind, to, from, half)                                                                \
    _Pragma("omp simd") for (int i = 0; i < half; i++) (to)[i] = PAIR(kind)(from[i], from[i + half])
/* A short row has two blocks at most, and so needs no compensated sum. */
#define GEN_FINISH(kind, name)                                                                     \
    if (OVERLAP) GEN_EACH_LANE lanes_##name[lane] = IF_FRESH(lanes_##name[lane], GEN_NO_##kind);   \
    if (GEN_ROWS == 1) {                                                                           \
        GEN_T(gen_block_##kind)(&total_##name, lanes_##name, LANES);                               \
        name[0] = (gen_real)gen_result(total_##name);                                              \
    } else {                                                                                       \
        HALVE(kind, lanes_##name, lanes_##name, 16);                                               \
        HALVE(kind, lanes_##name, lanes_##name, 8);                                                \
        HALVE(kind, fours_##name + 4 * row, lanes_##name, 4);                                      \
        if (row == count - 1) GEN_EACH_ROW {                                                       \
            const gen_real *const x = fours_##name + 4 * row;                                      \
            const gen_real block = PAIR(kind)(PAIR(kind)(x[0], x[2]), PAIR(kind)(x[1], x[3]));     \
            name[row] = PAIR(kind)(name[row], block);                                              \
        }                                                                                          \
    }

#define ROW(a) ((char *)own.to[a] + (USE(a) == IN_PLACE ? row * steps[a] : 0))
#define AT(type, a) ((type *)ROW(a))[i]
#define AHEAD(a, half) gen_prefetch(ROW(a) + ahead[a], half, group, BYTES(a))
