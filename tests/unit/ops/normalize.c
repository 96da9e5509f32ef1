/* Softmax and the normalisation layers, against plain loops in long double. */
#include "support/axes.h"

#include <math.h>

typedef enum { SOFTMAX, LOG_SOFTMAX, L2, LAYER, RMS, GROUP, BATCH } layer_kind;

typedef struct layer {
    layer_kind kind;
    const tl_tensor *x, *weight, *bias, *mean, *variance;
    int32_t argument; /* the axis, the count of axes or that of groups */
} layer;

static const double eps = 1e-5;

static tl_status run(tl_context *context, const void *user, tl_tensor **y) {
    const layer *l = user;
    switch (l->kind) {
    case SOFTMAX:
        return tl_softmax(context, l->x, l->argument, y);
    case LOG_SOFTMAX:
        return tl_log_softmax(context, l->x, l->argument, y);
    case L2:
        return tl_l2_normalize(context, l->x, l->argument, eps, y);
    case LAYER:
        return tl_layer_norm(context, l->x, l->weight, l->bias, (size_t)l->argument, eps, y);
    case RMS:
        return tl_rms_norm(context, l->x, l->weight, (size_t)l->argument, eps, y);
    case GROUP:
        return tl_group_norm(context, l->x, l->weight, l->bias, l->argument, eps, y);
    default:
        return tl_batch_norm(context, l->x, l->mean, l->variance, l->weight, l->bias, eps, y);
    }
}

static void normalize_row(layer_kind kind, double *x, int64_t n) {
    long double mean = 0, squares = 0, spread = 0, exponentials = 0;
    for (int64_t i = 0; i < n; i++) {
        mean += ((long double)x[i] - x[0]) / n;
        squares += (long double)x[i] * x[i];
        exponentials += kind <= LOG_SOFTMAX ? exp(x[i]) : 0;
    }
    const long double origin = x[0];
    for (int64_t i = 0; i < n; i++) {
        spread += (x[i] - origin - mean) * (x[i] - origin - mean) / n;
    }
    for (int64_t i = 0; i < n; i++) {
        x[i] = (double)(kind == SOFTMAX       ? exp(x[i]) / exponentials
                        : kind == LOG_SOFTMAX ? x[i] - log((double)exponentials)
                        : kind == L2          ? x[i] / fmaxl(sqrtl(squares), eps)
                        : kind == RMS         ? x[i] / sqrtl(squares / n + eps)
                                              : (x[i] - origin - mean) / sqrtl(spread + eps));
    }
}

static tl_tensor *expected_of(const layer *l) {
    int64_t count = tl_tensor_count(l->x);
    tl_tensor *expected = tensor_of(TL_F64, SHAPE_OF(l->x), values_of(l->x), (size_t)count);
    tl_tensor *rows = expected;
    size_t rank = tl_tensor_rank(l->x);
    const int64_t *shape = tl_tensor_shape(l->x);
    unsigned axes = l->kind <= L2    ? 1U << l->argument
                    : l->kind <= RMS ? ~0U << (rank - (size_t)l->argument)
                                     : 2;
    if (l->kind == GROUP) {
        rows = RESULT(tl_tensor_view, expected, SHAPE(shape[0] * l->argument, -1));
    }
    int64_t length = row_length(rows, axes);
    double *values = guarded_memory((size_t)length * sizeof *values);
    for (int64_t row = 0; l->kind != BATCH && row < count / length; row++) {
        for (int64_t i = 0; i < length; i++) {
            values[i] = element(rows, row_index(rows, axes, row, i));
        }
        normalize_row(l->kind, values, length);
        for (int64_t i = 0; i < length; i++) {
            set_element(rows, row_index(rows, axes, row, i), values[i]);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t at = l->kind >= GROUP ? i / row_length(l->x, ~3U) % shape[1] : i % length;
        double value = element(expected, i);
        if (l->kind == BATCH) {
            value = (value - element(l->mean, at)) / sqrt(element(l->variance, at) + eps);
        }
        value *= l->weight != NULL ? element(l->weight, at) : 1;
        set_element(expected, i, value + (l->bias != NULL ? element(l->bias, at) : 0));
    }
    return expected;
}

static layer random_layer(layer_kind kind, tl_tensor *x, int32_t argument, uint64_t seed) {
    layer l = {kind, x, .argument = argument};
    if (kind <= L2) {
        return l;
    }
    size_t rank = kind >= GROUP ? 1 : (size_t)argument;
    const int64_t *shape = tl_tensor_shape(x) + (kind >= GROUP ? 1 : tl_tensor_rank(x) - rank);
    tl_tensor *factors[4];
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        factors[i] =
            scrambled(random_tensor(tl_tensor_dtype(x), shape, rank, seed + i + 1), seed + i);
    }
    for (int64_t i = 0; i < tl_tensor_count(factors[3]); i++) {
        set_element(factors[3], i, element(factors[3], i) + 1.5);
    }
    l.weight = seed % 5 != 0 ? factors[0] : NULL;
    l.bias = seed % 4 != 0 && kind != RMS ? factors[1] : NULL;
    l.mean = factors[2];
    l.variance = factors[3];
    return l;
}

