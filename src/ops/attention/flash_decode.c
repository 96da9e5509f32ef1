/* Attention for a few queries, whose cost is that of reading the KV cache.
 *
 * The queries of the heads that share their keys and values are stacked as rows, so the cache is
 * read once. As in Flash-Decoding, the keys are cut into spans, each with a softmax of its own, and
 * the partial results are merged in order. One thread does that as it goes. Where there are too few
 * stacks to keep the threads busy, each span is an item instead, which gives the same bits. */
#include "ops/attention/flash_decode.h"

#include "kernels/chains.h"
#include "kernels/gemm/args.h"
#include "kernels/nn/decode.h"
#include "ops/attention/flash_operands.h"

#include <math.h>
#include <string.h>

enum { STACK_ROWS = 32 };

/* More keys than ONE_SPAN are halved until a span has at most SPAN_KEYS, or there are MAX_SPANS.
 * Spans and blocks start at multiples of KEY_MULTIPLE from the first key, to fill their vectors. */
enum { ONE_SPAN = 96, SPAN_KEYS = 512, MAX_SPANS = 16, KEY_MULTIPLE = 8 };

/* With this many stacks for each thread, splitting them would not balance the threads better. */
enum { ENOUGH_STACKS = 4 };

/* The state of a stack's rows over some keys: a softmax for each, and then their dense sums. */
typedef struct partial {
    tl_online_softmax *softmax;
    char *sums;
} partial;

/* Row `r` is query `r % queries` of head `r / queries`. */
typedef struct stack {
    const tl_attention_plan *plan;
    const tl_decode_kernels *kernels;
    const tl_attention_sequence *sequence;
    char *scratch;
    size_t index, number; /* of the stack, and of its first head */
    size_t heads, rows;
    size_t sum_bytes; /* of a row */
    tl_key_range seen;
    size_t span_keys, spans;
    tl_heads keys, values, mask;
} stack;

static bool is_decoded(const tl_attention_sequence *sequence) {
    return sequence->queries != 0 && sequence->queries <= TL_FEW_QUERIES;
}

static size_t keys_in_each(size_t keys, size_t parts) {
    return tl_round_up(tl_divide_up(tl_max_size(keys, 1), parts), KEY_MULTIPLE);
}

static size_t keys_in_span(size_t keys) {
    size_t spans = keys > ONE_SPAN ? 2 : 1;
    while (spans < MAX_SPANS && keys > spans * SPAN_KEYS) {
        spans *= 2;
    }
    return keys_in_each(keys, spans);
}

static size_t count_spans(size_t keys) {
    return tl_divide_up(tl_max_size(keys, 1), keys_in_span(keys));
}

static size_t first_head(const tl_attention_plan *plan, size_t index) {
    const size_t in_group = tl_divide_up(plan->group, plan->decode.stack);
    return index / in_group * plan->group + index % in_group * plan->decode.stack;
}

/* Returns false if the stack's sequence is not decoded. */
static bool find_stack(const tl_attention_plan *plan, size_t index, uint32_t thread, stack *s) {
    const tl_flash_attention_job *job = plan->job;
    s->number = first_head(plan, index);
    s->sequence = &job->sequences[s->number / plan->sequence_heads];
    if (!is_decoded(s->sequence)) {
        return false;
    }
    s->plan = plan;
    s->kernels = tl_decode_kernels_for(plan->isa, plan->work);
    s->scratch = tl_scratch_of(plan->decode.scratch, thread);
    s->index = index;
    s->heads = tl_min_size(plan->decode.stack, plan->group - s->number % plan->group);
    s->rows = s->heads * s->sequence->queries;
    s->sum_bytes = plan->decode.value_size * tl_element_size(plan->work);
    s->seen = tl_visible_keys(plan, s->sequence, 0, s->sequence->queries - 1);
    s->span_keys = keys_in_span(s->seen.end - s->seen.first);
    s->spans = count_spans(s->seen.end - s->seen.first);
    return true;
}

