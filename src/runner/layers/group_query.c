/* com.microsoft's GroupQueryAttention: causal attention with RoPE and a KV cache, whose sequences
 * have lengths of their own. */
#include "runner/layers/attention.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS, /* seqlens_k */
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    INPUTS
};

static tl_status check(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, !tl_attr_choice(step, "k_quant_type") && !tl_attr_choice(step, "v_quant_type"),
               TL_ERR_UNSUPPORTED, "a quantised KV cache");
    TL_REQUIRE(ctx, tl_has_in(step, LAST_POSITIONS) && tl_has_in(step, TOTAL_LENGTH),
               TL_ERR_ARGUMENT, "it needs seqlens_k and total_sequence_length");
    TL_REQUIRE(ctx,
               tl_has_in(step, KEY) == tl_has_in(step, VALUE) &&
                   tl_has_in(step, PAST_KEY) == tl_has_in(step, PAST_VALUE),
               TL_ERR_ARGUMENT, "keys and values go together");
    TL_REQUIRE(ctx,
               !tl_attr_int(step, "do_rotary", 0) ||
                   (tl_has_in(step, COSINES) && tl_has_in(step, SINES)),
               TL_ERR_ARGUMENT, "do_rotary needs cos_cache and sin_cache");
    const int64_t heads = tl_attr_int(step, "num_heads", 0);
    const int64_t groups = tl_attr_int(step, "kv_num_heads", 0);
    TL_REQUIRE(ctx, groups > 0 && heads >= groups && heads <= INT32_MAX && heads % groups == 0,
               TL_ERR_ARGUMENT, "num_heads must be a multiple of kv_num_heads");
    TL_REQUIRE(ctx, !tl_wants_out(step, 3) || tl_attr_int(step, "qk_output", 0) != 0,
               TL_ERR_ARGUMENT, "output_qk needs qk_output");
    return TL_OK;
}

/* Without a key, the query's heads are followed by those of the key and the value. */
static tl_status read_heads(tl_context *ctx, const tl_step *step, tl_attending *job) {
    const int64_t heads = tl_attr_int(step, "num_heads", 0);
    const int64_t groups = tl_attr_int(step, "kv_num_heads", 0);
    if (tl_has_in(step, KEY)) {
        TL_TRY(tl_split_heads(ctx, "query", tl_in(step, QUERY), heads, &job->query));
        TL_TRY(tl_split_heads(ctx, "key", tl_in(step, KEY), groups, &job->key));
        TL_TRY(tl_split_heads(ctx, "value", tl_in(step, VALUE), groups, &job->value));
        const int64_t *query = job->query.shape, shape[] = {query[0], groups, query[2], query[3]};
        TL_TRY(tl_check_shape(ctx, "the key", &job->key, shape, 4));
        return tl_check_shape(ctx, "the value", &job->value, shape, 4);
    }
    tl_tensor all;
    TL_TRY(tl_split_heads(ctx, "query", tl_in(step, QUERY), heads + 2 * groups, &all));
    job->query = tl_sliced(&all, TL_HEADS, 0, heads, 1);
    job->key = tl_sliced(&all, TL_HEADS, heads, groups, 1);
    job->value = tl_sliced(&all, TL_HEADS, heads + groups, groups, 1);
    return TL_OK;
}

/* Sets `starts`, `[B, 1]`, to the position of each sequence's first new token. The first prompt is
 * as long as the total. It starts at 0, and any padding comes after its tokens. */
static tl_status read_starts(tl_context *ctx, tl_step *step, const tl_tensor *query, int64_t total,
                             tl_tensor *starts) {
    const int64_t batch = query->shape[TL_BATCH], tokens = query->shape[TL_TOKENS];
    const tl_tensor *past = tl_in(step, PAST_KEY);
    TL_TRY(past != NULL ? tl_check_rank(ctx, "past_key", past, 4, 4) : TL_OK);
    const int64_t held = past != NULL ? past->shape[TL_TOKENS] : 0;
    TL_REQUIRE(ctx, total >= tokens && total - tokens <= held, TL_ERR_ARGUMENT,
               "total_sequence_length is %" PRId64 ", with %" PRId64 " new tokens and %" PRId64
               " in the past",
               total, tokens, held);
    TL_LET(step, *starts, tl_cast, tl_in(step, LAST_POSITIONS), TL_I64);
    TL_LET(step, *starts, tl_tensor_reshape, starts, TL_SHAPE(batch, 1));
    int64_t *start = (int64_t *)starts->data;
    for (int64_t i = 0; i < batch; i++) {
        TL_REQUIRE(ctx, start[i] < total && (total == tokens || start[i] >= tokens - 1),
                   TL_ERR_INDEX, "seqlens_k has %" PRId64 ", expected %" PRId64 " to %" PRId64,
                   start[i], tokens - 1, total - 1);
        start[i] = total == tokens ? 0 : start[i] + 1 - tokens;
    }
    return TL_OK;
}

