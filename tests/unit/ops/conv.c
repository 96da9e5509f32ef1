/* Convolution by every method, against its definition in f64. */
#include "support/activation.h"
#include "support/convolution.h"

/* `slack` is the error allowed, in roundings of a number the size of a typical sum. */
static void check_convolution(tl_conv_options options, const int64_t x[4], int64_t outputs,
                              const int64_t taps[2], double slack, uint64_t *seed) {
    options.size = sizeof options;
    options.activation = (tl_activation)pick(seed, ACTIVATION_COUNT);
    convolution p = random_convolution(TL_F32, options, x, outputs, taps, seed);
    int64_t shape[4];
    if (!convolved_shape(&p, shape)) {
        assert_status(convolve(ctx, &p, slot()), TL_ERR_SHAPE, "too small");
    } else {
        p.residual =
            pick(seed, 2) ? in_some_layout(random_tensor(TL_F32, shape, 4, *seed), seed) : NULL;
        double typical = 1 + sqrt((double)tl_tensor_count(p.weight) / (double)outputs) / 3;
        assert_everywhere(convolve, &p, convolved(&p, shape), 0x1p-21, slack * typical * 0x1p-23);
    }
    drop_kept();
}

static int64_t from_1_to(int64_t most, uint64_t *seed) {
    return 1 + (int64_t)pick(seed, (uint64_t)most);
}

static void check_random_geometries(uint32_t flags, uint64_t seed) {
    for (int i = 0; i < 150; i++) {
        bool depthwise = i % 4 == 0;
        int64_t groups = depthwise ? from_1_to(50, &seed) : i % 4 == 1 ? from_1_to(3, &seed) : 1;
        int64_t taps[2];
        tl_conv_options o = random_geometry(flags, taps, &seed);
        o.groups = groups;
        int64_t x[] = {from_1_to(2, &seed), o.groups * (depthwise ? 1 : from_1_to(24, &seed)),
                       from_1_to(9, &seed), from_1_to(14, &seed)};
        check_convolution(o, x, o.groups * (depthwise ? 1 : from_1_to(36, &seed)), taps, 16, &seed);
    }
}

TEST(conv, matches_its_definition_for_any_geometry) {
    check_random_geometries(TL_CONV_NO_WINOGRAD, 1);
}

TEST(conv, transposed_matches_its_definition_for_any_geometry) {
    check_random_geometries(TL_CONV_TRANSPOSED, 2);
}

TEST(conv, winograd_matches_the_definition_with_both_tiles) {
    static const int64_t cases[][5] = {
        {1, 16, 1, 1, 16},     {2, 17, 5, 7, 33},  {1, 24, 23, 21, 71},
        {3, 32, 8, 4, 16},     {1, 64, 3, 10, 50}, {1, 270, 5, 6, 141},
        {2, 200, 11, 12, 193}, {1, 16, 6, 9, 8},   {2, 300, 9, 14, 13}};
    uint64_t seed = 3;
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        check_convolution(padded_by(i % 2 ? 1 : (int64_t)pick(&seed, 4), 0), cases[i / 2],
                          cases[i / 2][4], (int64_t[]){3, 3}, 64, &seed);
    }
}

TEST(conv, long_sums_and_pointwise_windows_match_the_definition) {
    uint64_t seed = 4;
    check_convolution(padded_by(0, 0), (int64_t[]){2, 300, 9, 9}, 40, (int64_t[]){1, 1}, 24, &seed);
    check_convolution(padded_by(1, TL_CONV_NO_WINOGRAD), (int64_t[]){1, 290, 4, 5}, 70,
                      (int64_t[]){3, 3}, 24, &seed);
    check_convolution(padded_by(1, TL_CONV_NO_WINOGRAD), (int64_t[]){1, 70, 1, 2}, 130,
                      (int64_t[]){3, 3}, 24, &seed);
    check_convolution(padded_by(5, 0), (int64_t[]){1, 2, 1, 400}, 5, (int64_t[]){1, 300}, 24,
                      &seed);
}

TEST(conv, few_outputs_in_a_group_match_the_definition) {
    uint64_t seed = 6;
    for (int64_t i = 0; i < 68; i++) {
        tl_conv_options options = padded_by(i % 2, i % 5 == 0 ? TL_CONV_TRANSPOSED : 0);
        options.flags |= TL_CONV_NO_WINOGRAD;
        options.groups = 1 + i % 3;
        options.stride[1] = 1 + i % 7 / 5;
        int64_t x[] = {1, options.groups * (2 + i / 2), 3, 2 + from_1_to(19, &seed)};
        check_convolution(options, x, options.groups * (1 + i % 17),
                          (int64_t[]){from_1_to(3, &seed), from_1_to(3, &seed)}, 16, &seed);
    }
    check_convolution(padded_by(2, 0), (int64_t[]){1, 130, 3, 11}, 6, (int64_t[]){5, 5}, 16, &seed);
    check_convolution(padded_by(1, 0), (int64_t[]){1, 1030, 2, 5}, 3, (int64_t[]){2, 2}, 16, &seed);
}

