/* Running a recurrent layer: its arguments, its states, and its layers and directions in turn. */
#include "ops/rnn/forward.h"

#include "gemm/name.h"
#include "gemm/prepacked.h"
#include "gemm/quantized.h"
#include "kernels/nn/cell.h"
#include "ops/rnn/sweep.h"
#include "tape/record.h"
#include "tensor/copy.h"

#include <string.h>

static tl_tensor state_view(const tl_rnn_sequence *sequence, const char *state) {
    tl_tensor view =
        tl_over(state, sequence->layer->base.gemm->dtype,
                (int64_t[]){(int64_t)sequence->batch, (int64_t)sequence->state_row}, 2);
    view.shape[1] = (int64_t)sequence->layer->settings.hidden;
    return view;
}

static void move_states(tl_context *ctx, const tl_rnn_sequence *sequence, size_t number,
                        bool inwards) {
    for (size_t i = TL_HIDDEN; i <= TL_CELL; i++) {
        const tl_tensor *outer = inwards ? &sequence->first[i] : &sequence->last[i];
        char *data =
            i == TL_HIDDEN ? sequence->hidden[inwards ? 0 : sequence->steps % 2] : sequence->cell;
        if (outer->data == NULL && inwards && data != NULL) {
            memset(data, 0, sequence->batch * sequence->state_row * sequence->size);
        } else if (outer->data != NULL) {
            tl_tensor state = state_view(sequence, data);
            tl_tensor user_state = tl_selected(outer, 0, (int64_t)number);
            tl_copy_elements(ctx, inwards ? &user_state : &state, inwards ? &state : &user_state);
        }
    }
}

static tl_status allocate(tl_context *ctx, const tl_rnn_sequence *sequence, size_t rows,
                          size_t columns, char **memory) {
    *memory = tl_scratch(ctx, tl_size_product(tl_size_product(rows, columns), sequence->size));
    return tl_allocated(*memory);
}

/* Divides the steps and the batch, which is not empty, and allocates the scratch for that. */
static tl_status plan_sweeps(tl_context *ctx, tl_rnn_sequence *sequence) {
    const tl_rnn_settings *settings = &sequence->layer->settings;
    const tl_gemm_config *gemm = sequence->layer->base.gemm;
    const tl_rnn_pass pass = tl_rnn_pass_at(gemm, settings, 0, 0);
    sequence->state_row = tl_round_up(settings->hidden, pass.nr);
    /* If the batch is split, each thread reads all the weights at each step, so it needs enough
     * rows to repay that. One thread splits it too, so that a part's sums stay in the cache. */
    bool splits_batch = sequence->batch >= 2 * gemm->mr * ctx->threads;
    sequence->batch_parts =
        splits_batch ? tl_round_up(tl_divide_up(sequence->batch, gemm->mc), ctx->threads) : 1;
    const size_t part_rows = tl_divide_up(sequence->batch, sequence->batch_parts);
    sequence->chunk_steps = tl_min_size(tl_max_size(gemm->mc / part_rows, 1), sequence->steps);
    const size_t rows = sequence->chunk_steps * part_rows;
    TL_TRY(sequence->batch_parts > 1
               ? tl_scratch_per_thread(ctx, rows * pass.row * sequence->size, &sequence->from_input)
               : allocate(ctx, sequence, rows, pass.row, &sequence->from_input.base));
    const bool has_cell = settings->cell == TL_CELL_LSTM;
    TL_TRY(allocate(ctx, sequence, (2 + has_cell) * sequence->batch, sequence->state_row,
                    &sequence->hidden[0]));
    const size_t state_bytes = sequence->batch * sequence->state_row * sequence->size;
    sequence->hidden[1] = sequence->hidden[0] + state_bytes;
    sequence->cell = has_cell ? sequence->hidden[1] + state_bytes : NULL;
    TL_TRY(tl_scratch_per_thread(ctx, gemm->mc * pass.gates * pass.nr * sequence->size,
                                 &sequence->gates));
    return tl_any_gemm_scratch(ctx, gemm, rows, tl_rnn_max_k(settings), &sequence->gemm_scratch);
}

/* The tensors of TL_RNN_KEPT_GATES and, for plain weights, TL_RNN_KEPT_LAYERS. Or else NULL. */
typedef struct kept_tensors {
    tl_tensor *gates, *inputs;
} kept_tensors;

