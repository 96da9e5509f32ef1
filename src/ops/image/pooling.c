/* Max, average and adaptive average pooling. The f32 and f64 kernels work on NHWC, so other
 * layouts go through a temporary. f16 and bf16 are read in place, in any layout. */
#include "tenlane/pooling.h"

#include "core/options.h"
#include "core/parallel.h"
#include "ops/basic/index.h"
#include "ops/image/pooling.h"
#include "tape/record.h"
#include "tensor/copy.h"

#include <stdlib.h>

typedef struct pooling_job {
    tl_isa isa;
    const tl_pooling_kernels *kernels;
    tl_window window;
    bool counts_padding;
    /* `x` and `y` are NHWC, unless they are f16 or bf16. `destination` is the caller's result. */
    tl_tensor x, y, destination;
} pooling_job;

static tl_status check_input(tl_context *ctx, const tl_tensor *x, const int64_t *sizes,
                             size_t rank) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_REQUIRE(ctx, rank == 1 || rank == 2, TL_ERR_ARGUMENT, "pooling is over 1 or 2 axes, not %zu",
               rank);
    TL_REQUIRE(ctx, sizes != NULL, TL_ERR_ARGUMENT, "the array of sizes is NULL");
    TL_TRY(tl_check_rank(ctx, "x", x, rank + 1, rank + 2));
    TL_REQUIRE(ctx, tl_shape_count(x->shape + x->rank - rank, rank) != 0, TL_ERR_SHAPE,
               "x has shape %s, with nothing to pool", tl_shape_of(x).text);
    return TL_OK;
}

static tl_status prepare(tl_context *ctx, const tl_tensor *x, size_t rank, const int64_t sizes[2],
                         tl_tensor **result, pooling_job *job) {
    tl_tensor *y;
    job->isa = ctx->isa;
    job->kernels = tl_pooling_kernels_for(ctx->isa, x->dtype);
    job->x = tl_as_image(x, rank);
    TL_TRY(tl_image_result(ctx, x, rank, (int64_t[]){job->x.shape[TL_C], sizes[0], sizes[1]},
                           (tl_result_spec){0}, result, &y));
    job->destination = tl_as_image(y, rank);
    job->y = job->destination;
    if (tl_is_narrow(x->dtype)) {
        return TL_OK;
    }
    if (job->x.strides[TL_C] != 1 && job->x.shape[TL_C] > 1) {
        const tl_tensor *copy = &job->x;
        TL_TRY(tl_snapshot(ctx, &copy, x->dtype, TL_LAYOUT_CHANNELS_LAST));
        job->x = *copy;
    }
    if (job->y.strides[TL_C] != 1 && job->y.shape[TL_C] > 1) {
        TL_TRY(tl_temporary(ctx, x->dtype, job->y.shape, 4, &y));
        tl_set_layout(y, TL_LAYOUT_CHANNELS_LAST);
        job->y = *y;
    }
    return TL_OK;
}

static tl_status copy_to_destination(tl_context *ctx, const pooling_job *job) {
    if (job->y.data != job->destination.data) {
        tl_copy_elements(ctx, &job->y, &job->destination);
    }
    return TL_OK;
}

tl_status tl_read_pooling_window(tl_context *ctx, const int64_t *sizes, size_t rank,
                                 const tl_pooling_options *options, tl_window *window) {
    TL_TRY(tl_read_pair(ctx, "window", sizes, rank, 1, NULL, window->size));
    TL_TRY(
        tl_read_option_pair(ctx, "stride", options->stride, rank, 1, window->size, window->stride));
    TL_TRY(tl_read_option_pair(ctx, "dilation", options->dilation, rank, 1, (int64_t[]){1, 1},
                               window->dilation));
    TL_TRY(tl_read_option_pair(ctx, "padding", options->padding, rank, 0, NULL, window->before));
    TL_REQUIRE(ctx,
               window->before[0] <= window->size[0] / 2 && window->before[1] <= window->size[1] / 2,
               TL_ERR_ARGUMENT, "padding %s is more than half of the window %s",
               tl_shape_text(options->padding, rank).text, tl_shape_text(sizes, rank).text);
    return TL_OK;
}

/* Pools a span of f16 or bf16 into a small f32 buffer, a part at a time, and rounds that. `divisor`
 * is NULL for the maximum. */
