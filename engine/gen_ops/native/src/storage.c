#include "storage.h"

#include "formats.h"

typedef void mover(char *own, ptrdiff_t pitch, const view *v, ptrdiff_t rows, ptrdiff_t n);

/* Runs of a fixed length become whole vectors, with no set-up for a short row to pay for. The last
   may overlap the one before it. */
enum { LONG_RUN = 32, SHORT_RUN = 8 };
#define RUN(start, length, statement)                                                              \
    _Pragma("omp simd") for (ptrdiff_t i = start; i < start + length; i++) statement
#define EACH_RUN(statement)                                                                        \
    do {                                                                                           \
        for (; done + LONG_RUN <= n; done += LONG_RUN) RUN(done, LONG_RUN, statement);             \
        for (; done < n && n >= SHORT_RUN; done += SHORT_RUN) {                                    \
            const ptrdiff_t start = least(done, n - SHORT_RUN);                                    \
            RUN(start, SHORT_RUN, statement);                                                      \
        }                                                                                          \
    } while (0)
#define MOVER(name, real, type, body)                                                              \
    static void name(char *own, ptrdiff_t pitch, const view *v, ptrdiff_t rows, ptrdiff_t n) {     \
        const ptrdiff_t down = v->down, across = v->across;                                        \
        for (char *data = v->data; rows--; own += pitch, data += down) {                           \
            real *restrict a = (real *)own;                                                        \
            type *restrict b = (type *)data;                                                       \
            ptrdiff_t done = 0;                                                                    \
            body                                                                                   \
        }                                                                                          \
    }
#define LOADER(real, name, type, from)                                                             \
    MOVER(real##_from_##name, real, type, {                                                        \
        if (across == sizeof *b) EACH_RUN(a[i] = from(b[i]));                                      \
        if (across == 0) EACH_RUN(a[i] = from(b[0]));                                              \
        if (across == 2 * sizeof *b) { RUN(0, n, a[i] = from(b[2 * i])); done = n; }                \
        for (; done < n; done++) a[done] = from(*(type *)(data + done * across));                  \
    })
#define STORER(real, name, type, to, whole_runs)                                                   \
    MOVER(real##_to_##name, real, type, {                                                          \
        if (across == sizeof *b) whole_runs;                                                       \
        if (across == sizeof *b) EACH_RUN(b[i] = to(a[i]));                                        \
        for (; done < n; done++) *(type *)(data + done * across) = to(a[done]);                    \
    })
#define BOTH(real, name, type, from, to)                                                           \
    LOADER(real, name, type, from) STORER(real, name, type, to, {})
BOTH(float, float, float, , )
BOTH(float, double, double, , )
LOADER(float, bfloat16, uint16_t, from_bfloat16)
STORER(float, bfloat16, uint16_t, to_bfloat16, run_to_bfloat16(b, a, done = n & -LONG_RUN))
BOTH(float, float16, uint16_t, from_float16, to_float16)
LOADER(float, int64, int64_t, )
LOADER(float, byte, uint8_t, )
BOTH(double, double, double, , )

static mover *const loaders[] = {float_from_float,   float_from_double, float_from_bfloat16,
                                 float_from_float16, float_from_int64,  float_from_byte};
static mover *const storers[] = {float_to_float, float_to_double, float_to_bfloat16,
                                 float_to_float16};

/* A square of 32-bit numbers whose side is one vector is transposed by shuffles. The last square
   of a row or column may overlap the one before it. */
#if defined(__clang__)
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (side){__VA_ARGS__})
#endif
#define ZIP_4(h) h, h + 4, h + 1, h + 5
#define ZIP_16(h) h, h + 16, h + 1, h + 17, h + 2, h + 18, h + 3, h + 19,                          \
                  h + 4, h + 20, h + 5, h + 21, h + 6, h + 22, h + 7, h + 23
