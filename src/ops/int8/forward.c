/* Running an 8-bit integer layer: its epilogue, and its blocks and threads. A matrix product is a
 * 1x1 convolution of one row of pixels. */
#include "ops/int8/forward.h"

#include "core/parallel.h"
#include "ops/int8/pointwise.h"
#include "ops/int8/staging.h"
#include "tensor/view.h"

#include <string.h>

/* A block has at most this many pixels, and its staged input aims at these sizes. A depthwise layer
 * reads that only a few times, so it must stay in L1. */
enum { MOST_PIXELS = 240, LEAST_PIXELS = 48, GEMM_BYTES = 192 << 10, DEPTHWISE_BYTES = 24 << 10 };

/* The columns that are computed before an activation, which then finds them in the cache. */
enum { ACTIVATED_COLUMNS = 256 };

enum { ITEMS_PER_THREAD = 4 };

static const tl_window pointwise = {{1, 1}, {1, 1}, {1, 1}, {0, 0}};

/* The start of a thread's scratch. The staged input follows. */
typedef struct thread_state {
    _Alignas(TL_ALIGNMENT) size_t staged; /* the number of the block, or SIZE_MAX */
    size_t windows[MOST_PIXELS + TL_INT8_MR];
    int32_t row_sums[MOST_PIXELS];
} thread_state;

typedef struct layer_job {
    tl_int8_plan plan;
    tl_int8_parts parts;
    tl_int8_staging staging;
    bool reads_in_place;
    tl_int8_epilogue epilogue;
    tl_epilogue activation;
    const tl_tensor *y;
    size_t height, width;              /* of the result */
    size_t rows, columns;              /* of a block */
    size_t down, across;               /* the blocks of an image */
    size_t parts_across, part_outputs; /* an item is a block and a part of the outputs */
    tl_thread_scratch scratch;
} layer_job;

/* The quotient, rounded up, and at least 1. */
static size_t shares(size_t whole, size_t share) {
    return tl_max_size(tl_divide_up(whole, tl_max_size(share, 1)), 1);
}

static void choose_blocks(const tl_context *ctx, layer_job *job) {
    const tl_int8_plan *plan = &job->plan;
    const tl_int8_staging *staging = &job->staging;
    const size_t images = (size_t)staging->x.count, total = images * job->height * job->width;
    const size_t mr = plan->is_depthwise ? TL_INT8_DEPTHWISE_MR : TL_INT8_MR;
    const size_t items = ctx->threads > 1 ? ctx->threads * ITEMS_PER_THREAD : 1;
    const size_t pixel_bytes =
        tl_size_product(staging->lines_per_row * staging->stride, staging->pixel_bytes);
    size_t pixels =
        (plan->is_depthwise ? DEPTHWISE_BYTES : GEMM_BYTES) / tl_max_size(pixel_bytes, 1);
    /* Threads divide the larger of the two operands. */
    if (plan->is_depthwise || total > plan->columns) {
        pixels = tl_min_size(pixels, shares(total, items));
    }
    pixels =
        tl_min_size(tl_max_size(pixels, plan->is_depthwise ? 2 * mr : LEAST_PIXELS), MOST_PIXELS);
    /* Neighbouring blocks both stage the overlap of their windows, which dilation makes wide. */
    const size_t overlap = (size_t)tl_window_reach(&staging->window, 1) / staging->stride;
    job->across = shares(job->width, tl_max_size(pixels, tl_min_size(overlap, MOST_PIXELS)));
    job->columns = tl_min_size(tl_round_up(shares(job->width, job->across), mr), job->width);
    job->across = shares(job->width, job->columns);
    job->down = shares(job->height, tl_max_size(pixels / job->width, 1));
    job->rows = shares(job->height, job->down);

    const size_t parts = plan->is_depthwise ? 1 : shares(items, images * job->down * job->across);
    job->part_outputs = tl_round_up(shares(plan->columns, parts), plan->gemm->nr);
    job->parts_across = shares(plan->columns, job->part_outputs);
}

