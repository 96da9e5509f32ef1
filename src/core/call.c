/* The frame of a public call: what is put off until it ends, and ending it. */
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

tl_status tl_leave(tl_context *ctx, tl_status status) {
    while (ctx->cleanups != NULL) {
        tl_cleanup *cleanup = ctx->cleanups;
        ctx->cleanups = cleanup->next;
        run_cleanup(ctx, status, cleanup);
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

static inline tl_status push_cleanup(tl_context *ctx, tl_cleanup cleanup) {
    cleanup.allocated = ctx->cleanup_count >= TL_INLINE_CLEANUPS;
    tl_cleanup *pushed = cleanup.allocated ? tl_allocate(ctx, sizeof *pushed)
                                           : &ctx->inline_cleanups[ctx->cleanup_count++];
    if (pushed == NULL) {
        run_cleanup(ctx, TL_ERR_MEMORY, &cleanup);
        return TL_ERR_MEMORY;
    }
    cleanup.next = ctx->cleanups;
    *pushed = cleanup;
    ctx->cleanups = pushed;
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
