/* The computation behind every attention operator. It is FlashAttention, unless the scores are
 * capped, have a sink, or are a result themselves. */
#include "runner/layers/attention.h"

#include <math.h>

tl_status tl_split_heads(tl_context *ctx, const char *name, const tl_tensor *x, int64_t heads,
                         tl_tensor *view) {
    TL_TRY(tl_check_floats(ctx, name, x, 3, 3));
    TL_REQUIRE(ctx, heads > 0 && heads <= x->shape[2] && x->shape[2] % heads == 0, TL_ERR_SHAPE,
               "%s has shape %s, which does not split into %" PRId64 " heads", name,
               tl_shape_of(x).text, heads);
    tl_reshaped(x, TL_SHAPE(x->shape[0], x->shape[1], heads, x->shape[2] / heads), view);
    *view = tl_transposed(view, TL_HEADS, TL_TOKENS);
    return TL_OK;
}

tl_status tl_out_merged(tl_context *ctx, tl_step *step, size_t index, const tl_tensor *y,
                        tl_dtype dtype) {
    tl_tensor merged = tl_transposed(y, TL_HEADS, TL_TOKENS);
    TL_LET(step, merged, tl_tensor_reshape, &merged,
           TL_SHAPE(merged.shape[0], merged.shape[1], merged.shape[2] * merged.shape[3]));
    return tl_out_as(ctx, step, index, &merged, dtype);
}

double tl_attention_scale(const tl_step *step, const tl_tensor *query) {
    const double scale = tl_attr_float(step, "scale", 0);
    return scale != 0 ? scale : 1 / sqrt((double)tl_max_int(query->shape[TL_FEATURES], 1));
}

tl_status tl_prepend_past(tl_context *ctx, tl_step *step, const tl_tensor *keys,
                          const tl_tensor *values, tl_attending *job) {
    TL_REQUIRE(ctx, (keys == NULL) == (values == NULL), TL_ERR_ARGUMENT,
               "past_key and past_value go together");
    if (keys != NULL) {
        TL_LET(step, job->key, tl_concatenate, (const tl_tensor *[]){keys, &job->key}, 2,
               TL_TOKENS);
        TL_LET(step, job->value, tl_concatenate, (const tl_tensor *[]){values, &job->value}, 2,
               TL_TOKENS);
        job->position = keys->shape[TL_TOKENS];
    }
    return TL_OK;
}

static tl_status cast_view(tl_step *step, tl_dtype dtype, tl_tensor *view) {
    if (view->dtype != dtype) {
        TL_LET(step, *view, tl_cast, view, dtype);
    }
    return TL_OK;
}

tl_status tl_add_mask(tl_context *ctx, tl_step *step, const tl_tensor *mask, tl_attending *job) {
    if (mask == NULL) {
        return TL_OK;
    }
    TL_TRY(tl_check_rank(ctx, "a mask", mask, 0, 4));
    tl_tensor added = *mask, excluded;
    TL_TRY(cast_view(step, mask->dtype == TL_BOOL ? TL_BOOL : job->query.dtype, &added));
    if (job->mask.dtype == 0) {
        job->mask = added;
    } else if (job->mask.dtype == added.dtype) {
        TL_LET(step, job->mask, tl_binary, added.dtype == TL_BOOL ? TL_BINARY_AND : TL_BINARY_ADD,
               &job->mask, &added);
    } else {
        const bool is_bool = added.dtype == TL_BOOL;
        TL_LET(step, excluded, tl_tensor_full, job->query.dtype, NULL, 0, -INFINITY);
        TL_LET(step, job->mask, tl_where, is_bool ? &added : &job->mask,
               is_bool ? &job->mask : &added, &excluded);
    }
    return TL_OK;
}

tl_status tl_mask_positions(tl_context *ctx, tl_step *step, int64_t count, tl_binary_op comparison,
                            const tl_tensor *bounds, tl_tensor *mask) {
    tl_tensor positions, column;
    TL_TRY(tl_check_dtype(ctx, "the lengths", bounds->dtype, TL_INTEGERS));
    TL_LET(step, positions, tl_tensor_arange_int, TL_I64, 0, count, 1);
    TL_LET(step, column, tl_cast, bounds, TL_I64);
    tl_reshaped(&column, TL_SHAPE(tl_count(bounds), 1, 1, 1), &column);
    TL_LET(step, *mask, tl_binary, comparison, &positions, &column);
    return TL_OK;
}

