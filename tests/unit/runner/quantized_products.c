/* Quantised convolutions and matrix products, against plain loops on 64-bit integers. */
#include "core/state.h"
#include "support/onnx.h"

#include <math.h>

static void assert_exact_on(tl_runtime *table, uint32_t threads, message file, const tl_tensor *x,
                            const tl_tensor *expected) {
    tl_context *context;
    tl_model *model;
    tl_model_output output = {0};
    assert_ok(tl_context_create(
        table, OPTIONS(tl_context_options, .threads = threads, .flags = TL_CONTEXT_NO_CACHE), NULL,
        &context));
    context->grain = (tl_grain){.cycles = 1e-3};
    assert_ok(tl_model_load_bytes(context, file.data, file.size, NULL, &model));
    assert_ok(tl_model_run(context, model, &(tl_model_input){.tensor = x}, 1, &output, 1));
    assert_close(output.tensor, expected, 0, 0);
    assert_same_bits(RUN_MODEL(model, x)[0],
                     output.tensor); /* on another instruction set's context */
    tl_tensor_destroy(output.tensor);
    tl_model_destroy(model);
    tl_context_destroy(context);
}

/* On each instruction set, with its dot product instruction and without, and with guard pages. The
 * first tensor is the only input. */
static void assert_exact(const tl_tensor *expected, const onnx_case *test) {
    check_gives(expected, 0, 0, test, false, test->text, 0);
    const message file = onnx_bytes(test);
    for (tl_isa isa = TL_ISA_PORTABLE; isa != TL_ISA_BEST; isa = next_isa(isa)) {
        tl_runtime *table;
        assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .max_isa = isa,
                                            .allocate = allocate_guarded,
                                            .deallocate = deallocate_guarded),
                                    NULL, &table));
        assert_exact_on(table, 3, file, test->tensors[0], expected);
        for (bool is_last = false; !is_last; table->features = 0) {
            is_last = table->features == 0;
            assert_exact_on(table, 1, file, test->tensors[0], expected);
        }
        destroy_unleaked(table);
    }
}

static double least_of(tl_dtype dtype) {
    return dtype == TL_I8 ? INT8_MIN : 0;
}

static tl_tensor *random_bytes(uint64_t *state, tl_dtype dtype, const int64_t *shape, size_t rank) {
    tl_tensor *x = zeros(dtype, shape, rank);
    uint8_t *bytes = tl_tensor_data_mut(x);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        bytes[i] = (uint8_t)pick(state, 256);
    }
    return x;
}

static tl_dtype random_dtype(uint64_t *state) {
    return pick(state, 2) ? TL_I8 : TL_U8;
}

static double requantized(int64_t sum, float scale, const tl_tensor *zero_point) {
    const double least = least_of(tl_tensor_dtype(zero_point));
    return fmin(fmax(rintf((float)sum * scale) + element(zero_point, 0), least), least + UINT8_MAX);
}

typedef struct convolution {
    int groups, inputs, outputs; /* of a group */
    int image[2], window[2];
    int stride, dilation, before, after;
} convolution;

/* `w` and `x` have their zero points subtracted. */
static int64_t window_sum(const convolution *c, const double *x, const double *w, int output,
                          int row, int column) {
    int64_t sum = 0;
    for (int i = 0; i < c->inputs * c->window[0] * c->window[1]; i++) {
        const int channel = output / c->outputs * c->inputs + i / (c->window[0] * c->window[1]);
        const int y = row * c->stride - c->before + i / c->window[1] % c->window[0] * c->dilation;
        const int z = column * c->stride - c->before + i % c->window[1] * c->dilation;
        if (y >= 0 && y < c->image[0] && z >= 0 && z < c->image[1]) {
            sum += (int64_t)(x[(channel * c->image[0] + y) * c->image[1] + z] *
                             w[output * c->inputs * c->window[0] * c->window[1] + i]);
        }
    }
    return sum;
}

