/* The passes for quantised models: what they make, and that it equals the graph as written. Scales
 * are powers of two and sums are small, so the float operators are exact too. */
#include "support/onnx.h"

#include <string.h>

static uint64_t count_of(const tl_model *model, const char *name) {
    const tl_model_operator *found = tl_model_operator_at(model, 0);
    for (size_t i = 1; found != NULL && strcmp(found->name, name) != 0; i++) {
        found = tl_model_operator_at(model, i);
    }
    return found != NULL ? found->optimized : 0;
}

/* The model ends with `nodes` nodes, of which `count` are this operator. */
static void assert_becomes(const char *name, uint64_t count, uint64_t nodes,
                           const onnx_case *test) {
    const tl_model *model = onnx_model(test, NULL);
    uint64_t total = 0;
    for (size_t i = 0; tl_model_operator_at(model, i) != NULL; i++) {
        total += tl_model_operator_at(model, i)->optimized;
    }
    cr_assert_eq(count_of(model, name), count, "%s: the count of %s", test->text, name);
    cr_assert_eq(total, nodes, "%s has %d nodes", test->text, (int)total);
    const tl_model *plain =
        onnx_model(test, OPTIONS(tl_model_options, .flags = TL_MODEL_NO_PASSES));
    const tl_tensor *expected = model_outputs(plain, test->tensors, __FILE__, __LINE__)[0];
    check_gives(expected, 0, 0, test, false, test->text, 0);
    const tl_model *unpacked =
        onnx_model(test, OPTIONS(tl_model_options, .skip_passes = "pack_int8"));
    assert_same_bits(model_outputs(unpacked, test->tensors, __FILE__, __LINE__)[0], expected);
}

#define X "d = DequantizeLinear(x, 0.5, i8[]{-3}); "
#define FILTERS "w = DequantizeLinear<axis=0>(i8[2, 3, 3, 3]~1, [0.25, 0.125]); "
#define MATRIX "w = DequantizeLinear(u8[4, 2]~1, [0.25, 0.125], u8[2]{120, 131}); "
#define BIAS(scales) "b = DequantizeLinear<axis=0>(i32[2]{900, -77}, " scales "); "
#define Q(y) "QuantizeLinear(" y ", 32.0, u8[]{100})"

TEST(qdq, convolutions_go_from_bytes_to_bytes) {
    tl_tensor *x = TENSOR("i8[2, 3, 5, 4]~2");
    const char *const cases[] = {
        X FILTERS Q("Conv<pads=[1, 1, 1, 1]>(d, w)"),
        X FILTERS BIAS("[0.125, 0.0625]") Q("Relu(Conv(d, w, b))"),
        X FILTERS BIAS("0.5") Q("Clip(Conv(d, w, b), -70.0, 333.0)"),
        X FILTERS "QuantizeLinear(Conv(d, w, [30.0, -9]), 32.0)",
        X FILTERS "LeakyRelu<alpha=0.5>(Add(Conv(d, w), f32[2, 1, 1]{3, 4}))",
        X FILTERS "Relu(Add(Conv(d, w), f32[3, 2]~3))",
        X FILTERS "Clip(Add(Conv(d, w), f32[3, 1, 1, 1, 1]~3), -9.0, 9.0)",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_becomes("tenlane.Int8Conv", 1, 1, ONNX_CASE(cases[i], x));
    }
    /* A scale along the inputs is inside the sums. */
    assert_becomes("tenlane.Int8Conv", 0, 2,
                   ONNX_CASE(X "Conv(d, DequantizeLinear(i8[2, 3, 1, 1]~1, [1.0, 2, 4]))", x));
}

TEST(qdq, matrix_products_go_from_bytes_to_bytes) {
    tl_tensor *x = TENSOR("i8[4, 4]~2");
    const char *const cases[] = {
        X MATRIX Q("MatMul(d, w)"),
        X MATRIX BIAS("0.5") Q("Add(b, MatMul(d, w))"),
        X MATRIX BIAS("[0.125, 0.0625]") Q("Gemm<transA=1, alpha=2.0>(d, w, b)"),
        X "Gemm<transB=1>(d, DequantizeLinear<axis=0>(i8[2, 4]~1, [0.25, 0.5]), [1.0, 2])",
        X "MatMul(d, Transpose(DequantizeLinear<axis=0>(i8[2, 4]~1, [0.25, 0.5])))",
        X MATRIX "LeakyRelu<alpha=0.5>(Add(MatMul(d, w), f32[3, 1, 1]~3))",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_becomes("tenlane.Int8MatMul", 1, 1, ONNX_CASE(cases[i], x));
    }
    /* Neither a bias nor a long sum may overflow, as neither would in floats. */
    assert_becomes("tenlane.Int8MatMul", 1, 1,
                   ONNX_CASE(X "Gemm(d, DequantizeLinear(i8[1, 1]{64}, 2.0), "
                               "DequantizeLinear(i32[1]{2147483647}, 1.0))",
                             TENSOR("i8[1, 1]{125}")));
    assert_becomes("tenlane.Int8MatMul", 0, 2,
                   ONNX_CASE(X "MatMul(d, DequantizeLinear(u8[140000, 1]{128}, 2.0))",
                             TENSOR("i8[1, 140000]{125}")));
    /* Beside a dead channel the bias stays an integer. As a float, 2^24 + 1 would lose its 1. */
    assert_gives(
        "f32[1, 2]{2147483520, 1}",
        "d = DequantizeLinear(x, 1.0, u8[]{255}); w = DequantizeLinear(i8[1, 2]{0, 1}, 1.0);"
        "Sub(Gemm(d, w, DequantizeLinear(i32[2]{2147483519, 16777217}, 1.0)), [0.0, 16777214])",
        TENSOR("u8[1, 1]{253}"));
    /* A weight is packed once. The node with another bias packs it on each run. */
    assert_becomes("tenlane.Int8MatMul", 2, 4,
                   ONNX_CASE(X MATRIX
                             "Concat<axis=0>(Relu(MatMul(d, w)), Gemm(d, w), Gemm(d, w, [1.0, 2]))",
                             x));
}