TEST(conv, narrow_groups_match_the_definition) {
    static const int64_t widths[][2] = {{4, 4}, {8, 4}, {4, 8}, {8, 8}, {20, 4}};
    uint64_t seed = 8;
    for (size_t i = 0; i < 20 * COUNT_OF(widths); i++) {
        const int64_t *width = widths[i % COUNT_OF(widths)];
        bool pointwise = i % 4 == 0;
        tl_conv_options options = padded_by(0, i % 3 == 0 ? TL_CONV_TRANSPOSED : 0);
        options.groups = 1 + from_1_to(8, &seed);
        int64_t taps[] = {1, 1};
        for (size_t axis = 0; !pointwise && axis < 2; axis++) {
            taps[axis] = from_1_to(4, &seed);
            options.stride[axis] = from_1_to(3, &seed);
            options.dilation[axis] = from_1_to(2, &seed);
            options.padding_before[axis] = (int64_t)pick(&seed, 4);
            options.padding_after[axis] = (int64_t)pick(&seed, 3);
        }
        int64_t x[] = {from_1_to(2, &seed), options.groups * width[0], from_1_to(8, &seed),
                       from_1_to(23, &seed)};
        check_convolution(options, x, options.groups * width[1], taps, 16, &seed);
    }
    tl_conv_options options = padded_by(1, 0);
    options.groups = 3;
    for (int64_t inputs = 64; inputs <= 68; inputs += 4) { /* the longest sums, and longer ones */
        check_convolution(options, (int64_t[]){1, 3 * inputs, 5, 9}, 12, (int64_t[]){4, 4}, 16,
                          &seed);
    }
    check_convolution(options, (int64_t[]){1, 12, 2, 530}, 12, (int64_t[]){3, 3}, 16, &seed);
}

TEST(conv, a_nan_stays_in_its_narrow_group) {
    tl_tensor *weight = zeros(TL_F32, SHAPE(20, 4, 1, 1));
    tl_tensor *x = zeros(TL_F32, SHAPE(1, 20, 1, 7));
    tl_tensor *expected = zeros(TL_F32, SHAPE(1, 20, 1, 7));
    set_element(x, 5 * 7 + 2, NAN);
    for (int64_t channel = 4; channel < 8; channel++) {
        set_element(expected, channel * 7 + 2, NAN);
    }
    convolution p = {weight, NULL, x, NULL, {.size = sizeof p.options, .groups = 5}};
    assert_everywhere(convolve, &p, expected, 0, 0);
}

TEST(conv, depthwise_windows_slide_over_both_edges) {
    static const int64_t channels[] = {2, 4, 7, 8, 9, 16, 17, 40};
    static const int64_t widths[] = {1, 2, 7, 8, 9, 16, 17, 35, 530};
    uint64_t seed = 7;
    for (int64_t i = 0; i < 6 * (int64_t)COUNT_OF(widths) * 2; i++) {
        int64_t taps[] = {from_1_to(4, &seed), 3 + i % 3 * 2};
        tl_conv_options options = padded_by(1, 0);
        options.groups = channels[pick(&seed, COUNT_OF(channels))];
        options.stride[1] = 1 + i / 3 % 2;
        options.padding_before[1] = (int64_t)pick(&seed, 10);
        options.padding_after[1] = (int64_t)pick(&seed, 10);
        int64_t x[] = {1, options.groups, 3, widths[i / 6 % (int64_t)COUNT_OF(widths)]};
        check_convolution(options, x, options.groups, taps, 16, &seed);
    }
}

TEST(conv, depthwise_channels_that_collide_in_the_cache_match_the_definition) {
    uint64_t seed = 8;
    for (int64_t stride = 1; stride <= 2; stride++) {
        tl_conv_options options = padded_by(1, 0);
        options.stride[1] = stride;
        options.groups = 128 / stride;
        int64_t x[] = {1, options.groups, 4, 15};
        check_convolution(options, x, options.groups, (int64_t[]){3, 3}, 16, &seed);
    }
}

TEST(conv, images_done_in_parts_match_the_definition) {
    static const int64_t images[][4] = {{1, 40, 70, 61}, {1, 40, 7, 1100}, {9, 40, 17, 18}};
    uint64_t seed = 5;
    for (size_t i = 0; i < 2 * COUNT_OF(images); i++) {
        tl_conv_options options = padded_by(1, i % 2 ? TL_CONV_TRANSPOSED : 0);
        options.stride[1] = 2;
        options.groups = i % 3 == 0 ? 40 : 1;
        check_convolution(options, images[i / 2], options.groups == 1 ? 3 : 40, (int64_t[]){3, 2},
                          24, &seed);
    }
}

TEST(conv, strides_change_neither_the_bits_nor_the_scratch_much) {
    convolution p = {random_tensor(TL_F32, SHAPE(16, 16, 3, 3), 1), NULL,
                     random_tensor(TL_F32, SHAPE(1, 16, 301, 502), 2), NULL, padded_by(1, 0)};
    tl_tensor *planar = zeros(TL_F32, SHAPE(1, 16, 301, 502));
    assert_ok(convolve(ctx, &p, &planar));
    cr_assert_lt(live_counts(runtime).peak_bytes, 2 << 20, "the image has 9 MiB");
    p.x = RESULT(tl_channels_last, p.x);
    p.weight = RESULT(tl_tensor_slice,
                      RESULT(tl_concatenate, (const tl_tensor *[]){p.weight, p.weight}, 2, 1), 1,
                      16, 32, 1);
    assert_same_bits(RESULT(convolve, &p), planar);
}