#define TURNER(SIDE)                                                                               \
    static void turn_by_##SIDE(char *to, ptrdiff_t to_pitch, const char *from,                     \
                               ptrdiff_t from_pitch, ptrdiff_t rows, ptrdiff_t n) {                \
        typedef int32_t side __attribute__((vector_size(4 * SIDE), aligned(4), may_alias));        \
        for (ptrdiff_t down = 0; down < rows; down += SIDE)                                        \
            for (ptrdiff_t across = 0; across < n; across += SIDE) {                               \
                const ptrdiff_t i = least(down, rows - SIDE), j = least(across, n - SIDE);         \
                side a[SIDE], b[SIDE];                                                             \
                for (int k = 0; k < SIDE; k++)                                                     \
                    a[k] = *(const side *)(from + (i + k) * from_pitch + 4 * j);                   \
                _Pragma("GCC unroll 4") for (int width = 1; width < SIDE; width *= 2) {            \
                    for (int k = 0; k < SIDE / 2; k++) {                                           \
                        b[2 * k] = SHUFFLE(a[k], a[k + SIDE / 2], ZIP_##SIDE(0));                  \
                        b[2 * k + 1] = SHUFFLE(a[k], a[k + SIDE / 2], ZIP_##SIDE(SIDE / 2));       \
                    }                                                                              \
                    for (int k = 0; k < SIDE; k++) a[k] = b[k];                                    \
                }                                                                                  \
                for (int k = 0; k < SIDE; k++) *(side *)(to + (j + k) * to_pitch + 4 * i) = a[k];  \
            }                                                                                      \
    }
TURNER(4)
#if defined(__AVX512F__)
TURNER(16)
#endif

/* `from` has `rows` rows of `n`. */
static void turn(char *to, ptrdiff_t to_pitch, const char *from, ptrdiff_t from_pitch,
                 ptrdiff_t rows, ptrdiff_t n, int size) {
#if defined(__AVX512F__)
    if (size == 4 && least(rows, n) >= 16)
        return turn_by_16(to, to_pitch, from, from_pitch, rows, n);
#endif
    if (size == 4 && least(rows, n) >= 4) return turn_by_4(to, to_pitch, from, from_pitch, rows, n);
    for (ptrdiff_t i = 0; rows <= n && i < rows; i++)
        copy(to + i * size, to_pitch, from + i * from_pitch, size, n, size);
    for (ptrdiff_t j = 0; rows > n && j < n; j++)
        copy(to + j * to_pitch, size, from + j * size, from_pitch, rows, size);
}

/* A turned view is converted along its own memory, a few columns at a time, and then transposed. */
static void move(bool is_load, char *own, ptrdiff_t pitch, int size, const view *v, ptrdiff_t rows,
                 ptrdiff_t n) {
    mover *const convert = size == 4 ? (is_load ? loaders : storers)[v->stored]
                           : is_load ? double_from_double
                                     : double_to_double;
    if (rows < 2 || !is_turned(v)) return convert(own, pitch, v, rows, n);
    enum { COLUMNS = 16, ROWS = 64, NEAR = 512 };
    /* Columns that lie far apart may all fall into the same sets of the cache. */
    if (v->stored == as_computed(size) && v->across <= NEAR)
        return is_load ? turn(own, pitch, v->data, v->across, n, rows, size)
                       : turn(v->data, v->across, own, pitch, rows, n, size);
    _Alignas(CACHE_LINE) char between[COLUMNS * ROWS * sizeof(double)];
    for (ptrdiff_t i = 0; i < rows; i += ROWS)
        for (ptrdiff_t j = 0; j < n; j += COLUMNS) {
            const ptrdiff_t height = least(ROWS, rows - i), width = least(COLUMNS, n - j);
            const view part = {v->data + i * v->down + j * v->across, v->across, v->down, v->stored};
            const ptrdiff_t runs = v->across == height * v->down ? 1 : width, apart = height * size;
            char *const corner = own + i * pitch + j * size;
            if (!is_load) turn(between, apart, corner, pitch, height, width, size);
            convert(between, apart, &part, runs, height * width / runs);
            if (is_load) turn(corner, pitch, between, apart, width, height, size);
        }
}

void gen_ops_load(char *to, ptrdiff_t pitch, int size, const view *v, ptrdiff_t rows,
                  ptrdiff_t n) {
    move(true, to, pitch, size, v, rows, n);
}

void gen_ops_store(char *from, ptrdiff_t pitch, int size, const view *v, ptrdiff_t rows,
                   ptrdiff_t n) {
    move(false, from, pitch, size, v, rows, n);
}

void gen_ops_add(void *restrict to, const void *restrict from, ptrdiff_t n, int size) {
    if (size == 4)
        for (ptrdiff_t i = 0; i < n; i++) ((float *)to)[i] += ((const float *)from)[i];
    else
        for (ptrdiff_t i = 0; i < n; i++) ((double *)to)[i] += ((const double *)from)[i];
}

#define TOTAL(real)                                                                                \
    static real total_##real(const real *terms, ptrdiff_t n) {                                     \
        enum { LANES = 32 };                                                                       \
        real lanes[LANES] = {0}, rest = 0;                                                         \
        ptrdiff_t i = 0;                                                                           \
        for (; i + LANES <= n; i += LANES)                                                         \
            _Pragma("GCC unroll 32") for (int k = 0; k < LANES; k++) lanes[k] += terms[i + k];     \
        for (int half = LANES / 2; i && half; half /= 2)                                           \
            for (int k = 0; k < half; k++) lanes[k] += lanes[k + half];                            \
        for (; i < n; i++) rest += terms[i];                                                       \
        return lanes[0] + rest;                                                                    \
    }
TOTAL(float)
TOTAL(double)

void gen_ops_add_runs(void *row, ptrdiff_t n, ptrdiff_t run, int size) {
    enum { BLOCK = 1024 };
    for (ptrdiff_t k = 0; k < n / run; k++) {
        double total = 0;
        for (ptrdiff_t i = k * run, end = i + run; i < end; i += BLOCK)
            total += size == 4 ? total_float((float *)row + i, least(BLOCK, end - i))
                               : total_double((double *)row + i, least(BLOCK, end - i));
        if (size == 4) ((float *)row)[k] = (float)total;
        if (size == 8) ((double *)row)[k] = total;
    }
}
