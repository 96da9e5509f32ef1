/* What operations ask of a context's settings: its random number generator. */
#ifndef TL_CORE_CONTEXT_H
#define TL_CORE_CONTEXT_H

#include "core/call.h"

/* Gives the generator as it stands in `*start`, and moves it past `blocks` Philox counters. Call
 * it after all else that can fail, because a failed call must not move the generator. */
tl_status tl_draw(tl_context *ctx, uint64_t blocks, tl_generator *start);

#endif
