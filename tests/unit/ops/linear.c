/* The linear layer, prepared and on plain tensors, against plain loops in f64. */
#include "support/activation.h"
#include "support/support.h"

typedef struct problem {
    const tl_tensor *weight, *bias, *x, *residual;
    tl_linear_options options;
} problem;

static tl_status forward(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    tl_linear *layer;
    tl_status status = tl_linear_create(context, p->weight, p->bias, &p->options, &layer);
    status =
        status != TL_OK ? status : tl_linear_forward(context, layer, p->x, p->residual, result);
    tl_linear_destroy(layer);
    return status;
}

static tl_tensor *reference(const problem *p, int64_t m, int64_t n, int64_t k) {
    const double *x = values_of(p->x);
    const double *weight = values_of(p->weight);
    tl_tensor *y = zeros(TL_F64, SHAPE(m, n));
    for (int64_t i = 0; i < m * n; i++) {
        double sum = p->bias != NULL ? element(p->bias, i % n) : 0;
        for (int64_t term = 0; term < k; term++) {
            sum += x[i / n * k + term] * weight[i % n * k + term];
        }
        sum += p->residual != NULL ? element(p->residual, i % tl_tensor_count(p->residual)) : 0;
        set_element(y, i, activated(p->options.activation, sum));
    }
    return y;
}

TEST(linear, matches_plain_loops_with_every_epilogue) {
    static const int64_t rows[] = {1, 2, 3, 4, 6, 7, 13, 150};
    static const int64_t outputs[] = {1, 3, 7, 8, 11, 15, 16, 17, 24, 33, 44, 64, 65, 80, 97, 270};
    static const int64_t inputs[] = {0, 1, 9, 64, 257, 600, 1031};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(rows) * COUNT_OF(outputs) * 2; i++) {
        int64_t m = rows[i % COUNT_OF(rows)];
        int64_t n = outputs[i / COUNT_OF(rows) % COUNT_OF(outputs)];
        int64_t k = inputs[pick(&seed, COUNT_OF(inputs))];
        tl_dtype dtype = pick(&seed, 3) == 0 ? TL_F64 : TL_F32;
        problem p = {
            random_tensor(dtype, SHAPE(n, k), i),
            pick(&seed, 2) ? random_tensor(dtype, SHAPE(n), i + 1) : NULL,
            random_tensor(dtype, SHAPE(m, k), i + 2),
            NULL,
            {.size = sizeof p.options, .activation = (tl_activation)pick(&seed, ACTIVATION_COUNT)}};
        if (pick(&seed, 2)) {
            p.residual = random_tensor(dtype, SHAPE(pick(&seed, 2) ? m : 1, n), i + 3);
        }
        if (pick(&seed, 3) == 0) {
            p.weight = scrambled(p.weight, i);
            p.x = scrambled(p.x, i + 1);
            p.residual = p.residual != NULL ? scrambled(p.residual, i + 2) : NULL;
        }
        double epsilon = dtype == TL_F32 ? 0x1p-23 : 0x1p-52;
        assert_everywhere(forward, &p, reference(&p, m, n, k), 4 * epsilon,
                          epsilon * (4 + (double)k / 4));
        drop_kept();
    }
}

static tl_status apply(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    return tl_linear_apply(context, p->x, p->weight, p->bias, &p->options, result);
}

/* The shapes take each of matmul's methods, and the weights are row-major, column-major or neither.
 */
TEST(linear, on_plain_tensors_matches_plain_loops) {
    static const int64_t shapes[][3] = {{1, 70, 300},   {3, 5, 40},    {2, 40, 600},  {40, 1, 33},
                                        {1, 1, 9},      {30, 4, 1100}, {7, 33, 0},    {0, 3, 4},
                                        {5, 0, 4},      {13, 44, 257}, {40, 80, 300}, {150, 37, 20},
                                        {16, 140, 300}, {150, 20, 400}};
    uint64_t seed = 1;
    for (size_t i = 0; i < 3 * COUNT_OF(shapes); i++) {
        const int64_t m = shapes[i / 3][0], n = shapes[i / 3][1], k = shapes[i / 3][2];
        tl_dtype dtype = pick(&seed, 4) == 0 ? TL_F64 : TL_F32;
        problem p = {
            i % 3 == 1 ? RESULT(tl_tensor_transpose, random_tensor(dtype, SHAPE(k, n), i), 0, 1)
                       : random_tensor(dtype, SHAPE(n, k), i),
            pick(&seed, 4) != 0 ? random_tensor(dtype, SHAPE(n), i + 1) : NULL,
            random_tensor(dtype, SHAPE(m, k), i + 2),
            NULL,
            {.size = sizeof p.options, .activation = (tl_activation)(i % ACTIVATION_COUNT)}};
        if (i % 3 == 2) {
            p.weight = scrambled(p.weight, i);
            p.x = scrambled(p.x, i + 1);
            p.bias = p.bias != NULL ? scrambled(p.bias, i + 2) : NULL;
        }
        double epsilon = dtype == TL_F32 ? 0x1p-23 : 0x1p-52;
        assert_everywhere(apply, &p, reference(&p, m, n, k), 4 * epsilon,
                          epsilon * (4 + (double)k / 4));
        drop_kept();
    }
}

