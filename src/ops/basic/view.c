/* The public views: check the arguments, then make a handle. */
#include "tenlane/view.h"

#include "ops/basic/attributes.h"
#include "tape/record.h"
#include "tensor/axes.h"
#include "tensor/result.h"
#include "tensor/view.h"

static tl_status alias(tl_context *ctx, const tl_tensor *x, bool read_only, tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_result_view(ctx, x, out));
    (*out)->read_only |= read_only;
    return TL_OK;
}

static tl_status detach(tl_context *ctx, const tl_tensor *x, tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, x);
    TL_TRY(tl_check_lease(ctx, "x", x));
    return tl_result_view(ctx, x, out);
}

/* Describes a tensor of `shape`, inferring a size of -1 from the element count of `x`. */
static tl_status complete_shape(tl_context *ctx, const tl_tensor *x, const int64_t *shape,
                                size_t rank, tl_tensor *target) {
    TL_TRY(tl_check_shape_argument(ctx, shape, rank));
    int64_t sizes[TL_MAX_RANK] = {0};
    size_t unknown = rank;
    for (size_t axis = 0; axis < rank; axis++) {
        TL_REQUIRE(ctx, shape[axis] != -1 || unknown == rank, TL_ERR_SHAPE,
                   "more than one size is -1: %s", tl_shape_text(shape, rank).text);
        unknown = shape[axis] == -1 ? axis : unknown;
        sizes[axis] = shape[axis] == -1 ? 1 : shape[axis];
    }
    TL_TRY(tl_describe(ctx, x->dtype, sizes, rank, target));
    int64_t known = tl_count(target);
    if (unknown != rank) {
        TL_REQUIRE(ctx, known != 0, TL_ERR_SHAPE, "-1 could be any size in %s",
                   tl_shape_text(shape, rank).text);
        target->shape[unknown] = tl_count(x) / known;
    }
    TL_REQUIRE(ctx, tl_count(target) == tl_count(x), TL_ERR_SHAPE,
               "the %" PRId64 " elements of %s do not fit %s", tl_count(x), tl_shape_of(x).text,
               tl_shape_text(shape, rank).text);
    return TL_OK;
}

static tl_status reshape(tl_context *ctx, const tl_tensor *x, const int64_t *shape, size_t rank,
                         bool may_copy, tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    tl_tensor target;
    TL_TRY(complete_shape(ctx, x, shape, rank, &target));
    tl_tensor view;
    if (tl_reshaped(x, target.shape, rank, &view)) {
        return tl_result_view(ctx, &view, out);
    }
    TL_REQUIRE(ctx, may_copy, TL_ERR_SHAPE,
               "shape %s with strides %s cannot be seen as %s without a copy: use reshape",
               tl_shape_of(x).text, tl_shape_text(x->strides, x->rank).text,
               tl_shape_of(&target).text);
    TL_TRY(tl_duplicate(ctx, x, x->dtype, TL_LAYOUT_ROW_MAJOR, out));
    tl_reshaped(*out, target.shape, rank, *out);
    TL_TRY(tl_confirm_result(ctx, out));
    return tl_note_result(ctx, TL_ROLE_RESULT, out);
}

static tl_status transpose(tl_context *ctx, const tl_tensor *x, int32_t axis_a, int32_t axis_b,
                           tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    size_t a;
    size_t b;
    TL_TRY(tl_resolve_axis(ctx, x->rank, axis_a, &a));
    TL_TRY(tl_resolve_axis(ctx, x->rank, axis_b, &b));
    tl_tensor view = tl_transposed(x, a, b);
    return tl_result_view(ctx, &view, out);
}

static tl_status permute(tl_context *ctx, const tl_tensor *x, const int32_t *axes,
                         size_t axis_count, tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_REQUIRE(ctx, axis_count == x->rank, TL_ERR_SHAPE, "%zu axes were given for shape %s",
               axis_count, tl_shape_of(x).text);
    tl_axes all;
    TL_TRY(tl_resolve_axes(ctx, x->rank, axes, axis_count, &all));
    tl_tensor view = *x;
    for (size_t i = 0; i < axis_count; i++) {
        size_t axis;
        TL_TRY(tl_resolve_axis(ctx, x->rank, axes[i], &axis));
        view.shape[i] = x->shape[axis];
        view.strides[i] = x->strides[axis];
    }
    return tl_result_view(ctx, &view, out);
}

static tl_status resolve_non_scalar_axis(tl_context *ctx, const tl_tensor *x, int32_t axis,
                                         size_t *resolved) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    return tl_resolve_axis(ctx, x->rank, axis, resolved);
}

static int64_t clamp_bound(int64_t bound, int64_t size) {
    return tl_clamp_int(bound < 0 ? bound + size : bound, 0, size);
}

static tl_status slice(tl_context *ctx, const tl_tensor *x, int32_t axis, int64_t start,
                       int64_t stop, int64_t step, tl_slicing *taken, tl_tensor **out) {
    size_t along;
    TL_TRY(resolve_non_scalar_axis(ctx, x, axis, &along));
    TL_REQUIRE(ctx, step > 0, TL_ERR_ARGUMENT, "step is %" PRId64 ", and must be positive", step);
    start = clamp_bound(start, x->shape[along]);
    stop = clamp_bound(stop, x->shape[along]);
    int64_t count = stop > start ? (stop - start - 1) / step + 1 : 0;
    *taken = (tl_slicing){along, start, count, step};
    tl_tensor view = tl_sliced(x, along, start, count, step);
    return tl_result_view(ctx, &view, out);
}

