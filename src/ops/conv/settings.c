/* Reading and checking a convolution's settings, and the shapes that follow from them. */
#include "ops/conv/settings.h"

#include "core/options.h"
#include "ops/conv/filters.h"
#include "ops/nn/layer.h"
#include "tensor/view.h"

enum { MAX_TAPS = 1 << 24 };

static tl_status check_window(tl_context *ctx, const tl_conv_settings *settings) {
    const tl_window *window = &settings->window;
    int64_t unused[2];
    TL_TRY(tl_read_pair(ctx, "the window", window->size, 2, 1, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "stride", window->stride, 2, 1, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "dilation", window->dilation, 2, 1, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "padding_before", window->before, 2, 0, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "padding_after", settings->after, 2, 0, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "output_padding", settings->extra, 2, 0, NULL, unused));
    TL_REQUIRE(ctx, window->size[0] * window->size[1] <= MAX_TAPS, TL_ERR_LIMIT,
               "the window is past the limit of %d taps", MAX_TAPS);
    TL_REQUIRE(ctx,
               settings->rank == 2 ||
                   (settings->rank == 1 && window->size[0] == 1 &&
                    window->before[0] + settings->after[0] + settings->extra[0] == 0),
               TL_ERR_ARGUMENT, "a window has 1 or 2 axes");
    for (size_t axis = 0; axis < 2; axis++) {
        TL_REQUIRE(ctx, settings->extra[axis] == 0 || (settings->flags & TL_CONV_TRANSPOSED),
                   TL_ERR_ARGUMENT, "output_padding is for a transposed convolution");
        TL_REQUIRE(ctx,
                   settings->extra[axis] < window->stride[axis] ||
                       settings->extra[axis] < window->dilation[axis],
                   TL_ERR_ARGUMENT, "output_padding must be less than the stride or the dilation");
    }
    return TL_OK;
}

tl_status tl_conv_check_settings(tl_context *ctx, const tl_conv_settings *settings) {
    TL_TRY(tl_check_flags(ctx, settings->flags, TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD));
    TL_TRY(tl_check_activation(ctx, settings->activation));
    TL_TRY(check_window(ctx, settings));
    TL_REQUIRE(ctx, settings->weights <= TL_CONV_WEIGHTS_NOT_FINITE, TL_ERR_ARGUMENT,
               "unknown weights");
    TL_REQUIRE(ctx, settings->inputs <= TL_MAX_LAYER_SIZE && settings->outputs <= TL_MAX_LAYER_SIZE,
               TL_ERR_LIMIT, "the channels are past the limit of %d", TL_MAX_LAYER_SIZE);
    TL_REQUIRE(ctx,
               settings->inputs > 0 && settings->outputs > 0 && settings->groups > 0 &&
                   settings->inputs % settings->groups == 0 &&
                   settings->outputs % settings->groups == 0,
               TL_ERR_SHAPE,
               "%" PRId64 " inputs and %" PRId64 " outputs do not make %" PRId64 " equal groups",
               settings->inputs, settings->outputs, settings->groups);
    return TL_OK;
}

tl_status tl_conv_read_settings(tl_context *ctx, const tl_tensor *weight,
                                const tl_conv_options *options, tl_conv_settings *settings) {
    static const int64_t ones[] = {1, 1};
    TL_TRY(tl_check_rank(ctx, "weight", weight, 3, 4));
    TL_REQUIRE(ctx, tl_count(weight) != 0, TL_ERR_SHAPE, "weight is empty: %s",
               tl_shape_of(weight).text);
    size_t rank = weight->rank - 2;
    *settings = (tl_conv_settings){.groups = options->groups != 0 ? options->groups : 1,
                                   .slope = options->negative_slope,
                                   .activation = options->activation,
                                   .flags = options->flags & ~(uint32_t)TL_CONV_SLOPED,
                                   .rank = (uint32_t)rank};
    TL_TRY(tl_resolve_slope(ctx, settings->activation, options->flags & TL_CONV_SLOPED,
                            &settings->slope));
    TL_REQUIRE(ctx, settings->groups > 0, TL_ERR_ARGUMENT, "groups must be 1 or more");
    TL_REQUIRE(ctx, weight->shape[0] % settings->groups == 0, TL_ERR_SHAPE,
               "weight has shape %s, whose first axis does not split into %" PRId64 " groups",
               tl_shape_of(weight).text, settings->groups);
    bool transposed = settings->flags & TL_CONV_TRANSPOSED;
    settings->inputs = transposed ? weight->shape[0] : weight->shape[1] * settings->groups;
    settings->outputs = transposed ? weight->shape[1] * settings->groups : weight->shape[0];
    TL_TRY(
        tl_read_pair(ctx, "the window", weight->shape + 2, rank, 1, NULL, settings->window.size));
    TL_TRY(tl_read_option_pair(ctx, "stride", options->stride, rank, 1, ones,
                               settings->window.stride));
    TL_TRY(tl_read_option_pair(ctx, "dilation", options->dilation, rank, 1, ones,
                               settings->window.dilation));
    TL_TRY(tl_read_option_pair(ctx, "padding_before", options->padding_before, rank, 0, NULL,
                               settings->window.before));
    TL_TRY(tl_read_option_pair(ctx, "padding_after", options->padding_after, rank, 0, NULL,
                               settings->after));
    TL_TRY(tl_read_option_pair(ctx, "output_padding", options->output_padding, rank, 0, NULL,
                               settings->extra));
    return tl_conv_check_settings(ctx, settings);
}

tl_tensor tl_as_filters(const tl_conv_settings *settings, const tl_tensor *weight) {
    tl_tensor image = tl_as_image(weight, settings->rank);
    int64_t grouped[] = {settings->groups, image.shape[0] / settings->groups, image.shape[1],
                         image.shape[2], image.shape[3]};
    tl_reshaped(&image, grouped, 5, &image);
    if (settings->flags & TL_CONV_TRANSPOSED) {
        image = tl_transposed(&image, TL_FILTER_OUTPUT, TL_FILTER_INPUT);
    }
    return image;
}

tl_status tl_conv_output_sizes(tl_context *ctx, const tl_conv_settings *settings,
                               const tl_tensor *x, const char *taker, int64_t sizes[3]) {
    const tl_window *window = &settings->window;
    TL_TRY(tl_check_rank(ctx, "x", x, settings->rank + 1, settings->rank + 2));
    tl_tensor image = tl_as_image(x, settings->rank);
    TL_REQUIRE(ctx, image.shape[TL_C] == settings->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the %s takes %" PRId64 " channels", tl_shape_of(x).text, taker,
               settings->inputs);
    sizes[0] = settings->outputs;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t length = image.shape[TL_H + axis];
        int64_t spare =
            window->before[axis] + settings->after[axis] - tl_window_reach(window, axis);
        if (settings->flags & TL_CONV_TRANSPOSED) {
            size_t spread = tl_size_product((size_t)length, (size_t)window->stride[axis]);
            sizes[1 + axis] = (int64_t)tl_min_size(spread, (size_t)1 << 60) - window->stride[axis] -
                              spare + settings->extra[axis];
        } else {
            sizes[1 + axis] = length + spare < 0 ? 0 : (length + spare) / window->stride[axis] + 1;
        }
        TL_REQUIRE(ctx, length > 0 && sizes[1 + axis] > 0, TL_ERR_SHAPE,
                   "x has shape %s, too small for the window %s and its padding",
                   tl_shape_of(x).text,
                   tl_shape_text(window->size + 2 - settings->rank, settings->rank).text);
    }
    return TL_OK;
}
