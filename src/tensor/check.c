/* The argument checks that operations start with. */
#include "tensor/check.h"

#include "kernels/quant/blocks.h"

#include <math.h>
#include <stdio.h>

tl_status tl_check_dtype(tl_context *ctx, const char *name, tl_dtype dtype, tl_dtypes allowed) {
    TL_REQUIRE(ctx, dtype != 0 && dtype < TL_DTYPE_END, TL_ERR_DTYPE, "unknown dtype: %" PRIu32,
               dtype);
    if (allowed & TL_ONLY(dtype)) {
        return TL_OK;
    }
    tl_text list = {""};
    size_t used = 0;
    for (tl_dtype each = 1; each < TL_DTYPE_END; each++) {
        if (allowed & TL_ONLY(each)) {
            allowed &= ~TL_ONLY(each);
            const char *before = used == 0 ? "" : allowed != 0 ? ", " : " or ";
            used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%s", before,
                                     tl_dtype_name(each));
        }
    }
    return tl_fail(ctx, TL_ERR_DTYPE, "%s is %s, which is not supported: expected %s", name,
                   tl_dtype_name(dtype), list.text);
}

static tl_status require_lease(tl_context *ctx, const char *name, const tl_lease *lease) {
    TL_REQUIRE(ctx, !tl_lease_is_lost(lease), TL_ERR_FORKED,
               "%s is in a slot or board version that was inherited over fork, and that the parent "
               "has let go",
               name);
    return TL_OK;
}

/* A frame's leases are on its list of cleanups, as entries that do nothing. */
static void stop_watching(tl_context *ctx, tl_status status, void *lease, void *unused) {
    (void)ctx, (void)status, (void)lease, (void)unused;
}

static tl_status require_watched_leases(tl_context *ctx) {
    ctx->frame->confirm = NULL;
    const tl_cleanup *cleanup = ctx->cleanups;
    for (size_t left = ctx->cleanup_count - ctx->frame->cleanup_mark; left > 0; left--) {
        if (cleanup->run == stop_watching) {
            TL_TRY(require_lease(ctx, "an operand", cleanup->first));
        }
        cleanup = cleanup->next;
    }
    return TL_OK;
}

tl_status tl_watch_lease(tl_context *ctx, const char *name, tl_lease *lease) {
    if (!tl_lease_is_inherited(lease)) {
        return TL_OK;
    }
    TL_TRY(require_lease(ctx, name, lease));
    ctx->frame->confirm = require_watched_leases;
    return tl_defer(ctx, stop_watching, lease, NULL);
}

/* Recording can fail after the work is done, so a differentiable call takes no destination. */
tl_status tl_check_tracked_destination(tl_context *ctx, const tl_tensor *dst) {
    TL_REQUIRE(ctx, ctx->frame->outer != NULL || !(ctx->has_rule || tl_is_float(dst->dtype)),
               TL_ERR_UNSUPPORTED,
               "an input is tracked, and a write to a destination has no gradient: ask for a new "
               "result, or detach the input");
    return TL_OK;
}

tl_status tl_check_tracked_input(tl_context *ctx, const char *name, const tl_tensor *x) {
    const tl_context *recorder = tl_recorder_of(x->tracker);
    if (recorder == NULL || x->tracker == ctx->tracker) {
        return TL_OK;
    }
    TL_REQUIRE(ctx, recorder == ctx, TL_ERR_ARGUMENT,
               "%s is tracked by another context's tape: detach it to use it here", name);
    TL_REQUIRE(ctx, ctx->tracker == NULL, TL_ERR_ARGUMENT,
               "%s is tracked by another tape than an earlier input", name);
    ctx->tracker = x->tracker;
    const tl_operand *operands = tl_operands(ctx->frame);
    for (size_t i = 0; i < ctx->frame->operand_count; i++) {
        if (operands[i].role == TL_ROLE_DESTINATION) {
            TL_TRY(tl_check_tracked_destination(ctx, operands[i].tensor));
        }
    }
    return TL_OK;
}

tl_status tl_refuse_tracked(tl_context *ctx) {
    TL_REQUIRE(ctx, ctx->tracker == NULL, TL_ERR_UNSUPPORTED,
               "an input is tracked, and this operation has no gradient: detach the input");
    return TL_OK;
}

tl_status tl_check_tracked_result(tl_context *ctx, const tl_tensor *y) {
    if (!tl_is_float(y->dtype)) {
        return TL_OK;
    }
    TL_TRY(ctx->has_rule ? TL_OK : tl_refuse_tracked(ctx));
    TL_REQUIRE(ctx, ctx->frame->outer != NULL || !tl_is_narrow(y->dtype), TL_ERR_DTYPE,
               "an input is tracked, so the result must be f32 or f64, and not %s",
               tl_dtype_name(y->dtype));
    return TL_OK;
}

tl_status tl_shape_of_blocks(tl_context *ctx, const char *name, const tl_tensor *blocks,
                             tl_block_format format, int64_t shape[TL_MAX_RANK]) {
    const tl_block_info *info = tl_block_info_of(format);
    TL_REQUIRE(ctx, info != NULL, TL_ERR_ARGUMENT, "unknown block format: %" PRIu32, format);
    TL_TRY(tl_check_dtype(ctx, name, blocks->dtype, TL_ONLY(TL_U8)));
    TL_TRY(tl_check_rank(ctx, name, blocks, 1, TL_MAX_RANK));
    size_t last = blocks->rank - 1;
    size_t row_bytes = (size_t)blocks->shape[last];
    TL_REQUIRE(ctx, row_bytes % info->bytes == 0, TL_ERR_SHAPE,
               "%s has rows of %zu bytes, and a block of %s has %zu", name, row_bytes, info->name,
               info->bytes);
    for (size_t axis = 0; axis < last; axis++) {
        shape[axis] = blocks->shape[axis];
    }
    shape[last] = (int64_t)(row_bytes / info->bytes * info->elements);
    tl_tensor expanded; /* must be within the limit on elements too */
    return tl_describe(ctx, TL_F32, shape, blocks->rank, &expanded);
}

