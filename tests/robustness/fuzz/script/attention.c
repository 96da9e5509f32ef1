/* Calls for attention and rotary position embedding (RoPE). */
#include "robustness/fuzz/script/operands.h"

static form with_heads(form batch, int64_t heads, int64_t rows, int64_t columns) {
    batch.shape[batch.rank++] = heads;
    batch.shape[batch.rank++] = rows;
    batch.shape[batch.rank++] = columns;
    return batch;
}

static const tl_attention_options *attention_options(void) {
    uint64_t flags = flags_of(TL_ATTENTION_CAUSAL | TL_ATTENTION_SCALED);
    flags |= (flags & TL_ATTENTION_CAUSAL ? rarely() : choose(2)) ? TL_ATTENTION_NOT_CAUSAL : 0;
    double scale = flags & TL_ATTENTION_SCALED || rarely() ? choose_real(0.3) : 0;
    bool has_window = flags & TL_ATTENTION_CAUSAL ? choose(2) : rarely();
    REQUIRE_OK(valid_ctx, tl_context_seed(valid_ctx, 1, 0)); /* so that a repeat drops the same */
    return SIZED(tl_attention_options, .flags = flags, .scale = scale,
                 .sliding_window = has_window ? mostly(choose_size()) : 0,
                 .dropout = choose(8) == 7 ? choose_real(0.3) : 0);
}

/* Under f32, a cache is often narrower. */
static tl_tensor *cache_of(form f) {
    return written(operand(f.dtype == TL_F32 && choose(2) ? retyped(f, float_dtype()) : f));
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
    const tl_attention_options *options = attention_options();
    if (!cached) {
        step(tl_attention(ctx, query, key, value, mask, options, result()));
        return;
    }
    tl_tensor *key_cache = cache_of(with_heads(batch, groups, capacity, features));
    tl_tensor *value_cache = cache_of(with_heads(batch, groups, capacity, values));
    step(tl_attention_cached(ctx, query, key, value, key_cache, value_cache, mostly(position), mask,
                             options, result()));
}

static void attention(void) {
    attend(false);
}

static void attention_cached(void) {
    attend(true);
}

static void attention_cached_batch(void) {
    form batch = FORM(float_dtype(), choose(4));
    int64_t groups = 1 + choose(2), heads = groups * (1 + choose(3));
    int64_t tokens = choose_size(), features = choose_size(), values = choose_size();
    int64_t earlier = choose_size(), capacity = earlier + tokens;
    tl_tensor *query = operand(with_heads(batch, heads, tokens, features));
    tl_tensor *key = operand(with_heads(batch, groups, tokens, features));
    tl_tensor *value = operand(with_heads(batch, groups, tokens, values));
    tl_tensor *positions = operand_below(retyped(batch, integer_dtype()), earlier + 1);
    tl_tensor *lengths = choose(2) ? operand_below(retyped(batch, TL_I64), tokens + 1) : NULL;
    tl_tensor *mask = optional(narrowed(retyped(with_heads(batch, heads, tokens, 1), TL_BOOL)));
    const tl_attention_options *options = attention_options();
    tl_tensor *key_cache = cache_of(with_heads(batch, groups, capacity, features));
    tl_tensor *value_cache = cache_of(with_heads(batch, groups, capacity, values));
    step(tl_attention_cached_batch(ctx, query, key, value, key_cache, value_cache, positions,
                                   lengths, mask, options, result()));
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

static void rotary_at(void) {
    form f;
    tl_tensor *x = leading(float_dtype(), 1, TL_MAX_RANK, &f);
    form table = FORM(f.dtype, choose_size(), f.rank != 0 ? f.shape[f.rank - 1] / 2 : 1);
    f.rank -= f.rank != 0;
    tl_tensor *positions =
        operand_below(retyped(choose(2) ? f : narrowed(f), integer_dtype()), table.shape[0]);
    step(tl_rotary_at(ctx, x, operand(table), operand(table), positions,
                      (tl_rotary_pairs)mostly_between(0, 1), result()));
}

/* A value for an option, mostly only if the rope type uses it. */
static double setting(bool is_used, double usual) {
    return is_used || rarely() ? choose_real(usual) : 0;
}

static void rotary_tables_scaled(void) {
    tl_rope_type type = (tl_rope_type)mostly_between(TL_ROPE_DEFAULT, TL_ROPE_LONGROPE);
    bool is_yarn = type == TL_ROPE_YARN, is_longrope = type == TL_ROPE_LONGROPE;
    form factors = FORM(float_dtype(), choose(4));
    const tl_rotary_options *options =
        SIZED(tl_rotary_options, .rope_type = type,
              .flags = is_yarn ? (uint32_t)flags_of(TL_ROTARY_NO_TRUNCATE) : 0,
              .factor = setting(type != TL_ROPE_DEFAULT, 4),
              .original_max_position_embeddings = type > TL_ROPE_LINEAR ? mostly(choose_size()) : 0,
              .low_freq_factor = setting(type == TL_ROPE_LLAMA3, 1),
              .high_freq_factor = setting(type == TL_ROPE_LLAMA3, 4),
              .attention_factor = setting(is_longrope && choose(2), 1.2),
              .beta_fast = setting(is_yarn, 32), .beta_slow = setting(is_yarn, 1),
              .mscale = setting(is_yarn, 1), .mscale_all_dim = setting(is_yarn, 0.7),
              .short_factor = is_longrope ? operand(factors) : NULL,
              .long_factor = is_longrope ? operand(factors) : NULL,
              .frequency_factors = optional(factors));
    step(tl_rotary_tables_scaled(ctx, float_dtype(), mostly(choose_size()),
                                 mostly(factors.shape[0]), choose_real(1e4), options, result(),
                                 result()));
}

FAMILY(attention_family, NULL, attention, attention_cached, attention_cached_batch, rotary,
       rotary_at, rotary_tables, rotary_tables_scaled);
