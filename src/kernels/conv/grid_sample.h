/* Grid sampling kernels. A point's value is a weighted sum of its taps, the pixels around it. */
#ifndef TL_KERNELS_CONV_GRID_SAMPLE_H
#define TL_KERNELS_CONV_GRID_SAMPLE_H

#include "kernels/family.h"
#include "tenlane/grid_sample.h"

/* f32 counts the half pixels of an axis exactly, and an i32 the pixels of an image. */
enum { TL_GRID_MAX_RANK = 3, TL_GRID_MAX_SIDE = 1 << 22, TL_GRID_MAX_PIXELS = INT32_MAX };

/* Points of one image. Strides are in elements. */
typedef struct tl_grid_points {
    tl_grid_sample_options options;
    size_t rank;
    int64_t sizes[TL_GRID_MAX_RANK]; /* in the order of a point's coordinates: the width first */
    /* Unless zero, it gives the derivative by coordinate `slope - 1`, and not the value. */
    size_t slope;
    size_t count, channels;
    const void *grid;
    void *x, *y;
    int64_t x_channel, y_channel;
} tl_grid_points;

typedef void tl_grid_kernel(const tl_grid_points *points);

typedef struct tl_grid_kernels {
    /* `x` and `y` are row-major. */
    tl_grid_kernel *sample_planes;
    /* The same bits for channels-last, with a channel in each lane. */
    tl_grid_kernel *sample_pixels;
    /* The adjoint of that: adds `y` to the taps in `x`. */
    tl_grid_kernel *spread_pixels;
} tl_grid_kernels;

TL_FAMILY_BY_WIDTH(tl_grid_kernels)

#endif
