/* The elementwise operators, casts, reductions, matrix products and random operators. */
#include "support/onnx.h"

#include <float.h>
#include <math.h>

static long double softplus(long double x) {
    return x > 0 ? x + log1pl(expl(-x)) : log1pl(expl(x));
}

static long double mish(long double x) {
    return x * tanhl(softplus(x));
}

static long double softsign(long double x) {
    return x / (1 + fabsl(x));
}

static long double elu(long double x) {
    return x > 0 ? x : expm1l(x);
}

static long double negative_celu(long double x) {
    return x > 0 ? x : -2 * expm1l(x / -2);
}

static long double swish(long double x) {
    return x / (1 + expl(-2 * x));
}

/* Special values, neighbours of 1, every scale of the dtype, and many small numbers. */
static tl_tensor *arguments(tl_dtype dtype) {
    enum { COUNT = 1501 };
    const double specials[] = {
        0, 1, -1, INFINITY, -INFINITY, NAN, 89.2, -710.2, 6381956970095103 * 0x1p797};
    const int exponents = dtype == TL_F32 ? FLT_MAX_EXP : DBL_MAX_EXP;
    tl_tensor *x = random_tensor(dtype, SHAPE(COUNT), 1);
    uint64_t state = 1;
    for (int64_t i = 0; i < COUNT; i++) {
        const double unit = element(x, i);
        const int scale = (int)pick(&state, 2 * (uint64_t)exponents - 40) - exponents + 40;
        const double kinds[] = {unit, unit * 30, ldexp(unit, scale),
                                1 + ldexp(unit, -(int)(i % 23))};
        set_element(x, i, i < (int64_t)COUNT_OF(specials) ? specials[i] : kinds[i % 4]);
    }
    return x;
}

TEST(functions, are_within_a_few_ulp_of_the_c_library) {
    static const struct {
        const char *text;
        long double (*exact)(long double);
    } functions[] = {{"Tan(x)", tanl},
                     {"Asin(x)", asinl},
                     {"Acos(x)", acosl},
                     {"Atan(x)", atanl},
                     {"Sinh(x)", sinhl},
                     {"Cosh(x)", coshl},
                     {"Asinh(x)", asinhl},
                     {"Acosh(x)", acoshl},
                     {"Atanh(x)", atanhl},
                     {"Softplus(x)", softplus},
                     {"Softsign(x)", softsign},
                     {"Mish(x)", mish},
                     {"Elu(x)", elu},
                     {"Celu<alpha=-2.0>(x)", negative_celu},
                     {"Swish<alpha=2.0>(x)", swish}};
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        const double epsilon = dtype == TL_F32 ? FLT_EPSILON : DBL_EPSILON;
        const double least = dtype == TL_F32 ? FLT_MIN : DBL_MIN;
        for (size_t f = 0; f < COUNT_OF(functions); f++) {
            tl_tensor *x = arguments(dtype), *expected = zeros_like(x);
            for (int64_t i = 0; i < tl_tensor_count(x); i++) {
                set_element(expected, i, (double)functions[f].exact(element(x, i)));
            }
            assert_gives_everywhere(expected, 3 * epsilon, least, functions[f].text, x);
            drop_kept();
        }
    }
}

TEST(functions, piecewise_activations_follow_their_attributes) {
    const tl_tensor *x = TENSOR("[-4.0, -1, 0, 1, 4]");
    assert_gives("[0.0, 0.25, 0.5, 0.75, 1]", "HardSigmoid<alpha=0.25>(x)", x);
    assert_gives("[0.0, 0, 0, 0, 4]", "ThresholdedRelu(x)", x);
    assert_gives("[-2.0, 0, 0, 0, 2]", "Shrink<lambd=1.5, bias=2.0>(x)", x);
    assert_gives("i8[3]{-3, 0, 3}", "Shrink<bias=1.0>(x)", TENSOR("i8[3]{-4, 0, 4}"));
    assert_gives("[-2.0, -0.5, 0, 1, 4]", "LeakyRelu<alpha=0.5>(x)", x);
    assert_gives_close(TENSOR("[-1.1113307, 2.101402]"), 1e-6, 0, "Selu(x)", TENSOR("[-1.0, 2]"));
    assert_gives_close(TENSOR("[0.8413447]"), 1e-6, 0, "Gelu(x)", TENSOR("[1.0]"));
    assert_gives_close(TENSOR("[0.841192]"), 1e-6, 0, "Gelu<approximate=\"tanh\">(x)",
                       TENSOR("[1.0]"));
    assert_gives("f16[2, 2]{-2, 2, -9, -8}", "PRelu(x, f16[2, 1]{2, 1})",
                 TENSOR("f16[2, 2]{-1, 2, -9, -8}"));
    assert_gives("[-6, 2]", "PRelu(x, 3)", TENSOR("[-2, 2]"));
    assert_run_fails(TL_ERR_SHAPE, "slope", "PRelu(x, f32[2, 5]{1})", x);
    assert_run_fails(TL_ERR_DTYPE, "i64", "Tan(x)", TENSOR("[1]"));
}

