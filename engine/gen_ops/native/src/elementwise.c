/* Feeds a kernel's one contiguous loop from operands of any stride, a block at a time. */
#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "drivers.h"
#include "stream.h"

enum {
    MAX_ARRAYS = 96, /* 64 operands, missing heads, at most 16 hoisted values, and the flags */
    STREAMED_BLOCK_BYTES = 1024, /* so short that its stores overlap the next one's arithmetic */
    SCRATCH_BYTES = 32768, /* all of a block's copies stay in the first-level cache */
    PREFETCH_GROUPS = 4,   /* between two bursts of prefetches */
    MOST_PIECES = 1024,
    MEMORY_COST = 8,       /* of streaming one operand, in multiplications */
    PIECE_WORK = 1500000,  /* cost times bytes: about 3 microseconds with AVX-512 */
};
/* One call, with its operands in the order of the loop's `arrays`. */
typedef struct {
    const gen_ops_kernel *kernel;
    int heads, first_hoisted, first_result, first_flag, arrays;
    int group; /* in elements */
    char *data[MAX_ARRAYS]; /* null for missing heads, hoisted values and flags */
    ptrdiff_t steps[MAX_ARRAYS];
    bool direct[MAX_ARRAYS]; /* the loop may use the operand where it lies */
    bool uniform_params;
    bool ordered;   /* a result overlaps a later input, so threads would race */
    bool recurrent; /* a result is the next element's input, as in `ufunc.accumulate` */
    bool streamed;  /* the results are contiguous, and go past the cache */
    ptrdiff_t skew; /* elements between the first result and the cache line before it */
} plan;

static float ones_f32[BLOCK_BYTES / sizeof(float)] __attribute__((aligned(CACHE_LINE)));
static double ones_f64[BLOCK_BYTES / sizeof(double)] __attribute__((aligned(CACHE_LINE)));

__attribute__((constructor)) static void fill_ones(void) {
    for (size_t i = 0; i < BLOCK_BYTES / sizeof(float); i++) ones_f64[i / 2] = ones_f32[i] = 1;
}

static void *ones(int size) { return size == 4 ? (void *)ones_f32 : (void *)ones_f64; }

static void run_loop(const gen_ops_kernel *k, void *const *arrays, ptrdiff_t n,
                     const uintptr_t *lines, ptrdiff_t count);

/* Computes `n` elements of a float32 kernel in float64: the `chosen`, or else the first. */
static void run_widened(const gen_ops_kernel *k, void *const *arrays, const int *chosen,
                        ptrdiff_t n, const uintptr_t *lines, ptrdiff_t wanted) {
    enum { MOST = 128, GROUP = GEN_OPS_GROUP_BYTES / sizeof(double) };
    const gen_ops_kernel *wide = k + (k->loop ? 1 : 2);
    const int given = HEADS + wide->variables, first = given + wide->hoisted;
    _Alignas(CACHE_LINE) double copies[first + wide->results + 1][MOST];
    void *own[first + wide->results + 1];
    for (int a = 0; a <= first + wide->results; a++) own[a] = copies[a];
    for (ptrdiff_t start = 0; start < n; start += MOST) {
        const ptrdiff_t count = least(MOST, n - start), padded = round_up(count, GROUP);
        ptrdiff_t distinct = 1; /* elements whose params may differ */
        for (int a = 0; a < given; a++) {
            if (a >= wide->heads && a < HEADS) continue;
            const float *from = arrays[a];
            double *to = copies[a];
            for (ptrdiff_t i = 0; !chosen && i < count; i++) to[i] = from[start + i];
            for (ptrdiff_t i = 0; chosen && i < count; i++) to[i] = from[chosen[start + i]];
            for (ptrdiff_t i = count; i < padded; i++) to[i] = to[0];
            if (a >= given - wide->params && memcmp(to, to + 1, (count - 1) * sizeof *to))
                distinct = padded;
        }
        for (ptrdiff_t i = 0; wide->hoist && i < distinct; i++) wide->hoist(i, own);
        for (int a = given; distinct == 1 && a < first; a++) fill(own[a], own[a], padded, 8);
        const ptrdiff_t share = wanted * count / (n - start);
        run_loop(wide, own, count, lines, share);
        if (share) lines += share, wanted -= share;
        for (int a = 0; a < wide->results; a++) {
            const double *from = copies[first + a];
            float *to = arrays[given + k->hoisted + a];
            for (ptrdiff_t i = 0; !chosen && i < count; i++) to[start + i] = (float)from[i];
            for (ptrdiff_t i = 0; chosen && i < count; i++) to[chosen[start + i]] = (float)from[i];
        }
    }
}