TEST(linear, on_plain_halves_rounds_once) {
    static const tl_activation activations[] = {TL_ACTIVATION_RELU, TL_ACTIVATION_GELU};
    for (size_t i = 0; i < COUNT_OF(activations); i++) {
        const tl_dtype dtype = i == 0 ? TL_F16 : TL_BF16;
        problem p = {random_tensor(dtype, SHAPE(19, 21), 1),
                     random_tensor(dtype, SHAPE(19), 2),
                     random_tensor(dtype, SHAPE(2, 5, 21), 3),
                     NULL,
                     {.size = sizeof p.options, .activation = activations[i]}};
        const tl_tensor *y = RESULT(apply, &p);
        p.weight = RESULT(tl_cast, p.weight, TL_F32);
        p.bias = RESULT(tl_cast, p.bias, TL_F32);
        p.x = RESULT(tl_cast, p.x, TL_F32);
        assert_same_bits(y, RESULT(tl_cast, RESULT(apply, &p), dtype));
    }
}

TEST(linear, on_plain_tensors_names_what_is_wrong) {
    problem p = {zeros(TL_F32, SHAPE(2, 3)), NULL, zeros(TL_F32, SHAPE(4)),
                 .options.size = sizeof p.options};
    assert_status(apply(ctx, &p, slot()), TL_ERR_SHAPE,
                  "x has shape [4], and a weight of shape [2, 3] takes 3 inputs");
    p.x = zeros(TL_F64, SHAPE(3));
    assert_status(apply(ctx, &p, slot()), TL_ERR_DTYPE, "weight is f32, expected f64");
    p.x = p.bias = zeros(TL_F32, SHAPE(3));
    assert_status(apply(ctx, &p, slot()), TL_ERR_SHAPE, "bias has shape [3], expected [2]");
    p.options.quantization = TL_QUANTIZATION_INT8;
    assert_status(apply(ctx, &p, slot()), TL_ERR_ARGUMENT, "need a prepared layer");
}

TEST(linear, a_row_has_the_same_bits_in_any_batch) {
    static const int64_t outputs[] = {2, 6, 11, 16, 24, 147};
    tl_tensor *x = random_tensor(TL_F32, SHAPE(200, 1101), 3);
    for (size_t i = 0; i < COUNT_OF(outputs); i++) {
        problem p = {random_tensor(TL_F32, SHAPE(outputs[i], 1101), 1),
                     random_tensor(TL_F32, SHAPE(outputs[i]), 2), x,
                     .options.size = sizeof p.options};
        tl_tensor *all = RESULT(forward, &p);
        for (int64_t rows = 1; rows <= 14; rows++) {
            p.x = RESULT(tl_tensor_slice, x, 0, 5, 5 + rows, 1);
            assert_same_bits(RESULT(forward, &p), RESULT(tl_tensor_slice, all, 0, 5, 5 + rows, 1));
        }
    }
}

TEST(linear, a_relu_keeps_nan_in_every_lane) {
    for (int64_t lane = 0; lane < 19; lane++) {
        tl_tensor *bias = zeros(TL_F32, SHAPE(19));
        set_element(bias, lane, NAN);
        problem p = {zeros(TL_F32, SHAPE(19, 1)),
                     bias,
                     zeros(TL_F32, SHAPE(1)),
                     NULL,
                     {.size = sizeof p.options,
                      .activation = lane % 2 ? TL_ACTIVATION_RELU : TL_ACTIVATION_RELU6}};
        assert_everywhere(forward, &p, bias, 0, 0);
    }
}

TEST(linear, takes_halves_and_adds_into_its_residual) {
    tl_tensor *x = tensor_of(TL_F16, SHAPE(2, 1, 2), VALUES(1, 2, 3, 4));
    problem p = {tensor_of(TL_BF16, SHAPE(2, 2), VALUES(1, 1, 1, -1)), NULL, x, x,
                 .options.size = sizeof p.options};
    assert_ok(forward(ctx, &p, &x));
    assert_values(x, SHAPE(2, 1, 2), VALUES(4, 1, 10, 3));
}

TEST(linear, names_what_is_wrong) {
    problem p = {zeros(TL_F32, SHAPE(2, 3)), NULL, zeros(TL_F32, SHAPE(4)),
                 .options.size = sizeof p.options};
    assert_status(forward(ctx, &p, slot()), TL_ERR_SHAPE,
                  "x has shape [4], and the layer takes 3 inputs");
    p.x = zeros(TL_F64, SHAPE(3));
    assert_status(forward(ctx, &p, slot()), TL_ERR_DTYPE, "x is f64");
    p.options.negative_slope = 0.2;
    assert_status(forward(ctx, &p, slot()), TL_ERR_ARGUMENT, "the activation is not a leaky ReLU");
    p.options.negative_slope = 0;
    p.options.activation = 99;
    assert_status(forward(ctx, &p, slot()), TL_ERR_ARGUMENT, "unknown activation: 99");
    p.bias = zeros(TL_F32, SHAPE(3));
    assert_status(forward(ctx, &p, slot()), TL_ERR_SHAPE, "bias has shape [3], expected [2]");
}
