/* Recurrent cells with every attribute that ONNX has. One GEMM gives the input's share of the gates
 * at every step, and each step then works in place on its own share. */
#include "runner/layers/cells.h"

#include "kernels/runner/functions.h"
#include "tensor/map.h"

#include <math.h>

typedef enum {
    SIGMOID,
    TANH,
    RELU,
    SOFTPLUS,
    SOFTSIGN,
    LEAKY_RELU, /* from here on they take an alpha */
    THRESHOLDED_RELU,
    ELU,
    AFFINE, /* and from here on a beta */
    SCALED_TANH,
    HARD_SIGMOID,
    FUNCTIONS
} function;

typedef struct activation {
    function kind;
    double alpha, beta;
} activation;

static const struct {
    char name[16];
    float alpha, beta; /* their defaults */
    uint32_t code;     /* a tl_unary_op or a tl_function */
} functions[FUNCTIONS] = {
    [SIGMOID] = {"sigmoid", 0, 0, TL_UNARY_SIGMOID},
    [TANH] = {"tanh", 0, 0, TL_UNARY_TANH},
    [RELU] = {"relu", 0, 0, TL_UNARY_RELU},
    [SOFTPLUS] = {"softplus", 0, 0, TL_FUNCTION_SOFTPLUS},
    [SOFTSIGN] = {"softsign", 0, 0, TL_FUNCTION_SOFTSIGN},
    [LEAKY_RELU] = {"leakyrelu", 0.01F, 0, 0},
    [THRESHOLDED_RELU] = {"thresholdedrelu", 1, 0, TL_FUNCTION_THRESHOLDED_RELU},
    [ELU] = {"elu", 1, 1, TL_FUNCTION_ELU},
    [AFFINE] = {"affine", 1, 0, 0},
    [SCALED_TANH] = {"scaledtanh", 1, 1, 0},
    [HARD_SIGMOID] = {"hardsigmoid", 0.2F, 0.5F, TL_FUNCTION_HARD_SIGMOID},
};

enum { MAX_ACTIVATIONS = 6 };

/* Exporters write these names in either case. */
static function function_named(const char *name) {
    const char lower_case = 0x20;
    for (function kind = SIGMOID; kind < FUNCTIONS; kind++) {
        const char *known = functions[kind].name;
        size_t i = 0;
        while (known[i] != '\0' && (name[i] | lower_case) == known[i]) {
            i++;
        }
        if (known[i] == '\0' && name[i] == '\0') {
            return kind;
        }
    }
    return FUNCTIONS;
}

static double next_parameter(const tl_attribute *list, size_t *used, double fallback) {
    return list != NULL && *used < list->count ? list->floats[(*used)++] : fallback;
}

/* Each function that takes an alpha or a beta uses up the next of that list. */
static tl_status read_activations(tl_context *ctx, const tl_step *step, tl_rnn_cell cell,
                                  size_t directions, activation list[MAX_ACTIVATIONS]) {
    const tl_attribute *names = tl_attr(step, "activations");
    const size_t each = tl_activations_of(cell), count = directions * each;
    size_t alphas = 0, betas = 0;
    TL_REQUIRE(ctx, names == NULL || names->count == count || names->count == 2 * each,
               TL_ERR_ARGUMENT, "activations has %zu names, expected %zu", names->count, count);
    for (size_t i = 0; i < count; i++) {
        function kind = cell != TL_CELL_PLAIN && i % each == 0 ? SIGMOID : TANH;
        if (names != NULL) {
            kind = function_named(names->texts[i]);
            TL_REQUIRE(ctx, kind != FUNCTIONS, TL_ERR_UNSUPPORTED, "activation %s",
                       names->texts[i]);
        }
        list[i] = (activation){kind, functions[kind].alpha, functions[kind].beta};
        if (kind >= LEAKY_RELU) {
            list[i].alpha =
                next_parameter(tl_attr(step, "activation_alpha"), &alphas, list[i].alpha);
        }
        if (kind >= AFFINE) {
            list[i].beta = next_parameter(tl_attr(step, "activation_beta"), &betas, list[i].beta);
        }
    }
    return TL_OK;
}

