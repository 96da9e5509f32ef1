/* Winograd's transforms for 3x3 convolution on f32. A tile of `side` x `side` outputs takes `(side
 * + 2)^2` multiplications for each pair of channels, where direct convolution takes `9 * side^2`.
 * Strides are in elements. */
#ifndef TL_KERNELS_CONV_WINOGRAD_H
#define TL_KERNELS_CONV_WINOGRAD_H

#include "kernels/gemm/epilogue.h"

enum { TL_WINOGRAD_TAPS = 9, TL_WINOGRAD_MAX_POINTS = 36 };

typedef struct tl_winograd_tile {
    float *y;
    int64_t y_pixel;
    size_t width;         /* of the image, in pixels: the epilogue's rows are its pixels */
    size_t rows, columns; /* the outputs that are inside the image */
} tl_winograd_tile;

/* Sums of a tile's squared inputs, each weighted by its channel's importance. */
typedef struct tl_winograd_squares {
    float whole;
    /* Of the inner `side` x `side` pixels. A quarter of those is in the window of every output in
     * the same quarter of the tile. */
    float quarters[2][2];
} tl_winograd_squares;

typedef struct tl_winograd_transform {
    size_t side;
    float max_ratio; /* of `whole` to a quarter, up to which that quarter's outputs are accurate */
    /* The matrix G, which takes three weights to their values at the `side + 2` points. */
    double weights[6][3];
    /* From the input pixels under a tile, row by row, to a row of channels at each point. The rows
     * are written, and `importance` is read, in whole vectors. */
    void (*input)(const float *const *pixels, size_t channels, const float *importance,
                  float *points, size_t point_stride, tl_winograd_squares *squares);
    /* From such rows of products, read in whole vectors, to the outputs. */
    void (*output)(const float *points, size_t point_stride, size_t channels,
                   const tl_winograd_tile *tile, const tl_epilogue *epilogue);
} tl_winograd_transform;

typedef struct tl_winograd_kernels {
    size_t lanes;
    tl_winograd_transform side_2, side_4;
} tl_winograd_kernels;

TL_FAMILY_BY_ISA(tl_winograd_kernels)

#endif
