/* What the drivers share for reading strided arrays. */
#ifndef GEN_OPS_STRIDED_H
#define GEN_OPS_STRIDED_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64 };

/* The leading fields of a NumPy array, which are part of its stable ABI. */
typedef struct {
    char *data;
    int ndim;
    const ptrdiff_t *shape, *strides;
} array;

/* Where Python keeps things, in bytes from an object's address. Python measures these itself. */
typedef struct {
    intptr_t none; /* the address of None */
    intptr_t tuple_items, array_fields;
} python_layout;

/* Item `i` of a tuple of arrays, or null where it is None. */
static inline const array *array_at(const python_layout *python, const char *tuple, int i) {
    const intptr_t item = ((const intptr_t *)(tuple + python->tuple_items))[i];
    return item == python->none ? NULL : (const array *)(item + python->array_fields);
}

static inline ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
static inline ptrdiff_t round_up(ptrdiff_t n, ptrdiff_t unit) { return (n + unit - 1) / unit * unit; }

static inline void copy(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                        ptrdiff_t n, int size) {
    if (to_step == size && from_step == size)
        memcpy(to, from, n * size);
    else if (size == 4)
        for (ptrdiff_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, 4);
    else
        for (ptrdiff_t i = 0; i < n; i++) memcpy(to + i * to_step, from + i * from_step, 8);
}

#endif
