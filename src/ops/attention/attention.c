/* The attention operations: shapes, grouped-query heads (GQA), masks and the KV cache.
 * flash_attention.c does the computation. */
#include "tenlane/attention.h"

#include "core/options.h"
#include "kernels/nn/prefill.h"
#include "ops/attention/attention.h"
#include "ops/attention/flash_attention.h"
#include "ops/random/dropout_mask.h"
#include "tape/record.h"
#include "tensor/copy.h"

#include <math.h>
#include <string.h>

typedef struct operands {
    const tl_tensor *query, *key, *value, *mask;
} operands;

typedef struct kv_cache {
    const tl_tensor *keys, *values;
} kv_cache;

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

enum { CAUSAL_FLAGS = TL_ATTENTION_CAUSAL | TL_ATTENTION_NOT_CAUSAL };

/* Sets the job's scale and window. `*order` is the causal flag that is set, or else `otherwise`.
 * `dropout` is NULL for the cached forms. */
static tl_status read_options(tl_context *ctx, const tl_attention_options *options,
                              const tl_tensor *query, uint64_t otherwise,
                              tl_flash_attention_job *job, uint64_t *order, double *dropout) {
    const int64_t features = from_end(query, 1);
    tl_attention_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    TL_TRY(tl_check_flags(ctx, settings.flags, CAUSAL_FLAGS | TL_ATTENTION_SCALED));
    *order = settings.flags & CAUSAL_FLAGS ? settings.flags & CAUSAL_FLAGS : otherwise;
    TL_REQUIRE(ctx, *order != CAUSAL_FLAGS, TL_ERR_ARGUMENT,
               "TL_ATTENTION_CAUSAL and TL_ATTENTION_NOT_CAUSAL are both set");
    TL_REQUIRE(ctx, settings.scale == 0 || (settings.flags & TL_ATTENTION_SCALED), TL_ERR_ARGUMENT,
               "a scale is set without the flag TL_ATTENTION_SCALED");
    TL_REQUIRE(ctx, settings.sliding_window >= 0, TL_ERR_ARGUMENT,
               "sliding_window must be positive");
    TL_REQUIRE(ctx, settings.sliding_window == 0 || *order != TL_ATTENTION_NOT_CAUSAL,
               TL_ERR_ARGUMENT, "sliding_window needs causal attention: set TL_ATTENTION_CAUSAL");
    job->scale = (settings.flags & TL_ATTENTION_SCALED) || features == 0
                     ? settings.scale
                     : 1 / sqrt((double)features);
    job->window = (size_t)settings.sliding_window;
    TL_REQUIRE(ctx, dropout != NULL || settings.dropout == 0, TL_ERR_ARGUMENT,
               "attention with a KV cache is for inference, and has no dropout");
    if (dropout != NULL) {
        *dropout = settings.dropout;
    }
    return TL_OK;
}

/* Describes a sequence whose new keys follow `position` earlier ones. With no causal flag in
 * `order`, attention is causal among the new tokens. A single query is the last of them, and
 * attends to all. If the numbers of queries and new keys differ otherwise, the queries' positions
 * are ambiguous. */
static tl_status describe_sequence(tl_context *ctx, uint64_t order, int64_t position,
                                   int64_t queries, int64_t new_keys,
                                   tl_attention_sequence *sequence) {
    *sequence = (tl_attention_sequence){.queries = (size_t)queries,
                                        .keys = (size_t)(position + new_keys),
                                        .first_position = (size_t)position,
                                        .causal = order == TL_ATTENTION_CAUSAL};
    if (order != 0) {
        return TL_OK;
    }
    sequence->causal = queries > 1;
    if (queries == 1 && sequence->keys != 0) {
        sequence->first_position = sequence->keys - 1;
    }
    TL_REQUIRE(ctx, queries <= 1 || new_keys <= 1 || queries == new_keys, TL_ERR_ARGUMENT,
               "%" PRId64 " queries for %" PRId64
               " new keys need TL_ATTENTION_CAUSAL or TL_ATTENTION_NOT_CAUSAL",
               queries, new_keys);
    return TL_OK;
}

/* Checks the batch and mask shapes, and sets the job's tensors. */
static tl_status prepare(tl_context *ctx, operands in, tl_tensor **result,
                         tl_flash_attention_job *job) {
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
    tl_tensor *y;
    TL_TRY(tl_result(
        ctx, result,
        &(tl_result_spec){.dtype = in.query->dtype, .shape = shape, .rank = rank, .like = in.query},
        &y));
    job->y = *y;
    job->query = tl_with_rank(in.query, rank);
    job->key = tl_with_rank(in.key, rank);
    job->value = tl_with_rank(in.value, rank);
    return TL_OK;
}

