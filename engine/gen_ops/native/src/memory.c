/* A NumPy allocator that keeps freed blocks for the next result of the same size.

   malloc returns large blocks to the system, and faulting them in again takes longer than most
   kernels do. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifndef _WIN32
#include <sys/mman.h>
#endif

enum {
    SMALLEST_KEPT = 1 << 16,
    MOST_KEPT = 32,
    HUGE_PAGE = 1 << 21,
    PAGE = 4096,
    CACHE_LINE = 64,
};

typedef struct {
    void *start;
    size_t size;
} header; /* just before the data */

static atomic_flag taken = ATOMIC_FLAG_INIT; /* whoever finds it set does without the spares */
static void *spares[MOST_KEPT];              /* the oldest first */
static int spare_count;
static size_t spare_bytes, spare_limit;
static atomic_size_t live_bytes; /* in blocks large enough to be kept */
static size_t most_live;

void gen_ops_set_spare_bytes(size_t limit) { spare_limit = limit; }

static header *header_of(void *data) { return (header *)data - 1; }

static void *take_spare(int i) {
    void *data = spares[i];
    memmove(spares + i, spares + i + 1, (--spare_count - i) * sizeof *spares);
    spare_bytes -= header_of(data)->size;
    return data;
}

/* On a miss, spares are freed until they would add at most a quarter to the peak. With no such
   slack, sizes that are used in turn would keep evicting each other. */
static void *reuse(size_t size) {
    if (atomic_flag_test_and_set(&taken)) return NULL;
    void *data = NULL;
    for (int i = spare_count - 1; i >= 0 && !data; i--)
        if (header_of(spares[i])->size == size) data = take_spare(i);
    const size_t live = live_bytes + size, peak = live > most_live ? live : most_live;
    while (!data && spare_count && live + spare_bytes > peak + peak / 4)
        free(header_of(take_spare(0))->start);
    atomic_flag_clear(&taken);
    return data;
}

static void *with_header(void *start, uintptr_t data, size_t size) {
    *header_of((void *)data) = (header){start, size};
    return (void *)data;
}

/* Aligned by hand, since posix_memalign misses malloc's quick lists. */
static void *small_block(size_t size) {
    void *start = malloc(sizeof(header) + CACHE_LINE + size);
    uintptr_t data = ((uintptr_t)start + sizeof(header) + CACHE_LINE) & -(uintptr_t)CACHE_LINE;
    return start ? with_header(start, data, size) : NULL;
}

static void *large_block(size_t size) {
    /* Half a page from where malloc puts large inputs: a load waits for any earlier store to the
       same place in another page. */
    const size_t offset = PAGE / 2, alignment = size < 2 * HUGE_PAGE ? PAGE : HUGE_PAGE;
#ifdef _WIN32 /* whose aligned blocks cannot be given to `free` */
    return size > PTRDIFF_MAX ? NULL : small_block(size);
#else
    void *start;
    if (size > PTRDIFF_MAX || posix_memalign(&start, alignment, offset + size)) return NULL;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(start, offset + size, MADV_HUGEPAGE);
#endif
    return with_header(start, (uintptr_t)start + offset, size);
#endif
}

static void *allocate(void *context, size_t size) {
    if (size < SMALLEST_KEPT) return small_block(size);
    void *data = reuse(size);
    if (!data) data = large_block(size);
    if (data) live_bytes += size;
    return data;
}

static void release(void *context, void *data, size_t size) {
    if (!data) return;
    size = header_of(data)->size;
    const size_t live = size < SMALLEST_KEPT ? 0 : atomic_fetch_sub(&live_bytes, size);
    if (size < SMALLEST_KEPT || size > spare_limit || atomic_flag_test_and_set(&taken)) {
        free(header_of(data)->start);
        return;
    }
    if (live > most_live) most_live = live;
    while (spare_count == MOST_KEPT || spare_bytes + size > spare_limit)
        free(header_of(take_spare(0))->start);
    spares[spare_count++] = data;
    spare_bytes += size;
    atomic_flag_clear(&taken);
}

static void *allocate_zeros(void *context, size_t count, size_t size) {
    void *data = __builtin_mul_overflow(count, size, &size) ? NULL : allocate(context, size);
    return data ? memset(data, 0, size) : NULL;
}

static void *resize(void *context, void *old, size_t size) {
    void *data = allocate(context, size);
    if (data && old) {
        memcpy(data, old, size < header_of(old)->size ? size : header_of(old)->size);
        release(context, old, 0);
    }
    return data;
}

/* NumPy's PyDataMem_Handler, version 1. */
const struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*malloc)(void *, size_t);
    void *(*calloc)(void *, size_t, size_t);
    void *(*realloc)(void *, void *, size_t);
    void (*free)(void *, void *, size_t);
} gen_ops_allocator = {"gen_ops", 1, NULL, allocate, allocate_zeros, resize, release};
