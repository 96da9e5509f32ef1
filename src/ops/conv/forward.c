/* Running a convolution layer. */
#include "ops/conv/activation.h"
#include "ops/conv/run.h"
#include "tensor/view.h"

static tl_status forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                         const tl_tensor *residual, tl_tensor **result) {
    TL_REQUIRE_POINTER(ctx, layer);
    size_t rank = layer->settings.rank;
    int64_t sizes[3];
    tl_tensor *y;
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32)));
    if (residual != NULL) {
        TL_TRY(tl_check_matching(ctx, "residual", residual, x));
    }
    TL_TRY(tl_conv_output_sizes(ctx, &layer->settings, x, "layer", sizes));
    TL_TRY(tl_image_result(ctx, x, rank, sizes, (tl_result_spec){0}, result, &y));
    tl_tensor added;
    if (residual != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "residual", residual, y->shape, y->rank));
        added = tl_broadcast_to(residual, y->shape, y->rank);
        added = tl_as_image(&added, rank);
    }
    tl_conv_settings fused;
    tl_tensor *sums;
    TL_TRY(tl_split_activation(ctx, &layer->settings, y, &fused, &sums));
    if (tl_is_recording(ctx)) {
        TL_TRY(tl_keep(ctx, layer->base.packed));
    }
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    const tl_tensor input = tl_as_image(x, rank), output = tl_as_image(sums, rank);
    const tl_packed_conv packed = {
        &fused, tl_conv_plan_of(tl_layer_target(layer->base.isa), layer->base.gemm, &fused),
        layer->base.weights};
    TL_TRY(tl_conv_run(ctx, &packed, &input, &output, residual != NULL ? &added : NULL));
    tl_finish_activation(ctx, &layer->settings, sums, y);
    return TL_OK;
}

tl_status tl_conv_forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *residual, tl_tensor **result) {
    return TL_RECORDED(
        ctx, "conv_forward", forward(ctx, layer, x, residual, result), TL_RULE_CONV_FORWARD,
        TL_INPUTS(x, residual), TL_RESULTS(result),
        TL_ATTRIBUTES((tl_conv_record){layer->settings, layer->base.isa, layer->base.gemm,
                                       layer->base.weights - layer->base.packed->data}));
}
