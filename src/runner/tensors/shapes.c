/* The operators that read a shape, or give a view. */
#include "runner/tensors/operands.h"
#include "tenlane/view.h"

/* A position from 0 to `size`, of which a negative one counts from the end. */
static int64_t clamped(int64_t position, int64_t size) {
    return tl_clamp_int(position < 0 ? position + size : position, 0, size);
}

static tl_status shape_of(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    const int64_t rank = (int64_t)x->rank, start = clamped(tl_attr_int(step, "start", 0), rank);
    const int64_t count = tl_max_int(clamped(tl_attr_int(step, "end", rank), rank) - start, 0);
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, TL_I64, &count, 1, &y));
    memcpy(y->data, x->shape + start, tl_bytes(y));
    return TL_OK;
}

static tl_status size_of(tl_context *ctx, tl_step *step) {
    tl_tensor *y = NULL;
    TL_TRY(tl_out_new(ctx, step, 0, TL_I64, NULL, 0, &y));
    *(int64_t *)y->data = tl_count(tl_in(step, 0));
    return TL_OK;
}

/* The product of the positive sizes. It saturates. */
static size_t span_of(const int64_t *shape, size_t rank) {
    size_t span = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        span = tl_size_product(span, (size_t)tl_max_int(shape[axis], 1));
    }
    return span;
}

static tl_status reshape(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_ints given;
    TL_TRY(tl_in_ints(ctx, step, 1, &given));
    TL_TRY(tl_check_shape_argument(ctx, given.items, given.count));
    int64_t shape[TL_MAX_RANK], *unknown = NULL;
    bool keeps_empty_axis = false;
    for (size_t axis = 0; axis < given.count; axis++) {
        shape[axis] = given.items[axis];
        unknown = shape[axis] == -1 ? &shape[axis] : unknown;
        if (shape[axis] == 0 && tl_attr_int(step, "allowzero", 0) == 0) {
            TL_REQUIRE(ctx, axis < x->rank, TL_ERR_SHAPE, "%s has no axis %zu for a 0 to copy",
                       tl_shape_of(x).text, axis);
            shape[axis] = x->shape[axis];
            keeps_empty_axis |= shape[axis] == 0;
        }
    }
    /* An empty batch cancels out, so [0, 2, 3] as [0, -1] is [0, 6]. */
    if (keeps_empty_axis && unknown != NULL) {
        const size_t whole = span_of(x->shape, x->rank), known = span_of(shape, given.count);
        *unknown = whole % known == 0 ? (int64_t)(whole / known) : -1;
    }
    return tl_tensor_reshape(ctx, x, shape, given.count, tl_out(step, 0));
}

static tl_status flatten(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    size_t axis = x->rank;
    if (tl_attr_int(step, "axis", 1) != (int64_t)x->rank) {
        TL_TRY(tl_attr_axis(ctx, step, 1, &axis));
    }
    const int64_t shape[] = {tl_shape_count(x->shape, axis),
                             tl_shape_count(x->shape + axis, x->rank - axis)};
    return tl_tensor_reshape(ctx, x, shape, 2, tl_out(step, 0));
}

static tl_status squeeze(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_ints given;
    tl_axis_list axes;
    TL_TRY(tl_attr_or_in_ints(ctx, step, "axes", 1, &given));
    TL_TRY(tl_read_axis_list(ctx, given, x->rank, 0, &axes));
    /* An empty attribute is as none, but an empty input names no axis. */
    const bool names_axes = given.count != 0 || tl_has_in(step, 1);
    tl_tensor view = *x;
    view.rank = 0;
    for (size_t axis = 0; axis < x->rank; axis++) {
        const bool is_named = tl_has_axis(axes.set, axis);
        TL_REQUIRE(ctx, !is_named || x->shape[axis] == 1, TL_ERR_SHAPE,
                   "axis %zu of %s does not have size 1", axis, tl_shape_of(x).text);
        if (names_axes ? !is_named : x->shape[axis] != 1) {
            view.shape[view.rank] = x->shape[axis];
            view.strides[view.rank] = x->strides[axis];
            view.rank++;
        }
    }
    return tl_out_view(ctx, step, 0, &view);
}

