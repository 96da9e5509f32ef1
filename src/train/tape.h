/* The checks that a tape's public functions share. */
#ifndef TL_TRAIN_TAPE_H
#define TL_TRAIN_TAPE_H

#include "tape/node.h"
#include "tape/rule.h"

/* Fails unless `ctx` created the tape, and is not in its backward pass. */
tl_status tl_check_tape(tl_context *ctx, const tl_tape *tape);

static inline tl_status tl_check_recording(tl_context *ctx, const tl_tape *tape) {
    TL_REQUIRE(ctx, tl_recorder_of(&tape->tracker) != NULL, TL_ERR_ARGUMENT,
               "the tape has finished: make a new one for each step, or retain it in backward");
    return TL_OK;
}

/* Relaxed, because another context only compares it, and then leaves the tape alone. */
static inline void tl_set_recorder(tl_tape *tape, const tl_context *recorder) {
    atomic_store_explicit(&tape->tracker.recorder, recorder, memory_order_relaxed);
}

#endif