/* The loop a few groups at a time, with a share of the `lines` before each. Flags come `last`. */
static void run_prefetching(const gen_ops_kernel *k, void *const *arrays, int last, size_t groups,
                            const uintptr_t *lines, ptrdiff_t count) {
    const ptrdiff_t each = (count * PREFETCH_GROUPS + groups - 1) / groups;
    void *moved[last + 1];
    for (size_t done = 0; done < groups; done += PREFETCH_GROUPS) {
        for (ptrdiff_t i = least(each, count); i > 0; i--, count--)
            __builtin_prefetch((const void *)*lines++);
        for (int a = 0; a < last; a++) moved[a] = (char *)arrays[a] + done * GEN_OPS_GROUP_BYTES;
        moved[last] = (char *)arrays[last] + done * GEN_OPS_GROUP_BYTES / 4;
        k->loop(least(PREFETCH_GROUPS, groups - done), moved);
    }
}

/* A group's 64 bytes of flags, each 0 or 1. A branch on each would be mispredicted. */
static uint64_t as_bits(const unsigned char *flags) {
    uint64_t bits = 0, eight;
    for (int i = 0; i < 64; i += 8) {
        memcpy(&eight, flags + i, sizeof eight);
        if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) eight = __builtin_bswap64(eight);
        bits |= eight * 0x0102040810204080 >> 56 << i;
    }
    return bits;
}

static void run_loop(const gen_ops_kernel *k, void *const *arrays, ptrdiff_t n,
                     const uintptr_t *lines, ptrdiff_t count) {
    if (!k->loop) return run_widened(k, arrays, NULL, n, lines, count);
    const size_t groups = (n * k->item_size + GEN_OPS_GROUP_BYTES - 1) / GEN_OPS_GROUP_BYTES;
    const int last = HEADS + k->variables + k->hoisted + k->results;
    count ? run_prefetching(k, arrays, last, groups, lines, count) : k->loop(groups, arrays);
    if (!k->rare) return;
    const unsigned char *flags = arrays[last];
    const int width = k->item_size / 4;
    uint64_t any = 0;
    for (size_t i = 0; i < groups * GEN_OPS_GROUP_BYTES / 4; i += sizeof any) {
        uint64_t some;
        memcpy(&some, flags + i, sizeof some);
        any |= some;
    }
    if (!any) return;
    int chosen[BLOCK_BYTES / sizeof(float) + 1], found = 0;
    for (int start = 0; start < n; start += 64 / width)
        for (uint64_t bits = as_bits(flags + start * width); bits; bits &= bits - 1) {
            chosen[found] = start + (__builtin_ctzll(bits) >> (width - 1));
            found += chosen[found] < n;
        }
    if (k->item_size == 4 && k->rare == k[1].rare)
        return run_widened(k, arrays, chosen, found, NULL, 0);
    for (int i = 0; i < found; i++) k->rare(chosen[i], arrays);
}

#define TIMES_HEADS(real)                                                                          \
    static void times_heads_##real(real *out, const real *h0, const real *h1, ptrdiff_t n) {       \
        for (ptrdiff_t i = 0; i < n; i++)                                                          \
            out[i] = h0[i] != 0 && h1[i] != 0 ? h0[i] * h1[i] * out[i] : 0;                        \
    }
TIMES_HEADS(float)
TIMES_HEADS(double)