tl_status tl_check_cell(tl_context *ctx, const tl_step *step, tl_rnn_cell cell, size_t directions) {
    activation list[MAX_ACTIVATIONS];
    TL_REQUIRE(ctx, tl_attr_float(step, "clip", 1) > 0, TL_ERR_ARGUMENT, "clip must be positive");
    return read_activations(ctx, step, cell, directions, list);
}

/* One direction. The buffers are `[batch, hidden]` unless their comment says otherwise. */
typedef struct sweep {
    tl_context *ctx;
    const activation *activations;
    const tl_projection *projection;
    size_t direction;
    double clip;
    bool is_variant; /* input_forget, or linear_before_reset */
    int64_t size;
    tl_tensor r, r_bias;        /* transposed, and [gates * hidden] */
    const tl_tensor *peepholes; /* [3 * hidden], or NULL */
    tl_tensor hidden, cell, next_hidden, next_cell, spare;
    tl_tensor is_live;    /* bool, [batch, 1] */
    tl_tensor recurrence; /* [batch, gates * hidden] */
} sweep;

static tl_status map_function(tl_context *ctx, tl_function kind, double p, double q, tl_tensor *y) {
    const double parameters[TL_FUNCTION_PARAMETERS] = {p, q, 1};
    const tl_function_kernels *kernels = tl_function_kernels_for(ctx->isa, y->dtype);
    tl_map(ctx, &(tl_map_job){.kernel = kernels->by_function[kind].floats,
                              .parameters = parameters,
                              .element_cycles = 2,
                              .operand_count = 2,
                              .operands = {{y, y->dtype, TL_WRITE}, {y, y->dtype, TL_READ}}});
    return TL_OK;
}

static tl_status activate(sweep *s, size_t index, tl_tensor *y) {
    tl_context *ctx = s->ctx;
    const activation f = s->activations[index];
    switch (f.kind) {
    case SIGMOID:
    case TANH:
    case RELU:
        return tl_unary(ctx, functions[f.kind].code, y, &y);
    case LEAKY_RELU:
        return tl_leaky_relu(ctx, y, f.alpha, &y);
    case AFFINE:
        TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, y, TL_REAL(*y, f.alpha)));
        return tl_update(ctx, TL_BINARY_ADD, y, TL_REAL(*y, f.beta));
    case SCALED_TANH:
        TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, y, TL_REAL(*y, f.beta)));
        TL_TRY(tl_unary(ctx, TL_UNARY_TANH, y, &y));
        return tl_update(ctx, TL_BINARY_MULTIPLY, y, TL_REAL(*y, f.alpha));
    default:
        return TL_CALL(ctx, "activation",
                       map_function(ctx, functions[f.kind].code, f.alpha, f.beta, y));
    }
}

static tl_status activate_gate(sweep *s, size_t index, tl_tensor *y) {
    if (isfinite(s->clip)) {
        TL_TRY(tl_clamp(s->ctx, y, TL_REAL(*y, -s->clip), TL_REAL(*y, s->clip), &y));
    }
    return activate(s, index, y);
}

/* `count` gates of the last axis. */
static tl_tensor gates_of(const sweep *s, const tl_tensor *x, int64_t first, int64_t count) {
    return tl_sliced(x, x->rank - 1, first * s->size, count * s->size, 1);
}

/* `*y += a * b`. */
static tl_status add_product(sweep *s, tl_tensor *y, const tl_tensor *a, const tl_tensor *b) {
    TL_TRY(tl_binary(s->ctx, TL_BINARY_MULTIPLY, a, b, TL_INTO(s->spare)));
    return tl_update(s->ctx, TL_BINARY_ADD, y, &s->spare);
}

