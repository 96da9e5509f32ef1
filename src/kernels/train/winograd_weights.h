/* The weight gradient of Winograd's F(4x4, 3x3), on f32. A tile's inputs are transformed as they
 * are for the convolution, and its outputs' gradient by the transpose of the output transform.
 * Their products are summed over tiles at each point, and the transpose of the weight transform
 * takes those sums back to the nine taps. Strides are in elements. */
#ifndef TL_KERNELS_TRAIN_WINOGRAD_WEIGHTS_H
#define TL_KERNELS_TRAIN_WINOGRAD_WEIGHTS_H

#include "kernels/conv/winograd.h"

/* Transformed tiles: a row of channels for each tile and point. The rows have room for a multiple
 * of TL_POINT_ROW_UNIT channels, and what is past their ends reaches no result. */
typedef struct tl_point_rows {
    const float *data;
    size_t channels, tile_stride, point_stride;
} tl_point_rows;

enum { TL_POINT_ROW_UNIT = 32, TL_POINT_OUTPUTS = 24, TL_POINT_INPUTS = 32 };

/* The floats of `add_tiles`'s scratch. The gap keeps the points out of each other's cache sets. */
enum {
    TL_PRODUCT_STRIDE = TL_POINT_OUTPUTS * TL_POINT_INPUTS + 16,
    TL_POINT_SCRATCH = TL_WINOGRAD_MAX_POINTS * TL_PRODUCT_STRIDE,
};

typedef struct tl_winograd_weight_kernels {
    /* As tl_winograd_transform's `input`, for the 4x4 pixels of a tile's gradient. */
    void (*gradient)(const float *const *pixels, size_t channels, float *points,
                     size_t point_stride, tl_winograd_squares *squares);
    /* Adds the gradient of these tiles to `sums`, `[outputs, taps, inputs]`. The sum at each point
     * is one chain. */
    void (*add_tiles)(size_t tiles, const tl_point_rows *gradient, const tl_point_rows *x,
                      float *scratch, float *sums);
} tl_winograd_weight_kernels;

TL_FAMILY_BY_ISA(tl_winograd_weight_kernels)

#endif