static void check(layer_kind kind, tl_tensor *x, int32_t argument, uint64_t seed) {
    layer l = random_layer(kind, x, argument, seed);
    tl_dtype dtype = tl_tensor_dtype(x);
    double rtol = tolerance_of(dtype);
    double atol = kind == SOFTMAX ? (dtype == TL_F16 ? 0x1p-25 : 0)
                                  : tolerance_of(dtype == TL_F64 ? TL_F64 : TL_F32);
    tl_tensor *expected = expected_of(&l), **plain = slot();
    assert_ok(run(ctx, &l, plain));
    assert_close(*plain, expected, rtol, atol);
    tl_tensor *layouts[] = {x, RESULT(tl_channels_last, x), scrambled(x, seed), column_major(x)};
    l.x = layouts[seed % COUNT_OF(layouts)];
    assert_everywhere(run, &l, expected, rtol, atol);
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        l.x = layouts[i];
        assert_ok(run(ctx, &l, &layouts[i]));
        assert_same_bits(layouts[i], *plain);
    }
    drop_kept();
}

TEST(normalize, matches_the_reference_around_every_vector_and_block_edge) {
    static const int64_t lengths[] = {1,  2,  3,  4,  5,   7,   8,    9,    15,   16,
                                      17, 31, 32, 33, 255, 257, 1023, 1024, 1025, 4099};
    uint64_t seed = 0;
    for (layer_kind kind = SOFTMAX; kind <= BATCH; kind++, seed++) {
        for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++, seed += 1 + i % 2) {
            tl_dtype dtype = i % 2 ? TL_F64 : TL_F32;
            int64_t rows = 1 + (int64_t)(seed % 7), length = lengths[i / 2];
            tl_tensor *x = kind >= GROUP && seed % 2
                               ? random_tensor(dtype, SHAPE(1, rows, length), seed)
                               : random_tensor(dtype, SHAPE(rows, length), seed);
            check(kind, x, 1, seed);
        }
    }
}

TEST(normalize, works_on_every_float_dtype_along_any_axes) {
    static const int32_t groups[] = {1, 2, 4, 12};
    uint64_t seed = 0;
    for (layer_kind kind = SOFTMAX; kind <= BATCH; kind++) {
        for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++, seed++) {
            for (int32_t i = 0; i < 4; i++, seed++) {
                int32_t argument = kind == GROUP ? groups[i] : kind <= L2 ? i : i + 1;
                check(kind, random_tensor(dtype, SHAPE(2, 12, 5, 9), seed), argument, seed);
            }
        }
    }
}

