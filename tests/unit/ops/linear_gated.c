/* The gated linear layer, against plain loops in f64, and against two layers and a product. */
#include "support/activation.h"
#include "support/support.h"

#include <math.h>

enum { GATE, UP };

typedef struct problem {
    const tl_tensor *weights[2], *biases[2], *x;
    tl_linear_options options;
} problem;

static tl_status create(tl_context *context, const problem *p, tl_linear **layer) {
    return tl_linear_create_gated(context, p->weights[GATE], p->biases[GATE], p->weights[UP],
                                  p->biases[UP], &p->options, layer);
}

/* The product of the results of two plain layers, in the dtype of `x`. */
static tl_tensor *by_two_layers(tl_context *context, const problem *p) {
    const tl_dtype dtype = tl_tensor_dtype(p->x);
    tl_tensor *x = RESULT(tl_cast, p->x, dtype == TL_F64 ? TL_F64 : TL_F32), *results[2] = {0};
    for (size_t side = GATE; side <= UP; side++) {
        tl_linear_options options = p->options;
        options.activation = side == GATE ? options.activation : TL_ACTIVATION_NONE;
        tl_linear *layer;
        assert_ok(tl_linear_create(context, p->weights[side], p->biases[side], &options, &layer));
        assert_ok(tl_linear_forward(context, layer, x, NULL, &results[side]));
        keep(results[side]);
        tl_linear_destroy(layer);
    }
    return RESULT(tl_cast, RESULT(tl_binary, TL_BINARY_MULTIPLY, results[GATE], results[UP]),
                  dtype);
}

/* The layer is reopened from its packed form, and must give the bits of two layers. */
static tl_status forward(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    tl_linear *made, *layer;
    tl_tensor **packed = slot();
    assert_ok(create(context, p, &made));
    assert_ok(tl_linear_packed(context, made, packed));
    tl_linear_destroy(made);
    assert_ok(tl_linear_from_packed(context, *packed, &layer));
    assert_ok(tl_linear_forward(context, layer, p->x, NULL, result));
    tl_linear_destroy(layer);
    assert_same_bits(*result, by_two_layers(context, p));
    return TL_OK;
}

static tl_tensor *reference(const problem *p, int64_t m, int64_t n, int64_t k) {
    const double *x = values_of(p->x);
    const double *weights[] = {values_of(p->weights[GATE]), values_of(p->weights[UP])};
    tl_tensor *y = zeros(TL_F64, SHAPE(m, n));
    for (int64_t i = 0; i < m * n; i++) {
        double sums[2];
        for (size_t side = GATE; side <= UP; side++) {
            sums[side] = p->biases[side] != NULL ? element(p->biases[side], i % n) : 0;
            for (int64_t term = 0; term < k; term++) {
                sums[side] += x[i / n * k + term] * weights[side][i % n * k + term];
            }
        }
        set_element(y, i, activated(p->options.activation, sums[GATE]) * sums[UP]);
    }
    return y;
}

static problem random_problem(tl_dtype weight, tl_dtype x, int64_t m, int64_t n, int64_t k) {
    return (problem){{random_tensor(weight, SHAPE(n, k), 1), random_tensor(weight, SHAPE(n, k), 2)},
                     {random_tensor(weight, SHAPE(n), 3), random_tensor(weight, SHAPE(n), 4)},
                     random_tensor(x, SHAPE(m, k), 5),
                     {.size = sizeof(tl_linear_options), .activation = TL_ACTIVATION_SILU}};
}

