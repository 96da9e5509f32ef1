/* What every operation that sums owes: no drift, no overflow or underflow on the way to a result
 * that is in range, and no spread in a constant. */
#include "support/axes.h"

#include <float.h>
#include <math.h>

typedef enum {
    MEAN,
    L2_NORM,
    VARIANCE,
    DEVIATION,
    POOL,
    ADAPTIVE_POOL,
    /* These keep the shape. */
    L2_NORMALIZE,
    RMS_NORM,
    LAYER_NORM,
    GROUP_NORM,
    SOFTMAX,
    CUMULATIVE_SUM,
} kind;

/* Along the last axis of `x`, which is [1, rows, length]. */
typedef struct operation {
    kind kind;
    const tl_tensor *x;
    double eps;
} operation;

static tl_status run(tl_context *context, const void *user, tl_tensor **y) {
    const operation *o = user;
    const int64_t *shape = tl_tensor_shape(o->x);
    switch (o->kind) {
    case MEAN:
        return tl_reduce(context, TL_REDUCE_MEAN, o->x, AXES(2), true, y);
    case L2_NORM:
        return tl_reduce(context, TL_REDUCE_L2_NORM, o->x, AXES(2), true, y);
    case VARIANCE:
        return tl_variance(context, o->x, AXES(2), true, 0, y);
    case DEVIATION:
        return tl_standard_deviation(context, o->x, AXES(2), true, 0, y);
    case POOL:
        return tl_average_pool(context, o->x, SHAPE(shape[2]), NULL, y);
    case ADAPTIVE_POOL:
        return tl_adaptive_average_pool(context, o->x, SHAPE(1), y);
    case L2_NORMALIZE:
        return tl_l2_normalize(context, o->x, 2, o->eps, y);
    case RMS_NORM:
        return tl_rms_norm(context, o->x, NULL, 1, o->eps, y);
    case LAYER_NORM:
        return tl_layer_norm(context, o->x, NULL, NULL, 1, o->eps, y);
    case GROUP_NORM:
        return tl_group_norm(context, o->x, NULL, NULL, shape[1], o->eps, y);
    case SOFTMAX:
        return tl_softmax(context, o->x, 2, y);
    default:
        return tl_cumulative_sum(context, o->x, 2, y);
    }
}

static tl_tensor *filled(tl_dtype dtype, const int64_t *shape, size_t rank, double value) {
    return RESULT(tl_tensor_full, dtype, shape, rank, value);
}

static tl_tensor *last_of(const tl_tensor *x) {
    return RESULT(tl_tensor_slice, x, -1, -1, INT64_MAX, 1);
}

static tl_status pool_globally(tl_context *context, const void *x, tl_tensor **y) {
    return tl_adaptive_average_pool(context, x, SHAPE(1, 1), y);
}

static tl_status shrink_to_a_pixel(tl_context *context, const void *x, tl_tensor **y) {
    return tl_resize(context, TL_RESIZE_BILINEAR, x, 1, 1,
                     OPTIONS(tl_resize_options, .flags = TL_RESIZE_ANTIALIAS), y);
}

TEST(sums, of_a_large_image_do_not_drift) {
    tl_tensor *square = filled(TL_F32, SHAPE(1, 1, 4096, 4096), 0.1);
    assert_close(RESULT(tl_adaptive_average_pool, square, SHAPE(1, 1)),
                 filled(TL_F64, SHAPE(1, 1, 1, 1), 0.1), 1e-6, 0);
    drop_kept();

    static const int64_t shapes[][4] = {{1, 1, 100000, 1}, {1, 2, 1, 100000}, {1, 67, 3000, 2}};
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            tl_tensor *x = RESULT(tl_channels_last, filled(dtype, shapes[i], 4, 0.1));
            tl_tensor *tenths = filled(TL_F64, SHAPE(1, shapes[i][1], 1, 1), 0.1);
            double rtol = dtype == TL_F32 ? 1e-6 : 2e-15;
            assert_everywhere(pool_globally, x, tenths, rtol, 0);
            assert_everywhere(shrink_to_a_pixel, x, tenths, rtol, 0);
            assert_close(RESULT(tl_average_pool, x, shapes[i] + 2, 2, NULL), tenths, rtol, 0);
            drop_kept();
        }
    }
}

