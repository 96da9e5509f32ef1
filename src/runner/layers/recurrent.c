/* RNN, LSTM and GRU. The usual LSTM and GRU run on the library's recurrent layers, whose gates are
 * in PyTorch's order. Everything else goes a step at a time, in cells.c. */
#include "runner/layers/recurrent.h"

#include "runner/layers/cells.h"

static bool has_text(const tl_attribute *attribute, const char *text) {
    return attribute != NULL && attribute->type == TL_ATTR_TEXT &&
           strcmp(attribute->text, text) == 0;
}

static size_t directions_of(const tl_attribute *attributes, size_t count) {
    return has_text(tl_find_attribute(attributes, count, "direction"), "bidirectional") ? 2 : 1;
}

bool tl_is_usual_rnn(tl_rnn_cell cell, const tl_attribute *attributes, size_t count) {
    const bool is_lstm = cell == TL_CELL_LSTM;
    const tl_attribute *names = tl_find_attribute(attributes, count, "activations");
    const tl_attribute *variant =
        tl_find_attribute(attributes, count, is_lstm ? "input_forget" : "linear_before_reset");
    bool is_usual = cell != TL_CELL_PLAIN &&
                    (variant != NULL && variant->integer != 0) != is_lstm &&
                    tl_find_attribute(attributes, count, "clip") == NULL &&
                    !has_text(tl_find_attribute(attributes, count, "direction"), "reverse");
    for (size_t i = 0; names != NULL && i < names->count; i++) {
        const bool is_gate = i % tl_activations_of(cell) == 0;
        is_usual &= strcmp(names->texts[i], is_gate ? "Sigmoid" : "Tanh") == 0;
    }
    return is_usual;
}

/* Checks the weights' shapes against each other, and against hidden_size if the node has it. */
static tl_status check_weights(tl_context *ctx, tl_rnn_cell cell, const tl_attribute *attributes,
                               size_t count, const tl_tensor *const weights[3]) {
    const tl_tensor *w = weights[0], *r = weights[1], *b = weights[2];
    TL_TRY(tl_check_floats(ctx, "W", w, 3, 3));
    TL_TRY(tl_check_floats(ctx, "R", r, 3, 3));
    const tl_attribute *declared = tl_find_attribute(attributes, count, "hidden_size");
    const int64_t directions = (int64_t)directions_of(attributes, count), hidden = r->shape[2];
    const int64_t rows = tl_gates_of(cell) * hidden;
    TL_REQUIRE(ctx, declared == NULL || declared->integer == hidden, TL_ERR_SHAPE,
               "R has shape %s, which does not end in hidden_size", tl_shape_of(r).text);
    TL_TRY(tl_check_shape(ctx, "W", w, TL_SHAPE(directions, rows, w->shape[2])));
    TL_TRY(tl_check_shape(ctx, "R", r, TL_SHAPE(directions, rows, hidden)));
    return b != NULL ? tl_check_shape(ctx, "B", b, TL_SHAPE(directions, 2 * rows)) : TL_OK;
}

enum { MAX_WEIGHTS = 8 };

/* Copies checked weights to `made`, as tl_rnn_create takes them. The caller destroys those, even
 * after a failure. ONNX's gates are input, output, forget and cell, or update, reset and new. */
static tl_status reorder_gates(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const weights[3],
                               tl_tensor *made[MAX_WEIGHTS]) {
    static const int64_t lstm_order[] = {0, 2, 3, 1}, gru_order[] = {1, 0, 2, 0};
    const int64_t *order = cell == TL_CELL_LSTM ? lstm_order : gru_order;
    const int64_t gates = tl_gates_of(cell), hidden = weights[1]->shape[2];
    for (int64_t i = 0; i < 4 * weights[0]->shape[0]; i++) {
        const tl_tensor *source = weights[tl_min_int(i % 4, 2)];
        if (source == NULL) {
            continue;
        }
        const tl_tensor rows = tl_selected(source, 0, i / 4);
        tl_tensor parts[4];
        for (int64_t gate = 0; gate < gates; gate++) {
            const int64_t first = order[gate] + (i % 4 == 3 ? gates : 0);
            parts[gate] = tl_sliced(&rows, 0, first * hidden, hidden, 1);
        }
        TL_TRY(tl_concatenate(ctx, (const tl_tensor *[]){parts, parts + 1, parts + 2, parts + 3},
                              (size_t)gates, 0, &made[i]));
    }
    return TL_OK;
}

