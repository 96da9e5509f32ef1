/* Attention as a decoder runs it: narrow caches, shared heads, sliding windows and batches. Most of
 * these compare bits with a plainer call, which attention.c checks against the definition. */
#include "support/support.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SEQUENCES, HEADS, TOKENS };

static tl_tensor *part(const tl_tensor *x, int32_t axis, int64_t start, int64_t end) {
    return x != NULL ? RESULT(tl_tensor_slice, x, axis, start, end, 1) : NULL;
}

static tl_tensor *cast(const tl_tensor *x, tl_dtype dtype) {
    return x != NULL ? RESULT(tl_cast, x, dtype) : NULL;
}

typedef struct step {
    tl_tensor *query, *key, *value, *keys, *values, *mask;
    tl_tensor *positions, *lengths;
    tl_attention_options options;
} step;

static tl_status attend_batch(tl_context *context, const void *user, tl_tensor **result) {
    const step *s = user;
    return tl_attention_cached_batch(context, s->query, s->key, s->value, s->keys, s->values,
                                     s->positions, s->lengths, s->mask, &s->options, result);
}

static tl_tensor *attend_at(const step *s, int64_t position) {
    return RESULT(tl_attention_cached, s->query, s->key, s->value, s->keys, s->values, position,
                  s->mask, &s->options);
}

/* `tokens` new tokens for each sequence, with two KV heads, and caches full of random rows. */
static step random_step(tl_dtype dtype, tl_dtype cache, int64_t batch, int64_t heads,
                        int64_t tokens, int64_t capacity, uint64_t *seed) {
    int64_t size = 1 + (int64_t)pick(seed, 20), width = 1 + (int64_t)pick(seed, 20);
    return (step){.query = random_tensor(dtype, SHAPE(batch, heads, tokens, size), *seed),
                  .key = random_tensor(dtype, SHAPE(batch, 2, tokens, size), *seed + 1),
                  .value = random_tensor(dtype, SHAPE(batch, 2, tokens, width), *seed + 2),
                  .keys = random_tensor(cache, SHAPE(batch, 2, capacity, size), *seed + 3),
                  .values = random_tensor(cache, SHAPE(batch, 2, capacity, width), *seed + 4),
                  .options = {.size = sizeof(tl_attention_options)}};
}

TEST(kv_cache, narrow_operands_give_the_bits_of_their_widened_copies) {
    static const int64_t counts[] = {1, 3, 5, 70};
    uint64_t seed = 1;
    for (size_t i = 0; i < 8 * COUNT_OF(counts); i++) {
        tl_dtype cache = i % 2 ? TL_F16 : TL_BF16, dtype = i / 2 % 2 ? TL_F32 : cache;
        int64_t tokens = counts[i / 8], position = (int64_t)pick(&seed, 300);
        step s = random_step(dtype, cache, 1, 4, tokens, position + tokens, &seed);
        s.mask = pick(&seed, 2) ? random_tensor(dtype, SHAPE(tokens, position + tokens), i) : NULL;
        if (i / 4 % 2) {
            s.query = scrambled(s.query, i);
            s.keys = scrambled(s.keys, i + 1);
            s.values = scrambled(s.values, i + 2);
        }
        step wide = {cast(s.query, TL_F32),
                     cast(cast(s.key, cache), TL_F32),
                     cast(cast(s.value, cache), TL_F32),
                     RESULT(tl_contiguous, cast(s.keys, TL_F32)),
                     RESULT(tl_contiguous, cast(s.values, TL_F32)),
                     cast(s.mask, TL_F32),
                     .options = s.options};
        assert_same_bits(attend_at(&s, position), cast(attend_at(&wide, position), dtype));
        assert_same_bits(s.keys, cast(wide.keys, cache));
        assert_same_bits(s.values, cast(wide.values, cache));
        drop_kept();
    }
}