/* Each row is 0.1 and then -0.3, over and over. */
static void check_a_long_row(tl_context *context) {
    enum { PAIRS = 1 << 19 };
    const double a = 0.1, b = -0.3, squares = a * a + b * b;
    const double lasts[] = {
        [MEAN] = (a + b) / 2,
        [L2_NORM] = sqrt(PAIRS * squares),
        [VARIANCE] = (a - b) * (a - b) / 4,
        [DEVIATION] = (a - b) / 2,
        [POOL] = (a + b) / 2,
        [ADAPTIVE_POOL] = (a + b) / 2,
        [L2_NORMALIZE] = b / sqrt(PAIRS * squares),
        [RMS_NORM] = b / sqrt(squares / 2),
        [LAYER_NORM] = -1,
        [GROUP_NORM] = -1,
        [SOFTMAX] = 1 / (1 + exp(a - b)) / PAIRS,
        [CUMULATIVE_SUM] = PAIRS * (a + b),
    };
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        for (kind k = MEAN; k <= CUMULATIVE_SUM; k++) {
            tl_tensor *pair = tensor_of(dtype, SHAPE(2), VALUES(a, b));
            tl_tensor *pairs = RESULT(tl_tensor_broadcast, pair, SHAPE(2, PAIRS, 2));
            tl_tensor *x = RESULT(tl_tensor_reshape, pairs, SHAPE(1, 2, -1));
            for (int way = 0; way < 2; way++, x = RESULT(tl_channels_last, x)) {
                tl_tensor **y = slot();
                assert_ok(run(context, &(operation){k, x, 0}, y));
                assert_close(last_of(*y), filled(TL_F64, SHAPE(1, 2, 1), lasts[k]),
                             dtype == TL_F32 ? 1e-6 : 2e-15, 0);
            }
            drop_kept();
        }
    }
}

TEST(sums, of_a_long_row_do_not_drift) {
    for (tl_isa isa = TL_ISA_PORTABLE; isa != TL_ISA_BEST; isa = next_isa(isa)) {
        tl_runtime *table;
        tl_context *context;
        assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .max_isa = isa), NULL, &table));
        assert_ok(tl_context_create(table, NULL, NULL, &context));
        check_a_long_row(context);
        tl_context_destroy(context);
        destroy_unleaked(table);
    }
}

TEST(sums, give_the_l2_norm_where_the_squares_are_out_of_range) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(1, 5, 2),
                             VALUES(3e19, 4e19, 3e-30, 4e-30, 0, 0, INFINITY, 1, NAN, 1e30));
    tl_tensor *norms = tensor_of(TL_F64, SHAPE(1, 5, 1), VALUES(5e19, 5e-30, 0, INFINITY, NAN));
    assert_everywhere(run, &((operation){L2_NORM, x, 0}), norms, 2e-7, 0);
}

static tl_status sum_rows(tl_context *context, const void *x, tl_tensor **y) {
    return tl_reduce(context, TL_REDUCE_SUM, x, AXES(1), false, y);
}

TEST(sums, overflow_only_where_the_whole_sum_does) {
    const double big = 0x1p127;
    tl_tensor *x = tensor_of(TL_F32, SHAPE(3, 4),
                             VALUES(big, -big, big, -big / 2, big, big, big, 0, 1, 2, 3, 4));
    assert_everywhere(sum_rows, x, tensor_of(TL_F64, SHAPE(3), VALUES(big / 2, INFINITY, 10)), 0,
                      0);
}

/* Element `i` of a row, before it is scaled: a whole number of which the mean is far from zero. */
static double unscaled(int64_t i) {
    return i % 5 == 1 ? -7 : (double)(4 + i % 4);
}

/* Element `i` of the result, for a row that is scaled by 2^exponent. */
static double expected_of(kind k, int64_t length, int64_t i, int exponent) {
    double sum = 0, squares = 0, n = (double)length;
    for (int64_t j = 0; j < length; j++) {
        sum += unscaled(j);
        squares += unscaled(j) * unscaled(j);
    }
    double mean = sum / n, variance = (n * squares - sum * sum) / (n * n);
    switch (k) {
    case L2_NORM:
        return ldexp(sqrt(squares), exponent);
    case VARIANCE:
        return ldexp(variance, 2 * exponent);
    case DEVIATION:
        return ldexp(sqrt(variance), exponent);
    case L2_NORMALIZE:
        return unscaled(i) / sqrt(squares);
    case RMS_NORM:
        return unscaled(i) / sqrt(squares / n);
    case LAYER_NORM:
    case GROUP_NORM:
        return (unscaled(i) - mean) / sqrt(variance);
    default:
        return ldexp(mean, exponent);
    }
}

enum { SCALES = 7 };

static void check_scaled_rows(kind k, tl_dtype dtype, int64_t length, const int exponents[SCALES]) {
    int64_t results = k >= L2_NORMALIZE ? length : 1;
    tl_tensor *x = zeros(dtype, SHAPE(1, SCALES, length));
    /* In the dtype that is computed in, a result that is itself out of range is infinity or 0. */
    tl_tensor *expected = zeros(dtype == TL_F64 ? TL_F64 : TL_F32, SHAPE(1, SCALES, results));
    for (int64_t row = 0; row < SCALES; row++) {
        for (int64_t i = 0; i < length; i++) {
            set_element(x, row * length + i, ldexp(unscaled(i), exponents[row]));
        }
        double cycle[20];
        for (int64_t i = 0; i < results; i++) {
            cycle[i % 20] = i < 20 ? expected_of(k, length, i, exponents[row]) : cycle[i % 20];
            set_element(expected, row * results + i, cycle[i % 20]);
        }
    }
    double rtol = dtype == TL_BF16 ? 0x1p-8 : dtype == TL_F32 ? 1e-6 : 2e-15;
    assert_everywhere(run, &((operation){k, x, 0}), expected, rtol, 0);
    tl_tensor **along = slot(), **across = slot();
    assert_ok(run(ctx, &(operation){k, x, 0}, along));
    assert_ok(run(ctx, &(operation){k, column_major(x), 0}, across));
    assert_same_bits(*across, *along);
    drop_kept();
}

