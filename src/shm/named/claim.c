/* Waiting for the claim on a name. */
#include "shm/named/claim.h"

#include "shm/segment/wait.h"

#include <errno.h>

static void release(tl_context *ctx, tl_status status, void *claim, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_os_claim_release(claim);
}

tl_status tl_claim_new(tl_context *ctx, tl_claim **out) {
    *out = tl_scratch(ctx, sizeof **out);
    TL_TRY(tl_allocated(*out));
    (*out)->descriptor = -1;
    return tl_defer(ctx, release, *out, NULL);
}

tl_status tl_claim_name(tl_context *ctx, tl_claim *claim, tl_claim_purpose purpose,
                        const tl_path *path, const char *name, int64_t timeout_ns) {
    uint64_t key = tl_path_hash(path) << 1 | purpose;
    tl_backoff backoff = tl_backoff_for(timeout_ns != 0 ? timeout_ns : -1, TL_NAME_POLL_NS);
    /* So that a cancelled context does not fail by chance, in a race of microseconds. */
    backoff.cancellable_pause = backoff.longest_pause;
    tl_backoff_watch(&backoff, ctx);
    do {
        if (tl_os_claim(ctx->runtime->shared_directory, key, claim) != EAGAIN) {
            return TL_OK;
        }
    } while (tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, name));
    return tl_fail(ctx, TL_ERR_TIMEOUT, "timed out waiting for another caller to %s %s",
                   purpose == TL_CLAIM_TO_CREATE ? "create" : "migrate", tl_quote(name).text);
}
