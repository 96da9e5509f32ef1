/* The operators on a linear layer's weight: Linear, and Embedding for a table that is tied to it.
 */
#include "runner/fused/linear.h"

#include "gemm/name.h"
#include "ops/linear/blocks.h"
#include "ops/linear/linear.h"
#include "runner/fused/epilogue.h"
#include "runner/layers/compose.h"

typedef struct linear_state {
    tl_linear *layer; /* NULL if the weight is not packed */
    tl_fused_activation activation;
    bool is_matrix; /* as Gemm's input must be */
} linear_state;

static tl_status open_linear(tl_context *ctx, tl_step *step, void *memory) {
    linear_state *state = memory;
    const tl_tensor *weight = tl_in(step, TL_LINEAR_WEIGHT);
    state->is_matrix = tl_attr_int(step, "is_matrix", 0) != 0;
    TL_TRY(tl_read_activation(ctx, step, &state->activation));
    TL_REQUIRE(ctx, weight != NULL, TL_ERR_FORMAT, "the weight is not a constant");
    return weight->rank == 2 ? TL_OK : tl_linear_from_packed(ctx, weight, &state->layer);
}

static void close_linear(void *state) {
    tl_linear_destroy(((linear_state *)state)->layer);
}

/* tl_linear_forward, with this node's bias and activation. */
static tl_status multiply(tl_context *ctx, const tl_linear *layer, const tl_tensor *x,
                          const tl_tensor *bias, const tl_tensor *residual, const int64_t *shape,
                          tl_fused_activation activation, tl_tensor **result) {
    const tl_layer *base = (const tl_layer *)layer;
    const tl_gemm_config *gemm = base->gemm;
    tl_tensor *y, added;
    TL_TRY(tl_check_input(ctx, "x", x,
                          gemm->dtype == TL_F64 ? TL_ONLY(TL_F64) : TL_FLOATS & ~TL_ONLY(TL_F64)));
    if (residual != NULL) {
        TL_TRY(tl_check_matching(ctx, "the residual", residual, x));
        added = tl_broadcast_to(residual, shape, x->rank);
    }
    TL_TRY(tl_convert_if_needed(ctx, &bias, gemm->dtype, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, shape, .rank = x->rank}, &y));
    tl_linear_job job = {
        .gemm = gemm,
        .shape = tl_linear_shape(layer),
        .packed_b = base->weights,
        .epilogue = tl_epilogue_for(gemm->isa, gemm->dtype, activation.kind, activation.slope),
        .x = x,
        .y = y,
        .residual = residual != NULL ? &added : NULL};
    job.epilogue.bias = bias != NULL ? bias->data : NULL;
    ctx->flops = 2.0 * (double)tl_count(y) * (double)job.shape.k;
    ctx->kernel = tl_gemm_name(gemm);
    return tl_linear_run(ctx, &job);
}

static tl_status multiply_unpacked(tl_context *ctx, tl_step *step, tl_tensor **sums) {
    const tl_tensor rows =
        tl_linear_rows(tl_in(step, TL_LINEAR_WEIGHT), tl_attr_int(step, "output_axis", 0));
    const tl_tensor *bias = tl_in(step, TL_LINEAR_BIAS);
    tl_tensor flat;
    if (bias != NULL) {
        TL_LET(step, flat, tl_tensor_reshape, bias, TL_SHAPE(-1));
    }
    return tl_linear_apply(ctx, tl_in(step, TL_LINEAR_X), &rows, bias != NULL ? &flat : NULL, NULL,
                           sums);
}

static tl_status linear(tl_context *ctx, tl_step *step) {
    const linear_state *state = tl_state(step);
    const tl_tensor *x = tl_in(step, TL_LINEAR_X), *bias = tl_in(step, TL_LINEAR_BIAS);
    const tl_tensor *residual = tl_in(step, TL_LINEAR_RESIDUAL);
    TL_TRY(
        tl_check_rank(ctx, "x", x, state->is_matrix ? 2 : 1, state->is_matrix ? 2 : TL_MAX_RANK));
    tl_tensor **sums = tl_temp(step);
    if (state->layer == NULL) {
        TL_TRY(multiply_unpacked(ctx, step, sums));
        return tl_finish_layer(ctx, step, *sums, residual, state->activation);
    }
    const tl_gemm_shape sizes = tl_linear_shape(state->layer);
    TL_REQUIRE(ctx, x->shape[x->rank - 1] == (int64_t)sizes.k, TL_ERR_SHAPE,
               "x has shape %s, and the weight takes %zu inputs on the last axis",
               tl_shape_of(x).text, sizes.k);
    TL_REQUIRE(ctx, bias == NULL || tl_count(bias) == (int64_t)sizes.n, TL_ERR_SHAPE,
               "the bias does not have the %zu outputs of the weight", sizes.n);
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank - 1] = (int64_t)sizes.n;
    if (residual == NULL || tl_fits_within(residual, shape, x->rank)) {
        return TL_CALL(ctx, "linear_forward",
                       multiply(ctx, state->layer, x, bias, residual, shape, state->activation,
                                tl_out(step, 0)));
    }
    TL_TRY(
        TL_CALL(ctx, "linear_forward",
                multiply(ctx, state->layer, x, bias, NULL, shape, (tl_fused_activation){0}, sums)));
    return tl_finish_layer(ctx, step, *sums, residual, state->activation);
}

/* As Gather along axis 0, whose indices may count from the end. */
static tl_status embedding(tl_context *ctx, tl_step *step) {
    const linear_state *state = tl_state(step);
    const tl_tensor *given = tl_in(step, 0);
    TL_REQUIRE(ctx, state->layer != NULL, TL_ERR_FORMAT, "the table is not a packed layer");
    TL_TRY(tl_check_dtype(ctx, "indices", given->dtype, TL_INTEGERS));
    tl_tensor indices;
    TL_TRY(
        tl_temp_view(ctx, step, TL_I64, given->shape, given->rank, TL_LAYOUT_ROW_MAJOR, &indices));
    TL_TRY(tl_copy(ctx, given, &indices));
    const int64_t rows = (int64_t)tl_linear_shape(state->layer).n, count = tl_count(&indices);
    for (int64_t i = 0, *index = (int64_t *)indices.data; i < count; i++) {
        index[i] += index[i] < 0 && index[i] >= -rows ? rows : 0;
    }
    return tl_linear_embedding(ctx, state->layer, &indices, tl_attr_dtype(step, "to", TL_F32),
                               tl_out(step, 0));
}

#define ON_A_LAYER                                                           \
    .domain = TL_DOMAIN_TENLANE, .open = open_linear, .close = close_linear, \
    .state_size = sizeof(linear_state)

const tl_operator tl_linear_operators[] = {
    TL_OPERATOR("Linear", linear, 2, 4, ON_A_LAYER,
                .attributes = "output_axis:i is_matrix:i " TL_EPILOGUE_ATTRIBUTES),
    TL_OPERATOR("Embedding", embedding, 2, 2, ON_A_LAYER, .attributes = "to:d"),
    {0},
};
