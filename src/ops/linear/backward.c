/* The gradients of linear layers. A prepared layer is frozen, so only its inputs have any. They
 * come from the weights that it holds, and take no account of its rounding of `x`. */
#include "ops/basic/backward.h"
#include "gemm/packed_backward.h"
#include "ops/linear/linear.h"
#include "ops/math/activation_backward.h"
#include "ops/math/matmul_backward.h"
#include "tenlane/elementwise.h"
#include "tenlane/reduce.h"
#include "tensor/view.h"

enum { X, WEIGHT, BIAS };
enum { RESIDUAL = 1 };
enum { KEPT_LAYER, KEPT_GATE, KEPT_UP };

static bool saves_result(const tl_linear_record *record) {
    return record->activation != TL_ACTIVATION_NONE && !tl_keeps_activation_input(record) &&
           record->matrices <= 1;
}

/* The gradient of the activation's input. `kept` is where the call kept what the derivative needs,
 * unless that is its result. With no activation it leaves `*result` as it is. */
static tl_status through_activation(tl_context *ctx, const tl_node *node, size_t kept,
                                    const tl_tensor *gradient, tl_tensor **result) {
    const tl_linear_record *record = tl_attributes(node);
    if (record->activation == TL_ACTIVATION_NONE) {
        return TL_OK;
    }
    return tl_activation_backward(ctx, record->activation, record->slope, gradient,
                                  saves_result(record) ? tl_output(node, 0) : tl_kept(node, kept),
                                  result);
}

static tl_status apply_first_step(tl_context *ctx, tl_node *node, tl_tensor **result) {
    return through_activation(ctx, node, 0, tl_gradient(node, 0), result);
}

static tl_status sum_rows(tl_context *ctx, const tl_tensor *x, tl_tensor **result) {
    const tl_axis_list rows = tl_list_axes(tl_axis_range(0, x->rank - 1));
    return tl_reduce(ctx, TL_REDUCE_SUM, x, rows.axes, rows.count, false, result);
}

static tl_tensor as_rows(const tl_tensor *x) {
    return x->rank == 1 ? tl_unsqueezed(x, 0) : *x;
}

static tl_status through_weight(tl_context *ctx, tl_node *node, const tl_tensor *gradient) {
    const tl_tensor *x = tl_input(node, X);
    tl_tensor **of_x = tl_input_gradient(node, X);
    TL_TRY(tl_result_new(ctx, x->dtype, x->shape, x->rank, of_x));
    return tl_linear_product(ctx, gradient, tl_input(node, WEIGHT), NULL, (tl_epilogue){0}, *of_x);
}

static tl_status apply_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *gradient = tl_gradient(node, 0);
    if (tl_wants(node, BIAS)) {
        TL_TRY(sum_rows(ctx, gradient, tl_input_gradient(node, BIAS)));
    }
    if (tl_wants(node, WEIGHT)) {
        const tl_tensor rows = as_rows(gradient), x = as_rows(tl_input(node, X));
        TL_TRY(tl_pass_product(ctx, node, WEIGHT, 1, &rows, &x));
    }
    if (!tl_wants(node, X)) {
        return TL_OK;
    }
    return TL_CALL(ctx, "linear_backward", through_weight(ctx, node, gradient));
}

static tl_node_set layer_saves(const tl_node *node) {
    return saves_result(tl_attributes(node)) ? TL_OUTPUT(0) : 0;
}

static tl_node_set apply_saves(const tl_node *node) {
    return layer_saves(node) | (tl_wants(node, X) ? TL_INPUT(WEIGHT) : 0) |
           (tl_wants(node, WEIGHT) ? TL_INPUT(X) : 0);
}

static tl_status activate(tl_context *ctx, const tl_node *node, size_t kept,
                          const tl_tensor *activated) {
    tl_activate_kept(ctx, ctx->isa, tl_attributes(node), tl_kept(node, kept), activated);
    return TL_OK;
}

static bool keeps_activation_input(const tl_node *node) {
    return tl_keeps_activation_input(tl_attributes(node));
}