static tl_int8_block block_at(const layer_job *job, size_t number) {
    const size_t row = number / job->across % job->down * job->rows;
    const size_t column = number % job->across * job->columns;
    return (tl_int8_block){number / job->across / job->down, row,
                           tl_min_size(job->rows, job->height - row), column,
                           tl_min_size(job->columns, job->width - column)};
}

/* Sums each row of A, as its product with a column of ones. */
static void sum_rows(const layer_job *job, tl_int8_args args, thread_state *state) {
    static const int32_t zeros[TL_ALIGNMENT / sizeof(int32_t)];
    args.n = 1;
    args.b = job->parts.ones;
    args.dtype = TL_I32;
    args.c = (char *)state->row_sums;
    args.c_row_stride = 1;
    args.epilogue = (tl_int8_epilogue){.offsets = zeros};
    job->plan.gemm->multiply(&args);
}

/* Completes `args`, and runs it. `pixel` is the block's first, and `column` is within the product.
 */
static void run_columns(const layer_job *job, tl_int8_args *args, const thread_state *state,
                        size_t pixel, size_t product, size_t column) {
    const tl_int8_plan *plan = &job->plan;
    const tl_int8_epilogue *whole = &job->epilogue;
    const size_t padded = product * plan->padded_columns + column;
    const size_t at = pixel * args->c_row_stride + product * plan->columns + column;
    args->b = job->parts.panels + padded * plan->column_bytes;
    args->c = job->y->data + at * tl_element_size(args->dtype);
    args->epilogue = (tl_int8_epilogue){
        .offsets = whole->offsets + padded,
        .row_sums = job->parts.ones != NULL ? state->row_sums : NULL,
        .zero_points = job->parts.zero_points + padded,
        .row_zero_points = whole->row_zero_points != NULL ? whole->row_zero_points + pixel : NULL,
        .column_sums = job->parts.sums + padded,
        .scales = whole->scales + padded,
        .row_scales = whole->row_scales != NULL ? whole->row_scales + pixel : NULL,
        .bias = whole->bias != NULL ? whole->bias + padded : NULL,
        .residual = whole->residual != NULL ? whole->residual + at : NULL,
        .rounding = whole->rounding};
    (plan->is_depthwise ? plan->gemm->depthwise : plan->gemm->multiply)(args);
    tl_activate(&job->activation, args->m, args->n, args->c, (int64_t)args->c_row_stride,
                sizeof(float));
}

static void run_item(const layer_job *job, size_t item, thread_state *state) {
    const tl_int8_plan *plan = &job->plan;
    const tl_int8_staging *staging = &job->staging;
    const size_t number = item / job->parts_across;
    const tl_int8_block block = block_at(job, number);
    const size_t pixel = (block.image * job->height + block.row) * job->width + block.column;
    if (state->staged != number) {
        state->staged = number;
        tl_int8_list_windows(staging, block, state->windows);
        if (!job->reads_in_place) {
            tl_int8_stage(staging, block, (char *)(state + 1));
        }
    }
    const char *a = job->reads_in_place ? staging->x.data + pixel * staging->pixel_bytes
                                        : (const char *)(state + 1);
    const size_t first = item % job->parts_across * job->part_outputs;
    const size_t end = tl_min_size(first + job->part_outputs, plan->columns);
    const size_t chunk =
        job->activation.activate != NULL && !plan->is_depthwise ? ACTIVATED_COLUMNS : end;
    for (size_t product = 0; product < plan->products; product++) {
        tl_int8_args args = {.m = block.rows * block.columns,
                             .a = a + product * (staging->pixel_bytes / plan->products),
                             .rows = state->windows,
                             .runs = staging->runs,
                             .run_count = plan->run_rows * plan->run_columns,
                             .steps = plan->steps,
                             .dtype = job->y->dtype,
                             .c_row_stride = plan->products * plan->columns};
        if (job->parts.ones != NULL) {
            sum_rows(job, args, state);
        }
        for (size_t column = first; column < end; column += chunk) {
            args.n = tl_min_size(chunk, end - column);
            run_columns(job, &args, state, pixel, product, column);
        }
    }
}

