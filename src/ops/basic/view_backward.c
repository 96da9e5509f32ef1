/* The gradients of views, and of copies that only change the dtype or the layout. */
#include "kernels/pointwise/elementwise.h"
#include "ops/basic/attributes.h"
#include "ops/basic/backward.h"
#include "tenlane/view.h"
#include "tensor/map.h"
#include "tensor/view.h"

/* The tape itself undoes a cast and a broadcast. */
static tl_status identity_backward(tl_context *ctx, tl_node *node) {
    return tl_pass_gradient(ctx, node, 0, tl_gradient(node, 0));
}

static tl_status reshape_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *x = tl_input(node, 0);
    return tl_tensor_reshape(ctx, tl_gradient(node, 0), x->shape, x->rank,
                             tl_input_gradient(node, 0));
}

static tl_status transpose_backward(tl_context *ctx, tl_node *node) {
    const int32_t *axes = tl_attributes(node);
    return tl_tensor_transpose(ctx, tl_gradient(node, 0), axes[0], axes[1],
                               tl_input_gradient(node, 0));
}

static tl_status permute_backward(tl_context *ctx, tl_node *node) {
    const int32_t *axes = tl_attributes(node), rank = (int32_t)tl_input(node, 0)->rank;
    int32_t inverse[TL_MAX_RANK] = {0};
    for (int32_t i = 0; i < rank; i++) {
        inverse[axes[i] < 0 ? axes[i] + rank : axes[i]] = i;
    }
    return tl_tensor_permute(ctx, tl_gradient(node, 0), inverse, (size_t)rank,
                             tl_input_gradient(node, 0));
}

static tl_status add_in_place(tl_context *ctx, const tl_tensor *sum, const tl_tensor *term) {
    const tl_dtype dtype = sum->dtype;
    const tl_map_job job = {
        .kernel = tl_binary_kernels_for(ctx->isa, dtype)->by_op[TL_BINARY_ADD].floats,
        .element_cycles = 0.3,
        .operand_count = 3,
        .operands = {{sum, dtype, TL_WRITE}, {sum, dtype, TL_READ}, {term, dtype, TL_READ}}};
    tl_map(ctx, &job);
    return TL_OK;
}

tl_status tl_add_in_place(tl_context *ctx, const tl_tensor *sum, const tl_tensor *term) {
    return TL_CALL(ctx, "add", add_in_place(ctx, sum, term));
}

/* A selection is a slice of one index that drops its axis. */
static tl_status slice_backward(tl_context *ctx, tl_node *node) {
    const tl_slicing *slice = tl_attributes(node);
    const tl_tensor *gradient = tl_gradient(node, 0);
    tl_tensor *sum;
    TL_TRY(tl_accumulator(ctx, node, 0, &sum));
    tl_tensor part = gradient->rank < sum->rank
                         ? tl_selected(sum, slice->axis, slice->start)
                         : tl_sliced(sum, slice->axis, slice->start, slice->count, slice->step);
    return tl_add_in_place(ctx, &part, gradient);
}

const tl_rule tl_identity_rule = {.backward = identity_backward};
const tl_rule tl_reshape_rule = {.backward = reshape_backward};
const tl_rule tl_transpose_rule = {.backward = transpose_backward};
const tl_rule tl_permute_rule = {.backward = permute_backward};
const tl_rule tl_slice_rule = {.backward = slice_backward};
