/* The gradient of pad. A replicated border is scattered back to the edge. */
#include "ops/basic/attributes.h"
#include "ops/basic/backward.h"
#include "tenlane/index.h"
#include "tensor/view.h"

/* Crops the padding of `axes` from `gradient`, and puts zeros where `x` was cropped. */
static tl_status unpad(tl_context *ctx, const tl_padding *padding, tl_axes axes, const tl_tensor *x,
                       const tl_tensor *gradient, tl_tensor **result) {
    int64_t amounts[2 * TL_MAX_RANK] = {0};
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (tl_has_axis(axes, axis)) {
            int64_t *pair = &amounts[2 * (x->rank - 1 - axis)];
            pair[0] = -padding->before[axis];
            pair[1] = x->shape[axis] - gradient->shape[axis] - pair[0];
        }
    }
    return tl_pad(ctx, TL_PAD_CONSTANT, gradient, amounts, 2 * x->rank, 0, result);
}

/* Adds the gradient of a reflected or replicated border to the elements that it repeats. */
static tl_status add_border(tl_context *ctx, tl_pad_part border, const tl_tensor *gradient,
                            tl_tensor *sum) {
    const tl_slicing source = border.source;
    if (source.count == 0) {
        return TL_OK;
    }
    const tl_tensor from = tl_sliced(gradient, source.axis, border.offset, source.count, 1);
    if (source.step != 0) {
        tl_tensor mirrored = tl_sliced(sum, source.axis, source.start, source.count, source.step);
        return tl_add_in_place(ctx, &mirrored, &from);
    }
    const tl_tensor edge = tl_over(&source.start, TL_I64, NULL, 0);
    const tl_tensor indices = tl_broadcast_to(&edge, from.shape, from.rank);
    return tl_scatter_add(ctx, sum, (int32_t)source.axis, &indices, &from, &sum);
}

/* Reflection and replication are undone an axis at a time, which takes care of the corners. */
static tl_status pad_backward(tl_context *ctx, tl_node *node) {
    const tl_padding *padding = tl_attributes(node);
    const tl_tensor *x = tl_input(node, 0), *gradient = tl_gradient(node, 0);
    if (padding->mode == TL_PAD_CONSTANT) {
        return unpad(ctx, padding, tl_axis_range(0, x->rank), x, gradient,
                     tl_input_gradient(node, 0));
    }
    for (size_t axis = 0; axis < x->rank; axis++) {
        const int64_t size = x->shape[axis], padded_size = gradient->shape[axis];
        if (padding->before[axis] == 0 && size == padded_size) {
            continue;
        }
        tl_tensor **sum = tl_intermediate(node);
        TL_TRY(unpad(ctx, padding, tl_only_axis(axis), x, gradient, sum));
        for (size_t part = TL_PAD_BEFORE; part <= TL_PAD_AFTER; part += TL_PAD_AFTER) {
            const tl_pad_part border = tl_part_of_padding(padding, axis, part, size, padded_size);
            TL_TRY(add_border(ctx, border, gradient, *sum));
        }
        gradient = *sum;
    }
    return tl_pass_gradient(ctx, node, 0, gradient);
}

const tl_rule tl_pad_rule = {.backward = pad_backward};
