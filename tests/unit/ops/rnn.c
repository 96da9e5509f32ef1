/* The LSTM and the GRU, against their equations in f64. */
#include "support/support.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_PASSES = 6, MOST_HIDDEN = 70, OUTPUT = 0, HIDDEN = 1, CELL = 2 };

typedef struct problem {
    tl_rnn_cell cell;
    int64_t layers, directions, steps, batch, inputs, hidden;
    bool batch_first;
    const tl_tensor *weights[4 * MOST_PASSES];
    const tl_tensor *x, *lengths, *first[3];
    size_t wanted; /* which of the three results */
    tl_quantization quantization;
} problem;

static tl_rnn_options options_of(const problem *p) {
    return (tl_rnn_options){sizeof(tl_rnn_options),
                            (p->directions == 2 ? TL_RNN_BIDIRECTIONAL : 0) |
                                (p->batch_first ? TL_RNN_BATCH_FIRST : 0),
                            .quantization = p->quantization};
}

static tl_status prepare(tl_context *context, const problem *p, tl_rnn **layer) {
    const tl_rnn_options options = options_of(p);
    return tl_rnn_create(context, p->cell, p->weights, (size_t)(4 * p->layers * p->directions),
                         &options, layer);
}

static tl_status forward(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    tl_rnn *layer;
    tl_tensor **results[] = {slot(), NULL, NULL};
    results[p->wanted] = result;
    tl_status status = prepare(context, p, &layer);
    if (status == TL_OK) {
        status = tl_rnn_forward(context, layer, p->x, p->lengths, p->first[HIDDEN], p->first[CELL],
                                results[OUTPUT], results[HIDDEN], results[CELL]);
    }
    tl_rnn_destroy(layer);
    return status;
}

static tl_status apply(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    const tl_rnn_options options = options_of(p);
    tl_tensor **results[] = {slot(), NULL, NULL};
    results[p->wanted] = result;
    return tl_rnn_apply(context, p->x, p->weights, (size_t)(4 * p->layers * p->directions),
                        p->lengths, p->first[HIDDEN], p->first[CELL], p->cell, &options,
                        results[OUTPUT], results[HIDDEN], results[CELL]);
}

static void widen(const tl_tensor **tensors, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tensors[i] = tensors[i] != NULL ? RESULT(tl_cast, tensors[i], TL_F64) : NULL;
    }
}

