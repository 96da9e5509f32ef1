/* The gradients of the elementwise operations. They have the result's shape, and the tape sums them
 * down to an operand that was broadcast. The last one overwrites the result's gradient if it can.
 */
#include "ops/math/activation_backward.h"
#include "ops/math/elementwise.h"
#include "tape/rule.h"
#include "tensor/view.h"

#include <math.h>

/* Lets an input's gradient take the place of the result's, unless a later input still needs that.
 */
static tl_status reuse_if_last(tl_context *ctx, tl_node *node, size_t input) {
    for (size_t later = input + 1; later < tl_input_count(node); later++) {
        if (tl_wants(node, later)) {
            return TL_OK;
        }
    }
    const tl_tensor *x = tl_input(node, input), *y = tl_output(node, 0);
    return tl_has_shape(x, y->shape, y->rank) ? tl_reuse_gradient(ctx, node, 0, input) : TL_OK;
}

/* Computes the gradient of one input. */
typedef tl_status partial_fn(tl_context *ctx, tl_node *node, size_t input);

static tl_status each_input(tl_context *ctx, tl_node *node, partial_fn *partial) {
    for (size_t input = 0; input < tl_input_count(node); input++) {
        if (tl_wants(node, input)) {
            TL_TRY(partial(ctx, node, input));
        }
    }
    return TL_OK;
}

/* Runs `job`, whose first input is the result's gradient. */
static tl_status derive(tl_context *ctx, tl_node *node, size_t input, tl_derivative_job job) {
    job.like = tl_output(node, 0);
    TL_TRY(reuse_if_last(ctx, node, input));
    return tl_map_derivative(ctx, &job, tl_input_gradient(node, input));
}

static tl_status negate_gradient(tl_context *ctx, tl_node *node, size_t input) {
    TL_TRY(reuse_if_last(ctx, node, input));
    return tl_unary(ctx, TL_UNARY_NEGATE, tl_gradient(node, 0), tl_input_gradient(node, input));
}

/* A step function has a gradient of zeros, as in PyTorch, which is not the same as having none. */
static tl_status zero_gradient(tl_context *ctx, tl_node *node, size_t input) {
    tl_tensor *sum;
    return tl_accumulator(ctx, node, input, &sum);
}

static tl_activation activation_of(tl_unary_op op) {
    return op == TL_UNARY_RELU    ? TL_ACTIVATION_RELU
           : op == TL_UNARY_RELU6 ? TL_ACTIVATION_RELU6
                                  : tl_unary_activation(op);
}

static tl_node_set activation_saves(tl_activation activation, double slope) {
    return tl_activation_saves_result(activation, slope) ? TL_OUTPUT(0) : TL_INPUT(0);
}

static const tl_tensor *one_of(const tl_node *node, tl_node_set saved) {
    return saved == TL_OUTPUT(0) ? tl_output(node, 0) : tl_input(node, 0);
}

static tl_status through_activation(tl_context *ctx, tl_node *node, tl_activation activation,
                                    double slope) {
    TL_TRY(reuse_if_last(ctx, node, 0));
    return tl_activation_backward(ctx, activation, slope, tl_gradient(node, 0),
                                  one_of(node, activation_saves(activation, slope)),
                                  tl_input_gradient(node, 0));
}

static tl_node_set unary_saves(const tl_node *node) {
    const tl_unary_op op = *(const tl_unary_op *)tl_attributes(node);
    if (activation_of(op) != TL_ACTIVATION_NONE) {
        return activation_saves(activation_of(op), 0);
    }
    if (op == TL_UNARY_NEGATE || (op >= TL_UNARY_SIGN && op <= TL_UNARY_ROUND)) {
        return 0;
    }
    return op >= TL_UNARY_RECIPROCAL && op <= TL_UNARY_EXP ? TL_OUTPUT(0) : TL_INPUT(0);
}

