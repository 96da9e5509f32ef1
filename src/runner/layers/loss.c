/* NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss. */
#include "runner/layers/compose.h"

/* In the order of the attribute's alternatives. */
enum { MEAN, NONE, SUM };

/* Gives the targets with class 0 in place of each ignored one, and which those are. */
static tl_status read_targets(tl_context *ctx, tl_step *step, const tl_tensor *x,
                              tl_tensor *targets, tl_tensor *is_ignored) {
    const int64_t ignored = tl_attr_int(step, "ignore_index", 0), first = 0;
    const tl_tensor ignored_class = tl_over(&ignored, TL_I64, NULL, 0);
    const tl_tensor first_class = tl_over(&first, TL_I64, NULL, 0);
    const tl_tensor sample = tl_selected(x, 1, 0);
    TL_TRY(tl_check_dtype(ctx, "target", tl_in(step, 1)->dtype, TL_INTEGERS));
    TL_TRY(tl_check_shape(ctx, "target", tl_in(step, 1), sample.shape, sample.rank));
    TL_TRY(tl_in_as(ctx, step, 1, TL_I64, TL_LAYOUT_ANY, targets));
    if (tl_attr(step, "ignore_index") != NULL) {
        TL_LET(step, *is_ignored, tl_binary, TL_BINARY_EQUAL, targets, &ignored_class);
        TL_LET(step, *targets, tl_where, is_ignored, &first_class, targets);
    } else {
        TL_LET(step, *is_ignored, tl_tensor_full, TL_BOOL, sample.shape, sample.rank, false);
    }
    return TL_OK;
}

/* The element of `x`, `[N, C, ...]`, for each target, or zero for one that is ignored. */
static tl_status pick(tl_context *ctx, tl_step *step, const tl_tensor *x, const tl_tensor *targets,
                      const tl_tensor *is_ignored, tl_tensor *y) {
    const tl_tensor indices = tl_unsqueezed(targets, 1);
    TL_LET(step, *y, tl_gather, x, 1, &indices);
    *y = tl_selected(y, 1, 0);
    return tl_where(ctx, is_ignored, TL_REAL(*y, 0), y, &y);
}

static tl_status loss(tl_context *ctx, tl_step *step) {
    const tl_dtype dtype = tl_in(step, 0)->dtype;
    const uint32_t reduction = tl_attr_choice(step, "reduction");
    tl_tensor x, targets, is_ignored, losses, weights;
    TL_TRY(tl_check_floats(ctx, "the input", tl_in(step, 0), 2, TL_MAX_RANK));
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(dtype), TL_LAYOUT_ANY, &x));
    TL_REQUIRE(ctx, x.shape[1] > 0, TL_ERR_SHAPE, "the input has no classes");
    TL_TRY(read_targets(ctx, step, &x, &targets, &is_ignored));
    if (tl_code(step)) {
        TL_LET(step, x, tl_log_softmax, &x, 1);
        TL_TRY(tl_out_as(ctx, step, 1, &x, dtype));
    }
    if (tl_has_in(step, 2)) {
        TL_TRY(tl_check_shape(ctx, "weight", tl_in(step, 2), &x.shape[1], 1));
        TL_TRY(tl_in_as(ctx, step, 2, x.dtype, TL_LAYOUT_ANY, &weights));
    } else {
        TL_LET(step, weights, tl_tensor_full, x.dtype, &x.shape[1], 1, 1);
    }
    while (weights.rank + 1 < x.rank) {
        weights = tl_unsqueezed(&weights, 1);
    }
    const tl_tensor spread = tl_broadcast_to(&weights, x.shape, x.rank);
    TL_TRY(pick(ctx, step, &spread, &targets, &is_ignored, &weights));
    TL_TRY(pick(ctx, step, &x, &targets, &is_ignored, &losses));
    TL_TRY(tl_unary(ctx, TL_UNARY_NEGATE, &losses, TL_INTO(losses)));
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &losses, &weights));
    if (reduction != NONE) {
        TL_LET(step, losses, tl_reduce_all, TL_REDUCE_SUM, &losses);
    }
    if (reduction == MEAN) {
        TL_LET(step, weights, tl_reduce_all, TL_REDUCE_SUM, &weights);
        TL_TRY(tl_update(ctx, TL_BINARY_DIVIDE, &losses, &weights));
    }
    return tl_out_as(ctx, step, 0, &losses, dtype);
}

#define LOSS_ATTRIBUTES "ignore_index:i reduction:s=mean|none|sum"

const tl_operator tl_loss_operators[] = {
    TL_OPERATOR("NegativeLogLikelihoodLoss", loss, 2, 3, .since = 12,
                .attributes = LOSS_ATTRIBUTES),
    TL_OPERATOR("SoftmaxCrossEntropyLoss", loss, 2, 3, .outputs = 2, .since = 12, .code = true,
                .attributes = LOSS_ATTRIBUTES),
    {0},
};
