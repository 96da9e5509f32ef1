/* Opening a segment by name, and waiting for the name to appear. */
#include "shm/named/migrate.h"
#include "shm/segment/probe.h"
#include "shm/segment/wait.h"

#include <errno.h>

tl_status tl_segment_open(tl_context *ctx, const char *name, tl_segment_kind kind,
                          const tl_shared_options *given, tl_segment **out) {
    tl_shared_options options;
    tl_path path;
    tl_segment *segment;
    TL_TRY(tl_read_shared_options(ctx, given, kind, false, &options));
    TL_TRY(tl_segment_path(ctx, name, &path));
    TL_TRY(tl_check_cancelled(ctx, options.timeout_ns, "the name", name));
    TL_TRY(tl_segment_new(ctx, name, options.flags, &segment));
    tl_backoff backoff = tl_backoff_for(options.timeout_ns, TL_NAME_POLL_NS);
    tl_backoff_watch(&backoff, ctx);
    do {
        tl_status status = tl_attach_or_migrate(ctx, segment, &path, kind, options.timeout_ns);
        if (status != TL_ERR_NOT_FOUND) {
            return status == TL_OK ? tl_segment_return(ctx, segment, &options, out) : status;
        }
    } while (tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, name));
    TL_REQUIRE(ctx, options.timeout_ns == 0, TL_ERR_TIMEOUT,
               "timed out waiting for %s to appear in namespace %s", tl_quote(name).text,
               tl_quote(ctx->runtime->shared_namespace).text);
    return tl_fail_lookup(ctx, name, ENOENT);
}
