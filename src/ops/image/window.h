/* Sliding-window geometry, shared by convolution and pooling. Shapes are always `[N, C, H, W]`,
 * whether the strides are NCHW or NHWC. A 1-D signal is an image of height 1. */
#ifndef TL_OPS_IMAGE_WINDOW_H
#define TL_OPS_IMAGE_WINDOW_H

#include "kernels/conv/span.h"
#include "tensor/result.h"

enum { TL_N, TL_C, TL_H, TL_W };

/* The maximum size, stride, dilation or padding of a window. */
#define TL_MAX_WINDOW INT32_MAX

/* Pairs are height, then width. A tap is one position of the window. Tap `t` of output `o` reads
 * input position `o * stride - before + t * dilation`, where `before` is the leading padding. */
typedef struct tl_window {
    int64_t size[2], stride[2], dilation[2], before[2];
} tl_window;

/* The window's extent in the input, with dilation: the effective kernel size. */
static inline int64_t tl_window_reach(const tl_window *window, size_t axis) {
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

/* Reads an argument that has `rank` 1 or 2 values, each `minimum` or more, where zero means
 * `fallback`. For rank 1 the value goes to the width, and the height gets `minimum`. */
tl_status tl_read_pair(tl_context *ctx, const char *name, const int64_t *given, size_t rank,
                       int64_t minimum, const int64_t fallback[2], int64_t pair[2]);

/* The same for an options field, which has two values whatever the rank. For rank 1 the second must
 * be zero, `minimum`, or equal to the first. */
tl_status tl_read_option_pair(tl_context *ctx, const char *name, const int64_t given[2],
                              size_t rank, int64_t minimum, const int64_t fallback[2],
                              int64_t pair[2]);

/* A rank-4 view of `x`, which has `rank` spatial axes and may lack the batch axis. */
tl_tensor tl_as_image(const tl_tensor *x, size_t rank);

/* tl_result for an operation on the image `x`. `sizes` is the result's channels, height and width.
 * `*y` has the rank of `x`, and a new one is NHWC if `x` is. */
tl_status tl_image_result(tl_context *ctx, const tl_tensor *x, size_t rank, const int64_t sizes[3],
                          tl_result_spec spec, tl_tensor **result, tl_tensor **y);

/* Where a tl_span is in the output, and which part of the window it uses. */
typedef struct tl_span_place {
    size_t pixel;                   /* its first pixel's index in the whole batch */
    int64_t row, column;            /* of that pixel */
    size_t first_row, first_column; /* the first tap inside the image */
    int64_t left;                   /* the input column of tap 0, which may be in the padding */
} tl_span_place;

typedef void tl_span_fn(const void *job, const tl_span *span, const tl_span_place *place);

typedef struct tl_span_walk {
    tl_span_fn *visit;
    const void *job;
    size_t terms; /* the input elements that one output reads at each tap */
    /* If set, spans are not split where windows overlap the left or right padding. A span's `x` is
     * then at the image's first column, and it has all the window's columns. */
    bool crosses_edges;
} tl_span_walk;

/* Splits `y` into spans and visits each, on the context's threads. A span does not have the
 * channels' strides, which are 1 in NHWC. */
void tl_for_each_span(tl_context *ctx, const tl_tensor *x, const tl_tensor *y,
                      const tl_window *window, const tl_span_walk *how);

/* The same on the calling thread, in row-major order, for a `y` that is not empty. */
void tl_visit_spans(const tl_tensor *x, const tl_tensor *y, const tl_window *window,
                    const tl_span_walk *how);

#endif
