/* Quantising and dequantising, the operators on bytes that have no weights, and weights of a few
 * bits. */
#include "support/onnx.h"

#include <math.h>

TEST(quantize, rounds_ties_to_even_before_the_zero_point_and_saturates) {
    tl_tensor *x = TENSOR("f32[9]{1, 3, 5, -1, -3, 1e30, -inf, 247, -263}");
    assert_gives("u8[9]{0, 2, 2, 0, 0, 255, 0, 124, 0}", "QuantizeLinear(x, 2.0)", x);
    assert_gives("i8[9]{3, 5, 5, 3, 1, 127, -128, 127, -128}", "QuantizeLinear(x, 2.0, i8[]{3})",
                 x);
    assert_gives("i16[9]{3, 5, 5, 3, 1, 32767, -32768, 127, -129}",
                 "QuantizeLinear(x, 2.0, i16[]{3})", x);
    assert_gives("i8[2]{-2, 127}", "QuantizeLinear<output_dtype=3>(x, 2.0)",
                 TENSOR("i32[2]{-5, 999}"));
    /* 2051 is a tie in f16, where it becomes 2052. */
    assert_gives("i16[1]{2052}", "QuantizeLinear<precision=10>(x, 1.0, i16[]{0})",
                 TENSOR("[2051.0]"));
    assert_load_fails(TL_ERR_UNSUPPORTED, "uint4", "QuantizeLinear<output_dtype=21>(x, 1.0)");
}

TEST(quantize, takes_a_scale_for_each_index_or_block_of_an_axis) {
    tl_tensor *x = TENSOR("f32[2, 3]{4, 8, 12, 16, 20, 24}");
    assert_gives("u8[2, 3]{3, 5, 7, 6, 7, 8}", "QuantizeLinear<axis=0>(x, [2.0, 4], u8[2]{1, 2})",
                 x);
    const char *blocks = "<block_size=2>(x, f32[2, 2]{1, 2, 4, 8}, i8[2, 2]{0, 1, 2, 3})";
    assert_gives("i8[2, 3]{4, 8, 7, 6, 7, 6}", formatted("QuantizeLinear%s", blocks), x);
    assert_gives_close(x, 0, 0, formatted("DequantizeLinear%s", blocks),
                       TENSOR("i8[2, 3]{4, 8, 7, 6, 7, 6}"));
    assert_gives("f16[2]{-50, 600}", "DequantizeLinear<axis=-1>(x, f16[2]{0.5, 2})",
                 TENSOR("i32[2]{-100, 300}"));
    assert_run_fails(TL_ERR_SHAPE, "the scale", "QuantizeLinear(x, [1.0, 2])", x);
    assert_run_fails(TL_ERR_SHAPE, "the scale", "QuantizeLinear<block_size=3>(x, f32[2, 2]{1})", x);
    assert_run_fails(TL_ERR_DTYPE, "zero point", "DequantizeLinear(x, 1.0, u8[]{1})",
                     TENSOR("i8[1]{1}"));
}

static double quantized(float x, float scale, double zero_point, double least) {
    return fmin(fmax(rintf(x / scale) + zero_point, least), least + UINT8_MAX);
}

TEST(quantize, has_the_bits_of_its_definition_everywhere) {
    enum { COUNT = 2501 };
    tl_tensor *x = random_tensor(TL_F32, SHAPE(COUNT), 1), *a = TENSOR("i8[2501]~2");
    tl_tensor *b = TENSOR("u8[2501]~3"), *reals = zeros_like(x), *fitted = zeros_like(b);
    tl_tensor *bytes = zeros_like(a), *sums = zeros_like(a), *products = zeros_like(b);
    set_element(x, 77, -1.5);
    set_element(x, COUNT - 1, 2.25);
    for (int64_t i = 0; i < COUNT; i++) {
        const float left = (float)(element(a, i) + 7) * 0.3F;
        const float right = (float)(element(b, i) - 99) * 0.7F;
        set_element(reals, i, left);
        set_element(bytes, i, quantized((float)element(x, i), 0.006F, -9, INT8_MIN));
        set_element(fitted, i, quantized((float)element(x, i), 3.75F / 255, 102, 0));
        set_element(sums, i, quantized(left + right, 0.6F, 5, INT8_MIN));
        set_element(products, i, quantized(left * right, 11, 130, 0));
    }
    assert_gives_everywhere(reals, 0, 0, "DequantizeLinear(a, 0.3, i8[]{-7})", a);
    assert_gives_everywhere(bytes, 0, 0, "QuantizeLinear(x, 0.006, i8[]{-9})", x);
    assert_gives_everywhere(fitted, 0, 0, "y, s, z = DynamicQuantizeLinear(x); output y", x);
    const char *inputs = "a, 0.3, i8[]{-7}, b, 0.7, u8[]{99}";
    assert_gives_everywhere(sums, 0, 0,
                            formatted("com.microsoft.QLinearAdd(%s, 0.6, i8[]{5})", inputs), a, b);
    assert_gives_everywhere(
        products, 0, 0, formatted("com.microsoft.QLinearMul(%s, 11.0, u8[]{130})", inputs), a, b);
}

