/* tl_unary and tl_leaky_relu against their definitions. */
#include "support/exact.h"
#include "support/support.h"

#include <float.h>
#include <math.h>

typedef struct unary_case {
    tl_unary_op op;
    const tl_tensor *x;
} unary_case;

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const unary_case *c = user;
    return tl_unary(context, c->op, c->x, result);
}

static bool takes(tl_unary_op op, tl_dtype dtype) {
    bool on_integers = op <= TL_UNARY_ROUND || op == TL_UNARY_RELU || op == TL_UNARY_RELU6;
    return dtype <= TL_BF16 || op >= TL_UNARY_IS_NAN || (on_integers && dtype != TL_BOOL);
}

static void check(tl_unary_op op, const tl_tensor *x) {
    tl_dtype dtype = op >= TL_UNARY_IS_NAN ? TL_BOOL : tl_tensor_dtype(x);
    tl_tensor *expected =
        zeros(dtype <= TL_BF16 ? TL_F64 : dtype, tl_tensor_shape(x), tl_tensor_rank(x));
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        double exact = (double)exact_unary(op, element(x, i));
        set_element(expected, i, dtype == TL_F32 ? (float)exact : exact);
    }
    /* Ten ULP, or one rounding for 16-bit floats. The absolute tolerance is a subnormal ULP or
     * two. */
    static const double rtol[TL_BOOL + 1] = {0, 10 * FLT_EPSILON, 10 * DBL_EPSILON, 4.9e-4,
                                             3.91e-3};
    static const double atol[TL_BOOL + 1] = {0, 3e-45, 1e-323, 3e-8};
    assert_everywhere(compute, (&(unary_case){op, x}), expected, rtol[dtype], atol[dtype]);
    tl_tensor *unsplit = RESULT(tl_unary, op, x);
    cr_assert_eq(tl_tensor_dtype(unsplit), dtype);
    assert_close(unsplit, expected, rtol[dtype], atol[dtype]);
}

TEST(unary, matches_its_definition_in_every_dtype) {
    for (tl_unary_op op = TL_UNARY_NEGATE; op <= TL_UNARY_NOT; op++) {
        for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
            tl_tensor *x = random_tensor(dtype, SHAPE(3, 4, 19), op);
            if (takes(op, dtype)) {
                check(op, op % 2 == dtype % 2 ? x : scrambled(x, op));
            } else {
                assert_status(tl_unary(ctx, op, x, slot()), TL_ERR_DTYPE, tl_dtype_name(dtype));
            }
        }
        drop_kept();
    }
}

TEST(unary, handles_every_length_around_vectors_and_buffers) {
    static const int64_t lengths[] = {0,  1,  2,  3,  4,  5,   7,   8,   9,   15,
                                      16, 17, 63, 64, 65, 511, 512, 513, 1031};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        for (tl_dtype dtype = TL_F32; dtype <= TL_F16; dtype++) {
            tl_tensor *x = random_tensor(dtype, &lengths[i], 1, i);
            check(TL_UNARY_GELU, x);
            check(TL_UNARY_NEGATE, x);
            check(TL_UNARY_IS_NAN, x);
        }
        check(TL_UNARY_NOT, random_tensor(TL_BOOL, &lengths[i], 1, i));
        drop_kept();
    }
    check(TL_UNARY_EXP, random_tensor(TL_F32, SCALAR, 1));
    check(TL_UNARY_EXP, random_tensor(TL_F32, SHAPE(2, 0, 3), 1));
}

