/* Reductions, variance and the cumulative sum, against plain loops in long double. */
#include "support/axes.h"

#include <math.h>

/* Variance and standard deviation run through the same checks as the reductions with codes. */
enum { VARIANCE = TL_REDUCE_LOG_SUM_EXP + 1, DEVIATION };

typedef struct reduction {
    tl_reduce_op op;
    const tl_tensor *x;
    unsigned axes;
    bool keep_axes;
} reduction;

static tl_status run(tl_context *context, const void *user, tl_tensor **result) {
    const reduction *r = user;
    int32_t axes[TL_MAX_RANK];
    size_t count = list_axes(r->axes, tl_tensor_rank(r->x), axes);
    if (r->op >= VARIANCE) {
        return (r->op == VARIANCE ? tl_variance : tl_standard_deviation)(context, r->x, axes, count,
                                                                         r->keep_axes, 1, result);
    }
    return tl_reduce(context, r->op, r->x, axes, count, r->keep_axes, result);
}

static bool floats_only(tl_reduce_op op) {
    return op == TL_REDUCE_MEAN || op >= TL_REDUCE_L1_NORM;
}

static long double reference(tl_reduce_op op, const double *x, int64_t n, bool integers) {
    long double sum = 0, product = 1, magnitudes = 0, squares = 0, spread = 0, exponentials = 0;
    uint64_t wrapped = 1;
    int64_t least = 0, most = 0, nonzero = 0;
    for (int64_t i = 0; i < n; i++) {
        sum += x[i];
        product *= op == TL_REDUCE_PRODUCT && !integers ? x[i] : 1;
        wrapped *= integers ? (uint64_t)(int64_t)x[i] : 1;
        magnitudes += fabs(x[i]);
        squares += (long double)x[i] * x[i];
        exponentials += op == TL_REDUCE_LOG_SUM_EXP ? exp(x[i]) : 0;
        nonzero += x[i] != 0;
        least = x[i] < x[least] ? i : least;
        most = x[i] > x[most] ? i : most;
    }
    for (int64_t i = 0; op >= VARIANCE && i < n; i++) {
        spread += (x[i] - sum / n) * (x[i] - sum / n) / (n - 1);
    }
    const long double all[] = {
        [TL_REDUCE_SUM] = sum,
        [TL_REDUCE_PRODUCT] = integers ? (long double)(int64_t)wrapped : product,
        [TL_REDUCE_MEAN] = sum / n,
        [TL_REDUCE_MIN] = x[least],
        [TL_REDUCE_MAX] = x[most],
        [TL_REDUCE_ARGMIN] = least,
        [TL_REDUCE_ARGMAX] = most,
        [TL_REDUCE_ANY] = nonzero > 0,
        [TL_REDUCE_ALL] = nonzero == n,
        [TL_REDUCE_L1_NORM] = magnitudes,
        [TL_REDUCE_L2_NORM] = sqrtl(squares),
        [TL_REDUCE_LOG_SUM_EXP] = exponentials > 0 ? log((double)exponentials) : 0,
        [VARIANCE] = spread,
        [DEVIATION] = sqrtl(spread),
    };
    return all[op];
}

static tl_tensor *expected_of(const reduction *r) {
    int64_t shape[TL_MAX_RANK], length = row_length(r->x, r->axes);
    size_t rank = 0;
    for (size_t axis = 0; axis < tl_tensor_rank(r->x); axis++) {
        bool reduced = r->axes >> axis & 1;
        if (!reduced || r->keep_axes) {
            shape[rank++] = reduced ? 1 : tl_tensor_shape(r->x)[axis];
        }
    }
    tl_tensor *expected = zeros(TL_F64, shape, rank);
    double *values = guarded_memory((size_t)length * sizeof *values);
    for (int64_t row = 0; row < tl_tensor_count(expected); row++) {
        for (int64_t i = 0; i < length; i++) {
            values[i] = element(r->x, row_index(r->x, r->axes, row, i));
        }
        bool integers = tl_tensor_dtype(r->x) > TL_BF16;
        set_element(expected, row, (double)reference(r->op, values, length, integers));
    }
    return expected;
}

