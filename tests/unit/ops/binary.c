/* tl_binary against its definition. */
#include "support/support.h"

#include <float.h>
#include <math.h>

typedef struct binary_case {
    tl_binary_op op;
    const tl_tensor *a, *b;
} binary_case;

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const binary_case *c = user;
    return tl_binary(context, c->op, c->a, c->b, result);
}

static double python_remainder(double a, double b) {
    double left = fmod(a, b);
    return left != 0 && (left < 0) != (b < 0) ? left + b : left;
}

static double integer_power(int64_t a, int64_t b, tl_dtype dtype) {
    if (b < 0) {
        return a == 1 || a == -1 ? pow((double)a, (double)b) : 0;
    }
    uint64_t power = 1;
    for (int64_t i = 0; i < b; i++) {
        power *= (uint64_t)a;
    }
    return dtype == TL_I64 ? (double)(int64_t)power : (double)(uint32_t)power;
}

static double exact_binary(tl_binary_op op, double a, double b, tl_dtype dtype) {
    switch (op) {
    case TL_BINARY_ADD:
        return a + b;
    case TL_BINARY_SUBTRACT:
        return a - b;
    case TL_BINARY_MULTIPLY:
        return a * b;
    case TL_BINARY_DIVIDE:
        return a / b;
    case TL_BINARY_FLOOR_DIVIDE:
        return b == 0 ? a / b : rint((a - fmod(a, b)) / b) - (fmod(a, b) != python_remainder(a, b));
    case TL_BINARY_REMAINDER:
        return python_remainder(a, b);
    case TL_BINARY_POWER:
        return dtype <= TL_BF16 ? pow(a, b) : integer_power((int64_t)a, (int64_t)b, dtype);
    case TL_BINARY_MIN:
        return isunordered(a, b) ? NAN : fmin(a, b);
    case TL_BINARY_MAX:
        return isunordered(a, b) ? NAN : fmax(a, b);
    default: {
        bool truths[] = {a == b,           a != b,           (a < b),
                         a <= b,           (a > b),          a >= b,
                         a != 0 && b != 0, a != 0 || b != 0, (a != 0) != (b != 0)};
        return truths[op - TL_BINARY_EQUAL];
    }
    }
}

static void check(tl_binary_op op, const tl_tensor *a, const tl_tensor *b, const int64_t *shape,
                  size_t rank) {
    tl_dtype dtype = op >= TL_BINARY_EQUAL ? TL_BOOL : tl_tensor_dtype(a);
    bool through_f64 = dtype <= TL_BF16 || (dtype == TL_I64 && op == TL_BINARY_POWER);
    tl_tensor *expected = zeros(through_f64 ? TL_F64 : dtype, shape, rank);
    tl_tensor *left = RESULT(tl_tensor_broadcast, a, shape, rank);
    tl_tensor *right = RESULT(tl_tensor_broadcast, b, shape, rank);
    for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
        double exact = exact_binary(op, element(left, i), element(right, i), tl_tensor_dtype(a));
        exact = dtype == TL_F16 && fabs(exact) >= 65520 ? exact * INFINITY : exact;
        set_element(expected, i, dtype == TL_F32 ? (float)exact : exact);
    }
    /* f32 and f64 are correctly rounded, but for these two. */
    double ulps = op == TL_BINARY_POWER || op == TL_BINARY_FLOOR_DIVIDE;
    double rtol[TL_BOOL + 1] = {0, ulps * FLT_EPSILON, ulps * DBL_EPSILON, 4.9e-4, 3.91e-3};
    double atol[TL_BOOL + 1] = {0, ulps * FLT_TRUE_MIN, ulps * DBL_TRUE_MIN, 3e-8};
    assert_everywhere(compute, (&(binary_case){op, a, b}), expected, rtol[dtype], atol[dtype]);
    tl_tensor *unsplit = RESULT(tl_binary, op, a, b);
    cr_assert_eq(tl_tensor_dtype(unsplit), dtype);
    assert_close(unsplit, expected, rtol[dtype], atol[dtype]);
}

TEST(binary, matches_its_definition_in_every_dtype) {
    for (tl_binary_op op = TL_BINARY_ADD; op <= TL_BINARY_XOR; op++) {
        for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
            tl_tensor *a = random_tensor(dtype, SHAPE(3, 2, 37), op);
            tl_tensor *b = random_tensor(dtype, SHAPE(2, 37), 100 + op);
            for (int64_t i = 0; i < tl_tensor_count(b); i++) {
                set_element(b, i, i % 5 == 0 ? element(a, i) : element(b, i));
                set_element(b, i, element(b, i) + (element(b, i) == 0 && op < TL_BINARY_POWER));
            }
            if (dtype == TL_BOOL && op < TL_BINARY_MIN) {
                assert_status(tl_binary(ctx, op, a, b, slot()), TL_ERR_DTYPE, "bool");
            } else {
                check(op, a, b, SHAPE(3, 2, 37));
                check(op, scrambled(a, op), scrambled(b, dtype), SHAPE(3, 2, 37));
            }
        }
        drop_kept();
    }
}