/* Adds the state's share to some gates, times `reset` unless that is NULL. */
static tl_status add_recurrence(sweep *s, const tl_tensor *gates, int64_t first, int64_t count,
                                const tl_tensor *state, const tl_tensor *reset) {
    const tl_tensor r = gates_of(s, &s->r, first, count);
    const tl_tensor bias = gates_of(s, &s->r_bias, first, count);
    tl_tensor share = gates_of(s, &s->recurrence, first, count);
    tl_tensor sums = gates_of(s, gates, first, count);
    TL_TRY(s->projection != NULL ? s->projection->run(s->ctx, s->projection->user, 1, s->direction,
                                                      state, &bias, TL_INTO(share))
                                 : tl_gemm(s->ctx, 1, state, &r, 1, &bias, TL_INTO(share)));
    return reset != NULL ? add_product(s, &sums, &share, reset)
                         : tl_update(s->ctx, TL_BINARY_ADD, &sums, &share);
}

static tl_status open_lstm_gate(sweep *s, tl_tensor *gates, int64_t index, const tl_tensor *cell) {
    if (s->peepholes != NULL) {
        const tl_tensor peephole = gates_of(s, s->peepholes, index, 1);
        TL_TRY(add_product(s, &gates[index], &peephole, cell));
    }
    return activate_gate(s, 0, &gates[index]);
}

static tl_status step_lstm(sweep *s, const tl_tensor *all) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE, GATES };
    tl_tensor gates[GATES];
    for (int64_t i = 0; i < GATES; i++) {
        gates[i] = gates_of(s, all, i, 1);
    }
    TL_TRY(add_recurrence(s, all, 0, GATES, &s->hidden, NULL));
    TL_TRY(open_lstm_gate(s, gates, INPUT, &s->cell));
    TL_TRY(s->is_variant ? tl_binary(s->ctx, TL_BINARY_SUBTRACT, TL_REAL(*all, 1), &gates[INPUT],
                                     TL_INTO(gates[FORGET]))
                         : open_lstm_gate(s, gates, FORGET, &s->cell));
    TL_TRY(activate_gate(s, 1, &gates[CANDIDATE]));
    TL_TRY(tl_binary(s->ctx, TL_BINARY_MULTIPLY, &gates[FORGET], &s->cell, TL_INTO(s->next_cell)));
    TL_TRY(add_product(s, &s->next_cell, &gates[INPUT], &gates[CANDIDATE]));
    TL_TRY(open_lstm_gate(s, gates, OUTPUT, &s->next_cell));
    TL_TRY(tl_copy(s->ctx, &s->next_cell, &s->next_hidden));
    TL_TRY(activate(s, 2, &s->next_hidden));
    return tl_update(s->ctx, TL_BINARY_MULTIPLY, &s->next_hidden, &gates[OUTPUT]);
}

static tl_status step_gru(sweep *s, const tl_tensor *all) {
    tl_tensor update = gates_of(s, all, 0, 1), reset = gates_of(s, all, 1, 1);
    tl_tensor candidate = gates_of(s, all, 2, 1), *next = &s->next_hidden;
    TL_TRY(add_recurrence(s, all, 0, 2, &s->hidden, NULL));
    TL_TRY(activate_gate(s, 0, &update));
    TL_TRY(activate_gate(s, 0, &reset));
    if (s->is_variant) {
        TL_TRY(add_recurrence(s, all, 2, 1, &s->hidden, &reset));
    } else {
        TL_TRY(tl_update(s->ctx, TL_BINARY_MULTIPLY, &reset, &s->hidden));
        TL_TRY(add_recurrence(s, all, 2, 1, &reset, NULL));
    }
    TL_TRY(activate_gate(s, 1, &candidate));
    TL_TRY(tl_binary(s->ctx, TL_BINARY_SUBTRACT, TL_REAL(*all, 1), &update, &next));
    TL_TRY(tl_update(s->ctx, TL_BINARY_MULTIPLY, next, &candidate));
    return add_product(s, next, &update, &s->hidden);
}