tl_status tl_check_blocks(tl_context *ctx, const char *name, const tl_tensor *blocks,
                          tl_block_format format, int64_t shape[TL_MAX_RANK]) {
    TL_TRY(tl_check_any_input(ctx, name, blocks));
    return tl_shape_of_blocks(ctx, name, blocks, format, shape);
}

tl_status tl_check_rank(tl_context *ctx, const char *name, const tl_tensor *x, size_t least,
                        size_t most) {
    if (x->rank >= least && x->rank <= most) {
        return TL_OK;
    }
    const char *bound = least == most ? "" : x->rank < least ? "at least " : "at most ";
    return tl_fail(ctx, TL_ERR_SHAPE, "%s has shape %s, expected rank %s%zu", name,
                   tl_shape_of(x).text, bound, x->rank < least ? least : most);
}

bool tl_has_shape(const tl_tensor *x, const int64_t *shape, size_t rank) {
    bool same = x->rank == rank;
    for (size_t axis = 0; same && axis < rank; axis++) {
        same = x->shape[axis] == shape[axis];
    }
    return same;
}

tl_status tl_check_shape(tl_context *ctx, const char *name, const tl_tensor *x,
                         const int64_t *shape, size_t rank) {
    TL_REQUIRE(ctx, tl_has_shape(x, shape, rank), TL_ERR_SHAPE, "%s has shape %s, expected %s",
               name, tl_shape_of(x).text, tl_shape_text(shape, rank).text);
    return TL_OK;
}

tl_status tl_check_broadcasts_to(tl_context *ctx, const char *name, const tl_tensor *x,
                                 const int64_t *shape, size_t rank) {
    bool fits = x->rank <= rank;
    for (size_t back = 1; fits && back <= x->rank; back++) {
        fits = x->shape[x->rank - back] == 1 || x->shape[x->rank - back] == shape[rank - back];
    }
    TL_REQUIRE(ctx, fits, TL_ERR_SHAPE, "%s has shape %s, which does not broadcast to %s", name,
               tl_shape_of(x).text, tl_shape_text(shape, rank).text);
    return TL_OK;
}

tl_status tl_resolve_axis(tl_context *ctx, size_t rank, int32_t axis, size_t *resolved) {
    int32_t count = rank != 0 ? (int32_t)rank : 1;
    TL_REQUIRE(ctx, axis >= -count && axis < count, TL_ERR_SHAPE,
               "axis %" PRId32 " is out of range: expected %" PRId32 " to %" PRId32, axis, -count,
               count - 1);
    *resolved = (size_t)(axis < 0 ? axis + count : axis);
    return TL_OK;
}

tl_status tl_broadcast_shapes(tl_context *ctx, int64_t *shape, size_t *rank, const int64_t *other,
                              size_t other_rank) {
    size_t broadcast_rank = tl_max_size(*rank, other_rank);
    int64_t broadcast[TL_MAX_RANK] = {0};
    for (size_t back = 1; back <= broadcast_rank; back++) {
        int64_t a = back <= *rank ? shape[*rank - back] : 1;
        int64_t b = back <= other_rank ? other[other_rank - back] : 1;
        TL_REQUIRE(ctx, a == b || a == 1 || b == 1, TL_ERR_SHAPE,
                   "shapes do not broadcast: %s and %s", tl_shape_text(shape, *rank).text,
                   tl_shape_text(other, other_rank).text);
        broadcast[broadcast_rank - back] = a == 1 ? b : a;
    }
    for (size_t axis = 0; axis < broadcast_rank; axis++) {
        shape[axis] = broadcast[axis];
    }
    *rank = broadcast_rank;
    return TL_OK;
}

/* Whether a cast to `dtype` rounds `value` to infinity. f16 and bf16 are cast through f32. */
static bool overflows(double value, tl_dtype dtype) {
    float least = dtype == TL_F16 ? 65520 : dtype == TL_BF16 ? 0x1.FFp127F : INFINITY;
    return dtype != TL_F64 && isfinite(value) && fabsf((float)value) >= least;
}

tl_status tl_check_value(tl_context *ctx, const char *name, double value, tl_dtype dtype) {
    TL_REQUIRE(ctx, !tl_is_float(dtype) || !overflows(value, dtype), TL_ERR_ARGUMENT,
               "%s does not fit %s, where it would be infinite", name, tl_dtype_name(dtype));
    if (!(TL_INTEGERS & TL_ONLY(dtype))) {
        return TL_OK;
    }
    int64_t most = dtype == TL_U8 ? UINT8_MAX : INT64_MAX >> (64 - 8 * tl_element_size(dtype));
    int64_t least = dtype == TL_U8 ? 0 : -most - 1;
    TL_REQUIRE(ctx, value - (double)least > -1 && value < (double)most + 1, TL_ERR_ARGUMENT,
               "%s does not fit %s, which holds %" PRId64 " to %" PRId64, name,
               tl_dtype_name(dtype), least, most);
    return TL_OK;
}