/* Finds the stack's operands, and copies its queries to the scratch, padded with zeros. */
static void load_stack(stack *s) {
    const tl_attention_plan *plan = s->plan;
    const tl_flash_attention_job *job = plan->job;
    s->keys = tl_heads_of(&job->key, &job->y, s->number);
    s->values = tl_heads_of(&job->value, &job->y, s->number);
    s->mask = job->mask.data != NULL ? tl_heads_of(&job->mask, &job->y, s->number) : (tl_heads){0};
    const tl_heads queries = tl_heads_of(&job->query, &job->y, s->number);
    const size_t row_bytes = plan->decode.query_size * tl_element_size(plan->work);
    char *row = s->scratch + plan->decode.queries;
    if (plan->decode.query_size != plan->query_size) {
        memset(row, 0, s->rows * row_bytes);
    }
    for (size_t head = 0; head < s->heads; head++) {
        for (size_t i = 0; i < s->sequence->queries; i++, row += row_bytes) {
            tl_stage_row(plan, &queries, tl_head_element(&queries, head, i, 0), plan->query_size,
                         row);
        }
    }
}

static partial partial_at(const stack *s, char *memory, size_t index) {
    char *start = memory + index * s->plan->decode.partial_bytes;
    return (partial){(tl_online_softmax *)start,
                     start + tl_size_aligned(s->rows * sizeof(tl_online_softmax))};
}

/* The rows `keys` of the keys or values, where they are or else staged. Sets `*dtype` to theirs. */
static tl_cache_block cache_block(const stack *s, const tl_heads *cache, tl_key_range keys,
                                  size_t columns, bool stages, tl_dtype *dtype) {
    const tl_heads rows = tl_rows_of(s->plan, cache, keys, columns,
                                     stages ? s->scratch + s->plan->decode.staging : NULL);
    *dtype = rows.dtype;
    return (tl_cache_block){rows.data, rows.stride, keys.end - keys.first, columns, 0};
}

static tl_scores scores_of(const stack *s, size_t head, size_t query, tl_key_range keys) {
    const tl_attention_plan *plan = s->plan;
    const size_t row = head * s->sequence->queries + query;
    const tl_key_range seen =
        tl_keys_within(tl_visible_keys(plan, s->sequence, query, query), keys);
    tl_scores scores = {.values = s->scratch + plan->decode.scores +
                                  row * TL_DECODE_KEYS * tl_element_size(plan->work),
                        .count = keys.end - keys.first,
                        .expired = seen.first,
                        .visible = seen.end,
                        .scale = plan->job->scale,
                        .mask_is_bool = s->mask.dtype == TL_BOOL};
    if (s->mask.data != NULL) {
        scores.mask =
            tl_readable_row(plan, &s->mask, tl_head_element(&s->mask, head, query, keys.first),
                            scores.count, s->scratch + plan->decode.mask);
    }
    return scores;
}

/* The keys that this thread is likely to read after `keys`: more of these, or the next stack's. */
static uintptr_t keys_after(const stack *s, tl_key_range keys) {
    const tl_attention_plan *plan = s->plan;
    if (keys.end < s->seen.end) {
        return (uintptr_t)tl_head_element(&s->keys, 0, keys.end, 0);
    }
    if (s->index + 1 == plan->decode.stacks) {
        return (uintptr_t)tl_head_element(&s->keys, 0, keys.first, 0);
    }
    const tl_heads next = tl_heads_of(&plan->job->key, &plan->job->y, s->number + s->heads);
    return (uintptr_t)tl_head_element(&next, 0, s->seen.first, 0);
}

/* Each product prefetches the operand of the next, so that the memory is never idle. */
static void attend_block(const stack *s, tl_key_range keys, partial state, bool skips_hidden) {
    const tl_attention_plan *plan = s->plan;
    const tl_decode_plan *decode = &plan->decode;
    char *scores = s->scratch + decode->scores;
    tl_dtype dtype;
    tl_cache_block block =
        cache_block(s, &s->keys, keys, plan->query_size, decode->stages_keys, &dtype);
    block.next = (uintptr_t)tl_head_element(&s->values, 0, keys.first, 0);
    s->kernels->products[dtype].score(s->rows, s->scratch + decode->queries, &block, scores);

    block = cache_block(s, &s->values, keys, plan->value_size,
                        decode->stages_values || skips_hidden, &dtype);
    block.next = keys_after(s, keys);
    for (size_t head = 0, row = 0; head < s->heads; head++) {
        for (size_t query = 0; query < s->sequence->queries; query++, row++) {
            const tl_scores weights = scores_of(s, head, query, keys);
            char *sums = state.sums + row * s->sum_bytes;
            s->kernels->softmax_step(&weights, &state.softmax[row], sums, decode->value_size);
            if (skips_hidden) {
                s->kernels->mix_seen(&weights, &block, sums);
            }
        }
    }
    if (!skips_hidden) {
        s->kernels->products[dtype].mix(s->rows, scores, &block, state.sums);
    }
}

