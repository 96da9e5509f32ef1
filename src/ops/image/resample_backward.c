/* The backward rules of resizing and of average pooling. Along each axis, an output of those is a
 * weighted sum of consecutive inputs, and the windows only move forwards. So an input's gradient is
 * a weighted sum of consecutive outputs' gradients: a resampling with the filter transposed. */
#include "ops/image/pooling_backward.h"
#include "ops/image/resample.h"
#include "ops/image/sampling.h"
#include "tape/rule.h"
#include "tensor/copy.h"

#include <string.h>

/* One axis of the forward operation, which takes `from` inputs to `to` outputs. */
typedef struct filter {
    tl_dtype dtype;
    size_t axis;
    int64_t from, to;
    const tl_taps *taps; /* of each output */
    /* Set if all the taps of an output have one weight, and then has that of each output. The taps'
     * own are not read. */
    char *weights;
} filter;

/* Sets `taps`, and perhaps `weights`. */
typedef tl_status filter_fn(tl_context *ctx, const void *attributes, filter *f);

/* Allocates a filter whose outputs each have one weight. */
static tl_status open_box_filter(tl_context *ctx, filter *f, tl_taps **taps) {
    *taps = tl_scratch(ctx, tl_size_product((size_t)f->to, sizeof **taps + sizeof(double)));
    TL_TRY(tl_allocated(*taps));
    f->taps = *taps;
    f->weights = (char *)(*taps + f->to);
    return TL_OK;
}

static tl_status average_filter(tl_context *ctx, const void *attributes, filter *f) {
    const tl_pooling *pooling = attributes;
    const tl_window *window = &pooling->window;
    tl_taps *taps;
    TL_TRY(open_box_filter(ctx, f, &taps));
    for (int64_t i = 0; i < f->to; i++) {
        const int64_t start = i * window->stride[f->axis] - window->before[f->axis];
        const int64_t first = tl_max_int(start, 0);
        const int64_t count = tl_min_int(start + window->size[f->axis], f->from) - first;
        const double divisor =
            pooling->counts_padding ? tl_padded_taps(window, f->axis, i, f->from) : (double)count;
        taps[i] = (tl_taps){(size_t)first, (size_t)count, NULL};
        tl_set_weight(f->dtype, f->weights, (size_t)i, 1 / divisor);
    }
    return TL_OK;
}

static tl_status adaptive_filter(tl_context *ctx, const void *attributes, filter *f) {
    (void)attributes;
    tl_taps *taps;
    TL_TRY(open_box_filter(ctx, f, &taps));
    for (int64_t i = 0; i < f->to; i++) {
        int64_t first;
        const size_t count = tl_adaptive_taps(i, f->to, f->from, &first);
        taps[i] = (tl_taps){(size_t)first, count, NULL};
        tl_set_weight(f->dtype, f->weights, (size_t)i, 1 / (double)count);
    }
    return TL_OK;
}

static tl_status resize_filter(tl_context *ctx, const void *attributes, filter *f) {
    const tl_resizing *resizing = attributes;
    const tl_sampling *sampling = f->axis == 0 ? &resizing->vertical : &resizing->horizontal;
    if (resizing->mode == TL_RESIZE_BILINEAR) {
        return tl_bilinear_taps(ctx, sampling, &f->taps);
    }
    tl_taps *taps;
    TL_TRY(open_box_filter(ctx, f, &taps));
    for (int64_t i = 0; i < f->to; i++) {
        taps[i] = (tl_taps){(size_t)tl_nearest_pixel(sampling, i, resizing->mode), 1, NULL};
        tl_set_weight(f->dtype, f->weights, (size_t)i, 1);
    }
    return TL_OK;
}

