/* ONNX's convolutions, pools, resizing and detection operators, on examples worked out by hand,
 * and every layer in each floating dtype. */
#include "support/onnx.h"

#define assert_near(expected, ...) assert_gives_close(TENSOR(expected), 1e-5, 1e-6, __VA_ARGS__)

#define ROW TENSOR("f32[1,1,4]{1, 2, 3, 4}")
#define SQUARE TENSOR("f32[1,1,3,3]{1, 2, 3, 4, 5, 6, 7, 8, 9}")
#define CUBE TENSOR("f32[1,1,2,2,2]{1, 2, 3, 4, 5, 6, 7, 8}")

TEST(onnx_conv, pads_as_the_attributes_say) {
    const tl_tensor *w = TENSOR("f32[1,1,2]{1, 10}");
    assert_gives("f32[1,1,4]{21, 32, 43, 4}", "Conv<auto_pad=\"SAME_UPPER\">(x, w)", ROW, w);
    assert_gives("f32[1,1,2]{10, 43}", "Conv<auto_pad=\"SAME_LOWER\", strides=[3]>(x, w)", ROW, w);
    assert_gives("f16[1,1,2]{20.5, 42.5}", "Conv<pads=[1,0], strides=[2], dilations=[2]>(x, w, b)",
                 TENSOR("f16[1,1,4]{1, 2, 3, 4}"), TENSOR("f16[1,1,2]{1, 10}"),
                 TENSOR("f16[1]{0.5}"));
    assert_gives("f32[1,1,3]{21, 32, 43}", "Conv<auto_pad=\"\">(x, w)", ROW, w);
    assert_gives("f32[1,1,1,1,1]{36}", "Conv(x, f32[1,1,2,2,2]{1})", CUBE);
}

TEST(onnx_conv, transposed_reaches_its_output_shape) {
    const tl_tensor *x = TENSOR("f32[1,1,2]{1, 2}"), *w = TENSOR("f32[1,1,3]{1, 10, 100}");
    assert_gives("f32[1,1,4]{1, 10, 102, 20}",
                 "ConvTranspose<strides=[2], auto_pad=\"SAME_UPPER\">(x, w)", x, w);
    assert_gives("f32[1,1,4]{10, 102, 20, 200}",
                 "ConvTranspose<strides=[2], output_shape=[1,1,4]>(x, w)", x, w);
    assert_gives("f32[1,1,8]{2, 11, 103, 21, 201, 1, 1, 1}",
                 "ConvTranspose<strides=[2], output_shape=[8]>(x, w, [1.0])", x, w);
}

TEST(onnx_conv, refuses_bad_windows) {
    assert_load_fails(TL_ERR_UNSUPPORTED, "Conv", "Conv(x, f32[1,1,1,1,1,1]{1})", ROW);
    assert_load_fails(TL_ERR_ARGUMENT, "strides", "Conv<strides=[0]>(x, f32[1,1,2]{1})", ROW);
    assert_load_fails(TL_ERR_SHAPE, "kernel_shape", "Conv<kernel_shape=[3]>(x, f32[1,1,2]{1})",
                      ROW);
    assert_run_fails(TL_ERR_SHAPE, "too small", "Conv(x, w)", ROW, TENSOR("f32[1,1,5]{1}"));
}

TEST(onnx_conv, causal_carries_its_state) {
    static const char text[] =
        "opset 27; y, state = CausalConvWithState(x, f32[1,1,3]{100, 10, 1}, , p)";
    tl_tensor **out = RUN_ALL(text, ROW, TENSOR("f32[1,1,2]{8, 9}"));
    assert_values(out[0], SHAPE(1, 1, 4), VALUES(891, 912, 123, 234));
    assert_values(out[1], SHAPE(1, 1, 2), VALUES(3, 4));
    assert_gives("f32[1,1,4]{1, 12, 23, 34}",
                 "opset 27; y, state = CausalConvWithState(x, f32[1,1,2]{10, 1})", ROW);
    static const char other[] = "com.microsoft.CausalConvWithState<ndim=%d>(x, f32[1,1,2]{10, 1})";
    assert_gives("f32[1,1,4]{1, 12, 23, 34}", formatted(other, 1), ROW);
    assert_load_fails(TL_ERR_UNSUPPORTED, "ndim", formatted(other, 2), ROW);
}

