/* Attention, against its definition in f64. */
#include "support/support.h"

#include <math.h>

typedef struct problem {
    const tl_tensor *query, *key, *value, *mask;
    tl_attention_options options;
} problem;

static tl_status attend(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    return tl_attention(context, p->query, p->key, p->value, p->mask, &p->options, result);
}

/* For tensors of rank 4. A mask is `[L, S]` or `[1, S]`. */
static tl_tensor *reference(const problem *p) {
    const int64_t *q = tl_tensor_shape(p->query);
    const int64_t *v = tl_tensor_shape(p->value);
    const double *queries = values_of(p->query), *keys = values_of(p->key),
                 *values = values_of(p->value);
    double scale =
        p->options.flags & TL_ATTENTION_SCALED ? p->options.scale : 1 / sqrt((double)q[3]);
    tl_tensor *y = zeros(TL_F64, SHAPE(q[0], q[1], q[2], v[3]));
    for (int64_t row = 0; row < q[0] * q[1] * q[2]; row++) {
        double *sums = element_address(y, row * v[3]);
        int64_t first_key = row / q[2] / (q[1] / v[1]) * v[2];
        double total = 0;
        int64_t window = p->options.sliding_window, oldest = row % q[2] + 1 - window;
        for (int64_t j = window != 0 && oldest > 0 ? oldest : 0;
             j < v[2] && (j <= row % q[2] || !(p->options.flags & TL_ATTENTION_CAUSAL)); j++) {
            double score = 0;
            for (int64_t e = 0; e < q[3]; e++) {
                score += queries[row * q[3] + e] * keys[(first_key + j) * q[3] + e];
            }
            double weight = exp(score * scale);
            if (p->mask != NULL) {
                double mask = element(p->mask, (row % q[2] * v[2] + j) % tl_tensor_count(p->mask));
                weight *= tl_tensor_dtype(p->mask) == TL_BOOL ? mask : exp(mask);
            }
            total += weight;
            for (int64_t e = 0; e < v[3]; e++) {
                sums[e] += weight * values[(first_key + j) * v[3] + e];
            }
        }
        for (int64_t e = 0; e < v[3] && total != 0; e++) {
            sums[e] /= total;
        }
    }
    return y;
}

TEST(attention, matches_its_definition_around_every_block_edge) {
    static const int64_t queries[] = {1, 2, 4, 5, 8, 9, 13, 67, 133, 270};
    static const int64_t keys[] = {0, 1, 7, 8, 17, 97, 128, 255, 256, 257, 530};
    uint64_t seed = 1;
    for (uint64_t i = 0; i < COUNT_OF(queries) * COUNT_OF(keys); i++) {
        tl_dtype dtype = pick(&seed, 3) == 0 ? TL_F64 : TL_F32;
        int64_t length = queries[i % COUNT_OF(queries)];
        int64_t count = keys[i / COUNT_OF(queries)];
        int64_t batch = length > 100 ? 1 : 1 + (int64_t)pick(&seed, 2);
        int64_t groups = length > 100 ? 1 : 1 + (int64_t)pick(&seed, 2);
        int64_t size = 1 + (int64_t)pick(&seed, 34);
        problem p = {
            random_tensor(dtype, SHAPE(batch, groups * (1 + (int64_t)pick(&seed, 2)), length, size),
                          i),
            random_tensor(dtype, SHAPE(batch, groups, count, size), i + 1),
            random_tensor(dtype, SHAPE(batch, groups, count, 1 + (int64_t)pick(&seed, 34)), i + 2),
            NULL,
            {.size = sizeof p.options, .flags = pick(&seed, 4)}};
        p.options.scale = p.options.flags & TL_ATTENTION_SCALED ? -0.5 : 0;
        if (pick(&seed, 3) != 0) {
            p.mask = scrambled(random_tensor(pick(&seed, 2) ? TL_BOOL : dtype,
                                             SHAPE(pick(&seed, 2) ? length : 1, count), i),
                               i);
        }
        if (pick(&seed, 3) == 0) {
            p = (problem){scrambled(p.query, i), scrambled(p.key, i + 1), scrambled(p.value, i + 2),
                          p.mask, p.options};
        }
        assert_everywhere(attend, &p, reference(&p), 0, dtype == TL_F32 ? 0x1p-20 : 0x1p-48);
        drop_kept();
    }
}

