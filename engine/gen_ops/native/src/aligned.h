/* Windows has no aligned_alloc. `size` is a multiple of `alignment`. */
#ifndef GEN_OPS_ALIGNED_H
#define GEN_OPS_ALIGNED_H

#include <stdlib.h>

#ifdef _WIN32
#include <malloc.h>
#define aligned_block(alignment, size) _aligned_malloc(size, alignment)
#define free_block _aligned_free
#else
#define aligned_block aligned_alloc
#define free_block free
#endif

#endif