static void make_weights(problem *p, bool biases) {
    int64_t rows = (p->cell == TL_CELL_LSTM ? 4 : 3) * p->hidden;
    for (int64_t i = 0; i < 4 * p->layers * p->directions; i++) {
        int64_t terms = i % 4 == 1              ? p->hidden
                        : i / 4 < p->directions ? p->inputs
                                                : p->directions * p->hidden;
        tl_tensor *weight =
            random_tensor(TL_F32, (int64_t[]){rows, terms}, i % 4 < 2 ? 2 : 1, (uint64_t)i);
        for (int64_t j = 0; j < tl_tensor_count(weight); j++) {
            set_element(weight, j, element(weight, j) / sqrt((double)p->hidden));
        }
        p->weights[i] = i % 4 < 2 || biases ? scrambled(weight, (uint64_t)i) : NULL;
    }
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void step(const problem *p, double *const weights[4], const double *x, int64_t inputs,
                 double *hidden, double *cell) {
    int64_t size = p->hidden;
    double sums[2][4 * MOST_HIDDEN] = {{0}};
    for (int64_t i = 0; i < (p->cell == TL_CELL_LSTM ? 4 : 3) * size; i++) {
        for (size_t side = 0; side < 2; side++) {
            int64_t terms = side == 0 ? inputs : size;
            sums[side][i] = weights[2 + side] != NULL ? weights[2 + side][i] : 0;
            for (int64_t j = 0; j < terms; j++) {
                sums[side][i] += weights[side][i * terms + j] * (side == 0 ? x : hidden)[j];
            }
        }
    }
    for (int64_t i = 0; i < size; i++) {
        double first = sigmoid(sums[0][i] + sums[1][i]);
        double second = sigmoid(sums[0][size + i] + sums[1][size + i]);
        if (p->cell == TL_CELL_LSTM) {
            cell[i] =
                second * cell[i] + first * tanh(sums[0][2 * size + i] + sums[1][2 * size + i]);
            hidden[i] = sigmoid(sums[0][3 * size + i] + sums[1][3 * size + i]) * tanh(cell[i]);
        } else {
            hidden[i] = (1 - second) * tanh(sums[0][2 * size + i] + first * sums[1][2 * size + i]) +
                        second * hidden[i];
        }
    }
}

static tl_tensor *reference(const problem *p) {
    tl_tensor *results[3] = {0};
    for (size_t i = HIDDEN; i <= CELL; i++) {
        results[i] = zeros(TL_F64, SHAPE(p->layers * p->directions, p->batch, p->hidden));
        for (int64_t j = 0; p->first[i] != NULL && j < tl_tensor_count(results[i]); j++) {
            set_element(results[i], j, element(p->first[i], j));
        }
    }
    const double *x = values_of(p->x);
    int64_t inputs = p->inputs;
    int64_t outputs = p->directions * p->hidden;
    for (int64_t layer = 0; layer < p->layers; layer++) {
        results[OUTPUT] =
            zeros(TL_F64, SHAPE(tl_tensor_shape(p->x)[0], tl_tensor_shape(p->x)[1], outputs));
        double *y = tl_tensor_data_mut(results[OUTPUT]);
        for (int64_t i = 0; i < p->directions * p->batch; i++) {
            int64_t backwards = i / p->batch;
            int64_t sequence = i % p->batch;
            int64_t pass = layer * p->directions + backwards;
            double *weights[4];
            for (int64_t j = 0; j < 4; j++) {
                weights[j] =
                    p->weights[4 * pass + j] != NULL ? values_of(p->weights[4 * pass + j]) : NULL;
            }
            double *hidden =
                element_address(results[HIDDEN], (pass * p->batch + sequence) * p->hidden);
            double *cell = element_address(results[CELL], (pass * p->batch + sequence) * p->hidden);
            int64_t length = p->lengths != NULL ? (int64_t)element(p->lengths, sequence) : p->steps;
            for (int64_t done = 0; done < length; done++) {
                int64_t time = backwards ? length - 1 - done : done;
                int64_t row =
                    p->batch_first ? sequence * p->steps + time : time * p->batch + sequence;
                step(p, weights, x + row * inputs, inputs, hidden, cell);
                memcpy(y + row * outputs + backwards * p->hidden, hidden,
                       (size_t)p->hidden * sizeof *hidden);
            }
        }
        x = y;
        inputs = outputs;
    }
    return results[p->wanted];
}

TEST(rnn, matches_its_equations_with_every_option) {
    static const int64_t hidden[] = {1, 7, 8, 9, 16, 17, 33, MOST_HIDDEN};
    static const int64_t batches[] = {1, 2, 3, 5, 13, 150, 27};
    uint64_t seed = 1;
    for (uint64_t i = 0; i < 8 * COUNT_OF(batches) * 2; i++) {
        problem p = {.cell = pick(&seed, 2) ? TL_CELL_LSTM : TL_CELL_GRU,
                     .layers = 1 + (int64_t)pick(&seed, 3),
                     .directions = 1 + (int64_t)pick(&seed, 2),
                     .batch = batches[i / 8 % COUNT_OF(batches)],
                     .inputs = 1 + (int64_t)pick(&seed, 20),
                     .hidden = hidden[i % 8],
                     .batch_first = pick(&seed, 2)};
        p.hidden = p.batch > 20 ? 1 + p.hidden % 18 : p.hidden;
        p.steps = (int64_t)pick(&seed, p.batch == 13 || p.batch == 27 ? 26 : 5);
        p.wanted = pick(&seed, 2)                             ? OUTPUT
                   : p.cell == TL_CELL_LSTM && pick(&seed, 2) ? CELL
                                                              : HIDDEN;
        make_weights(&p, pick(&seed, 4) != 0);
        p.x = random_tensor(
            TL_F32,
            SHAPE(p.batch_first ? p.batch : p.steps, p.batch_first ? p.steps : p.batch, p.inputs),
            i);
        for (size_t state = HIDDEN;
             state <= (p.cell == TL_CELL_LSTM ? CELL : HIDDEN) && pick(&seed, 3); state++) {
            p.first[state] = scrambled(
                random_tensor(TL_F32, SHAPE(p.layers * p.directions, p.batch, p.hidden), seed), i);
        }
        if (pick(&seed, 2)) {
            tl_tensor *lengths = zeros(TL_I32, SHAPE(p.batch));
            for (int64_t j = 0; j < p.batch; j++) {
                set_element(lengths, j, (double)pick(&seed, (uint64_t)p.steps + 1));
            }
            p.lengths = lengths;
        }
        const tl_tensor *expected = reference(&p);
        assert_everywhere(forward, &p, expected, 1e-6, 1e-6);
        assert_same_bits(RESULT(apply, &p), RESULT(forward, &p));
        if (i % 7 == 0) {
            widen(p.weights, COUNT_OF(p.weights));
            widen(p.first, COUNT_OF(p.first));
            widen(&p.x, 1);
            assert_everywhere(apply, &p, expected, 1e-14, 1e-14);
        }
        drop_kept();
    }
}

TEST(rnn, on_plain_weights_names_what_is_wrong) {
    problem p = {TL_CELL_GRU, .layers = 1, .directions = 1, .inputs = 2, .hidden = 3};
    make_weights(&p, true);
    p.x = zeros(TL_F16, SHAPE(4, 2));
    assert_status(apply(ctx, &p, slot()), TL_ERR_DTYPE, "x is f16");
    p.x = zeros(TL_F32, SHAPE(4, 2));
    widen(&p.weights[3], 1);
    assert_status(apply(ctx, &p, slot()), TL_ERR_DTYPE, "bias_hh_l0 is f64");
    p.quantization = TL_QUANTIZATION_INT8;
    assert_status(apply(ctx, &p, slot()), TL_ERR_ARGUMENT, "need a prepared layer");
}

/* Batches of each size take another way through the steps. */
TEST(rnn, int8_weights_stay_close_to_the_equations) {
    static const int64_t batches[] = {1, 5, 27, 100};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        problem p = {.cell = i % 2 == 0 ? TL_CELL_LSTM : TL_CELL_GRU,
                     .layers = 2,
                     .directions = 2,
                     .batch = batches[i],
                     .steps = i == 0 ? 50 : 3,
                     .inputs = 11,
                     .hidden = i == 1 ? 37 : 9,
                     .quantization = TL_QUANTIZATION_INT8};
        make_weights(&p, true);
        p.x = random_tensor(TL_F32, SHAPE(p.steps, p.batch, p.inputs), i);
        assert_everywhere(forward, &p, reference(&p), 0, 0.02);
        drop_kept();
    }
}

