/* Scaled dot-product attention, the KV cache, and rotary position embedding (RoPE). */
#ifndef TENLANE_ATTENTION_H
#define TENLANE_ATTENTION_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Attention flag: mask the keys after each query's own position, as PyTorch's `is_causal`. It is
 * the default of `tl_attention_cached`.
 */
#define TL_ATTENTION_CAUSAL 1
/** Attention flag: use the options' `scale`. */
#define TL_ATTENTION_SCALED 2
/**
 * Attention flag: a query attends to later keys too. It is the default of `tl_attention`. Combining
 * it with `TL_ATTENTION_CAUSAL` is an error.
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
 * `F.scaled_dot_product_attention` on floating dtypes, in memory linear in the sequence lengths.
 * `query` is `[..., H, L, E]`, `key` is `[..., G, S, E]` and `value` is `[..., G, S, V]`, and the
 * result is `[..., H, L, V]`. The leading axes broadcast. For grouped-query attention (GQA), each
 * of the `G` key heads serves `H / G` consecutive query heads. A new result keeps the axis order of
 * `query`.
 *
 * `mask` is NULL or broadcasts to `[..., H, L, S]`. A bool mask is true where a query may attend to
 * a key. A mask of the queries' dtype is added to the scores, and minus infinity masks a key out.
 * It applies on top of the causal mask. A masked key and its value have no effect on the query,
 * even if they hold NaN, and a query whose keys are all masked gives zeros.
 */
tl_status tl_attention(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                       const tl_tensor *value, const tl_tensor *mask,
                       const tl_attention_options *options, tl_tensor **result);

/**
 * Attention with a KV cache, for decoding. `key_cache`, `[..., G, capacity, E]`, and `value_cache`,
 * `[..., G, capacity, V]`, hold `position` earlier keys and values. The call appends `key` and
 * `value` to them and attends to old and new together, so `S` is `position` plus the number of new
 * keys. It is causal, with the first query at `position`, unless `TL_ATTENTION_NOT_CAUSAL` is set.
 *
 * With neither flag set, a single query is taken to be the last token, and attends to every key. If
 * there are several queries and several new keys, and their numbers differ, one of the two flags is
 * required.
 *
 * Fails with `TL_ERR_LIMIT` if the caches have no room. Any failure leaves them unchanged.
 */
tl_status tl_attention_cached(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                              const tl_tensor *value, tl_tensor *key_cache, tl_tensor *value_cache,
                              int64_t position, const tl_tensor *mask,
                              const tl_attention_options *options, tl_tensor **result);

/** Which pairs of features RoPE rotates together. */
typedef uint32_t tl_rotary_pairs;

/** Feature `i` with feature `i + P`, as in GPT-NeoX and Hugging Face's Llama. */
#define TL_ROTARY_HALVES 0
/** Feature `2 * i` with feature `2 * i + 1`, as in GPT-J. */
#define TL_ROTARY_INTERLEAVED 1

/**
 * Rotary position embedding (RoPE): rotates `P` pairs of features of floating `x`, `[..., L, E]`.
 * `cosines` and `sines` broadcast to `[..., L, P]`, and `P` is the size of their last axis.
 * Features from `2 * P` on are copied unchanged.
 */
tl_status tl_rotary(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                    const tl_tensor *sines, tl_rotary_pairs pairs, tl_tensor **result);

/**
 * The standard RoPE tables for `tl_rotary`, each `[positions, pair_count]`: the angle of pair `i`
 * at position `p` is `p * base^(-i / pair_count)`, computed in f64. `cosines` and `sines` each work
 * as a `result` parameter: see `tl_tensor`.
 */
tl_status tl_rotary_tables(tl_context *ctx, tl_dtype dtype, int64_t positions, int64_t pair_count,
                           double base, tl_tensor **cosines, tl_tensor **sines);

#ifdef __cplusplus
}
#endif

#endif
