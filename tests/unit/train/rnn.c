/* The gradients of the LSTM and the GRU: on plain weights, and frozen. */
#include "support/gradient.h"

#include <math.h>

enum { MOST_WEIGHTS = 16, ALL_RESULTS = 7 };

/* The inputs are x, then the states if it has any, and then the weights that are not NULL. */
typedef struct problem {
    tl_rnn_cell cell;
    int32_t layers;
    int64_t steps, batch, inputs, hidden; /* a batch of -1 leaves that axis out */
    uint64_t flags;
    bool has_states, has_biases, has_lengths;
    unsigned used; /* a bit for each result that the loss depends on */
    /* These are filled in. */
    const tl_tensor *lengths, *tensors[MAX_GRADIENT_INPUTS];
    size_t states, count;
    /* Unless this is NULL, the call is to a layer that is prepared from it. */
    const tl_tensor *const *frozen;
    tl_quantization quantization;
} problem;

static int64_t directions_of(const problem *p) {
    return p->flags & TL_RNN_BIDIRECTIONAL ? 2 : 1;
}

static tl_status run(tl_context *context, const problem *p, const tl_tensor *const *inputs,
                     tl_tensor *results[3]) {
    const size_t count = (size_t)(directions_of(p) * 4 * p->layers);
    const tl_tensor *const *next = (p->frozen != NULL ? p->frozen : inputs) + 1 + p->states;
    const tl_tensor *weights[MOST_WEIGHTS];
    for (size_t i = 0; i < count; i++) {
        weights[i] = i % 4 < 2 || p->has_biases ? *next++ : NULL;
    }
    const tl_rnn_options options = {sizeof options, p->flags, .quantization = p->quantization};
    const tl_tensor *hidden = p->states > 0 ? inputs[1] : NULL;
    const tl_tensor *cell = p->states > 1 ? inputs[2] : NULL;
    tl_tensor **last_cell = p->cell == TL_CELL_LSTM ? &results[2] : NULL;
    if (p->frozen == NULL) {
        return tl_rnn_apply(context, inputs[0], weights, count, p->lengths, hidden, cell, p->cell,
                            &options, &results[0], &results[1], last_cell);
    }
    tl_rnn *layer;
    tl_status status = tl_rnn_create(context, p->cell, weights, count, &options, &layer);
    if (status == TL_OK) {
        status = tl_rnn_forward(context, layer, inputs[0], p->lengths, hidden, cell, &results[0],
                                &results[1], last_cell);
    }
    tl_rnn_destroy(layer);
    return status;
}

static tl_status forward(tl_context *context, const tl_tensor *const *inputs, const void *user,
                         tl_tensor **result) {
    const problem *p = user;
    tl_tensor *results[3] = {NULL}, *flat[3] = {NULL};
    size_t count = 0;
    tl_status status = run(context, p, inputs, results);
    for (size_t i = 0; status == TL_OK && i < 3; i++) {
        if (results[i] != NULL && (p->used >> i & 1)) {
            status = tl_tensor_reshape(context, results[i], SHAPE(tl_tensor_count(results[i])),
                                       &flat[count++]);
        }
    }
    if (status == TL_OK) {
        status = tl_concatenate(context, (const tl_tensor *const *)flat, count, 0, result);
    }
    for (size_t i = 0; i < 3; i++) {
        tl_tensor_destroy(results[i]);
        tl_tensor_destroy(flat[i]);
    }
    return status;
}

static void add_input(problem *p, tl_dtype dtype, const int64_t *shape, size_t rank) {
    p->tensors[p->count] = random_tensor(dtype, shape, rank, p->count);
    p->count++;
}

static void add_batch(problem *p, tl_dtype dtype, int64_t first, int64_t last, bool batch_first) {
    if (p->batch < 0) {
        add_input(p, dtype, SHAPE(first, last));
    } else {
        add_input(p, dtype,
                  SHAPE(batch_first ? p->batch : first, batch_first ? first : p->batch, last));
    }
}

static void make_inputs(problem *p, tl_dtype dtype) {
    const int64_t directions = directions_of(p), passes = p->layers * directions;
    const int64_t rows = (p->cell == TL_CELL_LSTM ? 4 : 3) * p->hidden;
    add_batch(p, dtype, p->steps, p->inputs, p->flags & TL_RNN_BATCH_FIRST);
    p->states = !p->has_states ? 0 : p->cell == TL_CELL_LSTM ? 2 : 1;
    for (size_t i = 0; i < p->states; i++) {
        add_batch(p, dtype, passes, p->hidden, false);
    }
    for (int64_t pass = 0; pass < passes; pass++) {
        add_input(p, dtype, SHAPE(rows, pass < directions ? p->inputs : directions * p->hidden));
        add_input(p, dtype, SHAPE(rows, p->hidden));
        for (int i = 0; i < 2 && p->has_biases; i++) {
            add_input(p, dtype, SHAPE(rows));
        }
    }
    if (p->has_lengths) {
        tl_tensor *lengths = zeros(TL_I32, SHAPE(p->batch));
        for (int64_t i = 0; i < p->batch; i++) {
            set_element(lengths, i, (double)((p->steps + 3 * i) % (p->steps + 1)));
        }
        p->lengths = lengths;
    }
}