static __attribute__((noinline)) void pool_halves(const pooling_job *job, tl_span span,
                                                  const double *divisor) {
    enum { BUFFER_LENGTH = 512, SIZE = sizeof(uint16_t) };
    const tl_dtype dtype = job->x.dtype;
    tl_half_taps half = {dtype, tl_choices_along(&job->x, TL_C).stride};
    int64_t y_channel = tl_choices_along(&job->y, TL_C).stride;
    if (span.pixels == 1) { /* these strides may then be anything */
        span.x_pixel = 0;
        span.y_pixel = 0;
    }
    /* The kernels have a channel in each lane. In NCHW, the pixels of a row take that role. */
    if (span.pixels > 1 && (span.channels == 1 || llabs(span.x_pixel) < llabs(half.x_channel))) {
        const tl_span given = span;
        span.pixels = given.channels;
        span.channels = given.pixels;
        span.x_pixel = half.x_channel;
        span.y_pixel = y_channel;
        half.x_channel = given.x_pixel;
        y_channel = given.y_pixel;
    }
    float buffer[BUFFER_LENGTH];
    tl_span part = span;
    part.y = buffer;
    for (int64_t c = 0; c < (int64_t)span.channels; c += BUFFER_LENGTH) {
        part.channels = tl_min_size(span.channels - (size_t)c, BUFFER_LENGTH);
        part.y_pixel = (int64_t)part.channels;
        for (int64_t pixel = 0; pixel < (int64_t)span.pixels; pixel += (int64_t)part.pixels) {
            part.pixels = tl_min_size(span.pixels - (size_t)pixel, BUFFER_LENGTH / part.channels);
            part.x = (const char *)span.x + (pixel * span.x_pixel + c * half.x_channel) * SIZE;
            if (divisor == NULL) {
                job->kernels->half_maximum(&part, &half);
            } else {
                job->kernels->half_average(&part, &half, *divisor);
            }
            tl_row_operand from = {(char *)buffer, part.y_pixel * (int64_t)sizeof(float),
                                   sizeof(float)};
            tl_row_operand to = {(char *)span.y + (pixel * span.y_pixel + c * y_channel) * SIZE,
                                 span.y_pixel * SIZE, y_channel * SIZE};
            tl_copy_block(job->isa, part.pixels, part.channels, (tl_copy_side){from, TL_F32},
                          (tl_copy_side){to, dtype});
        }
    }
}

static void average(const pooling_job *job, const tl_span *span, double divisor) {
    if (tl_is_narrow(job->x.dtype)) {
        pool_halves(job, *span, &divisor);
    } else {
        job->kernels->average(span, divisor);
    }
}

static void max_pool_span(const void *argument, const tl_span *span, const tl_span_place *place) {
    (void)place;
    const pooling_job *job = argument;
    if (tl_is_narrow(job->x.dtype)) {
        pool_halves(job, *span, NULL);
    } else {
        job->kernels->maximum(span);
    }
}

static void average_pool_span(const void *argument, const tl_span *span,
                              const tl_span_place *place) {
    const pooling_job *job = argument;
    average(job, span,
            job->counts_padding
                ? tl_padded_taps(&job->window, 0, place->row, job->x.shape[TL_H]) *
                      tl_padded_taps(&job->window, 1, place->column, job->x.shape[TL_W])
                : (double)(span->rows * span->columns));
}

static tl_status run_pooling(tl_context *ctx, bool is_average, const tl_pooling *pooling,
                             const tl_tensor *x, const int64_t sizes[2], tl_tensor **result) {
    pooling_job job;
    job.window = pooling->window;
    job.counts_padding = pooling->counts_padding;
    TL_TRY(prepare(ctx, x, pooling->rank, sizes, result, &job));
    tl_for_each_span(
        ctx, &job.x, &job.y, &job.window,
        &(tl_span_walk){is_average ? average_pool_span : max_pool_span, &job, .terms = 1});
    return copy_to_destination(ctx, &job);
}

static tl_status pool(tl_context *ctx, bool is_average, const tl_tensor *x, const int64_t *window,
                      size_t rank, const tl_pooling_options *options, tl_pooling *record,
                      tl_tensor **result) {
    tl_pooling_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    TL_TRY(tl_check_flags(ctx, settings.flags, TL_POOLING_CEIL | TL_POOLING_EXCLUDE_PADDING));
    TL_TRY(check_input(ctx, x, window, rank));
    TL_TRY(tl_read_pooling_window(ctx, window, rank, &settings, &record->window));
    TL_REQUIRE(ctx, !is_average || record->window.dilation[0] * record->window.dilation[1] == 1,
               TL_ERR_ARGUMENT, "an average has no dilation");
    record->rank = rank;
    record->counts_padding = !(settings.flags & TL_POOLING_EXCLUDE_PADDING);
    tl_tensor image = tl_as_image(x, rank);
    int64_t sizes[2];
    for (size_t axis = 0; axis < 2; axis++) {
        sizes[axis] = tl_pooled_size(&record->window, axis, image.shape[TL_H + axis],
                                     settings.flags & TL_POOLING_CEIL);
        TL_REQUIRE(ctx, sizes[axis] > 0, TL_ERR_SHAPE,
                   "x has shape %s, too small for the window %s", tl_shape_of(x).text,
                   tl_shape_text(window, rank).text);
    }
    return run_pooling(ctx, is_average, record, x, sizes, result);
}