TEST(normalize, stays_accurate_when_the_mean_is_large) {
    static const layer_kind kinds[] = {LAYER, GROUP};
    for (uint64_t i = 0; i < 4; i++) {
        tl_tensor *x = random_tensor(i < 2 ? TL_F32 : TL_F64, SHAPE(2, 6, 301), i);
        for (int64_t j = 0; j < tl_tensor_count(x); j++) {
            set_element(x, j, element(x, j) + (i < 2 ? 1e6 : 1e14));
        }
        check(kinds[i % 2], x, 2, i);
    }
    tl_tensor *constant = zeros(TL_F32, SHAPE(2, 777));
    assert_ok(tl_fill(ctx, 123456.7, constant));
    assert_close(RESULT(tl_layer_norm, constant, NULL, NULL, 1, eps), zeros(TL_F32, SHAPE(2, 777)),
                 0, 0);
}

TEST(softmax, neither_overflows_nor_hides_a_masked_row) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(4, 3),
                             VALUES(1000, 1000, -INFINITY, -INFINITY, -INFINITY, -INFINITY, 1,
                                    INFINITY, 2, -1e30, -3e38, -2e30));
    tl_tensor *expected =
        tensor_of(TL_F64, SHAPE(4, 3), VALUES(0.5, 0.5, 0, NAN, NAN, NAN, NAN, NAN, NAN, 1, 0, 0));
    assert_everywhere(run, &((layer){SOFTMAX, x, .argument = -1}), expected, 0, 0);
    x = tensor_of(TL_F32, SHAPE(3), VALUES(1000, 0, -INFINITY));
    assert_values(RESULT(tl_log_softmax, x, 0), SHAPE(3), VALUES(0, -1000, -INFINITY));
    assert_values(RESULT(tl_softmax, tensor_of(TL_F32, SCALAR, VALUES(3)), -1), SCALAR, VALUES(1));
}

TEST(normalize, nan_in_any_lane_fills_its_row_and_no_other) {
    enum { N = 43 };
    for (layer_kind kind = SOFTMAX; kind <= GROUP; kind++) {
        tl_tensor *x = random_tensor(TL_F32, SHAPE(2 * N, N), kind);
        for (int64_t lane = 0; lane < N; lane++) {
            set_element(x, 2 * lane * N + lane, NAN);
        }
        layer l = {kind, x, .argument = 1};
        tl_tensor *expected = expected_of(&l);
        for (int64_t i = 0; i < tl_tensor_count(x); i++) {
            set_element(expected, i, i / N % 2 == 0 ? NAN : element(expected, i));
        }
        assert_everywhere(run, &l, expected, 1e-6, 1e-6);
    }
}

TEST(normalize, l2_divides_by_eps_where_the_norm_is_smaller) {
    tl_tensor *x = tensor_of(TL_F64, SHAPE(3, 2), VALUES(3, 4, 0, 0, 0.25, 0));
    assert_values(RESULT(tl_l2_normalize, x, 1, 0.5), SHAPE(3, 2), VALUES(0.6, 0.8, 0, 0, 0.5, 0));
}

TEST(normalize, accepts_empty_tensors_and_keeps_channels_last) {
    static const int64_t empty[][3] = {{0, 2, 3}, {2, 0, 3}, {2, 2, 0}};
    for (layer_kind kind = SOFTMAX; kind <= BATCH; kind++) {
        for (size_t i = 0; i < COUNT_OF(empty); i++) {
            layer l = random_layer(kind, zeros(TL_F16, empty[i], 3), 1, 1);
            tl_tensor **y = slot();
            assert_ok(run(ctx, &l, y));
            assert_same_bits(*y, l.x);
        }
        layer l =
            random_layer(kind, RESULT(tl_channels_last, zeros(TL_F32, SHAPE(2, 3, 4, 5))), 1, 1);
        tl_tensor **y = slot();
        assert_ok(run(ctx, &l, y));
        cr_assert_eq(tl_tensor_strides(*y)[1], 1);
    }
}

