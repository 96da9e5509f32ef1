/* The gradient of an einsum's operand is the einsum in which it and the result change places. */
#include "ops/einsum/contract.h"
#include "tape/rule.h"
#include "tensor/copy.h"

static tl_status operand_gradient(tl_context *ctx, tl_node *node, size_t index) {
    const tl_equation *equation = tl_attributes(node);
    const tl_tensor *x = tl_input(node, index), *gradient = tl_gradient(node, 0);
    tl_tensor *y;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(tl_result(ctx, tl_input_gradient(node, index),
                     &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    tl_term *terms = tl_scratch(ctx, equation->count * sizeof *terms);
    TL_TRY(tl_allocated(terms));
    for (size_t i = 0; i < equation->count; i++) {
        terms[i] = i == index ? tl_term_of(gradient, &equation->result)
                              : tl_term_of(tl_input(node, i), &equation->operands[i]);
    }
    const tl_term target = tl_term_of(y, &equation->operands[index]);
    if (tl_count(&target.view) != tl_count(y)) { /* it is a diagonal */
        tl_fill_elements(ctx, 0, y);
    }
    return tl_contract(ctx, terms, equation->count, &target);
}

static tl_status einsum_backward(tl_context *ctx, tl_node *node) {
    for (size_t i = 0; i < tl_input_count(node); i++) {
        if (tl_wants(node, i)) {
            TL_TRY(TL_CALL(ctx, "einsum_backward", operand_gradient(ctx, node, i)));
        }
    }
    return TL_OK;
}

/* An operand is needed for the gradient of each other one. */
static tl_node_set einsum_saves(const tl_node *node) {
    tl_node_set saved = 0;
    for (size_t i = 0; i < tl_input_count(node); i++) {
        if (tl_wants(node, i)) {
            saved |= TL_ALL_INPUTS & ~(i < TL_INPUT_BITS - 1 ? TL_INPUT(i) : 0);
        }
    }
    return saved;
}

const tl_rule tl_einsum_rule = {.backward = einsum_backward, .also_saves = einsum_saves};