TEST(onnx_conv, col2im_adds_overlapping_blocks) {
    const tl_tensor *x = TENSOR("f32[1,2,3]{1, 2, 3, 10, 20, 30}");
    assert_gives("f32[1,1,3]{12, 23, 30}", "Col2Im<pads=[1,0]>(x, [3], [2])", x);
    assert_run_fails(TL_ERR_SHAPE, "expected [N, C * 2, 4]", "Col2Im(x, [5], [2])", x);
}

TEST(onnx_conv, deformed_taps_are_interpolated) {
    const tl_tensor *offsets = TENSOR("f32[1,2,1,4]{0, 0, -0.5, nan, 0.5, 0, 0, 0}");
    assert_gives_everywhere(TENSOR("f32[1,1,1,4]{4, 3, 4, 1}"), 0, 0,
                            "DeformConv(x, f32[1,1,1,1]{2}, d, [1.0], f32[1,1,1,4]{1, 0.5, 1, 1})",
                            TENSOR("f32[1,1,1,4]{1, 2, 3, 4}"), offsets);
    assert_run_fails(TL_ERR_SHAPE, "offset", "DeformConv(x, f32[1,1,1,1]{2}, d)", SQUARE, offsets);
}

TEST(onnx_pool, maxima_and_where_they_are) {
    static const char text[] = "y, i = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,0,0,1], "
                               "storage_order=%d>(x); output i, y";
    assert_gives_everywhere(TENSOR("i64[1,1,2,2]{1, 2, 7, 8}"), 0, 0, formatted(text, 0), SQUARE);
    assert_gives("i64[1,1,2,2]{3, 6, 5, 8}", formatted(text, 1), SQUARE);
    assert_values(RUN_ALL(formatted(text, 0), SQUARE)[1], SHAPE(1, 1, 2, 2), VALUES(2, 3, 8, 9));
    assert_gives("i8[1,1,2]{-1, -3}", "MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)",
                 TENSOR("i8[1,1,3]{-1, -2, -3}"));
    assert_gives("f32[1,1,1,2,1]{6, 8}", "MaxPool<kernel_shape=[2,1,2]>(x)", CUBE);
}

/* Wide row-major images take a path of their own, which their transposes do not. */
TEST(onnx_pool, wide_rows_agree_with_their_transposes) {
    static const char *const windows[][2] = {
        {"kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1", NULL},
        {"kernel_shape=[2,2], strides=[2,2]", NULL},
        {"kernel_shape=[2,5], dilations=[3,2], pads=[6,4,0,9]",
         "kernel_shape=[5,2], dilations=[2,3], pads=[4,6,9,0]"},
    };
    const tl_tensor *images[] = {TENSOR("f32[2,9,7,70]~1"), TENSOR("f64[1,1,5,17]~2")};
    for (size_t i = 0; i < 2 * COUNT_OF(windows); i++) {
        const char *const *window = windows[i / 2];
        const char *turned =
            formatted("Transpose<perm=[0,1,3,2]>(MaxPool<%s>(Transpose<perm=[0,1,3,2]>(x)))",
                      window[window[1] != NULL]);
        assert_gives_everywhere(RUN(turned, images[i % 2]), 0, 0,
                                formatted("MaxPool<%s>(x)", window[0]), images[i % 2]);
    }
    assert_gives("f32[1,1,9]{-1, -2, nan, -6, -8, -9, -9, -9, -7}",
                 "MaxPool<kernel_shape=[2], strides=[2], pads=[1,1]>(x)",
                 TENSOR("f32[1,1,16]{-1,-2,-3,nan,-5,-6,-7,-8,-9,-9,-9,-9,-9,-9,-9,-7}"));
}

TEST(onnx_pool, averages_count_the_padding_when_asked) {
    static const char text[] =
        "AveragePool<kernel_shape=[2], dilations=[2], strides=[2], pads=[2,0], "
        "ceil_mode=1, count_include_pad=%d>(x)";
    assert_gives("f32[1,1,3]{1, 2, 3}", formatted(text, 0), ROW);
    assert_gives("f32[1,1,3]{0.5, 2, 3}", formatted(text, 1), ROW);
    assert_gives("f32[2,2,3]{1.5,2,2.5, 4.5,5,5.5, 7.5,8,8.5, 1,2,3}",
                 "AveragePool<kernel_shape=[3], pads=[1,1]>(x)",
                 TENSOR("f32[2,2,3]{1,2,3, 4,5,6, 7,8,9, 0,2,4}"));
    assert_gives("f32[1,1,1,1,1]{4.5}", "AveragePool<kernel_shape=[2,2,2]>(x)", CUBE);
}

