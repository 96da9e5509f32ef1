/* The argument checks that operations start with. `name` is the parameter's, for the message.
 *
 * Every tensor that an operation reads goes through tl_check_input or one of its variants, and
 * every tensor that it changes in place through tl_check_destination. These note the tensor in the
 * current frame (core/call.h), as result.h does for results. */
#ifndef TL_TENSOR_CHECK_H
#define TL_TENSOR_CHECK_H

#include "tenlane/quantized.h"
#include "tensor/tensor.h"

/* A set of dtypes. */
typedef uint32_t tl_dtypes;
#define TL_ONLY(dtype) ((tl_dtypes)1 << (dtype))
#define TL_FLOATS (TL_ONLY(TL_F32) | TL_ONLY(TL_F64) | TL_ONLY(TL_F16) | TL_ONLY(TL_BF16))
#define TL_INTEGERS \
    (TL_ONLY(TL_I8) | TL_ONLY(TL_I16) | TL_ONLY(TL_I32) | TL_ONLY(TL_I64) | TL_ONLY(TL_U8))
#define TL_NUMBERS (TL_FLOATS | TL_INTEGERS)
#define TL_ALL_DTYPES (TL_NUMBERS | TL_ONLY(TL_BOOL))
#define TL_TRAINABLE (TL_ONLY(TL_F32) | TL_ONLY(TL_F64))

static inline bool tl_is_float(tl_dtype dtype) {
    return (TL_FLOATS & TL_ONLY(dtype)) != 0;
}

/* The dtype that arithmetic on `dtype` is done in: f32, f64, i32 or i64. */
static inline tl_dtype tl_compute_dtype(tl_dtype dtype) {
    if (dtype == TL_F64 || dtype == TL_I64) {
        return dtype;
    }
    return tl_is_float(dtype) ? TL_F32 : TL_I32;
}

/* Whether `dtype` is narrower than its compute dtype. */
static inline bool tl_is_narrow(tl_dtype dtype) {
    return tl_element_size(dtype) < sizeof(float);
}

tl_status tl_check_dtype(tl_context *ctx, const char *name, tl_dtype dtype, tl_dtypes allowed);

/* The slow path of tl_check_lease. */
tl_status tl_watch_lease(tl_context *ctx, const char *name, tl_lease *lease);

/* In a forked child, fails with TL_ERR_FORKED if `x` is in a slot or a board's version that the
 * parent has let go. The parent can do so at any time, so the frame checks again as it closes. */
static inline tl_status tl_check_lease(tl_context *ctx, const char *name, const tl_tensor *x) {
    tl_lease *lease = tl_lease_of(x);
    return __builtin_expect(lease == NULL, 1) ? TL_OK : tl_watch_lease(ctx, name, lease);
}

/* Makes that second check now instead. An operation calls it after its last read, if it then does
 * something that its cleanups would not undo, such as naming a file or setting `*out` itself. */
static inline tl_status tl_confirm_leases(tl_context *ctx) {
    return ctx->frame->confirm != NULL ? ctx->frame->confirm(ctx) : TL_OK;
}

/* The slow paths of the checks below, for a call with a tracked input. It sets `ctx->tracker`, and
 * may then have floating results only if it is differentiable, and no floating destination. */
tl_status tl_check_tracked_input(tl_context *ctx, const char *name, const tl_tensor *x);
tl_status tl_check_tracked_destination(tl_context *ctx, const tl_tensor *dst);
tl_status tl_check_tracked_result(tl_context *ctx, const tl_tensor *y);

/* Fails if an input that the call has checked is tracked. */
tl_status tl_refuse_tracked(tl_context *ctx);

/* Fails if a tape has saved the storage of `x`. */
static inline tl_status tl_check_unsaved(tl_context *ctx, const char *name, const tl_tensor *x) {
    TL_REQUIRE(
        ctx, !tl_is_pinned(x), TL_ERR_READ_ONLY,
        "%s cannot be written until backward has run: a tape saved it for the gradient of %s", name,
        atomic_load_explicit(&x->storage->pinned_for, memory_order_relaxed));
    return TL_OK;
}

/* Checks that `x` is not NULL, and notes it as an input, so that tl_result can detect a destination
 * that overlaps it. */
static inline tl_status tl_check_any_input(tl_context *ctx, const char *name, const tl_tensor *x) {
    TL_REQUIRE(ctx, x != NULL, TL_ERR_ARGUMENT, "%s is NULL", name);
    TL_TRY(tl_check_lease(ctx, name, x));
    if (__builtin_expect(x->tracker != NULL, 0)) {
        TL_TRY(tl_check_tracked_input(ctx, name, x));
    }
    return tl_note_operand(ctx, TL_ROLE_INPUT, x);
}