/* Has the job write what its gradient needs, and the tape keep that. */
static tl_status keep_statistics(tl_context *ctx, tl_flash_attention_job *job) {
    tl_tensor shaped = job->y, *statistics;
    shaped.shape[shaped.rank - 1] = tl_count(&job->y) != 0 ? TL_SOFTMAX_ROWS : 0;
    TL_TRY(
        tl_temporary(ctx, tl_compute_dtype(shaped.dtype), shaped.shape, shaped.rank, &statistics));
    job->statistics = *statistics;
    return tl_keep(ctx, statistics);
}

static tl_status attention(tl_context *ctx, operands in, const tl_attention_options *options,
                           tl_attention_attributes *attributes, tl_tensor **result) {
    tl_attention_sequence *sequence = &attributes->sequence;
    tl_flash_attention_job job = {.sequences = sequence, .sequence_count = 1};
    tl_attention_plan plan;
    uint64_t order;
    double dropout;
    TL_TRY(check_inputs(ctx, in));
    TL_TRY(read_options(ctx, options, in.query, TL_ATTENTION_NOT_CAUSAL, &job, &order, &dropout));
    TL_TRY(describe_sequence(ctx, order, 0, from_end(in.query, 2), from_end(in.key, 2), sequence));
    TL_TRY(prepare(ctx, in, result, &job));
    if (dropout != 0) {
        const size_t rows = (size_t)tl_shape_count(job.y.shape, job.y.rank - 1);
        TL_TRY(tl_draw_dropout_mask(ctx, "dropout", dropout, tl_size_product(rows, sequence->keys),
                                    &attributes->dropout));
        job.dropout = &attributes->dropout;
    }
    if (tl_is_recording(ctx)) {
        attributes->scale = job.scale;
        attributes->window = job.window;
        TL_TRY(keep_statistics(ctx, &job));
    }
    TL_TRY(tl_flash_attention_plan(ctx, &job, &plan));
    tl_flash_attention(ctx, &plan);
    return TL_OK;
}

static tl_status check_cached_inputs(tl_context *ctx, operands in) {
    TL_TRY(check_inputs(ctx, in));
    TL_REQUIRE(ctx, !tl_is_recording(ctx), TL_ERR_UNSUPPORTED,
               "an input is tracked, and attention with a KV cache has no gradient: use "
               "tl_attention, or detach the input");
    return TL_OK;
}

/* Checks one half of the KV cache, and that it has room for `count` rows after `position`. Sets
 * `*used` to the part that is filled then. */
static tl_status check_cache(tl_context *ctx, const char *name, const tl_tensor *cache,
                             const tl_tensor *appended, int64_t position, int64_t count,
                             tl_tensor *used) {
    TL_TRY(tl_check_destination(ctx, name, cache, TL_ALL_DTYPES));
    bool narrows = appended->dtype == TL_F32 && (cache->dtype == TL_F16 || cache->dtype == TL_BF16);
    TL_TRY(tl_check_matching(ctx, name, cache, narrows ? cache : appended));
    size_t axis = appended->rank - 2;
    *used = *appended;
    used->shape[axis] = from_end(cache, 2);
    TL_TRY(tl_check_shape(ctx, name, cache, used->shape, used->rank));
    TL_REQUIRE(ctx, position <= cache->shape[axis] - count, TL_ERR_LIMIT,
               "%s holds %" PRId64 " positions, too few for %" PRId64 " more after %" PRId64, name,
               cache->shape[axis], count, position);
    *used = tl_sliced(cache, axis, 0, position + count, 1);
    return TL_OK;
}

/* Checks both halves, and replaces any input that appending to them could change by a copy. */
static tl_status open_cache(tl_context *ctx, operands *in, kv_cache cache, int64_t position,
                            int64_t count, tl_tensor *keys, tl_tensor *values) {
    TL_TRY(check_cache(ctx, "key_cache", cache.keys, in->key, position, count, keys));
    TL_TRY(check_cache(ctx, "value_cache", cache.values, in->value, position, count, values));
    const tl_tensor **inputs[] = {&in->query, &in->key, &in->value, &in->mask};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
        const tl_tensor *x = *inputs[i];
        if (x != NULL && (tl_may_overlap(x, keys) || tl_may_overlap(x, values))) {
            TL_TRY(tl_snapshot(ctx, inputs[i], x->dtype, TL_LAYOUT_ANY));
        }
    }
    return TL_OK;
}