/* Only the cached form takes a position. It writes the new keys over themselves. */
static tl_status flash(tl_context *ctx, const tl_attending *job, tl_tensor **result) {
    const tl_tensor *mask = job->mask.dtype != 0 ? &job->mask : NULL;
    const tl_attention_options options = {sizeof options, job->scale,
                                          TL_ATTENTION_SCALED |
                                              (job->is_causal ? TL_ATTENTION_CAUSAL : 0),
                                          .sliding_window = job->window};
    if (!job->is_causal || job->position == 0) {
        return tl_attention(ctx, &job->query, &job->key, &job->value, mask, &options, result);
    }
    tl_tensor keys = job->key, values = job->value;
    const int64_t fresh = keys.shape[TL_TOKENS] - job->position;
    const tl_tensor key = tl_sliced(&keys, TL_TOKENS, job->position, fresh, 1);
    const tl_tensor value = tl_sliced(&values, TL_TOKENS, job->position, fresh, 1);
    return tl_attention_cached(ctx, &job->query, &key, &value, &keys, &values, job->position, mask,
                               &options, result);
}

static tl_status keep_scores(tl_step *step, tl_scores_stage stage, const tl_tensor *scores,
                             tl_attending *job) {
    if (job->stage == stage) {
        TL_LET(step, job->scores, tl_contiguous, scores);
    }
    return TL_OK;
}

static tl_status mask_scores(tl_context *ctx, tl_step *step, tl_attending *job, tl_tensor *scores) {
    if (job->is_causal) {
        tl_tensor band;
        TL_LET(step, band, tl_tensor_full, TL_BOOL, scores->shape + 2, 2, true);
        TL_TRY(tl_lower_triangle(ctx, &band, job->position, TL_INTO(band)));
        if (job->window != 0) {
            TL_TRY(tl_upper_triangle(ctx, &band, job->position - job->window + 1, TL_INTO(band)));
        }
        TL_TRY(tl_add_mask(ctx, step, &band, job));
    }
    if (job->mask.dtype == 0) {
        return TL_OK;
    }
    TL_TRY(tl_check_broadcasts_to(ctx, "the mask", &job->mask, scores->shape, scores->rank));
    return job->mask.dtype == TL_BOOL
               ? tl_where(ctx, &job->mask, scores, TL_REAL(*scores, -INFINITY), &scores)
               : tl_update(ctx, TL_BINARY_ADD, scores, &job->mask);
}

/* A sink scales a row by `sum / (sum + exp(sink))`, which is the sigmoid of `log(sum) - sink`. As
 * in FlashAttention, a row with no keys gives zeros. */
static tl_status normalize_scores(tl_context *ctx, tl_step *step, const tl_tensor *sinks,
                                  tl_tensor *scores) {
    tl_tensor shares, is_empty;
    TL_LET(step, shares, tl_reduce_over, TL_REDUCE_LOG_SUM_EXP, scores, tl_only_axis(3));
    TL_LET(step, is_empty, tl_binary, TL_BINARY_EQUAL, &shares, TL_REAL(shares, -INFINITY));
    TL_TRY(tl_softmax(ctx, scores, 3, &scores));
    if (sinks != NULL) {
        tl_tensor column;
        TL_LET(step, column, tl_cast, sinks, scores->dtype);
        tl_reshaped(&column, TL_SHAPE(tl_count(sinks), 1, 1), &column);
        TL_TRY(tl_update(ctx, TL_BINARY_SUBTRACT, &shares, &column));
        TL_TRY(tl_unary(ctx, TL_UNARY_SIGMOID, &shares, TL_INTO(shares)));
        TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, scores, &shares));
    }
    return tl_where(ctx, &is_empty, TL_REAL(*scores, 0), scores, &scores);
}

