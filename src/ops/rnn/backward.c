/* The gradients of LSTM and GRU layers, from the last layer to the first. Once a pass has been
 * unwound, its input and each of its weights take one GEMM over the whole sequence. */
#include "gemm/run.h"
#include "ops/rnn/forward.h"
#include "ops/rnn/sweep_backward.h"
#include "tape/rule.h"
#include "tensor/copy.h"

#include <string.h>

typedef struct plan {
    tl_node *node;
    const tl_rnn_record *record;
    tl_dtype dtype;
    int64_t steps, batch, hidden;
    size_t directions;
    const int64_t *lengths;
    /* The gradients of the states, `[passes, batch, hidden]`: the final ones at first, and the
     * initial ones at the end. */
    tl_tensor states[2];
} plan;

/* A row-major `[steps, batch, columns]` as a matrix. */
static tl_tensor as_matrix(const tl_tensor *x) {
    return tl_over(x->data, x->dtype, (int64_t[]){x->shape[0] * x->shape[1], x->shape[2]}, 2);
}

static tl_status new_sequence(tl_context *ctx, const plan *whole, int64_t columns,
                              tl_tensor **out) {
    return tl_temporary(ctx, whole->dtype, (int64_t[]){whole->steps, whole->batch, columns}, 3,
                        out);
}

static tl_tensor one_direction(const plan *whole, const tl_tensor *x, size_t number) {
    return tl_sliced(x, 2, (int64_t)(number % whole->directions) * whole->hidden, whole->hidden, 1);
}

static size_t weight_index(size_t number, size_t role) {
    return TL_RNN_WEIGHTS + number * TL_TENSORS_PER_PASS + role;
}

/* Gives weight `role` of a pass the gradient `projections^T * x`, for a matrix `x`. */
static tl_status pass_to_weight(tl_context *ctx, const plan *whole, size_t number, size_t role,
                                const tl_tensor *projections, const tl_tensor *x) {
    const size_t index = weight_index(number, role);
    const tl_tensor *weight = tl_input(whole->node, index);
    tl_tensor *gradient;
    TL_TRY(tl_result(ctx, tl_input_gradient(whole->node, index),
                     &(tl_result_spec){whole->dtype, weight->shape, .rank = weight->rank},
                     &gradient));
    return tl_gemm_run(ctx, tl_transposed(projections, 0, 1), *x,
                       weight->rank == 1 ? tl_unsqueezed(gradient, 1) : *gradient, NULL);
}

static tl_status pass_to_bias(tl_context *ctx, const plan *whole, size_t number, size_t role,
                              const tl_tensor *projections) {
    tl_tensor *ones;
    TL_TRY(new_sequence(ctx, whole, 1, &ones));
    tl_fill_elements(ctx, 1, ones);
    const tl_tensor column = as_matrix(ones);
    return pass_to_weight(ctx, whole, number, role, projections, &column);
}

/* The output of a layer, `[steps, batch, directions * hidden]`. */
static tl_tensor output_of(const plan *whole, size_t layer) {
    const tl_rnn_settings *settings = &whole->record->settings;
    return layer + 1 == settings->layers
               ? tl_time_major(settings, tl_output(whole->node, 0))
               : tl_selected(tl_kept(whole->node, TL_RNN_KEPT_LAYERS), 0, (int64_t)layer);
}

