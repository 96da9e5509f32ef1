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

/** Options for `tl_attention` and its cached forms. Zero is each field's default. */
typedef struct tl_attention_options {
    /** `sizeof(tl_attention_options)`. */
    size_t size;
    /** Multiplies the dot products. Needs `TL_ATTENTION_SCALED`. The default is `1 / sqrt(E)`. */
    double scale;
    /** A combination of the `TL_ATTENTION_` flags. */
    uint64_t flags;
    /**
     * Sliding-window attention, as in Mistral: a query sees at most this many keys, counting the
     * one at its own position. This is `sliding_window` in transformers. Keys and values outside
     * every query's window are never read. Attention must be causal. The default is no window.
     */
    int64_t sliding_window;
    /**
     * PyTorch's `dropout_p`, for training: applies `tl_dropout` with this probability to the
     * weights after the softmax, which have shape `[..., H, L, S]`. The cached forms do not take
     * it.
     */
    double dropout;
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
 *
 * The gradient takes linear memory too. A floating mask has one, as a learned bias needs.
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
 * A cache has the dtype of `query`, `key` and `value`. If that is f32, it may also be f16 or bf16:
 * the new rows are then rounded as by `tl_copy`, and attention reads the rounded ones. Rows from
 * `S` on are never read.
 *
 * Fails with `TL_ERR_LIMIT` if the caches have no room. Any failure leaves them unchanged. The
 * cached forms have no gradient, and fail if an input is tracked.
 */
tl_status tl_attention_cached(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                              const tl_tensor *value, tl_tensor *key_cache, tl_tensor *value_cache,
                              int64_t position, const tl_tensor *mask,
                              const tl_attention_options *options, tl_tensor **result);

/**
 * `tl_attention_cached` for a batch of sequences of different lengths. `query` is `[B, H, L, E]`,
 * `key` is `[B, G, L, E]` and `value` is `[B, G, L, V]`. `positions`, `[B]` of an integer dtype,
 * holds the number of earlier keys that the caches have for each sequence.
 *
 * `lengths`, `[B]` of an integer dtype, says how many of each sequence's `L` new tokens are real,
 * from 0 to `L`. NULL means all. The tokens after those are padding: they are not read or appended,
 * and their results are zeros. `mask` is NULL or broadcasts to `[B, H, L, S]`, where `S` is the
 * largest sum of a position and its length.
 *
 * Each sequence gets the same bits as from `tl_attention_cached` on its real tokens alone. Its
 * cache rows from `position + length` on are never read or written, and may hold NaN.
 *
 * Fails with `TL_ERR_LIMIT` if any sequence has no room. Any failure leaves the caches unchanged.
 */
tl_status tl_attention_cached_batch(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                                    const tl_tensor *value, tl_tensor *key_cache,
                                    tl_tensor *value_cache, const tl_tensor *positions,
                                    const tl_tensor *lengths, const tl_tensor *mask,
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
 * `tl_rotary` with a position for each token, which is `position_ids` in transformers. `cosines`
 * and `sines` are whole tables, `[N, P]`, and are read in place. `positions`, of an integer dtype,
 * has the row of the tables for each row of `x`. It broadcasts to the shape of `x` without its last
 * axis, and has either all of those axes or at most one. So for `x` of `[B, H, L, E]` it is
 * `[B, 1, L]` or `[L]`, and for `[B, L, H, E]` it is `[B, L, 1]`.
 *
 * Fails with `TL_ERR_INDEX` if a position is not from 0 to `N - 1`.
 */
tl_status tl_rotary_at(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                       const tl_tensor *sines, const tl_tensor *positions, tl_rotary_pairs pairs,
                       tl_tensor **result);

/**
 * The standard RoPE tables for `tl_rotary`, each `[positions, pair_count]`: the angle of pair `i`
 * at position `p` is `p * base^(-i / pair_count)`, computed in f64. `cosines` and `sines` each work
 * as a `result` parameter: see `tl_tensor`.
 */
tl_status tl_rotary_tables(tl_context *ctx, tl_dtype dtype, int64_t positions, int64_t pair_count,
                           double base, tl_tensor **cosines, tl_tensor **sines);

/** How RoPE's frequencies are scaled for a longer context: `rope_type` in transformers. */
typedef uint32_t tl_rope_type;

/** No scaling. */
#define TL_ROPE_DEFAULT 0
/** Position interpolation: every frequency is divided by `factor`. */
#define TL_ROPE_LINEAR 1
/** Dynamic NTK scaling: past the original context, the base grows with the length of the tables. */
#define TL_ROPE_DYNAMIC 2
/** Llama 3.1's: low frequencies are divided by `factor`, high ones kept, and the rest blended. */
#define TL_ROPE_LLAMA3 3
/** YaRN: another such blend, with both tables multiplied by an attention factor. */
#define TL_ROPE_YARN 4
/** LongRoPE, as in Phi-3: each frequency has its own divisor, and there is an attention factor. */
#define TL_ROPE_LONGROPE 5

/** RoPE flag, for YaRN: `"truncate": false`. The blend's ends are not rounded to whole pairs. */
#define TL_ROTARY_NO_TRUNCATE 1

/**
 * Options for `tl_rotary_tables_scaled`, named after the keys of `rope_scaling` in transformers.
 * Zero is each field's default, and any other number must be positive and finite. It is an error to
 * set a field that the rope type does not use.
 */
typedef struct tl_rotary_options {
    /** `sizeof(tl_rotary_options)`. */
    size_t size;
    /** The default is no scaling. */
    tl_rope_type rope_type;
    /** 0 or `TL_ROTARY_NO_TRUNCATE`. */
    uint32_t flags;
    /**
     * How many times longer the context becomes. Every scaling needs it, except LongRoPE with an
     * `attention_factor`. For Phi-3 it is `max_position_embeddings` over the original one.
     */
    double factor;
    /**
     * The context length in training, which every scaling but the linear one needs. For dynamic
     * NTK, and for a model that lacks this key, transformers takes `max_position_embeddings`.
     */
    int64_t original_max_position_embeddings;
    /** Llama 3: a pair with fewer turns in the original context is scaled. The default is 1. */
    double low_freq_factor;
    /** Llama 3: a pair with more turns is kept. The default is 4. */
    double high_freq_factor;
    /** YaRN and LongRoPE: multiplies both tables. As in transformers, it takes the place of a
     * default that follows from `factor`, `mscale` and `mscale_all_dim`. */
    double attention_factor;
    /** YaRN: a pair with more turns in the original context is kept. The default is 32. */
    double beta_fast;
    /** YaRN: a pair with fewer turns is scaled. The default is 1. */
    double beta_slow;
    /** YaRN, as in DeepSeek: weighs the numerator of the default attention factor. */
    double mscale;
    /** Weighs its denominator. Set both or neither. */
    double mscale_all_dim;
    /** LongRoPE needs this: `[pair_count]` floats, the divisors within the original context. */
    const tl_tensor *short_factor;
    /** LongRoPE needs this too: the divisors for longer tables. */
    const tl_tensor *long_factor;
    /** Any rope type: `[pair_count]` floats that divide the frequencies, as GGUF's `rope_freqs`. */
    const tl_tensor *frequency_factors;
} tl_rotary_options;

/**
 * `tl_rotary_tables` with scaled frequencies. The tables are those that transformers uses for a
 * sequence of `positions` tokens. With dynamic NTK and LongRoPE, every row depends on that length
 * once it exceeds `original_max_position_embeddings`, so use shorter tables for shorter sequences.
 */
tl_status tl_rotary_tables_scaled(tl_context *ctx, tl_dtype dtype, int64_t positions,
                                  int64_t pair_count, double base, const tl_rotary_options *options,
                                  tl_tensor **cosines, tl_tensor **sines);

#ifdef __cplusplus
}
#endif

#endif
