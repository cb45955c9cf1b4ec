/* The macros of `fused_rows.h` for rows that lie side by side in memory, one in each lane. A group
   is one entry of 32 rows, and the groups of an entry follow each other. A shared or summed array
   has 32 copies of each entry, and `steps` go from entry to entry. */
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