static tl_status step_plain(sweep *s, const tl_tensor *all) {
    TL_TRY(add_recurrence(s, all, 0, 1, &s->hidden, NULL));
    TL_TRY(tl_copy(s->ctx, all, &s->next_hidden));
    return activate_gate(s, 0, &s->next_hidden);
}

/* `gates` is `[steps, batch, gates * hidden]`, `lengths` is `[batch, 1]` and `y` is `[steps, batch,
 * hidden]`. A sequence keeps its state through the steps past its length, and gives zeros. */
static tl_status run_sweep(sweep *s, tl_rnn_cell cell, bool is_reversed, const tl_tensor *gates,
                           const tl_tensor *lengths, const tl_tensor *y) {
    tl_context *ctx = s->ctx;
    tl_tensor is_live = s->is_live;
    for (int64_t done = 0; done < gates->shape[0] && gates->shape[1] > 0; done++) {
        const int64_t t = is_reversed ? gates->shape[0] - 1 - done : done;
        const tl_tensor all = tl_selected(gates, 0, t), now = tl_over(&t, TL_I64, NULL, 0);
        tl_tensor output = tl_selected(y, 0, t);
        TL_TRY((cell == TL_CELL_LSTM  ? step_lstm
                : cell == TL_CELL_GRU ? step_gru
                                      : step_plain)(s, &all));
        TL_TRY(tl_binary(ctx, TL_BINARY_LESS, &now, lengths, TL_INTO(is_live)));
        TL_TRY(tl_where(ctx, &is_live, &s->next_hidden, TL_REAL(all, 0), TL_INTO(output)));
        TL_TRY(tl_where(ctx, &is_live, &s->next_hidden, &s->hidden, TL_INTO(s->hidden)));
        if (cell == TL_CELL_LSTM) {
            TL_TRY(tl_where(ctx, &is_live, &s->next_cell, &s->cell, TL_INTO(s->cell)));
        }
    }
    return TL_OK;
}

static tl_status read_lengths(tl_context *ctx, tl_step *step, const tl_sequences *in,
                              tl_tensor *lengths) {
    const int64_t steps = in->x->shape[0], batch = in->x->shape[1];
    if (in->lengths == NULL) {
        TL_LET(step, *lengths, tl_tensor_full_int, TL_I64, TL_SHAPE(batch, 1), steps);
        return TL_OK;
    }
    TL_TRY(tl_check_shape(ctx, "sequence_lens", in->lengths, &batch, 1));
    TL_LET(step, *lengths, tl_cast, in->lengths, TL_I64);
    for (int64_t i = 0; i < batch; i++) {
        const int64_t length = ((const int64_t *)lengths->data)[i];
        TL_REQUIRE(ctx, length >= 0 && length <= steps, TL_ERR_ARGUMENT,
                   "sequence_lens has %" PRId64 ", expected 0 to %" PRId64, length, steps);
    }
    *lengths = tl_unsqueezed(lengths, 1);
    return TL_OK;
}

static tl_status start_state(tl_context *ctx, const char *name, const tl_tensor *given,
                             tl_dtype dtype, const int64_t shape[3], tl_tensor **state) {
    if (given == NULL) {
        return tl_tensor_full(ctx, dtype, shape, 3, 0, state);
    }
    TL_TRY(tl_check_shape(ctx, name, given, shape, 3));
    return tl_contiguous(ctx, given, state);
}