static void destroy_weights(tl_tensor *made[MAX_WEIGHTS]) {
    for (size_t i = 0; i < MAX_WEIGHTS; i++) {
        tl_tensor_destroy(made[i]);
    }
}

tl_status tl_pack_onnx_rnn(tl_context *ctx, tl_rnn_cell cell, const tl_attribute *attributes,
                           size_t count, const tl_tensor *w, const tl_tensor *r, const tl_tensor *b,
                           const tl_rnn_options *options, tl_rnn **out) {
    const tl_tensor *const weights[] = {w, r, b};
    const size_t directions = directions_of(attributes, count);
    tl_rnn_options settings =
        options != NULL ? *options : (tl_rnn_options){.size = sizeof settings};
    settings.flags |= directions == 2 ? TL_RNN_BIDIRECTIONAL : 0;
    tl_tensor *made[MAX_WEIGHTS] = {0};
    TL_TRY(check_weights(ctx, cell, attributes, count, weights));
    tl_status status = reorder_gates(ctx, cell, weights, made);
    if (status == TL_OK) {
        status = tl_rnn_create(ctx, cell, (const tl_tensor *const *)made, 4 * directions, &settings,
                               out);
    }
    destroy_weights(made);
    return status;
}

/* With `layout`, the batch is the first axis of X, the states and the outputs. */
static tl_status read_sequences(tl_context *ctx, tl_step *step, tl_dtype work, tl_sequences *in) {
    const bool is_batch_first = tl_attr_int(step, "layout", 0) != 0;
    const size_t inputs[] = {TL_RNN_X, TL_RNN_HIDDEN, TL_RNN_CELL};
    const char *const names[] = {"X", "initial_h", "initial_c"};
    const tl_tensor **targets[] = {&in->x, &in->hidden, &in->cell};
    *in = (tl_sequences){.lengths = tl_in(step, TL_RNN_LENGTHS)};
    for (size_t i = 0; i < 3; i++) {
        if (i == 0 || tl_has_in(step, inputs[i])) {
            TL_TRY(tl_check_floats(ctx, names[i], tl_in(step, inputs[i]), 3, 3));
            TL_TRY(tl_in_as(ctx, step, inputs[i], work, TL_LAYOUT_ANY, &in->views[i]));
            in->views[i] = tl_transposed(&in->views[i], 0, is_batch_first);
            *targets[i] = &in->views[i];
        }
    }
    return TL_OK;
}

static tl_status give_results(tl_context *ctx, tl_step *step, tl_tensor **const results[3]) {
    const bool is_batch_first = tl_attr_int(step, "layout", 0) != 0;
    const tl_dtype dtype = tl_in(step, TL_RNN_X)->dtype;
    const int64_t directions =
        (int64_t)directions_of(step->node->attributes, step->node->attribute_count);
    tl_tensor y = **results[0];
    TL_LET(step, y, tl_tensor_view, &y,
           TL_SHAPE(y.shape[0], y.shape[1], directions, y.shape[2] / directions));
    y = tl_transposed(&y, 1, is_batch_first ? 0 : 2);
    TL_TRY(tl_out_as(ctx, step, 0, &y, dtype));
    for (size_t i = 1; i < 3 && results[i] != NULL; i++) {
        const tl_tensor state = tl_transposed(*results[i], 0, is_batch_first);
        TL_TRY(tl_out_as(ctx, step, i, &state, dtype));
    }
    return TL_OK;
}

/* Empty parameters for the output and the final states. */
static tl_status new_results(tl_step *step, tl_rnn_cell cell, tl_tensor **results[3]) {
    results[2] = NULL;
    for (size_t i = 0; i < (cell == TL_CELL_LSTM ? 3 : 2); i++) {
        results[i] = tl_temp(step);
        TL_TRY(tl_allocated(results[i]));
    }
    return TL_OK;
}

