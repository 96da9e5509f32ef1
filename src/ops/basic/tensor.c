/* Tensors of zeros, tensors that copy or borrow the caller's memory, and copying back to it. */
#include "tensor/borrow.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

static tl_status zeros(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                       tl_tensor **out) {
    TL_TRY(tl_result_new(ctx, dtype, shape, rank, out));
    tl_fill_elements(ctx, 0, *out);
    return TL_OK;
}

/* The caller's buffer may have any alignment, so it is seen as bytes. */
static tl_status buffer_for(tl_context *ctx, const tl_tensor *x, const void *data, size_t bytes,
                            tl_tensor *buffer) {
    TL_REQUIRE(ctx, bytes == tl_bytes(x), TL_ERR_SHAPE, "%s %s takes %zu bytes, but data has %zu",
               tl_dtype_name(x->dtype), tl_shape_of(x).text, tl_bytes(x), bytes);
    TL_REQUIRE(ctx, data != NULL || bytes == 0, TL_ERR_ARGUMENT, "data is NULL");
    *buffer = tl_over(data, TL_U8, (int64_t[]){(int64_t)bytes}, 1);
    return TL_OK;
}

static tl_status from_data(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                           const void *data, size_t bytes, tl_tensor **out) {
    tl_tensor description;
    tl_tensor buffer;
    TL_TRY(tl_describe(ctx, dtype, shape, rank, &description));
    TL_TRY(buffer_for(ctx, &description, data, bytes, &buffer));
    TL_TRY(tl_result_allocate(ctx, &description, out));
    tl_tensor target = tl_over((*out)->data, TL_U8, buffer.shape, 1);
    tl_copy_elements(ctx, &buffer, &target);
    return TL_OK;
}

static tl_status to_data(tl_context *ctx, const tl_tensor *x, void *data, size_t bytes) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    tl_tensor buffer;
    TL_TRY(buffer_for(ctx, x, data, bytes, &buffer));
    if ((uintptr_t)data % tl_element_size(x->dtype) == 0 && !tl_may_overlap(x, &buffer)) {
        tl_tensor target = tl_over(data, x->dtype, x->shape, x->rank);
        tl_copy_elements(ctx, x, &target);
        return TL_OK;
    }
    TL_TRY(tl_snapshot(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    tl_tensor source = tl_over(x->data, TL_U8, buffer.shape, 1);
    tl_copy_elements(ctx, &source, &buffer);
    return TL_OK;
}

tl_status tl_tensor_zeros(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                          tl_tensor **out) {
    return TL_CALL_OUT(ctx, "zeros", out, zeros(ctx, dtype, shape, rank, out));
}

tl_status tl_tensor_from_data(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                              const void *data, size_t bytes, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "from_data", out, from_data(ctx, dtype, shape, rank, data, bytes, out));
}

tl_status tl_tensor_borrow(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                           void *data, const tl_borrow_options *options, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "borrow", out, tl_borrow(ctx, dtype, shape, rank, data, options, out));
}

tl_status tl_tensor_to_data(tl_context *ctx, const tl_tensor *x, void *data, size_t bytes) {
    return TL_CALL(ctx, "to_data", to_data(ctx, x, data, bytes));
}
