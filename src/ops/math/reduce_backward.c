/* The gradients of reductions, variance and the cumulative sum. */
#include "kernels/reduce/reduce.h"
#include "ops/basic/backward.h"
#include "ops/math/activation_backward.h"
#include "ops/math/reduce.h"
#include "tensor/rows.h"
#include "tensor/view.h"

/* A reduction's tensors. The result and its gradient have size 1 along the axes. */
typedef struct reduced {
    const tl_reduction *reduction;
    const tl_derivative_kernels *kernels;
    const tl_tensor *x;
    tl_tensor y, gradient;
} reduced;

static tl_tensor with_kept_axes(const tl_tensor *y, const tl_tensor *x, tl_axes axes) {
    tl_tensor kept = *y;
    for (size_t axis = 0; kept.rank < x->rank; axis++) {
        if (tl_has_axis(axes, axis)) {
            kept = tl_unsqueezed(&kept, axis);
        }
    }
    return kept;
}

static tl_status reduce_again(tl_context *ctx, const reduced *r, tl_reduce_op op,
                              const tl_tensor *x, tl_tensor **result) {
    const tl_axis_list list = tl_list_axes(r->reduction->axes);
    return tl_reduce(ctx, op, x, list.axes, list.count, true, result);
}

/* Runs a kernel whose result is shaped as `like`. */
static tl_status derive(tl_context *ctx, const tl_tensor *like, tl_derivative_job job,
                        tl_tensor **result) {
    job.name = "reduce_backward";
    job.element_cycles = 1;
    job.like = like;
    return tl_map_derivative(ctx, &job, result);
}

/* Every element of a row has the same gradient, so a broadcast view is enough. */
static tl_status spread(tl_context *ctx, tl_node *node, const tl_tensor *gradient) {
    const tl_tensor *x = tl_input(node, 0);
    const tl_tensor view = tl_broadcast_to(gradient, x->shape, x->rank);
    return tl_pass_gradient(ctx, node, 0, &view);
}

static tl_status mean_backward(tl_context *ctx, tl_node *node, const reduced *r) {
    const tl_quotient by_count = {.divisor = (double)tl_count_along(r->x, r->reduction->axes)};
    const tl_derivative_job divide = {.kernel =
                                          tl_reduce_kernels_for(ctx->isa, r->x->dtype)->divide,
                                      .parameters = &by_count,
                                      .inputs = {&r->gradient}};
    tl_tensor **share = tl_intermediate(node);
    TL_TRY(derive(ctx, &r->y, divide, share));
    return spread(ctx, node, *share);
}

/* The elements that tie for a minimum or a maximum share its gradient equally. */
static tl_status extreme_backward(tl_context *ctx, tl_node *node, const reduced *r) {
    tl_tensor **chosen = tl_input_gradient(node, 0), **share = tl_intermediate(node);
    const tl_derivative_job match = {.kernel = r->kernels->matches, .inputs = {r->x, &r->y}};
    TL_TRY(derive(ctx, r->x, match, chosen));
    TL_TRY(reduce_again(ctx, r, TL_REDUCE_SUM, *chosen, share));
    TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, &r->gradient, *share, share));
    return tl_binary(ctx, TL_BINARY_MULTIPLY, *chosen, *share, chosen);
}

static tl_status from_result(tl_context *ctx, tl_node *node, const reduced *r,
                             tl_map_kernel *kernel) {
    const tl_derivative_job job = {.kernel = kernel, .inputs = {&r->gradient, r->x, &r->y}};
    return derive(ctx, r->x, job, tl_input_gradient(node, 0));
}

static tl_status product_of_others(tl_context *ctx, const reduced *r, tl_tensor **result) {
    const tl_tensor *x = r->x;
    tl_tensor *others;
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(
        tl_result(ctx, result, &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &others));
    const tl_row_job job = {.kernel = r->kernels->product_of_others,
                            .element_cycles = 8,
                            .axes = r->reduction->axes,
                            .operands = {{others, x->dtype, TL_WRITE},
                                         {&r->gradient, x->dtype, TL_READ},
                                         {x, x->dtype, TL_READ}}};
    return tl_for_each_row(ctx, &job);
}

/* As in PyTorch, the product is divided by each element, unless the tensor has a zero. */
static tl_status product_backward(tl_context *ctx, tl_node *node, const reduced *r) {
    tl_tensor **has_no_zero = tl_intermediate(node);
    TL_TRY(tl_reduce_all(ctx, TL_REDUCE_ALL, r->x, has_no_zero));
    if (*(*has_no_zero)->data != 0) {
        return from_result(ctx, node, r, r->kernels->product);
    }
    return TL_CALL(ctx, "reduce_backward", product_of_others(ctx, r, tl_input_gradient(node, 0)));
}

