/* Kernels on the weights of a convolution that are packed on every call. */
#ifndef TL_KERNELS_CONV_FILTERS_H
#define TL_KERNELS_CONV_FILTERS_H

#include "kernels/conv/winograd.h"

/* One panel of a 3x3 convolution's weights, as the default GEMM config packs nine taps. */
typedef struct tl_tap_panel {
    const void *data;
    size_t inputs;
} tl_tap_panel;

typedef struct tl_filter_kernels {
    bool (*all_finite)(const void *x, size_t count);

    /* The rest are for Winograd's F(4x4, 3x3), and only the 32-bit tables have them. */

    /* For each of the panel's first `outputs`, in turn: writes the sum of its squared weights at
     * each tap, and adds each input's share of their total to `importance`. */
    void (*measure)(tl_tap_panel panel, size_t outputs, float (*squares)[TL_WINOGRAD_TAPS],
                    float *importance);
    /* Transforms `count` of the panel's inputs into a packed panel at each point. */
    void (*to_points)(tl_tap_panel panel, size_t first, size_t count, float *points,
                      size_t point_stride);
} tl_filter_kernels;

TL_FAMILY_BY_WIDTH(tl_filter_kernels)

#endif