/* The first prompt counts on from the first element of position_ids, and ignores the others. */
static tl_status rotate(tl_context *ctx, tl_step *step, int64_t total, tl_tensor starts,
                        tl_attending *job) {
    const bool is_interleaved = tl_attr_int(step, "rotary_interleaved", 0) != 0;
    const tl_tensor *cosines = tl_in(step, COSINES), *sines = tl_in(step, SINES);
    const int64_t tokens = job->query.shape[TL_TOKENS];
    const bool is_given = tl_has_in(step, POSITIONS);
    tl_tensor positions;
    if (is_given) {
        TL_TRY(tl_check_rank(ctx, "position_ids", tl_in(step, POSITIONS), 2, 2));
        TL_TRY(tl_in_as(ctx, step, POSITIONS, TL_I64, TL_LAYOUT_ANY, &positions));
        starts = positions;
        starts.shape[0] = tl_min_int(starts.shape[0], 1);
        starts.shape[1] = tl_min_int(starts.shape[1], 1);
    }
    if (!is_given || total == tokens) {
        TL_LET(step, positions, tl_tensor_arange_int, TL_I64, 0, tokens, 1);
        TL_LET(step, positions, tl_binary, TL_BINARY_ADD, &starts, &positions);
    }
    TL_LET(step, job->query, tl_rotate_heads, &job->query, cosines, sines, &positions,
           is_interleaved);
    TL_LET(step, job->key, tl_rotate_heads, &job->key, cosines, sines, &positions, is_interleaved);
    return TL_OK;
}

/* Sequences from `first` to `end - 1`, which have one start, are computed together. */
static int64_t end_of_run(const int64_t *starts, int64_t first, int64_t batch) {
    int64_t end = first + 1;
    while (end < batch && starts[end] == starts[first]) {
        end++;
    }
    return end;
}

/* Replaces `*fresh` by the next cache: each sequence's past, then its new rows, then zeros. */
static tl_status extend_cache(tl_context *ctx, tl_step *step, size_t input, int64_t total,
                              const int64_t *starts, tl_tensor *fresh) {
    const tl_tensor *past = tl_in(step, input);
    const int64_t held = past != NULL ? tl_in(step, PAST_KEY)->shape[TL_TOKENS] : 0;
    const int64_t *shape = fresh->shape, tokens = shape[TL_TOKENS],
                  length = tl_max_int(total, held);
    tl_tensor cache;
    if (past != NULL) {
        TL_TRY(tl_check_shape(ctx, "the past", past, TL_SHAPE(shape[0], shape[1], held, shape[3])));
    }
    TL_TRY(tl_temp_view(ctx, step, fresh->dtype, TL_SHAPE(shape[0], shape[1], length, shape[3]),
                        TL_LAYOUT_ROW_MAJOR, &cache));
    for (int64_t first = 0, end; first < shape[TL_BATCH]; first = end) {
        end = end_of_run(starts, first, shape[TL_BATCH]);
        const int64_t start = starts[first], count = end - first;
        const tl_tensor rows = tl_sliced(&cache, TL_BATCH, first, count, 1);
        tl_tensor from, to = tl_sliced(&rows, TL_TOKENS, 0, start, 1);
        if (past != NULL) {
            from = tl_sliced(past, TL_BATCH, first, count, 1);
            from = tl_sliced(&from, TL_TOKENS, 0, start, 1);
            TL_TRY(tl_copy(ctx, &from, &to));
        }
        from = tl_sliced(fresh, TL_BATCH, first, count, 1);
        to = tl_sliced(&rows, TL_TOKENS, start, tokens, 1);
        TL_TRY(tl_copy(ctx, &from, &to));
        to = tl_sliced(&rows, TL_TOKENS, start + tokens, length - start - tokens, 1);
        TL_TRY(tl_fill(ctx, 0, &to));
    }
    *fresh = cache;
    return TL_OK;
}