/* The mean is subtracted twice, so that the rounding of a large one costs no precision. */
static tl_status variance_backward(tl_context *ctx, tl_node *node, const reduced *r,
                                   const tl_tensor *gradient) {
    const double count = (double)tl_count_along(r->x, r->reduction->axes);
    const double factor = 2 / (count - r->reduction->correction);
    tl_tensor **mean = tl_intermediate(node), **offsets = tl_input_gradient(node, 0);
    TL_TRY(reduce_again(ctx, r, TL_REDUCE_MEAN, r->x, mean));
    TL_TRY(tl_binary(ctx, TL_BINARY_SUBTRACT, r->x, *mean, offsets));
    TL_TRY(reduce_again(ctx, r, TL_REDUCE_MEAN, *offsets, mean));
    const tl_derivative_job job = {.kernel = r->kernels->variance,
                                   .parameters = &factor,
                                   .inputs = {gradient, *offsets, *mean}};
    return derive(ctx, r->x, job, offsets);
}

static tl_status deviation_backward(tl_context *ctx, tl_node *node, const reduced *r) {
    const tl_derivative_job job = {.kernel = r->kernels->deviation,
                                   .inputs = {&r->gradient, &r->y}};
    tl_tensor **of_variance = tl_intermediate(node);
    TL_TRY(derive(ctx, &r->y, job, of_variance));
    return variance_backward(ctx, node, r, *of_variance);
}

static tl_node_set reduce_saves(const tl_node *node) {
    const tl_reduce_op op = ((const tl_reduction *)tl_attributes(node))->op;
    if (op == TL_REDUCE_SUM || op == TL_REDUCE_MEAN) {
        return 0;
    }
    return TL_INPUT(0) | (op == TL_REDUCE_L1_NORM || op == TL_REDUCE_VARIANCE ? 0 : TL_OUTPUT(0));
}

static tl_status reduce_backward(tl_context *ctx, tl_node *node) {
    const tl_reduction *reduction = tl_attributes(node);
    const tl_tensor *x = tl_input(node, 0);
    const reduced r = {reduction, tl_derivatives(ctx, x), x,
                       with_kept_axes(tl_output(node, 0), x, reduction->axes),
                       with_kept_axes(tl_gradient(node, 0), x, reduction->axes)};
    switch (reduction->op) {
    case TL_REDUCE_SUM:
        return spread(ctx, node, &r.gradient);
    case TL_REDUCE_MEAN:
        return mean_backward(ctx, node, &r);
    case TL_REDUCE_PRODUCT:
        return product_backward(ctx, node, &r);
    case TL_REDUCE_MIN:
    case TL_REDUCE_MAX:
        return extreme_backward(ctx, node, &r);
    case TL_REDUCE_L1_NORM:
        return derive(ctx, x,
                      (tl_derivative_job){.kernel = r.kernels->unary[TL_UNARY_ABS],
                                          .inputs = {&r.gradient, x}},
                      tl_input_gradient(node, 0));
    case TL_REDUCE_L2_NORM:
        return from_result(ctx, node, &r, r.kernels->l2_norm);
    case TL_REDUCE_LOG_SUM_EXP:
        return from_result(ctx, node, &r, r.kernels->log_sum_exp);
    case TL_REDUCE_VARIANCE:
        return variance_backward(ctx, node, &r, &r.gradient);
    default:
        return deviation_backward(ctx, node, &r);
    }
}

static tl_tensor reversed(const tl_tensor *x, size_t axis) {
    return x->rank > 0 ? tl_sliced(x, axis, x->shape[axis] - 1, x->shape[axis], -1) : *x;
}

/* The cumulative sum from the other end. It goes straight into its place, through a reversed view.
 */
static tl_status cumulative_sum_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *x = tl_input(node, 0);
    const size_t axis = tl_recorded_axis(node, x->rank);
    tl_tensor **sums = tl_input_gradient(node, 0), *unused;
    const tl_result_spec spec = {x->dtype, x->shape, x->rank, .like = x};
    TL_TRY(TL_CALL(ctx, "cumulative_sum_backward", tl_result(ctx, sums, &spec, &unused)));
    const tl_tensor from = reversed(tl_gradient(node, 0), axis);
    tl_tensor to = reversed(*sums, axis);
    return tl_cumulative_sum(ctx, &from, (int32_t)axis, &(tl_tensor *){&to});
}

const tl_rule tl_reduce_rule = {reduce_backward, .also_saves = reduce_saves};
const tl_rule tl_cumulative_sum_rule = {.backward = cumulative_sum_backward};
