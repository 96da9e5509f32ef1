/* Concatenate, stack and split. */
#include "tenlane/move.h"

#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

static tl_status check_list(tl_context *ctx, const tl_tensor *const *tensors, size_t count) {
    TL_REQUIRE(ctx, count > 0, TL_ERR_ARGUMENT, "there are no tensors to join");
    TL_REQUIRE_POINTER(ctx, tensors);
    for (size_t i = 0; i < count; i++) {
        TL_REQUIRE(ctx, tensors[i] != NULL, TL_ERR_ARGUMENT, "tensors[%zu] is NULL", i);
        TL_TRY(tl_check_any_input(ctx, "tensors", tensors[i]));
        TL_REQUIRE(ctx, tensors[i]->dtype == tensors[0]->dtype, TL_ERR_DTYPE,
                   "dtypes differ: tensors[%zu] is %s, expected %s; cast one of them", i,
                   tl_dtype_name(tensors[i]->dtype), tl_dtype_name(tensors[0]->dtype));
    }
    return TL_OK;
}

static tl_status check_fits(tl_context *ctx, const tl_tensor *const *tensors, size_t i,
                            const int64_t *shape) {
    TL_REQUIRE(ctx, tl_has_shape(tensors[i], shape, tensors[0]->rank), TL_ERR_SHAPE,
               "shapes do not fit: tensors[0] is %s, tensors[%zu] is %s",
               tl_shape_of(tensors[0]).text, i, tl_shape_of(tensors[i]).text);
    return TL_OK;
}

static tl_status concatenate(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                             int32_t given_axis, tl_tensor **result) {
    TL_TRY(check_list(ctx, tensors, count));
    TL_TRY(tl_check_rank(ctx, "tensors[0]", tensors[0], 1, TL_MAX_RANK));
    size_t axis;
    TL_TRY(tl_resolve_axis(ctx, tensors[0]->rank, given_axis, &axis));
    tl_tensor shaped = *tensors[0], *y;
    bool all_channels_last = true, any_channels_last = false;
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const tl_tensor *x = tensors[i];
        shaped.shape[axis] = axis < x->rank ? x->shape[axis] : 0;
        TL_TRY(check_fits(ctx, tensors, i, shaped.shape));
        TL_REQUIRE(ctx, !__builtin_add_overflow(total, x->shape[axis], &total), TL_ERR_LIMIT,
                   "the joined size passes 2^63");
        /* A tensor with one channel or one pixel is both NCHW and NHWC, so the others decide. */
        bool channels_last = x->rank > 2 && tl_image_layout(x) == TL_LAYOUT_CHANNELS_LAST;
        any_channels_last |= channels_last;
        all_channels_last &=
            channels_last || (x->rank > 2 && tl_has_layout(x, TL_LAYOUT_CHANNELS_LAST));
    }
    shaped.shape[axis] = total;
    tl_result_spec spec = {shaped.dtype, shaped.shape, .rank = shaped.rank};
    if (any_channels_last && all_channels_last) {
        spec.new_layout = TL_LAYOUT_CHANNELS_LAST;
    }
    TL_TRY(tl_result(ctx, result, &spec, &y));
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        tl_tensor part = tl_sliced(y, axis, start, tensors[i]->shape[axis], 1);
        tl_copy_elements(ctx, tensors[i], &part);
        start += part.shape[axis];
    }
    return TL_OK;
}

tl_status tl_concatenate(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                         int32_t axis, tl_tensor **result) {
    return TL_RECORDED(ctx, "concatenate", concatenate(ctx, tensors, count, axis, result),
                       TL_RULE_JOIN, .inputs = tensors, .input_count = count, TL_RESULTS(result),
                       TL_ATTRIBUTES(axis));
}

static tl_status stack(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                       int32_t given_axis, tl_tensor **result) {
    TL_TRY(check_list(ctx, tensors, count));
    TL_TRY(tl_check_shape_argument(ctx, tensors[0]->shape, tensors[0]->rank + 1));
    size_t axis;
    TL_TRY(tl_resolve_axis(ctx, tensors[0]->rank + 1, given_axis, &axis));
    for (size_t i = 1; i < count; i++) {
        TL_TRY(check_fits(ctx, tensors, i, tensors[0]->shape));
    }
    tl_tensor shaped = tl_unsqueezed(tensors[0], axis), *y;
    shaped.shape[axis] = (int64_t)count;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){shaped.dtype, shaped.shape, .rank = shaped.rank}, &y));
    for (size_t i = 0; i < count; i++) {
        tl_tensor part = tl_selected(y, axis, (int64_t)i);
        tl_copy_elements(ctx, tensors[i], &part);
    }
    return TL_OK;
}

tl_status tl_stack(tl_context *ctx, const tl_tensor *const *tensors, size_t count, int32_t axis,
                   tl_tensor **result) {
    return TL_RECORDED(ctx, "stack", stack(ctx, tensors, count, axis, result), TL_RULE_JOIN,
                       .inputs = tensors, .input_count = count, TL_RESULTS(result),
                       TL_ATTRIBUTES(axis));
}

static tl_status check_sizes(tl_context *ctx, const int64_t *sizes, size_t count, int64_t total) {
    if (sizes == NULL) {
        TL_REQUIRE(ctx, count > 0 && (size_t)total % count == 0, TL_ERR_SHAPE,
                   "an axis of size %" PRId64 " does not divide into %zu equal parts", total,
                   count);
        return TL_OK;
    }
    int64_t left = total;
    for (size_t i = 0; i < count && left >= 0; i++) {
        TL_REQUIRE(ctx, sizes[i] >= 0, TL_ERR_SHAPE, "sizes[%zu] is negative", i);
        left -= sizes[i];
    }
    TL_REQUIRE(ctx, left == 0, TL_ERR_SHAPE,
               "the sizes do not add up to %" PRId64 ", the size of the axis", total);
    return TL_OK;
}

static tl_status split(tl_context *ctx, const tl_tensor *x, const int64_t *sizes, size_t count,
                       int32_t given_axis, tl_tensor **out) {
    TL_REQUIRE_POINTER(ctx, out);
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    size_t axis;
    TL_TRY(tl_resolve_axis(ctx, x->rank, given_axis, &axis));
    TL_TRY(check_sizes(ctx, sizes, count, x->shape[axis]));
    tl_status status = TL_OK;
    int64_t start = 0;
    for (size_t i = 0; i < count && status == TL_OK; i++) {
        int64_t size = sizes != NULL ? sizes[i] : x->shape[axis] / (int64_t)count;
        tl_tensor part = tl_sliced(x, axis, start, size, 1);
        status = tl_result_view(ctx, &part, &out[i]);
        start += size;
    }
    for (size_t i = 0; i < count && status != TL_OK; i++) {
        tl_tensor_destroy(out[i]);
        out[i] = NULL;
    }
    return status;
}

tl_status tl_split(tl_context *ctx, const tl_tensor *x, const int64_t *sizes, size_t count,
                   int32_t axis, tl_tensor **out) {
    for (size_t i = 0; out != NULL && i < count; i++) {
        out[i] = NULL;
    }
    return TL_RECORDED(ctx, "split", split(ctx, x, sizes, count, axis, out), TL_RULE_SPLIT,
                       TL_INPUTS(x), .result_array = out, .result_count = count,
                       TL_ATTRIBUTES(axis));
}