/* The zero points are for equal parts of `x`. */
static double *centered(const tl_tensor *x, const tl_tensor *zero_points) {
    double *values = values_of(x);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        values[i] -= element(zero_points, i * tl_tensor_count(zero_points) / tl_tensor_count(x));
    }
    return values;
}

static void check_convolution(const convolution *c, bool is_symmetric, uint64_t *state) {
    const int batch = 1 + (int)pick(state, 2), outputs = c->groups * c->outputs;
    int sizes[2];
    for (int i = 0; i < 2; i++) {
        const int reach = (c->window[i] - 1) * c->dilation + 1;
        sizes[i] = (c->image[i] + c->before + c->after - reach) / c->stride + 1;
    }
    const tl_dtype x_dtype = random_dtype(state), w_dtype = random_dtype(state);
    tl_tensor *x = random_bytes(
        state, x_dtype, SHAPE(batch, (int64_t)c->groups * c->inputs, c->image[0], c->image[1]));
    tl_tensor *w =
        random_bytes(state, w_dtype, SHAPE(outputs, c->inputs, c->window[0], c->window[1]));
    tl_tensor *x_zero = random_bytes(state, x_dtype, SCALAR);
    tl_tensor *w_zero = is_symmetric ? tensor_of(w_dtype, SCALAR, VALUES(least_of(w_dtype) + 128))
                                     : random_bytes(state, w_dtype, SHAPE(outputs));
    tl_tensor *y_zero = random_bytes(state, random_dtype(state), SCALAR);
    tl_tensor *scales = random_tensor(TL_F32, SHAPE(outputs), *state);
    tl_tensor *bias = random_tensor(TL_I32, SHAPE(outputs), *state);
    tl_tensor *sums = zeros(TL_I32, SHAPE(batch, outputs, sizes[0], sizes[1]));
    tl_tensor *bytes = zeros(tl_tensor_dtype(y_zero), SHAPE(batch, outputs, sizes[0], sizes[1]));
    const double *inputs = centered(x, x_zero), *weights = centered(w, w_zero);
    for (int i = 0; i < tl_tensor_count(sums); i++) {
        const int plane = i / (sizes[0] * sizes[1]), output = plane % outputs;
        const int64_t sum = window_sum(c, inputs + plane / outputs * tl_tensor_count(x) / batch,
                                       weights, output, i / sizes[1] % sizes[0], i % sizes[1]);
        set_element(sums, i, (double)sum);
        set_element(bytes, i,
                    requantized(sum + (int64_t)element(bias, output),
                                0.25F * (float)element(scales, output) / 70, y_zero));
    }
    const char *attributes = formatted(
        "<group=%d, strides=[%d, %d], dilations=[%d, %d], pads=[%d, %d, %d, %d]>", c->groups,
        c->stride, c->stride, c->dilation, c->dilation, c->before, c->before, c->after, c->after);
    assert_exact(sums, ONNX_CASE(formatted("ConvInteger%s(x, $1, $2, $3)", attributes), x, w,
                                 x_zero, w_zero));
    assert_exact(bytes, ONNX_CASE(formatted("QLinearConv%s(x, 0.25, $1, $2, $3, $4, 70.0, $5, $6)",
                                            attributes),
                                  x, x_zero, w, scales, w_zero, y_zero, bias));
    drop_kept();
}

TEST(quantized, convolutions_are_exact) {
    static const convolution cases[] = {
        {1, 3, 20, {13, 11}, {7, 7}, 2, 1, 3, 3},   {1, 8, 70, {5, 6}, {3, 3}, 1, 1, 1, 1},
        {1, 16, 40, {3, 5}, {1, 1}, 1, 1, 0, 0},    {1, 7, 5, {7, 8}, {1, 1}, 2, 1, 1, 0},
        {1, 5, 9, {8, 9}, {3, 2}, 1, 3, 4, 2},      {3, 3, 17, {6, 5}, {2, 3}, 3, 1, 0, 2},
        {4, 1, 2, {5, 5}, {3, 3}, 1, 1, 1, 1},      {1, 2, 3, {2, 300}, {2, 3}, 1, 1, 1, 0},
        {100, 1, 1, {5, 7}, {3, 3}, 1, 1, 1, 1},    {35, 1, 1, {9, 8}, {5, 5}, 2, 1, 2, 1},
        {18, 1, 1, {7, 9}, {2, 1}, 2, 2, 3, 0},     {700, 1, 1, {1, 12}, {1, 3}, 1, 1, 0, 1},
        {30, 1, 1, {1, 560}, {1, 2}, 1, 260, 0, 0},
    };
    uint64_t state = 1;
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        check_convolution(&cases[i / 2], i % 2 == 0, &state);
    }
}

