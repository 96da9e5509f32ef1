/* The prepared linear layer. Its weights are its packed matrices, and then their biases. A plain
 * layer has one of each, and a gated layer has those of the gate and then of the up projection. */
#include "tenlane/linear.h"

#include "core/options.h"
#include "gemm/name.h"
#include "gemm/prepacked.h"
#include "gemm/quantized.h"
#include "kernels/qgemm/pack.h"
#include "kernels/qgemm/select.h"
#include "ops/linear/blocks.h"
#include "ops/linear/linear.h"
#include "tape/record.h"
#include "tensor/view.h"

#include <string.h>

enum { MAX_MATRICES = 2 };

typedef struct linear_settings {
    uint64_t inputs, outputs;
    uint32_t format; /* a tl_weight_format */
    tl_activation activation;
    double slope;
    uint32_t matrices, has_int16_inputs;
} linear_settings;

struct tl_linear {
    tl_layer base;
    linear_settings settings;
};

static tl_gemm_shape shape_of(const linear_settings *settings) {
    return (tl_gemm_shape){settings->outputs, settings->inputs, 1};
}

static char *matrix_of(const tl_layer *layer, const linear_settings *settings, size_t index) {
    return layer->weights + index * tl_packed_bytes(layer->gemm, shape_of(settings));
}

static char *bias_of(const tl_layer *layer, const linear_settings *settings, size_t index) {
    return matrix_of(layer, settings, settings->matrices) +
           index * settings->outputs * tl_element_size(layer->gemm->dtype);
}

static tl_status lay_out(tl_context *ctx, const void *unchecked, tl_layer_layout *layout) {
    const linear_settings *settings = unchecked;
    TL_REQUIRE(ctx, settings->format < TL_WEIGHTS_END, TL_ERR_ARGUMENT, "unknown weight format");
    TL_REQUIRE(ctx, settings->matrices >= 1 && settings->matrices <= MAX_MATRICES, TL_ERR_ARGUMENT,
               "unknown number of matrices");
    TL_TRY(tl_check_activation(ctx, settings->activation));
    TL_REQUIRE(ctx, settings->inputs <= TL_MAX_LAYER_SIZE && settings->outputs <= TL_MAX_LAYER_SIZE,
               TL_ERR_LIMIT, "a size of the weight is past the limit of %d", TL_MAX_LAYER_SIZE);
    layout->gemm = settings->has_int16_inputs
                       ? tl_qgemm_select_int16(ctx->isa, settings->format)
                       : tl_qgemm_select(tl_cpu_of(ctx), settings->format, shape_of(settings));
    TL_REQUIRE(ctx, layout->gemm != NULL, TL_ERR_ARGUMENT,
               "int16 inputs need quantised weights of more than 4 bits");
    size_t each = tl_size_sum(tl_packed_bytes(layout->gemm, shape_of(settings)),
                              settings->outputs * tl_element_size(layout->gemm->dtype));
    layout->weight_bytes = tl_size_product(each, settings->matrices);
    return TL_OK;
}

static const tl_layer_kind kind = {"linear", sizeof(tl_linear), sizeof(linear_settings), lay_out};

static tl_status read_blocks(tl_context *ctx, const char *name, const tl_tensor *weight,
                             const tl_linear_options *options, linear_settings *settings) {
    const tl_block_info *info = tl_block_info_of(options->blocks);
    TL_REQUIRE(ctx, info != NULL, TL_ERR_ARGUMENT, "unknown block format: %" PRIu32,
               options->blocks);
    TL_REQUIRE(ctx, options->quantization == TL_QUANTIZATION_NONE, TL_ERR_ARGUMENT,
               "quantization is set, but the weight is already in %s blocks", info->name);
    TL_REQUIRE(ctx, settings->inputs % info->bytes == 0, TL_ERR_SHAPE,
               "%s has shape %s, and a row of %s blocks is a multiple of %zu bytes", name,
               tl_shape_of(weight).text, info->name, info->bytes);
    settings->inputs = settings->inputs / info->bytes * info->elements;
    settings->format = tl_weights_for_blocks(options->blocks);
    return TL_OK;
}

/* Sets the sizes and the format. */
static tl_status read_weight(tl_context *ctx, const char *name, const tl_tensor *weight,
                             const tl_linear_options *options, linear_settings *settings) {
    const bool bf16_dot = options->flags & TL_LINEAR_BF16_DOT;
    const bool narrows = bf16_dot || options->quantization != TL_QUANTIZATION_NONE;
    TL_REQUIRE(ctx, !bf16_dot || options->blocks == 0, TL_ERR_ARGUMENT,
               "bf16 dot products need float weights, but blocks is set");
    const tl_dtypes floats = narrows ? TL_FLOATS & ~TL_ONLY(TL_F64) : TL_FLOATS;
    TL_TRY(tl_check_input(ctx, name, weight, options->blocks != 0 ? TL_ONLY(TL_U8) : floats));
    TL_TRY(tl_check_rank(ctx, name, weight, 2, 2));
    settings->outputs = (uint64_t)weight->shape[0];
    settings->inputs = (uint64_t)weight->shape[1];
    if (options->blocks != 0) {
        return read_blocks(ctx, name, weight, options, settings);
    }
    tl_weight_format format = tl_weight_format_of(weight->dtype);
    TL_TRY(tl_resolve_format(ctx, options->quantization, bf16_dot, &format));
    settings->format = format;
    return TL_OK;
}