/* Input for which a lost or doubled element changes the result. */
static tl_tensor *input_for(tl_reduce_op op, tl_dtype dtype, const int64_t *shape, size_t rank,
                            unsigned axes, uint64_t seed) {
    tl_tensor *x = random_tensor(dtype, shape, rank, seed);
    uint64_t length = (uint64_t)row_length(x, axes);
    bool logical = op == TL_REDUCE_ANY || op == TL_REDUCE_ALL;
    for (int64_t i = 0; i < tl_tensor_count(x) && (logical || op == TL_REDUCE_PRODUCT); i++) {
        double value = element(x, i);
        if (logical) {
            bool rare = pick(&seed, length + 1) == 0;
            value = rare == (op == TL_REDUCE_ALL) ? -0.0 : value == 0 ? 1 : value;
        } else if (dtype <= TL_BF16) {
            value = copysign(1 + value / sqrt((double)length) / 2, value);
        } else {
            value = (double)((int64_t)value | 1);
        }
        set_element(x, i, value);
    }
    return x;
}

static void check(tl_reduce_op op, tl_dtype dtype, const int64_t *shape, size_t rank, unsigned axes,
                  uint64_t seed) {
    reduction r = {op, input_for(op, dtype, shape, rank, axes, seed), axes, seed % 2 == 0};
    double length = (double)row_length(r.x, axes), rtol = tolerance_of(dtype), atol = 0;
    double arithmetic = dtype > TL_BF16 ? 0 : tolerance_of(dtype == TL_F64 ? TL_F64 : TL_F32);
    if (op == TL_REDUCE_SUM || op == TL_REDUCE_MEAN || op == TL_REDUCE_LOG_SUM_EXP) {
        atol = arithmetic * (op == TL_REDUCE_SUM ? sqrt(length) : 1);
    } else if (op == TL_REDUCE_PRODUCT) {
        rtol += arithmetic * sqrt(length);
    } else if (op >= TL_REDUCE_MIN && op <= TL_REDUCE_ALL) {
        rtol = 0;
    }
    atol += dtype == TL_F16 && op >= VARIANCE ? 0x1p-25 : 0; /* below the normal range */
    tl_tensor *expected = expected_of(&r), **plain = slot();
    assert_ok(run(ctx, &r, plain));
    assert_close(*plain, expected, rtol, atol);
    const tl_tensor *layouts[] = {r.x, column_major(r.x), scrambled(r.x, seed)};
    r.x = layouts[seed % 3];
    assert_everywhere(run, &r, expected, rtol, atol);
    for (size_t i = 1; i < COUNT_OF(layouts); i++) {
        tl_tensor *given = scrambled(zeros_like(*plain), seed + i);
        r.x = layouts[i];
        assert_ok(run(ctx, &r, &given));
        assert_same_bits(given, *plain);
    }
    drop_kept();
}

TEST(reduce, matches_the_reference_around_every_vector_and_block_edge) {
    static const int64_t lengths[] = {1,  2,  3,  4,  5,   7,   8,   9,   15,   16,   17,   31,  32,
                                      33, 63, 64, 65, 127, 128, 129, 161, 2047, 2048, 2049, 4101};
    static const int64_t counts[] = {1, 2, 3, 7, 8, 9, 17};
    uint64_t seed = 0;
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= DEVIATION; op++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++, seed++) {
            tl_dtype dtype = pick(&(uint64_t){seed}, 3) == 0 ? TL_F64 : TL_F32;
            check(op, dtype, SHAPE(counts[seed % COUNT_OF(counts)], lengths[i]), 2, seed);
        }
        check(op, TL_F32, SHAPE(35, 513), 1, 3 * seed);
    }
}