/* Gives each input the outputs whose windows hold it, with the weight that it has in each. */
static tl_status transpose(tl_context *ctx, const filter *f, const tl_taps **out) {
    const size_t from = (size_t)f->from, to = (size_t)f->to, size = tl_element_size(f->dtype);
    size_t weight_count = 0;
    for (size_t output = 0; f->weights == NULL && output < to; output++) {
        weight_count += f->taps[output].count;
    }
    tl_taps *taps =
        tl_scratch(ctx, tl_size_sum(tl_size_product(from, sizeof *taps), weight_count * size));
    TL_TRY(tl_allocated(taps));
    char *next = (char *)(taps + from);
    for (size_t input = 0, first = 0, end = 0; input < from; input++) {
        while (end < to && f->taps[end].first <= input) {
            end++;
        }
        while (first < end && f->taps[first].first + f->taps[first].count <= input) {
            first++;
        }
        taps[input] =
            (tl_taps){first, end - first, f->weights != NULL ? f->weights + first * size : next};
        for (size_t output = first; f->weights == NULL && output < end; output++, next += size) {
            const tl_taps *window = &f->taps[output];
            memcpy(next, (const char *)window->weights + (input - window->first) * size, size);
        }
    }
    *out = taps;
    return TL_OK;
}

/* `rank` counts the spatial axes. */
static tl_status spread_gradient(tl_context *ctx, const void *attributes, size_t rank,
                                 filter_fn *describe, const tl_tensor *x, const tl_tensor *given,
                                 tl_tensor **destination) {
    TL_TRY(tl_check_any_input(ctx, "gradient", given));
    const tl_tensor image = tl_as_image(x, rank), gradient = tl_as_image(given, rank);
    tl_tensor *result;
    TL_TRY(tl_image_result(ctx, x, rank, image.shape + TL_C, (tl_result_spec){0}, destination,
                           &result));
    const tl_tensor y = tl_as_image(result, rank);
    if (tl_count(given) == 0) {
        tl_fill_elements(ctx, 0, result);
        return TL_OK;
    }
    const tl_taps *taps[2];
    for (size_t axis = 0; axis < 2; axis++) {
        filter f = {x->dtype, axis, y.shape[TL_H + axis], .to = gradient.shape[TL_H + axis]};
        TL_TRY(describe(ctx, attributes, &f));
        TL_TRY(transpose(ctx, &f, &taps[axis]));
    }
    const bool is_nhwc = tl_has_layout(&y, TL_LAYOUT_CHANNELS_LAST);
    return tl_resample(ctx, &gradient, is_nhwc ? TL_LAYOUT_CHANNELS_LAST : TL_LAYOUT_ROW_MAJOR,
                       taps[0], taps[1], &y);
}

static tl_status spread(tl_context *ctx, tl_node *node, size_t rank, filter_fn *describe) {
    return spread_gradient(ctx, tl_attributes(node), rank, describe, tl_input(node, 0),
                           tl_gradient(node, 0), tl_input_gradient(node, 0));
}

tl_status tl_op_average_pool_backward(tl_context *ctx, const tl_pooling *pooling,
                                      const tl_tensor *x, const tl_tensor *gradient,
                                      tl_tensor **result) {
    return TL_NESTED(
        ctx, "average_pool_backward",
        spread_gradient(ctx, pooling, pooling->rank, average_filter, x, gradient, result));
}

static size_t pooling_rank(const tl_node *node) {
    return ((const tl_pooling *)tl_attributes(node))->rank;
}

static tl_status average_pool_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "average_pool_backward",
                   spread(ctx, node, pooling_rank(node), average_filter));
}

static tl_status adaptive_average_pool_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "adaptive_average_pool_backward",
                   spread(ctx, node, pooling_rank(node), adaptive_filter));
}

static tl_status resize_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "resize_backward", spread(ctx, node, 2, resize_filter));
}

const tl_rule tl_average_pool_rule = {.backward = average_pool_backward};
const tl_rule tl_adaptive_average_pool_rule = {.backward = adaptive_average_pool_backward};
const tl_rule tl_resize_rule = {.backward = resize_backward};
