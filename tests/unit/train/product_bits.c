/* Linear and recurrent layers on plain tensors, and their gradients, give the same bits with AVX2,
 * AVX-512 and NEON: see tests/unit/ops/same_bits_products.c. */
#include "support/digest.h"
#include "support/gradient.h"

static tl_status linear(tl_context *context, const tl_tensor *const *inputs, const void *user,
                        tl_tensor **result) {
    (void)user;
    return tl_linear_apply(context, inputs[0], inputs[1], inputs[2],
                           OPTIONS(tl_linear_options, .activation = TL_ACTIVATION_TANH), result);
}

static tl_status frozen_linear(tl_context *context, const tl_tensor *const *inputs,
                               const void *weight, tl_tensor **result) {
    tl_linear *layer;
    assert_ok(tl_linear_create(context, weight, NULL, NULL, &layer));
    tl_status status = tl_linear_forward(context, layer, inputs[0], NULL, result);
    tl_linear_destroy(layer);
    return status;
}

static tl_status recurrent(tl_context *context, const tl_tensor *const *inputs, const void *cell,
                           tl_tensor **result) {
    return tl_rnn_apply(context, inputs[0], inputs + 1, 4, NULL, NULL, NULL,
                        *(const tl_rnn_cell *)cell, NULL, result, NULL, NULL);
}

static void note_gradients(forward_fn *forward, const void *user, const tl_tensor *const *inputs,
                           size_t count) {
    tl_tensor *gradients[MAX_GRADIENT_INPUTS], *y = RESULT(forward, inputs, user);
    note_bits(y);
    gradients_of(forward, user, inputs, count, y, gradients);
    for (size_t i = 0; i < count; i++) {
        note_bits(gradients[i]);
    }
}

static tl_tensor *any(const int64_t *shape, size_t rank) {
    return random_tensor(TL_F32, shape, rank, digest++);
}

static void layers(void) {
    static const int64_t sizes[][3] = {{16, 128, 140}, {145, 390, 20}, {150, 20, 390}, {30, 3, 9}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t m = sizes[i][0], n = sizes[i][1], k = sizes[i][2];
        const tl_tensor *x = any(SHAPE(m, k)), *weight = any(SHAPE(n, k)), *bias = any(SHAPE(n));
        note_gradients(linear, NULL, ARRAY(tl_tensor *, x, weight, bias));
        note_gradients(frozen_linear, weight, &x, 1);
        drop_kept();
    }
    for (tl_rnn_cell cell = TL_CELL_LSTM; cell <= TL_CELL_GRU; cell++) {
        const int64_t hidden = 35, rows = (cell == TL_CELL_LSTM ? 4 : 3) * hidden;
        const tl_tensor *x = any(SHAPE(4, 7, 9)), *weight_ih = any(SHAPE(rows, 9));
        const tl_tensor *weight_hh = any(SHAPE(rows, hidden)), *bias_ih = any(SHAPE(rows));
        note_gradients(recurrent, &cell,
                       ARRAY(tl_tensor *, x, weight_ih, weight_hh, bias_ih, any(SHAPE(rows))));
        drop_kept();
    }
}

TEST(same_bits, in_the_gradients_of_linear_and_recurrent_layers) {
    assert_digest(layers, 0xB376114DC6721D70);
}