static tl_status unary_backward(tl_context *ctx, tl_node *node) {
    const tl_unary_op op = *(const tl_unary_op *)tl_attributes(node);
    if (activation_of(op) != TL_ACTIVATION_NONE) {
        return through_activation(ctx, node, activation_of(op), 0);
    }
    const tl_node_set saved = unary_saves(node);
    if (saved == 0) {
        return op == TL_UNARY_NEGATE ? negate_gradient(ctx, node, 0) : zero_gradient(ctx, node, 0);
    }
    const tl_tensor *gradient = tl_gradient(node, 0);
    return derive(ctx, node, 0,
                  (tl_derivative_job){"unary_backward", tl_derivatives(ctx, gradient)->unary[op],
                                      .element_cycles = op >= TL_UNARY_SIN ? 1.5 : 0.5,
                                      .inputs = {gradient, one_of(node, saved)}});
}

static bool unary_can_recompute(const tl_node *node) {
    return activation_of(*(const tl_unary_op *)tl_attributes(node)) != TL_ACTIVATION_NONE &&
           unary_saves(node) == TL_INPUT(0) && tl_holds_inputs(node);
}

static tl_status unary_again(tl_context *ctx, const tl_node *node, tl_tensor *y) {
    return tl_unary(ctx, *(const tl_unary_op *)tl_attributes(node), tl_input(node, 0), &y);
}

static tl_node_set leaky_relu_saves(const tl_node *node) {
    return activation_saves(TL_ACTIVATION_LEAKY_RELU, *(const double *)tl_attributes(node));
}

static tl_status leaky_relu_backward(tl_context *ctx, tl_node *node) {
    return through_activation(ctx, node, TL_ACTIVATION_LEAKY_RELU,
                              *(const double *)tl_attributes(node));
}

enum { A, B };

static tl_node_set binary_saves(const tl_node *node) {
    /* What the gradient of each operand reads. */
    static const tl_node_set saves[TL_BINARY_MAX + 1][2] = {
        [TL_BINARY_MULTIPLY] = {TL_INPUT(B), TL_INPUT(A)},
        [TL_BINARY_DIVIDE] = {TL_INPUT(B), TL_INPUT(B) | TL_OUTPUT(0)},
        [TL_BINARY_REMAINDER] = {0, TL_INPUT(A) | TL_INPUT(B)},
        [TL_BINARY_POWER] = {TL_INPUT(A) | TL_INPUT(B), TL_INPUT(A) | TL_OUTPUT(0)},
        [TL_BINARY_MIN] = {TL_INPUT(A) | TL_INPUT(B), TL_INPUT(A) | TL_INPUT(B)},
        [TL_BINARY_MAX] = {TL_INPUT(A) | TL_INPUT(B), TL_INPUT(A) | TL_INPUT(B)},
    };
    const tl_node_set *of_op = saves[*(const tl_binary_op *)tl_attributes(node)];
    return (tl_wants(node, A) ? of_op[A] : 0) | (tl_wants(node, B) ? of_op[B] : 0);
}

/* The result's gradient times `operand`, or divided by it. */
static tl_status scale_gradient(tl_context *ctx, tl_node *node, size_t input, tl_binary_op op,
                                const tl_tensor *operand) {
    TL_TRY(reuse_if_last(ctx, node, input));
    return tl_binary(ctx, op, tl_gradient(node, 0), operand, tl_input_gradient(node, input));
}

static tl_status modulus_gradient(tl_context *ctx, tl_node *node) {
    tl_tensor **slope = tl_intermediate(node);
    TL_TRY(tl_binary(ctx, TL_BINARY_FLOOR_DIVIDE, tl_input(node, A), tl_input(node, B), slope));
    TL_TRY(tl_unary(ctx, TL_UNARY_NEGATE, *slope, slope));
    return scale_gradient(ctx, node, B, TL_BINARY_MULTIPLY, *slope);
}

static tl_status derive_operand(tl_context *ctx, tl_node *node, size_t input, tl_map_kernel *kernel,
                                double cycles, const tl_tensor *first, const tl_tensor *second) {
    return derive(ctx, node, input,
                  (tl_derivative_job){"binary_backward", kernel, .element_cycles = cycles,
                                      .inputs = {tl_gradient(node, 0), first, second}});
}

