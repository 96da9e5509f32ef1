/* com.microsoft's Attention and MultiHeadAttention. */
#include "runner/layers/attention.h"

/* `padding` is a 0 or 1 for each key, `[B, S]` or `[B, L, S]`; or each sequence's end, `[B]`; or
 * those and then its start. A padded key is not excluded, but gets a very low score. */
static tl_status read_padding(tl_context *ctx, tl_step *step, const tl_tensor *padding,
                              tl_attending *job) {
    const int64_t batch = job->key.shape[TL_BATCH], keys = job->key.shape[TL_TOKENS];
    tl_tensor is_kept, is_started, bounds, zero, scores;
    TL_TRY(tl_check_rank(ctx, "the padding mask", padding, 1, 3));
    if (padding->rank == 1) {
        TL_REQUIRE(ctx, padding->shape[0] == batch || padding->shape[0] == 2 * batch, TL_ERR_SHAPE,
                   "the padding mask has shape %s, for a batch of %" PRId64,
                   tl_shape_of(padding).text, batch);
        bounds = tl_sliced(padding, 0, 0, batch, 1);
        TL_TRY(tl_mask_positions(ctx, step, keys, TL_BINARY_LESS, &bounds, &is_kept));
        if (padding->shape[0] != batch) {
            bounds = tl_sliced(padding, 0, batch, batch, 1);
            TL_TRY(
                tl_mask_positions(ctx, step, keys, TL_BINARY_GREATER_EQUAL, &bounds, &is_started));
            TL_TRY(tl_update(ctx, TL_BINARY_AND, &is_kept, &is_started));
        }
    } else {
        TL_LET(step, zero, tl_tensor_full, padding->dtype, NULL, 0, 0);
        TL_LET(step, is_kept, tl_binary, TL_BINARY_GREATER, padding, &zero);
        while (is_kept.rank < 4) {
            is_kept = tl_unsqueezed(&is_kept, 1);
        }
    }
    const double low = tl_attr_float(step, "mask_filter_value", -10000);
    TL_LET(step, scores, tl_where, &is_kept, TL_REAL(job->query, 0), TL_REAL(job->query, low));
    return tl_add_mask(ctx, step, &scores, job);
}

static tl_status attend(tl_context *ctx, tl_step *step, const tl_tensor *padding,
                        const tl_tensor *bias, tl_attending *job) {
    const tl_dtype dtype = job->query.dtype;
    job->scale = tl_attention_scale(step, &job->query);
    job->is_causal = tl_attr_int(step, "unidirectional", 0) && job->query.shape[TL_TOKENS] > 1;
    TL_TRY(padding != NULL ? read_padding(ctx, step, padding, job) : TL_OK);
    TL_TRY(tl_add_mask(ctx, step, bias, job));
    TL_TRY(tl_attend(ctx, step, job));
    return tl_out_merged(ctx, step, 0, &job->y, dtype);
}

tl_status tl_check_projected(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, !tl_attr_int(step, "do_rotary", 0), TL_ERR_UNSUPPORTED, "do_rotary");
    TL_REQUIRE(ctx, !tl_attr_int(step, "past_present_share_buffer", 0), TL_ERR_UNSUPPORTED,
               "past_present_share_buffer");
    return TL_OK;
}

tl_status tl_attend_projected(tl_context *ctx, tl_step *step, const tl_tensor *qkv,
                              const tl_tensor *mask_index, const tl_tensor *past,
                              const tl_tensor *attention_bias) {
    const tl_ints sizes = tl_attr_ints(step, "qkv_hidden_sizes");
    tl_attending job = {0};
    tl_tensor *const parts[] = {&job.query, &job.key, &job.value};
    TL_TRY(tl_check_floats(ctx, "the projected input", qkv, 3, 3));
    int64_t left = qkv->shape[2];
    for (size_t i = 0; i < 3; i++) {
        const int64_t size = sizes.count == 3 ? sizes.items[i] : qkv->shape[2] / 3;
        TL_REQUIRE(ctx, size > 0 && (i < 2 ? size < left : size == left), TL_ERR_SHAPE,
                   "the weights' %" PRId64 " outputs do not split into query, key and value",
                   qkv->shape[2]);
        const tl_tensor part = tl_sliced(qkv, 2, qkv->shape[2] - left, size, 1);
        TL_TRY(tl_split_heads(ctx, "a projection", &part, tl_attr_int(step, "num_heads", 0),
                              parts[i]));
        left -= size;
    }
    if (past != NULL) {
        TL_REQUIRE(ctx, past->rank == 5 && past->shape[0] == 2, TL_ERR_SHAPE,
                   "past has shape %s, expected [2, B, H, S, E]", tl_shape_of(past).text);
        const tl_tensor keys = tl_selected(past, 0, 0), values = tl_selected(past, 0, 1);
        TL_TRY(tl_prepend_past(ctx, step, &keys, &values, &job));
    }
    if (tl_wants_out(step, 1)) {
        TL_TRY(tl_stack(ctx, (const tl_tensor *[]){&job.key, &job.value}, 2, 0, tl_out(step, 1)));
    }
    return attend(ctx, step, mask_index, attention_bias, &job);
}

