/* Recording any call of a script on a tape, and running its gradient. */
#ifndef TESTS_FUZZ_SCRIPT_TAPE_H
#define TESTS_FUZZ_SCRIPT_TAPE_H

#include "robustness/fuzz/script/operands.h"

/* Gives false if there is no memory for a tape. */
bool begin_recording(void);

/* While recording, mostly a new tracked handle on an f32 or f64 `x`. Otherwise NULL. */
tl_tensor *maybe_tracked(const tl_tensor *x);

/* If `y` is tracked, requires that its backward pass fails for nothing but lack of memory. */
void run_backward(const tl_tensor *y);

/* Takes the gradients, which both runs must agree on. */
void end_recording(void);

#endif