TEST(elementwise, integers_have_bits_and_two_remainders) {
    const tl_tensor *x = TENSOR("i16[4]{-7, 7, 12, -1}"),
                    *bytes = TENSOR("u8[4]{1, 129, 255, 255}");
    assert_gives("i16[4]{6, -8, -13, 0}", "BitwiseNot(x)", x);
    assert_gives("i16[4]{1, 5, 4, 5}", "BitwiseAnd(x, i16[]{5})", x);
    assert_gives("i16[4]{-3, 7, 13, -1}", "BitwiseOr(x, i16[]{5})", x);
    assert_gives("i16[4]{-4, 2, 9, -6}", "BitwiseXor(x, i16[]{5})", x);
    assert_gives("u8[4]{8, 2, 0, 0}", "BitShift<direction=\"LEFT\">(x, u8[4]{3, 1, 8, 32})", bytes);
    assert_gives("u8[4]{1, 64, 1, 0}", "BitShift<direction=\"RIGHT\">(x, u8[4]{0, 1, 7, 33})",
                 bytes);
    assert_gives("i16[4]{2, 1, 0, 2}", "Mod(x, i16[]{3})", x);
    assert_gives("i16[4]{-1, 1, 0, -1}", "Mod<fmod=1>(x, i16[]{3})", x);
    assert_gives("[-1.5, 1.5]", "Mod<fmod=1>(x, -2.0)", TENSOR("[-5.5, 5.5]"));
    assert_gives("i16[4]{-3, 3, 6, 0}", "Div(x, i16[]{2})", x);
    assert_gives("[-1, 0, 0]", "Erf(x)", TENSOR("[-9, 0, 1]"));
    assert_run_fails(TL_ERR_ARGUMENT, "division by zero", "Mod<fmod=1>(x, i16[]{0})", x);
}

TEST(elementwise, pow_keeps_the_dtype_of_its_base) {
    assert_gives("[4.0, 9]", "Pow(x, 2)", TENSOR("[-2.0, 3]"));
    assert_gives("[-8.0, 27]", "Pow(x, 3.0)", TENSOR("[-2.0, 3]"));
    assert_gives("f32[1, 1]{4}", "Pow(x, f32[1, 1]{2})", TENSOR("[2.0]"));
    assert_gives("f16[2]{16, 81}", "Pow(x, 4)", TENSOR("f16[2]{-2, 3}"));
    assert_gives("[-1.0, 1]", "Pow(x, [16777217, 16777218])", TENSOR("-1.0"));
    assert_gives("i32[2]{3, 3}", "Pow(x, 0.5)", TENSOR("i32[2]{9, 15}"));
    assert_gives("[450283905890997363]", "Pow(x, u8[]{37})", TENSOR("[3]"));
}

TEST(elementwise, any_number_of_inputs_broadcast_together) {
    const tl_tensor *x = TENSOR("[1.0, 8]");
    assert_gives("[1.0, 8]", "Max(x)", x);
    assert_gives("[1.0, 3]", "Min(x, 3.0)", x);
    assert_gives("f32[2, 2]{3, 8, 5, 8}", "Max(x, 3.0, f32[2, 1]{0, 5})", x);
    assert_gives("[2.0, 5.5]", "Mean(x, 3.0)", x);
    assert_gives("f16[1]{2050}", "Sum(x, f16[]{1}, f16[]{1})", TENSOR("f16[1]{2048}"));
    assert_run_fails(TL_ERR_DTYPE, "i64", "Sum(x, x, 1)", x);
}

