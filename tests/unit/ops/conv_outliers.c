/* Convolution of pixels and weights that are huge, infinite or NaN, against its definition. */
#include "support/convolution.h"

#include <float.h>
#include <math.h>

/* A 3x3 convolution that keeps the size of its image. */
static convolution winograd_layer(int64_t inputs, int64_t outputs, int64_t height, int64_t width) {
    return (convolution){random_tensor(TL_F32, SHAPE(outputs, inputs, 3, 3), 1),
                         random_tensor(TL_F32, SHAPE(outputs), 2),
                         random_tensor(TL_F32, SHAPE(1, inputs, height, width), 3),
                         random_tensor(TL_F32, SHAPE(1, outputs, height, width), 4),
                         padded_by(1, 0)};
}

static void set(const tl_tensor *x, int64_t index, double value) {
    set_element((tl_tensor *)x, index, value);
}

static void scale(const tl_tensor *x, int64_t first, int64_t count, double factor) {
    for (int64_t i = first; i < first + count; i++) {
        set(x, i, element(x, i) * factor);
    }
}

static void assert_as_defined(const convolution *p, double atol) {
    assert_everywhere(convolve, p, convolved(p, tl_tensor_shape(p->residual)), 1e-5, atol);
    drop_kept();
}

TEST(conv_outliers, a_pixel_reaches_only_the_windows_that_hold_it) {
    static const double outliers[] = {NAN, INFINITY, -INFINITY, -FLT_MAX, 1e20, 1e8, 1e5};
    enum { HEIGHT = 7, WIDTH = 9, PIXELS = HEIGHT * WIDTH };
    for (int64_t i = 0; i < 2 * PIXELS; i++) {
        convolution p = i < PIXELS ? winograd_layer(16, 8, HEIGHT, WIDTH)
                                   : winograd_layer(19, 37, HEIGHT, WIDTH);
        int64_t channel = i % tl_tensor_shape(p.x)[1];
        set(p.x, channel * PIXELS + i % PIXELS, outliers[(i + i / WIDTH) % COUNT_OF(outliers)]);
        p.options.activation = i % 3 == 0 ? TL_ACTIVATION_LEAKY_RELU : TL_ACTIVATION_NONE;
        assert_as_defined(&p, 1e-4);
    }
}

TEST(conv_outliers, a_pixel_of_any_size_leaves_other_windows_within_a_thousandth) {
    for (int power = 2; power < 24; power++) {
        convolution p = winograd_layer(16, 8, 8, 8);
        set(p.x, power / 4 * 8 + power % 4, ldexp(1, power));
        assert_as_defined(&p, 1e-3);
    }
}

TEST(conv_outliers, the_small_tile_keeps_an_infinity_and_a_zero_weight_cancels_a_huge_pixel) {
    static const double outliers[] = {-INFINITY, -FLT_MAX, 1e8};
    for (size_t i = 0; i < COUNT_OF(outliers); i++) {
        convolution p = winograd_layer(193, 192, 3, 5);
        set(p.x, 6 + (int64_t)i, outliers[i]);
        set(p.weight, 4, 0);
        assert_as_defined(&p, 1e-3);
    }
}

TEST(conv_outliers, a_region_without_data_stays_where_it_is) {
    convolution p = winograd_layer(17, 40, 14, 110);
    for (int64_t pixel = 3 * 110 + 50; pixel < 9 * 110 + 21; pixel++) {
        set(p.x, pixel, NAN);
    }
    p.x = RESULT(tl_channels_last, p.x);
    assert_as_defined(&p, 1e-4);
}

TEST(conv_outliers, a_channel_in_other_units_does_not_hide_a_pixel) {
    convolution p = winograd_layer(16, 8, 8, 8);
    scale(p.x, 0, 64, 1e6);
    for (int64_t output = 0; output < 8; output++) {
        scale(p.weight, output * 16 * 9, 9, 1e-6);
    }
    set(p.x, 64 + 2 * 8 + 2, 1e6);
    assert_as_defined(&p, 1e-4);
}

TEST(conv_outliers, a_huge_weight_reaches_only_the_sums_that_use_it) {
    static const double outliers[] = {1e5, 1e8, 1e20, -FLT_MAX};
    for (size_t i = 0; i < COUNT_OF(outliers); i++) {
        convolution p = winograd_layer(16, 8, 6, 7);
        set(p.weight, 150 + 2 * (int64_t)i, outliers[i]);
        assert_as_defined(&p, 1e-4);
    }
}

