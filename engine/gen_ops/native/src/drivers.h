/* What the parts of the run time call in each other. `stored` has an entry of storage.h for each
   operand, or is null if all are as the kernel computes them. */
#ifndef GEN_OPS_DRIVERS_H
#define GEN_OPS_DRIVERS_H

#include <stdbool.h>

#include "row.h"
#include "runtime.h"
#include "storage.h"

/* `gen_ops_run`, where a result that is not wanted may also be null. */
void gen_ops_run_stored(const gen_ops_kernel *kernel, int heads, ptrdiff_t count,
                        char *const *operands, const ptrdiff_t *steps, const char *stored);

/* The same on arrays of one shape. The results overlap nothing. */
void gen_ops_run_arrays(const gen_ops_kernel *kernel, int heads, const array *const *arrays,
                        const char *stored);

typedef struct {
    python_layout python;
    const gen_ops_row_kernel *kernel;
    ptrdiff_t grain, ndim;
    /* That all broadcast to, with the row last. A byte for each result follows it: whether that
       one is added up over each piece's rows, into a contiguous row for each piece. */
    ptrdiff_t shape[];
} row_request;

/* `arrays` are the operands, then the results, null if unwanted. Returns whether it ran. */
bool gen_ops_run_row_arrays(const row_request *r, const array *const *arrays, const char *stored);

#endif
