/* 16-bit numbers to and from float32, with no branch. */
#ifndef GEN_OPS_FORMATS_H
#define GEN_OPS_FORMATS_H

#include <stddef.h>
#include <stdint.h>

typedef union {
    float value;
    uint32_t bits;
} word;

static inline uint32_t bits_of(float value) { return (word){.value = value}.bits; }
static inline float with_bits(uint32_t bits) { return (word){.bits = bits}.value; }

static inline float from_bfloat16(uint16_t stored) { return with_bits((uint32_t)stored << 16); }

/* Both formats round to the nearest, with ties to even. */
static inline uint16_t to_bfloat16(float value) {
    const uint32_t bits = bits_of(value);
    return (value != value ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* The processor's own instruction has the same bits, unless it meets a NaN or a subnormal number.
   <immintrin.h> would add 0.4 s to each build. */
static inline void run_to_bfloat16(uint16_t *to, const float *from, ptrdiff_t n) {
#if defined(__AVX512BF16__)
    typedef float line __attribute__((vector_size(64), aligned(2), may_alias));
    uint16_t differs = n % 32, low, high;
    _Pragma("GCC unroll 2") for (ptrdiff_t i = 0; i + 32 <= n; i += 32) {
        const line *pair = (const line *)(from + i);
        line both;
        __asm__("vfpclassps $0xa1, %2, %0; vfpclassps $0xa1, %3, %1"
                : "=k"(low), "=k"(high) : "v"(pair[0]), "v"(pair[1]));
        __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(pair[0]), "v"(pair[1]));
        *(line *)(to + i) = both;
        differs |= low | high;
    }
    if (__builtin_expect(!differs, 1)) return;
#endif
    _Pragma("omp simd") for (ptrdiff_t i = 0; i < n; i++) to[i] = to_bfloat16(from[i]);
}

static inline float from_float16(uint16_t stored) {
    const uint32_t size = stored & 0x7fff, sign = (uint32_t)(stored & 0x8000) << 16;
    const uint32_t normal = (size << 13) + (size < 0x7c00 ? 112u << 23 : 224u << 23);
    return with_bits(sign | (size < 0x400 ? bits_of((int32_t)size * 0x1p-24f) : normal));
}

static inline uint16_t to_float16(float value) {
    const uint32_t size = bits_of(value) & 0x7fffffff, sign = bits_of(value) >> 16 & 0x8000;
    /* Beside 0.5, a float32's last place is that of a subnormal float16. */
    const uint32_t subnormal = bits_of(with_bits(size) + 0.5f) - bits_of(0.5f);
    const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t finite = size < bits_of(0x1p-14f) ? subnormal : normal;
    return sign | (size < bits_of(0x1p16f) ? finite : size > 0x7f800000 ? 0x7e00 : 0x7c00);
}

#endif