/* With a seed of 1, the input is column-major and every kernel table is tested. */
TEST(reduce, follows_its_order_through_few_columns_and_short_runs) {
    static const tl_reduce_op ops[] = {TL_REDUCE_SUM, TL_REDUCE_MAX, VARIANCE};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        check(ops[i], TL_F32, SHAPE(3, 2400), 2, 1);
        check(ops[i], TL_F32, SHAPE(15, 256), 2, 1);
        check(ops[i], TL_F64, SHAPE(3, 700), 2, 1);
        check(ops[i], TL_F32, SHAPE(900, 3), 3, 1);
        check(ops[i], i == 0 ? TL_F16 : TL_F32, SHAPE(2, 50, 7, 7), 14, 1);
    }
}

TEST(reduce, works_on_every_dtype_over_any_axes) {
    uint64_t seed = 0, state = 1;
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= DEVIATION; op++) {
        for (tl_dtype dtype = TL_F32; dtype <= (floats_only(op) ? TL_BF16 : TL_BOOL); dtype++) {
            check(op, dtype, SHAPE(3, 5, 2, 37), (unsigned)pick(&state, 16), seed++);
            check(op, dtype, SHAPE(2, 3, 2100), 4 | (unsigned)pick(&state, 4), seed++);
        }
    }
}

TEST(reduce, works_over_every_set_of_axes_and_at_every_rank) {
    static const tl_reduce_op ops[] = {TL_REDUCE_SUM, TL_REDUCE_ARGMAX, VARIANCE};
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        for (unsigned axes = 0; axes < 16; axes++) {
            check(ops[i], TL_F32, SHAPE(2, 9, 12, 11), axes, axes + i);
        }
        check(ops[i], TL_F32, SCALAR, 0, i);
        check(ops[i], TL_F32, SHAPE(2, 2, 3, 2, 2, 5, 7, 9), 0xFB, i);
    }
}

TEST(reduce, gives_the_dtypes_of_pytorch) {
    static const struct {
        tl_reduce_op op;
        tl_dtype given, expected;
    } cases[] = {
        {TL_REDUCE_SUM, TL_BOOL, TL_I64},   {TL_REDUCE_SUM, TL_I32, TL_I64},
        {TL_REDUCE_SUM, TL_F16, TL_F16},    {TL_REDUCE_PRODUCT, TL_U8, TL_I64},
        {TL_REDUCE_MAX, TL_I8, TL_I8},      {TL_REDUCE_MIN, TL_BOOL, TL_BOOL},
        {TL_REDUCE_ARGMIN, TL_F32, TL_I64}, {TL_REDUCE_ANY, TL_F64, TL_BOOL},
        {TL_REDUCE_ALL, TL_U8, TL_U8},      {TL_REDUCE_MEAN, TL_BF16, TL_BF16},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tl_tensor *y = RESULT(tl_reduce_all, cases[i].op, zeros(cases[i].given, SHAPE(2, 3)));
        cr_assert(tl_tensor_dtype(y) == cases[i].expected && tl_tensor_rank(y) == 0, "case %zu", i);
    }
}

TEST(reduce, nan_wins_in_every_lane) {
    enum { N = 75 };
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        tl_tensor *x = random_tensor(dtype, SHAPE(N, N), 1);
        tl_tensor *nans = zeros(TL_F64, SHAPE(N)), *positions = zeros(TL_F64, SHAPE(N));
        for (int64_t i = 0; i < N; i++) {
            set_element(x, i * N + i, NAN);
            set_element(x, i * N + N - 1, NAN);
            set_element(x, (N - 1) * N + i, i == N - 1 ? NAN : 0);
            set_element(nans, i, NAN);
            set_element(positions, i, (double)i);
        }
        for (int way = 0; way < 2; way++, x = column_major(x)) {
            assert_everywhere(run, &((reduction){TL_REDUCE_MAX, x, 2, false}), nans, 0, 0);
            assert_everywhere(run, &((reduction){TL_REDUCE_MIN, x, 2, false}), nans, 0, 0);
            assert_everywhere(run, &((reduction){TL_REDUCE_ARGMAX, x, 2, false}), positions, 0, 0);
            assert_everywhere(run, &((reduction){TL_REDUCE_ARGMIN, x, 2, false}), positions, 0, 0);
        }
    }
    for (int64_t lane = 0; lane < N; lane++) {
        tl_tensor *x = random_tensor(TL_F32, SHAPE(N), 2),
                  *nan = tensor_of(TL_F64, SCALAR, VALUES(NAN));
        set_element(x, lane, NAN);
        assert_everywhere(run, &((reduction){TL_REDUCE_MAX, x, 1, false}), nan, 0, 0);
        assert_close(RESULT(tl_reduce_all, TL_REDUCE_MIN, x), nan, 0, 0);
        assert_close(RESULT(tl_reduce_all, TL_REDUCE_LOG_SUM_EXP, x), nan, 0, 0);
    }
    tl_tensor *x = tensor_of(TL_F32, SHAPE(4), VALUES(1, NAN, 5, 6));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_ARGMAX, x), SCALAR, VALUES(1));
}

