/* The attention operations: shapes, grouped-query heads (GQA), masks and the KV cache.
 * flash_attention.c does the computation. */
#include "tenlane/attention.h"

#include "core/options.h"
#include "ops/nn/flash_attention.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>
#include <string.h>

typedef struct operands {
    const tl_tensor *query, *key, *value, *mask;
} operands;

/* The size of axis `-back`, or 1 if `x` has too few axes. */
static int64_t from_end(const tl_tensor *x, size_t back) {
    return back <= x->rank ? x->shape[x->rank - back] : 1;
}

static tl_status check_inputs(tl_context *ctx, operands in) {
    TL_TRY(tl_check_input(ctx, "query", in.query, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "key", in.key, in.query));
    TL_TRY(tl_check_matching(ctx, "value", in.value, in.query));
    TL_TRY(tl_check_rank(ctx, "query", in.query, 2, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "key", in.key, 2, TL_MAX_RANK));
    TL_TRY(tl_check_rank(ctx, "value", in.value, 2, TL_MAX_RANK));
    TL_REQUIRE(ctx, from_end(in.query, 1) == from_end(in.key, 1), TL_ERR_SHAPE,
               "query and key have different feature sizes: %s and %s", tl_shape_of(in.query).text,
               tl_shape_of(in.key).text);
    TL_REQUIRE(ctx, from_end(in.key, 2) == from_end(in.value, 2), TL_ERR_SHAPE,
               "key and value have different lengths: %s and %s", tl_shape_of(in.key).text,
               tl_shape_of(in.value).text);
    return in.mask == NULL
               ? TL_OK
               : tl_check_input(ctx, "mask", in.mask, TL_ONLY(TL_BOOL) | TL_ONLY(in.query->dtype));
}

/* Broadcasts the result's leading axes with those of `x`, which may have fewer heads (GQA). */
static tl_status broadcast_batch(tl_context *ctx, const tl_tensor *x, int64_t *shape,
                                 size_t *rank) {
    int64_t leading[TL_MAX_RANK];
    memcpy(leading, x->shape, sizeof leading);
    int64_t heads = from_end(x, 3);
    if (heads > 1 && *rank != 0 && shape[*rank - 1] != 1) {
        TL_REQUIRE(ctx, shape[*rank - 1] % heads == 0, TL_ERR_SHAPE,
                   "%" PRId64 " query heads do not split among the %" PRId64 " heads of %s",
                   shape[*rank - 1], heads, tl_shape_of(x).text);
        leading[x->rank - 3] = 1;
    }
    return tl_broadcast_shapes(ctx, shape, rank, leading, x->rank - 2);
}

/* With neither flag set, attention is causal among the tokens that are new to the KV cache. A
 * single query is the last of them, and attends to all. If the numbers of queries and new keys
 * differ otherwise, the queries' positions are ambiguous. */
static tl_status choose_causal(tl_context *ctx, int64_t queries, int64_t new_keys, bool *causal) {
    *causal = queries > 1 && new_keys > 1;
    TL_REQUIRE(ctx, !*causal || queries == new_keys, TL_ERR_ARGUMENT,
               "%" PRId64 " queries for %" PRId64
               " new keys need TL_ATTENTION_CAUSAL or TL_ATTENTION_NOT_CAUSAL",
               queries, new_keys);
    return TL_OK;
}

static tl_status read_options(tl_context *ctx, const tl_attention_options *options,
                              const tl_tensor *query, int64_t new_keys,
                              tl_flash_attention_job *job) {
    const uint64_t causal_flags = TL_ATTENTION_CAUSAL | TL_ATTENTION_NOT_CAUSAL;
    const int64_t features = from_end(query, 1);
    tl_attention_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    TL_TRY(tl_check_flags(ctx, settings.flags, causal_flags | TL_ATTENTION_SCALED));
    TL_REQUIRE(ctx, (settings.flags & causal_flags) != causal_flags, TL_ERR_ARGUMENT,
               "TL_ATTENTION_CAUSAL and TL_ATTENTION_NOT_CAUSAL are both set");
    TL_REQUIRE(ctx, settings.scale == 0 || (settings.flags & TL_ATTENTION_SCALED), TL_ERR_ARGUMENT,
               "a scale is set without the flag TL_ATTENTION_SCALED");
    job->scale = (settings.flags & TL_ATTENTION_SCALED) || features == 0
                     ? settings.scale
                     : 1 / sqrt((double)features);
    job->causal = settings.flags & TL_ATTENTION_CAUSAL;
    return settings.flags & causal_flags
               ? TL_OK
               : choose_causal(ctx, from_end(query, 2), new_keys, &job->causal);
}

/* Checks the batch and mask shapes, and sets the job's mask, result and scratch. */
static tl_status prepare(tl_context *ctx, operands in, tl_tensor **result,
                         tl_flash_attention_job *job) {
    int64_t features = from_end(in.query, 1);
    int64_t shape[TL_MAX_RANK];
    size_t rank = in.query->rank - 2;
    memcpy(shape, in.query->shape, sizeof shape);
    TL_TRY(broadcast_batch(ctx, in.key, shape, &rank));
    TL_TRY(broadcast_batch(ctx, in.value, shape, &rank));
    shape[rank] = from_end(in.query, 2);
    shape[rank + 1] = from_end(in.key, 2);
    rank += 2;
    if (in.mask != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "mask", in.mask, shape, rank));
        job->mask = tl_broadcast_to(in.mask, shape, rank);
    }
    shape[rank - 1] = from_end(in.value, 1);
    tl_dtype work = tl_compute_dtype(in.query->dtype);
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){.dtype = in.query->dtype,
                                       .shape = shape,
                                       .rank = rank,
                                       .like = in.query,
                                       .work_dtype = work,
                                       .work_layout = TL_LAYOUT_ADJACENT_ROWS},
                     &y));
    job->y = *y;
    size_t bytes =
        tl_flash_attention_scratch_bytes(ctx->isa, work, (size_t)features, (size_t)shape[rank - 1]);
    return tl_scratch_per_thread(ctx, bytes, &job->scratch);
}

