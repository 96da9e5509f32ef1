/* Integer arithmetic on sizes and positions. */
#ifndef TL_KERNELS_ARITHMETIC_H
#define TL_KERNELS_ARITHMETIC_H

#include <stddef.h>
#include <stdint.h>

static inline size_t tl_min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t tl_max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t tl_divide_up(size_t a, size_t b) {
    return a / b + (a % b != 0);
}

static inline size_t tl_round_up(size_t a, size_t multiple) {
    return tl_divide_up(a, multiple) * multiple;
}

static inline int64_t tl_min_int(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t tl_max_int(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t tl_clamp_int(int64_t value, int64_t low, int64_t high) {
    return tl_min_int(tl_max_int(value, low), high);
}

/* These two saturate at SIZE_MAX, a size that every allocation refuses. */
static inline size_t tl_size_product(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

static inline size_t tl_size_sum(size_t a, size_t b) {
    return a + b < a ? SIZE_MAX : a + b;
}

#endif
