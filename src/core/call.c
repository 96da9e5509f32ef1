/* The frame of a public call: what is put off until it ends, and ending it. */
#include "core/call.h"

#include "core/profile.h"

tl_status tl_leave(tl_context *ctx, tl_status status) {
    while (ctx->cleanups != NULL) {
        tl_cleanup *cleanup = ctx->cleanups;
        ctx->cleanups = cleanup->next;
        cleanup->run(ctx, status, cleanup->first, cleanup->second);
        if (cleanup->allocated) {
            tl_release(cleanup);
        }
    }
    ctx->cleanup_count = 0;
    ctx->input_count = 0;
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

tl_status tl_defer(tl_context *ctx, tl_cleanup_fn *run, void *first, void *second) {
    bool allocated = ctx->cleanup_count >= TL_INLINE_CLEANUPS;
    tl_cleanup *cleanup =
        allocated ? tl_allocate(ctx, sizeof *cleanup) : &ctx->inline_cleanups[ctx->cleanup_count++];
    if (cleanup == NULL) {
        run(ctx, TL_ERR_MEMORY, first, second);
        return TL_ERR_MEMORY;
    }
    *cleanup = (tl_cleanup){run, first, second, ctx->cleanups, allocated};
    ctx->cleanups = cleanup;
    return TL_OK;
}

static void release_scratch(tl_context *ctx, tl_status status, void *block, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_release(block);
}

void *tl_scratch(tl_context *ctx, size_t bytes) {
    void *block = tl_allocate(ctx, bytes);
    return block != NULL && tl_defer(ctx, release_scratch, block, NULL) == TL_OK ? block : NULL;
}