static tl_status allocate_buffers(tl_context *ctx, tl_step *step, tl_dtype dtype, int64_t batch,
                                  int64_t rows, sweep *s) {
    tl_tensor *buffers[] = {&s->next_hidden, &s->next_cell, &s->spare, &s->recurrence};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) {
        TL_TRY(tl_temp_view(ctx, step, dtype,
                            TL_SHAPE(batch, buffers[i] == &s->recurrence ? rows : s->size),
                            TL_LAYOUT_ROW_MAJOR, buffers[i]));
    }
    return tl_temp_view(ctx, step, TL_BOOL, TL_SHAPE(batch, 1), TL_LAYOUT_ROW_MAJOR, &s->is_live);
}

tl_status tl_step_cells(tl_context *ctx, tl_step *step, tl_rnn_cell cell,
                        const tl_tensor *const weights[4], const tl_projection *projection,
                        const tl_sequences *in, tl_tensor **const results[3]) {
    const tl_tensor *x = in->x, *peepholes = weights[3];
    const int64_t directions = weights[1]->shape[0], rows = weights[1]->shape[1];
    const int64_t size = weights[1]->shape[2], states[] = {directions, x->shape[1], size};
    const char *variant = cell == TL_CELL_LSTM ? "input_forget" : "linear_before_reset";
    activation activations[MAX_ACTIVATIONS];
    sweep s = {ctx, .projection = projection, .clip = tl_attr_float(step, "clip", INFINITY),
               .is_variant = tl_attr_int(step, variant, 0) != 0, .size = size};
    tl_tensor lengths, gates, peephole;
    TL_REQUIRE(ctx, size > 0, TL_ERR_SHAPE, "R is empty");
    TL_TRY(read_activations(ctx, step, cell, (size_t)directions, activations));
    TL_TRY(peepholes ? tl_check_shape(ctx, "P", peepholes, TL_SHAPE(directions, 3 * size)) : TL_OK);
    TL_TRY(read_lengths(ctx, step, in, &lengths));
    TL_TRY(tl_tensor_new(ctx, x->dtype, TL_SHAPE(x->shape[0], x->shape[1], directions * size),
                         results[0]));
    TL_TRY(start_state(ctx, "initial_h", in->hidden, x->dtype, states, results[1]));
    TL_TRY(results[2] ? start_state(ctx, "initial_c", in->cell, x->dtype, states, results[2])
                      : TL_OK);
    TL_TRY(allocate_buffers(ctx, step, x->dtype, x->shape[1], rows, &s));
    const tl_tensor *zero = TL_REAL(*x, 0);
    const tl_tensor biases =
        tl_broadcast_to(weights[2] != NULL ? weights[2] : zero, TL_SHAPE(directions, 2 * rows));
    for (int64_t d = 0; d < directions; d++) {
        const tl_tensor w = tl_selected(weights[0], 0, d), bias = tl_selected(&biases, 0, d);
        const tl_tensor w_bias = tl_sliced(&bias, 0, 0, rows, 1);
        const tl_tensor y = tl_sliced(*results[0], 2, d * size, size, 1);
        s.direction = (size_t)d;
        if (projection != NULL) {
            TL_LET(step, gates, projection->run, projection->user, 0, s.direction, x, &w_bias);
        } else {
            TL_LET(step, gates, tl_linear_apply, x, &w, &w_bias, NULL);
        }
        s.activations = activations + (size_t)d * tl_activations_of(cell);
        s.r = tl_selected(weights[1], 0, d);
        s.r = tl_transposed(&s.r, 0, 1);
        s.r_bias = tl_sliced(&bias, 0, rows, rows, 1);
        s.hidden = tl_selected(*results[1], 0, d);
        s.cell = results[2] != NULL ? tl_selected(*results[2], 0, d) : s.hidden;
        if (peepholes != NULL) {
            peephole = tl_selected(peepholes, 0, d);
            s.peepholes = &peephole;
        }
        const bool is_reversed =
            d == 1 || strcmp(tl_attr_text(step, "direction", ""), "reverse") == 0;
        TL_TRY(run_sweep(&s, cell, is_reversed, &gates, &lengths, &y));
    }
    return TL_OK;
}
