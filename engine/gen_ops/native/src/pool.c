/* A thread pool in which the caller works too, and never waits for a worker to wake. */
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "runtime.h"

enum {
    MAX_THREADS = 256,
    PIECES_PER_THREAD = 2, /* fewer would not repay bringing a thread in */
    /* Long enough to bridge the Python between two kernels; short enough to leave the cores to
       another library's threads. */
    SPIN_NANOSECONDS = 100000,
};

/* Each thread starts on its own share of the pieces, which its cache may still hold from the
   previous kernel, and then helps with the others'. */
typedef struct {
    _Alignas(128) atomic_ptrdiff_t next;
    ptrdiff_t end;
} share;

static struct {
    gen_ops_task *task;
    void *context;
    ptrdiff_t count, grain;
    int threads;
    fenv_t environment; /* the caller's rounding and flush-to-zero modes */
    share shares[MAX_THREADS];
} job;

static atomic_int thread_limit = 1, usual_limit = 1;
static _Thread_local int caller_limit; /* 0 where `usual_limit` holds */
static atomic_flag taken = ATOMIC_FLAG_INIT; /* its holder owns `job` and `workers` */
static int workers;
static gen_ops_team *team;
static int (*team_member)(void);
static _Alignas(128) atomic_uint epoch; /* odd while a job is open */
static _Alignas(128) atomic_int inside; /* workers that may be reading `job` */
static atomic_int sleepers;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void run_piece(gen_ops_task *task, void *context, ptrdiff_t count, ptrdiff_t grain,
                      ptrdiff_t piece) {
    ptrdiff_t begin = piece * grain;
    task(context, begin, count - begin < grain ? count : begin + grain);
}

static void work(int thread) {
    for (int i = 0; i < job.threads; i++) {
        share *from = &job.shares[(thread + i) % job.threads];
        for (ptrdiff_t piece; (piece = atomic_fetch_add(&from->next, 1)) < from->end;)
            run_piece(job.task, job.context, job.count, job.grain, piece);
    }
}

static void work_in_team(void *unused) {
    const int thread = team_member();
    if (thread >= job.threads) return;
    fenv_t own;
    fegetenv(&own);
    fesetenv(&job.environment);
    work(thread);
    fesetenv(&own);
}

static unsigned await_change(unsigned seen) {
    for (int64_t deadline = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < deadline;) {
        for (int i = 0; i < 64; i++, relax())
            if (epoch != seen) return epoch;
        sched_yield();
    }
    pthread_mutex_lock(&mutex);
    sleepers++;
    while (epoch == seen) pthread_cond_wait(&wake, &mutex);
    sleepers--;
    pthread_mutex_unlock(&mutex);
    return epoch;
}

static void *serve(void *number) {
    int thread = (int)(intptr_t)number;
    for (unsigned seen = 0;;) {
        seen = await_change(seen);
        if (seen % 2 == 0) continue;
        inside++;
        if (epoch == seen && thread < job.threads) {
            fesetenv(&job.environment);
            work(thread);
        }
        inside--;
    }
    return NULL;
}

#ifdef _WIN32 /* which has no fork, and sends no signal to a worker */
typedef int sigset_t;
#define sigfillset(set) (void)(set)
#undef pthread_sigmask
#define pthread_sigmask(how, set, previous) (void)(set)
#else
/* Only the forking thread lives on in a child, whatever the others held at that moment. */
static void forget_workers(void) {
    workers = 0;
    team = NULL; /* OpenMP would wait for its threads for ever */
    epoch = 0;
    inside = 0;
    sleepers = 0;
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    atomic_flag_clear(&taken);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}
#endif

/* If the system refuses a thread, the others take its share. */
static void start_workers(int wanted) {
    sigset_t all, previous; /* signals belong to the application's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pthread_t id; workers < wanted; workers++) {
        if (pthread_create(&id, NULL, serve, (void *)(intptr_t)(workers + 1))) break;
        pthread_detach(id);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void work_in_pool(void) {
    if (workers < job.threads - 1) start_workers(job.threads - 1);
    epoch++;
    if (sleepers) {
        /* Once the mutex has been free, every counted sleeper is really waiting. */
        pthread_mutex_lock(&mutex);
        pthread_mutex_unlock(&mutex);
        pthread_cond_broadcast(&wake);
    }
    work(0);
    epoch++;
    for (unsigned spins = 1; inside; spins++, relax())
        if (spins % 256 == 0) sched_yield();
}

void gen_ops_use_team(gen_ops_team *run, int (*member)(void)) {
    team_member = member;
    team = run;
}

void gen_ops_set_threads(int threads) {
    usual_limit = thread_limit = threads < MAX_THREADS ? threads : MAX_THREADS;
}

void gen_ops_set_usual_threads(int threads) { usual_limit = threads; }

void gen_ops_limit_caller(int threads) { caller_limit = threads; }

void gen_ops_parallel(gen_ops_task *task, void *context, ptrdiff_t count, ptrdiff_t grain) {
    ptrdiff_t pieces = (count + grain - 1) / grain;
    int threads = caller_limit ? caller_limit : usual_limit;
    if (threads > thread_limit) threads = thread_limit;
    if (threads > pieces / PIECES_PER_THREAD) threads = (int)(pieces / PIECES_PER_THREAD);
    if (threads < 2 || atomic_flag_test_and_set(&taken)) {
        for (ptrdiff_t piece = 0; piece < pieces; piece++)
            run_piece(task, context, count, grain, piece);
        return;
    }
    job.task = task;
    job.context = context;
    job.count = count;
    job.grain = grain;
    job.threads = threads;
    fegetenv(&job.environment);
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&job.shares[i].next, pieces * i / threads, memory_order_relaxed);
        job.shares[i].end = pieces * (i + 1) / threads;
    }
    /* The whole team, since OpenMP ends the threads that a smaller one leaves out. */
    caller_limit && team ? team(work_in_team, NULL, caller_limit, 0) : work_in_pool();
    atomic_flag_clear(&taken);
}