TEST(reduce, handles_infinities_and_nan_as_pytorch_does) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(4, 2),
                             VALUES(-INFINITY, -INFINITY, INFINITY, 1, 1000, -INFINITY, NAN, 0));
    assert_values(RESULT(tl_reduce, TL_REDUCE_LOG_SUM_EXP, x, AXES(1), false), SHAPE(4),
                  VALUES(-INFINITY, INFINITY, 1000, NAN));
    assert_values(RESULT(tl_reduce, TL_REDUCE_ARGMAX, x, AXES(1), false), SHAPE(4),
                  VALUES(0, 0, 0, 0));
    assert_values(RESULT(tl_reduce, TL_REDUCE_ALL, x, AXES(1), false), SHAPE(4),
                  VALUES(1, 1, 1, 0));
    assert_values(RESULT(tl_reduce, TL_REDUCE_ANY, x, AXES(1), false), SHAPE(4),
                  VALUES(1, 1, 1, 1));
    assert_values(RESULT(tl_variance, x, AXES(1), false, 0), SHAPE(4), VALUES(NAN, NAN, NAN, NAN));
}

TEST(reduce, integers_are_exact_and_wrap) {
    const int64_t values[] = {INT64_MAX - 1, INT64_MAX, 5};
    tl_tensor *x = RESULT(tl_tensor_from_data, TL_I64, SHAPE(3), values, sizeof values);
    cr_assert_eq(*(int64_t *)element_address(RESULT(tl_reduce_all, TL_REDUCE_SUM, x), 0), 2);
    cr_assert_eq(*(int64_t *)element_address(RESULT(tl_reduce_all, TL_REDUCE_MAX, x), 0),
                 INT64_MAX);
    cr_assert_eq(*(int64_t *)element_address(RESULT(tl_cumulative_sum, x, 0), 1), -3);
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_ARGMAX, x), SCALAR, VALUES(1));
    tl_tensor *flags = tensor_of(TL_BOOL, SHAPE(3), VALUES(1, 255, 2));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_SUM, flags), SCALAR, VALUES(3));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_ARGMAX, flags), SCALAR, VALUES(0));
}

TEST(reduce, no_elements_give_the_identity_or_an_error) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 0)), *y = NULL;
    const double identities[] = {[TL_REDUCE_PRODUCT] = 1,
                                 [TL_REDUCE_MEAN] = NAN,
                                 [TL_REDUCE_ALL] = 1,
                                 [TL_REDUCE_LOG_SUM_EXP] = -INFINITY};
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= TL_REDUCE_LOG_SUM_EXP; op++) {
        cr_assert_eq(tl_tensor_count(RESULT(tl_reduce, op, x, AXES(0), true)), 0);
        if (op >= TL_REDUCE_MIN && op <= TL_REDUCE_ARGMAX) {
            assert_status(tl_reduce_all(ctx, op, x, &y), TL_ERR_SHAPE, "empty axis of [2, 0]");
            continue;
        }
        assert_values(RESULT(tl_reduce_all, op, x), SCALAR, VALUES(identities[op]));
        assert_values(RESULT(tl_reduce, op, x, AXES(1), false), SHAPE(2),
                      VALUES(identities[op], identities[op]));
    }
    assert_values(RESULT(tl_variance, x, AXES(1), false, 0), SHAPE(2), VALUES(NAN, NAN));
    cr_assert_eq(tl_tensor_count(RESULT(tl_cumulative_sum, zeros(TL_I8, SHAPE(1LL << 40, 0)), 1)),
                 0);
}