TEST(qdq, operators_without_weights_stay_in_bytes) {
    tl_tensor *x = TENSOR("i8[1, 3, 5, 4]~2");
#define OTHER "e = DequantizeLinear(u8[4]~3, 0.3, u8[]{90}); "
#define SAME(y) "QuantizeLinear(" y ", 0.5, i8[]{-3})"
    assert_becomes("tenlane.Int8Add", 1, 1, ONNX_CASE(X OTHER SAME("Relu(Add(d, e))"), x));
    assert_becomes("tenlane.Int8Mul", 1, 1, ONNX_CASE(X OTHER Q("Mul(e, d)"), x));
    assert_becomes("tenlane.Int8Clip", 1, 1, ONNX_CASE(X SAME("Clip(d, -3.3, 6.0)"), x));
    assert_becomes("MaxPool", 1, 1, ONNX_CASE(X SAME("MaxPool<kernel_shape=[2, 2]>(d)"), x));
    assert_becomes("Reshape", 1, 1, ONNX_CASE(X "Reshape(" SAME("d") ", [-1])", x));
    assert_becomes("tenlane.Int8Clip", 1, 2,
                   ONNX_CASE(X SAME("Concat<axis=1>(d, DequantizeLinear(x, 0.7))"), x));
    assert_becomes("QuantizeLinear", 1, 3, ONNX_CASE(X Q("Transpose(d)"), x));
    /* With no zero point the result is u8, although the input is i8. */
    assert_becomes("tenlane.Int8Clip", 1, 1, ONNX_CASE(X "QuantizeLinear(Relu(d), 0.25)", x));
    assert_becomes("tenlane.Int8Add", 1, 1, ONNX_CASE(X "QuantizeLinear(Add(d, d), 0.25)", x));
    assert_becomes("tenlane.Int8Clip", 1, 2,
                   ONNX_CASE(X
                             "QuantizeLinear(Concat<axis=1>(d, DequantizeLinear(u8[1, 1, 5, 4]~3, "
                             "0.25)), 0.25)",
                             x));
}

#define DYNAMIC "q, s, z = DynamicQuantizeLinear(x); "

TEST(dynamic_quantization, products_keep_their_bits) {
    const char *product = DYNAMIC "y = Mul(Cast<to=1>(MatMulInteger(q, i8[9, 70]~1, z)), "
                                  "Mul(s, f32[70]~2)); ";
    const char *const endings[] = {"output y", "Gelu(Add(f32[70]~3, y))",
                                   "Add(Add(y, f32[70]~3), f32[2, 7, 70]~4)"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        assert_becomes("tenlane.Int8MatMul", 1, 2,
                       ONNX_CASE(formatted("%s%s", product, endings[i]), TENSOR("f32[2, 7, 9]~5")));
    }
    assert_becomes("tenlane.Int8Conv", 1, 2,
                   ONNX_CASE(DYNAMIC "y = Cast<to=1>(ConvInteger(q, u8[3, 2, 2]~1, z, u8[]{117})); "
                                     "Add(Mul(Mul(0.01, s), y), f32[1, 3, 1]~2)",
                             TENSOR("f32[1, 2, 9]~5")));
    assert_becomes("tenlane.Int8MatMul", 1, 3,
                   ONNX_CASE(DYNAMIC
                             "com.microsoft.QAttention<num_heads=2>(q, i8[4, 12]~1, f32[12]~2, "
                             "s, 0.01, i32[1]{2}, z)",
                             TENSOR("f32[1, 3, 4]~5")));
    assert_becomes("tenlane.Int8MatMul", 1, 2,
                   ONNX_CASE("Relu(com.microsoft.DynamicQuantizeMatMul(x, i8[9, 5]~1, 0.1))",
                             TENSOR("f32[9]~5")));
}
