/* An operation's results and temporaries. They are delivered or freed when its frame closes
 * (core/call.h), so an operation can return at any point with nothing to clean up. */
#ifndef TL_TENSOR_RESULT_H
#define TL_TENSOR_RESULT_H

#include "tensor/check.h"

typedef struct tl_result_spec {
    tl_dtype dtype;
    const int64_t *shape;
    size_t rank;
    /* A new result takes the axis order of `like` if that has its rank, or else `new_layout`. */
    const tl_tensor *like;
    tl_layout new_layout;
    /* The dtype and layout that the kernel needs to write. Zero means `dtype`, and any strides. */
    tl_dtype work_dtype;
    tl_layout work_layout;
    /* The kernel is still correct when the destination is exactly one of its inputs. */
    bool in_place;
    /* For messages, where a call has several results. The default is "result". */
    const char *name;
} tl_result_spec;

/* Sets `*y` to the tensor to write, and notes the result in the current frame. If `*result` is not
 * NULL, it is the destination, and is checked against the spec. Otherwise a new tensor is
 * allocated, and stored in `*result` if the operation succeeds. If the destination overlaps an
 * input, or lacks the work dtype or layout, `*y` is an uninitialised buffer that is copied to it on
 * success. Check every input first. */
tl_status tl_result(tl_context *ctx, tl_tensor **result, const tl_result_spec *spec, tl_tensor **y);

/* Returns `status`. If that is a failure, it destroys the new tensor `*out` and sets NULL. */
static inline tl_status tl_keep_result_if(tl_status status, tl_tensor **out) {
    if (status != TL_OK) {
        tl_tensor_destroy(*out);
        *out = NULL;
    }
    return status;
}

/* Notes the new tensor `*out` in the current frame, or destroys it. */
static inline tl_status tl_note_result(tl_context *ctx, tl_operand_role role, tl_tensor **out) {
    if (__builtin_expect(ctx->tracker != NULL, 0)) {
        TL_TRY(tl_keep_result_if(tl_check_tracked_result(ctx, *out), out));
    }
    return tl_keep_result_if(tl_note_operand(ctx, role, *out), out);
}

/* tl_confirm_leases, for an operation that has set `*out` itself and filled it from its inputs. */
static inline tl_status tl_confirm_result(tl_context *ctx, tl_tensor **out) {
    return tl_keep_result_if(tl_confirm_leases(ctx), out);
}

/* These three set `*out` at once, and are quicker than tl_result. They are for a result that is
 * always new, which the operation must destroy itself if it later fails. Their arguments are those
 * of tl_tensor_allocate, tl_tensor_new and tl_tensor_handle. */
static inline tl_status tl_result_allocate(tl_context *ctx, const tl_tensor *description,
                                           tl_tensor **out) {
    TL_TRY(tl_tensor_allocate(ctx, description, out));
    return tl_note_result(ctx, TL_ROLE_RESULT, out);
}

static inline tl_status tl_result_new(tl_context *ctx, tl_dtype dtype, const int64_t *shape,
                                      size_t rank, tl_tensor **out) {
    TL_TRY(tl_tensor_new(ctx, dtype, shape, rank, out));
    return tl_note_result(ctx, TL_ROLE_RESULT, out);
}

static inline tl_status tl_result_view(tl_context *ctx, const tl_tensor *view, tl_tensor **out) {
    TL_TRY(tl_confirm_leases(ctx));
    TL_TRY(tl_tensor_handle(ctx, view, out));
    return tl_note_result(ctx, TL_ROLE_VIEW, out);
}

/* For a call with several results, any of which may be NULL: fails if two are the same variable, or
 * start at the same element. Tensors that only interleave, such as columns of one matrix, pass. */
tl_status tl_check_distinct(tl_context *ctx, const char *a_name, tl_tensor *const *a,
                            const char *b_name, tl_tensor *const *b);

/* An uninitialised row-major tensor that lasts until the current frame closes. */
tl_status tl_temporary(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                       tl_tensor **out);

/* Destroys `tensor` when the current frame closes, or at once if this fails. */
tl_status tl_destroy_later(tl_context *ctx, tl_tensor *tensor);

/* A new, writable copy of `x` in this dtype and layout. TL_LAYOUT_ANY keeps its axis order. */
tl_status tl_duplicate(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, tl_layout layout,
                       tl_tensor **out);

/* Replaces `*x` by a temporary copy in this dtype and layout. */
tl_status tl_snapshot(tl_context *ctx, const tl_tensor **x, tl_dtype dtype, tl_layout layout);

/* The same, unless `*x` already has this dtype and layout, or is NULL. */
tl_status tl_convert_if_needed(tl_context *ctx, const tl_tensor **x, tl_dtype dtype,
                               tl_layout layout);

#endif