/* Each width of a panel, and each number of rows past whole tiles. */
TEST(quantized, products_take_a_zero_point_for_each_row_and_column) {
    uint64_t state = 2;
    for (int64_t m = 1; m <= 9; m++) {
        const int64_t n = 15 * m - 12, k = 1 + (int64_t)pick(&state, 40);
        const tl_dtype a_dtype = random_dtype(&state), b_dtype = random_dtype(&state);
        tl_tensor *a = random_bytes(&state, a_dtype, SHAPE(m, k));
        tl_tensor *b = random_bytes(&state, b_dtype, SHAPE(n, k));
        tl_tensor *a_zero = random_bytes(&state, a_dtype, SHAPE(m));
        tl_tensor *b_zero = random_bytes(&state, b_dtype, SHAPE(n));
        tl_tensor *a_scales = random_tensor(TL_F32, SHAPE(m), 3);
        tl_tensor *b_scales = random_tensor(TL_F32, SHAPE(n), 4);
        tl_tensor *sums = zeros(TL_I32, SHAPE(m, n)), *reals = zeros(TL_F32, SHAPE(m, n));
        const double *left = centered(a, a_zero), *right = centered(b, b_zero);
        for (int64_t i = 0; i < m * n; i++) {
            double sum = 0;
            for (int64_t term = 0; term < k; term++) {
                sum += left[i / n * k + term] * right[i % n * k + term];
            }
            const float scale = (float)element(a_scales, i / n) * (float)element(b_scales, i % n);
            set_element(sums, i, sum);
            set_element(reals, i, (float)((float)sum * scale) + 0.5F);
        }
        b = RESULT(tl_contiguous, RESULT(tl_tensor_transpose, b, 0, 1));
        assert_exact(sums, ONNX_CASE("MatMulInteger(a, $1, $2, $3)", a, b, a_zero, b_zero));
        assert_exact(reals,
                     ONNX_CASE("com.microsoft.MatMulIntegerToFloat(a, $1, $2, $3, $4, $5, [0.5])",
                               a, b, a_scales, b_scales, a_zero, b_zero));
        drop_kept();
    }
}

/* Two such products overflow 16 bits. In the last, the sum fits an i32 and its parts do not. */
TEST(quantized, extreme_values_do_not_saturate) {
    assert_exact(TENSOR("i32[7, 20]{-32640000}"),
                 ONNX_CASE("MatMulInteger(a, i8[1000, 20]{-128})", TENSOR("u8[7, 1000]{255}")));
    assert_exact(TENSOR("i32[1, 2]{2145825000}"),
                 ONNX_CASE("MatMulInteger(a, u8[33000, 2]{255})", TENSOR("u8[1, 33000]{255}")));
    assert_exact(TENSOR("i32[1, 2, 1, 1]{-585225}"),
                 ONNX_CASE("ConvInteger<group=2>(x, i8[2, 1, 3, 3]{-128}, i8[]{-128}, i8[]{127})",
                           TENSOR("i8[1, 2, 3, 3]{127}")));
    assert_exact(
        TENSOR("i32[1, 1]{-8960000}"),
        ONNX_CASE("MatMulInteger(a, i8[70000, 1]{-128}, u8[]{254})", TENSOR("u8[1, 70000]{255}")));
}