static double *quantized_projection(const problem *p, size_t side, const tl_tensor *x) {
    tl_linear *layer;
    assert_ok(tl_linear_create(ctx, p->weights[side], p->weights[2 + side],
                               OPTIONS(tl_linear_options, .quantization = p->quantization),
                               &layer));
    double *sums = values_of(RESULT(tl_linear_forward, layer, x, NULL));
    tl_linear_destroy(layer);
    return sums;
}

TEST(rnn, a_quantised_step_has_the_gates_of_quantised_linear_layers) {
    enum { BATCH = 5, SIZE = 37 };
    for (tl_quantization kind = TL_QUANTIZATION_INT8; kind <= TL_QUANTIZATION_INT8_ROTATED;
         kind++) {
        problem p = {TL_CELL_LSTM, 1, 1, 1, BATCH, 300, SIZE, .wanted = CELL, .quantization = kind};
        make_weights(&p, true);
        p.x = random_tensor(TL_F32, SHAPE(1, BATCH, p.inputs), 1);
        p.first[HIDDEN] = random_tensor(TL_F32, SHAPE(1, BATCH, SIZE), 2);
        const double *a = quantized_projection(&p, 0, p.x),
                     *b = quantized_projection(&p, 1, p.first[HIDDEN]);
        tl_tensor *cell = zeros(TL_F64, SHAPE(1, BATCH, SIZE));
        for (int64_t i = 0; i < BATCH * SIZE; i++) {
            int64_t input = i / SIZE * 4 * SIZE + i % SIZE, candidate = input + 2 * SIZE;
            set_element(cell, i, sigmoid(a[input] + b[input]) * tanh(a[candidate] + b[candidate]));
        }
        assert_close(RESULT(forward, &p), cell, 0, 1e-6);

        tl_rnn *layer;
        tl_tensor *spoiled = RESULT(tl_contiguous, p.weights[1]);
        set_element(spoiled, SIZE, NAN);
        p.weights[1] = spoiled;
        assert_status(prepare(ctx, &p, &layer), TL_ERR_ARGUMENT, "row 1 of weight_hh_l0");
        assert_status(tl_rnn_create(ctx, p.cell, p.weights, 4,
                                    OPTIONS(tl_rnn_options, .reserved = 1), &layer),
                      TL_ERR_ARGUMENT, "reserved");
    }
}