TEST(unary, is_right_at_the_special_values) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        bool wide = dtype == TL_F64;
        double least = wide ? DBL_TRUE_MIN : FLT_TRUE_MIN, normal = wide ? DBL_MIN : FLT_MIN;
        double sizes[] = {0,
                          least,
                          normal / 3,
                          normal,
                          1e-20,
                          0.5,
                          1,
                          1.5,
                          2.5,
                          1000,
                          1e7,
                          8388609,
                          1e19,
                          1e30,
                          NAN,
                          INFINITY,
                          wide ? DBL_MAX : FLT_MAX};
        tl_tensor *x = zeros(dtype, SHAPE(COUNT_OF(sizes), 2));
        for (int64_t i = 0; i < tl_tensor_count(x); i++) {
            set_element(x, i, i % 2 == 0 ? sizes[i / 2] : -sizes[i / 2]);
        }
        for (tl_unary_op op = TL_UNARY_NEGATE; op <= TL_UNARY_NOT; op++) {
            check(op, x);
            tl_tensor *y = RESULT(tl_unary, op, x);
            for (int64_t i = 0; i < 2; i++) {
                cr_assert_eq(!signbit(element(y, i)), !signbit(exact_unary(op, element(x, i))),
                             "operation %u gives zero %d the wrong sign", op, (int)i);
            }
        }
    }
}

static tl_tensor *applied(tl_unary_op op, tl_dtype dtype, const double *values, size_t count) {
    return RESULT(tl_unary, op, tensor_of(dtype, SHAPE((int64_t)count), values, count));
}

TEST(unary, saturates_where_exp_would_overflow) {
    assert_values(applied(TL_UNARY_TANH, TL_F32, VALUES(100, -100)), SHAPE(2), VALUES(1, -1));
    assert_values(applied(TL_UNARY_TANH, TL_F64, VALUES(100, -100)), SHAPE(2), VALUES(1, -1));
    assert_values(applied(TL_UNARY_SIGMOID, TL_F32, VALUES(-200, 200)), SHAPE(2), VALUES(0, 1));
    assert_values(applied(TL_UNARY_SOFTPLUS, TL_F32, VALUES(-200, 200)), SHAPE(2), VALUES(0, 200));
}

TEST(unary, is_exact_where_users_expect_it) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        assert_values(applied(TL_UNARY_EXP, dtype, VALUES(0)), SHAPE(1), VALUES(1));
        assert_values(applied(TL_UNARY_LOG, dtype, VALUES(1)), SHAPE(1), VALUES(0));
        assert_values(applied(TL_UNARY_COS, dtype, VALUES(0)), SHAPE(1), VALUES(1));
        assert_values(applied(TL_UNARY_SIGMOID, dtype, VALUES(0)), SHAPE(1), VALUES(0.5));
        assert_values(applied(TL_UNARY_GELU, dtype, VALUES(48)), SHAPE(1), VALUES(48));
    }
}

TEST(unary, keeps_nan_in_each_lane) {
    for (int64_t lane = 0; lane < 17; lane++) {
        for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
            tl_tensor *x = random_tensor(dtype, SHAPE(17), 1);
            set_element(x, lane, NAN);
            check(TL_UNARY_RELU, x);
            check(TL_UNARY_RELU6, x);
            check(TL_UNARY_HARD_SIGMOID, x);
        }
        drop_kept();
    }
}

TEST(unary, integers_wrap) {
    static const double lowest[] = {
        [TL_I8] = INT8_MIN, [TL_I16] = INT16_MIN, [TL_I32] = INT32_MIN, [TL_I64] = -0x1p63};
    for (tl_dtype dtype = TL_I8; dtype <= TL_I64; dtype++) {
        assert_values(applied(TL_UNARY_NEGATE, dtype, &lowest[dtype], 1), SHAPE(1), &lowest[dtype],
                      1);
        assert_values(applied(TL_UNARY_ABS, dtype, &lowest[dtype], 1), SHAPE(1), &lowest[dtype], 1);
    }
}

