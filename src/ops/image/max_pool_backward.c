/* The backward rule of max pooling. It finds each window's maximum again, so the tape holds no
 * indices. Windows overlap, so a thread takes whole images, or some channels of one. */
#include "core/parallel.h"
#include "kernels/train/windows.h"
#include "ops/image/pooling_backward.h"
#include "tape/rule.h"
#include "tensor/copy.h"
#include "tensor/view.h"

/* An item's channels are a multiple of this, which is whole cache lines and register tiles. */
enum { CHANNEL_UNIT = 32 };

typedef struct routing_job {
    const tl_window_gradient_kernels *kernels;
    const tl_window *window;
    tl_tensor x, gradient, sums; /* all dense NHWC */
    size_t channels, slices;     /* of an item, and the items of an image */
} routing_job;

static char *sums_at(const routing_job *job, const void *in_x) {
    return job->sums.data + ((const char *)in_x - job->x.data);
}

static void route_span(const void *argument, const tl_span *span, const tl_span_place *place) {
    (void)place;
    const routing_job *job = argument;
    job->kernels->route_to_maximum(span, sums_at(job, span->x));
}

static tl_tensor slice_of(const routing_job *job, const tl_tensor *images, size_t item) {
    const size_t first = item % job->slices * job->channels;
    const tl_tensor image = tl_sliced(images, TL_N, (int64_t)(item / job->slices), 1, 1);
    return tl_sliced(&image, TL_C, (int64_t)first,
                     (int64_t)tl_min_size(job->channels, (size_t)image.shape[TL_C] - first), 1);
}

static void route_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const routing_job *job = argument;
    const size_t pixels = (size_t)(job->x.shape[TL_H] * job->x.shape[TL_W]);
    for (size_t item = begin; item < end; item++) {
        const tl_tensor x = slice_of(job, &job->x, item);
        const tl_tensor gradient = slice_of(job, &job->gradient, item);
        const size_t rows = job->slices == 1 ? 1 : pixels;
        job->kernels->copy_rows(rows, (size_t)tl_count(&x) / rows, NULL, 0, sums_at(job, x.data),
                                job->x.shape[TL_C]);
        tl_visit_spans(&x, &gradient, job->window, &(tl_span_walk){route_span, job, .terms = 1});
    }
}

static tl_status as_nhwc(tl_context *ctx, const tl_tensor *x, size_t rank, tl_tensor *image) {
    const tl_tensor view = tl_as_image(x, rank), *dense = &view;
    TL_TRY(tl_convert_if_needed(ctx, &dense, x->dtype, TL_LAYOUT_CHANNELS_LAST));
    *image = *dense;
    return TL_OK;
}

static tl_status route(tl_context *ctx, const tl_pooling *pooling, const tl_tensor *x,
                       const tl_tensor *gradient, tl_tensor **result) {
    routing_job job = {tl_window_gradient_kernels_for(ctx->isa, x->dtype),
                       .window = &pooling->window};
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(as_nhwc(ctx, x, pooling->rank, &job.x));
    TL_TRY(as_nhwc(ctx, gradient, pooling->rank, &job.gradient));
    const int64_t *shape = job.x.shape, *size = pooling->window.size;
    const int64_t taps = tl_min_int(size[0], shape[TL_H]) * tl_min_int(size[1], shape[TL_W]);
    TL_REQUIRE(ctx, taps <= UINT32_MAX, TL_ERR_LIMIT,
               "a window of %" PRId64 " pixels is past the limit of %" PRIu32, taps, UINT32_MAX);
    tl_tensor *y;
    TL_TRY(tl_image_result(ctx, x, pooling->rank, shape + TL_C, (tl_result_spec){0}, result, &y));
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    const tl_tensor destination = tl_as_image(y, pooling->rank);
    job.sums = destination;
    if (!tl_has_layout(&destination, TL_LAYOUT_CHANNELS_LAST)) {
        TL_TRY(tl_temporary(ctx, x->dtype, shape, 4, &y));
        tl_set_layout(y, TL_LAYOUT_CHANNELS_LAST);
        job.sums = *y;
    }
    const size_t images = (size_t)shape[TL_N], channels = (size_t)shape[TL_C];
    job.channels =
        tl_round_up(tl_divide_up(channels, tl_divide_up(ctx->threads, images)), CHANNEL_UNIT);
    job.slices = tl_divide_up(channels, job.channels);
    const double cycles = (double)tl_count(gradient) * (double)(taps + 3) / 2;
    tl_parallel(ctx, images * job.slices, cycles / (double)(images * job.slices), route_items,
                &job);
    if (job.sums.data != destination.data) {
        tl_copy_elements(ctx, &job.sums, &destination);
    }
    return TL_OK;
}

tl_status tl_op_max_pool_backward(tl_context *ctx, const tl_pooling *pooling, const tl_tensor *x,
                                  const tl_tensor *gradient, tl_tensor **result) {
    return TL_NESTED(ctx, "max_pool_backward", route(ctx, pooling, x, gradient, result));
}

static tl_status max_pool_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "max_pool_backward",
                   route(ctx, tl_attributes(node), tl_input(node, 0), tl_gradient(node, 0),
                         tl_input_gradient(node, 0)));
}

const tl_rule tl_max_pool_rule = {.backward = max_pool_backward, .saves = TL_INPUT(0)};