static tl_status unsqueeze(tl_context *ctx, tl_step *step) {
    tl_tensor view = *tl_in(step, 0);
    tl_ints given;
    tl_axis_list axes;
    TL_TRY(tl_attr_or_in_ints(ctx, step, "axes", 1, &given));
    const size_t rank = view.rank + given.count;
    TL_TRY(tl_check_shape_argument(ctx, view.shape, rank));
    TL_TRY(tl_read_axis_list(ctx, given, rank, 0, &axes));
    for (size_t axis = 0; axis < rank; axis++) {
        if (tl_has_axis(axes.set, axis)) {
            view = tl_unsqueezed(&view, axis);
        }
    }
    return tl_out_view(ctx, step, 0, &view);
}

static tl_status transpose(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    const tl_ints given = tl_attr_ints(step, "perm");
    tl_axis_list axes;
    TL_TRY(given.items != NULL ? tl_check_length(ctx, "perm", given, x->rank) : TL_OK);
    TL_TRY(tl_read_axis_list(ctx, given, x->rank, 0, &axes));
    tl_tensor view = *x;
    for (size_t axis = 0; axis < x->rank; axis++) {
        const size_t from = given.items != NULL ? axes.items[axis] : x->rank - 1 - axis;
        view.shape[axis] = x->shape[from];
        view.strides[axis] = x->strides[from];
    }
    return tl_out_view(ctx, step, 0, &view);
}

static tl_status expand(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_ints given;
    tl_tensor shaped;
    TL_TRY(tl_in_ints(ctx, step, 1, &given));
    TL_TRY(tl_describe(ctx, x->dtype, given.items, given.count, &shaped));
    TL_TRY(tl_broadcast_shapes(ctx, shaped.shape, &shaped.rank, x->shape, x->rank));
    return tl_has_shape(x, shaped.shape, shaped.rank)
               ? tl_out_forward(ctx, step, 0, 0)
               : tl_tensor_broadcast(ctx, x, shaped.shape, shaped.rank, tl_out(step, 0));
}

static tl_tensor slice_axis(const tl_tensor *x, size_t axis, int64_t start, int64_t end,
                            int64_t stride) {
    const int64_t size = x->shape[axis];
    start = clamped(start, size);
    if (stride > 0) {
        const int64_t length = clamped(end, size) - start;
        return tl_sliced(x, axis, start, length > 0 ? (length - 1) / stride + 1 : 0, stride);
    }
    start = tl_min_int(start, size - 1);
    const int64_t length = start - (end < -size ? -1 : clamped(end, size));
    return tl_sliced(x, axis, start, length > 0 ? 1 - (length - 1) / stride : 0, stride);
}

static tl_status slice(tl_context *ctx, tl_step *step) {
    tl_tensor view = *tl_in(step, 0);
    tl_ints starts, ends, given, steps;
    tl_axis_list axes;
    TL_TRY(tl_attr_or_in_ints(ctx, step, "starts", 1, &starts));
    TL_TRY(tl_attr_or_in_ints(ctx, step, "ends", 2, &ends));
    TL_TRY(tl_attr_or_in_ints(ctx, step, "axes", 3, &given));
    TL_TRY(tl_in_ints(ctx, step, 4, &steps));
    TL_TRY(tl_read_axis_list(ctx, given, view.rank, starts.count, &axes));
    TL_TRY(tl_check_length(ctx, "starts", starts, axes.count));
    TL_TRY(tl_check_length(ctx, "ends", ends, axes.count));
    TL_TRY(steps.count != 0 ? tl_check_length(ctx, "steps", steps, axes.count) : TL_OK);
    for (size_t i = 0; i < axes.count; i++) {
        const int64_t stride = steps.count != 0 ? steps.items[i] : 1;
        TL_REQUIRE(ctx, stride != 0, TL_ERR_ARGUMENT, "a step is zero");
        view = slice_axis(&view, axes.items[i], starts.items[i], ends.items[i], stride);
    }
    return tl_out_view(ctx, step, 0, &view);
}

