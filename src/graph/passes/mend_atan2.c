/* ONNX has no atan2, so PyTorch exports `atan(y / x)` and corrects its quadrant. That gives NaN at
 * the origin, where atan2 gives 0. Whether an empty bin of a spectrum is the origin or noise
 * depends on how the transform rounds, so models that take its phase work elsewhere by luck. This
 * pass gives such a bin the phase 0, as if its real part had rounded up. Any other atan2 stays as
 * written. */
#include "graph/passes/match.h"

enum { MAX_MOVES = 8 };

/* The Fourier transform whose elements `value` has, or NULL. */
static const tl_graph_node *transform_of(const tl_graph_value *value) {
    const char *moves = "Gather Slice Split Squeeze Unsqueeze Transpose Reshape Identity";
    for (int i = 0; i < MAX_MOVES && value != NULL && tl_node_is_any(value->producer, moves); i++) {
        value = tl_node_input(value->producer, 0);
    }
    return tl_made_by(value, "STFT DFT");
}

/* Whether `value` compares `x` with zero so. */
static bool compares(const tl_graph_value *value, const char *type, const tl_graph_value *x) {
    const tl_graph_node *node = tl_made_by(value, type);
    return tl_operand_of(node, 0) == x && tl_equals(tl_operand_of(node, 1), 0);
}

/* Whether `value` is `angle` plus or minus pi. */
static bool is_half_turn(const tl_graph_value *value, const char *type,
                         const tl_graph_value *angle) {
    const tl_graph_node *node = tl_made_by(value, type);
    double pi;
    return tl_operand_of(node, 0) == angle && tl_is_number(tl_node_input(node, 1), &pi) &&
           tl_is_about(pi, 3.14159265358979, angle->dtype == TL_F16 ? TL_F16 : TL_F32);
}

tl_status tl_mend_atan2(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    const tl_graph_value *angle = tl_node_is(node, "Where") ? tl_node_input(node, 2) : NULL;
    tl_graph_node *ratio = tl_made_once_by(tl_operand_of(tl_made_by(angle, "Atan"), 0), "Div");
    const tl_graph_node *turned = tl_made_by(tl_node_input(node, 1), "Where");
    tl_graph_value *y = tl_operand_of(ratio, 0), *x = tl_operand_of(ratio, 1);
    if (angle == NULL || ratio == NULL || angle->use_count != 3 || transform_of(x) == NULL ||
        transform_of(x) != transform_of(y) || !compares(tl_node_input(node, 0), "Less", x) ||
        !compares(tl_operand_of(turned, 0), "Greater GreaterOrEqual", y) ||
        !is_half_turn(tl_node_input(turned, 1), "Add", angle) ||
        !is_half_turn(tl_node_input(turned, 2), "Sub", angle)) {
        return TL_OK;
    }
    const tl_dtype dtype = tl_node_input(tl_node_input(node, 0)->producer, 1)->dtype;
    tl_graph_value *zero, *one, *on_x, *on_y, *is_origin, *divisor;
    TL_TRY(tl_scalar_constant(ctx, sweep->module, dtype, 0, &zero));
    TL_TRY(tl_scalar_constant(ctx, sweep->module, dtype, 1, &one));
    TL_TRY(tl_insert_value(ctx, ratio, &(tl_node_spec){"Equal", TL_OPERANDS(x, zero)}, &on_x));
    TL_TRY(tl_insert_value(ctx, ratio, &(tl_node_spec){"Equal", TL_OPERANDS(y, zero)}, &on_y));
    TL_TRY(
        tl_insert_value(ctx, ratio, &(tl_node_spec){"And", TL_OPERANDS(on_x, on_y)}, &is_origin));
    TL_TRY(tl_insert_value(ctx, ratio, &(tl_node_spec){"Where", TL_OPERANDS(is_origin, one, x)},
                           &divisor));
    tl_graph_set_input(ratio, 1, divisor);
    return TL_OK;
}
