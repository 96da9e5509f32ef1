/* Layers that compute in bf16 where the CPU has the dot product, and in f32 where it has not. */
#include "support/support.h"

#include <math.h>

typedef struct problem {
    const tl_tensor *weight, *bias, *x, *residual;
    tl_activation activation;
} problem;

static bool rounds_input(const tl_context *context) {
    return tl_runtime_has_bf16_dot(tl_context_runtime(context));
}

/* Eight significant bits, with ties to even. */
static double to_bf16(double x) {
    int exponent;
    double fraction = frexp(x, &exponent);
    return ldexp(nearbyint(256 * fraction), exponent - 8);
}

static tl_tensor *rounded(const tl_tensor *x) {
    tl_tensor *copy = zeros(TL_F32, tl_tensor_shape(x), tl_tensor_rank(x));
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(copy, i, to_bf16(element(x, i)));
    }
    return copy;
}

static tl_tensor *reference(const problem *p, bool rounds) {
    const int64_t n = tl_tensor_shape(p->weight)[0], k = tl_tensor_shape(p->weight)[1];
    const int64_t m = tl_tensor_shape(p->x)[0];
    const double *weight = values_of(rounded(p->weight));
    const double *x = values_of(rounds ? rounded(p->x) : p->x);
    tl_tensor *y = zeros(TL_F64, SHAPE(m, n));
    for (int64_t i = 0; i < m * n; i++) {
        double sum = element(p->bias, i % n) + (p->residual != NULL ? element(p->residual, i) : 0);
        for (int64_t term = 0; term < k; term++) {
            sum += x[i / n * k + term] * weight[i % n * k + term];
        }
        sum = p->activation == TL_ACTIVATION_SILU ? sum / (1 + exp(-sum)) : sum;
        set_element(y, i, p->activation == TL_ACTIVATION_RELU ? fmax(sum, 0) : sum);
    }
    return y;
}

static tl_linear *create(tl_context *context, const problem *p) {
    tl_linear *layer;
    assert_ok(tl_linear_create(
        context, p->weight, p->bias,
        OPTIONS(tl_linear_options, .flags = TL_LINEAR_BF16_DOT, .activation = p->activation),
        &layer));
    return layer;
}

typedef struct checked_problem {
    problem p;
    const tl_tensor *expected[2]; /* without and with the dot product */
} checked_problem;

static tl_status forward_checked(tl_context *context, const void *user, tl_tensor **result) {
    const checked_problem *given = user;
    tl_linear *layer = create(context, &given->p);
    assert_ok(tl_linear_forward(context, layer, given->p.x, given->p.residual, result));
    tl_linear_destroy(layer);
    assert_close(*result, given->expected[rounds_input(context)], 1e-5, 3e-5);
    return TL_OK;
}

TEST(linear_bf16_dot, only_the_rounding_of_the_operands_is_lost_around_every_tile_and_block_edge) {
    static const int64_t rows[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 25, 146};
    static const int64_t outputs[] = {3, 32, 49, 139};
    static const int64_t inputs[] = {0, 1, 17, 32, 71, 384, 417};
    static const tl_dtype dtypes[] = {TL_F32, TL_F16, TL_BF16};
    static const tl_activation activations[] = {TL_ACTIVATION_NONE, TL_ACTIVATION_RELU,
                                                TL_ACTIVATION_SILU};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(rows) * COUNT_OF(outputs); i++) {
        int64_t m = rows[i % COUNT_OF(rows)], n = outputs[i / COUNT_OF(rows)];
        int64_t k = inputs[i % COUNT_OF(inputs)];
        tl_tensor *weight =
            RESULT(tl_cast, random_tensor(TL_F32, SHAPE(n, k), i), dtypes[pick(&seed, 3)]);
        problem p = {pick(&seed, 3) ? weight : scrambled(weight, i),
                     random_tensor(TL_F32, SHAPE(n), i + 1),
                     random_tensor(TL_F32, SHAPE(m, k), i + 2),
                     pick(&seed, 2) ? random_tensor(TL_F32, SHAPE(m, n), i + 3) : NULL,
                     activations[pick(&seed, COUNT_OF(activations))]};
        checked_problem checked = {p, {reference(&p, false), reference(&p, true)}};
        assert_everywhere(forward_checked, &checked, checked.expected[0], 0, 0.1);
        drop_kept();
    }
}

TEST(linear_bf16_dot, a_row_has_the_same_bits_in_any_batch_and_in_a_reopened_layer) {
    const problem p = {random_tensor(TL_F32, SHAPE(150, 801), 1),
                       .x = random_tensor(TL_F32, SHAPE(17, 801), 2)};
    set_element((tl_tensor *)p.x, 3 * 801, INFINITY); /* just past the odd end of the row before */
    tl_linear *layer = create(ctx, &p), *reopened;
    assert_ok(tl_linear_from_packed(ctx, RESULT(tl_linear_packed, layer), &reopened));
    cr_assert_lt(tl_tensor_count(RESULT(tl_linear_packed, layer)), 2 * 160 * 802 + 1024);
    tl_tensor *whole = RESULT(tl_linear_forward, layer, p.x, NULL);
    for (int64_t i = 0; i < 3 * 150; i++) {
        cr_assert(isfinite(element(whole, i)));
    }
    for (int64_t m = 1; m <= 5; m++) {
        assert_same_bits(
            RESULT(tl_linear_forward, reopened, RESULT(tl_tensor_slice, p.x, 0, 0, m, 1), NULL),
            RESULT(tl_tensor_slice, whole, 0, 0, m, 1));
    }
    tl_linear_destroy(layer);
    tl_linear_destroy(reopened);
}

