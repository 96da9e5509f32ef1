/* Kernels that slide a window over an NHWC image: pooling, and depthwise and narrow grouped
 * convolution. A tap is one position of the window. All strides are in elements. */
#ifndef TL_KERNELS_CONV_SPAN_H
#define TL_KERNELS_CONV_SPAN_H

#include "kernels/gemm/epilogue.h"

/* Output pixels side by side, whose windows have the same taps inside the image. */
typedef struct tl_span {
    size_t pixels, channels;
    size_t rows, columns;             /* of those taps; either may be zero */
    const void *x;                    /* the first pixel's first such tap */
    int64_t x_pixel, x_row, x_column; /* to the next pixel's window, and between taps */
    void *y;
    int64_t y_pixel;
} tl_span;

/* Describes a span whose `x` is f16 or bf16, with channels that may be apart. Its `y` is f32. */
typedef struct tl_half_taps {
    tl_dtype dtype;
    int64_t x_channel;
} tl_half_taps;

typedef struct tl_pooling_kernels {
    void (*maximum)(const tl_span *span);
    void (*average)(const tl_span *span, double divisor);
    /* Only the 32-bit tables have these. */
    void (*half_maximum)(const tl_span *span, const tl_half_taps *half);
    void (*half_average)(const tl_span *span, const tl_half_taps *half, double divisor);
} tl_pooling_kernels;

TL_FAMILY_BY_WIDTH(tl_pooling_kernels)

/* `weights` is at the first tap that the span has, and has one element for each channel at each
 * tap. The epilogue has a bias, and its rows are the pixels. */
typedef struct tl_depthwise_job {
    const tl_span *span;
    const float *weights;
    size_t weight_row;
    tl_epilogue epilogue;
} tl_depthwise_job;

/* For a span that has every column of its windows, in the image or not. Its `x` is at the first of
 * the image's `width` columns, and its first tap is over column `left`. There is no residual. */
typedef void tl_sliding_kernel(const tl_depthwise_job *job, int64_t left, int64_t width);

enum { TL_MAX_SLIDING_COLUMNS = 7, TL_MAX_SLIDING_STRIDE = 2 };

typedef struct tl_depthwise_kernels {
    void (*convolve)(const tl_depthwise_job *job);
    /* By the window's width and stride, where it has no dilation. Many are NULL. */
    tl_sliding_kernel *slide[TL_MAX_SLIDING_COLUMNS + 1][TL_MAX_SLIDING_STRIDE + 1];
    /* Where a vector is half a cache line, a window of width 3 slides along a whole row on one half
     * of each line. If it steps by a multiple of this many channels, those lines fall in a few
     * cache sets and are evicted before their other half is used. 0 if that does not happen. */
    size_t aliasing_channels;
} tl_depthwise_kernels;

TL_FAMILY_BY_ISA(tl_depthwise_kernels)

/* The terms of one output. Each of its four accumulators then sums at most TL_KC, as GEMM's do. */
enum { TL_MAX_GROUPED_K = 1024 };

/* The span's channels are the outputs of all the groups. `weights` is at the span's first tap, and
 * ops/conv/grouped.c describes their layout. The epilogue's rows are the pixels. */
typedef struct tl_grouped_job {
    const tl_span *span;
    size_t inputs, outputs; /* of one group; both are multiples of four */
    const float *weights;
    size_t weight_row, weight_vector; /* to the next row of taps, and vector of outputs */
    tl_epilogue epilogue;
} tl_grouped_job;

typedef struct tl_grouped_kernels {
    size_t lanes;
    void (*convolve)(const tl_grouped_job *job);
} tl_grouped_kernels;

TL_FAMILY_BY_ISA(tl_grouped_kernels)

#endif