TEST(quantized, products_broadcast_as_matmul_does) {
    tl_tensor *b = TENSOR("i8[2, 2, 1]{1, 2, 3, 4}");
    assert_gives("i32[3, 2, 1, 1]{5, 11, 11, 25, 17, 39}", "MatMulInteger(a, b)",
                 TENSOR("u8[3, 1, 1, 2]{1, 2, 3, 4, 5, 6}"), b);
    assert_gives("i32[2, 1]{2, 5}", "MatMulInteger(a, b, , i8[2, 1, 1]{1, 2})",
                 TENSOR("u8[2]{1, 2}"), b);
    assert_gives("i32[]{11}", "MatMulInteger(a, b)", TENSOR("u8[2]{1, 2}"), TENSOR("u8[2]{3, 4}"));
    assert_gives("i32[2, 3]{0}", "MatMulInteger(a, u8[0, 3]{}, u8[]{3})", TENSOR("u8[2, 0]{}"));
    assert_gives("i32[0, 3]{}", "MatMulInteger(a, u8[2, 3]{1})", TENSOR("u8[0, 2]{}"));
}

TEST(quantized, gemm_transposes_and_scales) {
    /* 2 * 0.5 * 0.25 * ((1, 2) . (3, 4) + 9) and the same with (5, 6) and -1 */
    const char *gemm = "com.microsoft.QGemm<alpha=2.0, transA=1, transB=1>(a, 0.5, u8[]{1}, "
                       "i8[2, 2]{3, 4, 5, 6}, 0.25, i8[]{0}, i32[2]{9, -1}";
    tl_tensor *a = TENSOR("u8[2, 1]{2, 3}");
    assert_gives("f32[1, 2]{5, 4}", formatted("%s)", gemm), a);
    assert_gives("u8[1, 2]{9, 9}", formatted("%s, 2.0, u8[]{7})", gemm), a);
}

TEST(quantized, convolutions_have_one_to_three_axes) {
    assert_gives(
        "i32[1, 1, 3]{21, 43, 5}",
        "ConvInteger<auto_pad=\"SAME_UPPER\", strides=[2]>(x, u8[1, 1, 2]{1, 10}, u8[]{1})",
        TENSOR("u8[1, 1, 5]{2, 3, 4, 5, 6}"));
    assert_gives("i32[1, 1, 2, 1, 2]{30, 44, 69, 86}",
                 "ConvInteger<pads=[1, 0, 0, 0, 0, 0]>(x, u8[1, 2, 2, 1, 1]{1, 10, 2, 4}, u8[]{1})",
                 TENSOR("u8[1, 2, 2, 1, 2]{2, 3, 4, 5, 6, 7, 8, 9}"));
    assert_load_fails(TL_ERR_UNSUPPORTED, "4 axes", "ConvInteger(x, u8[1, 1, 1, 1, 1, 1]{1})");
}

TEST(quantized, products_refuse_wrong_operands) {
    tl_tensor *a = TENSOR("u8[2, 3]{1}");
    assert_run_fails(TL_ERR_SHAPE, "takes 2 columns", "MatMulInteger(a, u8[2, 2]{1})", a);
    assert_run_fails(TL_ERR_SHAPE, "cannot multiply", "MatMulInteger(a, u8[1, 2, 2]{1})", a);
    assert_run_fails(TL_ERR_DTYPE, "zero point", "MatMulInteger(a, u8[3, 2]{1}, i8[]{1})", a);
    assert_run_fails(TL_ERR_SHAPE, "zero point", "MatMulInteger(a, u8[3, 2]{1}, u8[3]{1})", a);
    assert_run_fails(TL_ERR_SHAPE, "2 outputs", "MatMulInteger(a, u8[3, 2]{1}, , u8[3]{1})", a);
    assert_run_fails(TL_ERR_DTYPE, "f32", "MatMulInteger(a, u8[3, 2]{1})", TENSOR("f32[2, 3]{1}"));
    assert_run_fails(TL_ERR_SHAPE, "2 groups", "ConvInteger<group=2>(x, u8[3, 1, 1]{1})",
                     TENSOR("u8[1, 2, 3]{1}"));
}