TEST(onnx_pool, norms_and_whole_channels) {
    const tl_tensor *x = TENSOR("f64[1,1,4]{3, -4, 0, 12}");
    assert_near("f64[1,1,2]{5, 12}", "LpPool<kernel_shape=[2], strides=[2]>(x)", x);
    assert_near("f64[1,1,1]{19}", "GlobalLpPool<p=1>(x)", x);
    assert_gives("f32[1,1,1,1]{5}", "GlobalAveragePool(x)", SQUARE);
    assert_gives("f32[1,1,1,1,1]{8}", "GlobalMaxPool(x)", CUBE);
    assert_near("f32[1,3,1]{0.16666667, 0.14285714, 0.3}", "LRN<size=2, alpha=2.0, beta=1.0>(x)",
                TENSOR("f32[1,3,1]{1, 2, 3}"));
}

TEST(onnx_pool, unpooling_checks_its_indices) {
    static const char text[] = "MaxUnpool<kernel_shape=[2], strides=[2]>(x, i, [1, 1, 5])";
    const tl_tensor *x = TENSOR("f32[1,1,2]{5, 6}");
    assert_gives("f32[1,1,5]{0, 5, 6, 0, 0}", text, x, TENSOR("i64[1,1,2]{1, 2}"));
    assert_run_fails(TL_ERR_INDEX, "MaxUnpool", text, x, TENSOR("i64[1,1,2]{1, 4}"));
}

static const char *resize(const char *attributes, const char *operands) {
    return formatted("Resize<%s>(x, %s)", attributes, operands);
}

#define LINEAR "mode=\"linear\", "
#define MAPPING(name) "coordinate_transformation_mode=\"" name "\""

TEST(onnx_resize, nearest_rounds_in_each_mode) {
    const char *modes[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
    const char *expected[] = {"i64[4]{1, 1, 2, 2}", "i64[4]{1, 2, 2, 2}", "i64[4]{1, 1, 2, 2}",
                              "i64[4]{1, 2, 2, 2}"};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        const char *attributes = formatted(MAPPING("asymmetric") ", nearest_mode=\"%s\"", modes[i]);
        assert_gives(expected[i], resize(attributes, ", [2.0]"), TENSOR("[1, 2]"));
    }
    assert_gives_everywhere(TENSOR("f32[1,1,2,2]{1, 3, 7, 9}"), 0, 0,
                            resize("axes=[3,2]", ", , [2, 2]"), SQUARE);
    assert_gives_everywhere(TENSOR("f32[1,1,2,6]{1,1,2,2,3,3, 7,7,8,8,9,9}"), 0, 0,
                            "Resize(x, , , [1, 1, 2, 6])", SQUARE);
    const tl_tensor *planes = TENSOR("f32[2,3,2,9]~1");
    assert_gives_everywhere(RUN("Gather<axis=2>(Gather<axis=3>(x, "
                                "[0,0,1,1,2,2,3,3,4,4,5,5,6,6,7,7,8,8]), [0,0,0,1,1,1])",
                                planes),
                            0, 0, "Resize(x, , [1.0, 1, 3, 2])", planes);
    assert_gives_everywhere(TENSOR("i8[1,2,2,3]{1,1,1, 1,1,1, 2,2,2, 2,2,2}"), 0, 0,
                            "Resize(x, , [1.0, 1, 2, 3])", TENSOR("i8[1,2,1,1]{1, 2}"));
    assert_gives("f32[1,1,2]{2, 4}", resize(MAPPING("tf_half_pixel_for_nn"), ", , [1,1,2]"), ROW);
    assert_gives("f32[1,1,6]{1, 1, 2, 3, 3, 4}", "opset 7; Upsample<scales=[1.0, 1.0, 1.5]>(x)",
                 ROW);
    assert_gives("f32[1,1,3]{1, 3, 4}", "opset 10; Resize(x, [1.0, 1, 0.75])", ROW);
}

