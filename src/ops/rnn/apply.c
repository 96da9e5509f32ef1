/* LSTM and GRU on plain weights, which are packed into scratch as a prepared layer's would be. */
#include "core/options.h"
#include "gemm/prepacked.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/select.h"
#include "ops/rnn/forward.h"
#include "tape/record.h"

#include <string.h>

typedef struct pack_job {
    const tl_rnn *layer;
    const tl_rnn_pass *pass;
    const tl_tensor *const *weights; /* of this pass */
} pack_job;

/* An item is a panel: one gate of one whole block of units. A bias is packed as a matrix of one
 * term. */
static void pack_panels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const pack_job *job = argument;
    const tl_rnn_pass *pass = job->pass;
    const tl_gemm_config *gemm = job->layer->base.gemm;
    const size_t size = tl_element_size(gemm->dtype), hidden = job->layer->settings.hidden;
    for (size_t panel = begin; panel < end; panel++) {
        const size_t unit = panel / pass->gates * pass->nr, column = panel * pass->nr;
        const int64_t row = (int64_t)(panel % pass->gates * hidden + unit);
        for (size_t role = 0; role < TL_TENSORS_PER_PASS; role++) {
            const tl_tensor *from = job->weights[role];
            const bool is_bias = role >= TL_BIAS_IH;
            tl_gemm_shape shape = {pass->columns, is_bias ? 1 : pass->k[role], 1};
            char *to = job->layer->base.weights + gemm->b_offset(gemm, shape, column) +
                       (is_bias ? pass->bias[role - TL_BIAS_IH] : pass->matrix[role]);
            shape.n = pass->nr;
            if (from == NULL) {
                memset(to, 0, pass->nr * size);
            } else if (shape.k != 0) {
                const tl_gemm_matrix b = {from->data + row * from->strides[0] * (int64_t)size,
                                          is_bias ? 1 : from->strides[1], from->strides[0]};
                gemm->pack_b(gemm, shape, b, to);
            }
        }
    }
}

/* The gates of a last block of under `nr` units share their panels, so they are gathered first. */
static void pack_last_block(tl_context *ctx, const pack_job *job, size_t unit, void *staging) {
    const tl_rnn_pass *pass = job->pass;
    const tl_gemm_config *gemm = job->layer->base.gemm;
    const size_t size = tl_element_size(gemm->dtype), column = unit * pass->gates;
    for (size_t side = 0; side < 2; side++) {
        char *bias = job->layer->base.weights + pass->bias[side] + column * size;
        memset(bias, 0, (pass->row - column) * size);
        if (job->weights[TL_BIAS_IH + side] != NULL) {
            const tl_tensor matrix = tl_unsqueezed(job->weights[TL_BIAS_IH + side], 1);
            tl_rnn_gather_gates(ctx, pass, &matrix, unit, gemm->dtype, bias);
        }
        const tl_gemm_shape block =
            tl_rnn_gather_gates(ctx, pass, job->weights[side], unit, gemm->dtype, staging);
        gemm->pack_b(gemm, block, (tl_gemm_matrix){staging, 1, (int64_t)block.k},
                     job->layer->base.weights + pass->matrix[side] +
                         gemm->b_offset(gemm, tl_rnn_shape(pass, side), column));
    }
}