TEST(binary, handles_every_length_around_vectors_and_buffers) {
    static const int64_t lengths[] = {0, 1, 3, 4, 5, 7, 8, 9, 31, 32, 33, 65, 511, 513, 1031};
    static const tl_dtype dtypes[] = {TL_F32, TL_F64, TL_BF16, TL_I32, TL_I64, TL_U8};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
            tl_tensor *a = random_tensor(dtypes[d], &lengths[i], 1, 1);
            tl_tensor *b = random_tensor(dtypes[d], &lengths[i], 1, 2);
            check(TL_BINARY_SUBTRACT, a, b, &lengths[i], 1);
            check(TL_BINARY_GREATER, a, b, &lengths[i], 1);
            check(TL_BINARY_MULTIPLY, random_tensor(dtypes[d], SCALAR, 3), b, &lengths[i], 1);
        }
        check(TL_BINARY_XOR, random_tensor(TL_BOOL, &lengths[i], 1, 1),
              random_tensor(TL_BOOL, &lengths[i], 1, 2), &lengths[i], 1);
        drop_kept();
    }
}

TEST(binary, is_right_for_every_pair_of_special_values) {
    static const double values[] = {0,         -0.0, 1,   -1,    2,      -2,      3,     -3,
                                    0.5,       -.5,  0.1, 1e-40, -1e-40, 3e38,    -3e38, INFINITY,
                                    -INFINITY, NAN,  7.5, 1e10,  -1e10,  16777215};
    const int64_t n = COUNT_OF(values);
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *a = tensor_of(dtype, SHAPE(n, 1), values, COUNT_OF(values));
        tl_tensor *b = tensor_of(dtype, SHAPE(n), values, COUNT_OF(values));
        for (tl_binary_op op = TL_BINARY_ADD; op <= TL_BINARY_XOR; op++) {
            check(op, a, b, SHAPE(n, n));
        }
        tl_tensor *powers = RESULT(tl_binary, TL_BINARY_POWER, a, b);
        for (int64_t i = 0; i < n * n; i++) {
            double exact = pow(element(a, i / n), element(b, i % n));
            cr_assert(isnan(exact) || !signbit(exact) == !signbit(element(powers, i)));
        }
    }
}

TEST(binary, a_power_that_the_dtype_holds_is_exact) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *a = zeros(dtype, SHAPE(3000)), *b = zeros(dtype, SHAPE(3000));
        tl_tensor *expected = zeros(dtype, SHAPE(3000));
        int64_t count = 0;
        for (int base = -150; base <= 150; base++) {
            double power = base, end = dtype == TL_F32 ? 0x1p24 : 0x1p53;
            for (int n = 1; n <= 9 && fabs(power) < end; n++, count++) {
                set_element(a, count, base);
                set_element(b, count, n);
                set_element(expected, count, power);
                power *= base;
            }
        }
        for (; count < 3000; count++) {
            set_element(a, count, (double)(count * count));
            set_element(b, count, 0.5);
            set_element(expected, count, (double)count);
        }
        assert_everywhere(compute, (&(binary_case){TL_BINARY_POWER, a, b}), expected, 0, 0);
    }
}

TEST(binary, squares_are_rounded_once) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *a = random_tensor(dtype, SHAPE(100), 1), *expected = zeros(dtype, SHAPE(100));
        for (int64_t i = 0; i < 100; i++) {
            set_element(expected, i, element(a, i) * element(a, i));
        }
        binary_case square = {TL_BINARY_POWER, a, tensor_of(dtype, SCALAR, VALUES(2))};
        assert_everywhere(compute, &square, expected, 0, 0);
    }
}

TEST(binary, a_remainder_is_exact_beside_whole_quotients) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *a = zeros(dtype, SHAPE(4000)), *b = random_tensor(dtype, SHAPE(4000), 1);
        uint64_t state = 1;
        for (int64_t i = 0; i < 4000; i++) {
            set_element(b, i, element(b, i) / 3);
            set_element(a, i, element(b, i) * (double)pick(&state, (uint64_t)2 << i % 56));
        }
        check(TL_BINARY_REMAINDER, a, b, SHAPE(4000));
    }
}

static tl_tensor *pair(tl_binary_op op, tl_dtype dtype, double a, double b) {
    return RESULT(tl_binary, op, tensor_of(dtype, SCALAR, &a, 1), tensor_of(dtype, SCALAR, &b, 1));
}

