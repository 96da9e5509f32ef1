/* Running a recurrent layer: its arguments, its states, and its layers and directions in turn. */
#include "gemm/name.h"
#include "gemm/prepacked.h"
#include "gemm/quantized.h"
#include "ops/rnn/sweep.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

enum { HIDDEN, CELL };

static tl_tensor state_view(const tl_rnn_sequence *sequence, const float *state) {
    tl_tensor view = tl_over(
        state, TL_F32, (int64_t[]){(int64_t)sequence->batch, (int64_t)sequence->state_row}, 2);
    view.shape[1] = (int64_t)sequence->layer->settings.hidden;
    return view;
}

static void move_states(tl_context *ctx, const tl_rnn_sequence *sequence, size_t number,
                        bool inwards) {
    for (size_t i = HIDDEN; i <= CELL; i++) {
        const tl_tensor *outer = inwards ? &sequence->first[i] : &sequence->last[i];
        tl_tensor state =
            state_view(sequence, i == HIDDEN ? sequence->hidden[inwards ? 0 : sequence->steps % 2]
                                             : sequence->cell);
        if (inwards) {
            memset(state.data, 0, sequence->batch * sequence->state_row * sizeof(float));
        }
        if (outer->data != NULL) {
            tl_tensor user_state = tl_selected(outer, 0, (int64_t)number);
            tl_copy_elements(ctx, inwards ? &user_state : &state, inwards ? &state : &user_state);
        }
    }
}

static tl_status floats(tl_context *ctx, size_t rows, size_t columns, float **memory) {
    *memory = tl_scratch(ctx, tl_size_product(tl_size_product(rows, columns), sizeof(float)));
    return tl_allocated(*memory);
}