static void attend_keys(const stack *s, tl_key_range keys, partial state, bool skips_hidden) {
    for (size_t row = 0; row < s->rows; row++) {
        state.softmax[row] = (tl_online_softmax){-INFINITY, 0};
    }
    memset(state.sums, 0, s->rows * s->sum_bytes);
    const size_t count = tl_max_size(keys.end - keys.first, 1);
    const size_t step = keys_in_each(count, tl_divide_up(count, TL_DECODE_KEYS));
    for (size_t first = keys.first; first < keys.end; first += step) {
        attend_block(s, (tl_key_range){first, tl_min_size(first + step, keys.end)}, state,
                     skips_hidden);
    }
}

static void attend_span(const stack *s, size_t span, partial state) {
    const size_t first = s->seen.first + span * s->span_keys;
    const tl_key_range keys = {first, tl_min_size(first + s->span_keys, s->seen.end)};
    attend_keys(s, keys, state, false);
    if (tl_may_hide_keys(s->plan, s->sequence) &&
        s->kernels->has_nan(state.sums, s->rows * s->plan->decode.value_size)) {
        attend_keys(s, keys, state, true);
    }
}

static void merge(const stack *s, partial state, partial later) {
    for (size_t row = 0; row < s->rows; row++) {
        s->kernels->merge(&state.softmax[row], state.sums + row * s->sum_bytes, &later.softmax[row],
                          later.sums + row * s->sum_bytes, s->plan->decode.value_size);
    }
}

static void store_stack(const stack *s, partial state) {
    const tl_attention_plan *plan = s->plan;
    const tl_heads y = tl_heads_of(&plan->job->y, &plan->job->y, s->number);
    for (size_t head = 0, row = 0; head < s->heads; head++) {
        for (size_t query = 0; query < s->sequence->queries; query++, row++) {
            char *sums = state.sums + row * s->sum_bytes;
            s->kernels->finish(&state.softmax[row], sums, plan->decode.value_size);
            tl_store_row(plan, sums, &y, tl_head_element(&y, head, query, 0));
        }
    }
}

static void attend_stacks(const void *job, size_t begin, size_t end, uint32_t thread) {
    const tl_attention_plan *plan = job;
    stack s;
    for (size_t index = begin; index < end; index++) {
        if (!find_stack(plan, index, thread, &s)) {
            continue;
        }
        load_stack(&s);
        const partial state = partial_at(&s, s.scratch + plan->decode.partials, 0);
        const partial later = partial_at(&s, s.scratch + plan->decode.partials, 1);
        attend_span(&s, 0, state);
        for (size_t span = 1; span < s.spans; span++) {
            attend_span(&s, span, later);
            merge(&s, state, later);
        }
        store_stack(&s, state);
    }
}

/* A sequence with fewer spans than the longest has items with nothing to do. */
static void attend_spans(const void *job, size_t begin, size_t end, uint32_t thread) {
    const tl_attention_plan *plan = job;
    const size_t spans = plan->decode.spans;
    stack s;
    for (size_t index = begin / spans; index * spans < end; index++) {
        if (!find_stack(plan, index, thread, &s)) {
            continue;
        }
        load_stack(&s);
        const size_t first = index * spans, last = tl_min_size(first + s.spans, end);
        for (size_t item = tl_max_size(first, begin); item < last; item++) {
            attend_span(&s, item - first, partial_at(&s, plan->decode.shared_partials, item));
        }
    }
}

static void merge_spans(const void *job, size_t begin, size_t end, uint32_t thread) {
    const tl_attention_plan *plan = job;
    stack s;
    for (size_t index = begin; index < end; index++) {
        if (!find_stack(plan, index, thread, &s)) {
            continue;
        }
        const size_t first = index * plan->decode.spans;
        const partial state = partial_at(&s, plan->decode.shared_partials, first);
        for (size_t span = 1; span < s.spans; span++) {
            merge(&s, state, partial_at(&s, plan->decode.shared_partials, first + span));
        }
        store_stack(&s, state);
    }
}