static void run_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const layer_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        run_item(job, item, tl_scratch_of(job->scratch, thread));
    }
}

/* Joins the layer's vectors with the quantisation of this input and result. */
static tl_status prepare_epilogue(tl_context *ctx, layer_job *job, bool has_bias,
                                  const tl_int8_call *call) {
    const tl_int8_parts *parts = &job->parts;
    const size_t columns = job->plan.products * job->plan.padded_columns;
    int32_t *offsets = tl_scratch(ctx, 3 * columns * sizeof(float));
    TL_TRY(tl_allocated(offsets));
    float *scales = (float *)(offsets + columns), *bias = scales + columns;
    const bool to_bytes = tl_element_size(call->output.dtype) == 1;
    const float input_scale = call->input.scale, output_scale = to_bytes ? call->output.scale : 1;
    const uint32_t zero_point =
        (uint32_t)(call->input.zero_point + tl_flip_of(call->input.dtype) - job->plan.gemm->flip);
    for (size_t i = 0; i < columns; i++) {
        offsets[i] =
            (int32_t)((uint32_t)parts->integer_bias[i] - zero_point * (uint32_t)parts->sums[i]);
        scales[i] = input_scale * parts->scales[i] / output_scale;
    }
    for (size_t i = 0; has_bias && i < columns; i++) {
        bias[i] = parts->float_bias[i] / output_scale;
    }
    const float low = call->low, high = call->high;
    job->epilogue.offsets = offsets;
    job->epilogue.row_zero_points = call->row_zero_points;
    job->epilogue.row_scales = call->row_scales;
    job->epilogue.scales = scales;
    job->epilogue.bias = has_bias ? bias : NULL;
    job->epilogue.rounding = to_bytes ? tl_rounding_to(call->output, low, high)
                                      : (tl_rounding){.low = low, .high = high};
    job->activation = tl_epilogue_for(ctx->isa, TL_F32, call->activation, call->slope);
    return TL_OK;
}

/* `y` is dense, with its channels innermost. */
static tl_status run(tl_context *ctx, const tl_int8_layer *layer, tl_int8_images x,
                     const tl_window *window, const int64_t sizes[2], const tl_int8_call *call,
                     const tl_tensor *y, tl_layout layout) {
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    layer_job job = {.plan = tl_int8_plan_for(layer->base.gemm, &layer->settings),
                     .y = y,
                     .height = (size_t)sizes[0],
                     .width = (size_t)sizes[1]};
    const tl_int8_plan *plan = &job.plan;
    job.parts = tl_int8_parts_of(layer, plan);
    const bool is_pointwise = memcmp(window, &pointwise, sizeof pointwise) == 0 &&
                              x.height == sizes[0] && x.width == sizes[1];
    if (is_pointwise) {
        x = (tl_int8_images){x.data, 1, 1, x.count * x.height * x.width, x.channels};
        job.height = 1;
        job.width = (size_t)x.width;
    }
    job.staging = tl_int8_staging_for(plan, x, call->input, window, is_pointwise);
    job.reads_in_place = is_pointwise && !plan->is_depthwise && job.staging.flip == 0 &&
                         plan->steps * sizeof(int32_t) == plan->run_terms &&
                         job.staging.pixel_bytes == x.channels;
    choose_blocks(ctx, &job);
    TL_TRY(
        tl_int8_prepare_staging(ctx, &job.staging, call->input.zero_point, job.rows, job.columns));
    TL_TRY(prepare_epilogue(ctx, &job, (layer->settings.flags & TL_INT8_FLOAT_BIAS) != 0, call));
    if (call->residual != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "residual", call->residual, y->shape, y->rank));
        const tl_tensor whole = tl_broadcast_to(call->residual, y->shape, y->rank);
        const tl_tensor *residual = &whole;
        TL_TRY(tl_convert_if_needed(ctx, &residual, TL_F32, layout));
        job.epilogue.residual = (const float *)(const void *)residual->data;
    }
    TL_TRY(tl_scratch_per_thread(
        ctx, tl_size_sum(sizeof(thread_state), job.reads_in_place ? 0 : job.staging.bytes),
        &job.scratch));
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        ((thread_state *)tl_scratch_of(job.scratch, thread))->staged = SIZE_MAX;
    }
    const size_t items = (size_t)x.count * job.down * job.across * job.parts_across;
    const double terms = (double)plan->column_bytes, count = (double)tl_count(y);
    ctx->flops += 2 * count * (double)layer->settings.inputs / (double)layer->settings.groups *
                  (double)(window->size[0] * window->size[1]);
    ctx->kernel = plan->is_depthwise ? "int8 depthwise" : "int8 GEMM";
    tl_parallel(ctx, items, count * (terms + 16) / 64 / (double)items, run_items, &job);
    return TL_OK;
}