TEST(sums, are_right_at_both_ends_of_the_range) {
    static const int narrow[SCALES] = {125, 0, 70, 60, -70, -100, -126};
    static const int wide[SCALES] = {1021, 0, 600, 508, -500, -600, -1022};
    static const int64_t lengths[] = {3, 37, 2500};
    for (kind k = MEAN; k <= GROUP_NORM; k++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            check_scaled_rows(k, TL_F32, lengths[i], narrow);
            check_scaled_rows(k, TL_F64, lengths[i], wide);
        }
        if (k != VARIANCE) {
            check_scaled_rows(k, TL_BF16, 37, narrow);
        }
    }
}

TEST(sums, keep_the_weight_bias_and_eps_of_a_norm_that_is_rescaled) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(3, 2), VALUES(3e38, -3e38, 1, 5, 0x1p-100, -0x1p-100));
    tl_tensor *weight = tensor_of(TL_F32, SHAPE(2), VALUES(2, 4));
    tl_tensor *bias = tensor_of(TL_F32, SHAPE(2), VALUES(10, 20));
    tl_tensor *expected = tensor_of(TL_F64, SHAPE(3, 2), VALUES(12, 16, 8, 24, 11, 18));
    const double eps = 0x3p-200;
    assert_close(RESULT(tl_layer_norm, x, weight, bias, 1, eps), expected, 2e-7, 0);
    assert_ok(tl_group_norm(ctx, x, weight, bias, 1, eps, &x));
    assert_close(x, expected, 2e-7, 0);

    x = tensor_of(TL_F32, SHAPE(2), VALUES(0x3p-149, 0));
    assert_values(RESULT(tl_l2_normalize, x, 0, 0x1p-140), SHAPE(2), VALUES(0x3p-9, 0));
}

static tl_status normalize_one_group(tl_context *context, const void *x, tl_tensor **y) {
    return tl_group_norm(context, x, NULL, NULL, 1, 1e-5, y);
}

TEST(sums, find_no_spread_in_a_constant) {
    assert_everywhere(normalize_one_group, filled(TL_F32, SHAPE(1, 3, 33333), 1e15),
                      zeros(TL_F32, SHAPE(1, 3, 33333)), 0, 0);
    static const double values[] = {1e-40, 0.1, -123456.7, 1e15, 7e29, -FLT_MAX, 1e200, DBL_MAX};
    static const kind kinds[] = {VARIANCE, DEVIATION, LAYER_NORM, GROUP_NORM};
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        for (size_t i = 0; i < COUNT_OF(values) - (dtype == TL_F32 ? 2 : 0); i++) {
            const int64_t length = 2101 + 34 * (int64_t)i;
            tl_tensor *x = filled(dtype, SHAPE(1, 3, length), values[i]);
            for (size_t k = 0; k < COUNT_OF(kinds); k++) {
                tl_tensor *none = zeros(dtype, SHAPE(1, 3, kinds[k] >= LAYER_NORM ? length : 1));
                assert_everywhere(run, &((operation){kinds[k], x, 1e-5}), none, 0, 0);
            }
            /* Not even the largest number has an infinite mean. */
            for (kind k = MEAN; k <= POOL && fabs(values[i]) > 1; k += POOL) {
                assert_everywhere(run, &((operation){k, x, 0}), last_of(x), 1e-6, 0);
            }
            drop_kept();
        }
    }
}

TEST(sums, give_the_norm_of_gradients_of_any_size) {
    static const struct {
        tl_dtype dtype;
        double unit, max_norm, clipped_unit;
    } cases[] = {
        {TL_F64, 1e200, 5, 1},         {TL_F64, 1e-200, 5, 1e-200}, {TL_F64, 4e307, 5, 1},
        {TL_F64, 1e300, 5e-30, 1e-30}, {TL_F32, 1e37, 5e-9, 1e-9},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double unit = cases[i].unit, clipped = cases[i].clipped_unit, norm;
        double rtol = cases[i].dtype == TL_F32 ? 4e-7 : 1e-15;
        tl_tensor *g = tensor_of(cases[i].dtype, SHAPE(2), VALUES(3 * unit, 4 * unit));
        assert_ok(tl_clip_gradient_norm(ctx, &g, 1, cases[i].max_norm, &norm));
        assert_close(tensor_of(TL_F64, SCALAR, VALUES(norm)),
                     tensor_of(TL_F64, SCALAR, VALUES(5 * unit)), rtol, 0);
        assert_close(g, tensor_of(TL_F64, SHAPE(2), VALUES(3 * clipped, 4 * clipped)), rtol, 0);
    }
    tl_tensor *many = filled(TL_F64, SHAPE(1 << 22), 0.1);
    double norm;
    assert_ok(tl_clip_gradient_norm(ctx, &many, 1, 1000, &norm));
    cr_assert_float_eq(norm, 204.8, 204.8 * 2e-15);
}
