/* Winograd's transforms F(4, r) for 1-D convolution on f32, with `r` of 3, 4 or 5 taps. Four
 * outputs take `r + 3` multiplications for each pair of channels, where direct convolution takes `4
 * * r`. Strides are in elements. */
#ifndef TL_KERNELS_RUNNER_WINOGRAD_1D_H
#define TL_KERNELS_RUNNER_WINOGRAD_1D_H

#include "kernels/gemm/epilogue.h"

enum { TL_TILE_1D = 4, TL_MAX_POINTS_1D = 8 };

/* The points are these with both signs, then zero if `r` is odd, and then infinity. */
static inline size_t tl_pairs_1d(size_t r) {
    return r == 3 ? 2 : 3;
}

static inline double tl_point_1d(size_t r, size_t pair) {
    return r == 3 ? (pair == 0 ? 0.625 : 1.5) : pair == 0 ? 0.5 : pair == 1 ? 1 : 2;
}

/* Consecutive tiles of a sequence, and their values at the points. */
typedef struct tl_tiles_1d {
    size_t count, channels;
    /* Row `i` of the sequence is at `rows + i * row_stride`, for `i` from 0 to `length - 1`. The
     * first tile starts at row `first`. Inputs outside the sequence are zeros. */
    float *rows;
    int64_t row_stride, length, first;
    float *points; /* a row of channels for each tile, at each point */
    size_t point_stride;
} tl_tiles_1d;

typedef struct tl_transform_1d {
    /* `zeros` is a row of them. */
    void (*input)(const tl_tiles_1d *tiles, const float *zeros);
    /* The epilogue's rows are those of the sequence. A tile is marked in `is_doubtful` if one of
     * its outputs is not finite, or is so small beside the products that it has lost many bits. */
    void (*output)(const tl_tiles_1d *tiles, const tl_epilogue *epilogue, bool *is_doubtful);
} tl_transform_1d;

typedef struct tl_winograd_1d_kernels {
    tl_transform_1d by_taps[3]; /* from 3 */
} tl_winograd_1d_kernels;

TL_FAMILY_BY_ISA(tl_winograd_1d_kernels)

#endif