/* The two methods round differently, so a tile that was done directly has the direct bits. */
TEST(conv_outliers, rectified_activations_are_left_to_winograds_method) {
    enum { SIDE = 21, PIXELS = SIDE * SIDE };
    for (int64_t channels = 16; channels <= 208; channels += 192) {
        convolution p = winograd_layer(channels, channels + 16, SIDE, SIDE);
        p.x = RESULT(tl_unary, TL_UNARY_RELU, p.x);
        scale(p.weight, 0, channels * 9, 1e-20); /* a faded output, with one tap left */
        set(p.weight, 0, 1e-10);
        tl_tensor *y = RESULT(convolve, &p);
        p.options.flags = TL_CONV_NO_WINOGRAD;
        tl_tensor *direct = RESULT(convolve, &p);
        for (int64_t pixel = 0; pixel < PIXELS; pixel++) {
            bool same = true;
            for (int64_t at = pixel; at < tl_tensor_count(y); at += PIXELS) {
                same = same && element(y, at) == element(direct, at);
            }
            cr_assert_not(same, "pixel %d was done directly", (int)pixel);
        }
    }
}

/* Padding is zeros, which make it NaN. A transposed convolution has no terms there. */
TEST(conv_outliers, an_infinite_weight_meets_the_padding_alike_in_every_method) {
    /* Groups, and the inputs and outputs of one: depthwise, narrow groups, thin and wide. */
    static const int64_t layers[][3] = {{19, 1, 1}, {64, 1, 1}, {5, 4, 4},  {3, 8, 8},
                                        {1, 3, 2},  {1, 20, 4}, {1, 5, 24}, {2, 20, 9},
                                        {1, 16, 8}, {1, 20, 40}};
    uint64_t seed = 1;
    for (size_t i = 0; i < 8 * COUNT_OF(layers); i++) {
        const int64_t *layer = layers[i / 8];
        bool transposed = i % 2 == 1, is_plain_3x3 = i % 8 < 2;
        tl_conv_options o = padded_by(!transposed, transposed ? TL_CONV_TRANSPOSED : 0);
        o.groups = layer[0];
        o.activation = i % 3 == 0 ? TL_ACTIVATION_RELU6 : TL_ACTIVATION_NONE;
        int64_t taps[] = {3, 3};
        for (size_t axis = 0; !is_plain_3x3 && axis < 2; axis++) {
            taps[axis] = 1 + (int64_t)pick(&seed, 5);
            o.stride[axis] = 1 + (int64_t)pick(&seed, 2);
            o.dilation[axis] = 1 + (int64_t)pick(&seed, 4) / 3;
            o.padding_before[axis] = (int64_t)pick(&seed, 3);
            o.padding_after[axis] = (int64_t)pick(&seed, 3);
        }
        int64_t shape[] = {1, o.groups * layer[2], convolved_size(&o, 0, 9, taps[0]),
                           convolved_size(&o, 1, 17, taps[1])};
        convolution p = {random_tensor(TL_F32,
                                       SHAPE(o.groups * layer[2 - transposed],
                                             layer[1 + transposed], taps[0], taps[1]),
                                       i),
                         NULL, random_tensor(TL_F32, SHAPE(1, o.groups * layer[1], 9, 17), i + 1),
                         zeros(TL_F32, shape, 4), o};
        int64_t count = tl_tensor_count(p.weight);
        set(p.weight, 0, INFINITY);
        set(p.weight, count - 1, -INFINITY);
        set(p.weight, (int64_t)pick(&seed, (uint64_t)count), i % 4 < 2 ? INFINITY : NAN);
        assert_as_defined(&p, 1e-4);
    }
}

TEST(conv_outliers, a_packed_layer_has_one_size_whatever_its_weights) {
    static const double weights[] = {0, 1e8, NAN};
    convolution p = winograd_layer(16, 8, 1, 1);
    int64_t sizes[COUNT_OF(weights)];
    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        tl_conv *layer;
        set(p.weight, 0, weights[i]);
        assert_ok(tl_conv_create(ctx, p.weight, NULL, NULL, &layer));
        sizes[i] = tl_tensor_count(RESULT(tl_conv_packed, layer));
        tl_conv_destroy(layer);
        cr_assert_eq(sizes[i], sizes[0]);
    }
}