TEST(kv_cache, no_narrow_operand_is_widened_whole) {
    enum { LONG = 8192, SIZE = 32 };
    tl_tensor *many = zeros(TL_BF16, SHAPE(LONG, SIZE)), *y = zeros_like(many);
    tl_tensor *one = zeros(TL_BF16, SHAPE(1, SIZE)), *row = zeros(TL_F32, SHAPE(1, SIZE));
    assert_ok(tl_attention(ctx, many, one, one, NULL, NULL, &y));
    RESULT(tl_attention, one, many, many, zeros(TL_BF16, SHAPE(LONG)), NULL);
    RESULT(tl_attention_cached, row, row, row, many, y, LONG - 1, NULL, NULL);
    cr_assert_lt(live_counts(runtime).peak_bytes, LONG * SIZE * sizeof(float));
}

TEST(kv_cache, heads_that_share_their_keys_give_the_bits_that_they_do_alone) {
    static const int64_t groups[] = {2, 3, 7, 35}, counts[] = {1, 2, 8, 11};
    uint64_t seed = 2;
    for (size_t i = 0; i < 4 * COUNT_OF(groups); i++) {
        int64_t group = groups[i / 4], tokens = counts[i % 4], keys = i % 3 ? 40 : 290;
        tl_dtype dtype = i % 5 ? TL_F32 : TL_F64;
        step s = random_step(dtype, dtype, 1, 2 * group, tokens, keys, &seed);
        s.mask = random_tensor(TL_BOOL, SHAPE(1, 2 * group, i % 2 ? 1 : tokens, keys), i);
        if (pick(&seed, 2)) { /* which the mask hides from some of the first group */
            set_element(s.values, 0, NAN);
        }
        tl_tensor *together = attend_at(&s, keys - tokens);
        for (int64_t head = 0; head < 2 * group; head++) {
            int64_t shared = head / group;
            step alone = {part(s.query, HEADS, head, head + 1),
                          part(s.key, HEADS, shared, shared + 1),
                          part(s.value, HEADS, shared, shared + 1),
                          part(s.keys, HEADS, shared, shared + 1),
                          part(s.values, HEADS, shared, shared + 1),
                          part(s.mask, HEADS, head, head + 1),
                          .options = s.options};
            assert_same_bits(part(together, HEADS, head, head + 1),
                             attend_at(&alone, keys - tokens));
        }
        drop_kept();
    }
}

TEST(kv_cache, a_prompt_gives_the_same_bits_in_chunks_of_more_than_eight_tokens) {
    static const int64_t cuts[] = {0, 9, 100, 131, 290};
    uint64_t seed = 5;
    for (int64_t window = 0; window <= 70; window += 70) {
        step s = random_step(TL_F32, TL_F16, 1, 6, 290, 290, &seed);
        s.options.sliding_window = window;
        tl_tensor *whole = attend_at(&s, 0);
        for (size_t i = 0; i + 1 < COUNT_OF(cuts); i++) {
            step chunk = s;
            chunk.query = part(s.query, TOKENS, cuts[i], cuts[i + 1]);
            chunk.key = part(s.key, TOKENS, cuts[i], cuts[i + 1]);
            chunk.value = part(s.value, TOKENS, cuts[i], cuts[i + 1]);
            assert_same_bits(attend_at(&chunk, cuts[i]), part(whole, TOKENS, cuts[i], cuts[i + 1]));
        }
    }
}