tl_status tl_run_onnx_rnn(tl_context *ctx, tl_step *step, tl_rnn_cell cell, const tl_rnn *layer) {
    tl_sequences in;
    tl_tensor **results[3];
    TL_TRY(read_sequences(ctx, step, TL_F32, &in));
    TL_TRY(new_results(step, cell, results));
    TL_TRY(tl_rnn_forward(ctx, layer, in.x, in.lengths, in.hidden, in.cell, results[0], results[1],
                          results[2]));
    return give_results(ctx, step, results);
}

static tl_status apply(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const weights[3],
                       const tl_sequences *in, tl_tensor **const results[3]) {
    const size_t directions = (size_t)weights[0]->shape[0];
    const tl_rnn_options options = {sizeof options,
                                    .flags = directions == 2 ? TL_RNN_BIDIRECTIONAL : 0};
    tl_tensor *made[MAX_WEIGHTS] = {0};
    tl_status status = reorder_gates(ctx, cell, weights, made);
    if (status == TL_OK) {
        status =
            tl_rnn_apply(ctx, in->x, (const tl_tensor *const *)made, 4 * directions, in->lengths,
                         in->hidden, in->cell, cell, &options, results[0], results[1], results[2]);
    }
    destroy_weights(made);
    return status;
}

tl_status tl_run_onnx_cells(tl_context *ctx, tl_step *step, tl_rnn_cell cell, const tl_tensor *w,
                            const tl_tensor *r, const tl_projection *projection) {
    const tl_instruction *node = step->node;
    const tl_dtype work = tl_in(step, TL_RNN_X)->dtype == TL_F64 ? TL_F64 : TL_F32;
    const tl_tensor *weights[] = {w, r, tl_in(step, TL_RNN_B), tl_in(step, TL_RNN_PEEPHOLES)};
    tl_sequences in;
    tl_tensor **results[3];
    TL_TRY(check_weights(ctx, cell, node->attributes, node->attribute_count, weights));
    for (size_t i = projection != NULL ? 2 : 0; i < 4; i++) {
        TL_TRY(tl_temp_as(ctx, step, &weights[i], work, TL_LAYOUT_ANY));
    }
    TL_TRY(read_sequences(ctx, step, work, &in));
    TL_TRY(new_results(step, cell, results));
    TL_TRY(projection == NULL && weights[3] == NULL &&
                   tl_is_usual_rnn(cell, node->attributes, node->attribute_count)
               ? apply(ctx, cell, weights, &in, results)
               : tl_step_cells(ctx, step, cell, weights, projection, &in, results));
    return give_results(ctx, step, results);
}

static tl_status recurrent(tl_context *ctx, tl_step *step) {
    return tl_run_onnx_cells(ctx, step, (tl_rnn_cell)tl_code(step), tl_in(step, TL_RNN_W),
                             tl_in(step, TL_RNN_R), NULL);
}

tl_status tl_check_onnx_rnn(tl_context *ctx, tl_step *step) {
    return tl_check_cell(ctx, step, (tl_rnn_cell)tl_code(step),
                         directions_of(step->node->attributes, step->node->attribute_count));
}

const tl_operator tl_recurrent_operators[] = {
    TL_OPERATOR("RNN", recurrent, 3, 6, .outputs = 2, .code = TL_CELL_PLAIN,
                .attributes = TL_RNN_ATTRIBUTES, .check = tl_check_onnx_rnn),
    TL_OPERATOR("LSTM", recurrent, 3, 8, .outputs = 3, .code = TL_CELL_LSTM,
                .attributes = TL_LSTM_ATTRIBUTES, .check = tl_check_onnx_rnn),
    TL_OPERATOR("GRU", recurrent, 3, 6, .outputs = 2, .code = TL_CELL_GRU,
                .attributes = TL_GRU_ATTRIBUTES, .check = tl_check_onnx_rnn),
    {0},
};