TEST(onnx_resize, filters_follow_each_mapping) {
    const tl_tensor *pair = TENSOR("[0.0, 12]");
    assert_near("[0.0, 3, 9, 12]", resize(LINEAR MAPPING("half_pixel"), ", [2.0]"), pair);
    assert_near("[0.0, 4, 8, 12]", resize(LINEAR MAPPING("align_corners"), ", , [4]"), pair);
    assert_near("[0.0]", resize(LINEAR MAPPING("pytorch_half_pixel"), ", , [1]"), pair);
    assert_near("[6.0]", resize(LINEAR MAPPING("half_pixel_symmetric"), ", [0.75]"), pair);
    const char *crop = LINEAR MAPPING("tf_crop_and_resize") ", extrapolation_value=-1.0";
    assert_near("[6.0, 12, -1]", resize(crop, "[0.5, 1.5], , [3]"), pair);
    assert_near("[3.0]", resize(crop, "[0.0, 0.5], , [1]"), pair);
    assert_gives_everywhere(
        TENSOR("f32[1,1,2,2]{2, 3.5, 6.5, 8}"), 1e-6, 0,
        resize(LINEAR "axes=[2,3], keep_aspect_ratio_policy=\"not_larger\"", ", , [2, 7]"), SQUARE);
    /* The weights are 1, 3, 3 and 1 eighths, of which the outer may be dropped. */
    assert_near("f32[1,1,2]{1.625, 3.375}", resize(LINEAR "antialias=1", ", , [1,1,2]"), ROW);
    assert_near("f32[1,1,2]{1.7142857, 3.2857143}",
                resize(LINEAR "antialias=1, exclude_outside=1", ", , [1,1,2]"), ROW);
    /* Halfway, a cubic's weights are -3, 19, 19 and -3 thirty-seconds. */
    assert_gives("u8[6]{0, 0, 0, 128, 255, 255}",
                 resize("mode=\"cubic\", " MAPPING("asymmetric"), ", [2.0]"),
                 TENSOR("u8[3]{0, 0, 255}"));
}

TEST(onnx_resize, checks_its_sizes) {
    assert_gives("f32[1,1,4]{1, 2, 3, 4}", "Resize(x, , [1.0, 1, 1])", ROW);
    assert_gives("f32[1,1,0]{}", "Resize(x, , , [1, 1, 0])", ROW);
    assert_run_fails(TL_ERR_ARGUMENT, "scale", "Resize(x, , s)", ROW, TENSOR("f32[3]{1, 1, nan}"));
    assert_run_fails(TL_ERR_ARGUMENT, "size", "Resize(x, , , [1, 1, -1])", ROW);
    assert_run_fails(TL_ERR_ARGUMENT, "not both", "Resize(x)", ROW);
    assert_run_fails(TL_ERR_SHAPE, "scales", "Resize(x, , [2.0])", ROW);
    assert_run_fails(TL_ERR_SHAPE, "nothing", "Resize(x, , , [2])", TENSOR("f32[0]{}"));
}

TEST(onnx_detection, suppresses_overlapping_boxes) {
    const tl_tensor *scores = TENSOR("f32[1,2,3]{0.5, 0.9, 0.2, 0.7, 0.7, nan}");
    assert_gives_everywhere(TENSOR("i64[3,3]{0,0,1, 0,0,2, 0,1,0}"), 0, 0,
                            "NonMaxSuppression(b, s, [3], [0.5])",
                            TENSOR("f32[1,3,4]{0,0,2,2, 2,2.2,0,0.2, 5,5,6,6}"), scores);
    const char *centred = "NonMaxSuppression<center_point_box=1>(b, s, [3], [0.9], [0.5])";
    assert_gives("i64[3,3]{0,0,1, 0,1,0, 0,1,1}", centred,
                 TENSOR("f32[1,3,4]{1,1,2,2, 1,1.2,2,2, 5,5,1,1}"), scores);
    assert_run_fails(TL_ERR_SHAPE, "boxes", centred, TENSOR("f32[1,2,4]{0}"), scores);
}

TEST(onnx_detection, pools_regions) {
    const tl_tensor *whole = TENSOR("f32[1,4]{0, 0, 3, 3}"), *image = TENSOR("[0]");
    const char *align = "RoiAlign<output_height=3>(x, r, i)";
    assert_gives_everywhere(TENSOR("f32[1,1,3,1]{2, 5, 8}"), 1e-6, 0, align, SQUARE, whole, image);
    assert_near("f32[1,1,1,1]{2.25}", "opset 10; RoiAlign<mode=\"max\", sampling_ratio=1>(x, r, i)",
                SQUARE, whole, image);
    assert_near("f32[1,9,3,1]{7}", align, TENSOR("f32[1,9,3,3]{7}"), whole, image);
    assert_near("f32[1,1,3,1]{0}", align, SQUARE, TENSOR("f32[1,4]{9, 9, 12, 12}"), image);
    assert_run_fails(TL_ERR_INDEX, "image 1 of 1", align, SQUARE, whole, TENSOR("[1]"));
    assert_run_fails(TL_ERR_LIMIT, "samples", align, SQUARE, TENSOR("f32[1,4]{0,0,1e9,1}"), image);
    assert_run_fails(TL_ERR_ARGUMENT, "finite", align, SQUARE, TENSOR("f32[1,4]{nan}"), image);
    assert_gives("f32[2,1,1,2]{5, 6, 0, 0}",
                 "MaxRoiPool<pooled_shape=[1,2], spatial_scale=0.5>(x, r)", SQUARE,
                 TENSOR("f32[2,5]{0, 0,0,4,2, 0, 8,8,9,9}"));
}