TEST(kv_cache, rows_before_the_window_and_after_the_end_are_never_touched) {
    enum { SIZE = 64 };
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (int i = 0; i < 4; i++) {
        /* Three pages of rows. The windows start with the second, and the new rows end with it. */
        tl_dtype dtype = i % 2 ? TL_F16 : TL_F32;
        int64_t rows = (int64_t)page / SIZE / (i % 2 ? 2 : 4), tokens = i / 2 ? 9 : 1;
        char *memory = guarded_memory(3 * page);
        tl_tensor *cache =
            RESULT(tl_tensor_borrow, dtype, SHAPE(1, 1, 3 * rows, SIZE), memory, NULL);
        tl_tensor *x = zeros(TL_F32, SHAPE(1, 1, tokens, SIZE));
        assert_ok(tl_fill(ctx, 3, cache));
        assert_ok(tl_fill(ctx, 3, x));
        step s = {x, x, x, cache, cache, .options = {.size = sizeof s.options}};
        s.positions = tensor_of(TL_I32, SHAPE(1), VALUES((double)(2 * rows - tokens)));
        s.options.sliding_window = rows - tokens + 1;
        cr_assert_eq(mprotect(memory, page, PROT_NONE), 0);
        cr_assert_eq(mprotect(memory + 2 * page, page, PROT_NONE), 0);
        assert_close(attend_at(&s, 2 * rows - tokens), x, 0x1p-22, 0);
        assert_close(RESULT(attend_batch, &s), x, 0x1p-22, 0);
        cr_assert_eq(mprotect(memory, 3 * page, PROT_READ | PROT_WRITE), 0);
    }
}

/* Sequence `b` as a step of its own, with copies of its caches. Fills its padding with NaN. */
static step split_off(const step *s, int64_t b, int64_t position, int64_t length) {
    tl_tensor *all[] = {s->query, s->key, s->value, s->keys, s->values}, *own[COUNT_OF(all)];
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        bool is_cache = all[i] == s->keys || all[i] == s->values;
        tl_tensor *x = part(all[i], SEQUENCES, b, b + 1);
        int64_t end = tl_tensor_shape(x)[TOKENS];
        assert_ok(tl_fill(ctx, NAN, part(x, TOKENS, is_cache ? position : length, end)));
        own[i] = is_cache ? cast(x, tl_tensor_dtype(x)) : part(x, TOKENS, 0, length);
    }
    tl_tensor *mask = part(part(s->mask, SEQUENCES, b, b + 1), TOKENS, 0, length);
    return (step){own[0],
                  own[1],
                  own[2],
                  own[3],
                  own[4],
                  part(mask, -1, 0, position + length),
                  .options = s->options};
}

TEST(kv_cache, each_sequence_of_a_batch_gives_the_bits_that_it_does_alone) {
    enum { BATCH = 3, CAPACITY = 340 };
    static const int64_t counts[] = {1, 1, 4, 9, 70};
    static const uint64_t orders[] = {0, TL_ATTENTION_CAUSAL, TL_ATTENTION_NOT_CAUSAL};
    uint64_t seed = 3;
    for (size_t i = 0; i < COUNT_OF(orders) * COUNT_OF(counts); i++) {
        tl_dtype dtype = i % 4 ? TL_F32 : TL_BF16;
        int64_t tokens = counts[i / COUNT_OF(orders)], longest = 0;
        step s = random_step(dtype, i % 2 ? dtype : TL_BF16, BATCH, tokens > 9 ? 2 : 6, tokens,
                             CAPACITY, &seed);
        s.options.flags = orders[i % COUNT_OF(orders)];
        if (s.options.flags != TL_ATTENTION_NOT_CAUSAL && pick(&seed, 2)) {
            s.options.sliding_window = 1 + (int64_t)pick(&seed, 50);
        }
        s.positions = zeros(i % 2 ? TL_I64 : TL_I16, SHAPE(BATCH));
        s.lengths = zeros(TL_U8, SHAPE(BATCH));
        int64_t positions[BATCH], lengths[BATCH];
        for (int64_t b = 0; b < BATCH; b++) {
            positions[b] = (int64_t)pick(&seed, b == 0 ? 3 : 270);
            lengths[b] = b == 1 ? tokens : (int64_t)pick(&seed, b == 0 ? 3 : 99) % (tokens + 1);
            longest = positions[b] + lengths[b] > longest ? positions[b] + lengths[b] : longest;
            set_element(s.positions, b, (double)positions[b]);
            set_element(s.lengths, b, (double)lengths[b]);
        }
        s.mask = pick(&seed, 2) ? random_tensor(dtype, SHAPE(BATCH, 1, tokens, longest), i) : NULL;
        step alone[BATCH];
        for (int64_t b = 0; b < BATCH; b++) {
            alone[b] = split_off(&s, b, positions[b], lengths[b]);
        }

        tl_tensor *y = RESULT(attend_batch, &s), *expected = zeros_like(y);
        for (int64_t b = 0; b < BATCH; b++) {
            tl_tensor *real = part(part(expected, SEQUENCES, b, b + 1), TOKENS, 0, lengths[b]);
            assert_ok(tl_copy(ctx, attend_at(&alone[b], positions[b]), real));
            assert_same_bits(part(s.keys, SEQUENCES, b, b + 1), alone[b].keys);
            assert_same_bits(part(s.values, SEQUENCES, b, b + 1), alone[b].values);
        }
        assert_same_bits(y, expected);
        assert_everywhere(attend_batch, &s, expected, 0, dtype == TL_F32 ? 0x1p-20 : 0x1p-8);
        drop_kept();
    }
}