static tl_status keep(tl_context *ctx, const tl_rnn *layer, const tl_tensor *y,
                      const tl_tensor *lengths, kept_tensors *kept) {
    const tl_rnn_settings *settings = &layer->settings;
    const int64_t gates_shape[] = {(int64_t)tl_rnn_passes(settings), y->shape[0], y->shape[1],
                                   TL_KEPT_PER_UNIT * (int64_t)settings->hidden};
    TL_TRY(tl_temporary(ctx, y->dtype, gates_shape, 4, &kept->gates));
    TL_TRY(tl_keep(ctx, kept->gates));
    if (layer->base.packed == NULL) {
        const int64_t shape[] = {(int64_t)settings->layers - 1, y->shape[0], y->shape[1],
                                 y->shape[2]};
        TL_TRY(tl_temporary(ctx, y->dtype, shape, 4, &kept->inputs));
    }
    TL_TRY(tl_keep(ctx, kept->inputs != NULL ? kept->inputs : layer->base.packed));
    return lengths != NULL ? tl_keep(ctx, lengths) : TL_OK;
}

/* `x` and `y` are `[steps, batch, ...]`, and the batch is not empty. */
static tl_status run(tl_context *ctx, tl_rnn_sequence *sequence, const tl_tensor *x,
                     const tl_tensor *y, kept_tensors kept) {
    const tl_rnn_settings *settings = &sequence->layer->settings;
    const tl_gemm_config *gemm = sequence->layer->base.gemm;
    const size_t directions = tl_rnn_directions(settings);
    TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(plan_sweeps(ctx, sequence));
    /* Unless their outputs are kept, layers alternate between these two buffers, so that the last
     * layer writes outputs[0]. */
    tl_tensor outputs[2] = {*y, *y};
    const size_t buffers = kept.inputs != NULL ? 1 : tl_min_size(settings->layers, 2);
    for (size_t i = tl_has_layout(y, TL_LAYOUT_ROW_MAJOR); i < buffers; i++) {
        tl_tensor *spare;
        TL_TRY(tl_temporary(ctx, y->dtype, y->shape, 3, &spare));
        outputs[i] = *spare;
    }

    ctx->kernel = tl_gemm_name(gemm);
    tl_rnn_pass pass = {0};
    const char *input = x->data;
    for (size_t layer = 0, number = 0; layer < settings->layers; layer++) {
        const size_t later = settings->layers - 1 - layer;
        char *output = kept.inputs != NULL && later != 0
                           ? tl_selected(kept.inputs, 0, (int64_t)layer).data
                           : outputs[later % 2].data;
        for (size_t direction = 0; direction < directions; direction++, number++) {
            pass = tl_rnn_pass_at(gemm, settings, number, pass.end);
            ctx->flops += 2.0 * (double)(sequence->steps * sequence->batch) *
                          (double)(pass.gates * settings->hidden) * (double)(pass.k[0] + pass.k[1]);
            move_states(ctx, sequence, number, true);
            tl_rnn_sweep(ctx, sequence, &pass, direction != 0, input, output,
                         kept.gates != NULL ? tl_selected(kept.gates, 0, (int64_t)number).data
                                            : NULL);
            move_states(ctx, sequence, number, false);
        }
        input = output;
    }
    if (outputs[0].data != y->data) {
        tl_copy_elements(ctx, &outputs[0], y);
    }
    return TL_OK;
}

/* Another process may be changing the lengths, so they are replaced by a validated copy. */
static tl_status take_lengths(tl_context *ctx, const tl_tensor **given, bool batched,
                              tl_rnn_sequence *sequence) {
    const tl_tensor *lengths = *given;
    TL_TRY(tl_check_input(ctx, "lengths", lengths, TL_INTEGERS));
    TL_TRY(tl_check_shape(ctx, "lengths", lengths, (int64_t[]){(int64_t)sequence->batch},
                          batched || lengths->rank != 0));
    TL_TRY(tl_snapshot(ctx, given, TL_I64, TL_LAYOUT_ROW_MAJOR));
    sequence->lengths = (const int64_t *)(*given)->data;
    for (size_t i = 0; i < sequence->batch; i++) {
        TL_REQUIRE(
            ctx, sequence->lengths[i] >= 0 && sequence->lengths[i] <= (int64_t)sequence->steps,
            TL_ERR_INDEX, "length %" PRId64 " of sequence %zu is not from 0 to the %zu steps of x",
            sequence->lengths[i], i, sequence->steps);
    }
    return TL_OK;
}