static tl_status binary_partial(tl_context *ctx, tl_node *node, size_t input) {
    const tl_binary_op op = *(const tl_binary_op *)tl_attributes(node);
    const tl_tensor *own = tl_input(node, input), *other = tl_input(node, B - input);
    const tl_tensor *y = tl_output(node, 0);
    const tl_derivative_kernels *kernels = tl_derivatives(ctx, y);
    switch (op) {
    case TL_BINARY_MULTIPLY:
        return scale_gradient(ctx, node, input, op, other);
    case TL_BINARY_DIVIDE:
        return input == A ? scale_gradient(ctx, node, A, op, other)
                          : derive_operand(ctx, node, B, kernels->divisor, 0.6, y, own);
    case TL_BINARY_FLOOR_DIVIDE:
        return zero_gradient(ctx, node, input);
    case TL_BINARY_POWER:
        return input == A ? derive_operand(ctx, node, A, kernels->base, 8, own, other)
                          : derive_operand(ctx, node, B, kernels->exponent, 2, other, y);
    case TL_BINARY_MIN:
        return derive_operand(ctx, node, input, kernels->larger, 0.5, other, own);
    case TL_BINARY_MAX:
        return derive_operand(ctx, node, input, kernels->larger, 0.5, own, other);
    default:
        break;
    }
    if (input == A || op == TL_BINARY_ADD) {
        return tl_pass_gradient(ctx, node, input, tl_gradient(node, 0));
    }
    return op == TL_BINARY_SUBTRACT ? negate_gradient(ctx, node, B) : modulus_gradient(ctx, node);
}

static tl_status binary_backward(tl_context *ctx, tl_node *node) {
    return each_input(ctx, node, binary_partial);
}

enum { CONDITION, IF_TRUE };

static tl_status where_partial(tl_context *ctx, tl_node *node, size_t input) {
    const tl_tensor *gradient = tl_gradient(node, 0);
    const double zero_bits = 0;
    const tl_tensor zero = tl_over(&zero_bits, gradient->dtype, NULL, 0);
    TL_TRY(reuse_if_last(ctx, node, input));
    return tl_where(ctx, tl_input(node, CONDITION), input == IF_TRUE ? gradient : &zero,
                    input == IF_TRUE ? &zero : gradient, tl_input_gradient(node, input));
}

static tl_status where_backward(tl_context *ctx, tl_node *node) {
    return each_input(ctx, node, where_partial);
}

enum { CLAMPED, LOW, HIGH };

static tl_status clamp_partial(tl_context *ctx, tl_node *node, size_t input) {
    static const double limits[] = {-INFINITY, INFINITY};
    const tl_tensor lowest = tl_over(&limits[0], TL_F64, NULL, 0);
    const tl_tensor highest = tl_over(&limits[1], TL_F64, NULL, 0);
    const tl_tensor *gradient = tl_gradient(node, 0);
    const tl_tensor *low = tl_input(node, LOW), *high = tl_input(node, HIGH);
    const bool no_high = high == NULL;
    return derive(
        ctx, node, input,
        (tl_derivative_job){"clamp_backward", tl_derivatives(ctx, gradient)->clamp[input], &no_high,
                            .element_cycles = 0.6,
                            .inputs = {gradient, tl_input(node, CLAMPED),
                                       low != NULL ? low : &lowest, no_high ? &highest : high}});
}

static tl_status clamp_backward(tl_context *ctx, tl_node *node) {
    return each_input(ctx, node, clamp_partial);
}

const tl_rule tl_unary_rule = {unary_backward, .also_saves = unary_saves,
                               .can_recompute = unary_can_recompute, .recompute = unary_again};
const tl_rule tl_leaky_relu_rule = {leaky_relu_backward, .also_saves = leaky_relu_saves};
const tl_rule tl_binary_rule = {binary_backward, .also_saves = binary_saves};
const tl_rule tl_where_rule = {where_backward, .saves = TL_INPUT(CONDITION)};
const tl_rule tl_clamp_rule = {clamp_backward, .saves = TL_ALL_INPUTS};