TEST(unary, stays_within_its_stated_ulp_on_every_table) {
    for (tl_isa isa = TL_ISA_PORTABLE; isa != TL_ISA_BEST; isa = next_isa(isa)) {
        tl_runtime *capped;
        tl_context *context;
        tl_runtime_options options = {.size = sizeof options, .max_isa = isa};
        assert_ok(tl_runtime_create(&options, NULL, &capped));
        assert_ok(tl_context_create(capped, NULL, NULL, &context));
        for (size_t i = 0; i < (size_t)2 * MATH_FUNCTION_COUNT; i++) {
            const math_function *function = &math_functions[i / 2];
            double error = sampled_error(context, function, i % 2 == 1 ? TL_F64 : TL_F32, 24);
            cr_assert(error > 0.4 && error <= function->limit[i % 2], "%s, f%d, %s: %g ULP",
                      function->name, 32 << i % 2, tl_runtime_kernels(capped), error);
        }
        tl_context_destroy(context);
        destroy_unleaked(capped);
    }
}

TEST(unary, writes_in_place_and_over_a_shifted_input) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(700), 1);
    tl_tensor *expected = RESULT(tl_unary, TL_UNARY_TANH, x);
    assert_ok(tl_unary(ctx, TL_UNARY_TANH, x, &x));
    assert_same_bits(x, expected);

    tl_tensor *front = RESULT(tl_tensor_slice, x, 0, 0, 699, 1);
    tl_tensor *back = RESULT(tl_tensor_slice, x, 0, 1, 700, 1);
    expected = RESULT(tl_unary, TL_UNARY_EXP, front);
    assert_ok(tl_unary(ctx, TL_UNARY_EXP, front, &back));
    assert_same_bits(back, expected);
}

TEST(unary, a_new_result_keeps_the_layout) {
    tl_tensor *x = RESULT(tl_channels_last, random_tensor(TL_F32, SHAPE(2, 3, 4, 5), 1));
    cr_assert_arr_eq(tl_tensor_strides(RESULT(tl_unary, TL_UNARY_RELU, x)), tl_tensor_strides(x),
                     4 * sizeof(int64_t));
}

static tl_status compute_leaky(tl_context *context, const void *x, tl_tensor **result) {
    return tl_leaky_relu(context, x, 0.25, result);
}

TEST(unary, leaky_relu_scales_what_is_not_positive) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        tl_tensor *x = tensor_of(dtype, SHAPE(9), VALUES(-8, -1, 0, 1, 8, NAN, -INFINITY, 3, -3));
        tl_tensor *expected =
            tensor_of(dtype, SHAPE(9), VALUES(-2, -0.25, 0, 1, 8, NAN, -INFINITY, 3, -0.75));
        assert_everywhere(compute_leaky, x, expected, 0, 0);
    }
    assert_status(tl_leaky_relu(ctx, zeros(TL_I32, SCALAR), 0.1, slot()), TL_ERR_DTYPE, "i32");
}

TEST(unary, refuses_bad_arguments) {
    tl_tensor *x = zeros(TL_F32, SHAPE(3)), *other = zeros(TL_F32, SHAPE(4));
    tl_tensor *frozen = RESULT(tl_tensor_read_only, x);
    assert_status(tl_unary(ctx, 0, x, slot()), TL_ERR_ARGUMENT, "unary: there is no operation 0");
    assert_status(tl_unary(ctx, TL_UNARY_NOT + 1, x, slot()), TL_ERR_ARGUMENT, "no operation");
    assert_status(tl_unary(ctx, TL_UNARY_EXP, NULL, slot()), TL_ERR_ARGUMENT, "exp: x is NULL");
    assert_status(tl_unary(ctx, TL_UNARY_EXP, x, NULL), TL_ERR_ARGUMENT, "result is NULL");
    assert_status(tl_unary(ctx, TL_UNARY_EXP, x, &other), TL_ERR_SHAPE, "[4]");
    assert_status(tl_unary(ctx, TL_UNARY_EXP, x, &frozen), TL_ERR_READ_ONLY, "read-only");
    assert_status(tl_unary(ctx, TL_UNARY_IS_NAN, x, &x), TL_ERR_DTYPE, "expected bool");
    cr_assert_eq(tl_unary(NULL, TL_UNARY_EXP, x, slot()), TL_ERR_ARGUMENT);
    assert_values(x, SHAPE(3), VALUES(0, 0, 0));
}
