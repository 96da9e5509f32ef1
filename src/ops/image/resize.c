/* Nearest and bilinear resizing. */
#include "tenlane/resize.h"

#include "core/options.h"
#include "ops/basic/index.h"
#include "ops/image/resample.h"
#include "ops/image/sampling.h"
#include "tape/record.h"
#include "tensor/view.h"

#include <math.h>

/* The offsets of the pixels to take are tabulated for a band of rows at a time. */
static tl_status resize_nearest(tl_context *ctx, tl_resize_mode mode, const tl_tensor *x,
                                const tl_sampling *vertical, const tl_sampling *horizontal,
                                const tl_tensor *y) {
    enum { BAND_PIXELS = 1 << 16 };
    const int64_t width = horizontal->to;
    const int64_t band = tl_clamp_int(BAND_PIXELS / width, 1, vertical->to);
    tl_tensor *table;
    TL_TRY(tl_temporary(ctx, TL_I64, (int64_t[]){band + 1, width}, 2, &table));
    int64_t *offsets = (int64_t *)table->data, *columns = offsets + band * width;
    for (int64_t column = 0; column < width; column++) {
        columns[column] = tl_nearest_pixel(horizontal, column, mode) * x->strides[3];
    }
    for (int64_t top = 0; top < vertical->to; top += band) {
        const int64_t rows = tl_min_int(band, vertical->to - top);
        for (int64_t row = 0; row < rows; row++) {
            int64_t start = tl_nearest_pixel(vertical, top + row, mode) * x->strides[2];
            for (int64_t column = 0; column < width; column++) {
                offsets[row * width + column] = start + columns[column];
            }
        }
        tl_tensor indices = tl_sliced(table, 0, 0, rows, 1), part = tl_sliced(y, 2, top, rows, 1);
        /* The gather's bounds check is off: offsets may be negative, and the table is private.
         * With i64 indices it needs no buffers, so it cannot fail. */
        TL_TRY(tl_gather_elements(ctx, x, tl_axis_range(2, 4), &indices,
                                  (tl_choices){1, UINT64_MAX}, &part));
    }
    return TL_OK;
}

/* An f32 or f64 `y` is dense in `layout`. */
static tl_status resize_bilinear(tl_context *ctx, const tl_tensor *x, tl_layout layout,
                                 const tl_resizing *resizing, const tl_tensor *y) {
    const tl_taps *vertical, *horizontal;
    TL_TRY(tl_bilinear_taps(ctx, &resizing->vertical, &vertical));
    TL_TRY(tl_bilinear_taps(ctx, &resizing->horizontal, &horizontal));
    return tl_resample(ctx, x, layout, vertical, horizontal, y);
}

static tl_status read_options(tl_context *ctx, tl_resize_mode mode, const tl_resize_options *given,
                              tl_resize_options *options) {
    TL_REQUIRE(ctx, mode >= TL_RESIZE_NEAREST && mode <= TL_RESIZE_BILINEAR, TL_ERR_ARGUMENT,
               "there is no mode %" PRIu32, mode);
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, width_scale));
    TL_TRY(tl_check_flags(ctx, options->flags, TL_RESIZE_ALIGN_CORNERS | TL_RESIZE_ANTIALIAS));
    TL_REQUIRE(ctx, mode == TL_RESIZE_BILINEAR || options->flags == 0, TL_ERR_ARGUMENT,
               "only bilinear resizing can align corners or antialias");
    TL_REQUIRE(ctx,
               isfinite(options->height_scale) && options->height_scale >= 0 &&
                   isfinite(options->width_scale) && options->width_scale >= 0,
               TL_ERR_ARGUMENT, "a scale must be positive and finite");
    return TL_OK;
}

static tl_status resize(tl_context *ctx, tl_resize_mode mode, const tl_tensor *x, int64_t height,
                        int64_t width, const tl_resize_options *given, tl_resizing *resizing,
                        tl_tensor **result) {
    tl_resize_options options;
    TL_TRY(read_options(ctx, mode, given, &options));
    bool bilinear = mode == TL_RESIZE_BILINEAR;
    TL_TRY(tl_check_input(ctx, "x", x, bilinear ? TL_FLOATS : TL_ALL_DTYPES));
    TL_TRY(tl_check_rank(ctx, "x", x, 4, 4));
    int64_t shape[] = {x->shape[0], x->shape[1], height, width};
    TL_REQUIRE(ctx, x->shape[2] > 0 && x->shape[3] > 0 && height > 0 && width > 0, TL_ERR_SHAPE,
               "heights and widths must be positive: %s to %s", tl_shape_of(x).text,
               tl_shape_text(shape, 4).text);
    tl_result_spec spec = {x->dtype, shape, 4, .new_layout = tl_image_layout(x)};
    if (bilinear && !tl_is_narrow(x->dtype)) {
        spec.work_layout = spec.new_layout;
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    tl_dtype precision = bilinear ? tl_compute_dtype(y->dtype) : TL_F32;
    *resizing = (tl_resizing){
        mode, tl_sampling_of(x->shape[2], height, options.height_scale, options.flags, precision),
        tl_sampling_of(x->shape[3], width, options.width_scale, options.flags, precision)};
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    return bilinear ? resize_bilinear(ctx, x, spec.new_layout, resizing, y)
                    : resize_nearest(ctx, mode, x, &resizing->vertical, &resizing->horizontal, y);
}

tl_status tl_resize(tl_context *ctx, tl_resize_mode mode, const tl_tensor *x, int64_t height,
                    int64_t width, const tl_resize_options *options, tl_tensor **result) {
    tl_resizing resizing;
    return TL_RECORDED(ctx, "resize",
                       resize(ctx, mode, x, height, width, options, &resizing, result),
                       TL_RULE_RESIZE, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(resizing));
}
