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
