/* Filling, copying and casting. */
#include "tenlane/copy.h"

#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

static tl_status fill(tl_context *ctx, double value, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_ALL_DTYPES));
    TL_TRY(tl_check_value(ctx, "value", value, dst->dtype));
    tl_fill_elements(ctx, value, dst);
    return TL_OK;
}

static tl_status fill_int(tl_context *ctx, int64_t value, tl_tensor *dst) {
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_ALL_DTYPES));
    if (dst->dtype != TL_I64) {
        TL_TRY(tl_check_value(ctx, "value", (double)value, dst->dtype));
    }
    tl_tensor scalar = tl_over(&value, TL_I64, NULL, 0);
    tl_copy_elements(ctx, &scalar, dst);
    return TL_OK;
}

static tl_status copy(tl_context *ctx, const tl_tensor *src, tl_tensor *dst) {
    TL_TRY(tl_check_any_input(ctx, "src", src));
    TL_TRY(tl_check_destination(ctx, "dst", dst, TL_ALL_DTYPES));
    TL_TRY(tl_check_broadcasts_to(ctx, "src", src, dst->shape, dst->rank));
    if (tl_may_overlap(src, dst)) {
        TL_TRY(tl_snapshot(ctx, &src, src->dtype, TL_LAYOUT_ANY));
    }
    tl_copy_elements(ctx, src, dst);
    return TL_OK;
}

static tl_status cast(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, tl_tensor **result) {
    tl_tensor *y;
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_result(
        ctx, result,
        &(tl_result_spec){.dtype = dtype, .shape = x->shape, .rank = x->rank, .like = x}, &y));
    tl_copy_elements(ctx, x, y);
    return TL_OK;
}

static tl_status copy_in_layout(tl_context *ctx, const tl_tensor *x, tl_layout layout,
                                tl_tensor **out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_rank(ctx, "x", x, layout == TL_LAYOUT_CHANNELS_LAST ? 2 : 0, TL_MAX_RANK));
    TL_TRY(tl_duplicate(ctx, x, x->dtype, layout, out));
    TL_TRY(tl_confirm_result(ctx, out));
    return tl_note_result(ctx, TL_ROLE_RESULT, out);
}

tl_status tl_fill(tl_context *ctx, double value, tl_tensor *dst) {
    return TL_CALL(ctx, "fill", fill(ctx, value, dst));
}

tl_status tl_fill_int(tl_context *ctx, int64_t value, tl_tensor *dst) {
    return TL_CALL(ctx, "fill_int", fill_int(ctx, value, dst));
}

tl_status tl_copy(tl_context *ctx, const tl_tensor *src, tl_tensor *dst) {
    return TL_CALL(ctx, "copy", copy(ctx, src, dst));
}

tl_status tl_cast(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, tl_tensor **result) {
    return TL_RECORDED(ctx, "cast", cast(ctx, x, dtype, result), TL_RULE_IDENTITY, TL_INPUTS(x),
                       TL_RESULTS(result));
}

tl_status tl_contiguous(tl_context *ctx, const tl_tensor *x, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "contiguous", out, copy_in_layout(ctx, x, TL_LAYOUT_ROW_MAJOR, out),
                           TL_RULE_IDENTITY, TL_INPUTS(x));
}

tl_status tl_channels_last(tl_context *ctx, const tl_tensor *x, tl_tensor **out) {
    return TL_RECORDED_OUT(ctx, "channels_last", out,
                           copy_in_layout(ctx, x, TL_LAYOUT_CHANNELS_LAST, out), TL_RULE_IDENTITY,
                           TL_INPUTS(x));
}