static tl_status pack(tl_context *ctx, const tl_tensor *const *weights, tl_rnn *layer) {
    const tl_gemm_config *gemm = layer->base.gemm;
    layer->base.weights = tl_scratch(ctx, tl_rnn_weight_bytes(gemm, &layer->settings));
    TL_TRY(tl_allocated(layer->base.weights));
    const tl_rnn_settings *settings = &layer->settings;
    const size_t blocks = settings->hidden / gemm->nr, rest = settings->hidden % gemm->nr;
    void *staging = tl_scratch(ctx, tl_rnn_gates(settings->cell) * rest * tl_rnn_max_k(settings) *
                                        tl_element_size(gemm->dtype));
    TL_TRY(tl_allocated(staging));
    tl_rnn_pass pass = {0};
    for (size_t number = 0; number < tl_rnn_passes(settings); number++) {
        pass = tl_rnn_pass_at(gemm, settings, number, pass.end);
        const pack_job job = {layer, &pass, weights + number * TL_TENSORS_PER_PASS};
        tl_parallel(ctx, blocks * pass.gates, (double)(pass.nr * (pass.k[0] + pass.k[1])),
                    pack_panels, &job);
        if (rest != 0) {
            pack_last_block(ctx, &job, blocks * pass.nr, staging);
        }
    }
    return TL_OK;
}

/* What the tape is told, besides the results. */
typedef struct entry {
    tl_rnn_record record;
    const tl_tensor **inputs;
} entry;

static tl_status list_inputs(tl_context *ctx, const tl_rnn_call *call,
                             const tl_tensor *const *weights, size_t count, entry *noted) {
    noted->inputs =
        (const tl_tensor **)tl_scratch(ctx, (TL_RNN_WEIGHTS + count) * sizeof(tl_tensor *));
    TL_TRY(tl_allocated((void *)noted->inputs));
    noted->inputs[TL_RNN_X] = call->x;
    noted->inputs[TL_RNN_STATES + TL_HIDDEN] = call->first[TL_HIDDEN];
    noted->inputs[TL_RNN_STATES + TL_CELL] = call->first[TL_CELL];
    for (size_t i = 0; i < count; i++) {
        noted->inputs[TL_RNN_WEIGHTS + i] = weights[i];
    }
    return TL_OK;
}

static tl_status apply(tl_context *ctx, const tl_rnn_call *call, const tl_tensor *const *weights,
                       size_t count, tl_rnn_cell kind, const tl_rnn_options *given, entry *noted) {
    tl_rnn_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    TL_REQUIRE(ctx,
               options.quantization == TL_QUANTIZATION_NONE && !(options.flags & TL_RNN_BF16_DOT),
               TL_ERR_ARGUMENT, "quantised weights and bf16 dot products need a prepared layer");
    TL_TRY(tl_check_input(ctx, "x", call->x, TL_TRAINABLE));
    const tl_dtype dtype = call->x->dtype;
    tl_rnn layer = {.base = {.isa = ctx->isa, .gemm = tl_default_gemm_for(ctx->isa, dtype)}};
    TL_TRY(
        tl_rnn_check_weights(ctx, kind, weights, count, &options, TL_ONLY(dtype), &layer.settings));
    layer.settings.format = tl_weight_format_of(dtype);
    noted->record = (tl_rnn_record){.settings = layer.settings};
    TL_TRY(pack(ctx, weights, &layer));
    TL_TRY(tl_rnn_run(ctx, &layer, call));
    return tl_is_recording(ctx) ? list_inputs(ctx, call, weights, count, noted) : TL_OK;
}

tl_status tl_rnn_apply(tl_context *ctx, const tl_tensor *x, const tl_tensor *const *weights,
                       size_t weight_count, const tl_tensor *lengths, const tl_tensor *hidden,
                       const tl_tensor *cell, tl_rnn_cell kind, const tl_rnn_options *options,
                       tl_tensor **result, tl_tensor **hidden_result, tl_tensor **cell_result) {
    const tl_rnn_call call = {x, lengths, {hidden, cell}, result, {hidden_result, cell_result}};
    entry noted = {0};
    return TL_RECORDED(
        ctx, "rnn_apply", apply(ctx, &call, weights, weight_count, kind, options, &noted),
        TL_RULE_RNN_APPLY, .inputs = noted.inputs, .input_count = TL_RNN_WEIGHTS + weight_count,
        TL_RESULTS(result, hidden_result, cell_result), TL_ATTRIBUTES(noted.record));
}
