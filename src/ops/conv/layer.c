/* Preparing a convolution layer: folding a batch norm, judging the weights, and packing them. */
#include "tenlane/conv.h"

#include "core/options.h"
#include "ops/conv/plan.h"

#include <math.h>
#include <string.h>

static tl_status lay_out(tl_context *ctx, const void *unchecked, tl_layer_layout *layout) {
    const tl_conv_settings *settings = unchecked;
    TL_TRY(tl_conv_check_settings(ctx, settings));
    layout->gemm =
        tl_conv_select_gemm(tl_layer_target(ctx->isa), tl_cpu_of(ctx).features, settings);
    tl_conv_plan plan = tl_conv_plan_of(tl_layer_target(ctx->isa), layout->gemm, settings);
    layout->weight_bytes = tl_conv_weight_bytes(settings, &plan);
    return TL_OK;
}

static const tl_layer_kind kind = {"convolution", sizeof(tl_conv), sizeof(tl_conv_settings),
                                   lay_out};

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
    tl_conv_shape largest = tl_phase_shape(tl_layer_target(ctx->isa), settings, (int64_t[]){0, 0});
    if (!finite) {
        settings->weights = TL_CONV_WEIGHTS_NOT_FINITE;
    } else if (tl_conv_method_for(settings, &largest) == &tl_conv_winograd &&
               !tl_winograd_suits_weights(&largest, filters, filter)) {
        settings->weights = TL_CONV_WEIGHTS_UNFIT_FOR_WINOGRAD;
    }
    return TL_OK;
}

static tl_status create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                        const tl_conv_options *given, tl_conv **out) {
    tl_conv_options options;
    tl_conv_settings settings;
    tl_layer *layer;
    tl_tensor *folded_bias;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, norm_eps));
    TL_TRY(tl_check_input(ctx, "weight", weight, TL_FLOATS));
    TL_TRY(tl_conv_read_settings(ctx, weight, &options, &settings));
    tl_filters filters = {ctx->isa, TL_F32, .weight = tl_as_filters(&settings, weight)};
    TL_TRY(tl_temporary(ctx, TL_F32, &settings.outputs, 1, &folded_bias));
    TL_TRY(fold_norm(ctx, options, bias, settings.outputs, &filters, (float *)folded_bias->data));
    TL_TRY(classify_weights(ctx, &filters, &settings));
    TL_TRY(tl_layer_new(ctx, &kind, &settings, out, &layer));
    memcpy(layer->weights, folded_bias->data, tl_bytes(folded_bias));
    tl_conv_plan plan = tl_conv_plan_of(tl_layer_target(ctx->isa), layer->gemm, &settings);
    return tl_for_each_phase(ctx, &settings, &plan, &filters, layer->weights, plan.method->pack);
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