static tl_status allocate_scratch(tl_context *ctx, tl_attention_plan *plan, size_t rows,
                                  bool may_hide) {
    tl_decode_plan *decode = &plan->decode;
    const size_t size = tl_element_size(plan->work), block_bytes = TL_DECODE_KEYS * size;
    const size_t staged = tl_max_size(decode->stages_keys ? decode->query_size : 0,
                                      decode->stages_values || may_hide ? decode->value_size : 0);
    tl_reserve(&decode->partial_bytes, rows, sizeof(tl_online_softmax));
    tl_reserve(&decode->partial_bytes, decode->value_size, rows * size);
    size_t end = 0;
    decode->queries = tl_reserve(&end, decode->query_size, rows * size);
    decode->scores = tl_reserve(&end, rows, block_bytes);
    decode->partials = tl_reserve(&end, decode->spans == 1 ? 2 : 0, decode->partial_bytes);
    decode->mask = tl_reserve(&end, 1, block_bytes);
    decode->staging = tl_reserve(&end, staged, block_bytes);
    if (decode->spans > 1) {
        decode->shared_partials =
            tl_scratch(ctx, tl_size_product(decode->stacks * decode->spans, decode->partial_bytes));
        TL_TRY(tl_allocated(decode->shared_partials));
    }
    return tl_scratch_per_thread(ctx, end, &decode->scratch);
}

tl_status tl_plan_decode(tl_context *ctx, tl_attention_plan *plan) {
    const tl_flash_attention_job *job = plan->job;
    tl_decode_plan *decode = &plan->decode;
    size_t queries = 0, spans = 1;
    bool may_hide = false;
    for (size_t i = 0; i < job->sequence_count; i++) {
        const tl_attention_sequence *sequence = &job->sequences[i];
        if (is_decoded(sequence)) {
            const tl_key_range seen = tl_visible_keys(plan, sequence, 0, sequence->queries - 1);
            /* A cache comes from memory, at about eight bytes a cycle. */
            const double reading = 2 * (double)tl_element_size(job->key.dtype) /
                                   (double)(plan->group * sequence->queries);
            decode->cycles += tl_attention_terms(plan, sequence) * (1 + reading) / 16;
            queries = tl_max_size(queries, sequence->queries);
            spans = tl_max_size(spans, count_spans(seen.end - seen.first));
            may_hide |= tl_may_hide_keys(plan, sequence);
        }
    }
    if (queries == 0) {
        return TL_OK;
    }
    /* A stack is a whole group, unless that would leave a thread with no span. */
    const size_t threads = decode->cycles >= 2 * ctx->grain.cycles ? ctx->threads : 1;
    const size_t most = tl_divide_up(tl_size_product(plan->heads, spans), threads);
    decode->stack = tl_balanced_block(plan->group, tl_min_size(STACK_ROWS / queries, most));
    decode->stacks = plan->heads / plan->group * tl_divide_up(plan->group, decode->stack);
    const bool is_even = threads == 1 || decode->stacks >= ENOUGH_STACKS * threads ||
                         (decode->stacks % threads == 0 && job->sequence_count == 1);
    decode->spans = is_even ? 1 : spans;

    const size_t chains = TL_SHORT_CHAIN_BYTES / tl_element_size(plan->work);
    decode->query_size = tl_round_up(plan->query_size, chains);
    decode->value_size = tl_round_up(plan->value_size, chains);
    decode->stages_keys = job->key.strides[job->key.rank - 1] != 1;
    decode->stages_values = job->value.strides[job->value.rank - 1] != 1;
    return allocate_scratch(ctx, plan, decode->stack * queries, may_hide);
}

void tl_decode(tl_context *ctx, const tl_attention_plan *plan) {
    const tl_decode_plan *decode = &plan->decode;
    const size_t items = decode->stacks * decode->spans;
    if (items == 0) {
        return;
    }
    tl_parallel(ctx, items, decode->cycles / (double)items,
                decode->spans > 1 ? attend_spans : attend_stacks, plan);
    if (decode->spans > 1) {
        const double cycles = (double)(decode->spans * decode->partial_bytes) / 16;
        tl_parallel(ctx, decode->stacks, cycles, merge_spans, plan);
    }
}
