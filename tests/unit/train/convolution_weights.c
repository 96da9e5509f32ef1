/* The gradient of tl_convolve's weight, on shapes too large for finite differences. */
#include "support/digest.h"

#include "support/convolution.h"

#include <math.h>

/* The weight's gradient by its definition, for a convolution that is not transposed. */
static tl_tensor *weight_gradient_of(const convolution *p, const tl_tensor *seed) {
    const tl_conv_options *o = &p->options;
    const int64_t *w = tl_tensor_shape(p->weight), *x = tl_tensor_shape(p->x),
                  *y = tl_tensor_shape(seed);
    const double *inputs = values_of(p->x), *seeds = values_of(seed);
    tl_tensor *result = zeros(TL_F64, w, 4);
    double *sums = tl_tensor_data_mut(result);
    for (int64_t i = 0; i < tl_tensor_count(result); i++) {
        const int64_t output = i / (w[1] * w[2] * w[3]);
        const int64_t input = output / (w[0] / o->groups) * w[1] + i / (w[2] * w[3]) % w[1];
        const int64_t top = i / w[3] % w[2] * o->dilation[0] - o->padding_before[0];
        const int64_t left = i % w[3] * o->dilation[1] - o->padding_before[1];
        for (int64_t line = 0; line < y[0] * y[2]; line++) {
            const int64_t n = line / y[2], row = top + line % y[2] * o->stride[0];
            for (int64_t j = 0, column = left; j < y[3]; j++, column += o->stride[1]) {
                const bool inside = row >= 0 && row < x[2] && column >= 0 && column < x[3];
                sums[i] += seeds[((n * y[1] + output) * y[2] + line % y[2]) * y[3] + j] *
                           (inside ? inputs[((n * x[1] + input) * x[2] + row) * x[3] + column] : 0);
            }
        }
    }
    return result;
}

/* The residual stands for the gradient of the result. */
static tl_status weight_gradient(tl_context *context, const void *user, tl_tensor **result) {
    const convolution *p = user;
    tl_tape *tape;
    tl_tensor *weight, *y = NULL;
    assert_ok(tl_tape_create(context, &tape));
    assert_ok(tl_tape_watch(context, tape, p->weight, &weight));
    assert_ok(tl_convolve(context, p->x, weight, NULL, &p->options, &y));
    assert_ok(tl_tape_backward(context, tape, y, p->residual, NULL));
    assert_ok(tl_tape_gradients(context, tape, &p->weight, 1, result));
    tl_tensor_destroy(y);
    tl_tensor_destroy(weight);
    tl_tape_destroy(tape);
    return TL_OK;
}

static convolution with_seed(tl_conv_options o, const int64_t x[4], int64_t outputs,
                             const int64_t taps[2], uint64_t seed) {
    convolution p = random_convolution(TL_F32, o, x, outputs, taps, &seed);
    int64_t shape[4];
    convolved_shape(&p, shape);
    p.residual = in_some_layout(random_tensor(TL_F32, shape, 4, seed), &seed);
    return p;
}

static void assert_weight_gradient(const convolution *p) {
    const int64_t terms = tl_tensor_count(p->residual) / tl_tensor_shape(p->residual)[1];
    assert_everywhere(weight_gradient, p, weight_gradient_of(p, p->residual), 1e-5,
                      4e-6 * sqrt((double)terms));
    drop_kept();
}