/* `user` is a problem, and then the same one in f32, which is run on the same kernel table. */
static tl_status forward_as_f32_does(tl_context *context, const void *user, tl_tensor **result) {
    const problem *pair = user;
    tl_tensor **wide = slot();
    assert_ok(forward(context, &pair[0], result));
    assert_ok(forward(context, &pair[1], wide));
    assert_same_bits(*result, *wide);
    return TL_OK;
}

static int64_t packed_size(const problem *p) {
    tl_rnn *layer, *reopened;
    assert_ok(prepare(ctx, p, &layer));
    tl_tensor *packed = RESULT(tl_rnn_packed, layer);
    assert_ok(tl_rnn_from_packed(ctx, p->cell, packed, &reopened));
    tl_rnn_destroy(layer);
    tl_rnn_destroy(reopened);
    return tl_tensor_count(packed);
}

TEST(rnn, half_precision_weights_stay_so_and_give_the_bits_of_f32) {
    static const int64_t batches[] = {1, 3, 5, 26, 26};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        const bool is_mixed = i == 2;
        problem pair[2] = {{i % 2 ? TL_CELL_GRU : TL_CELL_LSTM, .layers = 1 + (i < 3),
                            .directions = 1 + (i == 1), .inputs = 400, .hidden = 19}};
        make_weights(&pair[0], true);
        pair[0].x = random_tensor(TL_F32, SHAPE(3, batches[i], 400), i);
        pair[1] = pair[0];
        for (size_t j = 0; pair[0].weights[j] != NULL; j++) {
            bool is_bf16 = i % 3 == 1 || (is_mixed && j == 5);
            pair[0].weights[j] = RESULT(tl_cast, pair[0].weights[j], is_bf16 ? TL_BF16 : TL_F16);
            pair[1].weights[j] = RESULT(tl_cast, pair[0].weights[j], TL_F32);
        }
        assert_everywhere(forward_as_f32_does, pair, RESULT(forward, &pair[1]), 0, 1e-5);
        double share = (double)packed_size(&pair[0]) / (double)packed_size(&pair[1]);
        cr_assert(is_mixed ? share == 1 : share < 0.52, "%g", share);
        drop_kept();
    }
}

