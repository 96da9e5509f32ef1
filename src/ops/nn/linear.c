/* The prepared linear layer. Its weights are the packed matrix, and then the bias. */
#include "tenlane/linear.h"

#include "core/options.h"
#include "gemm/partition.h"
#include "ops/nn/layer.h"
#include "tensor/view.h"

#include <string.h>

typedef struct settings {
    uint64_t inputs, outputs;
    tl_dtype dtype;
    tl_activation activation;
    double slope;
} settings;

struct tl_linear {
    tl_layer base;
    settings is;
};

static size_t matrix_bytes(tl_isa isa, const settings *is) {
    return tl_packed_bytes(isa, is->dtype, is->outputs, is->inputs);
}

static tl_status measure(tl_context *ctx, const void *unchecked, size_t *bytes) {
    const settings *is = unchecked;
    TL_TRY(tl_check_dtype(ctx, "weight", is->dtype, TL_ONLY(TL_F32) | TL_ONLY(TL_F64)));
    TL_TRY(tl_check_activation(ctx, is->activation));
    TL_REQUIRE(ctx, is->inputs <= TL_MAX_LAYER_SIZE && is->outputs <= TL_MAX_LAYER_SIZE,
               TL_ERR_LIMIT, "a size of the weight is past the limit of %d", TL_MAX_LAYER_SIZE);
    *bytes = tl_size_sum(matrix_bytes(ctx->isa, is), is->outputs * tl_element_size(is->dtype));
    return TL_OK;
}

static const tl_layer_kind kind = {"linear", sizeof(tl_linear), sizeof(settings), measure};

static tl_status create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                        const tl_linear_options *options, tl_linear **out) {
    tl_linear_options own;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &own, negative_slope));
    TL_TRY(tl_check_flags(ctx, own.flags, TL_LINEAR_SLOPED));
    TL_TRY(tl_check_input(ctx, "weight", weight, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "weight", weight, 2, 2));
    settings is = {(uint64_t)weight->shape[1], (uint64_t)weight->shape[0],
                   tl_compute_dtype(weight->dtype), own.activation, own.negative_slope};
    TL_TRY(tl_resolve_slope(ctx, is.activation, own.flags & TL_LINEAR_SLOPED, &is.slope));
    TL_TRY(tl_take_vector(ctx, "bias", &bias, weight->shape[0], is.dtype));

    tl_layer *layer;
    TL_TRY(tl_layer_new(ctx, &kind, &is, out, &layer));
    TL_TRY(tl_convert_if_needed(ctx, &weight, is.dtype, TL_LAYOUT_ANY));
    tl_pack_weights(ctx, weight, 1, layer->weights);
    if (bias != NULL) {
        memcpy(layer->weights + matrix_bytes(ctx->isa, &is), bias->data, tl_bytes(bias));
    }
    return TL_OK;
}

/* Sees `x` as one matrix, if its strides allow that. */
static bool as_matrix(const tl_tensor *x, size_t rows, tl_tensor *matrix) {
    return tl_reshaped(x, (int64_t[]){(int64_t)rows, x->shape[x->rank - 1]}, 2, matrix);
}

/* The same with adjacent rows of `dtype`, by a copy if need be. */
static tl_status take_matrix(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, size_t rows,
                             tl_tensor *matrix) {
    if (x->dtype != dtype || !tl_has_layout(x, TL_LAYOUT_ADJACENT_ROWS) ||
        !as_matrix(x, rows, matrix)) {
        TL_TRY(tl_snapshot(ctx, &x, dtype, TL_LAYOUT_ROW_MAJOR));
        as_matrix(x, rows, matrix);
    }
    return TL_OK;
}

static tl_status forward(tl_context *ctx, const tl_linear *layer, const tl_tensor *x,
                         const tl_tensor *residual, tl_tensor **result) {
    TL_REQUIRE_POINTER(ctx, layer);
    const settings *is = &layer->is;
    TL_TRY(tl_check_input(ctx, "x", x,
                          is->dtype == TL_F64 ? TL_ONLY(TL_F64) : TL_FLOATS & ~TL_ONLY(TL_F64)));
    TL_REQUIRE(ctx, x->rank != 0 && (uint64_t)x->shape[x->rank - 1] == is->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRIu64 " inputs on the last axis",
               tl_shape_of(x).text, is->inputs);
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank - 1] = (int64_t)is->outputs;
    if (residual != NULL) {
        TL_TRY(tl_check_matching(ctx, "residual", residual, x));
        TL_TRY(tl_check_broadcasts_to(ctx, "residual", residual, shape, x->rank));
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){.dtype = x->dtype,
                                       .shape = shape,
                                       .rank = x->rank,
                                       .work_dtype = is->dtype,
                                       .work_layout = x->rank > 2 ? TL_LAYOUT_ROW_MAJOR
                                                                  : TL_LAYOUT_ADJACENT_ROWS},
                     &y));

    size_t rows = (size_t)tl_shape_count(shape, x->rank - 1);
    tl_tensor matrix;
    TL_TRY(take_matrix(ctx, x, is->dtype, rows, &matrix));
    tl_gemm_args product = {
        .m = rows,
        .n = is->outputs,
        .k = is->inputs,
        .a = matrix.data,
        .a_row_stride = matrix.strides[0],
        .a_column_stride = 1,
        .b = layer->base.weights,
        .packed = true,
        .c = y->data,
        .c_row_stride = y->rank == 2 ? y->strides[0] : (int64_t)is->outputs,
        .epilogue = tl_epilogue_for(layer->base.isa, is->dtype, is->activation, is->slope),
    };
    product.epilogue.bias = layer->base.weights + matrix_bytes(layer->base.isa, is);
    if (residual != NULL) {
        tl_tensor spread = tl_broadcast_to(residual, shape, x->rank);
        TL_TRY(take_matrix(ctx, &spread, is->dtype, rows, &matrix));
        product.epilogue.residual = matrix.data;
        product.epilogue.residual_row_stride = matrix.strides[0];
    }
    ctx->flops = 2.0 * (double)tl_count(y) * (double)is->inputs;
    tl_gemm_run_packed(ctx, layer->base.isa, is->dtype, &product);
    return TL_OK;
}

tl_status tl_linear_create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                           const tl_linear_options *options, tl_linear **out) {
    return TL_CALL_OUT(ctx, "linear_create", out, create(ctx, weight, bias, options, out));
}

tl_status tl_linear_forward(tl_context *ctx, const tl_linear *layer, const tl_tensor *x,
                            const tl_tensor *residual, tl_tensor **result) {
    return TL_CALL(ctx, "linear_forward", forward(ctx, layer, x, residual, result));
}

tl_status tl_linear_packed(tl_context *ctx, const tl_linear *layer, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "linear_packed", out,
                       tl_layer_packed(ctx, (const tl_layer *)layer, out));
}

tl_status tl_linear_from_packed(tl_context *ctx, const tl_tensor *packed, tl_linear **out) {
    return TL_CALL_OUT(ctx, "linear_from_packed", out,
                       tl_layer_from_packed(ctx, &kind, packed, out, NULL));
}

void tl_linear_destroy(tl_linear *layer) {
    tl_layer_destroy((tl_layer *)layer);
}
