/* tl_grid_sample: its checks, and the choice between its two kernels. */
#include "ops/image/grid_sample.h"

#include "core/options.h"
#include "core/parallel.h"
#include "ops/image/window.h"
#include "tape/record.h"
#include "tensor/copy.h"

enum { ITEM_POINTS = 256, MIN_PIXEL_CHANNELS = 8 };

typedef struct grid_job {
    tl_grid_kernel *kernel;
    tl_grid_points image; /* all the points of the first one */
    size_t size, image_elements, item_points, items_per_image;
    size_t y_point; /* the stride between points */
} grid_job;

static void run_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const grid_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        tl_grid_points points = job->image;
        const size_t image = item / job->items_per_image, earlier = image * points.count;
        const size_t first = item % job->items_per_image * job->item_points;
        points.count = tl_min_size(job->item_points, points.count - first);
        points.grid = (const char *)points.grid + (earlier + first) * points.rank * job->size;
        points.x = (char *)points.x + image * job->image_elements * job->size;
        points.y =
            (char *)points.y + (earlier * points.channels + first * job->y_point) * job->size;
        job->kernel(&points);
    }
}

void tl_run_grid_kernel(tl_context *ctx, tl_grid_kernel *kernel, tl_grid_points settings,
                        const tl_tensor *x, const tl_tensor *grid, const tl_tensor *y,
                        size_t item_points) {
    settings.rank = x->rank - 2;
    for (size_t axis = 0; axis < settings.rank; axis++) {
        settings.sizes[axis] = x->shape[x->rank - 1 - axis];
    }
    settings.x_channel = tl_shape_count(x->shape + 2, settings.rank);
    settings.y_channel = tl_shape_count(y->shape + 2, settings.rank);
    settings.count = (size_t)settings.y_channel;
    settings.channels = (size_t)x->shape[TL_C];
    settings.grid = grid->data;
    settings.x = x->data;
    settings.y = y->data;
    const grid_job job = {kernel,
                          settings,
                          tl_element_size(x->dtype),
                          (size_t)settings.x_channel * settings.channels,
                          item_points,
                          tl_divide_up(settings.count, item_points),
                          tl_has_layout(y, TL_LAYOUT_ROW_MAJOR) ? 1 : settings.channels};
    const double cycles =
        (double)tl_min_size(item_points, settings.count) * (20 + (double)settings.channels);
    tl_parallel(ctx, (size_t)x->shape[TL_N] * job.items_per_image, cycles, run_items, &job);
}

/* Channels-last is faster with many channels. Few points do not repay transposing `x`. */
static tl_layout layout_for(const tl_tensor *x, const tl_tensor *y) {
    if (4 * tl_count(y) < tl_count(x)) {
        return tl_image_layout(x);
    }
    return x->shape[TL_C] >= MIN_PIXEL_CHANNELS ? TL_LAYOUT_CHANNELS_LAST : TL_LAYOUT_ROW_MAJOR;
}

static tl_status sample(tl_context *ctx, const tl_grid_sample_options *options, size_t slope,
                        const tl_tensor *x, const tl_tensor *grid, const tl_tensor *y) {
    const tl_dtype dtype = tl_compute_dtype(x->dtype);
    const tl_layout layout = layout_for(x, y);
    tl_tensor *buffer = NULL;
    TL_TRY(tl_convert_if_needed(ctx, &x, dtype, layout));
    TL_TRY(tl_convert_if_needed(ctx, &grid, dtype, TL_LAYOUT_ROW_MAJOR));
    if (y->dtype != dtype || !tl_has_layout(y, layout)) {
        TL_TRY(tl_temporary(ctx, dtype, y->shape, y->rank, &buffer));
        tl_set_layout(buffer, layout);
    }
    const tl_grid_kernels *kernels = tl_grid_kernels_for(ctx->isa, dtype);
    tl_run_grid_kernel(
        ctx, layout == TL_LAYOUT_ROW_MAJOR ? kernels->sample_planes : kernels->sample_pixels,
        (tl_grid_points){*options, .slope = slope}, x, grid, buffer != NULL ? buffer : y,
        ITEM_POINTS);
    if (buffer != NULL) {
        tl_copy_elements(ctx, buffer, y);
    }
    return TL_OK;
}

