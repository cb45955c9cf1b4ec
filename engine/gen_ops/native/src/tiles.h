/* How the kernel of an op with small fixed shapes is run. */
#ifndef GEN_OPS_TILES_H
#define GEN_OPS_TILES_H

#include <stdint.h>

#include "shaped.h"

typedef struct {
    const gen_ops_shaped_kernel *kernel;
    intptr_t threads, count, operands, results; /* `threads` may be 0, for the usual number */
} shaped_request;

typedef struct {
    char *data;              /* contiguous; null for an operand of zeros or an unwanted result */
    intptr_t entries;        /* of one element */
    intptr_t repeats, count; /* element `i` of the whole is its own `i / repeats % count` */
} shaped_array;

/* `arrays` are the operands, then the results. */
void gen_ops_run_shaped(const shaped_request *r, const shaped_array *arrays);

#endif
