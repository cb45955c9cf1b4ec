/* Operands that are stored in 16 bits. The drivers convert them a block at a time, in the cache,
   so a float32 kernel serves them with no copy of the whole array. */
#ifndef GEN_OPS_STORAGE_H
#define GEN_OPS_STORAGE_H

#include "strided.h"

enum { AS_COMPUTED, BFLOAT16, FLOAT16 };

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

/* The compiler vectorises the first of the two loops. */
#define FOR_STRIDE(step, statement)                                                                \
    if (step == 2)                                                                                 \
        for (ptrdiff_t i = 0, at = 0; i < n; i++, at++) statement;                                 \
    else                                                                                           \
        for (ptrdiff_t i = 0, at = 0; i < n; i++, at += step / 2) statement

/* Makes `n` contiguous elements of `size` bytes from an operand's. */
static inline void load(void *restrict to, const void *restrict from, ptrdiff_t step, ptrdiff_t n,
                        int size, int stored) {
    if (stored == AS_COMPUTED) {
        copy(to, size, from, step, n, size);
    } else if (stored == BFLOAT16) {
        FOR_STRIDE(step, ((float *)to)[i] = from_bfloat16(((const uint16_t *)from)[at]));
    } else {
        FOR_STRIDE(step, ((float *)to)[i] = from_float16(((const uint16_t *)from)[at]));
    }
}

static inline void store(void *restrict to, ptrdiff_t step, const void *restrict from, ptrdiff_t n,
                         int size, int stored) {
    if (stored == AS_COMPUTED) {
        copy(to, step, from, size, n, size);
    } else if (stored == BFLOAT16) {
        FOR_STRIDE(step, ((uint16_t *)to)[at] = to_bfloat16(((const float *)from)[i]));
    } else {
        FOR_STRIDE(step, ((uint16_t *)to)[at] = to_float16(((const float *)from)[i]));
    }
}

#endif
