/* Reverse-mode automatic differentiation. */
#ifndef TENLANE_TAPE_H
#define TENLANE_TAPE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * The record of one forward pass, from which `tl_tape_backward` computes gradients. Only the
 * context that created it can record on it.
 *
 * An operation is recorded when one of its inputs is a tracked handle. Its floating results are
 * then new, read-only and tracked, and must be f32 or f64. It fails with `TL_ERR_UNSUPPORTED` if it
 * has no gradient, or is given a destination. Once the tape has finished or is destroyed, its
 * handles are no longer tracked.
 *
 * The tape saves the tensors that the gradients will need. Until it has used one, a write to its
 * storage fails with `TL_ERR_READ_ONLY`. Memory that the library does not own is copied instead.
 * The exception is a watched tensor in shared memory, which others may change meanwhile (Hogwild).
 */
typedef struct tl_tape tl_tape;

/** Creates an empty tape. That is cheap: make one for each step. */
tl_status tl_tape_create(tl_context *ctx, tl_tape **out);

/** Destroys the tape, with what it has saved and the gradients left in it. No call may be using it.
 */
void tl_tape_destroy(tl_tape *tape);

/**
 * Asks for the gradient of `x`, which is f32 or f64, and gives a tracked handle on its elements.
 * All that comes from watching the same view of the same storage again adds to the same gradient.
 */
tl_status tl_tape_watch(tl_context *ctx, tl_tape *tape, const tl_tensor *x, tl_tensor **out);

/** Backward flag: keep the saved tensors and go on recording, as PyTorch's `retain_graph`. */
#define TL_BACKWARD_RETAIN 1

/** Options for `tl_tape_backward`. Zero is each field's default. */
typedef struct tl_backward_options {
    /** `sizeof(tl_backward_options)`. */
    size_t size;
    /** A combination of the `TL_BACKWARD_` flags. */
    uint64_t flags;
} tl_backward_options;

/**
 * Adds the gradient of `loss` to that of each watched tensor, and finishes the tape. `seed` is the
 * gradient of `loss` itself, with its shape and dtype. If `loss` has one element, NULL means 1.
 *
 * Each saved tensor is freed after its last use. If the call fails part of the way, for lack of
 * memory or in a function of the user's, a call with the same arguments goes on from there.
 */
tl_status tl_tape_backward(tl_context *ctx, tl_tape *tape, const tl_tensor *loss,
                           const tl_tensor *seed, const tl_backward_options *options);

/**
 * Takes out of the tape the gradients of `count` tensors, each as it was given to `tl_tape_watch`
 * or returned by it. A gradient is a new, writable tensor with storage of its own, in its tensor's
 * axis order. It is NULL if the tensor was not watched, no loss depended on it, or it was already
 * taken. `out` has room for `count` handles, and all are NULL on failure.
 */
tl_status tl_tape_gradients(tl_context *ctx, tl_tape *tape, const tl_tensor *const *tensors,
                            size_t count, tl_tensor **out);

/**
 * A backward function of the user's, which may make any call on `ctx`. It gets the tensors that it
 * saved, and the gradient of each result, which is NULL if the loss does not depend on that one.
 * Where `wanted[i]` is true, it sets `gradients[i]` to a new handle on the gradient of input `i`,
 * or leaves NULL for none. The tape destroys those handles, even after a failure. A gradient with
 * a shape to which its input broadcasts is summed down.
 */
typedef tl_status (*tl_backward_fn)(void *user, tl_context *ctx, const tl_tensor *const *saved,
                                    const tl_tensor *const *result_gradients, const bool *wanted,
                                    tl_tensor **gradients);

/** Options for `tl_tape_custom`. Zero is each field's default. */
typedef struct tl_custom_options {
    /** `sizeof(tl_custom_options)`. */
    size_t size;
    /** Tensors to save for the backward function. */
    const tl_tensor *const *saved;
    /** How many there are. */
    size_t saved_count;
    /**
     * Called once when the backward function is no longer needed, unless `tl_tape_custom` fails. It
     * must make no call on the context.
     */
    tl_release_fn release;
    /** Passed to both functions. */
    void *user;
} tl_custom_options;

/**
 * Records an operation of the user's own, as `torch.autograd.Function` does. The caller has already
 * computed its f32 or f64 `results`, usually from detached `inputs`. `out` has room for
 * `result_count` handles, and receives read-only ones on those results, which are tracked if an
 * input is. All are NULL on failure.
 */
tl_status tl_tape_custom(tl_context *ctx, const tl_tensor *const *inputs, size_t input_count,
                         const tl_tensor *const *results, size_t result_count,
                         tl_backward_fn backward, const tl_custom_options *options,
                         tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
