/* What the attention operators share: splitting heads, the KV cache, masks and the computation. */
#ifndef TL_RUNNER_LAYERS_ATTENTION_H
#define TL_RUNNER_LAYERS_ATTENTION_H

#include "runner/layers/compose.h"

/* The axes of queries, keys and values. */
enum { TL_BATCH, TL_HEADS, TL_TOKENS, TL_FEATURES };

/* The stage at which the scores are also a result. */
typedef enum {
    TL_SCORES_UNWANTED,
    TL_SCORES_SCALED,
    TL_SCORES_CAPPED,
    TL_SCORES_MASKED,
    TL_SCORES_NORMALIZED,
} tl_scores_stage;

typedef struct tl_attending {
    tl_tensor query, key, value; /* the keys and values include the past */
    tl_tensor mask;              /* bool, or added to the scores; its dtype is 0 if there is none */
    double scale;
    double softcap; /* or 0 */
    bool is_causal;
    /* The first query's position. Unless it is 0, `key` and `value` are intermediates. */
    int64_t position;
    int64_t window;         /* of causal attention, as in tl_attention_options */
    const tl_tensor *sinks; /* NULL, or a score for each head that only joins the softmax's sum */
    tl_scores_stage stage;
    tl_tensor y, scores; /* the results */
} tl_attending;

/* A view of `[B, L, heads * E]` as `[B, heads, L, E]`. */
tl_status tl_split_heads(tl_context *ctx, const char *name, const tl_tensor *x, int64_t heads,
                         tl_tensor *view);

/* Sets an output to the inverse of that. */
tl_status tl_out_merged(tl_context *ctx, tl_step *step, size_t index, const tl_tensor *y,
                        tl_dtype dtype);

/* The attribute `scale`, or the usual one for this query if that is 0 or absent. */
double tl_attention_scale(const tl_step *step, const tl_tensor *query);

/* Puts the past before the job's keys and values, and sets its position. Both may be NULL. */
tl_status tl_prepend_past(tl_context *ctx, tl_step *step, const tl_tensor *keys,
                          const tl_tensor *values, tl_attending *job);

/* Applies another mask, which may be NULL, on top of the job's. */
tl_status tl_add_mask(tl_context *ctx, tl_step *step, const tl_tensor *mask, tl_attending *job);

/* A bool mask, `[B, 1, 1, count]`, of the positions that compare so with `bounds`, `[B]`. */
tl_status tl_mask_positions(tl_context *ctx, tl_step *step, int64_t count, tl_binary_op comparison,
                            const tl_tensor *bounds, tl_tensor *mask);

/* Sets the job's results, which may have a wider dtype than its query. */
tl_status tl_attend(tl_context *ctx, tl_step *step, tl_attending *job);

/* RoPE on `[B, H, L, E]`, with whole tables and positions of `[B, L]`. */
tl_status tl_rotate_heads(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                          const tl_tensor *sines, const tl_tensor *positions, bool is_interleaved,
                          tl_tensor **result);

/* The attributes of com.microsoft's Attention, and its check. */
#define TL_PROJECTED_ATTRIBUTES                                                     \
    "num_heads:i! scale:f mask_filter_value:f unidirectional:i qkv_hidden_sizes:I " \
    "do_rotary:i rotary_embedding_dim:i past_present_share_buffer:i"

tl_status tl_check_projected(tl_context *ctx, tl_step *step);

/* All of that operator after its GEMM and bias, which gave `qkv`. It reads the attributes, and sets
 * the outputs. The other tensors may be NULL. */
tl_status tl_attend_projected(tl_context *ctx, tl_step *step, const tl_tensor *qkv,
                              const tl_tensor *mask_index, const tl_tensor *past,
                              const tl_tensor *attention_bias);

#endif