static void append(tl_context *ctx, const tl_tensor *appended, int64_t position,
                   const tl_tensor *cache) {
    tl_tensor tail = tl_sliced(cache, cache->rank - 2, position, from_end(appended, 2), 1);
    tl_copy_elements(ctx, appended, &tail);
}

static tl_status attention_cached(tl_context *ctx, operands in, kv_cache cache, int64_t position,
                                  const tl_attention_options *options, tl_tensor **result) {
    tl_attention_sequence sequence;
    tl_flash_attention_job job = {.sequences = &sequence, .sequence_count = 1};
    tl_attention_plan plan;
    tl_tensor keys;
    tl_tensor values;
    uint64_t order;
    TL_TRY(check_cached_inputs(ctx, in));
    TL_REQUIRE(ctx, position >= 0, TL_ERR_ARGUMENT, "position is negative");
    int64_t new_keys = from_end(in.key, 2);
    TL_TRY(open_cache(ctx, &in, cache, position, new_keys, &keys, &values));
    TL_TRY(read_options(ctx, options, in.query, 0, &job, &order, NULL));
    TL_TRY(describe_sequence(ctx, order, position, from_end(in.query, 2), new_keys, &sequence));
    TL_TRY(prepare(ctx, (operands){in.query, &keys, &values, in.mask}, result, &job));
    TL_TRY(tl_flash_attention_plan(ctx, &job, &plan));
    append(ctx, in.key, position, &keys);
    append(ctx, in.value, position, &values);
    tl_flash_attention(ctx, &plan);
    return TL_OK;
}

/* The axes of a batch's operands. */
enum { BATCH, HEADS, TOKENS, BATCH_RANK = 4 };

static tl_status check_batch(tl_context *ctx, operands in) {
    TL_TRY(check_cached_inputs(ctx, in));
    const char names[][8] = {"query", "key", "value"};
    const tl_tensor *inputs[] = {in.query, in.key, in.value};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++) {
        const tl_tensor *x = inputs[i];
        TL_TRY(tl_check_rank(ctx, names[i], x, BATCH_RANK, BATCH_RANK));
        TL_REQUIRE(ctx,
                   x->shape[BATCH] == in.query->shape[BATCH] &&
                       x->shape[TOKENS] == in.query->shape[TOKENS],
                   TL_ERR_SHAPE, "query and %s have different batch sizes or lengths: %s and %s",
                   names[i], tl_shape_of(in.query).text, tl_shape_of(x).text);
    }
    return TL_OK;
}

/* Sets `*values` to a copy of one integer for each sequence. Another process may be changing `x`,
 * so it is the copy that is validated and used. */
static tl_status take_integers(tl_context *ctx, const char *name, const tl_tensor *x, int64_t batch,
                               const int64_t **values) {
    TL_TRY(tl_check_input(ctx, name, x, TL_INTEGERS));
    TL_TRY(tl_check_shape(ctx, name, x, &batch, 1));
    TL_TRY(tl_snapshot(ctx, &x, TL_I64, TL_LAYOUT_ROW_MAJOR));
    *values = (const int64_t *)x->data;
    return TL_OK;
}

/* Sets the job's sequences, and `*longest` to the one with the most keys. */
static tl_status describe_batch(tl_context *ctx, const tl_tensor *query, const tl_tensor *positions,
                                const tl_tensor *lengths, uint64_t order,
                                tl_flash_attention_job *job, tl_attention_sequence *longest) {
    const int64_t batch = query->shape[BATCH], tokens = query->shape[TOKENS];
    const int64_t *starts;
    const int64_t *counts = NULL;
    TL_TRY(take_integers(ctx, "positions", positions, batch, &starts));
    if (lengths != NULL) {
        TL_TRY(take_integers(ctx, "lengths", lengths, batch, &counts));
    }
    tl_attention_sequence *sequences =
        tl_scratch(ctx, tl_size_product((size_t)batch, sizeof *sequences));
    TL_TRY(tl_allocated(sequences));
    for (int64_t i = 0; i < batch; i++) {
        int64_t count = counts != NULL ? counts[i] : tokens;
        TL_REQUIRE(ctx, starts[i] >= 0, TL_ERR_ARGUMENT,
                   "the position of sequence %" PRId64 " is negative", i);
        TL_REQUIRE(ctx, count >= 0 && count <= tokens, TL_ERR_INDEX,
                   "length %" PRId64 " of sequence %" PRId64 " is not from 0 to the %" PRId64
                   " new tokens",
                   count, i, tokens);
        TL_REQUIRE(ctx, starts[i] <= INT64_MAX - count, TL_ERR_LIMIT,
                   "position %" PRId64 " of sequence %" PRId64 " is past any cache's capacity",
                   starts[i], i);
        TL_TRY(describe_sequence(ctx, order, starts[i], count, count, &sequences[i]));
        if (sequences[i].keys > longest->keys) {
            *longest = sequences[i];
        }
    }
    job->sequences = sequences;
    job->sequence_count = (size_t)batch;
    return TL_OK;
}

