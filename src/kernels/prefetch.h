/* Software prefetching. */
#ifndef TL_KERNELS_PREFETCH_H
#define TL_KERNELS_PREFETCH_H

#include <stddef.h>
#include <stdint.h>

enum { TL_CACHE_LINE = 64 };

/* Into L2. The address is an integer because it may be outside any object, as a pointer may not. */
static inline __attribute__((always_inline)) void tl_prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

static inline __attribute__((always_inline)) void tl_prefetch_into_l1(uintptr_t address) {
    __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

/* Into L1: every line that has one of `bytes` bytes. */
static inline void tl_prefetch_bytes(uintptr_t address, size_t bytes) {
    for (size_t at = 0; at < bytes + address % TL_CACHE_LINE; at += TL_CACHE_LINE) {
        tl_prefetch_into_l1(address + at);
        __asm__ volatile(""); /* or gcc removes the call as having no effect */
    }
}

/* Into L1, for a store. */
static inline __attribute__((always_inline)) void tl_prefetch_for_write(void *address) {
    __builtin_prefetch(address, 1);
}

/* Into L2: the first `columns` floats of each of `rows` rows. */
static inline void tl_prefetch_rows(const float *first, size_t rows, size_t columns,
                                    int64_t row_stride) {
    for (int64_t row = 0; row < (int64_t)rows; row++) {
        for (size_t column = 0; column < columns; column += TL_CACHE_LINE / sizeof(float)) {
            tl_prefetch((uintptr_t)(first + row * row_stride + column));
            __asm__ volatile(""); /* or gcc removes the call as having no effect */
        }
    }
}

#endif
