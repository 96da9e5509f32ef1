/* What pooling shares with its gradients, and with 3-D pooling. */
#ifndef TL_OPS_IMAGE_POOLING_H
#define TL_OPS_IMAGE_POOLING_H

#include "ops/image/window.h"
#include "tenlane/pooling.h"

/* A call's settings, which the tape records. Adaptive pooling sets only the rank. */
typedef struct tl_pooling {
    tl_window window;
    size_t rank;
    bool counts_padding;
} tl_pooling;

tl_status tl_read_pooling_window(tl_context *ctx, const int64_t *sizes, size_t rank,
                                 const tl_pooling_options *options, tl_window *window);

/* Pools `x` into `y`, whose shape says how far the windows go. See TL_NESTED in core/call.h. */
tl_status tl_op_pool(tl_context *ctx, bool is_average, const tl_pooling *pooling,
                     const tl_tensor *x, tl_tensor *y);

/* In ceil mode, a final window that would start in the trailing padding is dropped. */
static inline int64_t tl_pooled_size(const tl_window *window, size_t axis, int64_t length,
                                     bool ceil) {
    int64_t stride = window->stride[axis];
    int64_t extent =
        length + 2 * window->before[axis] - tl_window_reach(window, axis) + (ceil ? stride - 1 : 0);
    int64_t size = extent < 0 ? 0 : extent / stride + 1;
    return size - (ceil && (size - 1) * stride >= length + window->before[axis]);
}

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