/* The same for an input that must have one of the `allowed` dtypes. */
static inline tl_status tl_check_input(tl_context *ctx, const char *name, const tl_tensor *x,
                                       tl_dtypes allowed) {
    TL_TRY(tl_check_any_input(ctx, name, x));
    return (allowed & TL_ONLY(x->dtype)) ? TL_OK : tl_check_dtype(ctx, name, x->dtype, allowed);
}

/* The same for an input that must have the dtype of `first`, an earlier one. */
static inline tl_status tl_check_matching(tl_context *ctx, const char *name, const tl_tensor *x,
                                          const tl_tensor *first) {
    TL_TRY(tl_check_any_input(ctx, name, x));
    TL_REQUIRE(ctx, x->dtype == first->dtype, TL_ERR_DTYPE,
               "dtypes differ: %s is %s, expected %s; cast one of them", name,
               tl_dtype_name(x->dtype), tl_dtype_name(first->dtype));
    return TL_OK;
}

/* tl_check_destination for state that a differentiable operation updates, and to which no gradient
 * flows, such as running statistics. Check every input first. */
static inline tl_status tl_check_state(tl_context *ctx, const char *name, const tl_tensor *dst,
                                       tl_dtypes allowed) {
    TL_REQUIRE(ctx, dst != NULL, TL_ERR_ARGUMENT, "%s is NULL", name);
    TL_REQUIRE(ctx, !dst->read_only, TL_ERR_READ_ONLY, "%s is read-only%s", name,
               dst->tracker != NULL ? ", because it came from a tape" : "");
    TL_TRY(tl_check_unsaved(ctx, name, dst));
    TL_REQUIRE(ctx, !tl_may_overlap_itself(dst), TL_ERR_ARGUMENT,
               "%s overlaps itself: shape %s, strides %s", name, tl_shape_of(dst).text,
               tl_shape_text(dst->strides, dst->rank).text);
    TL_TRY(tl_check_lease(ctx, name, dst));
    tl_before_write(dst);
    TL_TRY(tl_note_operand(ctx, TL_ROLE_DESTINATION, dst));
    return (allowed & TL_ONLY(dst->dtype)) ? TL_OK : tl_check_dtype(ctx, name, dst->dtype, allowed);
}

/* Checks that `dst` is not NULL, is writable, does not overlap itself and has an allowed dtype, and
 * notes it as a destination. */
static inline tl_status tl_check_destination(tl_context *ctx, const char *name,
                                             const tl_tensor *dst, tl_dtypes allowed) {
    TL_TRY(tl_check_state(ctx, name, dst, allowed));
    return ctx->tracker == NULL ? TL_OK : tl_check_tracked_destination(ctx, dst);
}

/* Checks that the input `blocks` is quantised data in `format`, and gives the shape that it stands
 * for, which has its rank. */
tl_status tl_check_blocks(tl_context *ctx, const char *name, const tl_tensor *blocks,
                          tl_block_format format, int64_t shape[TL_MAX_RANK]);

/* The same for a tensor that is not an operand of the call. */
tl_status tl_shape_of_blocks(tl_context *ctx, const char *name, const tl_tensor *blocks,
                             tl_block_format format, int64_t shape[TL_MAX_RANK]);

tl_status tl_check_rank(tl_context *ctx, const char *name, const tl_tensor *x, size_t least,
                        size_t most);
tl_status tl_check_shape(tl_context *ctx, const char *name, const tl_tensor *x,
                         const int64_t *shape, size_t rank);
tl_status tl_check_broadcasts_to(tl_context *ctx, const char *name, const tl_tensor *x,
                                 const int64_t *shape, size_t rank);

/* Checks that `value` is in the range of `dtype`. For an integer dtype it is truncated first. For a
 * floating one, infinity and NaN pass, and a finite value must stay finite. */
tl_status tl_check_value(tl_context *ctx, const char *name, double value, tl_dtype dtype);

bool tl_has_shape(const tl_tensor *x, const int64_t *shape, size_t rank);

/* Turns an axis that may be negative into an index below `rank`. As in PyTorch, rank 0 accepts 0
 * and -1, which give axis 0: view a scalar through tl_unsqueezed to use it. */
tl_status tl_resolve_axis(tl_context *ctx, size_t rank, int32_t axis, size_t *resolved);

/* Replaces `shape`, which has room for TL_MAX_RANK sizes, by its broadcast with `other`. */
tl_status tl_broadcast_shapes(tl_context *ctx, int64_t *shape, size_t *rank, const int64_t *other,
                              size_t other_rank);

#endif