TEST(normalize, a_new_result_keeps_the_axis_order_of_a_transposed_input) {
    tl_tensor *x = RESULT(tl_tensor_transpose, zeros(TL_F32, SHAPE(2, 4, 3)), 1, 2);
    for (layer_kind kind = SOFTMAX; kind <= BATCH; kind++) {
        layer l = random_layer(kind, x, 1, 1);
        tl_tensor **y = slot();
        assert_ok(run(ctx, &l, y));
        cr_assert_arr_eq(tl_tensor_strides(*y), tl_tensor_strides(x), 3 * sizeof(int64_t));
    }
}

TEST(normalize, can_write_over_part_of_an_input) {
    tl_tensor *whole = random_tensor(TL_F32, SHAPE(4, 40), 1);
    tl_tensor *x = RESULT(tl_tensor_slice, whole, 0, 0, 3, 1);
    tl_tensor *y = RESULT(tl_tensor_slice, whole, 0, 1, 4, 1);
    tl_tensor *weight = RESULT(tl_tensor_select, whole, 0, 1);
    tl_tensor *expected = RESULT(tl_layer_norm, x, weight, NULL, 1, eps);
    assert_ok(tl_layer_norm(ctx, x, weight, NULL, 1, eps, &y));
    assert_same_bits(y, expected);
}

/* A row this large takes the path that writes the result before it reads the factors. */
TEST(normalize, can_write_over_its_weight_or_bias) {
    for (size_t i = 0; i < 3; i++) {
        tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(0x1p100, -0x1p101, 0x1p99));
        tl_tensor *factors[] = {random_tensor(TL_F32, SHAPE(3), 1),
                                random_tensor(TL_F32, SHAPE(3), 2)};
        tl_tensor *expected = i < 2 ? RESULT(tl_layer_norm, x, factors[0], factors[1], 1, eps)
                                    : RESULT(tl_rms_norm, x, factors[0], 1, eps);
        assert_ok(i < 2 ? tl_layer_norm(ctx, x, factors[0], factors[1], 1, eps, &factors[i])
                        : tl_rms_norm(ctx, x, factors[0], 1, eps, &factors[0]));
        assert_same_bits(factors[i % 2], expected);
    }
}

TEST(normalize, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 6)), *six = zeros(TL_F32, SHAPE(6)), *y = NULL;
    assert_status(tl_softmax(ctx, zeros(TL_I32, SHAPE(2)), 0, &y), TL_ERR_DTYPE, "i32");
    assert_status(tl_log_softmax(ctx, x, 2, &y), TL_ERR_SHAPE, "axis");
    assert_status(tl_l2_normalize(ctx, x, 1, -1, &y), TL_ERR_ARGUMENT, "eps");
    assert_status(tl_layer_norm(ctx, x, NULL, NULL, 1, NAN, &y), TL_ERR_ARGUMENT, "eps");
    assert_status(tl_layer_norm(ctx, x, NULL, NULL, 0, eps, &y), TL_ERR_SHAPE, "last 0 axes");
    assert_status(tl_rms_norm(ctx, x, NULL, 3, eps, &y), TL_ERR_SHAPE, "last 3 axes of [2, 6]");
    assert_status(tl_layer_norm(ctx, x, six, NULL, 2, eps, &y), TL_ERR_SHAPE, "weight");
    assert_status(tl_layer_norm(ctx, x, six, zeros(TL_F64, SHAPE(6)), 1, eps, &y), TL_ERR_DTYPE,
                  "bias");
    assert_status(tl_group_norm(ctx, x, NULL, NULL, 0, eps, &y), TL_ERR_ARGUMENT, "groups");
    assert_status(tl_group_norm(ctx, x, NULL, NULL, 4, eps, &y), TL_ERR_SHAPE, "6 channels");
    assert_status(tl_group_norm(ctx, six, NULL, NULL, 1, eps, &y), TL_ERR_SHAPE, "x");
    assert_status(tl_batch_norm(ctx, x, NULL, six, NULL, NULL, eps, &y), TL_ERR_ARGUMENT, "mean");
    assert_status(tl_batch_norm(ctx, x, six, x, NULL, NULL, eps, &y), TL_ERR_SHAPE, "variance");
    cr_assert_null(y);
}
