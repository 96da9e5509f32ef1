/* The linear layer on plain tensors: matmul's GEMM, with the bias and the activation fused. */
#include "core/options.h"
#include "gemm/run.h"
#include "ops/linear/linear.h"
#include "tape/record.h"
#include "tensor/view.h"

#include <string.h>

static tl_status read_activation(tl_context *ctx, const tl_linear_options *given,
                                 tl_linear_record *record) {
    tl_linear_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, negative_slope));
    const uint32_t for_packing = TL_LINEAR_BF16_DOT | TL_LINEAR_INT16_INPUTS;
    TL_TRY(tl_check_flags(ctx, options.flags, TL_LINEAR_SLOPED | for_packing));
    TL_REQUIRE(ctx,
               options.quantization == TL_QUANTIZATION_NONE && options.blocks == 0 &&
                   (options.flags & for_packing) == 0,
               TL_ERR_ARGUMENT, "quantised weights and bf16 dot products need a prepared layer");
    TL_TRY(tl_check_activation(ctx, options.activation));
    *record = (tl_linear_record){options.activation, .slope = options.negative_slope};
    return tl_resolve_slope(ctx, record->activation, options.flags & TL_LINEAR_SLOPED,
                            &record->slope);
}

static tl_status check_operands(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                                const tl_tensor *bias) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "weight", weight, x));
    TL_TRY(tl_check_rank(ctx, "weight", weight, 2, 2));
    TL_REQUIRE(ctx, x->rank != 0 && x->shape[x->rank - 1] == weight->shape[1], TL_ERR_SHAPE,
               "x has shape %s, and a weight of shape %s takes %" PRId64 " inputs on the last axis",
               tl_shape_of(x).text, tl_shape_of(weight).text, weight->shape[1]);
    if (bias != NULL) {
        TL_TRY(tl_check_matching(ctx, "bias", bias, x));
        TL_TRY(tl_check_shape(ctx, "bias", bias, weight->shape, 1));
    }
    return TL_OK;
}

/* Views the rows of `x` as one matrix. Returns false if that needs a copy. */
static bool as_matrix(const tl_tensor *x, tl_tensor *matrix) {
    if (x->rank == 2) {
        *matrix = *x;
        return true;
    }
    const int64_t shape[] = {tl_shape_count(x->shape, x->rank - 1), x->shape[x->rank - 1]};
    return tl_reshaped(x, shape, 2, matrix);
}

/* For f16 and bf16, which are rounded once, after the activation. */
static tl_status narrow_product(tl_context *ctx, const tl_tensor *x, const tl_tensor *b,
                                const tl_tensor *bias, const tl_epilogue *activation,
                                const tl_tensor *y) {
    const tl_tensor a = x->rank == 1 ? tl_unsqueezed(x, 0) : *x;
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, a.shape, sizeof shape);
    shape[a.rank - 1] = b->shape[1];
    const tl_tensor c = tl_over(y->data, TL_F32, shape, a.rank);
    shape[a.rank - 2] = b->shape[0];
    const tl_narrow_output output = {
        y, bias, {1, 1}, tl_epilogue_has_work(activation) ? activation : NULL};
    return tl_gemm_run(ctx, a, tl_broadcast_to(b, shape, a.rank), c, &output);
}

tl_status tl_linear_product(tl_context *ctx, const tl_tensor *x, const tl_tensor *b,
                            const tl_tensor *bias, tl_epilogue epilogue, const tl_tensor *y) {
    tl_tensor a, c;
    if (!as_matrix(x, &a)) {
        TL_TRY(tl_snapshot(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
        as_matrix(x, &a);
    }
    as_matrix(y, &c);
    TL_TRY(tl_convert_if_needed(ctx, &bias, x->dtype, TL_LAYOUT_ROW_MAJOR));
    epilogue.bias = bias != NULL ? bias->data : NULL;
    return tl_gemm_run_fused(ctx, &a, b, &c, &(tl_gemm_fusion){.epilogue = epilogue});
}

static tl_status apply(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                       const tl_tensor *bias, const tl_linear_options *options,
                       tl_linear_record *record, tl_tensor **result) {
    TL_TRY(read_activation(ctx, options, record));
    TL_TRY(check_operands(ctx, x, weight, bias));
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank - 1] = weight->shape[0];
    tl_result_spec spec = {x->dtype, shape, .rank = x->rank};
    if (!tl_is_narrow(x->dtype)) {
        spec.work_layout = x->rank <= 2 ? TL_LAYOUT_ADJACENT_ROWS : TL_LAYOUT_ROW_MAJOR;
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));

    const tl_tensor b = tl_transposed(weight, 0, 1);
    const tl_epilogue activation =
        tl_epilogue_for(ctx->isa, x->dtype, record->activation, record->slope);
    if (tl_is_narrow(x->dtype)) {
        return narrow_product(ctx, x, &b, bias, &activation, y);
    }
    if (!tl_is_recording(ctx) || !tl_keeps_activation_input(record)) {
        return tl_linear_product(ctx, x, &b, bias, activation, y);
    }
    tl_tensor *sums;
    TL_TRY(tl_temporary(ctx, x->dtype, shape, x->rank, &sums));
    TL_TRY(tl_keep(ctx, sums));
    TL_TRY(tl_linear_product(ctx, x, &b, bias, (tl_epilogue){0}, sums));
    tl_activate_kept(ctx, ctx->isa, record, sums, y);
    return TL_OK;
}

tl_status tl_linear_apply(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                          const tl_tensor *bias, const tl_linear_options *options,
                          tl_tensor **result) {
    tl_linear_record record;
    return TL_RECORDED(ctx, "linear_apply", apply(ctx, x, weight, bias, options, &record, result),
                       TL_RULE_LINEAR_APPLY, TL_INPUTS(x, weight, bias), TL_RESULTS(result),
                       TL_ATTRIBUTES(record));
}
