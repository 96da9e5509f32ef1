/* Max and average pooling of volumes. */
#include "ops/volume/pooling.h"

#include "core/options.h"
#include "tape/record.h"
#include "tenlane/volume.h"
#include "tensor/copy.h"

/* The settings of the `rank` spatial axes from `first`. */
static tl_status read_axes(tl_context *ctx, const int64_t *sizes,
                           const tl_pooling_3d_options *given, size_t first, size_t rank,
                           tl_pooling *pooling) {
    tl_pooling_options options = {0};
    for (size_t i = 0; i < rank; i++) {
        options.stride[i] = given->stride[first + i];
        options.padding[i] = given->padding[first + i];
        options.dilation[i] = given->dilation[first + i];
    }
    *pooling =
        (tl_pooling){.rank = rank, .counts_padding = !(given->flags & TL_POOLING_EXCLUDE_PADDING)};
    return tl_read_pooling_window(ctx, sizes + first, rank, &options, &pooling->window);
}

/* Also replaces the last three sizes of `shape` by the result's. */
static tl_status read_settings(tl_context *ctx, bool is_average, const tl_tensor *x,
                               const int64_t *window, const tl_pooling_3d_options *given,
                               tl_pooling_3d *pooling, int64_t *shape) {
    tl_pooling_3d_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    TL_TRY(tl_check_flags(ctx, options.flags, TL_POOLING_CEIL | TL_POOLING_EXCLUDE_PADDING));
    TL_REQUIRE_POINTER(ctx, window);
    TL_TRY(read_axes(ctx, window, &options, 0, 1, &pooling->depth));
    TL_TRY(read_axes(ctx, window, &options, 1, 2, &pooling->planar));
    for (size_t i = 0; i < 3; i++) {
        TL_REQUIRE(ctx, !is_average || options.dilation[i] <= 1, TL_ERR_ARGUMENT,
                   "an average has no dilation");
        const int64_t length = shape[TL_DEPTH + i];
        shape[TL_DEPTH + i] =
            tl_pooled_size(i == 0 ? &pooling->depth.window : &pooling->planar.window, i != 1,
                           length, options.flags & TL_POOLING_CEIL);
        TL_REQUIRE(ctx, length > 0 && shape[TL_DEPTH + i] > 0, TL_ERR_SHAPE,
                   "x has shape %s, too small for the window %s", tl_shape_of(x).text,
                   tl_shape_text(window, 3).text);
    }
    return TL_OK;
}

static tl_status pool(tl_context *ctx, bool is_average, const tl_tensor *x, const int64_t *window,
                      const tl_pooling_3d_options *options, tl_pooling_3d *pooling,
                      tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "x", x, TL_VOLUME_RANK - 1, TL_VOLUME_RANK));
    const tl_tensor volume = tl_as_volume(x), *dense = &volume;
    const tl_layout layout = pooling->layout = tl_image_layout(&volume);
    tl_tensor shaped = volume, y, *slices, *pooled = &y;
    TL_TRY(read_settings(ctx, is_average, x, window, options, pooling, shaped.shape));
    TL_TRY(tl_volume_result(ctx, x, shaped.shape, layout, result, &y));
    if (tl_count(&y) == 0) {
        return TL_OK;
    }
    /* An average of f16 or bf16 is rounded only once. */
    TL_TRY(tl_convert_if_needed(ctx, &dense, is_average ? tl_compute_dtype(x->dtype) : x->dtype,
                                layout));
    TL_TRY(tl_pooled_slices(ctx, dense, &y, &slices));
    if (y.dtype != dense->dtype || !tl_has_layout(&y, layout)) {
        TL_TRY(tl_temporary(ctx, dense->dtype, y.shape, y.rank, &pooled));
        tl_set_layout(pooled, layout);
    }
    if (!is_average && tl_is_recording(ctx)) {
        TL_TRY(tl_keep(ctx, slices));
    }
    tl_tensor from = tl_slices_of(dense, layout), to = tl_slices_of(slices, layout);
    TL_TRY(tl_op_pool(ctx, is_average, &pooling->planar, &from, &to));
    from = tl_depth_signals_of(slices, layout);
    to = tl_depth_signals_of(pooled, layout);
    TL_TRY(tl_op_pool(ctx, is_average, &pooling->depth, &from, &to));
    if (pooled != &y) {
        tl_copy_elements(ctx, pooled, &y);
    }
    return TL_OK;
}

tl_status tl_max_pool_3d(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                         const tl_pooling_3d_options *options, tl_tensor **result) {
    tl_pooling_3d record;
    return TL_RECORDED(ctx, "max_pool_3d", pool(ctx, false, x, window, options, &record, result),
                       TL_RULE_MAX_POOL_3D, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES(record));
}

tl_status tl_average_pool_3d(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                             const tl_pooling_3d_options *options, tl_tensor **result) {
    tl_pooling_3d record;
    return TL_RECORDED(ctx, "average_pool_3d", pool(ctx, true, x, window, options, &record, result),
                       TL_RULE_AVERAGE_POOL_3D, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES(record));
}
