/* The context's Philox generator and its cancellation, as other modules use them. The public
 * headers declare the rest of context.c. */
#ifndef TL_CORE_CONTEXT_H
#define TL_CORE_CONTEXT_H

#include "core/call.h"

/* Copies the generator's state to `*start`, and advances its counter by `blocks`. Call it after
 * everything else that can fail, because a failed call must not advance the generator. */
tl_status tl_draw(tl_context *ctx, uint64_t blocks, tl_generator *start);

/* Drops one reference. NULL is allowed. */
void tl_cancellation_release(struct tl_cancellation *cancellation);

#endif