static tl_status activate_again(tl_context *ctx, const tl_node *node, tl_tensor *y) {
    return TL_CALL(ctx, "activation", activate(ctx, node, 0, y));
}

const tl_rule tl_linear_apply_rule = {.backward = apply_backward,
                                      .first_step = apply_first_step,
                                      .also_saves = apply_saves,
                                      .can_recompute = keeps_activation_input,
                                      .recompute = activate_again};

/* Sets the gradient of `x` to `gradient` times the layer's first matrix, or adds its product with
 * the second. */
static tl_status through_matrix(tl_context *ctx, tl_node *node, size_t matrix,
                                const tl_tensor *gradient) {
    const tl_linear_record *record = tl_attributes(node);
    const tl_tensor *x = tl_input(node, X);
    const int64_t m = tl_shape_count(x->shape, x->rank - 1);
    const tl_packed_weight weight = {record->gemm, record->shape,
                                     tl_kept(node, KEPT_LAYER)->data + record->offsets[matrix],
                                     .rows = record->shape.n, .groups = 1};
    tl_repacker repacker;
    TL_TRY(tl_repacker_for_layer(ctx, &weight, false, &repacker));
    TL_TRY(tl_convert_if_needed(ctx, &gradient, x->dtype, TL_LAYOUT_ROW_MAJOR));
    tl_tensor **sum = tl_input_gradient(node, X);
    if (matrix == 0) {
        TL_TRY(tl_result_new(ctx, x->dtype, x->shape, x->rank, sum));
    }
    const tl_tensor a = tl_over(gradient->data, x->dtype, (int64_t[]){m, (int64_t)weight.rows}, 2);
    const tl_tensor c = tl_over((*sum)->data, x->dtype, (int64_t[]){m, x->shape[x->rank - 1]}, 2);
    tl_multiply_by_weight(ctx, &repacker, &a, &c, matrix != 0);
    return TL_OK;
}

static tl_status pass_through_matrix(tl_context *ctx, tl_node *node, size_t matrix,
                                     const tl_tensor *gradient) {
    return TL_CALL(ctx, "linear_backward", through_matrix(ctx, node, matrix, gradient));
}

/* One buffer holds the gradient of the activated gate, and then that of the up projection. */
static tl_status gated_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *gradient = tl_gradient(node, 0), *gate = tl_kept(node, KEPT_GATE);
    tl_tensor **buffer = tl_intermediate(node);
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, tl_kept(node, KEPT_UP), gradient, buffer));
    TL_TRY(through_activation(ctx, node, KEPT_GATE, *buffer, buffer));
    TL_TRY(pass_through_matrix(ctx, node, 0, *buffer));
    if (tl_keeps_activation_input(tl_attributes(node))) {
        TL_TRY(TL_CALL(ctx, "linear_backward", activate(ctx, node, KEPT_GATE, *buffer)));
        gate = *buffer;
    }
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, gate, gradient, buffer));
    return pass_through_matrix(ctx, node, 1, *buffer);
}

static tl_status layer_first_step(tl_context *ctx, tl_node *node, tl_tensor **result) {
    const tl_linear_record *record = tl_attributes(node);
    return record->matrices > 1
               ? TL_OK
               : through_activation(ctx, node, KEPT_GATE, tl_gradient(node, 0), result);
}

static tl_status layer_backward(tl_context *ctx, tl_node *node) {
    const tl_linear_record *record = tl_attributes(node);
    if (record->matrices > 1) {
        return gated_backward(ctx, node);
    }
    const tl_tensor *gradient = tl_gradient(node, 0);
    TL_TRY(tl_wants(node, X) ? pass_through_matrix(ctx, node, 0, gradient) : TL_OK);
    return tl_wants(node, RESIDUAL) ? tl_pass_gradient(ctx, node, RESIDUAL, gradient) : TL_OK;
}

const tl_rule tl_linear_forward_rule = {
    .backward = layer_backward, .first_step = layer_first_step, .also_saves = layer_saves};