TEST(linear_bf16_dot, an_embedding_is_the_rounded_weight) {
    const problem p = {.weight = random_tensor(TL_F32, SHAPE(70, 33), 1)};
    tl_tensor *indices = tensor_of(TL_I64, SHAPE(4), VALUES(69, 0, 32, 17));
    tl_linear *layer = create(ctx, &p);
    assert_same_bits(RESULT(tl_linear_embedding, layer, indices, TL_F32),
                     RESULT(tl_embedding, rounded(p.weight), indices));
    tl_linear_destroy(layer);
}

TEST(linear_bf16_dot, a_gated_layer_is_the_product_of_two_plain_ones) {
    const problem gate = {random_tensor(TL_F32, SHAPE(45, 67), 1),
                          .activation = TL_ACTIVATION_SILU};
    const problem up = {.weight = random_tensor(TL_F32, SHAPE(45, 67), 2)};
    tl_tensor *x = random_tensor(TL_F32, SHAPE(14, 67), 3);
    tl_linear *first = create(ctx, &gate), *second = create(ctx, &up), *gated;
    assert_ok(tl_linear_create_gated(
        ctx, gate.weight, NULL, up.weight, NULL,
        OPTIONS(tl_linear_options, .flags = TL_LINEAR_BF16_DOT, .activation = gate.activation),
        &gated));
    assert_same_bits(RESULT(tl_linear_forward, gated, x, NULL),
                     RESULT(tl_binary, TL_BINARY_MULTIPLY,
                            RESULT(tl_linear_forward, first, x, NULL),
                            RESULT(tl_linear_forward, second, x, NULL)));
    tl_linear_destroy(first);
    tl_linear_destroy(second);
    tl_linear_destroy(gated);
}

typedef struct recurrence {
    const tl_tensor *weights[4], *x;
    uint64_t flags;
} recurrence;

static tl_status recur(tl_context *context, const void *user, tl_tensor **result) {
    const recurrence *given = user;
    tl_rnn *layer;
    assert_ok(tl_rnn_create(context, TL_CELL_LSTM, given->weights, 4,
                            OPTIONS(tl_rnn_options, .flags = given->flags), &layer));
    tl_status status =
        tl_rnn_forward(context, layer, given->x, NULL, NULL, NULL, result, NULL, NULL);
    tl_rnn_destroy(layer);
    return status;
}

TEST(linear_bf16_dot, a_recurrent_layer_rounds_its_matrices_and_what_they_multiply) {
    tl_tensor *input = random_tensor(TL_F32, SHAPE(4 * 35, 9), 1);
    tl_tensor *hidden = random_tensor(TL_F32, SHAPE(4 * 35, 35), 2);
    for (int64_t steps = 1; steps <= 3; steps += 2) {
        for (int64_t batch = 1; batch <= 50; batch += 49) {
            tl_tensor *x = random_tensor(TL_F32, SHAPE(steps, batch, 9), 3);
            recurrence asked = {{input, hidden}, x, TL_RNN_BF16_DOT};
            recurrence plain = {{rounded(input), rounded(hidden)},
                                .x = rounds_input(ctx) ? rounded(x) : x};
            tl_tensor *expected = RESULT(recur, &plain);
            /* The hidden state is zero at the first step, and so is not changed by rounding. */
            assert_close(RESULT(recur, &asked), expected, 0,
                         steps > 1 && rounds_input(ctx) ? 5e-3 : 1e-6);
            assert_everywhere(recur, &asked, expected, 0, 1e-2);
        }
    }
}

TEST(linear_bf16_dot, weights_that_are_quantised_or_f64_are_refused) {
    tl_linear_options options = {.size = sizeof options, .flags = TL_LINEAR_BF16_DOT};
    tl_linear *layer;
    assert_status(tl_linear_create(ctx, zeros(TL_F64, SHAPE(2, 32)), NULL, &options, &layer),
                  TL_ERR_DTYPE, "weight");
    options.quantization = TL_QUANTIZATION_INT8;
    assert_status(tl_linear_create(ctx, zeros(TL_F32, SHAPE(2, 32)), NULL, &options, &layer),
                  TL_ERR_ARGUMENT, "need float weights, but quantization is set");
    options.quantization = TL_QUANTIZATION_NONE;
    options.blocks = TL_BLOCK_Q8_0;
    assert_status(tl_linear_create(ctx, zeros(TL_U8, SHAPE(2, 34)), NULL, &options, &layer),
                  TL_ERR_ARGUMENT, "need float weights, but blocks is set");
}
