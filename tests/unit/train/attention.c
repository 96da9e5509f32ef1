/* The gradient of attention, and its dropout. */
#include "ops/attention/flash_operands.h" /* before the fixture's globals, which it would shadow */
#include "support/gradient.h"

#include <math.h>

typedef struct settings {
    tl_attention_options options;
    const tl_tensor *mask; /* a bool one */
    bool has_bias;         /* the fourth input is an additive mask */
} settings;

#define WITH(...) \
    { .size = sizeof(tl_attention_options), __VA_ARGS__ }
#define CAUSAL .flags = TL_ATTENTION_CAUSAL
#define F64(seed, ...) random_tensor(TL_F64, SHAPE(__VA_ARGS__), seed)

static tl_status attend(tl_context *context, const tl_tensor *const *in, const void *user,
                        tl_tensor **y) {
    const settings *given = user;
    return tl_attention(context, in[0], in[1], in[2], given->has_bias ? in[3] : given->mask,
                        &given->options, y);
}

static const settings PLAIN = {.options = WITH()}, BIASED = {WITH(), .has_bias = true};

TEST(attention_gradients, around_every_block_edge) {
    static const int64_t sizes[][4] = {{1, 5, 3, 2},    {8, 100, 4, 5},  {9, 1, 8, 8},
                                       {65, 64, 17, 3}, {64, 65, 2, 33}, {130, 133, 5, 4}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t *n = sizes[i];
        const settings causal = {.options = WITH(CAUSAL, .sliding_window = i % 2 ? 30 : 0)};
        tl_tensor *q = F64(1, n[0], n[2]), *k = F64(2, n[1], n[2]), *v = F64(3, n[1], n[3]);
        assert_gradients(attend, &PLAIN, q, k, v);
        assert_gradients(attend, &causal, q, k, v);
        drop_kept();
    }
}

TEST(attention_gradients, with_shared_and_broadcast_heads) {
    const settings scaled = {
        .options = WITH(.scale = -0.7, .flags = TL_ATTENTION_SCALED | TL_ATTENTION_CAUSAL)};
    assert_gradients(attend, &scaled, F64(1, 2, 6, 23, 4), F64(2, 2, 2, 25, 4),
                     F64(3, 2, 2, 25, 3));
    /* Keys and values with different numbers of heads, which may not divide each other. */
    assert_gradients(attend, &PLAIN, F64(1, 2, 6, 3, 4), F64(2, 2, 5, 4), F64(3, 2, 3, 5, 3));
    assert_gradients(attend, &PLAIN, F64(1, 8, 3, 4), F64(2, 3, 2, 5, 4), F64(3, 4, 5, 3));
    assert_gradients(attend, &PLAIN, F64(1, 10, 4), F64(2, 2, 3, 5, 4), F64(3, 5, 3));
    /* Keys and values that a batch shares, along the same axes or others. */
    assert_gradients(attend, &scaled, F64(1, 3, 4, 70, 3), F64(2, 2, 70, 3), F64(3, 2, 70, 2));
    assert_gradients(attend, &PLAIN, F64(1, 2, 3, 2, 3, 4), F64(2, 3, 1, 5, 4),
                     F64(3, 2, 1, 2, 5, 3));
}

TEST(attention_gradients, of_an_additive_mask_of_any_shape) {
    tl_tensor *q = F64(1, 2, 2, 66, 3), *k = F64(2, 2, 1, 70, 3), *v = F64(3, 2, 1, 70, 2);
    const settings causal = {WITH(CAUSAL), .has_bias = true};
    assert_gradients(attend, &causal, q, k, v, F64(4, 2, 66, 70));
    assert_gradients(attend, &BIASED, q, k, v, F64(5, 2, 1, 1, 70));
    q = F64(1, 2, 3, 4, 3), k = F64(2, 2, 3, 5, 3), v = F64(3, 2, 3, 5, 2);
    assert_gradients(attend, &BIASED, q, k, v, F64(6, 2, 3, 4, 5));
    assert_gradients(attend, &BIASED, q, k, v, F64(7, 5));
    assert_gradients(attend, &BIASED, q, k, v, F64(8, 4, 1));
    assert_gradients(attend, &BIASED, q, k, v, random_tensor(TL_F64, SCALAR, 9));
}

TEST(attention_gradients, of_empty_operands_are_zeros) {
    for (int empty = 0; empty < 5; empty++) {
        int64_t n[] = {2, 3, 4, 5, 6};
        n[empty] = 0;
        assert_gradients(attend, &BIASED, F64(1, n[0], n[1], n[2]), F64(2, n[3], n[2]),
                         F64(3, n[3], n[4]), F64(4, n[1], n[3]));
    }
}

