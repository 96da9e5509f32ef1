/* Preparing a convolution layer: its settings, folding a batch norm, and packing each phase. */
#include "tenlane/conv.h"

#include "core/options.h"
#include "ops/conv/plan.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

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

static tl_status lay_out(tl_context *ctx, const void *unchecked, tl_layer_layout *layout) {
    const tl_conv_settings *settings = unchecked;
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
    layout->gemm = tl_conv_select_gemm(tl_cpu_of(ctx), settings);
    tl_conv_plan plan = tl_conv_plan_of(ctx->isa, layout->gemm, settings);
    layout->weight_bytes = tl_size_sum(
        plan.bias_bytes, tl_size_product(plan.phase_bytes, (size_t)(tl_phase_count(settings, 0) *
                                                                    tl_phase_count(settings, 1))));
    return TL_OK;
}

static const tl_layer_kind kind = {"convolution", sizeof(tl_conv), sizeof(tl_conv_settings),
                                   lay_out};

static tl_status read_settings(tl_context *ctx, const tl_tensor *weight,
                               const tl_conv_options *options, tl_conv_settings *settings) {
    static const int64_t ones[] = {1, 1};
    TL_TRY(tl_check_input(ctx, "weight", weight, TL_FLOATS));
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
    return tl_read_option_pair(ctx, "output_padding", options->output_padding, rank, 0, NULL,
                               settings->extra);
}

static tl_filters filters_of(tl_isa isa, const tl_conv_settings *settings,
                             const tl_tensor *weight) {
    tl_tensor image = tl_as_image(weight, settings->rank);
    int64_t grouped[] = {settings->groups, image.shape[0] / settings->groups, image.shape[1],
                         image.shape[2], image.shape[3]};
    tl_reshaped(&image, grouped, 5, &image);
    if (settings->flags & TL_CONV_TRANSPOSED) {
        image = tl_transposed(&image, TL_FILTER_OUTPUT, TL_FILTER_INPUT);
    }
    return (tl_filters){.isa = isa, .weight = image};
}

static double value_at(const tl_tensor *vector, int64_t index, double fallback) {
    return vector != NULL ? ((const double *)vector->data)[index] : fallback;
}

/* Writes the bias, and sets the scales of the filters, so that the convolution does the batch norm
 * too. */
static tl_status fold_norm(tl_context *ctx, tl_conv_options options, const tl_tensor *bias,
                           int64_t outputs, tl_filters *filters, float *folded_bias) {
    bool has_norm = options.norm_mean != NULL && options.norm_variance != NULL;
    TL_REQUIRE(ctx,
               has_norm || (!options.norm_mean && !options.norm_variance && !options.norm_weight &&
                            !options.norm_bias && options.norm_eps == 0),
               TL_ERR_ARGUMENT, "a batch norm needs both norm_mean and norm_variance");
    TL_REQUIRE(ctx, options.norm_eps >= 0, TL_ERR_ARGUMENT, "norm_eps must be positive");
    TL_TRY(tl_prepare_vector(ctx, "bias", &bias, outputs, TL_F64));
    TL_TRY(tl_prepare_vector(ctx, "norm_mean", &options.norm_mean, outputs, TL_F64));
    TL_TRY(tl_prepare_vector(ctx, "norm_variance", &options.norm_variance, outputs, TL_F64));
    TL_TRY(tl_prepare_vector(ctx, "norm_weight", &options.norm_weight, outputs, TL_F64));
    TL_TRY(tl_prepare_vector(ctx, "norm_bias", &options.norm_bias, outputs, TL_F64));
    double *scales = tl_scratch(ctx, (size_t)outputs * sizeof *scales);
    TL_TRY(tl_allocated(scales));
    filters->scales = has_norm ? scales : NULL;
    double eps = !has_norm ? 0 : options.norm_eps != 0 ? options.norm_eps : 1e-5;
    for (int64_t i = 0; i < outputs; i++) {
        double scale =
            value_at(options.norm_weight, i, 1) / sqrt(value_at(options.norm_variance, i, 1) + eps);
        folded_bias[i] =
            (float)((value_at(bias, i, 0) - value_at(options.norm_mean, i, 0)) * scale +
                    value_at(options.norm_bias, i, 0));
        scales[i] = scale;
    }
    return TL_OK;
}