static tl_status pool_into(tl_context *ctx, bool is_average, const tl_pooling *pooling,
                           const tl_tensor *x, tl_tensor *y) {
    const tl_tensor image = tl_as_image(y, pooling->rank);
    TL_TRY(tl_check_any_input(ctx, "x", x));
    return run_pooling(ctx, is_average, pooling, x, image.shape + TL_H, &y);
}

tl_status tl_op_pool(tl_context *ctx, bool is_average, const tl_pooling *pooling,
                     const tl_tensor *x, tl_tensor *y) {
    return TL_NESTED(ctx, "pool", pool_into(ctx, is_average, pooling, x, y));
}

static void adaptive_pool_pixels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const pooling_job *job = argument;
    const tl_tensor *x = &job->x;
    const tl_tensor *y = &job->y;
    int64_t size = (int64_t)tl_element_size(x->dtype);
    tl_span span = {.pixels = 1,
                    .channels = (size_t)x->shape[TL_C],
                    .x_row = x->strides[TL_H],
                    .x_column = x->strides[TL_W]};
    for (int64_t pixel = (int64_t)begin; pixel < (int64_t)end; pixel++) {
        int64_t column = pixel % y->shape[TL_W];
        int64_t row = pixel / y->shape[TL_W] % y->shape[TL_H];
        int64_t image = pixel / y->shape[TL_W] / y->shape[TL_H];
        int64_t top;
        int64_t left;
        span.rows = tl_adaptive_taps(row, y->shape[TL_H], x->shape[TL_H], &top);
        span.columns = tl_adaptive_taps(column, y->shape[TL_W], x->shape[TL_W], &left);
        span.x =
            x->data + (image * x->strides[TL_N] + top * span.x_row + left * span.x_column) * size;
        span.y =
            y->data +
            (image * y->strides[TL_N] + row * y->strides[TL_H] + column * y->strides[TL_W]) * size;
        average(job, &span, (double)(span.rows * span.columns));
    }
}

static tl_status adaptive_average(tl_context *ctx, const tl_tensor *x, const int64_t *sizes,
                                  size_t rank, tl_tensor **result) {
    int64_t outputs[2];
    pooling_job job;
    TL_TRY(check_input(ctx, x, sizes, rank));
    TL_TRY(tl_read_pair(ctx, "sizes", sizes, rank, 0, NULL, outputs));
    outputs[0] = rank == 1 ? 1 : outputs[0];
    TL_TRY(prepare(ctx, x, rank, outputs, result, &job));
    if (tl_count(&job.y) != 0) {
        size_t pixels = (size_t)(tl_count(&job.y) / job.y.shape[TL_C]);
        double pixel_cycles = 50 + (double)tl_count(&job.x) / (double)pixels / 8;
        tl_parallel(ctx, pixels, pixel_cycles, adaptive_pool_pixels, &job);
    }
    return copy_to_destination(ctx, &job);
}

tl_status tl_max_pool(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                      size_t window_rank, const tl_pooling_options *options, tl_tensor **result) {
    tl_pooling record;
    return TL_RECORDED(ctx, "max_pool",
                       pool(ctx, false, x, window, window_rank, options, &record, result),
                       TL_RULE_MAX_POOL, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(record));
}

tl_status tl_average_pool(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                          size_t window_rank, const tl_pooling_options *options,
                          tl_tensor **result) {
    tl_pooling record;
    return TL_RECORDED(
        ctx, "average_pool", pool(ctx, true, x, window, window_rank, options, &record, result),
        TL_RULE_AVERAGE_POOL, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(record));
}

tl_status tl_adaptive_average_pool(tl_context *ctx, const tl_tensor *x, const int64_t *sizes,
                                   size_t size_count, tl_tensor **result) {
    return TL_RECORDED(ctx, "adaptive_average_pool",
                       adaptive_average(ctx, x, sizes, size_count, result),
                       TL_RULE_ADAPTIVE_AVERAGE_POOL, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_pooling){.rank = size_count}));
}