/* Query 2 sees nothing, and nothing sees key 1. */
TEST(attention_gradients, ignore_what_is_masked_even_if_it_is_nan) {
    enum { QUERIES = 11, KEYS = 4, SIZE = 3 };
    tl_tensor *allowed = zeros(TL_BOOL, SHAPE(QUERIES, KEYS)), *bias = F64(1, QUERIES, KEYS);
    for (int64_t i = 0; i < tl_tensor_count(bias); i++) {
        const bool is_hidden = i / KEYS == 2 || i % KEYS == 1 || i % 7 == 0;
        set_element(allowed, i, !is_hidden);
        set_element(bias, i, is_hidden ? -INFINITY : element(bias, i));
    }
    const settings masked = {WITH(), .mask = allowed};
    for (int is_bool = 0; is_bool < 2; is_bool++) {
        const settings *given = is_bool ? &masked : &BIASED;
        tl_tensor *q = F64(2, QUERIES, SIZE), *k = F64(3, KEYS, SIZE), *v = F64(4, KEYS, SIZE);
        assert_gradients(attend, given, q, k, v, bias);
        const tl_tensor *in[] = {q, k, v, bias}, *seed = F64(5, QUERIES, SIZE);
        tl_tensor *clean[COUNT_OF(in)], *spoilt[COUNT_OF(in)];
        gradients_of(attend, given, in, COUNT_OF(in), seed, clean);
        set_element(q, 2 * (int64_t)SIZE, NAN);
        set_element(k, SIZE, NAN);
        set_element(k, SIZE + 1, INFINITY);
        set_element(v, SIZE, NAN);
        gradients_of(attend, given, in, COUNT_OF(in), seed, spoilt);
        for (size_t i = 0; i < COUNT_OF(in); i++) {
            assert_close(spoilt[i], clean[i], 0, 0);
        }
    }
}

/* A log-sum-exp in one f32 would lose the sum beside such a score. */
TEST(attention_gradients, are_right_under_the_lowest_finite_mask) {
    const tl_tensor *in[] = {random_tensor(TL_F32, SHAPE(1, 2), 1),
                             random_tensor(TL_F32, SHAPE(4, 2), 2), zeros(TL_F32, SHAPE(4, 1)),
                             tensor_of(TL_F32, SHAPE(4), VALUES(-3e38, -3e38, -3e38, -3e38))};
    tl_tensor *gradients[COUNT_OF(in)];
    gradients_of(attend, &BIASED, in, COUNT_OF(in), tensor_of(TL_F32, SHAPE(1, 1), VALUES(1)),
                 gradients);
    assert_values(gradients[2], SHAPE(4, 1), VALUES(0.25, 0.25, 0.25, 0.25));
}

TEST(attention_gradients, recording_changes_no_bit_and_the_cached_forms_refuse) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *k = F64(1, 1, 2, 150, 20), *v = F64(2, 1, 2, 150, 20), *q = NULL;
    for (int64_t queries = 30; queries > 0; queries /= 10) {
        const tl_tensor *plain = F64(3, 1, 2, queries, 20);
        q = RESULT(tl_tape_watch, tape, plain);
        assert_same_bits(RESULT(tl_attention, q, k, v, NULL, NULL),
                         RESULT(tl_attention, plain, k, v, NULL, NULL));
    }
    tl_tensor *keys = zeros_like(k), *values = zeros_like(v), *y = NULL;
    assert_status(tl_attention_cached(ctx, q, q, q, keys, values, 0, NULL, NULL, &y),
                  TL_ERR_UNSUPPORTED, "KV cache has no gradient");
    assert_status(tl_attention_cached_batch(ctx, q, q, q, keys, values, zeros(TL_I64, SHAPE(1)),
                                            NULL, NULL, NULL, &y),
                  TL_ERR_UNSUPPORTED, "KV cache has no gradient");
    tl_tape_destroy(tape);
}

/* The peak of a forward and a backward pass, with dropout and a learned bias for each key. A batch
 * shares the keys and values, and its queries are `length` in all. */
static double peak_bytes(int64_t batch, int64_t length) {
    tl_runtime *own;
    tl_context *context;
    tl_tape *tape;
    cr_assert_eq(tl_runtime_create(NULL, NULL, &own), TL_OK);
    cr_assert_eq(tl_context_create(own, OPTIONS(tl_context_options, .threads = 2), NULL, &context),
                 TL_OK);
    assert_ok(tl_tape_create(context, &tape));
    tl_tensor *inputs[4], *tracked[4], *y = NULL;
    for (size_t i = 0; i < 4; i++) {
        const int64_t queries[] = {batch, 1, length / batch, 8}, keys[] = {length, 8};
        assert_ok(tl_tensor_zeros(context, TL_F32, i == 0 ? queries : keys,
                                  i == 0  ? 4
                                  : i < 3 ? 2
                                          : 1,
                                  &inputs[i]));
        assert_ok(tl_tape_watch(context, tape, inputs[i], &tracked[i]));
    }
    assert_ok(tl_attention(context, tracked[0], tracked[1], tracked[2], tracked[3],
                           OPTIONS(tl_attention_options, .dropout = 0.1), &y));
    assert_ok(tl_tape_backward(context, tape, y, inputs[0], NULL));
    const double peak = (double)live_counts(own).peak_bytes;
    for (size_t i = 0; i < 4; i++) {
        tl_tensor_destroy(inputs[i]);
        tl_tensor_destroy(tracked[i]);
    }
    tl_tensor_destroy(y);
    tl_tape_destroy(tape);
    tl_context_destroy(context);
    destroy_unleaked(own);
    return peak;
}