/* Converts `x` to the job's dtype and layout, and adds leading axes of size 1 up to the result's
 * rank. */
static tl_status bind_input(tl_context *ctx, const tl_tensor *x, const tl_tensor *y,
                            tl_tensor *bound) {
    TL_TRY(tl_convert_if_needed(ctx, &x, y->dtype, TL_LAYOUT_ADJACENT_ROWS));
    for (*bound = *x; bound->rank < y->rank;) {
        *bound = tl_unsqueezed(bound, 0);
    }
    return TL_OK;
}

static tl_status bind_inputs(tl_context *ctx, operands in, tl_flash_attention_job *job) {
    TL_TRY(bind_input(ctx, in.query, &job->y, &job->query));
    TL_TRY(bind_input(ctx, in.key, &job->y, &job->key));
    return bind_input(ctx, in.value, &job->y, &job->value);
}

static tl_status attention(tl_context *ctx, operands in, const tl_attention_options *options,
                           tl_tensor **result) {
    tl_flash_attention_job job = {0};
    TL_TRY(check_inputs(ctx, in));
    TL_TRY(read_options(ctx, options, in.query, 0, &job));
    TL_TRY(prepare(ctx, in, result, &job));
    TL_TRY(bind_inputs(ctx, in, &job));
    tl_flash_attention(ctx, &job);
    return TL_OK;
}

/* Checks one half of the KV cache. Sets `*used` to the part that is filled once `appended` is
 * written at `position`. */
static tl_status check_cache(tl_context *ctx, const char *name, const tl_tensor *cache,
                             const tl_tensor *appended, int64_t position, tl_tensor *used) {
    TL_TRY(tl_check_destination(ctx, name, cache, TL_ALL_DTYPES));
    TL_TRY(tl_check_matching(ctx, name, cache, appended));
    size_t axis = appended->rank - 2;
    *used = *appended;
    used->shape[axis] = from_end(cache, 2);
    TL_TRY(tl_check_shape(ctx, name, cache, used->shape, used->rank));
    TL_REQUIRE(ctx, position <= cache->shape[axis] - appended->shape[axis], TL_ERR_LIMIT,
               "%s holds %" PRId64 " positions, too few for %" PRId64 " more after %" PRId64, name,
               cache->shape[axis], appended->shape[axis], position);
    *used = tl_sliced(cache, axis, 0, position + appended->shape[axis], 1);
    return TL_OK;
}

/* Writes `appended` at `position` of the cache, and of the job's converted copy of the cache if it
 * has one. */
static void append(tl_context *ctx, const tl_tensor *appended, int64_t position,
                   const tl_tensor *cache, const tl_tensor *bound) {
    for (int i = 0; i < (bound->data != cache->data ? 2 : 1); i++) {
        const tl_tensor *whole = i == 0 ? cache : bound;
        tl_tensor tail = tl_sliced(whole, whole->rank - 2, position, from_end(appended, 2), 1);
        tl_copy_elements(ctx, appended, &tail);
    }
}

static tl_status attention_cached(tl_context *ctx, operands in, const tl_tensor *key_cache,
                                  const tl_tensor *value_cache, int64_t position,
                                  const tl_attention_options *options, tl_tensor **result) {
    tl_tensor keys;
    tl_tensor values;
    TL_TRY(check_inputs(ctx, in));
    TL_REQUIRE(ctx, position >= 0, TL_ERR_ARGUMENT, "position is negative");
    TL_TRY(check_cache(ctx, "key_cache", key_cache, in.key, position, &keys));
    TL_TRY(check_cache(ctx, "value_cache", value_cache, in.value, position, &values));
    const tl_tensor **inputs[] = {&in.query, &in.key, &in.value, &in.mask};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
        const tl_tensor *x = *inputs[i];
        if (x != NULL && (tl_may_overlap(x, &keys) || tl_may_overlap(x, &values))) {
            TL_TRY(tl_snapshot(ctx, inputs[i], x->dtype, TL_LAYOUT_ANY));
        }
    }
    operands all = {in.query, &keys, &values, in.mask};
    tl_flash_attention_job job = {.first_position = position};
    TL_TRY(read_options(ctx, options, in.query, from_end(in.key, 2), &job));
    TL_TRY(prepare(ctx, all, result, &job));
    TL_TRY(bind_inputs(ctx, all, &job));
    append(ctx, in.key, position, &keys, &job.key);
    append(ctx, in.value, position, &values, &job.value);
    tl_flash_attention(ctx, &job);
    return TL_OK;
}

tl_status tl_attention(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                       const tl_tensor *value, const tl_tensor *mask,
                       const tl_attention_options *options, tl_tensor **result) {
    return TL_CALL(ctx, "attention",
                   attention(ctx, (operands){query, key, value, mask}, options, result));
}

tl_status tl_attention_cached(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                              const tl_tensor *value, tl_tensor *key_cache, tl_tensor *value_cache,
                              int64_t position, const tl_tensor *mask,
                              const tl_attention_options *options, tl_tensor **result) {
    return TL_CALL(ctx, "attention_cached",
                   attention_cached(ctx, (operands){query, key, value, mask}, key_cache,
                                    value_cache, position, options, result));
}