static tl_status pack(tl_context *ctx, const tl_gemm_config *gemm, tl_gemm_shape shape,
                      const char *name, const tl_tensor *weight, tl_block_format blocks,
                      void *packed) {
    if (!tl_is_quantized(gemm->weights)) {
        return tl_pack_weights(ctx, gemm, weight, packed);
    }
    TL_TRY(blocks != 0 ? tl_convert_if_needed(ctx, &weight, TL_U8, TL_LAYOUT_ADJACENT_ROWS)
                       : tl_check_quantizable(ctx, gemm, name, weight));
    return tl_pack_quantized(ctx, gemm, shape, weight, blocks, packed);
}

/* A weight and its bias, with the names of their arguments. */
typedef struct projection {
    const char *name, *bias_name;
    const tl_tensor *weight, *bias;
} projection;

static tl_status create(tl_context *ctx, const projection *parts, size_t count,
                        const tl_linear_options *given, tl_linear **out) {
    tl_linear_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, negative_slope));
    TL_TRY(tl_check_flags(ctx, options.flags,
                          TL_LINEAR_SLOPED | TL_LINEAR_BF16_DOT | TL_LINEAR_INT16_INPUTS));
    linear_settings settings = {.activation = options.activation,
                                .slope = options.negative_slope,
                                .matrices = (uint32_t)count,
                                .has_int16_inputs = (options.flags & TL_LINEAR_INT16_INPUTS) != 0};
    const tl_tensor *first = parts[0].weight, *biases[MAX_MATRICES];
    TL_TRY(read_weight(ctx, parts[0].name, first, &options, &settings));
    TL_TRY(tl_resolve_slope(ctx, settings.activation, options.flags & TL_LINEAR_SLOPED,
                            &settings.slope));
    for (size_t i = 0; i < count; i++) {
        if (i != 0) {
            TL_TRY(tl_check_matching(ctx, parts[i].name, parts[i].weight, first));
            TL_TRY(tl_check_shape(ctx, parts[i].name, parts[i].weight, first->shape, 2));
        }
        biases[i] = parts[i].bias;
        TL_TRY(tl_prepare_vector(ctx, parts[i].bias_name, &biases[i], first->shape[0],
                                 first->dtype == TL_F64 ? TL_F64 : TL_F32));
    }

    tl_layer *layer;
    TL_TRY(tl_layer_new(ctx, &kind, &settings, out, &layer));
    for (size_t i = 0; i < count; i++) {
        if (biases[i] != NULL) {
            memcpy(bias_of(layer, &settings, i), biases[i]->data, tl_bytes(biases[i]));
        }
        TL_TRY(pack(ctx, layer->gemm, shape_of(&settings), parts[i].name, parts[i].weight,
                    options.blocks, matrix_of(layer, &settings, i)));
    }
    return TL_OK;
}

static tl_linear_record record_of(const tl_linear *layer) {
    const linear_settings *settings = &layer->settings;
    tl_linear_record record = {settings->activation, settings->slope, layer->base.gemm,
                               shape_of(settings), .matrices = settings->matrices};
    for (size_t i = 0; i < settings->matrices; i++) {
        record.offsets[i] =
            (size_t)(matrix_of(&layer->base, settings, i) - layer->base.packed->data);
    }
    return record;
}

/* Runs `job` into a new tensor like `y`, which the tape keeps. */
static tl_status run_and_keep(tl_context *ctx, tl_linear_job job, tl_tensor **kept) {
    TL_TRY(tl_temporary(ctx, job.y->dtype, job.y->shape, job.y->rank, kept));
    TL_TRY(tl_keep(ctx, *kept));
    job.y = *kept;
    job.packed_up = NULL;
    return tl_linear_run(ctx, &job);
}

