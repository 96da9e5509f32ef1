/* Checking a description of memory that is the caller's, and making a tensor over it. */
#include "tensor/borrow.h"

#include "core/options.h"

/* An unused stride is kept only up to this, so that arithmetic on it cannot overflow. */
enum { MAX_UNUSED_STRIDE = INT32_MAX };

static tl_status take_strides(tl_context *ctx, const int64_t *strides, tl_tensor *x) {
    size_t span = 1;
    for (size_t axis = 0; axis < x->rank; axis++) {
        size_t step = strides[axis] < 0 ? -(size_t)strides[axis] : (size_t)strides[axis];
        /* The stride of an axis of size 1, or of an empty tensor, is never used and may be
         * anything. */
        if (x->shape[axis] > 1 && tl_count(x) != 0) {
            span = tl_size_sum(span, tl_size_product(step, (size_t)x->shape[axis] - 1));
        } else if (step > MAX_UNUSED_STRIDE || tl_count(x) == 0) {
            continue;
        }
        x->strides[axis] = strides[axis];
    }
    TL_REQUIRE(ctx, span <= (size_t)1 << TL_COUNT_BITS, TL_ERR_LIMIT,
               "strides %s reach past the limit of 2^%d elements",
               tl_shape_text(strides, x->rank).text, TL_COUNT_BITS);
    return TL_OK;
}

tl_status tl_borrow(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank, void *data,
                    const tl_borrow_options *options, tl_tensor **out) {
    tl_borrow_options settings;
    tl_tensor x;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    TL_TRY(tl_check_flags(ctx, settings.flags, TL_BORROW_READ_ONLY));
    TL_TRY(tl_describe(ctx, dtype, shape, rank, &x));
    if (settings.strides != NULL) {
        TL_TRY(take_strides(ctx, settings.strides, &x));
    }
    if (tl_count(&x) != 0) {
        TL_REQUIRE_POINTER(ctx, data);
        TL_REQUIRE(ctx, (uintptr_t)data % tl_element_size(dtype) == 0, TL_ERR_ARGUMENT,
                   "data is not aligned to the %zu bytes of %s", tl_element_size(dtype),
                   tl_dtype_name(dtype));
        x.data = data;
    }
    x.read_only = (settings.flags & TL_BORROW_READ_ONLY) != 0;
    return tl_tensor_wrap(
        ctx, &x, &(tl_foreign_memory){.release = settings.release, .user = settings.user}, out);
}
