/* Cutting a 3-D convolution into slabs, and running each as a 2-D one. */
#include "ops/volume/slabs.h"

#include "ops/conv/transient.h"
#include "ops/math/elementwise.h"
#include "tensor/copy.h"

/* A slab has enough pixels to repay packing the weight, or more if its columns stay this small. */
enum { MIN_PIXELS = 8192, COLUMN_BYTES = 2 << 20 };

/* The axes of a slab's columns are N, C, the depth, the tap, H and W. */
enum { TAP = 3 };

static size_t slices_per_slab(const tl_tensor *wide, const tl_tensor *narrow, int64_t taps) {
    const size_t slice_bytes = tl_bytes(wide) / (size_t)(wide->shape[TL_N] * wide->shape[TL_DEPTH]);
    return tl_max_size(tl_divide_up(MIN_PIXELS, (size_t)tl_shape_count(narrow->shape + 3, 2)),
                       COLUMN_BYTES / slice_bytes / (size_t)taps);
}

/* A depthwise convolution takes one tap at a time, and so stays depthwise. */
tl_status tl_for_each_slab(tl_context *ctx, const tl_conv_3d *conv, const tl_tensor *wide,
                           const tl_tensor *narrow, const tl_tensor *weight, tl_slab_fn *visit,
                           const void *user) {
    const int64_t count = narrow->shape[TL_N], depth = narrow->shape[TL_DEPTH];
    const int64_t all_taps = weight->shape[TL_DEPTH];
    const int64_t taps = tl_is_depthwise(&conv->planar) ? 1 : all_taps;
    const int64_t slices = (int64_t)slices_per_slab(wide, narrow, taps);
    const int64_t samples = tl_max_int(slices / depth, 1);
    tl_slab slab = {conv, .settings = conv->planar};
    *(conv->planar.flags & TL_CONV_TRANSPOSED ? &slab.settings.outputs : &slab.settings.inputs) *=
        taps;
    TL_TRY(tl_conv_check_settings(ctx, &slab.settings));
    for (int64_t sample = 0; sample < count; sample += samples) {
        slab.wide = tl_sliced(wide, TL_N, sample, tl_min_int(samples, count - sample), 1);
        const tl_tensor whole = tl_sliced(narrow, TL_N, sample, slab.wide.shape[TL_N], 1);
        for (int64_t slice = 0; slice < depth; slice += slices) {
            slab.narrow = tl_sliced(&whole, TL_DEPTH, slice, tl_min_int(slices, depth - slice), 1);
            for (int64_t tap = all_taps - taps; tap >= 0; tap -= taps) {
                slab.weight = tl_sliced(weight, TL_DEPTH, tap, taps, 1);
                slab.start = slice * conv->stride + tap * conv->dilation - conv->before;
                slab.repeats = tap != all_taps - taps;
                TL_TRY(TL_NESTED(ctx, "slab", visit(ctx, &slab, user)));
            }
        }
    }
    return TL_OK;
}

/* A new batch of images for the slab's slices, with `taps` channels for each one of `side`, whose
 * size and layout they have. `*columns` is the same memory with the six axes above. */
static tl_status new_images(tl_context *ctx, const tl_slab *slab, const tl_tensor *side,
                            int64_t taps, tl_tensor *images, tl_tensor *columns) {
    const int64_t *narrow = slab->narrow.shape, *shape = side->shape;
    tl_tensor *made;
    TL_TRY(tl_temporary(
        ctx, side->dtype,
        (int64_t[]){narrow[TL_N] * narrow[TL_DEPTH], shape[TL_C] * taps, shape[3], shape[4]}, 4,
        &made));
    tl_set_layout(made, tl_image_layout(side));
    *images = *made;
    tl_reshaped(made,
                (int64_t[]){narrow[TL_N], narrow[TL_DEPTH], shape[TL_C], taps, shape[3], shape[4]},
                6, columns);
    *columns = tl_transposed(columns, TL_C, TL_DEPTH);
    return TL_OK;
}

/* Views of the slices of `columns` at a tap that fall inside the wide side, and of those there.
 * Returns the first one's index. */
static int64_t pair_slices(const tl_slab *slab, const tl_tensor *columns, int64_t tap,
                           tl_tensor *column, tl_tensor *wide) {
    const int64_t stride = slab->conv->stride, start = slab->start + tap * slab->conv->dilation;
    const int64_t count = columns->shape[TL_DEPTH], depth = slab->wide.shape[TL_DEPTH];
    const int64_t first = tl_clamp_int((stride - 1 - start) / stride, 0, count);
    const int64_t end = tl_clamp_int((depth + stride - 1 - start) / stride, first, count);
    *column = tl_selected(columns, TAP, tap);
    *column = tl_sliced(column, TL_DEPTH, first, end - first, 1);
    *wide = tl_sliced(&slab->wide, TL_DEPTH, start + first * stride, end - first, stride);
    return first;
}

