/* The gradients of tl_convolve and of the convolution layer. */
#include "support/convolution.h"
#include "support/activation.h"
#include "support/gradient.h"

static tl_status plain(tl_context *context, const tl_tensor *const *inputs, const void *user,
                       tl_tensor **result) {
    const convolution *p = user;
    return tl_convolve(context, inputs[0], inputs[1], p->bias != NULL ? inputs[2] : NULL,
                       &p->options, result);
}

static void assert_matches_differences(const convolution *p) {
    check_gradients(plain, p, (const tl_tensor *[]){p->x, p->weight, p->bias},
                    2 + (p->bias != NULL), true, __FILE__, __LINE__);
    drop_kept();
}

/* Groups, and the inputs and outputs of one: each method, forward and backward. */
static const int64_t LAYERS[][3] = {{1, 3, 20}, {1, 19, 18}, {1, 9, 3}, {37, 1, 1},
                                    {3, 4, 4},  {2, 5, 9},   {4, 1, 2}, {1, 1, 1}};

/* Returns false if the window does not fit. */
static bool random_layer(size_t i, convolution *p, uint64_t *seed) {
    const int64_t *layer = LAYERS[i / 2 % COUNT_OF(LAYERS)];
    int64_t taps[2], shape[4];
    tl_conv_options o = random_geometry(i % 2 ? TL_CONV_TRANSPOSED : 0, taps, seed);
    o.groups = layer[0];
    o.activation = (tl_activation)(i % ACTIVATION_COUNT);
    const int64_t x[] = {1 + (int64_t)pick(seed, 2), layer[0] * layer[1], 4 - (int64_t)i % 2, 7};
    *p = random_convolution(TL_F64, o, x, layer[0] * layer[2], taps, seed);
    return convolved_shape(p, shape);
}

/* A window that is all padding puts a sum of no terms on an activation's kink, so a bias moves it.
 */
static void add_bias(convolution *p) {
    int64_t shape[4];
    convolved_shape(p, shape);
    p->bias = random_tensor(TL_F64, shape + 1, 1, 5);
}

TEST(convolution_gradients, match_differences_for_any_geometry) {
    uint64_t seed = 1;
    for (size_t i = 0; i < 4 * COUNT_OF(LAYERS);) {
        convolution p;
        if (random_layer(i, &p, &seed)) {
            if (p.options.activation != TL_ACTIVATION_NONE) {
                add_bias(&p);
            }
            assert_matches_differences(&p);
            i++;
        }
    }
}

TEST(convolution_gradients, match_differences_in_one_dimension_and_past_the_stride) {
    convolution p = {random_tensor(TL_F64, SHAPE(3, 2, 2), 1),
                     random_tensor(TL_F64, SHAPE(3), 2),
                     random_tensor(TL_F64, SHAPE(2, 8), 3),
                     NULL,
                     {.size = sizeof p.options, .stride = {3}, .padding_before = {1}}};
    assert_matches_differences(&p);
    p = (convolution){random_tensor(TL_F64, SHAPE(2, 3, 2), 1),
                      NULL,
                      random_tensor(TL_F64, SHAPE(2, 2, 4), 3),
                      NULL,
                      {.size = sizeof p.options,
                       .dilation = {3},
                       .output_padding = {2},
                       .flags = TL_CONV_TRANSPOSED}};
    assert_matches_differences(&p);
}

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