void gen_ops_run_block(const gen_ops_kernel *k, int heads, void **arrays, ptrdiff_t n,
                       const uintptr_t *lines, ptrdiff_t count) {
    const int size = k->item_size, first_result = HEADS + k->variables + k->hoisted;
    for (int a = heads; a < HEADS; a++) arrays[a] = ones(size);
    if (heads <= k->heads) return run_loop(k, arrays, n, lines, count);
    void *const h0 = arrays[0], *const h1 = arrays[1];
    arrays[0] = arrays[1] = ones(size);
    run_loop(k, arrays, n, lines, count);
    arrays[0] = h0;
    arrays[1] = h1;
    for (int a = first_result; a < first_result + k->results; a++)
        size == 4 ? times_heads_float(arrays[a], h0, h1, n)
                  : times_heads_double(arrays[a], h0, h1, n);
}

/* Runs elements [begin, end): either whole groups, or less than one, which is padded. */
static void run_blocks(const plan *p, ptrdiff_t begin, ptrdiff_t end) {
    if (begin == end) return;
    const gen_ops_kernel *kernel = p->kernel;
    const int size = kernel->item_size;
    const bool padded = end - begin < p->group;
    _Alignas(CACHE_LINE) char scratch[SCRATCH_BYTES];
    void *arrays[MAX_ARRAYS];

    const int block_bytes = p->streamed ? STREAMED_BLOCK_BYTES : BLOCK_BYTES;
    ptrdiff_t block = least(block_bytes / size, round_up(end - begin, p->group));
    while (block * size * p->arrays > SCRATCH_BYTES) block = round_up(block / 2, p->group);
    for (int a = 0; a < p->arrays; a++) {
        arrays[a] = scratch + a * block * size;
        if (a < p->first_hoisted && p->data[a] && (padded || p->steps[a] == 0))
            fill(arrays[a], p->data[a] + begin * p->steps[a], block, size);
    }
    if (kernel->hoist && (p->uniform_params || padded)) {
        kernel->hoist(0, arrays);
        for (int a = p->first_hoisted; a < p->first_result; a++)
            fill(arrays[a], arrays[a], block, size);
    }

    for (; begin < end; begin += block) {
        ptrdiff_t n = least(block, end - begin);
        for (int a = 0; a < p->first_flag; a++) {
            if (!p->data[a]) continue;
            char *first = p->data[a] + begin * p->steps[a];
            const bool prefetches = p->streamed && p->direct[a] && !FOLLOWS_STREAMS;
            for (ptrdiff_t i = 0; prefetches && i < n * size; i += CACHE_LINE)
                __builtin_prefetch((const void *)((uintptr_t)first + BLOCK_BYTES + i));
            if (p->direct[a] && !padded)
                arrays[a] = first;
            else if (a < p->first_hoisted && p->steps[a] != 0)
                copy(arrays[a], size, first, p->steps[a], n, size);
        }
        if (kernel->hoist && !p->uniform_params)
            for (ptrdiff_t i = 0; i < n; i++) kernel->hoist(i, arrays);
        gen_ops_run_block(kernel, p->heads, arrays, n, NULL, 0);
        for (int a = p->first_result; a < p->first_flag; a++)
            if (p->streamed)
                stream(p->data[a] + begin * size, arrays[a], n * size);
            else if (!p->direct[a] || padded)
                copy(p->data[a] + begin * p->steps[a], p->steps[a], arrays[a], size, n, size);
    }
}

/* Positions count from the cache line before the first element, so that pieces start on one. */
static void run_piece(void *context, ptrdiff_t begin, ptrdiff_t end) {
    const plan *p = context;
    begin -= p->skew;
    end -= p->skew;
    if (begin < 0) run_blocks(p, 0, begin += p->group);
    ptrdiff_t tail = end - (end - begin) % p->group;
    run_blocks(p, begin, tail);
    run_blocks(p, tail, end);
    if (p->streamed) finish_streaming();
}

static bool overlap(const plan *p, int a, int b, ptrdiff_t count) {
    ptrdiff_t reach_a = (count - 1) * p->steps[a], reach_b = (count - 1) * p->steps[b];
    ptrdiff_t gap = (ptrdiff_t)((uintptr_t)p->data[b] - (uintptr_t)p->data[a]);
    int size = p->kernel->item_size;
    return gap + least(reach_b, 0) < size - least(-reach_a, 0) &&
           least(reach_a, 0) < gap + size - least(-reach_b, 0);
}