tl_status tl_sample_grid(tl_context *ctx, const tl_grid_sample_options *options, size_t slope,
                         const tl_tensor *x, const tl_tensor *grid, const tl_tensor *y) {
    return TL_NESTED(ctx, "sample", sample(ctx, options, slope, x, grid, y));
}

static tl_status check_shapes(tl_context *ctx, const tl_tensor *x, const tl_tensor *grid) {
    TL_TRY(tl_check_rank(ctx, "x", x, 3, 2 + TL_GRID_MAX_RANK));
    const size_t rank = x->rank - 2;
    TL_REQUIRE(ctx,
               grid->rank == x->rank && grid->shape[TL_N] == x->shape[TL_N] &&
                   grid->shape[rank + 1] == (int64_t)rank,
               TL_ERR_SHAPE,
               "grid has shape %s, but for x of %s it needs that rank and batch, and %zu "
               "coordinates on its last axis",
               tl_shape_of(grid).text, tl_shape_of(x).text, rank);
    const int64_t pixels = tl_shape_count(x->shape + 2, rank);
    TL_REQUIRE(ctx, pixels > 0, TL_ERR_SHAPE, "x has shape %s, with nothing to sample",
               tl_shape_of(x).text);
    for (size_t axis = 2; axis < x->rank; axis++) {
        TL_REQUIRE(ctx, x->shape[axis] <= TL_GRID_MAX_SIDE && pixels <= TL_GRID_MAX_PIXELS,
                   TL_ERR_LIMIT, "x has shape %s, past the limit of %d pixels a side or %d in all",
                   tl_shape_of(x).text, TL_GRID_MAX_SIDE, TL_GRID_MAX_PIXELS);
    }
    return TL_OK;
}

static tl_status grid_sample(tl_context *ctx, const tl_tensor *x, const tl_tensor *grid,
                             const tl_grid_sample_options *given, tl_grid_sample_options *options,
                             tl_tensor **result) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, flags));
    TL_TRY(tl_check_flags(ctx, options->flags, TL_GRID_ALIGN_CORNERS));
    TL_REQUIRE(ctx, options->mode <= TL_GRID_BICUBIC, TL_ERR_ARGUMENT, "there is no mode %" PRIu32,
               options->mode);
    TL_REQUIRE(ctx, options->padding_mode <= TL_GRID_PADDING_REFLECTION, TL_ERR_ARGUMENT,
               "there is no padding mode %" PRIu32, options->padding_mode);
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "grid", grid, x));
    TL_TRY(check_shapes(ctx, x, grid));
    tl_tensor shaped = *x, *y;
    for (size_t axis = 2; axis < x->rank; axis++) {
        shaped.shape[axis] = grid->shape[axis - 1];
    }
    const tl_result_spec spec = {x->dtype, shaped.shape, x->rank, .new_layout = tl_image_layout(x)};
    TL_TRY(tl_result(ctx, result, &spec, &y));
    return tl_count(y) == 0 ? TL_OK : tl_sample_grid(ctx, options, 0, x, grid, y);
}

tl_status tl_grid_sample(tl_context *ctx, const tl_tensor *x, const tl_tensor *grid,
                         const tl_grid_sample_options *options, tl_tensor **result) {
    tl_grid_sample_options record;
    return TL_RECORDED(ctx, "grid_sample", grid_sample(ctx, x, grid, options, &record, result),
                       TL_RULE_GRID_SAMPLE, TL_INPUTS(x, grid), TL_RESULTS(result),
                       TL_ATTRIBUTES(record));
}