/* The input of a layer as a matrix. It has zeros past the lengths, where `x` may hold anything. */
static tl_status input_of(tl_context *ctx, const plan *whole, size_t layer, tl_tensor *matrix) {
    const tl_tensor given =
        layer != 0 ? output_of(whole, layer - 1)
                   : tl_time_major(&whole->record->settings, tl_input(whole->node, TL_RNN_X));
    const tl_tensor *x = &given;
    const bool is_padded = layer == 0 && whole->lengths != NULL;
    TL_TRY(is_padded ? tl_snapshot(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR)
                     : tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    const size_t row_bytes = (size_t)x->shape[2] * tl_element_size(x->dtype);
    for (int64_t i = 0; is_padded && i < whole->steps * whole->batch; i++) {
        if (i / whole->batch >= whole->lengths[i % whole->batch]) {
            memset(x->data + (size_t)i * row_bytes, 0, row_bytes);
        }
    }
    *matrix = as_matrix(x);
    return TL_OK;
}

/* The hidden state before each step of a pass, as a matrix: its output, one step later. */
static tl_status old_hidden_of(tl_context *ctx, const plan *whole, size_t number,
                               tl_tensor *matrix) {
    const bool backwards = number % whole->directions != 0;
    tl_tensor *old;
    TL_TRY(new_sequence(ctx, whole, whole->hidden, &old));
    *matrix = as_matrix(old);
    if (tl_count(old) == 0) {
        return TL_OK;
    }
    const tl_tensor both = output_of(whole, number / whole->directions);
    const tl_tensor output = one_direction(whole, &both, number);
    const tl_tensor from = tl_sliced(&output, 0, backwards, whole->steps - 1, 1);
    const tl_tensor to = tl_sliced(old, 0, !backwards, whole->steps - 1, 1);
    const tl_tensor start = tl_selected(old, 0, backwards ? whole->steps - 1 : 0);
    tl_copy_elements(ctx, &from, &to);

    const tl_tensor *states = tl_input(whole->node, TL_RNN_STATES + TL_HIDDEN);
    if (states == NULL) {
        tl_fill_elements(ctx, 0, &start);
        return TL_OK;
    }
    tl_tensor initial = tl_selected(states, 0, (int64_t)number);
    initial = initial.rank == 2 ? initial : tl_unsqueezed(&initial, 0);
    if (whole->lengths == NULL) {
        tl_copy_elements(ctx, &initial, &start);
        return TL_OK;
    }
    tl_fill_elements(ctx, 0, &start);
    for (int64_t row = 0; row < whole->batch; row++) {
        if (whole->lengths[row] != 0) {
            const int64_t time = backwards ? whole->lengths[row] - 1 : 0;
            const tl_tensor state = tl_selected(&initial, 0, row);
            const tl_tensor place = tl_selected(matrix, 0, time * whole->batch + row);
            tl_copy_elements(ctx, &state, &place);
        }
    }
    return TL_OK;
}

/* Side 0 is the input's weight and bias, and side 1 the hidden state's. */
static tl_status pass_to_side(tl_context *ctx, const plan *whole, size_t number, size_t side,
                              const tl_tensor *projections) {
    if (tl_wants(whole->node, weight_index(number, TL_BIAS_IH + side))) {
        TL_TRY(pass_to_bias(ctx, whole, number, TL_BIAS_IH + side, projections));
    }
    if (!tl_wants(whole->node, weight_index(number, TL_WEIGHT_IH + side))) {
        return TL_OK;
    }
    tl_tensor x;
    TL_TRY(side == 0 ? input_of(ctx, whole, number / whole->directions, &x)
                     : old_hidden_of(ctx, whole, number, &x));
    return pass_to_weight(ctx, whole, number, TL_WEIGHT_IH + side, projections, &x);
}

static tl_status repacker_for(tl_context *ctx, const plan *whole, size_t number, size_t role,
                              tl_repacker *repacker) {
    const tl_rnn_record *record = whole->record;
    if (record->gemm == NULL) {
        return tl_repacker_for_tensor(ctx, tl_input(whole->node, weight_index(number, role)),
                                      repacker);
    }
    tl_rnn_pass pass = {0};
    for (size_t i = 0; i <= number; i++) {
        pass = tl_rnn_pass_at(record->gemm, &record->settings, i, pass.end);
    }
    const char *weights = tl_kept(whole->node, TL_RNN_KEPT_LAYERS)->data + record->offset;
    const tl_packed_weight weight = {
        record->gemm, tl_rnn_shape(&pass, role), weights + pass.matrix[role],
        .rows = pass.gates * (size_t)whole->hidden, .groups = pass.gates};
    return tl_repacker_for_layer(ctx, &weight, role == TL_WEIGHT_HH, repacker);
}

static tl_status through_time(tl_context *ctx, const plan *whole, size_t number,
                              const tl_tensor *of_output, const tl_tensor projections[2]) {
    tl_repacker weight_hh;
    TL_TRY(repacker_for(ctx, whole, number, TL_WEIGHT_HH, &weight_hh));
    tl_rnn_unwinding pass = {
        .cell = whole->record->settings.cell,
        .backwards = number % whole->directions != 0,
        .steps = (size_t)whole->steps,
        .batch = (size_t)whole->batch,
        .hidden = (size_t)whole->hidden,
        .lengths = whole->lengths,
        .kept = tl_selected(tl_kept(whole->node, TL_RNN_KEPT_GATES), 0, (int64_t)number).data,
        .weight_hh = &weight_hh,
        .states = {tl_selected(&whole->states[TL_HIDDEN], 0, (int64_t)number),
                   tl_selected(&whole->states[TL_CELL], 0, (int64_t)number)},
        .wants_initial_hidden = tl_wants(whole->node, TL_RNN_STATES + TL_HIDDEN),
        .projections = {projections[0], projections[1]}};
    tl_tensor output;
    if (of_output != NULL) {
        output = one_direction(whole, of_output, number);
        pass.output = &output;
    }
    tl_rnn_sweep_backward(ctx, &pass);
    return TL_OK;
}

/* The first direction sets the gradient of the layer's input, and the second adds to it. */
static tl_status pass_to_input(tl_context *ctx, const plan *whole, size_t number,
                               const tl_tensor *projections, const tl_tensor *of_input) {
    tl_repacker weight_ih;
    TL_TRY(repacker_for(ctx, whole, number, TL_WEIGHT_IH, &weight_ih));
    const tl_tensor c = as_matrix(of_input);
    tl_multiply_by_weight(ctx, &weight_ih, projections, &c, number % whole->directions != 0);
    return TL_OK;
}

/* Either gradient may be NULL. Each stage has a frame of its own, which frees its scratch. */
static tl_status through_layer(tl_context *ctx, const plan *whole, size_t layer,
                               const tl_tensor *of_output, const tl_tensor *of_input) {
    const tl_rnn_cell cell = whole->record->settings.cell;
    tl_tensor projections[2], *buffer;
    TL_TRY(new_sequence(ctx, whole, (int64_t)tl_rnn_gates(cell) * whole->hidden, &buffer));
    projections[0] = as_matrix(buffer);
    TL_TRY(cell == TL_CELL_GRU ? new_sequence(ctx, whole, buffer->shape[2], &buffer) : TL_OK);
    projections[1] = as_matrix(buffer);
    for (size_t i = 0, number = layer * whole->directions; i < whole->directions; i++, number++) {
        TL_TRY(TL_NESTED(ctx, "steps", through_time(ctx, whole, number, of_output, projections)));
        for (size_t side = 0; side < 2 && whole->record->gemm == NULL; side++) {
            TL_TRY(TL_NESTED(ctx, "weights",
                             pass_to_side(ctx, whole, number, side, &projections[side])));
        }
        if (of_input != NULL) {
            TL_TRY(TL_NESTED(ctx, "input",
                             pass_to_input(ctx, whole, number, &projections[0], of_input)));
        }
    }
    return TL_OK;
}

static tl_status start_states(tl_context *ctx, plan *whole) {
    const int64_t shape[] = {(int64_t)tl_rnn_passes(&whole->record->settings), whole->batch,
                             whole->hidden};
    for (size_t i = TL_HIDDEN; i <= TL_CELL; i++) {
        const size_t index = TL_RNN_STATES + i;
        const tl_tensor *first = tl_input(whole->node, index);
        tl_tensor *state;
        TL_TRY(tl_wants(whole->node, index)
                   ? tl_result(ctx, tl_input_gradient(whole->node, index),
                               &(tl_result_spec){whole->dtype, first->shape, .rank = first->rank},
                               &state)
                   : tl_temporary(ctx, whole->dtype, shape, 3, &state));
        whole->states[i] = tl_over(state->data, whole->dtype, shape, 3);
        const tl_tensor *of_last = tl_gradient(whole->node, index);
        if (of_last != NULL) {
            const tl_tensor batched = of_last->rank == 2 ? tl_unsqueezed(of_last, 1) : *of_last;
            tl_copy_elements(ctx, &batched, &whole->states[i]);
        } else {
            tl_fill_elements(ctx, 0, &whole->states[i]);
        }
    }
    return TL_OK;
}

static tl_status through_layers(tl_context *ctx, tl_node *node) {
    const tl_rnn_record *record = tl_attributes(node);
    const tl_rnn_settings *settings = &record->settings;
    const tl_tensor *given = tl_input(node, TL_RNN_X), x = tl_time_major(settings, given);
    plan whole = {node,
                  record,
                  x.dtype,
                  x.shape[0],
                  x.shape[1],
                  (int64_t)settings->hidden,
                  .directions = tl_rnn_directions(settings)};
    if (tl_kept_count(node) > TL_RNN_KEPT_LENGTHS) {
        whole.lengths = (const int64_t *)tl_kept(node, TL_RNN_KEPT_LENGTHS)->data;
    }
    TL_TRY(start_states(ctx, &whole));
    const tl_tensor *gradient = tl_gradient(node, 0);
    tl_tensor of_result, *between[2] = {NULL}, *of_x = NULL;
    if (gradient != NULL) {
        of_result = tl_time_major(settings, gradient);
        gradient = &of_result;
        TL_TRY(tl_convert_if_needed(ctx, &gradient, x.dtype, TL_LAYOUT_ADJACENT_ROWS));
    }
    for (size_t layer = settings->layers - 1; layer > 0; layer--) {
        tl_tensor **of_input = &between[layer % 2];
        if (*of_input == NULL) {
            TL_TRY(new_sequence(ctx, &whole, (int64_t)whole.directions * whole.hidden, of_input));
        }
        TL_TRY(TL_NESTED(ctx, "layer", through_layer(ctx, &whole, layer, gradient, *of_input)));
        gradient = *of_input;
    }
    TL_TRY(tl_wants(node, TL_RNN_X) ? new_sequence(ctx, &whole, x.shape[2], &of_x) : TL_OK);
    TL_TRY(through_layer(ctx, &whole, 0, gradient, of_x));
    if (of_x == NULL) {
        return TL_OK;
    }
    const tl_tensor view =
        given->rank == 2 ? tl_selected(of_x, 1, 0) : tl_time_major(settings, of_x);
    return tl_result_view(ctx, &view, tl_input_gradient(node, TL_RNN_X));
}

static tl_status rnn_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "rnn_backward", through_layers(ctx, node));
}

const tl_rule tl_rnn_forward_rule = {.backward = rnn_backward};
const tl_rule tl_rnn_apply_rule = {.backward = rnn_backward,
                                   .saves = (TL_ALL_INPUTS & ~TL_INPUT(TL_RNN_STATES + TL_CELL)) |
                                            TL_OUTPUT(0)};
