/* Reading an index safely. It has been validated, but another process may have changed it since. */
#ifndef TL_KERNELS_MOVEMENT_INDEX_H
#define TL_KERNELS_MOVEMENT_INDEX_H

#include <stdint.h>

/* Reads the i64 at `address` once. One that is negative or past `last` gives 0. */
static inline int64_t tl_index_at(const char *address, uint64_t last) {
    uint64_t index = *(const volatile uint64_t *)address;
    return (int64_t)(index <= last ? index : 0);
}

#endif