tl_status tl_unfold_slab(tl_context *ctx, const tl_slab *slab, tl_tensor *images) {
    const int64_t taps = slab->weight.shape[TL_DEPTH];
    tl_tensor columns, to, from;
    TL_TRY(new_images(ctx, slab, &slab->wide, taps, images, &columns));
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t first = pair_slices(slab, &columns, tap, &to, &from);
        const int64_t end = first + to.shape[TL_DEPTH];
        tl_copy_elements(ctx, &from, &to);
        const tl_tensor all = tl_selected(&columns, TAP, tap);
        to = tl_sliced(&all, TL_DEPTH, 0, first, 1);
        tl_fill_elements(ctx, 0, &to);
        to = tl_sliced(&all, TL_DEPTH, end, all.shape[TL_DEPTH] - end, 1);
        tl_fill_elements(ctx, 0, &to);
    }
    return TL_OK;
}

/* A view with the two axes from `axis` merged. Returns false if that needs a copy. */
static bool merged(const tl_tensor *x, size_t axis, tl_tensor *view) {
    tl_tensor shaped = tl_selected(x, axis + 1, 0);
    shaped.shape[axis] *= x->shape[axis + 1];
    return tl_reshaped(x, shaped.shape, shaped.rank, view);
}

static bool view_narrow_images(const tl_slab *slab, tl_tensor *images) {
    const tl_tensor slices = tl_transposed(&slab->narrow, TL_C, TL_DEPTH);
    return merged(&slices, TL_N, images);
}

tl_status tl_narrow_images(tl_context *ctx, const tl_slab *slab, tl_tensor *images) {
    if (!view_narrow_images(slab, images)) {
        tl_tensor copy;
        TL_TRY(new_images(ctx, slab, &slab->narrow, 1, images, &copy));
        copy = tl_selected(&copy, TAP, 0);
        tl_copy_elements(ctx, &slab->narrow, &copy);
    }
    return TL_OK;
}

static tl_status planar_weight(tl_context *ctx, const tl_slab *slab, tl_tensor *planar) {
    const tl_tensor *weight = &slab->weight;
    if (!merged(weight, TL_C, planar)) {
        TL_TRY(tl_snapshot(ctx, &weight, weight->dtype, TL_LAYOUT_ROW_MAJOR));
        merged(weight, TL_C, planar);
    }
    return TL_OK;
}

static tl_status add_to(tl_context *ctx, tl_tensor sum, const tl_tensor *term) {
    return tl_op_binary(ctx, TL_BINARY_ADD, &sum, term, &(tl_tensor *){&sum});
}

static tl_status convolve_slab(tl_context *ctx, const tl_slab *slab, const void *bias) {
    tl_tensor x, weight, y, sums;
    TL_TRY(tl_unfold_slab(ctx, slab, &x));
    TL_TRY(planar_weight(ctx, slab, &weight));
    if (!slab->repeats && view_narrow_images(slab, &y)) {
        return tl_convolve_images(ctx, slab->settings, &x, &weight, bias, &y);
    }
    TL_TRY(new_images(ctx, slab, &slab->narrow, 1, &y, &sums));
    TL_TRY(tl_convolve_images(ctx, slab->settings, &x, &weight, slab->repeats ? NULL : bias, &y));
    sums = tl_selected(&sums, TAP, 0);
    if (slab->repeats) {
        return add_to(ctx, slab->narrow, &sums);
    }
    tl_copy_elements(ctx, &sums, &slab->narrow);
    return TL_OK;
}

/* Taking the taps backwards adds an output's terms in the order of the input's slices, wherever the
 * slabs are cut. */
static tl_status spread_slab(tl_context *ctx, const tl_slab *slab, const void *unused) {
    (void)unused;
    const int64_t taps = slab->weight.shape[TL_DEPTH];
    tl_tensor x, weight, y, columns, term, sum;
    TL_TRY(tl_narrow_images(ctx, slab, &x));
    TL_TRY(planar_weight(ctx, slab, &weight));
    TL_TRY(new_images(ctx, slab, &slab->wide, taps, &y, &columns));
    TL_TRY(tl_convolve_images(ctx, slab->settings, &x, &weight, NULL, &y));
    for (int64_t tap = taps; tap-- > 0;) {
        pair_slices(slab, &columns, tap, &term, &sum);
        TL_TRY(add_to(ctx, sum, &term));
    }
    return TL_OK;
}

tl_status tl_convolve_volumes(tl_context *ctx, const tl_conv_3d *conv, const tl_tensor *x,
                              const tl_tensor *weight, const tl_tensor *bias, const tl_tensor *y) {
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    if (!(conv->planar.flags & TL_CONV_TRANSPOSED)) {
        return tl_for_each_slab(ctx, conv, x, y, weight, convolve_slab, bias);
    }
    if (bias != NULL) {
        const tl_tensor channels_last = tl_transposed(y, TL_C, TL_VOLUME_RANK - 1);
        tl_copy_elements(ctx, bias, &channels_last);
    } else {
        tl_fill_elements(ctx, 0, y);
    }
    return tl_for_each_slab(ctx, conv, y, x, weight, spread_slab, NULL);
}