TEST(kv_cache, a_refused_batch_leaves_the_caches_unchanged) {
    uint64_t seed = 4;
    step good = random_step(TL_F32, TL_F16, 2, 4, 3, 8, &seed);
    good.positions = tensor_of(TL_I64, SHAPE(2), VALUES(0, 5));
    tl_tensor *keys = cast(good.keys, TL_F16), *values = cast(good.values, TL_F16);
    tl_tensor *huge = zeros(TL_I64, SHAPE(2));
    assert_ok(tl_fill_int(ctx, INT64_MAX, huge));
    step s;
#define REFUSES(field, wrong, status, text) \
    s = good;                               \
    s.field = (wrong);                      \
    assert_status(attend_batch(ctx, &s, slot()), status, text)
    REFUSES(positions, tensor_of(TL_I8, SHAPE(2), VALUES(0, 6)), TL_ERR_LIMIT, "3 more after 6");
    REFUSES(positions, huge, TL_ERR_LIMIT, "past any cache's capacity");
    REFUSES(positions, tensor_of(TL_I8, SHAPE(2), VALUES(0, -1)), TL_ERR_ARGUMENT, "1 is negative");
    REFUSES(positions, zeros(TL_I64, SHAPE(3)), TL_ERR_SHAPE, "positions");
    REFUSES(positions, zeros(TL_F32, SHAPE(2)), TL_ERR_DTYPE, "positions");
    REFUSES(positions, NULL, TL_ERR_ARGUMENT, "positions is NULL");
    REFUSES(lengths, tensor_of(TL_I8, SHAPE(2), VALUES(1, 4)), TL_ERR_INDEX, "length 4 of");
    REFUSES(lengths, tensor_of(TL_I8, SHAPE(2), VALUES(1, -1)), TL_ERR_INDEX, "length -1 of");
    REFUSES(query, part(good.query, TOKENS, 0, 2), TL_ERR_SHAPE, "batch sizes or lengths");
    REFUSES(query, part(good.query, SEQUENCES, 0, 1), TL_ERR_SHAPE, "batch sizes or lengths");
    REFUSES(values, cast(good.values, TL_F64), TL_ERR_DTYPE, "value_cache is f64");
    REFUSES(mask, zeros(TL_BOOL, SHAPE(7)), TL_ERR_SHAPE, "[2, 4, 3, 8]");
    REFUSES(options.sliding_window, -1, TL_ERR_ARGUMENT, "sliding_window must be positive");
    assert_status(attend_batch(ctx, &good, &huge), TL_ERR_DTYPE, "result");
    assert_same_bits(good.keys, keys);
    assert_same_bits(good.values, values);

    /* Padding needs no room. */
    good.positions = tensor_of(TL_I64, SHAPE(2), VALUES(8, 7));
    good.lengths = tensor_of(TL_I64, SHAPE(2), VALUES(0, 1));
    assert_ok(attend_batch(ctx, &good, slot()));
}
