/* tl_convolve: convolution on a plain weight and bias. */
#include "core/options.h"
#include "ops/conv/activation.h"
#include "ops/conv/transient.h"

static tl_status read_options(tl_context *ctx, const tl_conv_options *given,
                              tl_conv_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, norm_eps));
    TL_REQUIRE(ctx,
               !options->norm_mean && !options->norm_variance && !options->norm_weight &&
                   !options->norm_bias && options->norm_eps == 0,
               TL_ERR_ARGUMENT, "the options have a batch norm, which only a layer can fold");
    return TL_OK;
}

static tl_status convolve(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                          const tl_tensor *bias, const tl_conv_options *given,
                          tl_conv_settings *settings, tl_tensor **result) {
    tl_conv_options options;
    tl_conv_settings fused;
    int64_t sizes[3];
    tl_tensor *y, *sums;
    TL_TRY(read_options(ctx, given, &options));
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32) | TL_ONLY(TL_F64)));
    TL_TRY(tl_check_matching(ctx, "weight", weight, x));
    TL_TRY(tl_conv_read_settings(ctx, weight, &options, settings));
    if (bias != NULL) {
        TL_TRY(tl_check_matching(ctx, "bias", bias, x));
        TL_TRY(tl_check_shape(ctx, "bias", bias, &settings->outputs, 1));
    }
    TL_TRY(tl_conv_output_sizes(ctx, settings, x, "weight", sizes));
    TL_TRY(tl_image_result(ctx, x, settings->rank, sizes, (tl_result_spec){0}, result, &y));
    TL_TRY(tl_split_activation(ctx, settings, y, &fused, &sums));
    const tl_tensor input = tl_as_image(x, settings->rank),
                    output = tl_as_image(sums, settings->rank);
    TL_TRY(tl_convolve_images(ctx, fused, &input, weight, bias, &output));
    tl_finish_activation(ctx, settings, sums, y);
    return TL_OK;
}

tl_status tl_convolve(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                      const tl_tensor *bias, const tl_conv_options *options, tl_tensor **result) {
    tl_conv_settings settings;
    return TL_RECORDED(ctx, "convolve", convolve(ctx, x, weight, bias, options, &settings, result),
                       TL_RULE_CONVOLVE, TL_INPUTS(x, weight, bias), TL_RESULTS(result),
                       TL_ATTRIBUTES(settings));
}