static problem small_lstm(int64_t directions) {
    problem p = {TL_CELL_LSTM, .layers = 2, .directions = directions, .inputs = 1, .hidden = 3};
    make_weights(&p, true);
    p.x = tensor_of(TL_F32, SHAPE(2, 1), VALUES(1, 2));
    return p;
}

TEST(rnn, steps_past_a_length_reach_nothing) {
    problem exact = small_lstm(2);
    problem padded = exact;
    padded.x = tensor_of(TL_F32, SHAPE(3, 1), VALUES(1, 2, NAN));
    padded.lengths = tensor_of(TL_I64, SHAPE(1), VALUES(2));
    tl_tensor *output = RESULT(forward, &padded);
    assert_same_bits(RESULT(tl_tensor_slice, output, 0, 0, 2, 1), RESULT(forward, &exact));
    assert_values(RESULT(tl_tensor_select, output, 0, 2), SHAPE(6), VALUES(0, 0, 0, 0, 0, 0));
    for (exact.wanted = HIDDEN; exact.wanted <= CELL; exact.wanted++) {
        padded.wanted = exact.wanted;
        assert_same_bits(RESULT(forward, &padded), RESULT(forward, &exact));
    }
}

TEST(rnn, streaming_in_place_equals_one_call) {
    problem p = small_lstm(1);
    tl_tensor *whole = RESULT(forward, &p);
    tl_tensor *hidden = zeros(TL_F32, SHAPE(2, 3));
    tl_tensor *cell = zeros(TL_F32, SHAPE(2, 3));
    tl_rnn *layer;
    assert_ok(prepare(ctx, &p, &layer));
    for (int64_t time = 0; time < 2; time++) {
        tl_tensor **output = slot();
        assert_ok(tl_rnn_forward(ctx, layer, RESULT(tl_tensor_slice, p.x, 0, time, time + 1, 1),
                                 NULL, hidden, cell, output, &hidden, &cell));
        assert_same_bits(*output, RESULT(tl_tensor_slice, whole, 0, time, time + 1, 1));
    }
    tl_rnn_destroy(layer);
}