/* The weights alone would take 16 MiB, and a mask of bytes 4 MiB. */
TEST(attention_gradients, peak_memory_is_linear_in_the_length) {
    const double first = peak_bytes(1, 512), second = peak_bytes(1, 1024),
                 third = peak_bytes(1, 2048);
    cr_assert(third < 2048.0 * 2048 / 2, "%g bytes", third);
    cr_assert(third - second <= 2.2 * (second - first), "%g, %g, %g bytes", first, second, third);
}

TEST(attention_gradients, of_keys_that_a_batch_shares_are_held_once) {
    const double alone = peak_bytes(1, 512), shared = peak_bytes(64, 512);
    cr_assert(shared <= 1.1 * alone, "%g and %g bytes", alone, shared);
}

/* So the work of a sliding window is linear in the length. */
TEST(attention_gradients, visit_just_the_queries_that_see_a_block_of_keys) {
    uint64_t state = 1;
    for (int trial = 0; trial < 500; trial++) {
        const tl_attention_sequence sequence = {1 + pick(&state, 20), 1 + pick(&state, 20), 0,
                                                pick(&state, 4) != 0};
        const tl_flash_attention_job job = {.window = sequence.causal ? pick(&state, 6) : 0};
        const tl_attention_plan plan = {.job = &job};
        const size_t first = pick(&state, sequence.keys);
        const tl_key_range keys = {first, first + 1 + pick(&state, sequence.keys - first)};
        const tl_key_range visited = tl_queries_that_see(&plan, &sequence, keys);
        for (size_t query = 0; query < sequence.queries; query++) {
            const tl_key_range seen =
                tl_keys_within(tl_visible_keys(&plan, &sequence, query, query), keys);
            cr_assert_eq(query >= visited.first && query < visited.end, seen.first < seen.end);
        }
    }
}

static tl_status attend_with_dropout(tl_context *context, const void *user, tl_tensor **y) {
    return attend(context, user, &(settings){.options = WITH(CAUSAL, .dropout = 0.3)}, y);
}

/* Values that are an identity matrix give the weights. */
TEST(attention_dropout, is_dropout_of_the_weights) {
    static const int64_t lengths[][2] = {{3, 7}, {140, 133}};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const int64_t keys = lengths[i][1];
        const tl_dtype dtype = i == 0 ? TL_F64 : TL_F32;
        tl_tensor *identity = zeros(dtype, SHAPE(keys, keys));
        for (int64_t key = 0; key < keys; key++) {
            set_element(identity, key * (keys + 1), 1);
        }
        const tl_tensor *in[] = {random_tensor(dtype, SHAPE(2, lengths[i][0], 4), 1),
                                 random_tensor(dtype, SHAPE(keys, 4), 2), identity};
        const tl_tensor *weights = RESULT(attend, in, &(settings){.options = WITH(CAUSAL)});
        assert_ok(tl_context_seed(ctx, 42, 0));
        const tl_tensor *expected = RESULT(tl_dropout, weights, 0.3);
        const tl_tensor *next = RESULT(tl_dropout, weights, 0.5);
        assert_everywhere(attend_with_dropout, in, expected, 1e-5, 0);
        assert_ok(tl_context_seed(ctx, 42, 0));
        RESULT(attend_with_dropout, in);
        assert_same_bits(RESULT(tl_dropout, weights, 0.5), next);
    }
}

TEST(attention_dropout, has_the_same_mask_in_its_gradient) {
    const settings dropping = {WITH(CAUSAL, .dropout = 0.4), .has_bias = true};
    assert_gradients(attend, &dropping, F64(1, 2, 70, 3), F64(2, 67, 3), F64(3, 67, 2), F64(4, 67));
    assert_gradients(attend, &dropping, F64(1, 3, 2, 3), F64(2, 3, 5, 3), F64(3, 5, 2),
                     F64(4, 2, 5));
}

TEST(attention_dropout, checks_its_probability) {
    tl_tensor *x = F64(1, 2, 3), *y = NULL;
    const tl_attention_options *all = OPTIONS(tl_attention_options, .dropout = 1);
    assert_values(RESULT(tl_attention, x, x, x, NULL, all), SHAPE(2, 3), VALUES(0, 0, 0, 0, 0, 0));
    assert_status(
        tl_attention(ctx, x, x, x, NULL, OPTIONS(tl_attention_options, .dropout = NAN), &y),
        TL_ERR_ARGUMENT, "dropout must be from 0 to 1");
    assert_status(tl_attention_cached(ctx, x, x, x, zeros_like(x), zeros_like(x), 0, NULL, all, &y),
                  TL_ERR_ARGUMENT, "has no dropout");
}