/* `x` and `y` are `[steps, batch, ...]`, and the batch is not empty. */
static tl_status run(tl_context *ctx, tl_rnn_sequence *sequence, const tl_tensor *x,
                     const tl_tensor *y) {
    const tl_rnn_settings *settings = &sequence->layer->settings;
    const tl_gemm_config *gemm = sequence->layer->base.gemm;
    size_t directions = tl_rnn_directions(settings);
    tl_rnn_pass pass = tl_rnn_pass_at(gemm, settings, 0, 0);
    sequence->state_row = pass.columns / pass.gates;
    /* If the batch is split, each thread reads all the weights at each step, so it needs enough
     * rows to repay that. */
    bool splits_batch = ctx->threads > 1 && sequence->batch >= 2 * gemm->mr * ctx->threads;
    sequence->batch_parts =
        splits_batch ? tl_round_up(tl_divide_up(sequence->batch, gemm->mc), ctx->threads) : 1;
    sequence->chunk_steps =
        tl_max_size(gemm->mc / tl_divide_up(sequence->batch, sequence->batch_parts), 1);
    sequence->chunk_steps = tl_min_size(sequence->chunk_steps, sequence->steps);
    TL_TRY(tl_convert_if_needed(ctx, &x, TL_F32, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(
        floats(ctx, sequence->chunk_steps * sequence->batch, pass.columns, &sequence->from_input));
    TL_TRY(floats(ctx, 3 * sequence->batch, sequence->state_row, &sequence->hidden[0]));
    sequence->hidden[1] = sequence->hidden[0] + sequence->batch * sequence->state_row;
    sequence->cell = sequence->hidden[1] + sequence->batch * sequence->state_row;
    memset(sequence->hidden[1], 0, sequence->batch * sequence->state_row * sizeof(float));
    TL_TRY(tl_scratch_per_thread(ctx, gemm->mc * pass.gates * pass.nr * sizeof(float),
                                 &sequence->gates));
    const size_t rows = sequence->chunk_steps * sequence->batch;
    const size_t max_k = tl_max_size(settings->inputs, directions * settings->hidden);
    TL_TRY(tl_any_gemm_scratch(ctx, gemm, rows, max_k, &sequence->gemm_scratch));
    /* Layers alternate between these two buffers, so that the last layer writes outputs[0]. */
    tl_tensor outputs[2] = {*y, *y};
    for (size_t i = tl_has_layout(y, TL_LAYOUT_ROW_MAJOR); i < tl_min_size(settings->layers, 2);
         i++) {
        tl_tensor *spare;
        TL_TRY(tl_temporary(ctx, TL_F32, y->shape, 3, &spare));
        outputs[i] = *spare;
    }

    ctx->kernel = tl_gemm_name(gemm);
    pass.end = 0;
    for (size_t number = 0; number < settings->layers * directions; number++) {
        size_t turn = (settings->layers - 1 - number / directions) % 2;
        const char *input = number < directions ? x->data : outputs[1 - turn].data;
        pass = tl_rnn_pass_at(gemm, settings, number, pass.end);
        ctx->flops += 2.0 * (double)(sequence->steps * sequence->batch) *
                      (double)(pass.gates * settings->hidden) * (double)(pass.k[0] + pass.k[1]);
        move_states(ctx, sequence, number, true);
        tl_rnn_sweep(ctx, sequence, &pass, number % directions != 0, (const float *)input,
                     (float *)outputs[turn].data);
        move_states(ctx, sequence, number, false);
    }
    if (outputs[0].data != y->data) {
        tl_copy_elements(ctx, &outputs[0], y);
    }
    return TL_OK;
}

/* Another process may be changing the lengths, so a copy is validated and used. */
static tl_status take_lengths(tl_context *ctx, const tl_tensor *lengths, bool batched,
                              tl_rnn_sequence *sequence) {
    TL_TRY(tl_check_input(ctx, "lengths", lengths, TL_INTEGERS));
    TL_TRY(tl_check_shape(ctx, "lengths", lengths, (int64_t[]){(int64_t)sequence->batch},
                          batched || lengths->rank != 0));
    TL_TRY(tl_snapshot(ctx, &lengths, TL_I64, TL_LAYOUT_ROW_MAJOR));
    sequence->lengths = (const int64_t *)lengths->data;
    for (size_t i = 0; i < sequence->batch; i++) {
        TL_REQUIRE(
            ctx, sequence->lengths[i] >= 0 && sequence->lengths[i] <= (int64_t)sequence->steps,
            TL_ERR_INDEX, "length %" PRId64 " of sequence %zu is not from 0 to the %zu steps of x",
            sequence->lengths[i], i, sequence->steps);
    }
    return TL_OK;
}

static tl_tensor time_major(const tl_rnn *layer, const tl_tensor *x) {
    return x->rank == 2 ? tl_unsqueezed(x, 1)
                        : tl_transposed(x, 0, (layer->settings.flags & TL_RNN_BATCH_FIRST) != 0);
}

static tl_status forward(tl_context *ctx, const tl_rnn *layer, const tl_tensor *x,
                         const tl_tensor *lengths, const tl_tensor *const first[2],
                         tl_tensor **result, tl_tensor **const last[2]) {
    static const char names[][16] = {"hidden", "cell", "hidden_result", "cell_result"};
    TL_REQUIRE_POINTER(ctx, layer);
    const tl_rnn_settings *settings = &layer->settings;
    TL_REQUIRE(ctx, settings->cell == TL_CELL_LSTM || (first[CELL] == NULL && last[CELL] == NULL),
               TL_ERR_ARGUMENT, "a GRU has no cell state");
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32)));
    TL_TRY(tl_check_rank(ctx, "x", x, 2, 3));
    TL_REQUIRE(ctx, (uint64_t)x->shape[x->rank - 1] == settings->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRIu64 " inputs on the last axis",
               tl_shape_of(x).text, settings->inputs);
    bool batched = x->rank == 3;
    tl_tensor input = time_major(layer, x);
    tl_rnn_sequence sequence = {
        .layer = layer, .steps = (size_t)input.shape[0], .batch = (size_t)input.shape[1]};
    if (lengths != NULL) {
        TL_TRY(take_lengths(ctx, lengths, batched, &sequence));
    }
    int64_t state_shape[] = {(int64_t)(settings->layers * tl_rnn_directions(settings)),
                             batched ? input.shape[1] : (int64_t)settings->hidden,
                             (int64_t)settings->hidden};
    for (size_t i = HIDDEN; i <= CELL; i++) {
        if (first[i] != NULL) {
            TL_TRY(tl_check_matching(ctx, names[i], first[i], x));
            TL_TRY(tl_check_shape(ctx, names[i], first[i], state_shape, x->rank));
            sequence.first[i] = *first[i];
        }
        TL_TRY(tl_check_distinct(ctx, "result", result, names[2 + i], last[i]));
    }
    TL_TRY(tl_check_distinct(ctx, names[2 + HIDDEN], last[HIDDEN], names[2 + CELL], last[CELL]));

    tl_tensor *y;
    int64_t shape[] = {x->shape[0], x->shape[1], 0};
    shape[x->rank - 1] = (int64_t)(tl_rnn_directions(settings) * settings->hidden);
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){.dtype = TL_F32, .shape = shape, .rank = x->rank}, &y));
    for (size_t i = HIDDEN; i <= CELL; i++) {
        tl_tensor *state;
        if (last[i] != NULL) {
            TL_TRY(tl_result(
                ctx, last[i],
                &(tl_result_spec){
                    .dtype = TL_F32, .shape = state_shape, .rank = x->rank, .name = names[2 + i]},
                &state));
            sequence.last[i] = batched ? *state : tl_unsqueezed(state, 1);
        }
    }
    tl_tensor output = time_major(layer, y);
    return sequence.batch == 0 ? TL_OK : run(ctx, &sequence, &input, &output);
}

tl_status tl_rnn_forward(tl_context *ctx, const tl_rnn *layer, const tl_tensor *x,
                         const tl_tensor *lengths, const tl_tensor *hidden, const tl_tensor *cell,
                         tl_tensor **result, tl_tensor **hidden_result, tl_tensor **cell_result) {
    return TL_CALL(ctx, "rnn_forward",
                   forward(ctx, layer, x, lengths, (const tl_tensor *[]){hidden, cell}, result,
                           (tl_tensor * *[]){hidden_result, cell_result}));
}