TEST(attention, matches_its_definition_for_each_size_of_group_head_and_span) {
    static const int64_t cases[][4] = {/* query heads, queries, keys, features */
                                       {1, 1, 1030, 64}, {3, 1, 2100, 16}, {4, 1, 4200, 16},
                                       {2, 1, 8300, 8},  {5, 2, 130, 80},  {7, 1, 300, 128},
                                       {9, 8, 100, 48},  {3, 90, 140, 64}, {7, 11, 11, 32}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const int64_t *size = cases[i / 2];
        const tl_dtype dtype = i % 2 ? TL_F64 : TL_F32;
        problem p = {random_tensor(dtype, SHAPE(1, size[0], size[1], size[3]), i),
                     random_tensor(dtype, SHAPE(1, 1, size[2], size[3]), i + 1),
                     random_tensor(dtype, SHAPE(1, 1, size[2], size[3]), i + 2),
                     NULL,
                     {.size = sizeof p.options}};
        assert_everywhere(attend, &p, reference(&p), 0, dtype == TL_F32 ? 0x1p-20 : 0x1p-48);
        drop_kept();
    }
}

TEST(attention, a_query_that_sees_no_key_gives_zeros_and_nan_is_kept) {
    tl_tensor *value = tensor_of(TL_F32, SHAPE(2, 1), VALUES(2, 4));
    problem p = {tensor_of(TL_F32, SHAPE(3, 1), VALUES(1000, 0, NAN)),
                 value,
                 value,
                 tensor_of(TL_F32, SHAPE(3, 2), VALUES(0, 0, -INFINITY, -INFINITY, 0, 0)),
                 {.size = sizeof p.options}};
    assert_everywhere(attend, &p, tensor_of(TL_F32, SHAPE(3, 1), VALUES(4, 0, NAN)), 0, 0);

    /* The same three queries four times over, which is enough for a panel. */
    tl_tensor *expected = zeros(TL_F32, SHAPE(12, 1));
    tl_tensor *query = zeros_like(expected), *mask = zeros(TL_F32, SHAPE(12, 2));
    for (int64_t i = 0; i < 24; i++) {
        set_element(query, i / 2, element(p.query, i / 2 % 3));
        set_element(mask, i, element(p.mask, i % 6));
        set_element(expected, i / 2, (const double[]){4, 0, NAN}[i / 2 % 3]);
    }
    assert_everywhere(attend, (&(problem){query, value, value, mask, p.options}), expected, 0, 0);
}

TEST(attention, takes_memory_linear_in_the_length) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(4096, 4), 1);
    RESULT(tl_attention, x, x, x, NULL, NULL);
    cr_assert_lt(live_counts(runtime).peak_bytes, 1 << 20, "all the scores would take 64 MiB");
}

TEST(attention, decoding_with_a_cache_equals_the_whole_sequence) {
    static const int64_t cuts[] = {0, 7, 8, 9, 12};
    for (tl_dtype dtype = TL_F32; dtype <= TL_F16; dtype++) {
        problem p = {random_tensor(dtype, SHAPE(2, 4, 12, 8), 1),
                     random_tensor(dtype, SHAPE(2, 2, 12, 8), 2),
                     random_tensor(dtype, SHAPE(2, 2, 12, 5), 3),
                     NULL,
                     {.size = sizeof p.options, .flags = TL_ATTENTION_CAUSAL}};
        tl_tensor *keys = scrambled(zeros(dtype, SHAPE(2, 2, 12, 8)), dtype);
        tl_tensor *values = zeros(dtype, SHAPE(2, 2, 12, 5));
        tl_tensor *y = zeros(dtype, SHAPE(2, 4, 12, 5));
        tl_tensor *part[4];
        for (size_t i = 0; i + 1 < COUNT_OF(cuts); i++) {
            for (size_t j = 0; j < 4; j++) {
                part[j] =
                    RESULT(tl_tensor_slice, ((const tl_tensor *[]){p.query, p.key, p.value, y})[j],
                           2, cuts[i], cuts[i + 1], 1);
            }
            assert_ok(tl_attention_cached(ctx, part[0], part[1], part[2], keys, values, cuts[i],
                                          NULL, NULL, &part[3]));
        }
        assert_close(y, reference(&p), 0, dtype == TL_F16 ? 0x1p-11 : 0x1p-20);
        assert_status(tl_attention_cached(ctx, part[0], part[1], part[2], keys, values, 10, NULL,
                                          NULL, slot()),
                      TL_ERR_LIMIT, "key_cache holds 12 positions, too few for 3 more after 10");
        assert_status(
            tl_attention_cached(ctx, part[0], part[1], part[2], keys, values, 0, NULL, NULL, &y),
            TL_ERR_SHAPE, "result");
        assert_same_bits(keys, p.key);
        assert_same_bits(values, p.value);
    }
}