TEST(convolution_gradients, of_the_weight_match_the_definition_in_blocks_and_parts) {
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

TEST(convolution_gradients, of_the_weight_take_an_outlier_only_to_the_taps_that_meet_it) {
    static const double outliers[] = {NAN, INFINITY, -1e30, 1e7};
    for (size_t i = 0; i < 4 * COUNT_OF(outliers); i++) {
        convolution p =
            with_seed(padded_by(1, 0), (int64_t[]){1, 16, 8, 7}, 17, (int64_t[]){3, 3}, i);
        /* A corner, where some taps do not meet it. */
        set_element((tl_tensor *)(i % 2 ? p.x : p.residual), i % 4 < 2 ? 56 : 55, outliers[i / 4]);
        assert_weight_gradient(&p);
    }
}

TEST(convolution_gradients, of_the_weight_ignore_huge_inputs_under_a_zero_gradient) {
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

TEST(convolution_gradients, of_the_weight_have_the_same_bits_in_any_layout) {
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

TEST(convolution_gradients, of_an_empty_batch_are_zeros) {
    const convolution p = {random_tensor(TL_F32, SHAPE(1, 1, 2), 1), zeros(TL_F32, SHAPE(1)),
                           zeros(TL_F32, SHAPE(0, 1, 3)), NULL, padded_by(0, 0)};
    tl_tensor *gradients[3];
    gradients_of(plain, &p, (const tl_tensor *[]){p.x, p.weight, p.bias}, 3,
                 zeros(TL_F32, SHAPE(0, 1, 2)), gradients);
    assert_values(gradients[0], SHAPE(0, 1, 3), NULL, 0);
    assert_values(gradients[1], SHAPE(1, 1, 2), VALUES(0, 0));
    assert_values(gradients[2], SHAPE(1), VALUES(0));
}

/* The layer is gone before the backward pass. */
static tl_status frozen(tl_context *context, const tl_tensor *const *inputs, const void *user,
                        tl_tensor **result) {
    convolution p = *(const convolution *)user;
    p.x = inputs[0];
    p.residual = inputs[1];
    return convolve(context, &p, result);
}

typedef struct layer_case {
    convolution p;
    const tl_tensor *seed;
    size_t input;
} layer_case;

static tl_status frozen_gradient(tl_context *context, const void *user, tl_tensor **result) {
    const layer_case *c = user;
    const tl_tensor *inputs[] = {c->p.x, c->p.residual}, *wanted = inputs[c->input];
    tl_tape *tape;
    tl_tensor *tracked, *y = NULL;
    assert_ok(tl_tape_create(context, &tape));
    assert_ok(tl_tape_watch(context, tape, wanted, &tracked));
    inputs[c->input] = tracked;
    assert_ok(frozen(context, inputs, &c->p, &y));
    assert_ok(tl_tape_backward(context, tape, y, c->seed, NULL));
    assert_ok(tl_tape_gradients(context, tape, &wanted, 1, result));
    tl_tensor_destroy(y);
    tl_tensor_destroy(tracked);
    tl_tape_destroy(tape);
    return TL_OK;
}

/* A residual of one value for each channel is a bias, so tl_convolve in f64, which the tests above
 * hold to differences, has both gradients. The norm doubles the weight. */
static void assert_as_plain(convolution wide) {
    int64_t shape[4];
    convolved_shape(&wide, shape);
    add_bias(&wide);
    layer_case c = {.p = wide, .seed = random_tensor(TL_F32, shape, 4, 9)};
    c.p.bias = NULL;
    c.p.x = RESULT(tl_cast, wide.x, TL_F32);
    c.p.residual =
        RESULT(tl_tensor_reshape, RESULT(tl_cast, wide.bias, TL_F32), SHAPE(shape[1], 1, 1));
    c.p.options.norm_mean = c.p.options.norm_variance = zeros(TL_F32, shape + 1, 1);
    c.p.options.norm_eps = 0.25;
    wide.weight = RESULT(tl_binary, TL_BINARY_ADD, wide.weight, wide.weight);
    tl_tensor *expected[3];
    gradients_of(plain, &wide, (const tl_tensor *[]){wide.x, wide.weight, wide.bias}, 3,
                 RESULT(tl_cast, c.seed, TL_F64), expected);
    assert_everywhere(frozen_gradient, &c, expected[0], 1e-4, 1e-4);
    c.input = 1;
    assert_close(RESULT(frozen_gradient, &c),
                 RESULT(tl_tensor_reshape, expected[2], SHAPE(shape[1], 1, 1)), 1e-4, 1e-4);
    drop_kept();
}

TEST(convolution_gradients, pass_through_a_layer_of_any_method_that_is_already_destroyed) {
    uint64_t seed = 2;
    for (size_t i = 0; i < 4 * COUNT_OF(LAYERS);) {
        convolution p;
        if (random_layer(i, &p, &seed)) {
            assert_as_plain(p);
            i++;
        }
    }
    tl_conv_options o = padded_by(1, 0);
    o.activation = TL_ACTIVATION_LEAKY_RELU;
    o.negative_slope = -0.5;
    assert_as_plain(
        random_convolution(TL_F64, o, (int64_t[]){1, 17, 8, 7}, 16, (int64_t[]){3, 3}, &seed));
}