/* Sets `settings->weights`. */
static tl_status classify_weights(tl_context *ctx, const tl_filters *filters,
                                  tl_conv_settings *settings) {
    const size_t length = tl_filter_length(filters);
    float *filter = tl_scratch(ctx, tl_size_product(length, sizeof(float)));
    TL_TRY(tl_allocated(filter));
    bool finite = true;
    for (size_t output = 0; finite && output < (size_t)settings->outputs; output++) {
        tl_read_filter(filters, output, filter, 1, (size_t)(settings->inputs / settings->groups));
        for (size_t i = 0; i < length; i++) {
            finite &= isfinite(filter[i]) != 0;
        }
    }
    tl_conv_shape largest = tl_phase_shape(ctx->isa, settings, (int64_t[]){0, 0});
    if (!finite) {
        settings->weights = TL_CONV_WEIGHTS_NOT_FINITE;
    } else if (tl_conv_method_for(settings, &largest) == &tl_conv_winograd &&
               !tl_winograd_suits_weights(&largest, filters, filter)) {
        settings->weights = TL_CONV_WEIGHTS_UNFIT_FOR_WINOGRAD;
    }
    return TL_OK;
}

static tl_status pack_phase(tl_context *ctx, const tl_layer *layer,
                            const tl_conv_settings *settings, const tl_conv_plan *plan,
                            tl_filters taps, const int64_t first[2]) {
    tl_conv_shape shape = tl_phase_shape(ctx->isa, settings, first);
    shape.gemm = settings->flags & TL_CONV_TRANSPOSED ? tl_phase_gemm(plan, shape) : layer->gemm;
    for (size_t axis = 0; (settings->flags & TL_CONV_TRANSPOSED) && axis < 2; axis++) {
        int64_t count = shape.window.size[axis];
        int64_t step = tl_tap_step(settings, axis);
        taps.weight = tl_sliced(&taps.weight, TL_FILTER_ROW + axis,
                                first[axis] + (count - 1) * step, count, -step);
    }
    return plan->method->pack(ctx, &shape, &taps, tl_phase_weights(layer, settings, plan, first));
}

static tl_status create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                        const tl_conv_options *given, tl_conv **out) {
    tl_conv_options options;
    tl_conv_settings settings;
    tl_layer *layer;
    tl_tensor *folded_bias;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, norm_eps));
    TL_TRY(read_settings(ctx, weight, &options, &settings));
    TL_TRY(lay_out(ctx, &settings, &(tl_layer_layout){0}));
    tl_filters filters = filters_of(ctx->isa, &settings, weight);
    TL_TRY(tl_temporary(ctx, TL_F32, &settings.outputs, 1, &folded_bias));
    TL_TRY(fold_norm(ctx, options, bias, settings.outputs, &filters, (float *)folded_bias->data));
    TL_TRY(classify_weights(ctx, &filters, &settings));
    TL_TRY(tl_layer_new(ctx, &kind, &settings, out, &layer));
    memcpy(layer->weights, folded_bias->data, tl_bytes(folded_bias));
    tl_conv_plan plan = tl_conv_plan_of(ctx->isa, layer->gemm, &settings);
    for (int64_t row = 0; row < tl_phase_count(&settings, 0); row++) {
        for (int64_t column = 0; column < tl_phase_count(&settings, 1); column++) {
            TL_TRY(pack_phase(ctx, layer, &settings, &plan, filters, (int64_t[]){row, column}));
        }
    }
    return TL_OK;
}

tl_status tl_conv_create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                         const tl_conv_options *options, tl_conv **out) {
    return TL_CALL_OUT(ctx, "conv_create", out, create(ctx, weight, bias, options, out));
}

tl_status tl_conv_packed(tl_context *ctx, const tl_conv *layer, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "conv_packed", out, tl_layer_packed(ctx, (const tl_layer *)layer, out));
}

tl_status tl_conv_from_packed(tl_context *ctx, const tl_tensor *packed, tl_conv **out) {
    return TL_CALL_OUT(ctx, "conv_from_packed", out,
                       tl_layer_from_packed(ctx, &kind, packed, out, NULL));
}

void tl_conv_destroy(tl_conv *layer) {
    tl_layer_destroy((tl_layer *)layer);
}