TEST(elementwise, overwrites_only_an_input_with_the_shape_of_the_result) {
    const tl_tensor *row = TENSOR("[1.0, 2]"), *column = TENSOR("f32[2, 1]{10, 20}");
    assert_gives("f32[2, 2]{9, 8, 19, 18}", "Sub(Neg(a), Neg(b))", row, column);
    assert_gives("f32[2, 2]{10, 19, 20, 39}", "Sub(Neg(a), Neg(Add(Mul(a, b), 1.0)))", row, column);
    assert_gives("[0.0, -2]", "n = Neg(a); Where(Less(n, -1.0), n, 0.0)", row);
    assert_gives("[0.0, 2]", "n = Neg(a); Add(Mul(n, n), n)", row);
}

TEST(elementwise, clips_tests_and_casts) {
    const tl_tensor *x = TENSOR("f32[5]{-inf, -1.5, 2.5, inf, nan}");
    assert_gives("f32[5]{-1, -1, 2, 2, nan}", "opset 7; Clip<min=-1.0, max=2.0>(x)", x);
    assert_gives("f32[5]{-inf, -1.5, 2, 2, nan}", "Clip(x, , [2.0])", x);
    assert_gives("[3, 3]", "Clip(Clip(x), 5, 3)", TENSOR("[0, 9]"));
    assert_run_fails(TL_ERR_SHAPE, "min", "Clip(x, [1.0, 2])", x);
    assert_gives("f32[5]{-1, -1, 1, 1, nan}", "Sign(x)", x);
    assert_gives("[-1, 0, 1]", "Sign(x)", TENSOR("[-7, 0, 7]"));
    assert_gives("bool[5]{1, 0, 0, 1, 0}", "IsInf(x)", x);
    assert_gives("bool[5]{1, 0, 0, 0, 0}", "IsInf<detect_positive=0>(x)", x);
    assert_gives("bool[5]{1, 1, 1, 1, 0}", "Not(IsNaN(x))", x);
    assert_gives("i32[2]{-1, 2}", "Cast<to=6>(Cast<to=1>(x))", TENSOR("[-1.5, 2.5]"));
    assert_gives("bool[2]{0, 1}", "CastLike(x, bool[]{0})", TENSOR("[0, 256]"));
    assert_gives("i32[1]{1065353216}", "opset 26; BitCast<to=6>(x)", TENSOR("[1.0]"));
    assert_run_fails(TL_ERR_DTYPE, "width", "opset 26; BitCast<to=7>(x)", x);
}

TEST(reductions, take_their_axes_as_the_opset_says) {
    const tl_tensor *x = TENSOR("f32[2, 2]{3, -4, 6, 8}");
    assert_gives("f32[2, 1]{-1, 14}", "opset 11; ReduceSum<axes=[-1]>(x)", x);
    assert_gives("[9.0, 4]", "opset 13; ReduceSum<keepdims=0>(x, [0])", x);
    assert_gives("f32[1, 1]{3.25}", "ReduceMean(x, i64[0]{})", x);
    assert_gives("f32[2, 2]{9, 16, 36, 64}", "ReduceSumSquare<noop_with_empty_axes=1>(x)", x);
    assert_gives("f32[2, 1]{5, 10}", "opset 17; ReduceL2<axes=[1]>(x)", x);
    assert_gives_close(TENSOR("2.5649494"), 1e-6, 0, "ReduceLogSum<keepdims=0>(x)", x);
    assert_run_fails(TL_ERR_SHAPE, "twice", "ReduceMax(x, [1, -1])", x);
}

TEST(reductions, keep_the_dtype_and_have_a_value_when_empty) {
    const tl_tensor *x = TENSOR("i32[3]{-3, -4, 0}");
    assert_gives("i32[1]{-2}", "ReduceMean(x)", x);
    assert_gives("i32[1]{7}", "ReduceL1(x)", x);
    assert_gives("i32[1]{5}", "ReduceL2(x)", x);
    assert_gives("f32[2, 1]{-inf}", "ReduceMax(x, [1])", TENSOR("f32[2, 0]{}"));
    assert_gives("i8[1]{-128}", "ReduceMax(x)", TENSOR("i8[0]{}"));
    assert_gives("u8[1]{255}", "ReduceMin(x)", TENSOR("u8[0]{}"));
    assert_gives("bool[1]{1}", "ReduceMin(x)", TENSOR("bool[0]{}"));
    assert_gives("[1]", "ReduceProd(x)", TENSOR("i64[0]{}"));
}

