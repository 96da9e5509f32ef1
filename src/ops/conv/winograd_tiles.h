/* The tiles of Winograd's method, in a convolution and in its weight gradient. */
#ifndef TL_OPS_CONV_WINOGRAD_TILES_H
#define TL_OPS_CONV_WINOGRAD_TILES_H

#include "kernels/conv/winograd.h"
#include "ops/conv/prefetch_list.h"

#include <math.h>

/* A tile's first output. An image has `down` by `across` tiles. */
static inline tl_pixel_position tl_tile_position(size_t tile, size_t side, size_t down,
                                                 size_t across) {
    size_t line = tile / across;
    return (tl_pixel_position){(int64_t)(line / down), (int64_t)(line % down * side),
                               (int64_t)(tile % across * side)};
}

/* Lists, row by row, one channel's address in each pixel of the square with this top left corner.
 * Pixels outside the image get `zeros`. */
static inline void tl_point_at_square(const tl_tensor *x, tl_pixel_position at, int64_t side,
                                      size_t channel, const float *zeros, const float **pixels) {
    const float *image = (const float *)x->data + at.image * x->strides[TL_N] + channel;
    for (int64_t row = at.row; row < at.row + side; row++) {
        for (int64_t column = at.column; column < at.column + side; column++) {
            bool inside = (uint64_t)row < (uint64_t)x->shape[TL_H] &&
                          (uint64_t)column < (uint64_t)x->shape[TL_W];
            *pixels++ = inside ? image + row * x->strides[TL_H] + column * x->strides[TL_W] : zeros;
        }
    }
}

/* Whether the pixels of the tile at `at` in `y` dwarf those of some output's window, or are too
 * large to square. */
static inline bool tl_has_outlier(const tl_winograd_transform *transform, const tl_tensor *y,
                                  tl_pixel_position at, const tl_winograd_squares *squares) {
    const int64_t half = (int64_t)transform->side / 2;
    bool even = squares->whole < INFINITY;
    for (int64_t i = 0; i < 2 && at.row + i * half < y->shape[TL_H]; i++) {
        for (int64_t t = 0; t < 2 && at.column + t * half < y->shape[TL_W]; t++) {
            even &= squares->whole / transform->max_ratio <= squares->quarters[i][t];
        }
    }
    return !even;
}

#endif