/* `count` tokens of one sequence of a batch, from `first`. */
static tl_tensor tokens_of(const tl_tensor *x, size_t sequence, size_t first, size_t count) {
    tl_tensor all = tl_sliced(x, TOKENS, (int64_t)first, (int64_t)count, 1);
    return tl_selected(&all, BATCH, (int64_t)sequence);
}

static void append_to_each(tl_context *ctx, const tl_flash_attention_job *job,
                           const tl_tensor *appended, const tl_tensor *cache) {
    for (size_t i = 0; i < job->sequence_count; i++) {
        const tl_attention_sequence *sequence = &job->sequences[i];
        tl_tensor real = tokens_of(appended, i, 0, sequence->queries);
        tl_tensor tail = tokens_of(cache, i, sequence->keys - sequence->queries, sequence->queries);
        tl_copy_elements(ctx, &real, &tail);
    }
}

static void zero_padding(tl_context *ctx, const tl_flash_attention_job *job) {
    const size_t tokens = (size_t)job->y.shape[TOKENS];
    for (size_t i = 0; i < job->sequence_count; i++) {
        size_t real = job->sequences[i].queries;
        if (real < tokens) {
            tl_tensor padding = tokens_of(&job->y, i, real, tokens - real);
            tl_fill_elements(ctx, 0, &padding);
        }
    }
}

static tl_status attention_cached_batch(tl_context *ctx, operands in, kv_cache cache,
                                        const tl_tensor *positions, const tl_tensor *lengths,
                                        const tl_attention_options *options, tl_tensor **result) {
    tl_attention_sequence longest = {0};
    tl_flash_attention_job job = {0};
    tl_attention_plan plan;
    tl_tensor keys;
    tl_tensor values;
    uint64_t order;
    TL_TRY(check_batch(ctx, in));
    TL_TRY(read_options(ctx, options, in.query, 0, &job, &order, NULL));
    TL_TRY(describe_batch(ctx, in.query, positions, lengths, order, &job, &longest));
    TL_TRY(open_cache(ctx, &in, cache, (int64_t)(longest.keys - longest.queries),
                      (int64_t)longest.queries, &keys, &values));
    TL_TRY(prepare(ctx, (operands){in.query, &keys, &values, in.mask}, result, &job));
    TL_TRY(tl_flash_attention_plan(ctx, &job, &plan));
    append_to_each(ctx, &job, in.key, &keys);
    append_to_each(ctx, &job, in.value, &values);
    zero_padding(ctx, &job);
    tl_flash_attention(ctx, &plan);
    return TL_OK;
}

tl_status tl_attention(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                       const tl_tensor *value, const tl_tensor *mask,
                       const tl_attention_options *options, tl_tensor **result) {
    tl_attention_attributes attributes = {0};
    return TL_RECORDED(
        ctx, "attention",
        attention(ctx, (operands){query, key, value, mask}, options, &attributes, result),
        TL_RULE_ATTENTION, TL_INPUTS(query, key, value, mask), TL_RESULTS(result),
        TL_ATTRIBUTES(attributes));
}

tl_status tl_attention_cached(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                              const tl_tensor *value, tl_tensor *key_cache, tl_tensor *value_cache,
                              int64_t position, const tl_tensor *mask,
                              const tl_attention_options *options, tl_tensor **result) {
    return TL_CALL(ctx, "attention_cached",
                   attention_cached(ctx, (operands){query, key, value, mask},
                                    (kv_cache){key_cache, value_cache}, position, options, result));
}

tl_status tl_attention_cached_batch(tl_context *ctx, const tl_tensor *query, const tl_tensor *key,
                                    const tl_tensor *value, tl_tensor *key_cache,
                                    tl_tensor *value_cache, const tl_tensor *positions,
                                    const tl_tensor *lengths, const tl_tensor *mask,
                                    const tl_attention_options *options, tl_tensor **result) {
    return TL_CALL(ctx, "attention_cached_batch",
                   attention_cached_batch(ctx, (operands){query, key, value, mask},
                                          (kv_cache){key_cache, value_cache}, positions, lengths,
                                          options, result));
}
