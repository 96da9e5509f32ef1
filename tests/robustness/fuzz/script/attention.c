/* Calls for attention and rotary position embedding (RoPE). */
#include "robustness/fuzz/script/operands.h"

static form with_heads(form batch, int64_t heads, int64_t rows, int64_t columns) {
    batch.shape[batch.rank++] = heads;
    batch.shape[batch.rank++] = rows;
    batch.shape[batch.rank++] = columns;
    return batch;
}

static void attend(bool cached) {
    form batch = choose_form(float_dtype(), 0, choose(4) == 3 ? 2 : 0);
    int64_t groups = 1 + choose(2), heads = groups * (1 + choose(2));
    int64_t queries = choose_size(), keys = choose_size();
    int64_t features = choose_size(), values = choose_size();
    int64_t position = cached ? choose_size() : 0, capacity = position + keys + choose(3);
    tl_tensor *query = operand(with_heads(batch, heads, queries, features));
    form key_batch = cached ? batch : narrowed(batch);
    tl_tensor *key = operand(with_heads(key_batch, groups, keys, features));
    tl_tensor *value = operand(with_heads(key_batch, groups, keys, values));
    form scores = with_heads(batch, heads, queries, position + keys);
    tl_tensor *mask = optional(narrowed(retyped(scores, choose(2) ? TL_BOOL : batch.dtype)));
    uint64_t flags = flags_of(TL_ATTENTION_CAUSAL | TL_ATTENTION_SCALED);
    flags |= (flags & TL_ATTENTION_CAUSAL ? rarely() : choose(2)) ? TL_ATTENTION_NOT_CAUSAL : 0;
    const tl_attention_options *options =
        SIZED(tl_attention_options, .flags = flags,
              .scale = flags & TL_ATTENTION_SCALED || rarely() ? choose_real(0.3) : 0);
    if (!cached) {
        step(tl_attention(ctx, query, key, value, mask, options, result()));
        return;
    }
    tl_tensor *key_cache = written(operand(with_heads(batch, groups, capacity, features)));
    tl_tensor *value_cache = written(operand(with_heads(batch, groups, capacity, values)));
    step(tl_attention_cached(ctx, query, key, value, key_cache, value_cache, mostly(position), mask,
                             options, result()));
}

static void attention(void) {
    attend(false);
}

static void attention_cached(void) {
    attend(true);
}

static void rotary(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(float_dtype(), 2, TL_MAX_RANK, &f);
    int64_t pairs = f.rank != 0 ? f.shape[f.rank - 1] / (2 + choose(2)) : 1;
    form table = narrowed(f);
    table.rank += table.rank == 0;
    table.shape[table.rank - 1] = pairs;
    step(tl_rotary(ctx, x, operand(table), operand(table), (tl_rotary_pairs)mostly_between(0, 1),
                   result()));
}

static void rotary_tables(void) {
    step(tl_rotary_tables(ctx, float_dtype(), mostly(choose_size()), mostly_between(0, 20),
                          choose_real(1e4), result(), result()));
}

FAMILY(attention_family, NULL, attention, attention_cached, rotary, rotary_tables);
