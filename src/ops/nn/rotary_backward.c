/* The gradients of RoPE. That of the input is the result's, rotated back. */
#include "ops/basic/backward.h"
#include "ops/scatter/index_backward.h"
#include "tenlane/attention.h"
#include "tenlane/elementwise.h"
#include "tenlane/index.h"
#include "tensor/view.h"

/* The positions are absent for tl_rotary. */
enum { X, COSINES, SINES, POSITIONS };

static tl_node_set rotary_saves(const tl_node *node) {
    return (tl_wants(node, X) ? TL_INPUT(COSINES) | TL_INPUT(SINES) : 0) |
           (tl_wants(node, COSINES) || tl_wants(node, SINES) ? TL_INPUT(X) : 0);
}

/* A table, or only its rows at the positions, since it may be far longer than the sequence. */
static tl_status look_up(tl_context *ctx, tl_node *node, size_t table, const tl_tensor **rows) {
    *rows = tl_input(node, table);
    if (tl_input(node, POSITIONS) != NULL) {
        tl_tensor **found = tl_intermediate(node);
        TL_TRY(tl_embedding(ctx, *rows, tl_input(node, POSITIONS), found));
        *rows = *found;
    }
    return TL_OK;
}

static tl_status rotate_back(tl_context *ctx, tl_node *node) {
    const tl_tensor *cosines, *sines;
    tl_tensor **negated = tl_intermediate(node);
    TL_TRY(look_up(ctx, node, COSINES, &cosines));
    TL_TRY(look_up(ctx, node, SINES, &sines));
    TL_TRY(tl_unary(ctx, TL_UNARY_NEGATE, sines, negated));
    return tl_rotary(ctx, tl_gradient(node, 0), cosines, *negated,
                     *(const tl_rotary_pairs *)tl_attributes(node), tl_input_gradient(node, X));
}

/* The first or the second feature of each pair. */
static tl_tensor features(const tl_node *node, const tl_tensor *x, bool second) {
    const tl_tensor *cosines = tl_input(node, COSINES);
    const int64_t count = cosines->shape[cosines->rank - 1];
    return *(const tl_rotary_pairs *)tl_attributes(node) == TL_ROTARY_HALVES
               ? tl_sliced(x, x->rank - 1, second ? count : 0, count, 1)
               : tl_sliced(x, x->rank - 1, second ? 1 : 0, count, 2);
}

/* A pair (a, b) becomes (a cos - b sin, b cos + a sin). With its gradient (g, h), the cosine's is
 * g a + h b, and the sine's is h a - g b. */
static tl_status gradient_of_each_pair(tl_context *ctx, tl_node *node, bool sine,
                                       tl_tensor **result) {
    const tl_tensor *x = tl_input(node, X), *gradient = tl_gradient(node, 0);
    const tl_tensor a = features(node, x, false), b = features(node, x, true);
    const tl_tensor of_a = features(node, gradient, sine), of_b = features(node, gradient, !sine);
    tl_tensor **term = tl_intermediate(node);
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, &of_a, &a, result));
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, &of_b, &b, term));
    return tl_binary(ctx, sine ? TL_BINARY_SUBTRACT : TL_BINARY_ADD, *result, *term, result);
}

static tl_status table_gradient(tl_context *ctx, tl_node *node, size_t input) {
    const tl_tensor *table = tl_input(node, input), *positions = tl_input(node, POSITIONS);
    tl_tensor **result = tl_input_gradient(node, input);
    if (positions == NULL) {
        return gradient_of_each_pair(ctx, node, input == SINES, result);
    }
    tl_tensor **rows = tl_intermediate(node);
    TL_TRY(gradient_of_each_pair(ctx, node, input == SINES, rows));
    TL_TRY(tl_tensor_zeros(ctx, table->dtype, table->shape, table->rank, result));
    const tl_tensor of_each_row = tl_broadcast_to(positions, (*rows)->shape, (*rows)->rank - 1);
    return tl_add_to_rows(ctx, node, *result, &of_each_row, *rows);
}

static tl_status rotary_backward(tl_context *ctx, tl_node *node) {
    for (size_t input = COSINES; input <= SINES; input++) {
        if (tl_wants(node, input)) {
            TL_TRY(table_gradient(ctx, node, input));
        }
    }
    return tl_wants(node, X) ? rotate_back(ctx, node) : TL_OK;
}

const tl_rule tl_rotary_rule = {rotary_backward, .saves = TL_INPUT(POSITIONS),
                                .also_saves = rotary_saves};
