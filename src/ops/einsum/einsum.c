/* tl_einsum: its operands and result. */
#include "ops/einsum/contract.h"
#include "tape/record.h"

static tl_status einsum(tl_context *ctx, const char *text, const tl_tensor *const *operands,
                        size_t count, tl_equation *equation, tl_tensor **result) {
    TL_TRY(tl_parse_equation(ctx, text, count, equation));
    TL_REQUIRE_POINTER(ctx, operands);
    TL_TRY(tl_check_input(ctx, "operands[0]", operands[0], TL_NUMBERS));
    for (size_t i = 1; i < count; i++) {
        TL_TRY(tl_check_matching(ctx, "a later operand", operands[i], operands[0]));
    }
    int64_t shape[TL_MAX_RANK] = {0};
    tl_tensor *y;
    TL_TRY(tl_fit_equation(ctx, equation, operands, shape));
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){operands[0]->dtype, shape, .rank = equation->result.count},
                     &y));
    tl_term *terms = tl_scratch(ctx, count * sizeof *terms);
    TL_TRY(tl_allocated(terms));
    for (size_t i = 0; i < count; i++) {
        terms[i] = tl_term_of(operands[i], &equation->operands[i]);
    }
    const tl_term target = tl_term_of(y, &equation->result);
    return tl_contract(ctx, terms, count, &target);
}

tl_status tl_einsum(tl_context *ctx, const char *equation, const tl_tensor *const *operands,
                    size_t count, tl_tensor **result) {
    tl_equation fitted;
    return TL_RECORDED(ctx, "einsum", einsum(ctx, equation, operands, count, &fitted, result),
                       TL_RULE_EINSUM, .inputs = operands, .input_count = count, TL_RESULTS(result),
                       TL_ATTRIBUTES(fitted));
}