TEST(rnn, finds_its_weights_in_a_checkpoint_and_reopens_packed) {
    static const char *const parts[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    problem p = small_lstm(2);
    tl_bundle *bundle;
    tl_rnn *layer;
    assert_ok(tl_bundle_create(ctx, &bundle));
    for (int i = 0; i < 16; i++) {
        char name[64];
        snprintf(name, sizeof name, "lstm.%s_l%d%s", parts[i % 4], i / 8,
                 i / 4 % 2 ? "_reverse" : "");
        if (i == 15) {
            assert_status(tl_rnn_from_bundle(ctx, TL_CELL_LSTM, bundle, "lstm.", NULL, &layer),
                          TL_ERR_NOT_FOUND, "\"lstm.bias_hh_l1_reverse\"");
        }
        assert_ok(tl_bundle_add(ctx, bundle, name, p.weights[i]));
    }
    assert_status(tl_rnn_from_bundle(ctx, TL_CELL_GRU, bundle, "lstm.", NULL, &layer), TL_ERR_SHAPE,
                  "weight_hh_l0 has shape [12, 3], expected [9, 3]");
    assert_ok(tl_rnn_from_bundle(ctx, TL_CELL_LSTM, bundle, "lstm.", NULL, &layer));
    tl_bundle_destroy(bundle);
    tl_tensor *packed = RESULT(tl_rnn_packed, layer);
    tl_rnn_destroy(layer);
    assert_status(tl_rnn_from_packed(ctx, TL_CELL_GRU, packed, &layer), TL_ERR_FORMAT,
                  "a packed LSTM layer, expected GRU");
    cr_assert_null(layer);
    assert_ok(tl_rnn_from_packed(ctx, TL_CELL_LSTM, packed, &layer));
    tl_tensor **output = slot();
    assert_ok(tl_rnn_forward(ctx, layer, p.x, NULL, NULL, NULL, output, NULL, NULL));
    tl_rnn_destroy(layer);
    assert_same_bits(*output, RESULT(forward, &p));
}

TEST(rnn, no_weight_of_a_checkpoint_is_left_out) {
    static const char *const strays[] = {"weight_hh_l1", "weight_ih_l2", "bias_hh_l0_reverse"};
    problem p = small_lstm(1);
    for (size_t i = 0; i < COUNT_OF(strays); i++) {
        tl_bundle *bundle;
        tl_rnn *layer;
        assert_ok(tl_bundle_create(ctx, &bundle));
        assert_ok(tl_bundle_add(ctx, bundle, "weight_ih_l0", p.weights[0]));
        assert_ok(tl_bundle_add(ctx, bundle, "weight_hh_l0", p.weights[1]));
        assert_ok(tl_bundle_add(ctx, bundle, strays[i], p.weights[1]));
        assert_status(tl_rnn_from_bundle(ctx, TL_CELL_LSTM, bundle, "", NULL, &layer),
                      TL_ERR_NOT_FOUND, strays[i]);
        tl_bundle_destroy(bundle);
    }
}

TEST(rnn, two_results_cannot_be_one_tensor_but_may_interleave) {
    problem p = small_lstm(1);
    tl_rnn *layer;
    assert_ok(prepare(ctx, &p, &layer));
    tl_tensor *both = zeros(TL_F32, SHAPE(2, 6)), *fresh = NULL;
    tl_tensor *hidden = RESULT(tl_tensor_slice, both, 1, 0, 3, 1), *again = hidden;
    tl_tensor *cell = RESULT(tl_tensor_slice, both, 1, 3, 6, 1);
    assert_status(tl_rnn_forward(ctx, layer, p.x, NULL, NULL, NULL, slot(), &fresh, &fresh),
                  TL_ERR_ARGUMENT, "hidden_result and cell_result are the same tensor");
    assert_status(tl_rnn_forward(ctx, layer, p.x, NULL, NULL, NULL, &fresh, NULL, &fresh),
                  TL_ERR_ARGUMENT, "result and cell_result are the same tensor");
    assert_status(tl_rnn_forward(ctx, layer, p.x, NULL, NULL, NULL, &hidden, &again, NULL),
                  TL_ERR_ARGUMENT, "result and hidden_result are the same tensor");
    cr_assert_null(fresh);
    assert_ok(tl_rnn_forward(ctx, layer, p.x, NULL, NULL, NULL, slot(), &hidden, &cell));
    tl_rnn_destroy(layer);
    p.wanted = HIDDEN;
    assert_same_bits(hidden, RESULT(forward, &p));
    p.wanted = CELL;
    assert_same_bits(cell, RESULT(forward, &p));
}

TEST(rnn, names_what_is_wrong) {
    problem p = small_lstm(1);
    p.first[CELL] = zeros(TL_F32, SHAPE(1, 3));
    assert_status(forward(ctx, &p, slot()), TL_ERR_SHAPE, "cell has shape [1, 3], expected [2, 3]");
    p.lengths = tensor_of(TL_I64, SHAPE(1), VALUES(3));
    assert_status(forward(ctx, &p, slot()), TL_ERR_INDEX, "length 3 of sequence 0");
    p.x = zeros(TL_F32, SHAPE(2, 5));
    assert_status(forward(ctx, &p, slot()), TL_ERR_SHAPE, "takes 1 inputs");
    p.weights[4] = p.weights[0];
    assert_status(forward(ctx, &p, slot()), TL_ERR_SHAPE,
                  "weight_ih_l1 has shape [12, 1], expected [12, 3]");
}