static tl_status attention(tl_context *ctx, tl_step *step) {
    const tl_tensor *bias = tl_in(step, 2);
    tl_tensor qkv;
    TL_LET(step, qkv, tl_gemm, 1, tl_in(step, 0), tl_in(step, 1), bias != NULL, bias);
    return tl_attend_projected(ctx, step, &qkv, tl_in(step, 3), tl_in(step, 4), tl_in(step, 5));
}

static tl_status projected_attention(tl_context *ctx, tl_step *step) {
    return tl_attend_projected(ctx, step, tl_in(step, 0), tl_in(step, 1), tl_in(step, 2),
                               tl_in(step, 3));
}

enum { QUERY, KEY, VALUE, BIAS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE, LENGTH, INDIRECTION };

static tl_status check_multi_head(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, !tl_has_in(step, LENGTH) && !tl_has_in(step, INDIRECTION), TL_ERR_UNSUPPORTED,
               "past_sequence_length or cache_indirection");
    return TL_OK;
}

/* The query, key or value as `[B, H, L, E]`. It is an input of its own, or else one of those that
 * the nearest input before it packs as `[B, L, H, count, E]`. */
static tl_status read_part(tl_context *ctx, const tl_step *step, size_t part, tl_tensor *view) {
    const char *const names[] = {"query", "key", "value"};
    size_t source = part;
    while (!tl_has_in(step, source)) {
        source--;
    }
    const tl_tensor *x = tl_in(step, source);
    TL_TRY(tl_check_floats(ctx, names[source], x, 3, 5));
    if (x->rank == 5 || source != part) {
        TL_REQUIRE(ctx, x->rank == 5 && x->shape[3] == (int64_t)(3 - source), TL_ERR_SHAPE,
                   "%s has shape %s, which does not pack the %s", names[source],
                   tl_shape_of(x).text, names[part]);
        *view = tl_selected(x, 3, (int64_t)(part - source));
        *view = tl_transposed(view, TL_HEADS, TL_TOKENS);
        return TL_OK;
    }
    *view = *x;
    return x->rank == 4
               ? TL_OK
               : tl_split_heads(ctx, names[part], x, tl_attr_int(step, "num_heads", 0), view);
}

/* Keys and values of rank 4 come from a cache, and already have their bias. */
static tl_status add_biases(tl_context *ctx, tl_step *step, tl_tensor *const parts[3]) {
    const tl_tensor *bias = tl_in(step, BIAS), *key = tl_in(step, KEY);
    int64_t starts[4] = {0};
    for (size_t i = 0; i < 3; i++) {
        starts[i + 1] = starts[i] + parts[i]->shape[TL_HEADS] * parts[i]->shape[TL_FEATURES];
    }
    TL_TRY(tl_check_shape(ctx, "bias", bias, &starts[3], 1));
    for (size_t i = 0; i < (key != NULL && key->rank == 4 ? 1 : 3); i++) {
        tl_tensor share = tl_sliced(bias, 0, starts[i], starts[i + 1] - starts[i], 1);
        tl_reshaped(&share, TL_SHAPE(parts[i]->shape[TL_HEADS], 1, parts[i]->shape[TL_FEATURES]),
                    &share);
        TL_LET(step, *parts[i], tl_binary, TL_BINARY_ADD, parts[i], &share);
    }
    return TL_OK;
}

static tl_status multi_head(tl_context *ctx, tl_step *step) {
    const tl_dtype dtype = tl_in(step, QUERY)->dtype;
    tl_attending job = {.stage = tl_wants_out(step, 3) ? TL_SCORES_MASKED : TL_SCORES_UNWANTED};
    tl_tensor *const parts[] = {&job.query, &job.key, &job.value};
    for (size_t i = 0; i < 3; i++) {
        TL_TRY(read_part(ctx, step, i, parts[i]));
    }
    TL_TRY(tl_has_in(step, BIAS) ? add_biases(ctx, step, parts) : TL_OK);
    TL_TRY(tl_prepend_past(ctx, step, tl_in(step, PAST_KEY), tl_in(step, PAST_VALUE), &job));
    TL_TRY(tl_out_as(ctx, step, 1, &job.key, dtype));
    TL_TRY(tl_out_as(ctx, step, 2, &job.value, dtype));
    TL_TRY(attend(ctx, step, tl_in(step, PADDING), tl_in(step, SCORE_BIAS), &job));
    return tl_out_as(ctx, step, 3, &job.scores, dtype);
}

const tl_operator tl_multi_head_operators[] = {
    TL_OPERATOR("Attention", attention, 2, 7, .outputs = 2, .domain = TL_DOMAIN_MICROSOFT,
                .attributes = TL_PROJECTED_ATTRIBUTES, .check = tl_check_projected),
    TL_OPERATOR("ProjectedAttention", projected_attention, 1, 4, .outputs = 2,
                .domain = TL_DOMAIN_TENLANE, .attributes = TL_PROJECTED_ATTRIBUTES,
                .check = tl_check_projected),
    TL_OPERATOR("MultiHeadAttention", multi_head, 1, 10, .outputs = 4,
                .domain = TL_DOMAIN_MICROSOFT,
                .attributes = "num_heads:i! scale:f mask_filter_value:f unidirectional:i",
                .check = check_multi_head),
    {0},
};
