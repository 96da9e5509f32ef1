/* Taking a dropout mask from the context's generator. docs/internals/random.md defines it. */
#include "ops/random/dropout_mask.h"

#include "core/context.h"

#include <math.h>

static void return_draws(tl_context *ctx, tl_status status, void *mask, void *unused) {
    (void)unused;
    if (status != TL_OK) {
        ctx->generator.counter = ((const tl_dropout_mask *)mask)->sequence.counter;
    }
}

tl_status tl_draw_dropout_mask(tl_context *ctx, const char *name, double probability, size_t count,
                               tl_dropout_mask *mask) {
    TL_REQUIRE(ctx, probability >= 0 && probability <= 1, TL_ERR_ARGUMENT, "%s must be from 0 to 1",
               name);
    const double bound = ceil(probability * 0x1p32);
    *mask = (tl_dropout_mask){.threshold = bound < UINT32_MAX ? (uint32_t)bound : UINT32_MAX,
                              .scale = probability < 1 ? 1 / (1 - probability) : 0};
    if (probability == 0) {
        return TL_OK;
    }
    tl_generator start;
    TL_TRY(tl_draw(ctx, tl_blocks_for(count, sizeof(uint32_t)), &start));
    mask->sequence = (tl_sequence){start.seed, start.stream, start.counter};
    return tl_defer(ctx, return_draws, mask, NULL);
}
