/* The arguments that a script gives its calls. Each is watched from then on: a call that fails must
 * change none, and one that succeeds must leave them all as it does with no fault. */
#ifndef TESTS_FAULTS_WATCH_H
#define TESTS_FAULTS_WATCH_H

#include "support/scratch_shm.h"

/* A tensor of floats in [0, 1), or of integers that are 0 or 1. `X` has the variant's dtype. */
#define T(dtype, ...) watch_tensor(dtype, SHAPE(__VA_ARGS__))
#define X(...) T(0, __VA_ARGS__)

/* An `out` parameter, with or without a variable to receive the handle. The script's end destroys
 * it, unless DROP has. */
#define OUT(variable) (watch_out(KIND_OF(variable), &(variable)), &(variable))
#define NEW(type) ((__typeof__(type) **)watch_out(KIND_OF((type *)NULL), NULL))

/* The same for a handle that the script must destroy, and whose contents may differ. */
#define UNREAD(variable) (watch_out(KIND_unread, &(variable)), &(variable))

/* A `result` parameter: NULL or a destination, depending on the variant. */
#define Y watch_result()

/* A `result` parameter that is NULL in every variant. */
#define NEW_RESULT(variable) ((variable) = watch_new_result())

/* A pointer to a number, or to a struct whose `size` is set. */
#define VALUE(type) ((type *)watch_value(0))
#define SIZED(type) ((type *)watch_value(sizeof(type)))

/* clang-format off */
#define HANDLES(each)                                                                          \
    each(runtime) each(context) each(tensor) each(bundle) each(linear) each(conv) each(rnn)    \
    each(mutex) each(guard) each(semaphore) each(barrier) each(queue) each(slot) each(loader)  \
    each(worker) each(board) each(listing) each(bundle_builder) each(cancellation) each(tape)  \
    each(writable_bundle) each(group) each(model) each(sequence)
#define KIND_NAME(name) KIND_##name,
#define KIND_CHOICE(name) , tl_##name *: KIND_##name
#define KIND_OF(handle) _Generic((handle) HANDLES(KIND_CHOICE))
typedef enum { HANDLES(KIND_NAME) KIND_unread, KIND_value } watched_kind;
/* clang-format on */

tl_tensor *watch_tensor(tl_dtype dtype, const int64_t *shape, size_t rank);
void *watch_out(watched_kind kind, void *variable);
tl_tensor **watch_result(void);
tl_tensor **watch_new_result(void);
void *watch_value(size_t size);

/* From now on in this run, X is f32 or f64, and `tape` tracks it. So it does W, of a given dtype.
 * CONSTANT has the dtype of X, and is not tracked. */
void track_on(tl_context *context, tl_tape *tape);
#define W(dtype, ...) watch_tracked(dtype, SHAPE(__VA_ARGS__))
#define CONSTANT(...) watch_constant(0, SHAPE(__VA_ARGS__))
tl_tensor *watch_tracked(tl_dtype dtype, const int64_t *shape, size_t rank);
tl_tensor *watch_constant(tl_dtype dtype, const int64_t *shape, size_t rank);

/* The tracked tensors in the order of their making, and then NULL. */
const tl_tensor *tracked_at(size_t index);

/* The rest is for script.c. With `destinations`, each Y has the shape that it last came out with.
 */
void start_watching(tl_dtype floats, bool scramble, bool destinations);
void note_before_call(void);

/* After a call that failed: says what it changed, or gives NULL, and forgets its arguments. */
const char *note_failure(void);

/* After a call that succeeded: gives a digest of all that is watched, and of the files. */
uint64_t note_success(void);

void destroy_watched(const void *handle);
void destroy_all_watched(void);

#endif
