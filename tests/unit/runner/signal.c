/* The operators DFT, STFT, the windows, MelWeightMatrix, GridSample, AffineGrid and Einsum. */
#include "support/onnx.h"

TEST(signal_operators, dft_has_four_forms_and_two_default_axes) {
    const tl_tensor *x = TENSOR("f32[1, 4, 1]{1, 2, 3, 4}");
    assert_gives("f32[1, 4, 2]{10, 0, -2, 2, -2, 0, -2, -2}", "DFT(x)", x);
    assert_gives("f32[1, 2, 2]{3, 0, -1, 0}", "DFT<onesided=1>(x, 2)", x);
    assert_gives("f32[1, 4, 2]{2.5, 0, -0.5, -0.5, -0.5, 0, -0.5, 0.5}", "DFT<inverse=1>(x, , 1)",
                 x);
    assert_gives("f32[1, 4, 1]{1, 2, 3, 4}", "DFT<inverse=1, onesided=1>(DFT<onesided=1>(x))", x);
    const tl_tensor *pair = TENSOR("f16[1, 2, 1, 2]{1, 2, 3, 5}");
    assert_gives("f16[1, 2, 1, 2]{4, 7, -2, -3}", "opset 17; DFT(x)", pair);
    assert_gives("f16[1, 2, 1, 2]{1, 2, 3, 5}", "opset 20; DFT(x)", pair);
    assert_run_fails(TL_ERR_SHAPE, "imaginary parts", "DFT(x, , -1)", x);
    assert_run_fails(TL_ERR_SHAPE, "takes a real one", "DFT<onesided=1>(x)", pair);
}

TEST(signal_operators, stft_takes_a_window_or_a_length) {
    assert_gives("f32[1, 2, 2, 2]{21, 0, -19, 0, 43, 0, -37, 0}", "STFT(x, 2, [1.0, 10])",
                 TENSOR("f32[1, 5]{1, 2, 3, 4, 5}"));
    const tl_tensor *x = TENSOR("f32[1, 2, 2]{1, 2, 3, 5}");
    assert_gives("f32[1, 1, 2, 2]{4, 7, -2, -3}", "STFT<onesided=0>(x, 1, , 2)", x);
    assert_run_fails(TL_ERR_SHAPE, "window", "STFT(x, 1, [1.0], 2)", x);
    assert_run_fails(TL_ERR_ARGUMENT, "frame_step", "STFT(x, 0)", x);
}

TEST(signal_operators, windows_are_periodic_by_default) {
    assert_gives("f32[4]{0, 0.5, 1, 0.5}", "HannWindow(n)", TENSOR("4"));
    assert_gives_close(TENSOR("f64[3]{0.0869565217, 1, 0.0869565217}"), 0, 1e-9,
                       "HammingWindow<periodic=0, output_datatype=11>(n)", TENSOR("3"));
    assert_gives_close(TENSOR("[0.0, 0.34, 1, 0.34]"), 0, 1e-7, "BlackmanWindow(n)", TENSOR("4"));
}

/* The corners are at 0, 615, 1769 and 3936 Hz, which are the bins 0, 0, 1 and 4. */
TEST(signal_operators, mel_filters_are_triangles_between_whole_bins) {
    assert_gives_close(
        TENSOR("f32[9, 2]{1, 0, 0, 1, 0, 0.6666667, 0, 0.3333333, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}"),
        0, 1e-7, "MelWeightMatrix(n, 16, 16000, 0.0, 8000.0)", TENSOR("2"));
    assert_run_fails(TL_ERR_ARGUMENT, "half the sample rate",
                     "MelWeightMatrix(n, 16, 16000, 0.0, 16000.0)", TENSOR("2"));
}

TEST(signal_operators, grid_sample_takes_any_dtype_and_the_names_of_its_opset) {
    const tl_tensor *grid = TENSOR("f32[1, 1, 2, 2]{0.25, 0, 3, 0}");
    assert_gives("f32[1, 1, 1, 2]{17.5, 0}", "opset 16; GridSample<mode=\"bilinear\">(x, g)",
                 TENSOR("f32[1, 1, 1, 2]{10, 20}"), grid);
    assert_gives("i32[1, 1, 1, 2]{16777217}",
                 "GridSample<mode=\"nearest\", padding_mode=\"border\">(x, g)",
                 TENSOR("i32[1, 1, 1, 2]{1, 16777217}"), grid);
}

/* The cubic gives about -24, 255 and 279, and the line 1.75. */
TEST(signal_operators, sampled_integers_are_rounded_and_saturate) {
    assert_gives("u8[1, 1, 3]{0, 255, 255}",
                 "GridSample<mode=\"cubic\", padding_mode=\"border\">(x, g)",
                 TENSOR("u8[1, 1, 4]{0, 0, 255, 255}"), TENSOR("f32[1, 3, 1]{-0.5, 0.25, 0.5}"));
    assert_gives("i32[1, 1, 1]{2}", "GridSample(x, g)", TENSOR("i32[1, 1, 2]{1, 2}"),
                 TENSOR("f32[1, 1, 1]{0.25}"));
}

/* Half a pixel outside, the taps are 10, 10, 10 and 20, and the last one's weight is -3 / 32. */
TEST(signal_operators, cubic_sampling_moves_each_tap_to_the_border) {
    assert_gives("f32[1, 1, 1, 2]{9.0625, 10}",
                 "GridSample<mode=\"cubic\", padding_mode=\"border\", align_corners=1>(x, g)",
                 TENSOR("f32[1, 1, 1, 2]{10, 20}"), TENSOR("f32[1, 1, 2, 2]{-2, 0, -9, 0}"));
}

TEST(signal_operators, affine_grid_maps_the_centres_or_the_corners) {
    const tl_tensor *theta = TENSOR("f32[1, 2, 3]{2, 0, 1, 0, 4, 0}");
    assert_gives("f32[1, 2, 2, 2]{0, -2, 2, -2, 0, 2, 2, 2}", "AffineGrid(t, [1, 3, 2, 2])", theta);
    assert_gives("f32[1, 1, 2, 2]{-1, 0, 3, 0}", "AffineGrid<align_corners=1>(t, [1, 3, 1, 2])",
                 theta);
    assert_gives("f16[1, 2, 1, 1, 3]{-0.5, 1, 0, 0.5, 1, 0}", "AffineGrid(t, [1, 1, 2, 1, 1])",
                 TENSOR("f16[1, 3, 4]{0, 0, 1, 0, 0, 0, 0, 1, 1, 1, 0, 0}"));
    assert_run_fails(TL_ERR_SHAPE, "theta", "AffineGrid(t, [2, 3, 2, 2])", theta);
}

TEST(signal_operators, einsum_checks_its_equation_at_load) {
    assert_gives("i64[2]{13, 18}", "Einsum<equation=\"ii,ij->j\">(x, x)",
                 TENSOR("i64[2, 2]{1, 2, 3, 4}"));
    assert_load_fails(TL_ERR_ARGUMENT, "takes 2 operands", "Einsum<equation=\"i,i\">(x)");
}