/* The keys and values go into caches that have room to spare, which holds NaN. */
static tl_status attend_cached(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    tl_tensor *caches[2];
    for (size_t i = 0; i < 2; i++) {
        const tl_tensor *fresh = i == 0 ? p->key : p->value;
        const int64_t *shape = tl_tensor_shape(fresh);
        caches[i] =
            zeros(tl_tensor_dtype(fresh), SHAPE(shape[0], shape[1], shape[2] + 3, shape[3]));
        assert_ok(tl_fill(ctx, NAN, caches[i]));
    }
    return tl_attention_cached(context, p->query, p->key, p->value, caches[0], caches[1], 0,
                               p->mask, &p->options, result);
}

TEST(attention, a_cached_prompt_is_causal_unless_that_is_turned_off) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(1, 2, 4, 8), 1);
    const tl_tensor *masks[] = {NULL, tensor_of(TL_BOOL, SHAPE(1, 4), VALUES(1, 0, 1, 1))};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        problem p = {x, x, x, masks[i], {.size = sizeof p.options, .flags = TL_ATTENTION_CAUSAL}};
        tl_tensor *causal = reference(&p);
        assert_everywhere(attend_cached, &p, causal, 0, 0x1p-20);
        p.options.flags = 0;
        assert_everywhere(attend_cached, &p, causal, 0, 0x1p-20);
        p.options.flags = TL_ATTENTION_NOT_CAUSAL;
        assert_everywhere(attend_cached, &p, reference(&p), 0, 0x1p-20);
        assert_everywhere(attend, &p, reference(&p), 0, 0x1p-20);
        p.options.flags |= TL_ATTENTION_CAUSAL;
        assert_status(attend_cached(ctx, &p, slot()), TL_ERR_ARGUMENT, "are both set");
        assert_status(attend(ctx, &p, slot()), TL_ERR_ARGUMENT, "are both set");
    }
}

TEST(attention, cached_queries_that_are_not_the_new_tokens_lose_no_keys_by_default) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(1, 2, 4, 8), 1);
    problem p = {
        random_tensor(TL_F32, SHAPE(1, 2, 1, 8), 2), x, x, NULL, {.size = sizeof p.options}};
    assert_everywhere(attend_cached, &p, reference(&p), 0, 0x1p-20);
    p.query = zeros(TL_F32, SHAPE(1, 2, 0, 8));
    assert_ok(attend_cached(ctx, &p, slot()));
    for (int64_t queries = 3; queries <= 5; queries += 2) {
        p.query = random_tensor(TL_F32, SHAPE(1, 2, queries, 8), 3);
        p.options.flags = 0;
        assert_status(attend_cached(ctx, &p, slot()), TL_ERR_ARGUMENT, "for 4 new keys");
        p.options.flags = TL_ATTENTION_CAUSAL;
        assert_everywhere(attend_cached, &p, reference(&p), 0, 0x1p-20);
        p.options.flags = TL_ATTENTION_NOT_CAUSAL;
        assert_everywhere(attend_cached, &p, reference(&p), 0, 0x1p-20);
    }
}

TEST(attention, a_sliding_window_hides_older_keys_even_if_they_hold_nan) {
    static const int64_t cases[][3] = {/* queries, keys, window */
                                       {4, 4, 1},  {4, 4, 2},    {9, 9, 8},      {9, 9, INT64_MAX},
                                       {30, 7, 5}, {70, 70, 17}, {330, 330, 260}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const int64_t queries = cases[i][0], keys = cases[i][1], window = cases[i][2];
        tl_tensor *key = random_tensor(TL_F32, SHAPE(1, 1, keys, 5), i + 1);
        tl_tensor *value = random_tensor(TL_F32, SHAPE(1, 1, keys, 3), i + 2);
        set_element(key, 0, NAN);
        set_element(value, 3, NAN);
        problem p = {
            random_tensor(TL_F32, SHAPE(1, 2, queries, 5), i),
            key,
            value,
            NULL,
            {.size = sizeof p.options, .flags = TL_ATTENTION_CAUSAL, .sliding_window = window}};
        tl_tensor *expected = reference(&p);
        assert_everywhere(attend, &p, expected, 0, 0x1p-20);
        assert_everywhere(attend_cached, &p, expected, 0, 0x1p-20);

        p.options.flags = 0;
        assert_status(attend(ctx, &p, slot()), TL_ERR_ARGUMENT, "needs causal attention");
        if (queries == keys) { /* with a cache, a single query is the last token */
            p.query = RESULT(tl_tensor_slice, p.query, 2, keys - 1, keys, 1);
            assert_close(RESULT(attend_cached, &p),
                         RESULT(tl_tensor_slice, expected, 2, keys - 1, keys, 1), 0, 0x1p-20);
        }
        p.options.flags = TL_ATTENTION_NOT_CAUSAL;
        assert_status(attend_cached(ctx, &p, slot()), TL_ERR_ARGUMENT, "needs causal attention");
        drop_kept();
    }
}

