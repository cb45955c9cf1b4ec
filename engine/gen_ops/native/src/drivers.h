/* What the two drivers of elementwise kernels share. */
#ifndef GEN_OPS_DRIVERS_H
#define GEN_OPS_DRIVERS_H

#include "runtime.h"
#include "strided.h"

enum { HEADS = 2, BLOCK_BYTES = 4096 };

/* One block of `n` elements, with its rare ones. `arrays` are the loop's, padded to whole groups,
   and the missing heads are filled in. Memory would stand idle meanwhile, so it is asked for
   `count` cache lines of the next block, a few at a time. */
void gen_ops_run_block(const gen_ops_kernel *kernel, int heads, void **arrays, ptrdiff_t n,
                       const uintptr_t *lines, ptrdiff_t count);

/* Writes one value to `n` elements, a whole number of groups. */
static inline void fill(char *to, const char *value, ptrdiff_t n, int size) {
    uint64_t pattern;
    memcpy(&pattern, value, 4);
    memcpy((char *)&pattern + 4, value + size - 4, 4);
    for (char *end = to + n * size; to < end; to += GEN_OPS_GROUP_BYTES)
        for (int i = 0; i < GEN_OPS_GROUP_BYTES; i += 8) memcpy(to + i, &pattern, 8);
}

#endif