TEST(binary, gives_pytorch_s_answers) {
    assert_values(pair(TL_BINARY_POWER, TL_F32, -2, 2), SCALAR, VALUES(4));
    assert_values(pair(TL_BINARY_FLOOR_DIVIDE, TL_F64, 1, 0.1), SCALAR, VALUES(9));
    assert_values(pair(TL_BINARY_DIVIDE, TL_I32, -7, 2), SCALAR, VALUES(-3));
    assert_values(pair(TL_BINARY_FLOOR_DIVIDE, TL_I32, -7, 2), SCALAR, VALUES(-4));
    assert_values(pair(TL_BINARY_REMAINDER, TL_I32, -7, 2), SCALAR, VALUES(1));
    assert_values(pair(TL_BINARY_REMAINDER, TL_F32, 7, -2), SCALAR, VALUES(-1));
    assert_values(pair(TL_BINARY_ADD, TL_U8, 200, 100), SCALAR, VALUES(44));
    assert_values(pair(TL_BINARY_ADD, TL_I32, INT32_MAX, 1), SCALAR, VALUES(INT32_MIN));
    assert_values(pair(TL_BINARY_POWER, TL_I64, -1, -3), SCALAR, VALUES(-1));
}

TEST(binary, the_lowest_integer_over_minus_one_wraps) {
    for (tl_dtype dtype = TL_I8; dtype <= TL_I64; dtype++) {
        double lowest = -ldexp(1, 8 * (int)tl_dtype_size(dtype) - 1);
        assert_values(pair(TL_BINARY_DIVIDE, dtype, lowest, -1), SCALAR, &lowest, 1);
        assert_values(pair(TL_BINARY_FLOOR_DIVIDE, dtype, lowest, -1), SCALAR, &lowest, 1);
        assert_values(pair(TL_BINARY_REMAINDER, dtype, lowest, -1), SCALAR, VALUES(0));
    }
}

TEST(binary, i64_keeps_all_its_bits) {
    tl_tensor *a = RESULT(tl_tensor_full_int, TL_I64, SHAPE(5), INT64_MAX - 2);
    tl_tensor *one = RESULT(tl_tensor_full_int, TL_I64, SCALAR, 1);
    tl_tensor *next = RESULT(tl_binary, TL_BINARY_ADD, a, one);
    cr_assert_eq(*(int64_t *)element_address(next, 4), INT64_MAX - 1);
    assert_values(RESULT(tl_binary, TL_BINARY_LESS, a, next), SHAPE(5), VALUES(1, 1, 1, 1, 1));
    assert_same_bits(RESULT(tl_binary, TL_BINARY_MAX, a, next), next);
    assert_same_bits(RESULT(tl_binary, TL_BINARY_DIVIDE, a, one), a);
}

TEST(binary, any_byte_but_zero_is_true) {
    tl_tensor *a = tensor_of(TL_BOOL, SHAPE(3), VALUES(2, 128, 0));
    tl_tensor *b = tensor_of(TL_BOOL, SHAPE(3), VALUES(1, 1, 4));
    assert_values(RESULT(tl_binary, TL_BINARY_AND, a, b), SHAPE(3), VALUES(1, 1, 0));
    assert_values(RESULT(tl_binary, TL_BINARY_XOR, a, b), SHAPE(3), VALUES(0, 0, 1));
    assert_values(RESULT(tl_binary, TL_BINARY_EQUAL, a, b), SHAPE(3), VALUES(1, 1, 0));
}

TEST(binary, integer_division_by_zero_leaves_the_destination) {
    for (tl_dtype dtype = TL_I8; dtype <= TL_U8; dtype++) {
        tl_tensor *a = random_tensor(dtype, SHAPE(900), 1), *before = RESULT(tl_contiguous, a);
        tl_tensor *b = RESULT(tl_tensor_full, dtype, SHAPE(900), 3), **fresh = slot();
        set_element(b, 899, 0);
        for (tl_binary_op op = TL_BINARY_DIVIDE; op <= TL_BINARY_REMAINDER; op++) {
            assert_status(tl_binary(ctx, op, a, b, &a), TL_ERR_ARGUMENT, "division by zero");
            assert_status(tl_binary(ctx, op, a, b, fresh), TL_ERR_ARGUMENT, "division by zero");
            assert_ok(tl_binary(ctx, op, zeros(dtype, SHAPE(0, 1)), b, slot()));
        }
        assert_same_bits(a, before);
        cr_assert_null(*fresh);
    }
}

TEST(binary, a_destination_may_overlap_its_inputs) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(40, 40), 1);
    const tl_tensor *others[] = {x, RESULT(tl_tensor_transpose, x, 0, 1),
                                 RESULT(tl_tensor_select, x, 0, 0)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        tl_tensor *expected = RESULT(tl_binary, TL_BINARY_ADD, x, others[i]);
        assert_ok(tl_binary(ctx, TL_BINARY_ADD, x, others[i], &x));
        assert_same_bits(x, expected);
    }
}