TEST(reduce, error_does_not_grow_with_length) {
    tl_tensor *tenth = tensor_of(TL_F32, SCALAR, VALUES(0.1));
    tl_tensor *x = RESULT(tl_tensor_broadcast, tenth, SHAPE(20000000));
    assert_close(RESULT(tl_reduce_all, TL_REDUCE_MEAN, x), tenth, 4e-7, 0);
    x = RESULT(tl_tensor_broadcast, tenth, SHAPE(1000000, 2));
    x = RESULT(tl_contiguous, x);
    assert_close(RESULT(tl_reduce, TL_REDUCE_MEAN, x, AXES(0), false),
                 RESULT(tl_tensor_broadcast, tenth, SHAPE(2)), 4e-7, 0);
    cr_assert_float_eq(element(RESULT(tl_cumulative_sum, x, 0), 1999999), 1e5, 0.01);
}

TEST(reduce, variance_survives_a_large_mean) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *x = zeros(dtype, SHAPE(3000));
        for (int64_t i = 0; i < 3000; i++) {
            set_element(x, i, (dtype == TL_F32 ? 0x1p23 : 0x1p52) + (i % 3 == 0));
        }
        assert_close(RESULT(tl_variance, x, AXES(0), false, 0),
                     tensor_of(TL_F64, SCALAR, VALUES(2.0 / 9)), tolerance_of(dtype), 0);
        assert_ok(tl_fill(ctx, 0.1, x));
        assert_values(RESULT(tl_standard_deviation, x, AXES(0), false, 1), SCALAR, VALUES(0));
    }
    tl_tensor *pair = tensor_of(TL_F32, SHAPE(2), VALUES(1, 3));
    assert_values(RESULT(tl_variance, pair, AXES(0), false, 1.5), SCALAR, VALUES(4));
    assert_values(RESULT(tl_variance, pair, AXES(0), false, 3), SCALAR, VALUES(INFINITY));
}

TEST(reduce, needs_no_copy_of_its_input) {
    tl_tensor *half = zeros(TL_F16, SHAPE(4, 64, 128, 128));
    tl_tensor *image = RESULT(tl_tensor_permute, half, AXES(0, 3, 1, 2));
    RESULT(tl_reduce, TL_REDUCE_MEAN, image, AXES(2, 3), true);
    RESULT(tl_reduce_all, TL_REDUCE_LOG_SUM_EXP, image);
    RESULT(tl_variance, half, AXES(0, 2, 3), false, 1);
    cr_assert_lt(live_counts(runtime).peak_bytes, (uint64_t)tl_tensor_count(half) * 2 / 4);
}

TEST(reduce, counts_past_two_to_the_31) {
    const int64_t half = (1LL << 30) + 21, count = 2 * half;
    assert_ok(tl_context_set_threads(ctx, 2));
    tl_tensor *x = zeros(TL_U8, SHAPE(count));
    tl_tensor *last = RESULT(tl_tensor_slice, x, 0, -1, count, 1);
    assert_ok(tl_fill(ctx, 3, x));
    assert_ok(tl_fill(ctx, 200, last));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_SUM, x), SCALAR, VALUES(3.0 * count + 197));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_ARGMAX, x), SCALAR, VALUES(count - 1.0));

    /* Pages of zeros that are only read take no memory. */
    tl_tensor *sparse = zeros(TL_U8, SHAPE(count));
    set_element(sparse, count - 2, 7);
    assert_ok(tl_copy(ctx, sparse, x));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_SUM, x), SCALAR, VALUES(7));
    cr_assert_eq(element(x, count - 2), 7);
}

TEST(reduce, can_write_over_its_input) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(40, 40), 1);
    tl_tensor *expected = RESULT(tl_reduce, TL_REDUCE_SUM, x, AXES(1), false);
    tl_tensor *row = RESULT(tl_tensor_select, x, 0, 39);
    assert_ok(tl_reduce(ctx, TL_REDUCE_SUM, x, AXES(1), false, &row));
    assert_same_bits(row, expected);
    expected = RESULT(tl_cumulative_sum, x, 0);
    assert_ok(tl_cumulative_sum(ctx, x, 0, &x));
    assert_same_bits(x, expected);
}

