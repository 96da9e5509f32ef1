/* Recording any call of a script on a tape, and the calls that take a tape. */
#include "robustness/fuzz/script/tape.h"

#include "robustness/fuzz/script/elements.h"

enum { MOST_TRACKED = 32 };

static tl_tape *recording;
static tl_tensor *tracked[MOST_TRACKED];
static size_t tracked_count;
static bool stopped;

bool begin_recording(void) {
    stopped = false;
    return note_status(tl_tape_create(valid_ctx, &recording));
}

tl_tensor *maybe_tracked(const tl_tensor *x) {
    bool trainable = tl_tensor_dtype(x) == TL_F32 || tl_tensor_dtype(x) == TL_F64;
    tl_tensor *handle = NULL;
    if (recording != NULL && trainable && tracked_count < MOST_TRACKED && choose(4) != 3 &&
        note_status(tl_tensor_alias(valid_ctx, x, &tracked[tracked_count]))) {
        note_status(tl_tape_watch(valid_ctx, recording, tracked[tracked_count++], &handle));
    }
    return handle;
}

static bool succeeds_if_it_fits(tl_status status) {
    REQUIRE(status == TL_OK || status == TL_ERR_MEMORY);
    stopped |= status != TL_OK;
    return note_status(status);
}

void run_backward(const tl_tensor *y) {
    if (!stopped && tl_tensor_is_tracked(y) && is_small(y)) {
        tl_tensor *seed = new_tensor(form_of(y), (unsigned)choose_raw(2), 0);
        const tl_backward_options retain = {sizeof retain, TL_BACKWARD_RETAIN};
        if (seed != NULL) {
            succeeds_if_it_fits(tl_tape_backward(valid_ctx, recording, y, seed, &retain));
        }
        tl_tensor_destroy(seed);
    }
}

void end_recording(void) {
    for (; tracked_count > 0; tracked_count--) {
        const tl_tensor *x = tracked[tracked_count - 1];
        tl_tensor *gradient = NULL, *indices = NULL;
        if (!stopped &&
            succeeds_if_it_fits(
                tracked_count % 2
                    ? tl_tape_sparse_gradients(valid_ctx, recording, &x, 1, &indices, &gradient)
                    : tl_tape_gradients(valid_ctx, recording, &x, 1, &gradient))) {
            record(is_small(gradient) ? digest_values(gradient) : 0);
        }
        tl_tensor_destroy(gradient);
        tl_tensor_destroy(indices);
        tl_tensor_destroy(tracked[tracked_count - 1]);
    }
    tl_tape_destroy(recording);
    recording = NULL;
}

/* Gives the saved tensor as the gradient, whatever its form. */
static tl_status give_saved(void *user, tl_context *context, const tl_tensor *const *saved,
                            const tl_tensor *const *result_gradients, const bool *wanted,
                            tl_tensor **gradients) {
    (void)result_gradients, (void)wanted;
    return user != NULL ? tl_tensor_alias(context, saved[0], &gradients[0]) : TL_ERR_IO;
}

/* On a tape of its own, which finishes. A custom operation's backward pass may rightly fail. */
static void whole_pass(void) {
    tl_tape *outer = recording, *tape = NULL;
    recording = NULL;
    form f = choose_form(float_dtype(), 0, 3);
    tl_tensor *x = NULL, *y = NULL, *gradient = NULL;
    step(tl_tape_create(ctx, out_to(&tape)));
    step(tl_tape_watch(ctx, OR_NULL(tape), operand(narrowed(f)), out_to(&x)));
    const tl_tensor *inputs[] = {x}, *results[] = {operand(f)}, *saved[] = {operand(f)};
    const tl_custom_options *options =
        SIZED(tl_custom_options, .saved = OR_NULL(saved), .saved_count = 1, .user = OR_NULL(&f));
    step(tl_tape_custom(ctx, OR_NULL(inputs), 1, OR_NULL(results), 1, OR_NULL(give_saved), options,
                        out_to(&y)));
    for (unsigned passes = 1 + choose(2); passes > 0; passes--) {
        step(tl_tape_backward(ctx, OR_NULL(tape), y, optional(f),
                              SIZED(tl_backward_options, .flags = flags_of(TL_BACKWARD_RETAIN))));
    }
    /* A gradient may be NULL after a success too. */
    REQUIRE(step(tl_tape_gradients(ctx, OR_NULL(tape), OR_NULL(inputs), 1, OR_NULL(&gradient))) ||
            gradient == NULL);
    tl_tape_destroy(tape);
    keep(x);
    keep(y);
    keep(gradient);
    recording = outer;
}

FAMILY(tape_family, NULL, whole_pass);
