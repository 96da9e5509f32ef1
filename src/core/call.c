/* Opening and closing frames, and their lists of operands and cleanups. */
#include "core/call.h"

#include "core/profile.h"

#include <string.h>

static inline void run_cleanup(tl_context *ctx, tl_status status, const tl_cleanup *cleanup) {
    if (cleanup->run != NULL) {
        cleanup->run(ctx, status, cleanup->first, cleanup->second);
    } else if (status != TL_OK) {
        cleanup->destroy(cleanup->first);
    } else if (cleanup->second != NULL) {
        memcpy(cleanup->second, &cleanup->first, sizeof cleanup->first);
    }
}

static inline void run_cleanups_above(tl_context *ctx, size_t mark, tl_status status) {
    while (ctx->cleanup_count > mark) {
        tl_cleanup *cleanup = ctx->cleanups;
        ctx->cleanups = cleanup->next;
        ctx->cleanup_count--;
        run_cleanup(ctx, status, cleanup);
        if (ctx->cleanup_count >= TL_INLINE_CLEANUPS) {
            tl_release(cleanup);
        }
    }
}

static inline void forget_operands(tl_frame *frame) {
    if (frame->operand_count > TL_INLINE_OPERANDS) {
        tl_release(frame->heap_operands);
    }
    frame->operand_count = 0;
}

static inline tl_status confirm(tl_context *ctx, tl_frame *frame, tl_status status) {
    if (frame->confirm != NULL) {
        status = status == TL_OK ? frame->confirm(ctx) : status;
        frame->confirm = NULL;
    }
    return status;
}

tl_status tl_leave(tl_context *ctx, tl_status status) {
    status = confirm(ctx, &ctx->outermost, status);
    run_cleanups_above(ctx, 0, status);
    forget_operands(&ctx->outermost);
    if (status == TL_OK) {
        ctx->error.os_error = 0;
        ctx->error.message[0] = '\0';
        if (ctx->profile != NULL) {
            tl_profile_call(ctx);
        }
    }
    atomic_store_explicit(&ctx->busy, false, memory_order_release);
    return status;
}

void tl_open_frame(tl_context *ctx, tl_frame *frame) {
    frame->outer = ctx->frame;
    frame->cleanup_mark = ctx->cleanup_count;
    frame->outer_flops = ctx->flops;
    ctx->frame = frame;
    ctx->flops = 0;
}

tl_status tl_close_frame(tl_context *ctx, tl_status status) {
    tl_frame *frame = ctx->frame;
    status = confirm(ctx, frame, status);
    run_cleanups_above(ctx, frame->cleanup_mark, status);
    forget_operands(frame);
    ctx->frame = frame->outer;
    if (status == TL_OK) {
        ctx->flops += frame->outer_flops;
    } else {
        ctx->flops = frame->outer_flops;
        tl_prefix_error(&ctx->error, ctx->frame->operation);
    }
    return status;
}

/* The array is full whenever the count is a power of two, and then doubles. */
tl_status tl_note_heap_operand(tl_context *ctx, tl_operand operand) {
    _Static_assert((TL_INLINE_OPERANDS & (TL_INLINE_OPERANDS - 1)) == 0, "a power of two");
    tl_frame *frame = ctx->frame;
    size_t count = frame->operand_count;
    if ((count & (count - 1)) == 0) {
        tl_operand *grown = tl_allocate(ctx, 2 * count * sizeof *grown);
        TL_TRY(tl_allocated(grown));
        memcpy(grown, tl_operands(frame), count * sizeof *grown);
        forget_operands(frame);
        frame->heap_operands = grown;
    }
    frame->heap_operands[count] = operand;
    frame->operand_count = count + 1;
    return TL_OK;
}

static inline tl_status push_cleanup(tl_context *ctx, tl_cleanup cleanup) {
    tl_cleanup *pushed = ctx->cleanup_count < TL_INLINE_CLEANUPS
                             ? &ctx->inline_cleanups[ctx->cleanup_count]
                             : tl_allocate(ctx, sizeof *pushed);
    if (pushed == NULL) {
        run_cleanup(ctx, TL_ERR_MEMORY, &cleanup);
        return TL_ERR_MEMORY;
    }
    cleanup.next = ctx->cleanups;
    *pushed = cleanup;
    ctx->cleanups = pushed;
    ctx->cleanup_count++;
    return TL_OK;
}

tl_status tl_defer(tl_context *ctx, tl_cleanup_fn *run, void *first, void *second) {
    return push_cleanup(ctx, (tl_cleanup){.run = run, .first = first, .second = second});
}

tl_status tl_hand_over(tl_context *ctx, tl_destroy_fn *destroy, void *object, void *out) {
    return push_cleanup(ctx, (tl_cleanup){.destroy = destroy, .first = object, .second = out});
}

static void release_scratch(tl_context *ctx, tl_status status, void *block, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_release(block);
}

void *tl_scratch(tl_context *ctx, size_t bytes) {
    void *block = tl_allocate(ctx, bytes);
    return block != NULL && tl_defer(ctx, release_scratch, block, NULL) == TL_OK ? block : NULL;
}