/* A random weight in the dtype of the input. */
#define LIKE(shape) "CastLike(f32[" shape "]~5, x)"
#define POSITIVE(shape) "Exp(" LIKE(shape) ")"
#define TOKENS "Reshape(x, [0, 4, 24])"

/* Each takes `[N, 4, 6, 4]`, and gives a result that starts with N. */
static const char *const layers[] = {
    "Conv<pads=[1,0,0,2], group=2>(x, " LIKE("6,2,3,2") ", " LIKE("6") ")",
    "ConvTranspose<strides=[2,3]>(x, " LIKE("4,2,2,2") ")",
    "Conv(Unsqueeze(x, [1]), " LIKE("2,1,2,2,2") ")",
    "DeformConv(x, " LIKE("3,4,1,1") ", Slice(x, [0], [2], [1]))",
    "CausalConvWithState<activation=\"silu\">(" TOKENS ", " LIKE("4,1,3") ")",
    "Col2Im(" TOKENS ", [7, 5], [2, 2])",
    "MaxPool<kernel_shape=[3,2], auto_pad=\"SAME_UPPER\">(x)",
    "AveragePool<kernel_shape=[3,2], pads=[1,0,0,1]>(x)",
    "LpPool<kernel_shape=[2,2], p=3>(x)",
    "GlobalLpPool(x)",
    "LRN<size=3, alpha=1.0>(x)",
    "Resize<axes=[2,3]>(x, , [2.0, 3])",
    "Resize<mode=\"cubic\", axes=[1,3]>(x, , [1.5, 2])",
    "BatchNormalization(x, " LIKE("4") ", f32[4]~2, f32[4]~3, " POSITIVE("4") ")",
    "GroupNormalization<num_groups=2>(x, " LIKE("4") ", " LIKE("4") ")",
    "y, m, r = LayerNormalization<axis=2>(x, " LIKE("6,1") ")",
    "LpNormalization<axis=2>(x)",
    "MeanVarianceNormalization<axes=[1,2]>(x)",
    "opset 11; LogSoftmax(x)",
    "NegativeLogLikelihoodLoss<reduction=\"none\">(x, ArgMax<axis=1, keepdims=0>(Exp(Sub(x, x))))",
    "LSTM<layout=1>(" TOKENS ", " LIKE("1,8,24") ", " LIKE("1,8,2") ")",
    "GRU<layout=1>(" TOKENS ", " LIKE("1,6,24") ", " LIKE("1,6,2") ")",
    "Attention<is_causal=1>(x, x, x, " LIKE("6,12") ", x, x)",
    "Attention<softcap=2.0>(x, x, x)",
    "RotaryEmbedding(x, " LIKE("1,6,2") ", " LIKE("1,6,2") ")",
    "t = " TOKENS "; com.microsoft.MultiHeadAttention<num_heads=3>(t, t, t, , i32[1,4]{1,0,1,1})",
    "com.microsoft.SkipLayerNormalization(x, " LIKE("6,4") ", " LIKE("4") ")",
    "com.microsoft.QuickGelu(x)",
};

TEST(onnx_layers, take_every_float_and_an_empty_batch) {
    const tl_dtype dtypes[] = {TL_F64, TL_F16, TL_BF16};
    const double tolerances[] = {1e-5, 5e-3, 4e-2};
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        const char *text =
            strstr(layers[i], "opset") ? layers[i] : formatted("opset 27; %s", layers[i]);
        const tl_tensor *x = TENSOR("f32[2,4,6,4]~1");
        const tl_tensor *expected = RESULT(tl_cast, RUN(text, x), TL_F64);
        for (size_t j = 0; j < COUNT_OF(dtypes); j++) {
            const tl_tensor *y = RUN(text, RESULT(tl_cast, x, dtypes[j]));
            cr_assert_eq(tl_tensor_dtype(y), dtypes[j], "%s", text);
            assert_close(RESULT(tl_cast, y, TL_F64), expected, tolerances[j], tolerances[j]);
        }
        cr_assert_eq(tl_tensor_shape(RUN(text, TENSOR("f32[0,4,6,4]{}")))[0], 0, "%s", text);
        drop_kept();
    }
}