TEST(binary, a_new_result_has_the_layout_of_the_full_operand) {
    tl_tensor *x = RESULT(tl_channels_last, random_tensor(TL_F32, SHAPE(2, 3, 4, 5), 1));
    tl_tensor *y = RESULT(tl_binary, TL_BINARY_ADD, zeros(TL_F32, SHAPE(1, 3, 1, 1)), x);
    cr_assert_arr_eq(tl_tensor_strides(y), tl_tensor_strides(x), 4 * sizeof(int64_t));
}

/* The expected values are PyTorch's. Each differs where the scalar is first rounded to f16. */
TEST(binary, half_precision_is_scaled_by_an_f32_scalar) {
    tl_tensor *x = tensor_of(TL_F16, SHAPE(2), VALUES(3, 7));
    tl_tensor *tenth = tensor_of(TL_F32, SCALAR, VALUES(0.1));
    tl_tensor *product = RESULT(tl_binary, TL_BINARY_MULTIPLY, x, tenth);
    cr_assert_eq(tl_tensor_dtype(product), TL_F16);
    assert_values(product, SHAPE(2), VALUES(0.300048828125, 0.7001953125));
    assert_values(RESULT(tl_binary, TL_BINARY_FLOOR_DIVIDE, x, tenth), SHAPE(2), VALUES(29, 69));
    assert_same_bits(RESULT(tl_binary, TL_BINARY_MULTIPLY, tenth, x), product);
    assert_status(tl_binary(ctx, TL_BINARY_MULTIPLY, x, zeros(TL_F32, SHAPE(2)), slot()),
                  TL_ERR_DTYPE, "f32");
}

TEST(binary, an_f32_scalar_keeps_its_value_on_either_side_of_half_precision) {
    static const struct {
        tl_binary_op op;
        bool scalar_is_first;
        double a, b, expected;
    } cases[] = {
        {TL_BINARY_DIVIDE, true, 1e5, 100, 1000},
        {TL_BINARY_FLOOR_DIVIDE, true, 1e5, 300, 333},
        {TL_BINARY_REMAINDER, true, 1e5, 300, 100},
        {TL_BINARY_SUBTRACT, true, 1e5, 60000, 40000},
        {TL_BINARY_ADD, false, -2048, 2049, 1},
        {TL_BINARY_POWER, false, -1, 2049, -1},
        {TL_BINARY_MIN, true, 1e5, 3, 3},
        {TL_BINARY_EQUAL, false, 0.0999755859375, 0.1, true},
        {TL_BINARY_GREATER, true, 0.1, 0.0999755859375, false},
        {TL_BINARY_GREATER, true, 1e-10, 0, true},
        {TL_BINARY_GREATER, false, INFINITY, 1e5, true},
        {TL_BINARY_AND, false, 1, 1e-10, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bool first = cases[i].scalar_is_first;
        tl_tensor *scalar = tensor_of(TL_F32, SCALAR, VALUES(first ? cases[i].a : cases[i].b));
        tl_tensor *x = tensor_of(TL_F16, SHAPE(1), VALUES(first ? cases[i].b : cases[i].a));
        tl_tensor *y = RESULT(tl_binary, cases[i].op, first ? scalar : x, first ? x : scalar);
        cr_assert_eq(tl_tensor_dtype(y), cases[i].op >= TL_BINARY_EQUAL ? TL_BOOL : TL_F16);
        assert_values(y, SHAPE(1), VALUES(cases[i].expected));
    }
}

TEST(binary, refuses_bad_arguments) {
    tl_tensor *a = zeros(TL_F32, SHAPE(2, 3)), *row = zeros(TL_F32, SHAPE(3));
    assert_status(tl_binary(ctx, 0, a, a, slot()), TL_ERR_ARGUMENT, "no operation 0");
    assert_status(tl_binary(ctx, TL_BINARY_XOR + 1, a, a, slot()), TL_ERR_ARGUMENT, "no operation");
    assert_status(tl_binary(ctx, TL_BINARY_ADD, a, NULL, slot()), TL_ERR_ARGUMENT,
                  "add: b is NULL");
    assert_status(tl_binary(ctx, TL_BINARY_ADD, a, zeros(TL_F64, SCALAR), slot()), TL_ERR_DTYPE,
                  "f64");
    assert_status(tl_binary(ctx, TL_BINARY_ADD, a, zeros(TL_F32, SHAPE(2)), slot()), TL_ERR_SHAPE,
                  "[2, 3]");
    assert_status(tl_binary(ctx, TL_BINARY_ADD, row, a, &row), TL_ERR_SHAPE, "[2, 3]");
    assert_status(tl_binary(ctx, TL_BINARY_LESS, a, a, &a), TL_ERR_DTYPE, "expected bool");
}
