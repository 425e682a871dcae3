/* Spare buffers wait in bins, one for each power of two. Atomic swaps need no lock, so a fork cannot strand one. */
#include "pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#if defined(_WIN32)
#include <malloc.h>
#elif defined(__linux__)
#include <sys/mman.h>
#endif

enum { HEADER_BYTES = 64, SMALLEST_BIN = 12, HUGE_PAGE_BIN = 21, SPARES_PER_BIN = 4 };

#ifdef __SANITIZE_ADDRESS__
enum { BINS = 1 }; /* exact sizes and no reuse, or overruns would go unseen */
#else
enum { BINS = 28 };
#endif

static void *_Atomic spares[BINS][SPARES_PER_BIN];

#ifdef _WIN32
static void *allocate(size_t bytes) { return _aligned_malloc(bytes, HEADER_BYTES); }
static void deallocate(void *block) { _aligned_free(block); }
#else
static void *allocate(size_t bytes) {
    size_t huge_page = (size_t)1 << HUGE_PAGE_BIN;
    void *block;
    if (posix_memalign(&block, bytes >= huge_page ? huge_page : HEADER_BYTES, bytes)) return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
}

static void deallocate(void *block) { free(block); }
#endif

float *acquire(Size floats) {
    if (floats < 0 || floats > PTRDIFF_MAX / 16) return NULL;
    size_t bytes = HEADER_BYTES + floats * sizeof(float);
    int bin = SMALLEST_BIN;
    while (((size_t)1 << bin) < bytes) bin++;
    /* Weights that nearly fill the L2 cache only fit if their pages are contiguous. */
    if (bin == HUGE_PAGE_BIN - 1) bin++;

    char *block = NULL;
    for (int spare = 0; bin < BINS && !block && spare < SPARES_PER_BIN; spare++)
        block = atomic_exchange(&spares[bin][spare], NULL);
    if (!block) block = allocate(bin < BINS ? (size_t)1 << bin : bytes);
    if (!block) return NULL;
    *(int *)block = bin;
    return (float *)(block + HEADER_BYTES);
}

void release(float *buffer) {
    if (!buffer) return;
    void *block = (char *)buffer - HEADER_BYTES;
    int bin = *(int *)block;
    /* The newest goes first in line, as it may still be in a cache. The oldest falls off the end. */
    for (int spare = 0; bin < BINS && block && spare < SPARES_PER_BIN; spare++)
        block = atomic_exchange(&spares[bin][spare], block);
    deallocate(block);
}