/* Attends for `count` sequences from `first`, and writes their part of the results of `whole`. */
static tl_status attend_run(tl_context *ctx, tl_step *step, const tl_attending *whole,
                            int64_t first, int64_t count, int64_t start) {
    const int64_t keys = start + whole->query.shape[TL_TOKENS];
    tl_attending job = *whole;
    job.position = start;
    tl_tensor y = whole->y, scores = whole->scores;
    tl_tensor *const views[] = {&job.query, &y, &job.key, &job.value, &job.mask, &scores};
    const size_t key_axes[] = {0, 0, TL_TOKENS, TL_TOKENS, 3, 3};
    for (size_t i = 0; i < sizeof views / sizeof(tl_tensor *); i++) {
        if (views[i]->dtype != 0) {
            *views[i] = tl_sliced(views[i], TL_BATCH, first, count, 1);
            *views[i] = key_axes[i] != 0 ? tl_sliced(views[i], key_axes[i], 0, keys, 1) : *views[i];
        }
    }
    TL_TRY(tl_attend(ctx, step, &job));
    TL_TRY(tl_copy(ctx, &job.y, &y));
    return scores.dtype != 0 ? tl_copy(ctx, &job.scores, &scores) : TL_OK;
}

/* Sets the job's mask and sinks, and allocates its results. Smoothing is a sink of zero. */
static tl_status prepare(tl_context *ctx, tl_step *step, int64_t total, const tl_tensor *zero,
                         tl_attending *job) {
    const int64_t *query = job->query.shape, scores[] = {query[0], query[1], query[2], total};
    const tl_tensor *bias = tl_in(step, SCORE_BIAS);
    if (bias != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "attention_bias", bias, scores, 4));
        job->mask = tl_broadcast_to(bias, scores, 4);
    }
    job->sinks = tl_attr_int(step, "smooth_softmax", 0) == 1 ? zero : NULL;
    if (tl_has_in(step, SINKS)) {
        job->sinks = tl_in(step, SINKS);
        TL_TRY(tl_check_shape(ctx, "head_sink", job->sinks, &query[TL_HEADS], 1));
    }
    if (tl_wants_out(step, 3)) {
        job->stage =
            tl_attr_int(step, "qk_output", 0) == 1 ? TL_SCORES_MASKED : TL_SCORES_NORMALIZED;
        TL_LET(step, job->scores, tl_tensor_full, job->query.dtype, scores, 4, 0);
    }
    TL_TRY(tl_temp_view(ctx, step, job->query.dtype,
                        TL_SHAPE(query[0], query[2], query[1], query[3]), TL_LAYOUT_ROW_MAJOR,
                        &job->y));
    job->y = tl_transposed(&job->y, TL_HEADS, TL_TOKENS);
    return TL_OK;
}

static tl_status group_query(tl_context *ctx, tl_step *step) {
    const tl_dtype dtype = tl_in(step, QUERY)->dtype;
    tl_attending job = {.softcap = tl_attr_float(step, "softcap", 0),
                        .is_causal = true,
                        .window = tl_max_int(tl_attr_int(step, "local_window_size", -1), 0)};
    tl_tensor positions;
    int64_t total = 0;
    TL_TRY(read_heads(ctx, step, &job));
    TL_TRY(tl_in_int(ctx, step, TOTAL_LENGTH, &total));
    TL_TRY(read_starts(ctx, step, &job.query, total, &positions));
    const int64_t *starts = (const int64_t *)positions.data, batch = job.query.shape[TL_BATCH];
    job.scale = tl_attention_scale(step, &job.query);
    TL_TRY(tl_attr_int(step, "do_rotary", 0) ? rotate(ctx, step, total, positions, &job) : TL_OK);
    TL_TRY(extend_cache(ctx, step, PAST_KEY, total, starts, &job.key));
    TL_TRY(extend_cache(ctx, step, PAST_VALUE, total, starts, &job.value));
    const tl_tensor *zero = TL_REAL(job.query, 0);
    TL_TRY(prepare(ctx, step, total, zero, &job));
    for (int64_t first = 0, end; first < batch; first = end) {
        end = end_of_run(starts, first, batch);
        TL_TRY(attend_run(ctx, step, &job, first, end - first, starts[first]));
    }
    TL_TRY(tl_out_as(ctx, step, 1, &job.key, dtype));
    TL_TRY(tl_out_as(ctx, step, 2, &job.value, dtype));
    TL_TRY(tl_out_as(ctx, step, 3, &job.scores, dtype));
    return tl_out_merged(ctx, step, 0, &job.y, dtype);
}

#define QUANTIZATIONS "=NONE|PER_TENSOR|PER_CHANNEL"

const tl_operator tl_group_query_operators[] = {
    TL_OPERATOR("GroupQueryAttention", group_query, 1, INPUTS, .outputs = 4,
                .domain = TL_DOMAIN_MICROSOFT, .check = check,
                .attributes = "num_heads:i! kv_num_heads:i! scale:f softcap:f local_window_size:i "
                              "do_rotary:i rotary_interleaved:i smooth_softmax:i qk_output:i "
                              "kv_cache_bit_width:i k_quant_type:s" QUANTIZATIONS
                              " v_quant_type:s" QUANTIZATIONS),
    {0},
};
