/* Einsum. */
#include "ops/einsum/equation.h"
#include "runner/step.h"

static tl_status check_equation(tl_context *ctx, tl_step *step) {
    tl_equation equation;
    return tl_parse_equation(ctx, tl_attr_text(step, "equation", ""), tl_in_count(step), &equation);
}

static tl_status einsum(tl_context *ctx, tl_step *step) {
    const tl_tensor *const *operands;
    TL_TRY(tl_in_all(ctx, step, &operands));
    return tl_einsum(ctx, tl_attr_text(step, "equation", ""), operands, tl_in_count(step),
                     tl_out(step, 0));
}

const tl_operator tl_einsum_operators[] = {
    TL_OPERATOR("Einsum", einsum, 1, TL_MANY, .since = 12, .attributes = "equation:s!",
                .check = check_equation),
    {0},
};
