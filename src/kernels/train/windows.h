/* Kernels for the gradients of sliding windows on NHWC images: convolution and max pooling. All
 * strides are in elements. */
#ifndef TL_KERNELS_TRAIN_WINDOWS_H
#define TL_KERNELS_TRAIN_WINDOWS_H

#include "kernels/conv/span.h"

/* A rectangle of a depthwise convolution's outputs, and one row of its taps. */
typedef struct tl_depthwise_patch {
    size_t rows, columns, channels, taps;
    const void *x; /* under the first output's first tap. It includes any padding. */
    int64_t x_row, x_column, x_tap;
    const void *gradient;
    int64_t gradient_row, gradient_column;
    void *sums; /* `[taps, channels]` */
} tl_depthwise_patch;

typedef struct tl_window_gradient_kernels {
    /* Copies `count` rows of `length` elements. If `from` is NULL, it writes zeros. */
    void (*copy_rows)(size_t count, size_t length, const void *from, int64_t from_stride, void *to,
                      int64_t to_stride);
    void (*add)(size_t count, const void *x, void *sums);
    /* Adds the patch's products, as one chain for each sum, row by row. */
    void (*depthwise)(const tl_depthwise_patch *patch);
    /* Adds each element of the span's `y`, a gradient, to `sums` at the place of its window's first
     * maximum or last NaN. `sums` is laid out as the span's `x` is. */
    void (*route_to_maximum)(const tl_span *span, void *sums);
} tl_window_gradient_kernels;

TL_FAMILY_BY_WIDTH(tl_window_gradient_kernels)

#endif
