/* The operators that select by value: Compress, NonZero, OneHot and Unique. */
#include "runner/tensors/operands.h"
#include "tenlane/index.h"
#include "tenlane/select.h"
#include "tensor/copy.h"

/* Sets `*axis` to the attribute, or if there is none, flattens `*x`. */
static tl_status axis_or_flatten(tl_context *ctx, tl_step *step, const tl_tensor **x,
                                 size_t *axis) {
    return tl_attr(step, "axis") != NULL
               ? tl_attr_axis(ctx, step, 0, axis)
               : tl_temp_reshape(ctx, step, x, (int64_t[]){tl_count(*x)}, 1);
}

static tl_status compress(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    size_t axis = 0;
    tl_tensor **chosen = tl_temp(step);
    TL_TRY(tl_check_rank(ctx, "condition", tl_in(step, 1), 1, 1));
    TL_TRY(axis_or_flatten(ctx, step, &x, &axis));
    TL_TRY(tl_nonzero(ctx, tl_in(step, 1), chosen));
    const tl_tensor indices = tl_selected(*chosen, 1, 0);
    return tl_index_select(ctx, x, (int32_t)axis, &indices, tl_out(step, 0));
}

static tl_status non_zero(tl_context *ctx, tl_step *step) {
    tl_tensor **coordinates = tl_temp(step);
    TL_TRY(tl_nonzero(ctx, tl_in(step, 0), coordinates));
    const tl_tensor by_axis = tl_transposed(*coordinates, 0, 1);
    return tl_out_view(ctx, step, 0, &by_axis);
}

/* An index that is out of range leaves its row off. */
static tl_status one_hot(tl_context *ctx, tl_step *step) {
    const tl_tensor *indices = tl_in(step, 0), *classes = tl_in(step, 1), *values = tl_in(step, 2);
    size_t axis = 0;
    TL_TRY(tl_check_shape_argument(ctx, indices->shape, indices->rank + 1));
    TL_TRY(tl_axis_index(ctx, tl_attr_int(step, "axis", -1), indices->rank + 1, &axis));
    TL_REQUIRE(ctx, tl_count(classes) == 1, TL_ERR_SHAPE, "depth has shape %s, expected a scalar",
               tl_shape_of(classes).text);
    TL_TRY(tl_check_shape(ctx, "values", values, (int64_t[]){2}, 1));
    TL_TRY(tl_temp_as(ctx, step, &classes, TL_I64, TL_LAYOUT_ANY));
    TL_TRY(tl_temp_as(ctx, step, &indices, TL_I64, TL_LAYOUT_ROW_MAJOR));
    const int64_t depth = *(const int64_t *)classes->data, count = tl_count(indices);
    const int64_t inner = tl_shape_count(indices->shape + axis, indices->rank - axis);
    tl_tensor shaped = tl_unsqueezed(indices, axis), *y = NULL;
    shaped.shape[axis] = depth;
    TL_TRY(tl_out_new(ctx, step, 0, values->dtype, shaped.shape, shaped.rank, &y));
    const tl_tensor off = tl_selected(values, 0, 0), on = tl_selected(values, 0, 1);
    const size_t size = tl_element_size(y->dtype);
    tl_copy_elements(ctx, &off, y);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = ((const volatile int64_t *)indices->data)[i];
        index += index < 0 && tl_opset(step) >= 11 ? depth : 0;
        if (index >= 0 && index < depth) {
            memcpy(y->data + (size_t)((i / inner * depth + index) * inner + i % inner) * size,
                   on.data, size);
        }
    }
    return TL_OK;
}

/* Numbers the groups by their first members, where `groups` had them in ascending order. */
static tl_status number_by_appearance(tl_context *ctx, tl_step *step, int64_t *groups,
                                      int64_t count, int64_t distinct) {
    int64_t *numbers = tl_temp_bytes(ctx, step, (size_t)distinct * sizeof *numbers), seen = 0;
    TL_TRY(tl_allocated(numbers));
    memset(numbers, 0, (size_t)distinct * sizeof *numbers);
    for (int64_t i = 0; i < count; i++) {
        if (numbers[groups[i]] == 0) {
            numbers[groups[i]] = ++seen;
        }
        groups[i] = numbers[groups[i]] - 1;
    }
    return TL_OK;
}

static tl_status unique(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    size_t axis = 0;
    tl_tensor **inverse = tl_out(step, 2), **counts = tl_out(step, 3), *firsts = NULL;
    TL_TRY(axis_or_flatten(ctx, step, &x, &axis));
    TL_TRY(x->rank == 1 ? tl_unique(ctx, x, NULL, inverse, counts)
                        : tl_unique_along(ctx, x, (int32_t)axis, NULL, inverse, counts));
    const int64_t count = tl_count(*inverse), distinct = tl_count(*counts);
    int64_t *groups = (int64_t *)(*inverse)->data, *sizes = (int64_t *)(*counts)->data;
    if (tl_attr_int(step, "sorted", 1) == 0) {
        TL_TRY(number_by_appearance(ctx, step, groups, count, distinct));
    }
    TL_TRY(tl_out_new(ctx, step, 1, TL_I64, &distinct, 1, &firsts));
    memset(sizes, 0, tl_bytes(*counts));
    for (int64_t i = count; i-- > 0;) {
        ((int64_t *)firsts->data)[groups[i]] = i;
        sizes[groups[i]]++;
    }
    return tl_index_select(ctx, x, (int32_t)axis, firsts, tl_out(step, 0));
}

const tl_operator tl_selection_operators[] = {
    TL_OPERATOR("Compress", compress, 2, 2, .attributes = "axis:i"),
    TL_OPERATOR("NonZero", non_zero, 1, 1),
    TL_OPERATOR("OneHot", one_hot, 3, 3, .flags = TL_ONE_CALL, .attributes = "axis:i"),
    TL_OPERATOR("Unique", unique, 1, 1, .outputs = 4, .attributes = "axis:i sorted:i"),
    {0},
};
