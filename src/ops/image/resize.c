/* Nearest and bilinear resizing. */
#include "tenlane/resize.h"

#include "core/options.h"
#include "core/parallel.h"
#include "kernels/conv/resize.h"
#include "kernels/total.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>

/* The mapping from output to input coordinates along one axis. */
typedef struct sampling {
    int64_t from, to; /* the input's and the output's size */
    double ratio;     /* input pixels for each output pixel */
    uint64_t flags;
    tl_dtype precision;
} sampling;

/* PyTorch computes coordinates in f32 for all but f64 images. Near a pixel's edge the rounding
 * decides which pixel is taken, so this rounds in the same way. */
static double round_to_precision(const sampling *axis, double value) {
    return axis->precision == TL_F64 ? value : (float)value;
}

static sampling sampling_of(int64_t from, int64_t to, double scale, uint64_t flags,
                            tl_dtype precision) {
    sampling axis = {from, to, scale > 0 ? 1 / scale : (double)from / (double)to, flags, precision};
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

static int64_t nearest_pixel(const sampling *axis, int64_t i, tl_resize_mode mode) {
    double position = (double)i + (mode == TL_RESIZE_NEAREST_EXACT ? 0.5 : 0);
    return pixel_at(round_to_precision(axis, position * axis->ratio), axis->from - 1);
}

/* The offsets of the pixels to take are tabulated for a band of rows at a time. */
static tl_status resize_nearest(tl_context *ctx, tl_resize_mode mode, const tl_tensor *x,
                                const sampling *vertical, const sampling *horizontal,
                                const tl_tensor *y) {
    enum { BAND_PIXELS = 1 << 16 };
    const int64_t width = horizontal->to;
    const int64_t band = tl_clamp_int(BAND_PIXELS / width, 1, vertical->to);
    tl_tensor *table;
    TL_TRY(tl_temporary(ctx, TL_I64, (int64_t[]){band + 1, width}, 2, &table));
    int64_t *offsets = (int64_t *)table->data, *columns = offsets + band * width;
    for (int64_t column = 0; column < width; column++) {
        columns[column] = nearest_pixel(horizontal, column, mode) * x->strides[3];
    }
    for (int64_t top = 0; top < vertical->to; top += band) {
        const int64_t rows = tl_min_int(band, vertical->to - top);
        for (int64_t row = 0; row < rows; row++) {
            int64_t start = nearest_pixel(vertical, top + row, mode) * x->strides[2];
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

static void set_weight(const sampling *axis, void *weights, size_t tap, double weight) {
    if (axis->precision == TL_F64) {
        ((double *)weights)[tap] = weight;
    } else {
        ((float *)weights)[tap] = (float)weight;
    }
}

static tl_taps linear_taps(const sampling *axis, int64_t i, void *weights) {
    double position = (double)i;
    if (axis->from != axis->to) {
        position = axis->flags & TL_RESIZE_ALIGN_CORNERS ? position * axis->ratio
                                                         : (position + 0.5) * axis->ratio - 0.5;
        position = fmax(round_to_precision(axis, position), 0);
    }
    int64_t first = pixel_at(position, axis->from - 1);
    bool single_tap = axis->from == axis->to || first == axis->from - 1;
    double fraction = single_tap ? 0 : position - (double)first;
    set_weight(axis, weights, 0, 1 - fraction);
    set_weight(axis, weights, 1, fraction);
    return (tl_taps){(size_t)first, single_tap ? 1 : 2, weights};
}

/* A triangle filter, stretched by the downsampling ratio and cut off at the image's edges. */
static tl_taps antialias_taps(const sampling *axis, int64_t i, size_t max_taps, void *weights) {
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
        set_weight(axis, weights, tap, total.sum > 0 ? weight / total.sum : 0);
    }
    return (tl_taps){(size_t)first, count, weights};
}

static tl_status make_taps(tl_context *ctx, const sampling *axis, const tl_taps **out) {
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

/* A work item is one band of rows of one image. In NCHW, each channel counts as an image. */
typedef struct resample_job {
    const tl_resize_kernels *kernels;
    tl_resize_band first; /* the first band of the first image */
    size_t x_height, y_height, pixel_bytes, bands;
    tl_thread_scratch scratch;
    /* For f16 and bf16, which have any strides. */
    tl_isa isa;
    const tl_tensor *x, *y;
} resample_job;

static void resample_bands(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const resample_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        size_t image = item / job->bands, row = item % job->bands * TL_RESIZE_ROWS;
        tl_resize_band band = job->first;
        band.x = (const char *)band.x + image * job->x_height * band.x_width * job->pixel_bytes;
        band.y = (char *)band.y + (image * job->y_height + row) * band.y_width * job->pixel_bytes;
        band.rows = tl_min_size(job->y_height - row, TL_RESIZE_ROWS);
        band.vertical += row;
        band.scratch = tl_scratch_of(job->scratch, thread);
        job->kernels->resample(&band);
    }
}

/* The rows of f16 or bf16 that are widened at once. With one channel, the lanes are rows. */
static size_t widened_rows(size_t channels) {
    return channels == 1 ? TL_RESIZE_ROWS : 1;
}

/* Image `index` of `x`, as `[height, width, channels]`. */
static tl_tensor image_of(const tl_tensor *x, size_t index, size_t channels) {
    const size_t per_sample = (size_t)x->shape[1] / channels;
    tl_tensor image = tl_sliced(x, 1, (int64_t)(index % per_sample), (int64_t)channels, 1);
    image = tl_selected(&image, 0, (int64_t)(index / per_sample));
    image = tl_transposed(&image, 0, 1);
    image = tl_transposed(&image, 1, 2);
    for (size_t axis = 0; axis < image.rank; axis++) {
        image.strides[axis] = tl_choices_along(&image, axis).stride;
    }
    return image;
}

static void blend_row(const resample_job *job, const tl_tensor *x, size_t row, float *blended) {
    const size_t width = (size_t)x->shape[1], channels = (size_t)x->shape[2];
    tl_half_columns columns = {x->dtype, (const uint16_t *)x->data, channels, x->strides[0],
                               x->strides[2]};
    if (channels == 1 || x->strides[1] == x->shape[2] * x->strides[2]) {
        columns.count = width * channels;
        columns.step = x->strides[channels == 1 ? 1 : 2];
    }
    for (size_t done = 0; done < width * channels; done += columns.count) {
        columns.x = (const uint16_t *)x->data + (int64_t)(done / channels) * x->strides[1];
        job->kernels->blend_halves(&columns, &job->first.vertical[row], blended + done);
    }
}

static void round_row(const resample_job *job, float *resampled, const tl_tensor *y, size_t row) {
    const int64_t wide = sizeof(float), half = sizeof(uint16_t);
    tl_row_operand from = {(char *)resampled, y->shape[2] * wide, wide};
    tl_row_operand to = {y->data + (int64_t)row * y->strides[0] * half, y->strides[1] * half,
                         y->strides[2] * half};
    tl_copy_block(job->isa, (size_t)y->shape[1], (size_t)y->shape[2], (tl_copy_side){from, TL_F32},
                  (tl_copy_side){to, y->dtype});
}

/* For f16 and bf16. A few rows are blended vertically into f32, and the f32 kernel then takes them
 * with a vertical filter that changes nothing. */
static void resample_half_bands(const void *argument, size_t begin, size_t end, uint32_t thread) {
    static const float one = 1;
    const resample_job *job = argument;
    tl_resize_band band = job->first;
    const size_t step = widened_rows(band.channels);
    const size_t x_length = band.x_width * band.channels, y_length = band.y_width * band.channels;
    tl_taps identity[TL_RESIZE_ROWS];
    for (size_t i = 0; i < TL_RESIZE_ROWS; i++) {
        identity[i] = (tl_taps){i, 1, &one};
    }
    band.vertical = identity;
    band.scratch = tl_scratch_of(job->scratch, thread);
    float *blended = (float *)band.scratch + tl_resize_scratch(band.x_width, band.channels);
    float *resampled = blended + step * x_length;
    band.x = blended;
    band.y = resampled;
    for (size_t item = begin; item < end; item++) {
        const tl_tensor x = image_of(job->x, item / job->bands, band.channels);
        const tl_tensor y = image_of(job->y, item / job->bands, band.channels);
        const size_t top = item % job->bands * TL_RESIZE_ROWS;
        const size_t bottom = tl_min_size(top + TL_RESIZE_ROWS, job->y_height);
        for (size_t row = top; row < bottom; row += step) {
            band.rows = tl_min_size(step, bottom - row);
            for (size_t i = 0; i < band.rows; i++) {
                blend_row(job, &x, row + i, blended + i * x_length);
            }
            job->kernels->resample(&band);
            for (size_t i = 0; i < band.rows; i++) {
                round_row(job, resampled + i * y_length, &y, row + i);
            }
        }
    }
}

/* An f32 or f64 `y` is dense in `layout`. */
static tl_status resize_bilinear(tl_context *ctx, const tl_tensor *x, tl_layout layout,
                                 const sampling *vertical, const sampling *horizontal,
                                 const tl_tensor *y) {
    const bool is_half = tl_is_narrow(x->dtype);
    if (!is_half) {
        TL_TRY(tl_convert_if_needed(ctx, &x, y->dtype, layout));
    }
    size_t channels = layout == TL_LAYOUT_CHANNELS_LAST ? (size_t)x->shape[1] : 1;
    size_t size = tl_element_size(vertical->precision);
    resample_job job = {
        .kernels = tl_resize_kernels_for(ctx->isa, y->dtype),
        .first = {x->data, y->data, .channels = channels, .x_width = (size_t)horizontal->from,
                  .y_width = (size_t)horizontal->to},
        .x_height = (size_t)vertical->from,
        .y_height = (size_t)vertical->to,
        .pixel_bytes = channels * size,
        .bands = tl_divide_up((size_t)vertical->to, TL_RESIZE_ROWS),
        .isa = ctx->isa,
        .x = x,
        .y = y,
    };
    TL_TRY(make_taps(ctx, vertical, &job.first.vertical));
    TL_TRY(make_taps(ctx, horizontal, &job.first.horizontal));
    size_t elements = tl_resize_scratch(job.first.x_width, channels);
    if (is_half) {
        elements += widened_rows(channels) * (job.first.x_width + job.first.y_width) * channels;
    }
    TL_TRY(tl_scratch_per_thread(ctx, tl_size_product(elements, size), &job.scratch));
    size_t items = (size_t)(x->shape[0] * x->shape[1]) / channels * job.bands;
    double cycles = 0.3 * (double)tl_count(x) + (double)tl_count(y);
    tl_parallel(ctx, items, cycles / (double)items, is_half ? resample_half_bands : resample_bands,
                &job);
    return TL_OK;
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
                        int64_t width, const tl_resize_options *given, tl_tensor **result) {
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
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    tl_dtype precision = bilinear ? tl_compute_dtype(y->dtype) : TL_F32;
    sampling vertical =
        sampling_of(x->shape[2], height, options.height_scale, options.flags, precision);
    sampling horizontal =
        sampling_of(x->shape[3], width, options.width_scale, options.flags, precision);
    return bilinear ? resize_bilinear(ctx, x, spec.new_layout, &vertical, &horizontal, y)
                    : resize_nearest(ctx, mode, x, &vertical, &horizontal, y);
}

tl_status tl_resize(tl_context *ctx, tl_resize_mode mode, const tl_tensor *x, int64_t height,
                    int64_t width, const tl_resize_options *options, tl_tensor **result) {
    return TL_CALL(ctx, "resize", resize(ctx, mode, x, height, width, options, result));
}
