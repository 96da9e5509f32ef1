/* The tape under faults. A backward pass that fails is called again, and must go on. */
#include "robustness/faults/script.h"

tl_tape *begin_recording(void) {
    tl_tape *tape;
    CALL(tl_tape_create, OUT(tape));
    track_on(faulty_ctx, tape);
    return tape;
}

void take_gradients(tl_tape *tape, const tl_tensor *result) {
    const tl_tensor *seed =
        watch_constant(tl_tensor_dtype(result), tl_tensor_shape(result), tl_tensor_rank(result));
    CALL(tl_tape_backward, tape, result, seed, NULL);
    for (size_t index = 0; tracked_at(index) != NULL; index++) {
        CALL(tl_tape_gradients, tape, (const tl_tensor *[]){tracked_at(index)}, 1, NEW(tl_tensor));
    }
}

static tl_status pass_on(void *user, tl_context *context, const tl_tensor *const *saved,
                         const tl_tensor *const *result_gradients, const bool *wanted,
                         tl_tensor **gradients) {
    (void)user, (void)wanted;
    tl_status status = tl_tensor_alias(context, result_gradients[0], &gradients[0]);
    return status == TL_OK ? tl_tensor_alias(context, saved[0], &gradients[1]) : status;
}

SHM_TEST(faults, tape) {
    SCRIPT {
        tl_tape *tape = begin_recording();
        tl_tensor *x, *y;
        CALL(tl_tape_watch, tape, CONSTANT(3), OUT(x));
        const tl_tensor *inputs[] = {x, x}, *results[] = {CONSTANT(2, 3)};
        CALL(tl_tape_custom, inputs, 2, results, 1, pass_on,
             OPTIONS(tl_custom_options, .saved = results, .saved_count = 1), OUT(y));
        take_gradients(tape, y);
        CALL(tl_tape_gradients, tape, inputs, 1, NEW(tl_tensor));
    }
}
