/* Random numbers from the context's generator. For one seed and stream, the values are the same for
 * any thread count, strides, instruction set and release. A failed call does not advance the
 * generator. */
#ifndef TENLANE_RANDOM_H
#define TENLANE_RANDOM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The whole state of a generator, which decides all the values that follow. */
typedef struct tl_generator_state {
    /** As given to `tl_context_seed`, or else from system entropy. */
    uint64_t seed;
    /** Likewise. */
    uint64_t stream;
    /** The position in the stream: the number of Philox blocks used since seeding. */
    uint64_t counter;
} tl_generator_state;

/**
 * Gives the state of the context's generator, and does not advance it. As a draw would, it takes
 * entropy if there is no seed yet, and gives `TL_ERR_FORKED` if the seed is from before a fork.
 */
tl_status tl_context_generator(tl_context *ctx, tl_generator_state *state);

/**
 * Puts the context's generator in a state that any context of any process had. The values that
 * follow are those that followed there. The generator then counts as seeded.
 */
tl_status tl_context_set_generator(tl_context *ctx, const tl_generator_state *state);

/**
 * Fills a floating tensor with uniform random numbers from `low` (inclusive) to `high` (exclusive).
 * Both bounds are first rounded to the dtype, and must be finite in it. If they are then equal,
 * every element is `low`.
 */
tl_status tl_random_uniform(tl_context *ctx, double low, double high, tl_tensor *dst);

/** Fills a floating tensor with normal (Gaussian) samples of this mean and standard deviation. */
tl_status tl_random_normal(tl_context *ctx, double mean, double deviation, tl_tensor *dst);

/**
 * Fills a tensor with uniform random integers from `low` to `high - 1`. The dtype may be any that
 * represents them all exactly.
 */
tl_status tl_random_integer(tl_context *ctx, int64_t low, int64_t high, tl_tensor *dst);

/** Sets each element of a tensor of any dtype to 1 with this probability, and otherwise to 0. */
tl_status tl_random_bernoulli(tl_context *ctx, double probability, tl_tensor *dst);

/**
 * As `tl_random_bernoulli`, with a probability for each element. `probabilities` is floating, and
 * is broadcast to the shape of `dst`.
 */
tl_status tl_random_bernoulli_each(tl_context *ctx, const tl_tensor *probabilities, tl_tensor *dst);

/**
 * `torch.randperm`: fills an integer tensor of shape `[n]` with a uniform random permutation of 0
 * to `n - 1`.
 */
tl_status tl_random_permutation(tl_context *ctx, tl_tensor *dst);

/** Options for `tl_random_categorical`. Zero is each field's default. */
typedef struct tl_categorical_options {
    /** `sizeof(tl_categorical_options)`. */
    size_t size;
    /**
     * Top-k sampling: keeps this many of the likeliest classes. A tie goes to the lower index. The
     * default is all.
     */
    int64_t top_k;
    /**
     * Top-p (nucleus) sampling, applied after `top_k`: keeps the smallest set of likeliest classes
     * that holds this fraction, up to 1, of the remaining probability. The default is all.
     */
    double top_p;
} tl_categorical_options;

/**
 * Samples a class for each row of `logits`, of shape `[..., classes]`, with the probabilities
 * `softmax(logits / temperature)`. The result is i64, of shape `[...]`. Temperature 0 is greedy: it
 * takes the first largest logit. A class whose logit is minus infinity is never drawn. A row of
 * only such classes, or with NaN or plus infinity, is `TL_ERR_ARGUMENT`.
 */
tl_status tl_random_categorical(tl_context *ctx, const tl_tensor *logits, double temperature,
                                const tl_categorical_options *options, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