static tl_status check_split(tl_context *ctx, tl_step *step) {
    const int64_t count = (int64_t)tl_out_count(step);
    TL_REQUIRE(ctx, count > 0 && tl_attr_int(step, "num_outputs", count) >= count, TL_ERR_FORMAT,
               "num_outputs does not fit the %" PRId64 " outputs", count);
    return TL_OK;
}

/* With `num_outputs`, there can be more parts than outputs. */
static tl_status split(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    size_t axis = 0;
    tl_ints sizes;
    TL_TRY(tl_attr_axis(ctx, step, 0, &axis));
    TL_TRY(tl_attr_or_in_ints(ctx, step, "split", 1, &sizes));
    const size_t outputs = tl_out_count(step);
    const size_t parts = (size_t)tl_attr_int(step, "num_outputs", (int64_t)outputs);
    const int64_t total = x->shape[axis], even = (int64_t)tl_divide_up((size_t)total, parts);
    TL_TRY(sizes.count != 0 ? tl_check_length(ctx, "split", sizes, outputs) : TL_OK);
    TL_REQUIRE(ctx, sizes.count != 0 || tl_opset(step) >= 18 || (size_t)total % parts == 0,
               TL_ERR_SHAPE, "an axis of size %" PRId64 " does not divide into %zu equal parts",
               total, parts);
    int64_t left = total;
    for (size_t i = 0; i < outputs; i++) {
        const int64_t size = sizes.count != 0 ? sizes.items[i] : tl_min_int(even, left);
        TL_REQUIRE(ctx, size >= 0 && size <= left && (i + 1 != sizes.count || size == left),
                   TL_ERR_SHAPE, "split does not add up to %" PRId64 ", the size of the axis",
                   total);
        const tl_tensor part = tl_sliced(x, axis, total - left, size, 1);
        TL_TRY(tl_wants_out(step, i) ? tl_out_view(ctx, step, i, &part) : TL_OK);
        left -= size;
    }
    return TL_OK;
}

const tl_operator tl_shape_operators[] = {
    TL_OPERATOR("Shape", shape_of, 1, 1, .attributes = "start:i end:i"),
    TL_OPERATOR("Size", size_of, 1, 1),
    TL_OPERATOR("Reshape", reshape, 2, 2, .attributes = "allowzero:i"),
    TL_OPERATOR("Flatten", flatten, 1, 1, .attributes = "axis:i"),
    TL_OPERATOR("Squeeze", squeeze, 1, 1, .until = 12, .attributes = "axes:I"),
    TL_OPERATOR("Squeeze", squeeze, 1, 2, .since = 13),
    TL_OPERATOR("Unsqueeze", unsqueeze, 1, 1, .until = 12, .attributes = "axes:I!"),
    TL_OPERATOR("Unsqueeze", unsqueeze, 2, 2, .since = 13),
    TL_OPERATOR("Transpose", transpose, 1, 1, .attributes = "perm:I"),
    TL_OPERATOR("Expand", expand, 2, 2),
    TL_OPERATOR("Slice", slice, 1, 1, .until = 9, .attributes = "starts:I! ends:I! axes:I"),
    TL_OPERATOR("Slice", slice, 3, 5, .since = 10),
    TL_OPERATOR("Split", split, 1, 1, .outputs = TL_MANY, .until = 12,
                .attributes = "axis:i split:I", .check = check_split),
    TL_OPERATOR("Split", split, 1, 2, .outputs = TL_MANY, .since = 13,
                .attributes = "axis:i num_outputs:i", .check = check_split),
    {0},
};
