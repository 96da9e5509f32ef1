/* Lending a context's resources to an inner one, and taking its messages back. */
#include "runner/inner_context.h"

#include <string.h>

const char *tl_error_cause(const tl_context *ctx) {
    const char *message = ctx->error.message;
    const size_t length = strlen(ctx->outermost.operation);
    const bool is_prefixed = strncmp(message, ctx->outermost.operation, length) == 0 &&
                             strncmp(message + length, ": ", 2) == 0;
    return is_prefixed ? message + length + 2 : message;
}

tl_status tl_blame_node(tl_context *ctx, tl_status status, const char *name, const char *type) {
    const int32_t os_error = ctx->error.os_error;
    tl_report(ctx, status, 0, "node %s (%s): %s", tl_quote(name).text, type, tl_error_cause(ctx));
    ctx->error.os_error = os_error;
    return status;
}

tl_status tl_with_inner_context(tl_context *ctx, tl_work_fn *work, void *user) {
    tl_context *inner = tl_allocate(ctx, sizeof *inner);
    TL_TRY(tl_allocated(inner));
    memset(inner, 0, sizeof *inner);
    inner->runtime = ctx->runtime;
    inner->heap = ctx->heap;
    inner->isa = ctx->isa;
    inner->threads = ctx->threads;
    inner->grain = ctx->grain;
    inner->pool = ctx->pool;
    inner->cpus = ctx->cpus;
    inner->generator = ctx->generator;
    inner->profile = ctx->profile;
    inner->cancellation = ctx->cancellation;
    inner->frame = &inner->outermost;
    inner->outermost.operation = ctx->outermost.operation;
    /* The work may replace an inherited pool, and a fork meanwhile must not copy a stale one. */
    ctx->pool = NULL;
    const tl_status status = work(inner, user);
    ctx->pool = inner->pool;
    ctx->grain = inner->grain;
    ctx->started_ns = 0; /* the profile has the inner calls, and so not this one too */
    if (status == TL_OK) {
        ctx->generator = inner->generator;
    } else {
        tl_report(ctx, status, 0, "%s", tl_error_cause(inner));
        ctx->error.os_error = inner->error.os_error;
    }
    tl_release(ctx->long_error);
    ctx->long_error = inner->long_error;
    tl_release(inner);
    return status;
}
