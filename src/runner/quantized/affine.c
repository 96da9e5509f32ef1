/* Quantisation with one scale and zero point for a whole tensor. */
#include "runner/quantized/affine.h"

#include "tensor/copy.h"

static tl_status read_one(tl_context *ctx, const char *name, const tl_tensor *x, tl_dtypes allowed,
                          tl_dtype dtype, void *to) {
    if (x != NULL) {
        TL_TRY(tl_check_dtype(ctx, name, x->dtype, allowed));
        TL_REQUIRE(ctx, tl_count(x) == 1, TL_ERR_SHAPE, "%s is %s, expected one element", name,
                   tl_shape_of(x).text);
        tl_copy_run(ctx->isa, 1, x->data, x->dtype, (int64_t)tl_element_size(x->dtype), to, dtype,
                    sizeof(float));
    }
    return TL_OK;
}

tl_status tl_read_affine(tl_context *ctx, const tl_tensor *scale, const tl_tensor *zero_point,
                         tl_dtype dtype, tl_affine *affine) {
    *affine = tl_unquantized(dtype != 0 ? dtype : zero_point != NULL ? zero_point->dtype : TL_U8);
    TL_TRY(tl_check_dtype(ctx, "a quantised tensor", affine->dtype, TL_BYTES));
    TL_TRY(read_one(ctx, "a scale", scale, TL_FLOATS, TL_F32, &affine->scale));
    return read_one(ctx, "a zero point", zero_point, TL_ONLY(affine->dtype), TL_I32,
                    &affine->zero_point);
}

tl_status tl_quantize_to_fit(tl_context *ctx, const tl_tensor *x, tl_affine *affine,
                             tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "the input", x, TL_ONLY(TL_F32)));
    TL_TRY(tl_int8_fit(ctx, x, affine));
    const tl_int8_operands operands = tl_conversion(x, tl_unquantized(TL_F32), *affine);
    return tl_int8_elementwise(ctx, TL_INT8_CONVERT, &operands, result);
}

tl_status tl_quantize_temporary(tl_context *ctx, const tl_tensor *x, tl_affine *affine,
                                const tl_tensor **bytes) {
    tl_tensor *made = NULL;
    TL_TRY(TL_NESTED(ctx, "quantize", tl_quantize_to_fit(ctx, x, affine, &made)));
    *bytes = made;
    return tl_destroy_later(ctx, made);
}
