/* Where resizing samples its input: the pixels and the weights of each output. */
#ifndef TL_OPS_IMAGE_SAMPLING_H
#define TL_OPS_IMAGE_SAMPLING_H

#include "kernels/conv/resize.h"
#include "tenlane/resize.h"
#include "tensor/result.h"

/* The mapping from output to input coordinates along one axis. */
typedef struct tl_sampling {
    int64_t from, to; /* the input's and the output's size */
    double ratio;     /* input pixels for each output pixel */
    uint64_t flags;
    tl_dtype precision;
} tl_sampling;

/* All that a call's arguments say of its samples. The tape records it. */
typedef struct tl_resizing {
    tl_resize_mode mode;
    tl_sampling vertical, horizontal;
} tl_resizing;

/* A `scale` of zero is the ratio of the sizes. */
tl_sampling tl_sampling_of(int64_t from, int64_t to, double scale, uint64_t flags,
                           tl_dtype precision);

int64_t tl_nearest_pixel(const tl_sampling *axis, int64_t i, tl_resize_mode mode);

/* The taps of each output in bilinear resizing, in scratch. */
tl_status tl_bilinear_taps(tl_context *ctx, const tl_sampling *axis, const tl_taps **out);

#endif