TEST(reductions, cumulate_in_either_direction) {
    const tl_tensor *x = TENSOR("i32[2, 3]{1, 2, 3, 4, 5, 6}");
    assert_gives("i32[2, 3]{1, 2, 3, 5, 7, 9}", "CumSum(x, 0)", x);
    assert_gives("i32[2, 3]{5, 3, 0, 11, 6, 0}", "CumSum<exclusive=1, reverse=1>(x, -1)", x);
    assert_gives("i32[2, 3]{1, 1, 2, 1, 4, 20}", "opset 26; CumProd<exclusive=1>(x, 1)", x);
    assert_gives("[3.0, 6, 3]", "opset 26; CumProd<reverse=1>(x, 0)", TENSOR("[0.5, 2, 3]"));
}

TEST(reductions, break_ties_by_position) {
    const tl_tensor *x = TENSOR("f32[1, 2, 3]{5, 1, 5, 7, 7, 0}");
    assert_gives("i64[1, 2, 1]{0, 0}", "ArgMax<axis=2>(x)", x);
    assert_gives("i64[1, 2]{2, 1}", "ArgMax<axis=-1, keepdims=0, select_last_index=1>(x)", x);
    assert_gives("f32[1, 2, 3]{1, 0, 0, 1, 0, 0}", "Hardmax(x)", x);
    assert_gives("f32[1, 2, 3]{0, 0, 0, 1, 0, 0}", "opset 11; Hardmax(x)", x);
    assert_gives("f32[2, 0]{}", "Hardmax(x)", TENSOR("f32[2, 0]{}"));
    assert_gives("f32[1, 2, 1]{5, 7}", "opset 9; v, i = TopK<k=1>(x)", x);
    assert_gives("i64[1, 2, 2]{1, 0, 2, 0}", "v, i = TopK<largest=0>(x, [2]); output i", x);
    assert_run_fails(TL_ERR_SHAPE, "axis", "ArgMin<axis=4294967296>(x)", x);
}

TEST(matrices, multiply_and_have_determinants) {
    const tl_tensor *a = TENSOR("f32[2, 2]{1, 2, 3, 4}"), *b = TENSOR("i32[2, 2]{1, 2, 3, 4}");
    assert_gives("f32[2, 2]{7, 10, 15, 22}", "MatMul(x, x)", a);
    assert_gives("f32[2, 2]{21, 30, 29, 42}", "Gemm<transA=1, alpha=2.0, beta=0.5>(x, x, [2.0, 4])",
                 a);
    assert_gives("i32[2, 2]{6, 12, 12, 26}", "Gemm<transB=1>(x, x, i32[]{1})", b);
    assert_gives("i32[2, 2]{17, 23, 33, 47}", "Gemm<alpha=2.0, beta=3.0>(x, x, i32[]{1})", b);
    assert_run_fails(TL_ERR_SHAPE, "A", "Gemm(x, x)", TENSOR("[1.0]"));
    assert_gives_everywhere(
        TENSOR("[-3.0, 0]"), 1e-6, 0, "Det(x)",
        TENSOR("f32[2, 3, 3]{1, 2, 3, 4, 5, 6, 7, 8, 10, 0, 1, 2, 0, 3, 4, 0, 5, 7}"));
    assert_gives("f32[2]{1}", "Det(x)", TENSOR("f32[2, 0, 0]{}"));
    assert_run_fails(TL_ERR_SHAPE, "square", "Det(x)", TENSOR("f32[2, 3]{1}"));
}

TEST(random_operators, draw_from_the_generator_of_the_context) {
    tl_tensor *normal = zeros(TL_F32, SHAPE(2, 9)), *uniform = zeros(TL_F64, SHAPE(2, 9));
    assert_ok(tl_context_seed(ctx, 5, 0));
    assert_ok(tl_random_normal(ctx, 1, 2, normal));
    assert_ok(tl_random_uniform(ctx, -3, 1, uniform));
    assert_ok(tl_context_seed(ctx, 5, 0));
    assert_same_bits(RUN("RandomNormal<shape=[2, 9], mean=1.0, scale=2.0>()"), normal);
    assert_same_bits(RUN("RandomUniformLike<dtype=11, low=-3.0>(x)", normal), uniform);
    assert_gives("bool[2]{0, 1}", "Bernoulli<dtype=9>(x)", TENSOR("[0.0, 1]"));
    assert_gives("i32[2, 3]{1, 1, 1, 0, 0, 0}", "Multinomial<sample_size=3>(x)",
                 TENSOR("f32[2, 2]{-inf, 0, 0, -inf}"));
}

