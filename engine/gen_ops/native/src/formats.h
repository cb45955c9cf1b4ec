/* 16-bit numbers to and from float32, with no branch. */
#ifndef GEN_OPS_FORMATS_H
#define GEN_OPS_FORMATS_H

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
