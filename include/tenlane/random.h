/* Random numbers from the context's generator. For one seed and stream, the values are the same
 * for any thread count, strides, instruction set and release. A failed call draws nothing. */
#ifndef TENLANE_RANDOM_H
#define TENLANE_RANDOM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Fills a floating tensor with numbers spread evenly from `low` up to, and never equal to, `high`.
 * Both are first rounded to the dtype, where they must be finite. If they are then equal, every
 * element is `low`.
 */
tl_status tl_random_uniform(tl_context *ctx, double low, double high, tl_tensor *dst);

/** Fills a floating tensor with normal numbers of this mean and standard deviation. */
tl_status tl_random_normal(tl_context *ctx, double mean, double deviation, tl_tensor *dst);

/**
 * Fills a tensor with equally likely integers from `low` to `high - 1`. The dtype may be any that
 * holds them all exactly.
 */
tl_status tl_random_integer(tl_context *ctx, int64_t low, int64_t high, tl_tensor *dst);

/** Sets each element of a tensor of any dtype to 1 with this probability, and otherwise to 0. */
tl_status tl_random_bernoulli(tl_context *ctx, double probability, tl_tensor *dst);

/**
 * As `tl_random_bernoulli`, with a probability for each element. `probabilities` is floating, and
 * is broadcast to the shape of `dst`.
 */
tl_status tl_random_bernoulli_each(tl_context *ctx, const tl_tensor *probabilities, tl_tensor *dst);

/** Fills an integer tensor of shape `[n]` with 0 to `n - 1`, every order being equally likely. */
tl_status tl_random_permutation(tl_context *ctx, tl_tensor *dst);

/** Options for `tl_random_categorical`. Zero is each field's default. */
typedef struct tl_categorical_options {
    /** `sizeof(tl_categorical_options)`. */
    size_t size;
    /** Keeps this many of the likeliest classes, the first of equals. The default is all. */
    int64_t top_k;
    /**
     * Then keeps the fewest of the likeliest classes that hold this share, up to 1, of the
     * probability that is left. The default is all.
     */
    double top_p;
} tl_categorical_options;

/**
 * Draws a class for each row of `logits`, of shape `[..., classes]`, with the probabilities
 * `softmax(logits / temperature)`. The result is i64, of shape `[...]`. Temperature 0 takes the
 * first largest logit. A class whose logit is minus infinity is never drawn. A row of only such
 * classes, or with NaN or plus infinity, is `TL_ERR_ARGUMENT`.
 */
tl_status tl_random_categorical(tl_context *ctx, const tl_tensor *logits, double temperature,
                                const tl_categorical_options *options, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
