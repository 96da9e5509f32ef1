/* Running an elementwise backward kernel, such as an activation's. */
#include "ops/math/activation_backward.h"

#include "tensor/map.h"

static tl_status map_derivative(tl_context *ctx, const tl_derivative_job *job, tl_tensor **result) {
    const tl_tensor *like = job->like;
    tl_map_job map = {job->kernel, job->parameters, job->element_cycles, .operand_count = 1};
    for (size_t i = 0; i < TL_MAX_OPERANDS - 1 && job->inputs[i] != NULL; i++) {
        TL_TRY(tl_check_any_input(ctx, "a saved tensor", job->inputs[i]));
        map.operands[map.operand_count++] = (tl_map_operand){job->inputs[i], like->dtype, TL_READ};
    }
    const tl_result_spec spec = {like->dtype, like->shape, like->rank, like, .in_place = true};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    map.operands[0] = (tl_map_operand){y, like->dtype, TL_WRITE};
    tl_map(ctx, &map);
    return TL_OK;
}

tl_status tl_map_derivative(tl_context *ctx, const tl_derivative_job *job, tl_tensor **result) {
    return TL_CALL(ctx, job->name, map_derivative(ctx, job, result));
}

tl_status tl_activation_backward(tl_context *ctx, tl_activation activation, double negative_slope,
                                 const tl_tensor *gradient, const tl_tensor *saved,
                                 tl_tensor **result) {
    const bool needs_exp = activation >= TL_ACTIVATION_GELU && activation <= TL_ACTIVATION_SILU;
    const tl_derivative_job job = {
        "activation_backward", tl_derivatives(ctx, saved)->activation[activation],
        &negative_slope,       .element_cycles = needs_exp ? 2.5 : 0.4,
        .like = saved,         .inputs = {gradient, saved}};
    return tl_map_derivative(ctx, &job, result);
}
