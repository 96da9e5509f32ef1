/* Scaled dot-product attention, and rotary position embedding. */
#ifndef TENLANE_ATTENTION_H
#define TENLANE_ATTENTION_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Attention flag: a query sees no key after its own position, as `is_causal`. It is the default of
 * `tl_attention_cached`.
 */
#define TL_ATTENTION_CAUSAL 1
/** Attention flag: use the options' `scale`. */
#define TL_ATTENTION_SCALED 2
/**
 * Attention flag: a query sees later keys too. It is the default of `tl_attention`, and an error
 * beside `TL_ATTENTION_CAUSAL`.
 */
#define TL_ATTENTION_NOT_CAUSAL 4

/** Options for `tl_attention` and `tl_attention_cached`. Zero is each field's default. */
typedef struct tl_attention_options {
    /** `sizeof(tl_attention_options)`. */
    size_t size;
    /** Multiplies the dot products. Needs `TL_ATTENTION_SCALED`. The default is `1 / sqrt(E)`. */
    double scale;
    /** A combination of the `TL_ATTENTION_` flags. */
    uint64_t flags;
} tl_attention_options;

/**
 * `scaled_dot_product_attention` on floating dtypes, in memory linear in the sequence lengths.
 * `query` is `[..., H, L, E]`, `key` is `[..., G, S, E]` and `value` is `[..., G, S, V]`, and the
 * result is `[..., H, L, V]`. The leading axes broadcast, and each of the `G` key heads may serve
 * `H / G` query heads in a row. A new result keeps the axis order of `query`.
 *
 * `mask` is NULL or broadcasts to `[..., H, L, S]`. A bool one is true where a key may be seen, and
 * one of the queries' dtype is added to the scores, where minus infinity hides a key. In causal
 * attention it hides more keys. A hidden key and its value have no effect on the query, even if
 * they hold NaN, and a query that sees no key gives zeros.
 */
tl_status tl_attention(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                       const tl_tensor *value, const tl_tensor *mask,
                       const tl_attention_options *options, tl_tensor **result);

/**
 * Attention for decoding. `key_cache`, `[..., G, capacity, E]`, and `value_cache`,
 * `[..., G, capacity, V]`, hold `position` earlier keys and values. The call writes `key` and
 * `value` after those, and attends to them all, so `S` is `position` plus the new keys. It is
 * causal, with the first query at `position`, unless `TL_ATTENTION_NOT_CAUSAL` is set.
 *
 * With neither flag, a lone query is the last token, and sees every key. Several queries for
 * another number of new keys, above one, need one of the flags.
 *
 * Fails with `TL_ERR_LIMIT` if the caches have no room, and leaves them as they were on any
 * failure.
 */
tl_status tl_attention_cached(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                              const tl_tensor *value, tl_tensor *key_cache, tl_tensor *value_cache,
                              int64_t position, const tl_tensor *mask,
                              const tl_attention_options *options, tl_tensor **result);

/** Which features a rotary embedding turns together. */
typedef uint32_t tl_rotary_pairs;

/** Feature `i` with feature `i + P`, as in GPT-NeoX and Hugging Face's Llama. */
#define TL_ROTARY_HALVES 0
/** Feature `2 * i` with feature `2 * i + 1`, as in GPT-J. */
#define TL_ROTARY_INTERLEAVED 1

/**
 * Turns `P` pairs of features of floating `x`, `[..., L, E]`. `cosines` and `sines` broadcast to
 * `[..., L, P]`, and `P` is their last size. Features from `2 * P` on are copied.
 */
tl_status tl_rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                    const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result);

/**
 * The usual tables for `tl_rotary`, each `[positions, pair_count]`: the angle of pair `i` at
 * position `p` is `p * base^(-i / pair_count)`, worked out in f64. Both receive results.
 */
tl_status tl_rotary_tables(tl_context *ctx, tl_dtype dtype, int64_t positions, int64_t pair_count,
                           double base, tl_tensor **cosines, tl_tensor **sines);

#ifdef __cplusplus
}
#endif

#endif
