/* Reductions, softmax, the norms, attention and RoPE give the same bits with AVX2, AVX-512 and
 * NEON. A CPU has only some of those, so each family's results are compared with a digest that was
 * recorded with AVX2. The other suites check that the values are right. A change to the order of a
 * sum needs a new digest, which the failure prints, and a run of the emulated targets. */
#include "support/digest.h"

#include <math.h>

/* Around a vector, the short and long chains, a band, a short softmax, a block and a piece. */
static const int64_t LENGTHS[] = {1,   2,   3,   5,   7,   8,   9,    15,   16,   17,   24,  31,
                                  32,  33,  47,  63,  64,  65,  100,  127,  128,  129,  255, 256,
                                  257, 300, 512, 513, 576, 700, 1023, 1025, 2047, 2049, 4200};
static const tl_dtype DTYPES[] = {TL_F32, TL_F64, TL_BF16};

static void reduce_along(const tl_tensor *x, int32_t axis) {
    static const tl_reduce_op ops[] = {TL_REDUCE_SUM, TL_REDUCE_MEAN, TL_REDUCE_L1_NORM,
                                       TL_REDUCE_L2_NORM, TL_REDUCE_LOG_SUM_EXP};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        note(RESULT(tl_reduce, ops[i], x, &axis, 1, false));
    }
    note(RESULT(tl_variance, x, &axis, 1, false, 0));
    note(RESULT(tl_standard_deviation, x, &axis, 1, false, 1));
}

static void reductions(void) {
    /* Fewer interleaved rows than a vector has lanes take a path of their own. */
    static const int64_t others[] = {1, 3, 7, 12, 17};
    for (size_t i = 0; i < COUNT_OF(LENGTHS) * COUNT_OF(DTYPES); i++) {
        const int64_t length = LENGTHS[i / COUNT_OF(DTYPES)], rows = others[i % COUNT_OF(others)];
        const tl_dtype dtype = DTYPES[i % COUNT_OF(DTYPES)];
        tl_tensor *x = random_tensor(dtype, SHAPE(length, rows), i);
        tl_tensor *row = random_tensor(dtype, SHAPE(length), i + 1);
        reduce_along(x, 0);
        reduce_along(x, 1);
        reduce_along(row, 0);
        note(RESULT(tl_cumulative_sum, row, 0));
        note(RESULT(tl_reduce_all, TL_REDUCE_SUM, x));
        note(RESULT(tl_reduce_all, TL_REDUCE_PRODUCT, RESULT(tl_unary, TL_UNARY_EXP, row)));
        double norm;
        assert_ok(tl_clip_gradient_norm(ctx, (tl_tensor *[]){x, row}, 2, 0.5, &norm));
        note_value(norm);
        note(row);
        drop_kept();
    }
}

TEST(same_bits, in_reductions) {
    assert_digest(reductions, 0xFB218961CFF9DDF6);
}

static void normalisations(void) {
    for (size_t i = 0; i < COUNT_OF(LENGTHS) * COUNT_OF(DTYPES); i++) {
        const int64_t length = LENGTHS[i / COUNT_OF(DTYPES)], rows = length > 300 ? 2 : 6;
        const tl_dtype dtype = DTYPES[i % COUNT_OF(DTYPES)];
        tl_tensor *x = random_tensor(dtype, SHAPE(1, rows, length), i);
        tl_tensor *weight = random_tensor(dtype, SHAPE(length), i + 1);
        if (i % 7 == 0) { /* which makes the first row's squares overflow */
            set_element(x, length / 2, dtype == TL_F64 ? 0x1p600 : 0x1p70);
        }
        note(RESULT(tl_softmax, x, -1));
        note(RESULT(tl_log_softmax, x, -1));
        note(RESULT(tl_layer_norm, x, weight, weight, 1, 1e-5));
        note(RESULT(tl_rms_norm, x, weight, 1, 1e-5));
        note(RESULT(tl_l2_normalize, x, -1, 1e-12));
        note(RESULT(tl_group_norm, x, NULL, NULL, 2, 1e-5));
        drop_kept();
    }
}

TEST(same_bits, in_softmax_and_the_norms) {
    assert_digest(normalisations, 0x1DEB6DBE06F3775A);
}

static void attention(void) {
    /* Around the two methods, a panel, a block of queries, a block of keys and each span count. */
    static const int64_t cases[][4] = {
        /* queries, earlier keys, group, features */
        {1, 0, 1, 1},    {1, 14, 2, 16},  {1, 95, 3, 64},   {1, 96, 4, 40},  {1, 128, 3, 64},
        {1, 256, 7, 80}, {2, 300, 5, 32}, {1, 1024, 3, 16}, {3, 2100, 1, 7}, {1, 4200, 2, 16},
        {8, 20, 5, 48},  {9, 0, 1, 3},    {9, 130, 3, 64},  {16, 0, 1, 32},  {17, 111, 2, 9},
        {33, 96, 1, 17}, {90, 0, 3, 8},   {40, 250, 2, 16}, {140, 0, 2, 5}};
    static const tl_dtype caches[] = {TL_F32, TL_F16, TL_BF16, TL_F64};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(caches); i++) {
        const int64_t *size = cases[i / COUNT_OF(caches)];
        const int64_t queries = size[0], keys = size[0] + size[1], features = size[3];
        const tl_dtype cache = caches[i % COUNT_OF(caches)];
        const tl_dtype dtype = cache == TL_F64 ? TL_F64 : TL_F32;
        tl_tensor *query = random_tensor(dtype, SHAPE(size[2], queries, features), i);
        tl_tensor *fresh = random_tensor(dtype, SHAPE(1, queries, features), i + 1);
        tl_tensor *key_cache = random_tensor(cache, SHAPE(1, keys, features), i + 2);
        tl_tensor *value_cache = random_tensor(cache, SHAPE(1, keys, features), i + 3);
        tl_attention_options options = {.size = sizeof options};
        tl_tensor *mask = NULL;
        switch (pick(&seed, 6)) {
        case 0:
            options.flags = TL_ATTENTION_NOT_CAUSAL;
            break;
        case 1:
            options.sliding_window = 1 + (int64_t)pick(&seed, (uint64_t)keys);
            break;
        case 2:
            mask = random_tensor(dtype, SHAPE(keys), i + 4);
            break;
        case 3:
            mask = random_tensor(TL_BOOL, SHAPE(queries, keys), i + 4);
            set_element(value_cache, 0, NAN);
            break;
        default:
            break;
        }
        note(RESULT(tl_attention_cached, query, fresh, fresh, key_cache, value_cache, size[1], mask,
                    &options));
        tl_tensor *angles = random_tensor(dtype, SHAPE(queries, features / 2), i + 5);
        note(RESULT(tl_rotary, query, angles, angles, (tl_rotary_pairs)pick(&seed, 2)));
        drop_kept();
    }
}

TEST(same_bits, in_attention_and_rope) {
    assert_digest(attention, 0x83974BC0667FC0B3);
}
