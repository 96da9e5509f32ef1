/* tl_convolve_3d: its options and shapes. The rules along the depth are a 1-D convolution's. */
#include "core/options.h"
#include "ops/volume/slabs.h"
#include "tape/record.h"
#include "tenlane/volume.h"
#include "tensor/copy.h"

/* The settings of the `rank` spatial axes from `first`. */
static tl_status read_axes(tl_context *ctx, const tl_tensor *weight,
                           const tl_conv_3d_options *given, size_t first, size_t rank,
                           tl_conv_settings *settings) {
    tl_conv_options options = {.groups = given->groups, .flags = (uint32_t)given->flags};
    tl_tensor part = *weight;
    part.rank = 2 + rank;
    for (size_t i = 0; i < rank; i++) {
        part.shape[2 + i] = weight->shape[TL_DEPTH + first + i];
        options.stride[i] = given->stride[first + i];
        options.dilation[i] = given->dilation[first + i];
        options.padding_before[i] = given->padding_before[first + i];
        options.padding_after[i] = given->padding_after[first + i];
        options.output_padding[i] = given->output_padding[first + i];
    }
    return tl_conv_read_settings(ctx, &part, &options, settings);
}

static tl_status read_settings(tl_context *ctx, const tl_tensor *weight,
                               const tl_conv_3d_options *given, tl_conv_3d *conv,
                               tl_conv_settings *depth) {
    tl_conv_3d_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    TL_TRY(tl_check_flags(ctx, options.flags, TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD));
    TL_TRY(tl_check_rank(ctx, "weight", weight, TL_VOLUME_RANK, TL_VOLUME_RANK));
    TL_REQUIRE(ctx, tl_count(weight) != 0 && weight->shape[0] % tl_max_int(options.groups, 1) == 0,
               TL_ERR_SHAPE, "weight has shape %s, which does not make %" PRId64 " equal groups",
               tl_shape_of(weight).text, tl_max_int(options.groups, 1));
    TL_TRY(read_axes(ctx, weight, &options, 0, 1, depth));
    conv->stride = depth->window.stride[1];
    conv->dilation = depth->window.dilation[1];
    conv->before = depth->window.before[1];
    return read_axes(ctx, weight, &options, 1, 2, &conv->planar);
}

static tl_status result_shape(tl_context *ctx, const tl_conv_3d *conv,
                              const tl_conv_settings *depth, const tl_tensor *x,
                              const tl_tensor *weight, int64_t shape[TL_VOLUME_RANK]) {
    TL_TRY(tl_check_rank(ctx, "x", x, TL_VOLUME_RANK - 1, TL_VOLUME_RANK));
    tl_tensor line = tl_as_volume(x);
    TL_REQUIRE(ctx, line.shape[TL_C] == depth->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the weight takes %" PRId64 " channels", tl_shape_of(x).text,
               depth->inputs);
    const tl_tensor image = tl_selected(&line, TL_DEPTH, 0);
    line.rank = 3;
    int64_t sizes[3];
    TL_REQUIRE(ctx,
               tl_conv_output_sizes(ctx, &conv->planar, &image, "weight", shape + 2) == TL_OK &&
                   tl_conv_output_sizes(ctx, depth, &line, "weight", sizes) == TL_OK,
               TL_ERR_SHAPE, "x has shape %s, too small for the window %s and its padding",
               tl_shape_of(x).text, tl_shape_text(weight->shape + TL_DEPTH, 3).text);
    shape[TL_N] = line.shape[TL_N];
    shape[TL_C] = depth->outputs;
    shape[TL_DEPTH] = sizes[2];
    return TL_OK;
}

static tl_status convolve(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                          const tl_tensor *bias, const tl_conv_3d_options *options,
                          tl_conv_3d *conv, tl_tensor **result) {
    tl_conv_settings depth;
    int64_t shape[TL_VOLUME_RANK];
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32) | TL_ONLY(TL_F64)));
    TL_TRY(tl_check_matching(ctx, "weight", weight, x));
    TL_TRY(read_settings(ctx, weight, options, conv, &depth));
    if (bias != NULL) {
        TL_TRY(tl_check_matching(ctx, "bias", bias, x));
        TL_TRY(tl_check_shape(ctx, "bias", bias, &depth.outputs, 1));
    }
    TL_TRY(result_shape(ctx, conv, &depth, x, weight, shape));
    const bool is_new = result != NULL && *result == NULL;
    const tl_tensor volume = tl_as_volume(x);
    tl_tensor y, *buffer;
    TL_TRY(tl_volume_result(ctx, x, shape, tl_image_layout(&volume), result, &y));
    if (is_new) {
        return tl_convolve_volumes(ctx, conv, &volume, weight, bias, &y);
    }
    /* A later slab can fail, and must then leave the destination unwritten. */
    TL_TRY(tl_temporary(ctx, y.dtype, y.shape, y.rank, &buffer));
    tl_set_layout(buffer, tl_image_layout(&y));
    TL_TRY(tl_convolve_volumes(ctx, conv, &volume, weight, bias, buffer));
    tl_copy_elements(ctx, buffer, &y);
    return TL_OK;
}

tl_status tl_convolve_3d(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                         const tl_tensor *bias, const tl_conv_3d_options *options,
                         tl_tensor **result) {
    tl_conv_3d conv;
    return TL_RECORDED(ctx, "convolve_3d", convolve(ctx, x, weight, bias, options, &conv, result),
                       TL_RULE_CONVOLVE_3D, TL_INPUTS(x, weight, bias), TL_RESULTS(result),
                       TL_ATTRIBUTES(conv));
}
