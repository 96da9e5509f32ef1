/* The geometry that convolution and pooling share. Everything is seen as `[N, C, H, W]`, with a
 * 1-D signal as an image of height 1. */
#ifndef TL_OPS_IMAGE_WINDOW_H
#define TL_OPS_IMAGE_WINDOW_H

#include "kernels/conv/span.h"
#include "tensor/result.h"

enum { TL_N, TL_C, TL_H, TL_W };

/* The most that a size, stride, dilation or padding of a window may be. */
#define TL_MAX_WINDOW INT32_MAX

/* Pairs are height, then width. Output position `o` has tap `t` at input position
 * `o * stride - before + t * dilation`. */
typedef struct tl_window {
    int64_t size[2], stride[2], dilation[2], before[2];
} tl_window;

static inline int64_t tl_window_reach(const tl_window *window, size_t axis) {
    return (window->size[axis] - 1) * window->dilation[axis] + 1;
}

/* Reads an argument that has `rank` 1 or 2 values, each `least` or more, where zero means
 * `fallback`. For rank 1 the value goes to the width, and the height gets `least`. */
tl_status tl_read_pair(tl_context *ctx, const char *name, const int64_t *given, size_t rank,
                       int64_t least, const int64_t fallback[2], int64_t pair[2]);

/* The same for a field of options, which has two values whatever the rank. For rank 1 the second
 * must ask for nothing of its own: it is zero, `least`, or the first again. */
tl_status tl_read_option_pair(tl_context *ctx, const char *name, const int64_t given[2],
                              size_t rank, int64_t least, const int64_t fallback[2],
                              int64_t pair[2]);

/* `x`, which has `rank` spatial axes and may have no batch axis, as four axes. */
tl_tensor tl_as_image(const tl_tensor *x, size_t rank);

/* The result for an input `x`: as `spec` says, with these channels, height and width. `*y` has the
 * rank of `x`. */
tl_status tl_image_result(tl_context *ctx, const tl_tensor *x, size_t rank, const int64_t sizes[3],
                          tl_result_spec spec, tl_tensor **result, tl_tensor **y);

typedef struct tl_span_place {
    size_t pixel;                   /* the first one's number, over the whole batch */
    int64_t row, column;            /* of that pixel */
    size_t first_row, first_column; /* the first tap inside the image */
    int64_t left;                   /* the image's column under the first tap, inside it or not */
} tl_span_place;

typedef void tl_span_fn(const void *job, const tl_span *span, const tl_span_place *place);

typedef struct tl_span_walk {
    tl_span_fn *visit;
    const void *job;
    size_t terms; /* the inputs behind an output, at each tap */
    /* A span is not cut where its windows leave the image's sides. Its `x` is then at the image's
     * first column, and it has all the window's columns. */
    bool crosses_edges;
} tl_span_walk;

/* Visits spans that cover `y`, on the context's threads. Both images have adjacent channels. */
void tl_for_each_span(tl_context *ctx, const tl_tensor *x, const tl_tensor *y,
                      const tl_window *window, const tl_span_walk *how);

#endif
