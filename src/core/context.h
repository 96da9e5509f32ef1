/* The context's Philox generator, as random operations use it. The public headers declare the rest
 * of context.c. */
#ifndef TL_CORE_CONTEXT_H
#define TL_CORE_CONTEXT_H

#include "core/call.h"

/* Copies the generator's state to `*start`, and advances its counter by `blocks`. Call it after
 * everything else that can fail, because a failed call must not advance the generator. */
tl_status tl_draw(tl_context *ctx, uint64_t blocks, tl_generator *start);

#endif
