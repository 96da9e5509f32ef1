/* Lets the oracle's small cases reach every thread, which the public API has no way to ask for. */
#include "core/context.h"

void split_small_jobs(tl_context *ctx);

void split_small_jobs(tl_context *ctx) {
    ctx->grain = (tl_grain){.cycles = 1e-3};
}