TEST(quantize, a_dynamic_range_holds_zero) {
    tl_tensor **y = RUN_ALL("y, s, z = DynamicQuantizeLinear(x)", TENSOR("[-510.0, -100]"));
    assert_values(y[0], SHAPE(2), VALUES(0, 205));
    assert_values(y[1], SCALAR, VALUES(2));
    assert_values(y[2], SCALAR, VALUES(255));
    y = RUN_ALL("y, s, z = DynamicQuantizeLinear(x)", TENSOR("[0.0, 0]"));
    assert_values(y[0], SHAPE(2), VALUES(0, 0));
    assert_values(y[1], SCALAR, VALUES(1));
}

TEST(qlinear, operators_are_float_ones_between_conversions) {
    tl_tensor *x = TENSOR("u8[1, 2, 2]{6, 10, 10, 18}"); /* -2, 0, 0 and 4 */
    const char *in = "x, 0.5, u8[]{10}";
    assert_gives("u8[1, 2, 2]{12, 50, 50, 98}",
                 formatted("com.microsoft.QLinearSigmoid(%s, 0.01)", in), x);
    assert_gives("u8[1, 2, 2]{1, 3, 3, 19}",
                 formatted("com.microsoft.QLinearLeakyRelu<alpha=0.25>(%s, 0.25, u8[]{3})", in), x);
    assert_gives("u8[1, 2, 2]{12, 2, 88, 98}",
                 formatted("com.microsoft.QLinearSoftmax<opset=13, axis=1>(%s, 0.01, u8[]{0})", in),
                 x);
    assert_gives("u8[1, 2, 2]{0, 2, 2, 96}",
                 formatted("com.microsoft.QLinearSoftmax<opset=11, axis=1>(%s, 0.01, u8[]{0})", in),
                 x);
    assert_gives(
        "u8[1, 1, 2]{4, 7}",
        formatted("com.microsoft.QLinearGlobalAveragePool<channels_last=1>(%s, 1.0, u8[]{5})", in),
        x);
    assert_gives(
        "u8[1, 2, 1]{4, 7}",
        formatted("com.microsoft.QLinearAveragePool<kernel_shape=[2]>(%s, 1.0, u8[]{5})", in), x);
    assert_gives(
        "u8[1, 2, 3]{3, 5, 11, 5, 9, 13}",
        formatted("com.microsoft.QLinearConcat<axis=-1>(1.0, u8[]{5}, %s, u8[1, 2, 1]{3, 4}, "
                  "2.0, u8[]{0})",
                  in),
        x);
    assert_gives(
        "u8[1, 2, 2]{3, 11, 5, 11}",
        formatted("com.microsoft.QLinearWhere(bool[2]{1, 0}, %s, u8[]{3}, 2.0, u8[]{0}, 1.0, "
                  "u8[]{5})",
                  in),
        x);
}

TEST(qlinear, max_pool_on_bytes_agrees_with_floats) {
    const char *pool = "MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]>(x)";
    const char *const images[] = {"i8[2, 70, 5, 4]~1", "u8[1, 3, 6, 7]~2"};
    for (size_t i = 0; i < COUNT_OF(images); i++) {
        tl_tensor *x = TENSOR(images[i]);
        tl_tensor *expected =
            RESULT(tl_cast, RUN(pool, RESULT(tl_cast, x, TL_F32)), tl_tensor_dtype(x));
        assert_gives_everywhere(expected, 0, 0, pool, x);
    }
}

/* The input and the first state are whole multiples of their scales, so quantising loses nothing.
 */
