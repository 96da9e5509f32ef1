/* Saving and restoring the position of a context's generator. */
#include "ops/random/generator.h"

#include "core/context.h"

tl_status tl_read_generator(tl_context *ctx, tl_generator_state *state) {
    TL_REQUIRE_POINTER(ctx, state);
    /* Drawing nothing makes an unseeded generator take its entropy now. */
    tl_generator now;
    TL_TRY(tl_draw(ctx, 0, &now));
    *state = (tl_generator_state){now.seed, now.stream, now.counter};
    return TL_OK;
}

void tl_write_generator(tl_context *ctx, tl_generator_state state) {
    ctx->generator = (tl_generator){.seed = state.seed,
                                    .stream = state.stream,
                                    .counter = state.counter,
                                    .process = tl_process_number(ctx->runtime),
                                    .seeded = true};
}

static tl_status set_generator(tl_context *ctx, const tl_generator_state *state) {
    TL_REQUIRE_POINTER(ctx, state);
    tl_write_generator(ctx, *state);
    return TL_OK;
}

tl_status tl_context_generator(tl_context *ctx, tl_generator_state *state) {
    return TL_CALL(ctx, "context_generator", tl_read_generator(ctx, state));
}

tl_status tl_context_set_generator(tl_context *ctx, const tl_generator_state *state) {
    return TL_CALL(ctx, "context_set_generator", set_generator(ctx, state));
}