TEST(rnn_gradient, covers_every_option) {
    const uint64_t both = TL_RNN_BIDIRECTIONAL, first = TL_RNN_BATCH_FIRST;
    const problem problems[] = {
        {0, 2, 4, 5, 3, 2, both | first, true, true, true, .used = ALL_RESULTS},
        {0, 3, 3, 2, 2, 9, 0, false, false, false, .used = 1},
        {0, 1, 3, -1, 2, 3, both, true, true, false, .used = 2},
        {0, 1, 3, 4, 1, 2, both, false, true, true, .used = 6},
        {0, 2, 0, 2, 2, 2, 0, true, true, false, .used = ALL_RESULTS},
        {0, 2, 2, 0, 2, 2, 0, true, true, false, .used = ALL_RESULTS},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(problems); i++) {
        problem p = problems[i / 2];
        p.cell = i % 2 == 0 ? TL_CELL_LSTM : TL_CELL_GRU;
        make_inputs(&p, TL_F64);
        check_gradients(forward, &p, p.tensors, p.count, true, __FILE__, __LINE__);
        drop_kept();
    }
}

static void take_gradients(const problem *p, size_t count, tl_tensor **gradients) {
    const tl_tensor *seed =
        random_tensor(TL_F32, tl_tensor_shape(RESULT(forward, p->tensors, p)), 1, 9);
    gradients_of(forward, p, p->tensors, count, seed, gradients);
}

TEST(rnn_gradient, padding_reaches_no_gradient) {
    problem p = {TL_CELL_GRU, 2, 4, 3, 2, 3, TL_RNN_BIDIRECTIONAL, true, true, true, .used = 3};
    make_inputs(&p, TL_F32);
    tl_tensor *clean[MAX_GRADIENT_INPUTS], *padded[MAX_GRADIENT_INPUTS];
    take_gradients(&p, p.count, clean);
    for (int64_t i = 0; i < tl_tensor_count(p.tensors[0]); i++) {
        const int64_t row = i / p.inputs, time = row / p.batch;
        if ((double)time >= element(p.lengths, row % p.batch)) {
            set_element((tl_tensor *)p.tensors[0], i, NAN);
        }
    }
    take_gradients(&p, p.count, padded);
    for (size_t i = 0; i < p.count; i++) {
        assert_same_bits(padded[i], clean[i]);
    }
}

/* The weights are multiples of 1/512 up to 127/512, with that in each row. f16, bf16 and int8 all
 * hold those exactly, so only int8's rounding of the inputs is left. */
TEST(rnn_gradient, a_frozen_layer_passes_those_of_its_weights) {
    static const tl_dtype dtypes[] = {TL_F32, TL_F16, TL_BF16, TL_F32};
    for (size_t i = 0; i < 2 * COUNT_OF(dtypes); i++) {
        const bool is_int8 = i / 2 == 3;
        problem p = {i % 2 == 0 ? TL_CELL_LSTM : TL_CELL_GRU,
                     2,
                     3,
                     5,
                     7,
                     35,
                     TL_RNN_BIDIRECTIONAL | TL_RNN_BATCH_FIRST,
                     true,
                     false,
                     true,
                     .used = ALL_RESULTS};
        make_inputs(&p, TL_F32);
        const tl_tensor *stored[MAX_GRADIENT_INPUTS];
        for (size_t j = 1 + p.states; j < p.count; j++) {
            tl_tensor *weight = (tl_tensor *)p.tensors[j];
            for (int64_t at = 0; at < tl_tensor_count(weight); at++) {
                const bool is_first = at % tl_tensor_shape(weight)[1] == 0;
                set_element(weight, at, (is_first ? 127 : round(127 * element(weight, at))) / 512);
            }
            stored[j] = RESULT(tl_cast, weight, dtypes[i / 2]);
        }
        tl_tensor *gradients[3];
        problem frozen = p;
        frozen.frozen = stored;
        frozen.quantization = is_int8 ? TL_QUANTIZATION_INT8 : TL_QUANTIZATION_NONE;
        tl_tensor *all[MAX_GRADIENT_INPUTS];
        take_gradients(&p, p.count, all);
        take_gradients(&frozen, 1 + p.states, gradients);
        for (size_t j = 0; j <= p.states; j++) {
            assert_close(gradients[j], all[j], 0, is_int8 ? 5e-3 : 1e-6);
        }
        drop_kept();
    }
}