/* `alpha * a * b`, where consecutive heads of `a` share a head of `b`. */
static tl_status multiply_heads(tl_step *step, double alpha, tl_tensor a, const tl_tensor *b,
                                tl_tensor *y) {
    const int64_t shape[] = {a.shape[0], a.shape[1], a.shape[2], b->shape[3]}, groups = b->shape[1];
    const tl_tensor shared = tl_unsqueezed(b, 2);
    tl_reshaped(&a, TL_SHAPE(shape[0], groups, shape[1] / groups, shape[2], a.shape[3]), &a);
    TL_LET(step, *y, tl_gemm, alpha, &a, &shared, 0, NULL);
    TL_LET(step, *y, tl_tensor_reshape, y, shape, 4);
    return TL_OK;
}

static tl_status attend_in_full(tl_context *ctx, tl_step *step, tl_attending *job) {
    const tl_tensor keys = tl_transposed(&job->key, TL_TOKENS, TL_FEATURES);
    tl_tensor scores;
    TL_TRY(multiply_heads(step, job->scale, job->query, &keys, &scores));
    TL_TRY(keep_scores(step, TL_SCORES_SCALED, &scores, job));
    if (job->softcap > 0) {
        TL_TRY(tl_update(ctx, TL_BINARY_DIVIDE, &scores, TL_REAL(scores, job->softcap)));
        TL_TRY(tl_unary(ctx, TL_UNARY_TANH, &scores, TL_INTO(scores)));
        TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, &scores, TL_REAL(scores, job->softcap)));
    }
    TL_TRY(keep_scores(step, TL_SCORES_CAPPED, &scores, job));
    TL_TRY(mask_scores(ctx, step, job, &scores));
    TL_TRY(keep_scores(step, TL_SCORES_MASKED, &scores, job));
    TL_TRY(normalize_scores(ctx, step, job->sinks, &scores));
    TL_TRY(keep_scores(step, TL_SCORES_NORMALIZED, &scores, job));
    return multiply_heads(step, 1, scores, &job->value, &job->y);
}

tl_status tl_attend(tl_context *ctx, tl_step *step, tl_attending *job) {
    const int64_t *query = job->query.shape, *key = job->key.shape;
    TL_TRY(tl_check_floats(ctx, "the query", &job->query, 4, 4));
    TL_TRY(tl_check_floats(ctx, "the value", &job->value, 4, 4));
    TL_TRY(tl_check_shape(ctx, "the key", &job->key, TL_SHAPE(query[0], key[1], key[2], query[3])));
    TL_TRY(tl_check_shape(ctx, "the value", &job->value,
                          TL_SHAPE(key[0], key[1], key[2], job->value.shape[3])));
    TL_REQUIRE(ctx, key[1] > 0 && query[1] % key[1] == 0, TL_ERR_SHAPE,
               "%" PRId64 " query heads do not split among %" PRId64 " key heads", query[1],
               key[1]);
    const bool is_flash =
        job->softcap <= 0 && job->sinks == NULL && job->stage == TL_SCORES_UNWANTED;
    const tl_dtype dtype = is_flash && job->value.dtype == job->query.dtype
                               ? job->query.dtype
                               : tl_compute_dtype(job->query.dtype);
    TL_TRY(cast_view(step, dtype, &job->query));
    TL_TRY(cast_view(step, dtype, &job->key));
    TL_TRY(cast_view(step, dtype, &job->value));
    TL_TRY(tl_is_float(job->mask.dtype) ? cast_view(step, dtype, &job->mask) : TL_OK);
    if (!is_flash) {
        return attend_in_full(ctx, step, job);
    }
    TL_LET(step, job->y, flash, job);
    return TL_OK;
}

tl_status tl_rotate_heads(tl_context *ctx, const tl_tensor *x, const tl_tensor *cosines,
                          const tl_tensor *sines, const tl_tensor *positions, bool is_interleaved,
                          tl_tensor **result) {
    TL_TRY(tl_check_rank(ctx, "position_ids", positions, 2, 2));
    const tl_tensor rows = tl_unsqueezed(positions, TL_HEADS);
    return tl_rotary_at(ctx, x, cosines, sines, &rows,
                        is_interleaved ? TL_ROTARY_INTERLEAVED : TL_ROTARY_HALVES, result);
}