TEST(linear_gated, matches_plain_loops_for_every_dtype_and_in_blocks) {
    static const struct {
        tl_dtype weight, x;
        int64_t m, n, k;
    } cases[] = {{TL_F32, TL_F32, 1, 75, 40},    {TL_F32, TL_F32, 5, 3, 70},
                 {TL_F64, TL_F64, 7, 9, 5},      {TL_F16, TL_F32, 26, 33, 19},
                 {TL_BF16, TL_F16, 3, 5, 9},     {TL_F32, TL_BF16, 2, 17, 0},
                 {TL_BF16, TL_F32, 150, 1001, 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        problem p = random_problem(cases[i].weight, cases[i].x, cases[i].m, cases[i].n, cases[i].k);
        p.options.activation = i % 3 == 0   ? TL_ACTIVATION_SILU
                               : i % 3 == 1 ? TL_ACTIVATION_GELU_TANH
                                            : TL_ACTIVATION_RELU;
        if (i < 2) {
            p.biases[i] = NULL;
            p.x = scrambled(p.x, i);
        }
        double rounding = cases[i].x == TL_F16 || cases[i].x == TL_BF16 ? 0x1p-8 : 0;
        assert_everywhere(forward, &p, reference(&p, cases[i].m, cases[i].n, cases[i].k), rounding,
                          cases[i].x == TL_F64 ? 1e-14 : 2e-5);
        drop_kept();
    }
}

TEST(linear_gated, gives_the_bits_of_two_layers_with_quantised_weights) {
    for (tl_quantization kind = TL_QUANTIZATION_INT8; kind <= TL_QUANTIZATION_INT8_ROTATED;
         kind++) {
        problem p = random_problem(TL_F32, TL_F32, 9, 37, 70);
        p.options.quantization = kind;
        assert_everywhere(forward, &p, by_two_layers(ctx, &p), 0, 1e-4);
    }
    problem in_blocks = random_problem(TL_F32, TL_F32, 150, 4001, 2);
    in_blocks.options.quantization = TL_QUANTIZATION_Q8_0;
    assert_ok(forward(ctx, &in_blocks, slot()));
}

TEST(linear_gated, holds_no_whole_intermediate) {
    enum { ROWS = 512, OUTPUTS = 2048, INPUTS = 2 };
    problem p = random_problem(TL_F32, TL_F32, ROWS, OUTPUTS, INPUTS);
    tl_tensor *y = zeros(TL_F32, SHAPE(ROWS, OUTPUTS));
    tl_linear *layer;
    assert_ok(create(ctx, &p, &layer));
    assert_ok(tl_linear_forward(ctx, layer, p.x, NULL, &y));
    tl_linear_destroy(layer);
    cr_assert_lt(live_counts(runtime).peak_bytes, 1 << 20, "the gate's result has 4 MiB");
}

TEST(linear_gated, names_what_is_wrong) {
    problem p = random_problem(TL_F32, TL_F32, 1, 2, 3);
    tl_linear *layer;
    assert_ok(create(ctx, &p, &layer));
    assert_status(tl_linear_forward(ctx, layer, p.x, p.biases[UP], slot()), TL_ERR_ARGUMENT,
                  "a gated layer takes no residual");
    assert_status(tl_linear_embedding(ctx, layer, zeros(TL_I32, SCALAR), TL_F32, slot()),
                  TL_ERR_ARGUMENT, "a gated layer");
    tl_linear_destroy(layer);

    p.options.quantization = TL_QUANTIZATION_INT8;
    tl_tensor *with_nan = zeros(TL_F32, SHAPE(2, 3));
    set_element(with_nan, 4, NAN);
    p.weights[UP] = with_nan;
    assert_status(create(ctx, &p, &layer), TL_ERR_ARGUMENT, "row 1 of up cannot be quantised");
    p.biases[UP] = zeros(TL_F32, SHAPE(3));
    assert_status(create(ctx, &p, &layer), TL_ERR_SHAPE, "up_bias has shape [3], expected [2]");
    p.weights[UP] = zeros(TL_F32, SHAPE(3, 3));
    assert_status(create(ctx, &p, &layer), TL_ERR_SHAPE, "up has shape [3, 3], expected [2, 3]");
    p.weights[UP] = zeros(TL_F16, SHAPE(2, 3));
    assert_status(create(ctx, &p, &layer), TL_ERR_DTYPE, "up is f16");
    p.weights[UP] = NULL;
    assert_status(create(ctx, &p, &layer), TL_ERR_ARGUMENT, "up is NULL");
    p.weights[GATE] = NULL;
    assert_status(create(ctx, &p, &layer), TL_ERR_ARGUMENT, "gate is NULL");
    cr_assert_null(layer);
}