static tl_status check_operands(tl_context *ctx, const tl_int8_layer *layer, const tl_tensor *x,
                                size_t channel_axis, const tl_int8_call *call) {
    TL_TRY(tl_check_dtype(ctx, "the input", x->dtype, TL_BYTES & TL_ONLY(call->input.dtype)));
    TL_REQUIRE(ctx, channel_axis < x->rank && x->shape[channel_axis] == layer->settings.inputs,
               TL_ERR_SHAPE, "the input is %s, but the weight takes %" PRId64 " %s",
               tl_shape_of(x).text, layer->settings.inputs,
               channel_axis + 1 < x->rank ? "channels" : "columns");
    return TL_OK;
}

tl_status tl_int8_convolve(tl_context *ctx, const tl_int8_layer *layer, const tl_tensor *x,
                           const tl_window *window, const int64_t sizes[2],
                           const tl_int8_call *call, tl_tensor **result) {
    const tl_int8_settings *settings = &layer->settings;
    TL_TRY(check_operands(ctx, layer, x, TL_C, call));
    TL_REQUIRE(ctx,
               window->size[0] == settings->size[0] && window->size[1] == settings->size[1] &&
                   (window->dilation[1] == 1 || window->size[1] == 1 ||
                    (settings->flags & TL_INT8_DILATED) != 0),
               TL_ERR_SHAPE, "the window is not that of the weight");
    TL_TRY(tl_int8_channels_last(ctx, &x));
    const int64_t shape[] = {x->shape[TL_N], settings->outputs, sizes[0], sizes[1]};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){call->output.dtype, shape, 4,
                                       .new_layout = TL_LAYOUT_CHANNELS_LAST,
                                       .work_layout = TL_LAYOUT_CHANNELS_LAST},
                     &y));
    const tl_int8_images images = {x->data, x->shape[TL_N], x->shape[TL_H], x->shape[TL_W],
                                   (size_t)settings->inputs};
    return run(ctx, layer, images, window, sizes, call, y, TL_LAYOUT_CHANNELS_LAST);
}

tl_status tl_int8_multiply(tl_context *ctx, const tl_int8_layer *layer, const tl_tensor *x,
                           const tl_int8_call *call, tl_tensor **result) {
    const tl_int8_settings *settings = &layer->settings;
    TL_TRY(check_operands(ctx, layer, x, x->rank - 1, call));
    TL_REQUIRE(ctx, settings->size[0] == 1 && settings->size[1] == 1, TL_ERR_SHAPE,
               "the weight is not a matrix");
    TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    tl_tensor like = *x, *y;
    like.shape[x->rank - 1] = settings->outputs;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){call->output.dtype, like.shape, like.rank,
                                       .new_layout = TL_LAYOUT_ROW_MAJOR,
                                       .work_layout = TL_LAYOUT_ROW_MAJOR},
                     &y));
    const int64_t rows = tl_shape_count(x->shape, x->rank - 1);
    return run(ctx, layer, (tl_int8_images){x->data, 1, 1, rows, (size_t)settings->inputs},
               &pointwise, (int64_t[]){1, rows}, call, y, TL_LAYOUT_ROW_MAJOR);
}