/* Runs in the stages whose results the gradient needs. That changes no bit. */
static tl_status run_recorded(tl_context *ctx, const tl_linear *layer, tl_linear_job job) {
    const tl_linear_record record = record_of(layer);
    const bool activates_later = tl_keeps_activation_input(&record);
    TL_TRY(tl_keep(ctx, layer->base.packed));
    if (!activates_later && job.packed_up == NULL) {
        return tl_linear_run(ctx, &job);
    }
    tl_tensor *gate, *up;
    job.epilogue.activate = activates_later ? NULL : job.epilogue.activate;
    TL_TRY(run_and_keep(ctx, job, &gate));
    if (activates_later) {
        tl_activate_kept(ctx, job.gemm->isa, &record, gate, job.y);
    }
    if (job.packed_up != NULL) {
        job.packed_b = job.packed_up;
        job.epilogue = (tl_epilogue){.bias = job.up_bias};
        TL_TRY(run_and_keep(ctx, job, &up));
        tl_multiply_gate(ctx, job.gemm, activates_later ? job.y : gate, up, job.y);
    }
    return TL_OK;
}

static tl_status forward(tl_context *ctx, const tl_linear *layer, const tl_tensor *x,
                         const tl_tensor *residual, tl_tensor **result) {
    TL_REQUIRE_POINTER(ctx, layer);
    const linear_settings *settings = &layer->settings;
    TL_TRY(tl_check_input(ctx, "x", x,
                          settings->format == TL_WEIGHTS_F64 ? TL_ONLY(TL_F64)
                                                             : TL_FLOATS & ~TL_ONLY(TL_F64)));
    TL_REQUIRE(ctx, x->rank != 0 && (uint64_t)x->shape[x->rank - 1] == settings->inputs,
               TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRIu64 " inputs on the last axis",
               tl_shape_of(x).text, settings->inputs);
    int64_t shape[TL_MAX_RANK];
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank - 1] = (int64_t)settings->outputs;
    if (residual != NULL) {
        TL_REQUIRE(ctx, !tl_linear_is_gated(layer), TL_ERR_ARGUMENT,
                   "a gated layer takes no residual");
        TL_TRY(tl_check_matching(ctx, "residual", residual, x));
        TL_TRY(tl_check_broadcasts_to(ctx, "residual", residual, shape, x->rank));
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, shape, .rank = x->rank}, &y));

    const tl_gemm_config *gemm = layer->base.gemm;
    tl_linear_job job = {
        .gemm = gemm,
        .shape = shape_of(settings),
        .packed_b = layer->base.weights,
        .epilogue = tl_epilogue_for(gemm->isa, gemm->dtype, settings->activation, settings->slope),
        .x = x,
        .y = y};
    job.epilogue.bias = bias_of(&layer->base, settings, 0);
    if (tl_linear_is_gated(layer)) {
        job.packed_up = matrix_of(&layer->base, settings, 1);
        job.up_bias = bias_of(&layer->base, settings, 1);
    }
    tl_tensor broadcast;
    if (residual != NULL) {
        broadcast = tl_broadcast_to(residual, shape, x->rank);
        job.residual = &broadcast;
    }
    ctx->flops = 2.0 * (double)tl_count(y) * (double)(settings->matrices * settings->inputs);
    ctx->kernel = tl_gemm_name(gemm);
    return tl_is_recording(ctx) ? run_recorded(ctx, layer, job) : tl_linear_run(ctx, &job);
}

tl_status tl_linear_create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                           const tl_linear_options *options, tl_linear **out) {
    const projection only = {"weight", "bias", weight, bias};
    return TL_CALL_OUT(ctx, "linear_create", out, create(ctx, &only, 1, options, out));
}

tl_status tl_linear_create_gated(tl_context *ctx, const tl_tensor *gate, const tl_tensor *gate_bias,
                                 const tl_tensor *up, const tl_tensor *up_bias,
                                 const tl_linear_options *options, tl_linear **out) {
    const projection pair[] = {{"gate", "gate_bias", gate, gate_bias},
                               {"up", "up_bias", up, up_bias}};
    return TL_CALL_OUT(ctx, "linear_create_gated", out, create(ctx, pair, 2, options, out));
}

tl_status tl_linear_forward(tl_context *ctx, const tl_linear *layer, const tl_tensor *x,
                            const tl_tensor *residual, tl_tensor **result) {
    return TL_RECORDED(ctx, "linear_forward", forward(ctx, layer, x, residual, result),
                       TL_RULE_LINEAR_FORWARD, TL_INPUTS(x, residual), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_linear_record[]){record_of(layer)}));
}

tl_status tl_linear_packed(tl_context *ctx, const tl_linear *layer, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "linear_packed", out,
                       tl_layer_packed(ctx, (const tl_layer *)layer, out));
}

tl_status tl_linear_from_packed(tl_context *ctx, const tl_tensor *packed, tl_linear **out) {
    return TL_CALL_OUT(ctx, "linear_from_packed", out,
                       tl_layer_from_packed(ctx, &kind, packed, out, NULL));
}

tl_gemm_shape tl_linear_shape(const tl_linear *layer) {
    return shape_of(&layer->settings);
}

bool tl_linear_is_gated(const tl_linear *layer) {
    return layer->settings.matrices > 1;
}

void tl_linear_destroy(tl_linear *layer) {
    tl_layer_destroy((tl_layer *)layer);
}