TEST(qlinear, lstm_agrees_with_its_float_form) {
    tl_tensor *x = TENSOR("f32[1, 2, 2]{-0.5, 1.4921875, 0.25, 1}");
    tl_tensor *hidden = TENSOR("f32[2, 2, 1]{0.5, 0, 0, -0.25}");
    const char *weights = "w = i8[2, 2, 4]~1; r = u8[2, 1, 4]~2; s = f32[2, 4]~3; b = f32[2, 8]~4; "
                          "t = [0.01, 0.02]; z = u8[2]{100, 150}; ";
    tl_tensor *expected = RUN(
        formatted(
            "%s LSTM<direction=\"bidirectional\">(x, Transpose<perm=[0, 2, 1]>(Mul(Cast<to=1>(w), "
            "Unsqueeze(Mul(s, 0.0078125), [1]))), Transpose<perm=[0, 2, 1]>("
            "DequantizeLinear<axis=0>(r, t, z)), b, , h)",
            weights),
        x, hidden);
    assert_gives_close(
        expected, 1e-5, 1e-6,
        formatted("%s com.microsoft.DynamicQuantizeLSTM<direction=\"bidirectional\">(x, w, "
                  "r, b, , h, , , Mul(s, 0.0078125), i8[2]{0}, t, z)",
                  weights),
        x, hidden);
}

static double bits_at(const tl_tensor *x, int64_t bit, int bits) {
    return (int)element(x, bit / 8) >> bit % 8 & ((1 << bits) - 1);
}

TEST(nbits, weights_are_dequantized_by_block) {
    enum { N = 21, K = 80, BLOCK = 32, BLOCKS = 3, M = 6 };
    for (int bits = 2; bits <= 8; bits *= 2) {
        const int zero_bytes = (BLOCKS * bits + 7) / 8;
        tl_tensor *b = TENSOR(formatted("u8[%d, %d]~1", N, BLOCKS * BLOCK * bits / 8));
        tl_tensor *zero_points = TENSOR(formatted("u8[%d, %d]~2", N, zero_bytes));
        tl_tensor *scales = random_tensor(TL_F32, SHAPE(N, BLOCKS), 3);
        tl_tensor *a = random_tensor(TL_F32, SHAPE(1, M, K), 4);
        tl_tensor *table = zeros(TL_F32, SHAPE(N, BLOCKS * BLOCK));
        tl_tensor *expected = zeros(TL_F64, SHAPE(1, M, N)), *centered = zeros_like(expected);
        for (int64_t i = 0; i < tl_tensor_count(table); i++) {
            const int64_t n = i / BLOCK / BLOCKS, k = i % ((int64_t)BLOCK * BLOCKS);
            const double value = bits_at(b, i * bits, bits), scale = element(scales, i / BLOCK);
            const double zero = bits_at(zero_points, n * zero_bytes * 8 + k / BLOCK * bits, bits);
            set_element(table, i, (float)((value - zero) * scale));
            for (int64_t m = 0; m < M && k < K; m++) {
                const double term = element(a, m * K + k) * scale;
                const int64_t at = m * N + n;
                set_element(expected, at, element(expected, at) + term * (value - zero));
                set_element(centered, at,
                            element(centered, at) + term * (value - (1 << (bits - 1))) + (k == 0));
            }
        }
        const char *name =
            formatted("com.microsoft.MatMulNBits<K=80, N=21, block_size=32, bits=%d>", bits);
        assert_gives_everywhere(expected, 1e-5, 1e-3, formatted("%s(a, $1, $2, $3)", name), a, b,
                                scales, zero_points);
        assert_gives_everywhere(RESULT(tl_tensor_slice, expected, 1, 0, 2, 1), 1e-5, 1e-3,
                                formatted("%s(a, $1, $2, $3)", name),
                                RESULT(tl_tensor_slice, a, 1, 0, 2, 1), b, scales, zero_points);
        assert_gives_close(centered, 1e-5, 1e-3, formatted("%s(a, $1, $2, , , f32[21]{1})", name),
                           a, b, scales);
        assert_gives_everywhere(
            RESULT(tl_embedding, table, TENSOR("i64[2, 1]{20, 3}")), 0, 0,
            formatted("com.microsoft.GatherBlockQuantized<block_size=32, bits=%d>($1, i, $2, $3)",
                      bits),
            TENSOR("i32[2, 1]{-1, 3}"), b, scales, zero_points);
    }
    const char *small = "com.microsoft.MatMulNBits<K=16, N=1, block_size=16";
    assert_gives("f16[1]{8}", formatted("%s>(a, u8[1, 1, 8]{49}, f16[1]{1}, f16[1]{1.5})", small),
                 TENSOR("f16[16]{1}"));
    assert_load_fails(TL_ERR_UNSUPPORTED, "3 bits", formatted("%s, bits=3>(a, b, s)", small));
    assert_run_fails(TL_ERR_SHAPE, "the weight", formatted("%s>(a, u8[7]{0}, [1.0])", small),
                     TENSOR("f32[16]{1}"));
}