TEST(weight_gradient, matches_the_definition_in_blocks_and_parts) {
    /* The input's shape, then outputs, groups, the window's height and width, stride and dilation.
     */
    static const int64_t cases[][10] = {
        {3, 16, 26, 27, 18, 1, 3, 3, 1, 1}, {1, 131, 4, 7, 137, 1, 3, 3, 1, 1},
        {2, 3, 45, 44, 9, 1, 7, 7, 2, 1},   {1, 260, 2, 3, 131, 1, 1, 2, 1, 1},
        {1, 70, 4, 5, 5, 1, 3, 3, 2, 1},    {2, 35, 17, 40, 35, 35, 3, 5, 1, 1},
        {1, 3, 1, 1100, 3, 3, 1, 4, 2, 3},  {1, 2, 90, 91, 2, 2, 2, 2, 2, 80},
        {2, 32, 8, 7, 48, 8, 3, 3, 1, 1},   {1, 300, 16, 16, 300, 300, 3, 3, 1, 1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const int64_t *c = cases[i];
        tl_conv_options o = padded_by(1, 0);
        o.groups = c[5];
        o.stride[0] = o.stride[1] = c[8];
        o.dilation[0] = o.dilation[1] = c[9];
        const convolution p = with_seed(o, c, c[4], c + 6, i);
        assert_weight_gradient(&p);
    }
}

TEST(weight_gradient, takes_an_outlier_only_to_the_taps_that_meet_it) {
    static const double outliers[] = {NAN, INFINITY, -1e30, 1e7};
    for (size_t i = 0; i < 4 * COUNT_OF(outliers); i++) {
        convolution p =
            with_seed(padded_by(1, 0), (int64_t[]){1, 16, 8, 7}, 17, (int64_t[]){3, 3}, i);
        /* A corner, where some taps do not meet it. */
        set_element((tl_tensor *)(i % 2 ? p.x : p.residual), i % 4 < 2 ? 56 : 55, outliers[i / 4]);
        assert_weight_gradient(&p);
    }
}

TEST(weight_gradient, ignores_huge_inputs_under_a_zero_gradient) {
    convolution p =
        with_seed(padded_by(1, 0), (int64_t[]){1, 16, 16, 19}, 16, (int64_t[]){3, 3}, 1);
    for (int64_t i = 0; i < tl_tensor_count(p.x); i++) {
        if (i % 19 % 6 == 3) {
            set_element((tl_tensor *)p.x, i, 1e9);
        }
        if (i % 19 % 6 >= 2 && i % 19 % 6 <= 4) {
            set_element((tl_tensor *)p.residual, i, 0);
        }
    }
    assert_weight_gradient(&p);
}

TEST(weight_gradient, has_the_same_bits_in_any_layout) {
    for (int64_t method = 0; method < 3; method++) {
        tl_conv_options o = padded_by(1, method == 0 ? TL_CONV_NO_WINOGRAD : 0);
        o.groups = method == 1 ? 16 : 1;
        convolution p = with_seed(o, (int64_t[]){2, 16, 60, 61}, 16, (int64_t[]){3, 3}, 1);
        p.x = RESULT(tl_contiguous, p.x);
        p.residual = RESULT(tl_contiguous, p.residual);
        p.weight = RESULT(tl_contiguous, p.weight);
        const tl_tensor *planar = RESULT(weight_gradient, &p);
        cr_assert_eq(tl_tensor_strides(planar)[3], 1);
        p.x = RESULT(tl_channels_last, p.x);
        p.residual = RESULT(tl_channels_last, p.residual);
        p.weight = RESULT(tl_channels_last, p.weight);
        const tl_tensor *interleaved = RESULT(weight_gradient, &p);
        cr_assert_eq(tl_tensor_strides(interleaved)[3], tl_tensor_strides(p.weight)[3]);
        assert_same_bits(interleaved, planar);
        drop_kept();
    }
}

/* The methods round differently, so a gradient that was all done directly has the direct bits. */
TEST(weight_gradient, leaves_rectified_activations_to_winograds_method) {
    convolution p = with_seed(padded_by(1, 0), (int64_t[]){2, 24, 7, 7}, 16, (int64_t[]){3, 3}, 1);
    p.x = RESULT(tl_unary, TL_UNARY_RELU, p.x);
    const tl_tensor *gradient = RESULT(weight_gradient, &p);
    p.options.flags = TL_CONV_NO_WINOGRAD;
    const tl_tensor *direct = RESULT(weight_gradient, &p);
    int64_t same = 0;
    for (int64_t i = 0; i < tl_tensor_count(direct); i++) {
        same += element(gradient, i) == element(direct, i);
    }
    cr_assert_lt(same, tl_tensor_count(direct) / 4);
}

/* im2col of this image would have 25 MiB. The tape holds a copy of the image and of the seed. */
TEST(weight_gradient, needs_little_memory_beside_the_images) {
    const tl_tensor *x = zeros(TL_F32, SHAPE(4, 16, 96, 120));
    const size_t image_bytes = (size_t)tl_tensor_count(x) * sizeof(float);
    for (int64_t method = 0; method < 3; method++) {
        convolution p = {
            .x = x, .residual = x, .options = padded_by(1, method == 0 ? TL_CONV_NO_WINOGRAD : 0)};
        p.options.groups = method == 1 ? 16 : 1;
        p.weight = random_tensor(TL_F32, SHAPE(16, 16 / p.options.groups, 3, 3), 1);
        tl_runtime *measured;
        tl_context *context;
        tl_tensor *gradient = NULL;
        assert_ok(tl_runtime_create(NULL, NULL, &measured));
        assert_ok(tl_context_create(
            measured, OPTIONS(tl_context_options, .threads = 1, .flags = TL_CONTEXT_NO_CACHE), NULL,
            &context));
        assert_ok(weight_gradient(context, &p, &gradient));
        cr_assert_lt(live_counts(measured).peak_bytes, 3 * image_bytes + (3 << 19));
        tl_tensor_destroy(gradient);
        tl_context_destroy(context);
        destroy_unleaked(measured);
    }
}

/* Each method, with channels past a vector, a panel and a block, and some with an outlier. */
static void convolutions_and_gradients(void) {
    /* Inputs, outputs, groups, the window's side, the stride, and the image's width. */
    static const int64_t cases[][6] = {
        {19, 37, 1, 3, 1, 7}, {19, 37, 1, 3, 1, 8}, {16, 16, 1, 3, 1, 260}, {270, 141, 1, 3, 1, 4},
        {3, 21, 1, 5, 2, 99}, {70, 19, 1, 3, 2, 7}, {70, 70, 70, 3, 2, 9},  {24, 24, 6, 3, 1, 4}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const int64_t *c = cases[i];
        tl_conv_options o = padded_by(1, 0);
        o.groups = c[2];
        o.stride[0] = o.stride[1] = c[4];
        convolution p =
            with_seed(o, (int64_t[]){2, c[0], 4, c[5]}, c[1], (int64_t[]){c[3], c[3]}, i);
        set_element((tl_tensor *)p.x, 0, i % 2 ? 1e4 : 1);
        note_bits(RESULT(convolve_plain, &p));
        note_bits(RESULT(weight_gradient, &p));
        p.x = p.residual;
        p.bias = NULL;
        p.options.flags = TL_CONV_TRANSPOSED;
        note_bits(RESULT(convolve_plain, &p));
        drop_kept();
    }
}

TEST(same_bits, in_plain_convolutions_and_their_gradients) {
    assert_digest(convolutions_and_gradients, 0x9CFD793FDD3A0093);
}
