/* Arithmetic on sizes and positions, beyond what the kernels have in family.h. */
#ifndef TL_CORE_ARITHMETIC_H
#define TL_CORE_ARITHMETIC_H

#include "kernels/family.h"

static inline int64_t tl_min_int(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t tl_max_int(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t tl_clamp_int(int64_t value, int64_t low, int64_t high) {
    return tl_min_int(tl_max_int(value, low), high);
}

/* These two stick at SIZE_MAX, which no allocation grants. */
static inline size_t tl_size_product(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t tl_size_sum(size_t a, size_t b) {
    return a + b < a ? SIZE_MAX : a + b;
}

#endif