TEST(conv, a_new_result_keeps_the_layout_of_its_input) {
    convolution p = {zeros(TL_F32, SHAPE(4, 1, 1, 1)), NULL, zeros(TL_F32, SHAPE(2, 1, 3, 5)), NULL,
                     padded_by(0, 0)};
    cr_assert_arr_eq(tl_tensor_strides(RESULT(convolve, &p)), ((int64_t[]){60, 15, 5, 1}),
                     sizeof(int64_t[4]));
    p.x = RESULT(tl_channels_last, p.x);
    cr_assert_arr_eq(tl_tensor_strides(RESULT(convolve, &p)), ((int64_t[]){60, 1, 20, 4}),
                     sizeof(int64_t[4]));
}

TEST(conv, one_dimension_without_a_batch_folds_a_norm) {
    convolution p = {
        tensor_of(TL_F16, SHAPE(1, 1, 2), VALUES(1, 10)),
        tensor_of(TL_F64, SHAPE(1), VALUES(1)),
        tensor_of(TL_F32, SHAPE(1, 4), VALUES(1, 2, 3, 4)),
        NULL,
        {.size = sizeof p.options, .stride = {2}, .padding_before = {1}, .padding_after = {1}}};
    assert_values(RESULT(convolve, &p), SHAPE(1, 3), VALUES(11, 33, 5));
    p.options.norm_mean = tensor_of(TL_F32, SHAPE(1), VALUES(3));
    p.options.norm_variance = tensor_of(TL_F32, SHAPE(1), VALUES(15));
    p.options.norm_eps = 1;
    p.options.norm_weight = tensor_of(TL_F32, SHAPE(1), VALUES(2));
    p.options.norm_bias = tensor_of(TL_F32, SHAPE(1), VALUES(100));
    assert_values(RESULT(convolve, &p), SHAPE(1, 3), VALUES(104, 115, 101));
}

TEST(conv, an_option_that_would_have_no_effect_is_refused) {
    static const struct {
        tl_conv_options options;
        const char *text;
    } wrong[] = {
        {{.stride = {1, 2}}, "stride is [1, 2], but a 1-D window has no second axis"},
        {{.dilation = {0, 2}}, "dilation is [0, 2]"},
        {{.padding_before = {0, 1}}, "padding_before is [0, 1]"},
        {{.padding_after = {2, 1}}, "padding_after is [2, 1]"},
        {{.stride = {2}, .output_padding = {0, 1}, .flags = TL_CONV_TRANSPOSED}, "output_padding"},
        {{.negative_slope = 0.2, .activation = TL_ACTIVATION_RELU}, "not a leaky ReLU"},
        {{.flags = TL_CONV_SLOPED}, "not a leaky ReLU"},
        {{.norm_eps = 0.1}, "needs both norm_mean and norm_variance"}};
    convolution p = {.weight = tensor_of(TL_F32, SHAPE(1, 1, 1), VALUES(1)),
                     .x = tensor_of(TL_F32, SHAPE(1, 3), VALUES(1, 2, 3))};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        p.options = wrong[i].options;
        p.options.size = sizeof p.options;
        assert_status(convolve(ctx, &p, slot()), TL_ERR_ARGUMENT, wrong[i].text);
    }
    for (int64_t second = 0; second <= 2; second++) {
        p.options = (tl_conv_options){.size = sizeof p.options, .stride = {2, second}};
        assert_values(RESULT(convolve, &p), SHAPE(1, 2), VALUES(1, 3));
    }
}

TEST(conv, names_what_is_wrong) {
    convolution p = {zeros(TL_F32, SHAPE(4, 2, 3, 3)), NULL, zeros(TL_F32, SHAPE(1, 3, 5, 5)), NULL,
                     padded_by(0, 0)};
    assert_status(convolve(ctx, &p, slot()), TL_ERR_SHAPE, "the layer takes 2 channels");
    p.x = zeros(TL_F64, SHAPE(1, 2, 5, 5));
    assert_status(convolve(ctx, &p, slot()), TL_ERR_DTYPE,
                  "x is f64, which is not supported: expected f32");
    p.options.norm_mean = p.x;
    assert_status(convolve(ctx, &p, slot()), TL_ERR_ARGUMENT, "both norm_mean and norm_variance");
    p.options.output_padding[0] = 1;
    assert_status(convolve(ctx, &p, slot()), TL_ERR_ARGUMENT, "output_padding is for a transposed");
    p.options.stride[1] = -1;
    assert_status(convolve(ctx, &p, slot()), TL_ERR_ARGUMENT, "stride must be 1 or more");
    p.options.groups = 3;
    assert_status(convolve(ctx, &p, slot()), TL_ERR_SHAPE, "does not split into 3 groups");
}