TEST(reduce, keeps_channels_last) {
    tl_tensor *x = RESULT(tl_channels_last, random_tensor(TL_F32, SHAPE(2, 3, 4, 5), 1));
    cr_assert_eq(tl_tensor_strides(RESULT(tl_reduce, TL_REDUCE_MAX, x, AXES(2), true))[1], 1);
}

TEST(reduce, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 3)), *whole = zeros(TL_I32, SHAPE(2)), *y = NULL;
    assert_status(tl_reduce_all(ctx, 0, x, &y), TL_ERR_ARGUMENT, "no reduction 0");
    assert_status(tl_reduce_all(ctx, TL_REDUCE_SUM, NULL, &y), TL_ERR_ARGUMENT, "sum: x is NULL");
    assert_status(tl_reduce_all(ctx, TL_REDUCE_SUM, x, NULL), TL_ERR_ARGUMENT, "result is NULL");
    assert_status(tl_reduce_all(ctx, TL_REDUCE_MEAN, whole, &y), TL_ERR_DTYPE, "i32");
    assert_status(tl_reduce(ctx, TL_REDUCE_SUM, x, AXES(2), false, &y), TL_ERR_SHAPE, "axis");
    assert_status(tl_reduce(ctx, TL_REDUCE_SUM, x, AXES(1, -1), false, &y), TL_ERR_SHAPE, "twice");
    assert_status(tl_reduce(ctx, TL_REDUCE_SUM, x, NULL, 1, false, &y), TL_ERR_ARGUMENT, "axes");
    assert_status(tl_reduce(ctx, TL_REDUCE_SUM, x, AXES(1), false, &whole), TL_ERR_DTYPE, "result");
    assert_status(tl_reduce(ctx, TL_REDUCE_SUM, x, AXES(1), false, &x), TL_ERR_SHAPE, "result");
    assert_status(tl_variance(ctx, whole, AXES(0), false, 1, &y), TL_ERR_DTYPE, "i32");
    assert_status(tl_variance(ctx, x, AXES(0), false, NAN, &y), TL_ERR_ARGUMENT, "correction");
    assert_status(tl_cumulative_sum(ctx, x, -3, &y), TL_ERR_SHAPE, "axis");
    cr_assert_null(y);
}

static tl_status run_cumulative_sum(tl_context *context, const void *x, tl_tensor **result) {
    return tl_cumulative_sum(context, x, -1, result);
}

TEST(cumulative_sum, matches_the_reference) {
    static const int64_t shapes[][2] = {{1, 1}, {3, 15}, {9, 16}, {2, 17}, {300, 33}, {1, 1000}};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        for (size_t s = 0; s < COUNT_OF(shapes); s++) {
            tl_tensor *x = random_tensor(dtype, shapes[s], 2, s),
                      *sums = zeros(TL_F64, shapes[s], 2);
            long double sum = 0;
            for (int64_t i = 0; i < tl_tensor_count(x); i++) {
                sum = (i % shapes[s][1] != 0 ? sum : 0) + element(x, i);
                set_element(sums, i, (double)sum);
            }
            tl_tensor *plain = RESULT(tl_cumulative_sum, x, 1);
            cr_assert_eq(tl_tensor_dtype(plain), dtype <= TL_BF16 ? dtype : TL_I64);
            assert_same_bits(RESULT(tl_cumulative_sum, column_major(x), 1), plain);
            assert_everywhere(run_cumulative_sum, s % 2 ? x : scrambled(x, s + dtype), sums,
                              tolerance_of(dtype), dtype == TL_F64 ? 3e-14 : 0);
            drop_kept();
        }
    }
    assert_values(RESULT(tl_cumulative_sum, tensor_of(TL_I8, SCALAR, VALUES(4)), 0), SCALAR,
                  VALUES(4));
}
