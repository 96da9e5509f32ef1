/* Reading and replacing the state of a context's generator, inside a call. */
#ifndef TL_OPS_RANDOM_GENERATOR_H
#define TL_OPS_RANDOM_GENERATOR_H

#include "tenlane/random.h"

/* The body of tl_context_generator. */
tl_status tl_read_generator(tl_context *ctx, tl_generator_state *state);

void tl_write_generator(tl_context *ctx, tl_generator_state state);

#endif
