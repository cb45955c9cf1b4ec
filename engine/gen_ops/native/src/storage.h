/* Moves a block of an array, of any dtype and strides, to or from the rows that a kernel works on.
   The block stays in the cache, so a float32 kernel serves 16 bits with no copy of the array. */
#ifndef GEN_OPS_STORAGE_H
#define GEN_OPS_STORAGE_H

#include <stdbool.h>

#include "strided.h"

/* A label is an int64 that a kernel reads as it is. Results are among the first four. */
enum { FLOAT32, FLOAT64, BFLOAT16, FLOAT16, INT64, BYTE, LABEL };

typedef struct {
    char *data;
    ptrdiff_t down, across; /* bytes to the next row, and to the next column */
    int stored;
} view;

static inline int stored_size(int stored) { return "\4\10\2\2\10\1\10"[stored]; }
static inline int as_computed(int size) { return size == 4 ? FLOAT32 : FLOAT64; }

/* Whether it is a column, and not a row, that is contiguous. */
static inline bool is_turned(const view *v) {
    return v->down == stored_size(v->stored) && v->across != v->down && v->across != 0;
}

/* The kernel's rows hold numbers of `size` bytes, and start `pitch` bytes apart. Copying a view
   that was just changed would wait for every earlier store, so it is passed by its address. */
void gen_ops_load(char *to, ptrdiff_t pitch, int size, const view *, ptrdiff_t rows, ptrdiff_t n);
void gen_ops_store(char *from, ptrdiff_t pitch, int size, const view *, ptrdiff_t rows, ptrdiff_t n);

/* `to[i] += from[i]`. */
void gen_ops_add(void *to, const void *from, ptrdiff_t n, int size);

/* Puts the sum of each `run` of the `n` numbers at the start of `row`. */
void gen_ops_add_runs(void *row, ptrdiff_t n, ptrdiff_t run, int size);

#endif
