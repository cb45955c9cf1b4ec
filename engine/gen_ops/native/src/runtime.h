/* The run time's entry points. None needs Python, and any thread may call them. */
#ifndef GEN_OPS_RUNTIME_H
#define GEN_OPS_RUNTIME_H

#include "kernel.h"

/* Runs `kernel` on `count` elements. `operands` are `heads` head gradients (0 to 2), the variables
   and the results, at most 64 in all. `steps` are their strides in bytes; 0 broadcasts. */
void gen_ops_run(const gen_ops_kernel *kernel, int heads, ptrdiff_t count, char *const *operands,
                 const ptrdiff_t *steps);

/* How many elements of such a run make one piece for a thread. */
ptrdiff_t gen_ops_grain(const gen_ops_kernel *kernel, int heads, ptrdiff_t count);

typedef void gen_ops_task(void *context, ptrdiff_t begin, ptrdiff_t end);

/* Calls `task` on each piece [i * grain, (i + 1) * grain) of [0, count), and returns when all are
   done. The pieces do not depend on the number of threads. A piece should take a few
   microseconds. While the pool serves another caller, this one works alone. */
void gen_ops_parallel(gen_ops_task *task, void *context, ptrdiff_t count, ptrdiff_t grain);

/* The most threads that one call may use, its caller included. */
void gen_ops_set_threads(int threads);

/* A lower limit, until the next `gen_ops_set_threads`, for callers that have none of their own. */
void gen_ops_set_usual_threads(int threads);

/* Gives the calling thread's later calls a limit of their own, or with 0 takes it away. */
void gen_ops_limit_caller(int threads);

/* OpenMP's `GOMP_parallel` and `omp_get_thread_num`. Callers with a limit of their own then use
   that library's threads, which spin for long after their own work and would starve the pool's. */
typedef void gen_ops_team(void (*work)(void *), void *context, unsigned threads, unsigned flags);
void gen_ops_use_team(gen_ops_team *team, int (*member)(void));

#endif