tl_status tl_rnn_run(tl_context *ctx, const tl_rnn *layer, const tl_rnn_call *call) {
    static const char names[][16] = {"hidden", "cell", "hidden_result", "cell_result"};
    TL_REQUIRE_POINTER(ctx, layer);
    const tl_tensor *x = call->x, *lengths = call->lengths, *const *first = call->first;
    tl_tensor **result = call->result, **const *last = call->last;
    const tl_rnn_settings *settings = &layer->settings;
    TL_REQUIRE(ctx,
               settings->cell == TL_CELL_LSTM || (first[TL_CELL] == NULL && last[TL_CELL] == NULL),
               TL_ERR_ARGUMENT, "a GRU has no cell state");
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(layer->base.gemm->dtype)));
    TL_TRY(tl_check_rank(ctx, "x", x, 2, 3));
    TL_REQUIRE(ctx, (uint64_t)x->shape[x->rank - 1] == settings->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRIu64 " inputs on the last axis",
               tl_shape_of(x).text, settings->inputs);
    bool batched = x->rank == 3;
    tl_tensor input = tl_time_major(settings, x);
    tl_rnn_sequence sequence = {.layer = layer,
                                .size = tl_element_size(x->dtype),
                                .steps = (size_t)input.shape[0],
                                .batch = (size_t)input.shape[1]};
    if (lengths != NULL) {
        TL_TRY(take_lengths(ctx, &lengths, batched, &sequence));
    }
    int64_t state_shape[] = {(int64_t)tl_rnn_passes(settings),
                             batched ? input.shape[1] : (int64_t)settings->hidden,
                             (int64_t)settings->hidden};
    for (size_t i = TL_HIDDEN; i <= TL_CELL; i++) {
        if (first[i] != NULL) {
            TL_TRY(tl_check_matching(ctx, names[i], first[i], x));
            TL_TRY(tl_check_shape(ctx, names[i], first[i], state_shape, x->rank));
            sequence.first[i] = *first[i];
        }
        TL_TRY(tl_check_distinct(ctx, "result", result, names[2 + i], last[i]));
    }
    TL_TRY(tl_check_distinct(ctx, names[2 + TL_HIDDEN], last[TL_HIDDEN], names[2 + TL_CELL],
                             last[TL_CELL]));

    tl_tensor *y;
    int64_t shape[] = {x->shape[0], x->shape[1], 0};
    shape[x->rank - 1] = (int64_t)(tl_rnn_directions(settings) * settings->hidden);
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){.dtype = x->dtype, .shape = shape, .rank = x->rank}, &y));
    for (size_t i = TL_HIDDEN; i <= TL_CELL; i++) {
        tl_tensor *state;
        if (last[i] != NULL) {
            TL_TRY(tl_result(
                ctx, last[i],
                &(tl_result_spec){
                    .dtype = x->dtype, .shape = state_shape, .rank = x->rank, .name = names[2 + i]},
                &state));
            sequence.last[i] = batched ? *state : tl_unsqueezed(state, 1);
        }
    }
    const tl_tensor output = tl_time_major(settings, y);
    kept_tensors kept = {0};
    TL_TRY(tl_is_recording(ctx) ? keep(ctx, layer, &output, lengths, &kept) : TL_OK);
    return sequence.batch == 0 ? TL_OK : run(ctx, &sequence, &input, &output, kept);
}

tl_status tl_rnn_forward(tl_context *ctx, const tl_rnn *layer, const tl_tensor *x,
                         const tl_tensor *lengths, const tl_tensor *hidden, const tl_tensor *cell,
                         tl_tensor **result, tl_tensor **hidden_result, tl_tensor **cell_result) {
    const tl_rnn_call call = {x, lengths, {hidden, cell}, result, {hidden_result, cell_result}};
    return TL_RECORDED(
        ctx, "rnn_forward", tl_rnn_run(ctx, layer, &call), TL_RULE_RNN_FORWARD,
        TL_INPUTS(x, hidden, cell), TL_RESULTS(result, hidden_result, cell_result),
        TL_ATTRIBUTES((tl_rnn_record){layer->settings, layer->base.gemm,
                                      (size_t)(layer->base.weights - layer->base.packed->data)}));
}
