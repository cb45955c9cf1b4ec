/* Stores that bypass the cache. An ordinary store first reads the line that it will overwrite,
   which is wasted on a result too large for the cache to keep. */
#ifndef GEN_OPS_STREAM_H
#define GEN_OPS_STREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* AMD's processors, which alone have SSE4a, read one long run sooner with no prefetch. */
#if defined(__SSE4A__)
enum { FOLLOWS_STREAMS = true };
#else
enum { FOLLOWS_STREAMS = false };
#endif

#if defined(__SSE2__)
#include <emmintrin.h>

static inline bool worth_streaming(ptrdiff_t result_bytes) { return result_bytes >= 1 << 25; }

static inline void stream(char *to, const char *from, size_t bytes) {
#if defined(__AVX512F__) /* a line at a time; <immintrin.h> would add 0.4 s to the first build */
    typedef float line __attribute__((vector_size(64)));
    if (!(((uintptr_t)to | bytes) % sizeof(line))) {
        for (size_t i = 0; i < bytes; i += sizeof(line)) {
            line values;
            memcpy(&values, from + i, sizeof values);
            __asm__("vmovntps %1, %0" : "=m"(*(line *)(to + i)) : "v"(values));
        }
        return;
    }
#endif
    if (((uintptr_t)to | bytes) % sizeof(__m128i)) {
        memcpy(to, from, bytes);
        return;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < bytes / sizeof(__m128i); i++)
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
}

/* Until this, another thread may not see what was streamed. */
static inline void finish_streaming(void) { _mm_sfence(); }

#else
static inline bool worth_streaming(ptrdiff_t result_bytes) { return false; }
static inline void stream(char *to, const char *from, size_t bytes) { memcpy(to, from, bytes); }
static inline void finish_streaming(void) {}
#endif

#endif