/* Hides a key from every other query. */
static tl_tensor *mask_hiding(tl_dtype dtype, int64_t queries, int64_t keys, int64_t key) {
    tl_tensor *mask = zeros(dtype, SHAPE(queries, keys));
    assert_ok(tl_fill(ctx, 1, mask));
    for (int64_t query = 0; query < queries; query += 2) {
        set_element(mask, query * keys + key, dtype == TL_BOOL ? 0 : -INFINITY);
    }
    return mask;
}

TEST(attention, a_hidden_key_or_value_reaches_only_the_queries_that_see_it) {
    static const int64_t sizes[][3] = {{1, 9, 8},   {4, 4, 3},     {45, 45, 20},
                                       {6, 300, 2}, {7, 300, 280}, {10, 300, 280}};
    static const double specials[] = {NAN, INFINITY, -INFINITY};
    static const double errors[] = {
        [TL_F32] = 0x1p-20, [TL_F64] = 0x1p-48, [TL_F16] = 0x1p-11, [TL_BF16] = 0x1p-8};
    enum { BY_BOOL, BY_ADDING, BY_ORDER, WAYS, FEATURES = 19 };
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT_OF(sizes) * WAYS * 4; i++) {
        const int64_t *size = sizes[i / 4 / WAYS], queries = size[0], keys = size[1], key = size[2];
        size_t way = i / 4 % WAYS;
        tl_dtype dtype = TL_F32 + (tl_dtype)pick(&seed, 4);
        compute_fn *call = i % 4 < 2 ? attend : attend_cached;
        bool in_key = i % 2 == 0;
        tl_tensor *x[] = {random_tensor(dtype, SHAPE(1, 1, keys, 32), i),
                          random_tensor(dtype, SHAPE(1, 1, keys, FEATURES), i + 1)};
        problem p = {random_tensor(dtype, SHAPE(1, 2, queries, 32), i + 2),
                     x[0],
                     x[1],
                     NULL,
                     {.size = sizeof p.options, .flags = TL_ATTENTION_CAUSAL}};
        if (way != BY_ORDER) {
            p.mask = mask_hiding(way == BY_BOOL ? TL_BOOL : dtype, queries, keys, key);
            p.options.flags = call == attend ? 0 : TL_ATTENTION_NOT_CAUSAL;
        }
        tl_tensor *expected = reference(&p), *clean = RESULT(call, &p);

        double special = in_key ? NAN : specials[pick(&seed, COUNT_OF(specials))];
        set_element(x[!in_key], in_key ? key * 32 : (key + 1) * FEATURES - 1, special);
        for (int64_t at = 0; at < tl_tensor_count(expected); at++) {
            int64_t query = at / FEATURES % queries;
            bool sees = way == BY_ORDER ? key <= query : query % 2 == 1;
            if (sees && (in_key || at % FEATURES == FEATURES - 1)) {
                set_element(expected, at, special);
                set_element(clean, at, special);
            }
        }
        assert_everywhere(call, &p, expected, 0, errors[dtype]);
        assert_close(RESULT(call, &p), clean, 0, 0);
        drop_kept();
    }
}

TEST(attention, a_new_result_keeps_the_axis_order_of_the_query) {
    tl_tensor *x = RESULT(tl_tensor_transpose, random_tensor(TL_F32, SHAPE(1, 5, 2, 4), 1), 1, 2);
    cr_assert(tl_tensor_is_contiguous(
        RESULT(tl_tensor_transpose, RESULT(tl_attention, x, x, x, NULL, NULL), 1, 2)));
}

TEST(attention, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(4, 2, 8));
    tl_tensor *three = zeros(TL_F32, SHAPE(3, 2, 8));
    assert_status(tl_attention(ctx, x, three, three, NULL, NULL, slot()), TL_ERR_SHAPE,
                  "4 query heads do not split among the 3");
    assert_status(tl_attention(ctx, x, zeros(TL_F32, SHAPE(2, 7)), x, NULL, NULL, slot()),
                  TL_ERR_SHAPE, "feature sizes");
    assert_status(tl_attention(ctx, x, x, zeros(TL_F32, SHAPE(3, 8)), NULL, NULL, slot()),
                  TL_ERR_SHAPE, "different lengths");
    assert_status(tl_attention(ctx, x, x, x, zeros(TL_I64, SHAPE(2)), NULL, slot()), TL_ERR_DTYPE,
                  "expected f32 or bool");
    assert_status(tl_attention(ctx, x, x, x, zeros(TL_BOOL, SHAPE(3)), NULL, slot()), TL_ERR_SHAPE,
                  "does not broadcast to [4, 2, 2]");
}
