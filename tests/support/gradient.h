/* Checking gradients against finite differences. */
#ifndef TESTS_SUPPORT_GRADIENT_H
#define TESTS_SUPPORT_GRADIENT_H

#include "support/support.h"

/* Computes one floating `*result`, which starts as NULL, from `inputs` of one dtype, f32 or f64. It
 * destroys all else that it makes, and joins several results into one. If it draws random numbers,
 * each run finds the generator freshly seeded. */
typedef tl_status forward_fn(tl_context *context, const tl_tensor *const *inputs, const void *user,
                             tl_tensor **result);

enum { MAX_GRADIENT_INPUTS = 20 };

/* Checks the gradients of a random weighted sum of the result, with respect to these f64 inputs:
 *
 * - in f64, against central differences: in each element of a small input, and along random
 *   directions in a large one. So no input may be within 1e-5 of a kink.
 * - with each input tracked alone, and with all under other strides.
 * - in f32, against f64, with assert_everywhere: so with the same bits at every thread count.
 */
#define assert_gradients(forward, user, ...) \
    check_gradients(forward, user, ARRAY(tl_tensor *, __VA_ARGS__), true, __FILE__, __LINE__)

/* Without the f32 part, for an operation whose constants are f64, such as a frozen layer's. */
#define assert_f64_gradients(forward, user, ...) \
    check_gradients(forward, user, ARRAY(tl_tensor *, __VA_ARGS__), false, __FILE__, __LINE__)

void check_gradients(forward_fn *forward, const void *user, const tl_tensor *const *inputs,
                     size_t count, bool in_f32, const char *file, int line);

/* The gradients of `inputs`, which may be f32 or f64, for this gradient of the result, kept. One
 * that the result does not depend on is zeros. */
void gradients_of(forward_fn *forward, const void *user, const tl_tensor *const *inputs,
                  size_t count, const tl_tensor *seed, tl_tensor **gradients);

#endif