static void find_aliases(plan *p, ptrdiff_t count) {
    for (int out = p->first_result; out < p->first_flag; out++)
        for (int in = 0; in < p->first_hoisted; in++) {
            if (!p->data[in] || !overlap(p, in, out, count)) continue;
            p->direct[out] = false; /* rare elements need their inputs a second time */
            p->ordered |= p->data[in] != p->data[out] || p->steps[in] != p->steps[out];
            p->recurrent |= p->data[in] + p->steps[in] == p->data[out];
        }
}

static void stream_results(plan *p) {
    for (int a = p->first_result; a < p->first_flag; a++)
        if (!p->direct[a]) return;
    for (int a = p->first_result; a < p->first_flag; a++) p->direct[a] = false;
    p->streamed = true;
}

ptrdiff_t gen_ops_grain(const gen_ops_kernel *kernel, int heads, ptrdiff_t count) {
    const int streams = heads + kernel->variables - kernel->params + kernel->results;
    const ptrdiff_t work = (kernel->cost + MEMORY_COST * streams) * kernel->item_size;
    return round_up(PIECE_WORK / work + 1 + count / MOST_PIECES, BLOCK_BYTES / kernel->item_size);
}

void gen_ops_run(const gen_ops_kernel *kernel, int heads, ptrdiff_t count, char *const *operands,
                 const ptrdiff_t *steps) {
    const int size = kernel->item_size;
    plan p;
    p.kernel = kernel;
    p.first_hoisted = HEADS + kernel->variables;
    p.first_result = p.first_hoisted + kernel->hoisted;
    p.first_flag = p.first_result + kernel->results;
    p.arrays = p.first_flag + 1;
    p.group = GEN_OPS_GROUP_BYTES / size;
    p.uniform_params = true;
    p.heads = heads;
    p.ordered = p.recurrent = p.streamed = false;
    p.skew = 0;
    for (int a = 0; a < p.first_flag; a++) {
        bool given = a < heads || (a >= HEADS && a < p.first_hoisted) || a >= p.first_result;
        p.data[a] = given ? *operands++ : NULL;
        p.steps[a] = given ? *steps++ : 0;
        p.direct[a] = p.steps[a] == size;
    }
    for (int a = p.first_hoisted - kernel->params; a < p.first_hoisted; a++)
        p.uniform_params &= p.steps[a] == 0;
    find_aliases(&p, count);

    if (p.recurrent) {
        for (ptrdiff_t i = 0; i < count; i++) run_blocks(&p, i, i + 1);
    } else if (p.ordered || count <= 2 * BLOCK_BYTES / size) {
        run_piece(&p, 0, count);
    } else {
        if (p.direct[p.first_result]) p.skew = (uintptr_t)p.data[p.first_result] % CACHE_LINE / size;
        if (worth_streaming(count * size)) stream_results(&p);
        gen_ops_parallel(run_piece, &p, p.skew + count, gen_ops_grain(kernel, heads, count));
    }
}

/* NumPy's inner loops, by number of head gradients. `kernel` is the ufunc's `data` pointer. */
static void numpy_loop(int heads, char **operands, const ptrdiff_t *shape, const ptrdiff_t *steps,
                       void *kernel) {
    /* NumPy would warn of what an unselected branch raised. An earlier cast's flags stay. */
    const int reported = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW;
    int before = fetestexcept(reported);
    gen_ops_run(kernel, heads, shape[0], operands, steps);
    int raised = fetestexcept(reported) & ~before;
    if (raised) feclearexcept(raised);
}

#define NUMPY_LOOP(heads)                                                                          \
    void gen_ops_numpy_loop_##heads(char **operands, const ptrdiff_t *shape,                       \
                                    const ptrdiff_t *steps, void *kernel) {                        \
        numpy_loop(heads, operands, shape, steps, kernel);                                         \
    }
NUMPY_LOOP(0)
NUMPY_LOOP(1)
NUMPY_LOOP(2)
