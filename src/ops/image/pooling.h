/* What pooling shares with its gradients. */
#ifndef TL_OPS_IMAGE_POOLING_H
#define TL_OPS_IMAGE_POOLING_H

#include "ops/image/window.h"

/* A call's settings, which the tape records. Adaptive pooling sets only the rank. */
typedef struct tl_pooling {
    tl_window window;
    size_t rank;
    bool counts_padding;
} tl_pooling;

/* The number of taps inside the padded image. Only in ceil mode can a window extend past it. */
static inline double tl_padded_taps(const tl_window *window, size_t axis, int64_t output,
                                    int64_t length) {
    int64_t extent = length + 2 * window->before[axis] - output * window->stride[axis];
    return (double)tl_min_int(extent, window->size[axis]);
}

/* The window of output `i`: from floor(i * length / outputs) to ceil((i + 1) * length / outputs).
 * Returns its size. Splitting the division avoids overflow. */
static inline size_t tl_adaptive_taps(int64_t i, int64_t outputs, int64_t length, int64_t *start) {
    int64_t whole = length / outputs;
    int64_t rest = length % outputs;
    *start = i * whole + i * rest / outputs;
    return (size_t)((i + 1) * whole + ((i + 1) * rest + outputs - 1) / outputs - *start);
}

#endif