static tl_status select_index(tl_context *ctx, const tl_tensor *x, int32_t axis, int64_t index,
                              tl_slicing *taken, tl_tensor **out) {
    size_t along;
    TL_TRY(resolve_non_scalar_axis(ctx, x, axis, &along));
    int64_t size = x->shape[along];
    TL_REQUIRE(ctx, index >= -size && index < size, TL_ERR_INDEX,
               "index %" PRId64 " is out of range for axis %zu of %s", index, along,
               tl_shape_of(x).text);
    *taken = (tl_slicing){along, index < 0 ? index + size : index, 1, 1};
    tl_tensor view = tl_selected(x, along, taken->start);
    return tl_result_view(ctx, &view, out);
}

static tl_status squeeze(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    size_t along;
    TL_TRY(tl_resolve_axis(ctx, x->rank, axis, &along));
    tl_tensor view = x->rank != 0 && x->shape[along] == 1 ? tl_selected(x, along, 0) : *x;
    return tl_result_view(ctx, &view, out);
}

static tl_status unsqueeze(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    size_t along;
    TL_TRY(tl_check_shape_argument(ctx, x->shape, x->rank + 1));
    TL_TRY(tl_resolve_axis(ctx, x->rank + 1, axis, &along));
    tl_tensor view = tl_unsqueezed(x, along);
    return tl_result_view(ctx, &view, out);
}

static tl_status broadcast(tl_context *ctx, const tl_tensor *x, const int64_t *shape, size_t rank,
                           tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_shape_argument(ctx, shape, rank));
    int64_t sizes[TL_MAX_RANK] = {0};
    for (size_t axis = 0; axis < rank; axis++) {
        size_t back = rank - axis;
        sizes[axis] = shape[axis] == -1 && back <= x->rank ? x->shape[x->rank - back] : shape[axis];
    }
    tl_tensor target;
    TL_TRY(tl_describe(ctx, x->dtype, sizes, rank, &target));
    TL_TRY(tl_check_broadcasts_to(ctx, "x", x, sizes, rank));
    tl_tensor view = tl_broadcast_to(x, sizes, rank);
    return tl_result_view(ctx, &view, out);
}

tl_status tl_tensor_alias(tl_context *ctx, const tl_tensor *x, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "alias", out, alias(ctx, x, false, out), TL_RULE_IDENTITY,
                           TL_INPUTS(x));
}

tl_status tl_tensor_read_only(tl_context *ctx, const tl_tensor *x, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "read_only", out, alias(ctx, x, true, out), TL_RULE_IDENTITY,
                           TL_INPUTS(x));
}

tl_status tl_tensor_detach(tl_context *ctx, const tl_tensor *x, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "detach", out, detach(ctx, x, out));
}

tl_status tl_tensor_view(tl_context *ctx, const tl_tensor *x, const int64_t *shape, size_t rank,
                         tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "view", out, reshape(ctx, x, shape, rank, false, out),
                           TL_RULE_RESHAPE, TL_INPUTS(x));
}

tl_status tl_tensor_reshape(tl_context *ctx, const tl_tensor *x, const int64_t *shape, size_t rank,
                            tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "reshape", out, reshape(ctx, x, shape, rank, true, out),
                           TL_RULE_RESHAPE, TL_INPUTS(x));
}

tl_status tl_tensor_transpose(tl_context *ctx, const tl_tensor *x, int32_t axis_a, int32_t axis_b,
                              tl_tensor **out) {
    const int32_t axes[] = {axis_a, axis_b};
    return TL_RECORDED_OUT(ctx, "transpose", out, transpose(ctx, x, axis_a, axis_b, out),
                           TL_RULE_TRANSPOSE, TL_INPUTS(x), TL_ATTRIBUTES(axes));
}

tl_status tl_tensor_permute(tl_context *ctx, const tl_tensor *x, const int32_t *axes,
                            size_t axis_count, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "permute", out, permute(ctx, x, axes, axis_count, out),
                           TL_RULE_PERMUTE, TL_INPUTS(x), .attributes = axes,
                           .attribute_bytes = axis_count * sizeof *axes);
}

tl_status tl_tensor_slice(tl_context *ctx, const tl_tensor *x, int32_t axis, int64_t start,
                          int64_t stop, int64_t step, tl_tensor **out) {
    tl_slicing taken;
    return TL_RECORDED_OUT(ctx, "slice", out, slice(ctx, x, axis, start, stop, step, &taken, out),
                           TL_RULE_SLICE, TL_INPUTS(x), TL_ATTRIBUTES(taken));
}

tl_status tl_tensor_select(tl_context *ctx, const tl_tensor *x, int32_t axis, int64_t index,
                           tl_tensor **out) {
    tl_slicing taken;
    return TL_RECORDED_OUT(ctx, "select", out, select_index(ctx, x, axis, index, &taken, out),
                           TL_RULE_SLICE, TL_INPUTS(x), TL_ATTRIBUTES(taken));
}

tl_status tl_tensor_squeeze(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "squeeze", out, squeeze(ctx, x, axis, out), TL_RULE_RESHAPE,
                           TL_INPUTS(x));
}

tl_status tl_tensor_unsqueeze(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "unsqueeze", out, unsqueeze(ctx, x, axis, out), TL_RULE_RESHAPE,
                           TL_INPUTS(x));
}

tl_status tl_tensor_broadcast(tl_context *ctx, const tl_tensor *x, const int64_t *shape,
                              size_t rank, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "broadcast", out, broadcast(ctx, x, shape, rank, out),
                           TL_RULE_IDENTITY, TL_INPUTS(x));
}
