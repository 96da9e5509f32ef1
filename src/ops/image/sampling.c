/* The samples of nearest and bilinear resizing, placed as PyTorch places them. */
#include "ops/image/sampling.h"

#include "kernels/total.h"

#include <math.h>

/* PyTorch computes coordinates in f32 for all but f64 images. Near a pixel's edge the rounding
 * decides which pixel is taken, so this rounds in the same way. */
static double round_to_precision(const tl_sampling *axis, double value) {
    return axis->precision == TL_F64 ? value : (float)value;
}

tl_sampling tl_sampling_of(int64_t from, int64_t to, double scale, uint64_t flags,
                           tl_dtype precision) {
    tl_sampling axis = {from, to, scale > 0 ? 1 / scale : (double)from / (double)to, flags,
                        precision};
    if (flags & TL_RESIZE_ALIGN_CORNERS) {
        axis.ratio = to > 1 ? (double)(from - 1) / (double)(to - 1) : 0;
    }
    axis.ratio = round_to_precision(&axis, axis.ratio);
    return axis;
}

/* The integer part of `position`, clamped to the range from 0 to `last`. */
static int64_t pixel_at(double position, int64_t last) {
    return position >= (double)last ? last : position > 0 ? (int64_t)position : 0;
}

int64_t tl_nearest_pixel(const tl_sampling *axis, int64_t i, tl_resize_mode mode) {
    double position = (double)i + (mode == TL_RESIZE_NEAREST_EXACT ? 0.5 : 0);
    return pixel_at(round_to_precision(axis, position * axis->ratio), axis->from - 1);
}

static tl_taps linear_taps(const tl_sampling *axis, int64_t i, void *weights) {
    double position = (double)i;
    if (axis->from != axis->to) {
        position = axis->flags & TL_RESIZE_ALIGN_CORNERS ? position * axis->ratio
                                                         : (position + 0.5) * axis->ratio - 0.5;
        position = fmax(round_to_precision(axis, position), 0);
    }
    int64_t first = pixel_at(position, axis->from - 1);
    bool single_tap = axis->from == axis->to || first == axis->from - 1;
    double fraction = single_tap ? 0 : position - (double)first;
    tl_set_weight(axis->precision, weights, 0, 1 - fraction);
    tl_set_weight(axis->precision, weights, 1, fraction);
    return (tl_taps){(size_t)first, single_tap ? 1 : 2, weights};
}

/* A triangle filter, stretched by the downsampling ratio and cut off at the image's edges. */
static tl_taps antialias_taps(const tl_sampling *axis, int64_t i, size_t max_taps, void *weights) {
    double radius = fmax(axis->ratio, 1),
           centre = round_to_precision(axis, ((double)i + 0.5) * axis->ratio);
    int64_t first = pixel_at(centre - radius + 0.5, axis->from);
    size_t count =
        tl_min_size((size_t)(pixel_at(centre + radius + 0.5, axis->from) - first), max_taps);
    double start = (double)first + 0.5 - centre;
    tl_total total = {0};
    for (size_t tap = 0; tap < count; tap++) {
        tl_add_to(&total, fmax(radius - fabs(start + (double)tap), 0));
    }
    for (size_t tap = 0; tap < count; tap++) {
        double weight = fmax(radius - fabs(start + (double)tap), 0);
        tl_set_weight(axis->precision, weights, tap, total.sum > 0 ? weight / total.sum : 0);
    }
    return (tl_taps){(size_t)first, count, weights};
}

tl_status tl_bilinear_taps(tl_context *ctx, const tl_sampling *axis, const tl_taps **out) {
    bool antialias = (axis->flags & TL_RESIZE_ANTIALIAS) && axis->from != axis->to;
    size_t max_taps = antialias ? (size_t)pixel_at(2 * fmax(axis->ratio, 1) + 2, axis->from) : 2;
    size_t bytes = max_taps * tl_element_size(axis->precision);
    tl_taps *taps = tl_scratch(ctx, tl_size_product((size_t)axis->to, sizeof *taps + bytes));
    TL_TRY(tl_allocated(taps));
    char *weights = (char *)(taps + axis->to);
    for (int64_t i = 0; i < axis->to; i++, weights += bytes) {
        taps[i] =
            antialias ? antialias_taps(axis, i, max_taps, weights) : linear_taps(axis, i, weights);
    }
    *out = taps;
    return TL_OK;
}
