/* What the operators of this folder share: reading lists of axes, and making operands and outputs.
 */
#ifndef TL_RUNNER_TENSORS_OPERANDS_H
#define TL_RUNNER_TENSORS_OPERANDS_H

#include "runner/step.h"
#include "tensor/axes.h"

typedef struct tl_axis_list {
    size_t count;
    size_t items[TL_MAX_RANK];
    tl_axes set;
} tl_axis_list;

/* Resolves distinct axes of a tensor of this rank. If none were given, they are the first
 * `default_count`. */
tl_status tl_read_axis_list(tl_context *ctx, tl_ints given, size_t rank, size_t default_count,
                            tl_axis_list *axes);

/* The attribute `axis`, as an axis of the first input. */
static inline tl_status tl_attr_axis(tl_context *ctx, const tl_step *step, int64_t fallback,
                                     size_t *axis) {
    return tl_axis_index(ctx, tl_attr_int(step, "axis", fallback), tl_in(step, 0)->rank, axis);
}

/* Fails unless the list called `name` has `count` elements. */
tl_status tl_check_length(tl_context *ctx, const char *name, tl_ints list, size_t count);

/* A view of rank 0 of an input that must have one element, and the dtype of the first input. */
tl_status tl_in_scalar(tl_context *ctx, const tl_step *step, size_t index, const char *name,
                       tl_tensor *scalar);

/* Sets `*scalar` to an intermediate of rank 0: `value`, cast. */
tl_status tl_temp_scalar(tl_context *ctx, tl_step *step, tl_dtype dtype, double value,
                         const tl_tensor **scalar);

/* Replaces `*x` by an intermediate of another shape, which is a view if it can be. */
tl_status tl_temp_reshape(tl_context *ctx, tl_step *step, const tl_tensor **x, const int64_t *shape,
                          size_t rank);

/* Sets an output, if it is wanted, to `view` in this dtype. */
tl_status tl_out_as(tl_context *ctx, tl_step *step, size_t index, const tl_tensor *view,
                    tl_dtype dtype);

/* The first output of an elementwise operator that keeps its inputs' dtype. It is one of them if
 * that may be overwritten, and the others broadcast to it. */
tl_tensor **tl_out_over_any(tl_step *step);

/* `x` with the order of `axis` reversed. */
static inline tl_tensor tl_reversed(const tl_tensor *x, size_t axis) {
    return tl_sliced(x, axis, x->shape[axis] - 1, x->shape[axis], -1);
}

#endif