TEST(random_operators, with_a_seed_give_a_series_that_only_the_seed_decides) {
    const tl_tensor *x = TENSOR("f32[1, 64]{0.5}");
    const char *nodes[][2] = {{"RandomNormalLike<seed=", ".0>(x)"},
                              {"Bernoulli<seed=", ".0>(x)"},
                              {"Multinomial<sample_size=64, seed=", ".0>(x)"},
                              {"Dropout<seed=", ">(x, , bool[]{1})"}};
    for (size_t i = 0; i < COUNT_OF(nodes); i++) {
        const tl_model *model = MODEL(formatted("%s1%s", nodes[i][0], nodes[i][1]), x);
        assert_ok(tl_context_seed(ctx, 1, 0));
        const tl_tensor *first = RUN_MODEL(model, x)[0], *second = RUN_MODEL(model, x)[0];
        assert_gives("bool[1, 1]{0}", "ReduceMin(Equal(a, b))", first, second);
        assert_ok(tl_context_seed(ctx, 2, 3));
        assert_same_bits(RUN_MODEL(model, x)[0], first);
        assert_same_bits(RUN_MODEL(model, x)[0], second);
        assert_ok(tl_context_seed(ctx, 1, 0));
        const tl_tensor *other = RUN(formatted("%s2%s", nodes[i][0], nodes[i][1]), x);
        assert_gives("bool[1, 1]{0}", "ReduceMin(Equal(a, b))", first, other);
    }
}

TEST(random_operators, multinomial_follows_each_row_and_scans_it_once) {
    assert_ok(tl_context_seed(ctx, 1, 0));
    assert_gives_close(TENSOR("f32[2, 1]{1.5, 0.5}"), 0, 0.05,
                       "ReduceMean(Cast<to=1>(Multinomial<sample_size=9999>(Log(x))), [1])",
                       TENSOR("f32[2, 4]{1, 0, 3, 0, 5, 5, 0, 0}"));
    /* A scan for each sample would take minutes. */
    assert_gives_close(TENSOR("f32[1, 1]{250000}"), 0.01, 0,
                       "ReduceMean(Cast<to=1>(Multinomial<sample_size=200000>(x)))",
                       zeros(TL_F32, SHAPE(1, 500000)));
    assert_gives("i32[0, 2]{}", "Multinomial<sample_size=2>(x)", TENSOR("f32[0, 3]{}"));
    assert_run_fails(TL_ERR_ARGUMENT, "NaN", "Multinomial(x)", TENSOR("f32[1, 2]{0, nan}"));
    assert_run_fails(TL_ERR_ARGUMENT, "infinity", "Multinomial(x)", TENSOR("f32[1, 2]{-inf}"));
    assert_run_fails(TL_ERR_SHAPE, "class", "Multinomial(x)", TENSOR("f32[1, 0]{}"));
}

TEST(random_operators, dropout_drops_only_in_training) {
    const tl_tensor *x = TENSOR("[1.0, 2, 3, 4, 5, 6]");
    assert_gives("f32[6]{1}", "opset 7; y, mask = Dropout<ratio=0.5>(x); output mask", x);
    assert_gives("bool[6]{1}", "y, mask = Dropout(x, 0.0, bool[]{1}); output mask", x);
    assert_gives_close(x, 0, 0, "Dropout(x, 0.5, bool[]{0})", x);
    /* NumPy's RandomState(0) begins 0.549, 0.715, 0.603, 0.545, 0.424, 0.646. */
    assert_ok(tl_context_seed(ctx, 1, 0));
    assert_same_bits(RUN("Dropout<seed=0>(x, , bool[]{1})", x), TENSOR("[2.0, 4, 6, 8, 0, 12]"));
    const tl_tensor *mean = RUN("ReduceMean(Dropout(x, 0.75, bool[]{1}))", TENSOR("f32[10000]{1}"));
    cr_assert_lt(fabs(element(mean, 0) - 1), 0.1);
    assert_run_fails(TL_ERR_ARGUMENT, "ratio", "Dropout(x, 1.0, bool[]{1})", x);
}
