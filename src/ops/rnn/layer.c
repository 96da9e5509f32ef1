/* Preparing LSTM and GRU layers. */
#include "ops/rnn/layer.h"

#include "core/options.h"
#include "gemm/prepacked.h"
#include "gemm/quantized.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/half.h"
#include "kernels/qgemm/select.h"
#include "tensor/bundle.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <stdio.h>
#include <string.h>

enum { MAX_TENSORS = TL_MAX_RNN_LAYERS * 2 * TL_TENSORS_PER_PASS };

tl_rnn_pass tl_rnn_pass_at(const tl_gemm_config *gemm, const tl_rnn_settings *settings,
                           size_t number, size_t start) {
    size_t directions = tl_rnn_directions(settings);
    const size_t size = tl_element_size(gemm->dtype);
    tl_rnn_pass pass = {
        .nr = gemm->nr,
        .gates = tl_rnn_gates(settings->cell),
        .k = {number < directions ? settings->inputs : directions * settings->hidden,
              settings->hidden},
        .end = start};
    pass.columns = pass.gates * settings->hidden;
    pass.row = tl_round_up(pass.columns, pass.nr);
    for (size_t i = 0; i < 2; i++) {
        pass.bias[i] = pass.end;
        pass.matrix[i] = tl_size_sum(pass.bias[i], tl_size_aligned(pass.row * size));
        pass.end = tl_size_sum(pass.matrix[i], tl_packed_bytes(gemm, tl_rnn_shape(&pass, i)));
    }
    return pass;
}

size_t tl_rnn_weight_bytes(const tl_gemm_config *gemm, const tl_rnn_settings *settings) {
    size_t bytes = 0;
    for (size_t number = 0; number < tl_rnn_passes(settings); number++) {
        bytes = tl_rnn_pass_at(gemm, settings, number, bytes).end;
    }
    return bytes;
}

static tl_status check_kind(tl_context *ctx, tl_rnn_cell cell, uint64_t flags, uint64_t layers) {
    TL_REQUIRE(ctx, cell == TL_CELL_LSTM || cell == TL_CELL_GRU, TL_ERR_ARGUMENT,
               "unknown cell: %" PRIu32, cell);
    TL_REQUIRE(ctx, layers >= 1 && layers <= TL_MAX_RNN_LAYERS, TL_ERR_LIMIT,
               "%" PRIu64 " layers are past the limit of %d", layers, TL_MAX_RNN_LAYERS);
    return tl_check_flags(ctx, flags, TL_RNN_BIDIRECTIONAL | TL_RNN_BATCH_FIRST | TL_RNN_BF16_DOT);
}

/* A pass multiplies many shapes by one matrix, so its config must take them all. NULL for a format
 * that a layer is not packed in. */
static const tl_gemm_config *gemm_for(tl_cpu cpu, uint64_t format) {
    if (format == TL_WEIGHTS_BF16_DOT || (format < TL_WEIGHTS_END && tl_is_quantized(format))) {
        return tl_qgemm_select(cpu, format, (tl_gemm_shape){0});
    }
    return format == TL_WEIGHTS_F16    ? &tl_half_gemms_for(cpu.isa)->f16
           : format == TL_WEIGHTS_BF16 ? &tl_half_gemms_for(cpu.isa)->bf16
           : format == TL_WEIGHTS_F32  ? tl_default_gemm_for(cpu.isa, TL_F32)
                                       : NULL;
}

static tl_status check_sizes(tl_context *ctx, const tl_rnn_settings *settings) {
    TL_REQUIRE(ctx, settings->hidden != 0, TL_ERR_SHAPE, "the hidden size is 0");
    TL_REQUIRE(ctx, settings->inputs <= TL_MAX_LAYER_SIZE && settings->hidden <= TL_MAX_LAYER_SIZE,
               TL_ERR_LIMIT, "a size of the weights is past the limit of %d", TL_MAX_LAYER_SIZE);
    return TL_OK;
}

static tl_status lay_out(tl_context *ctx, const void *unchecked, tl_layer_layout *layout) {
    const tl_rnn_settings *settings = unchecked;
    TL_TRY(check_kind(ctx, settings->cell, settings->flags, settings->layers));
    TL_TRY(check_sizes(ctx, settings));
    *layout = (tl_layer_layout){.gemm = gemm_for(tl_cpu_of(ctx), settings->format)};
    TL_REQUIRE(ctx, layout->gemm != NULL, TL_ERR_ARGUMENT, "unknown weight format");
    layout->weight_bytes = tl_rnn_weight_bytes(layout->gemm, settings);
    return TL_OK;
}

static const tl_layer_kind kind = {"recurrent", sizeof(tl_rnn), sizeof(tl_rnn_settings), lay_out};

/* PyTorch's name for tensor `index` of the list. */
static tl_text name_of(size_t index, size_t directions) {
    static const char parts[][12] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    size_t number = index / TL_TENSORS_PER_PASS;
    tl_text name;
    snprintf(name.text, sizeof name.text, "%s_l%zu%s", parts[index % TL_TENSORS_PER_PASS],
             number / directions, number % directions != 0 ? "_reverse" : "");
    return name;
}

tl_gemm_shape tl_rnn_gather_gates(tl_context *ctx, const tl_rnn_pass *pass, const tl_tensor *source,
                                  size_t unit, tl_dtype dtype, void *target) {
    const int64_t gates = (int64_t)pass->gates, nr = (int64_t)pass->nr;
    const int64_t hidden = source->shape[0] / gates, k = source->shape[1];
    const int64_t units = tl_min_int(hidden - (int64_t)unit, nr);
    tl_tensor from;
    tl_reshaped(source, (int64_t[]){gates, hidden, k}, 3, &from);
    from = tl_sliced(&from, 1, (int64_t)unit, units, 1);
    const tl_tensor to = tl_over(target, dtype, from.shape, 3);
    tl_copy_elements(ctx, &from, &to);
    return (tl_gemm_shape){(size_t)(gates * units), (size_t)k, 1};
}

static void pack_bias(tl_context *ctx, const tl_rnn_pass *pass, const tl_tensor *bias,
                      float *packed) {
    tl_tensor matrix = tl_unsqueezed(bias, 1);
    for (size_t column = 0; column < pass->columns; column += pass->gates * pass->nr) {
        tl_rnn_gather_gates(ctx, pass, &matrix, column / pass->gates, TL_F32, packed + column);
    }
}

static void pack_matrix(tl_context *ctx, const tl_gemm_config *gemm, const tl_rnn_pass *pass,
                        const tl_tensor *weight, void *staging, char *packed) {
    const tl_gemm_shape whole = {pass->columns, (size_t)weight->shape[1], 1};
    for (size_t column = 0; column < whole.n; column += pass->gates * pass->nr) {
        const tl_gemm_shape block =
            tl_rnn_gather_gates(ctx, pass, weight, column / pass->gates, gemm->b_dtype, staging);
        gemm->pack_b(gemm, block, (tl_gemm_matrix){staging, 1, weight->shape[1]},
                     packed + gemm->b_offset(gemm, whole, column));
    }
}

static tl_status pack_pass(tl_context *ctx, const tl_rnn_settings *settings,
                           const tl_rnn_pass *pass, const tl_tensor *const *weights, size_t first,
                           const tl_layer *layer, void *staging) {
    for (size_t i = 0; i < TL_TENSORS_PER_PASS; i++) {
        const tl_tensor *given = weights[first + i];
        bool is_bias = i >= 2;
        if (given == NULL && is_bias) {
            continue;
        }
        tl_text name = name_of(first + i, tl_rnn_directions(settings));
        if (is_bias) {
            pack_bias(ctx, pass, given, (float *)(layer->weights + pass->bias[i % 2]));
        } else {
            TL_TRY(tl_is_quantized(layer->gemm->weights)
                       ? tl_check_quantizable(ctx, layer->gemm, name.text, given)
                       : TL_OK);
            pack_matrix(ctx, layer->gemm, pass, given, staging,
                        layer->weights + pass->matrix[i % 2]);
        }
    }
    return TL_OK;
}

/* f16 or bf16 if every matrix has that dtype, and otherwise f32. */
static tl_dtype packed_dtype(const tl_tensor *const *weights, size_t count) {
    const tl_dtype dtype = weights[0]->dtype;
    bool stays = dtype == TL_F16 || dtype == TL_BF16;
    for (size_t i = 0; stays && i < count; i++) {
        bool is_bias = i % TL_TENSORS_PER_PASS >= 2;
        stays = is_bias || weights[i]->dtype == dtype;
    }
    return stays ? dtype : TL_F32;
}

static tl_status check_shapes(tl_context *ctx, const tl_rnn_settings *settings,
                              const tl_tensor *const *weights, size_t count, tl_dtypes allowed) {
    const size_t directions = tl_rnn_directions(settings);
    const int64_t hidden = (int64_t)settings->hidden;
    for (size_t i = 0; i < count; i++) {
        const size_t role = i % TL_TENSORS_PER_PASS;
        const bool is_bias = role >= TL_BIAS_IH;
        if (weights[i] == NULL && is_bias) {
            continue;
        }
        const int64_t inputs = i / TL_TENSORS_PER_PASS < directions ? (int64_t)settings->inputs
                                                                    : (int64_t)directions * hidden;
        const int64_t shape[] = {(int64_t)tl_rnn_gates(settings->cell) * hidden,
                                 role == TL_WEIGHT_IH ? inputs : hidden};
        const tl_text name = name_of(i, directions);
        TL_TRY(i > TL_WEIGHT_HH ? tl_check_input(ctx, name.text, weights[i], allowed) : TL_OK);
        TL_TRY(tl_check_shape(ctx, name.text, weights[i], shape, is_bias ? 1 : 2));
    }
    return TL_OK;
}

tl_status tl_rnn_check_weights(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const *weights,
                               size_t count, const tl_rnn_options *options, tl_dtypes allowed,
                               tl_rnn_settings *settings) {
    const uint64_t flags = options->flags;
    const size_t per_layer = (flags & TL_RNN_BIDIRECTIONAL ? 2 : 1) * (size_t)TL_TENSORS_PER_PASS;
    TL_REQUIRE(ctx, options->reserved == 0, TL_ERR_ARGUMENT, "reserved must be zero");
    TL_REQUIRE_POINTER(ctx, weights);
    TL_REQUIRE(ctx, count != 0 && count % per_layer == 0, TL_ERR_ARGUMENT,
               "%zu weights were given, expected %zu for each layer", count, per_layer);
    TL_TRY(check_kind(ctx, cell, flags, count / per_layer));
    for (size_t i = TL_WEIGHT_IH; i <= TL_WEIGHT_HH; i++) {
        const tl_text name = name_of(i, 1);
        TL_TRY(tl_check_input(ctx, name.text, weights[i], allowed));
        TL_TRY(tl_check_rank(ctx, name.text, weights[i], 2, 2));
    }
    *settings = (tl_rnn_settings){.inputs = (uint64_t)weights[TL_WEIGHT_IH]->shape[1],
                                  .hidden = (uint64_t)weights[TL_WEIGHT_HH]->shape[1],
                                  .layers = count / per_layer,
                                  .cell = cell,
                                  .flags = (uint32_t)flags};
    TL_TRY(tl_check_shape(
        ctx, "weight_hh_l0", weights[TL_WEIGHT_HH],
        (int64_t[]){(int64_t)(tl_rnn_gates(cell) * settings->hidden), (int64_t)settings->hidden},
        2));
    TL_TRY(check_sizes(ctx, settings));
    return check_shapes(ctx, settings, weights, count, allowed);
}

static tl_status build(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const *weights,
                       size_t count, const tl_rnn_options *options, tl_rnn **out) {
    tl_rnn_settings settings;
    TL_TRY(tl_rnn_check_weights(ctx, cell, weights, count, options, TL_FLOATS, &settings));
    tl_weight_format format = tl_weight_format_of(packed_dtype(weights, count));
    TL_TRY(
        tl_resolve_format(ctx, options->quantization, options->flags & TL_RNN_BF16_DOT, &format));
    settings.format = format;
    tl_layer *layer;
    TL_TRY(tl_layer_new(ctx, &kind, &settings, out, &layer));
    void *staging = tl_scratch(ctx, tl_rnn_gates(cell) * layer->gemm->nr * tl_rnn_max_k(&settings) *
                                        tl_element_size(layer->gemm->b_dtype));
    TL_TRY(tl_allocated(staging));
    tl_rnn_pass pass = {0};
    for (size_t first = 0; first < count; first += TL_TENSORS_PER_PASS) {
        pass = tl_rnn_pass_at(layer->gemm, &settings, first / TL_TENSORS_PER_PASS, pass.end);
        TL_TRY(pack_pass(ctx, &settings, &pass, weights, first, layer, staging));
    }
    return TL_OK;
}

static tl_status create(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const *weights,
                        size_t count, const tl_rnn_options *given, tl_rnn **out) {
    tl_rnn_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    return build(ctx, cell, weights, count, &options, out);
}

typedef struct finder {
    const tl_bundle *bundle;
    char *name; /* the prefix, with room after it */
    size_t prefix_length;
} finder;

static const tl_tensor *find(const finder *search, const char *suffix) {
    memcpy(search->name + search->prefix_length, suffix, strlen(suffix) + 1);
    const tl_string_map_entry *entry = tl_string_map_find(&search->bundle->tensors, search->name);
    return entry != NULL ? entry->value : NULL;
}

/* Fails if the bundle has a weight of a later layer or another direction, which would be
 * ignored. */
static tl_status check_none_left(tl_context *ctx, const finder *search, size_t layers,
                                 size_t directions) {
    for (size_t index = 0; index < MAX_TENSORS; index++) {
        size_t number = index / TL_TENSORS_PER_PASS;
        bool taken = number / 2 < layers && number % 2 < directions;
        TL_REQUIRE(ctx, taken || find(search, name_of(index, 2).text) == NULL, TL_ERR_NOT_FOUND,
                   "the bundle has %s, but lacks a weight_ih that must come before it",
                   tl_quote(search->name).text);
    }
    return TL_OK;
}

static tl_status from_bundle(tl_context *ctx, tl_rnn_cell cell, const tl_bundle *bundle,
                             const char *prefix, const tl_rnn_options *given, tl_rnn **out) {
    tl_rnn_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    TL_REQUIRE_POINTER(ctx, bundle);
    TL_REQUIRE_POINTER(ctx, prefix);
    finder search = {bundle, tl_scratch(ctx, strlen(prefix) + sizeof(tl_text)), strlen(prefix)};
    TL_TRY(tl_allocated(search.name));
    memcpy(search.name, prefix, search.prefix_length + 1);
    TL_REQUIRE(ctx, find(&search, "weight_hr_l0") == NULL, TL_ERR_UNSUPPORTED,
               "%s belongs to an LSTM with a projection, which is not supported",
               tl_quote(search.name).text);
    options.flags |= find(&search, "weight_ih_l0_reverse") != NULL ? TL_RNN_BIDIRECTIONAL : 0;
    size_t directions = options.flags & TL_RNN_BIDIRECTIONAL ? 2 : 1;
    bool has_biases = find(&search, "bias_ih_l0") != NULL || find(&search, "bias_hh_l0") != NULL;

    const tl_tensor *weights[MAX_TENSORS] = {0};
    size_t count = 0;
    for (;; count++) {
        const tl_tensor *found = find(&search, name_of(count, directions).text);
        if (found == NULL && count != 0 && count % (directions * TL_TENSORS_PER_PASS) == 0) {
            TL_TRY(check_none_left(ctx, &search, count / (directions * TL_TENSORS_PER_PASS),
                                   directions));
            return build(ctx, cell, weights, count, &options, out);
        }
        TL_REQUIRE(ctx, found != NULL || (!has_biases && count % TL_TENSORS_PER_PASS >= 2),
                   TL_ERR_NOT_FOUND, "the bundle has no tensor named %s",
                   tl_quote(search.name).text);
        TL_REQUIRE(ctx, count < MAX_TENSORS, TL_ERR_LIMIT, "the layers are past the limit of %d",
                   TL_MAX_RNN_LAYERS);
        TL_TRY(found != NULL ? tl_bundle_read(ctx, bundle, search.name, &weights[count]) : TL_OK);
    }
}

static const char *cell_name(tl_rnn_cell cell) {
    return cell == TL_CELL_LSTM ? "LSTM" : "GRU";
}

static tl_status from_packed(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *packed,
                             tl_rnn **out) {
    tl_layer *layer;
    TL_TRY(check_kind(ctx, cell, 0, 1));
    TL_TRY(tl_layer_from_packed(ctx, &kind, packed, out, &layer));
    tl_rnn_cell found = ((const tl_rnn *)layer)->settings.cell;
    TL_REQUIRE(ctx, found == cell, TL_ERR_FORMAT, "the tensor is a packed %s layer, expected %s",
               cell_name(found), cell_name(cell));
    return TL_OK;
}

tl_status tl_rnn_create(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const *weights,
                        size_t weight_count, const tl_rnn_options *options, tl_rnn **out) {
    return TL_CALL_OUT(ctx, "rnn_create", out,
                       create(ctx, cell, weights, weight_count, options, out));
}

tl_status tl_rnn_from_bundle(tl_context *ctx, tl_rnn_cell cell, const tl_bundle *bundle,
                             const char *prefix, const tl_rnn_options *options, tl_rnn **out) {
    return TL_CALL_OUT(ctx, "rnn_from_bundle", out,
                       from_bundle(ctx, cell, bundle, prefix, options, out));
}

tl_status tl_rnn_packed(tl_context *ctx, const tl_rnn *layer, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "rnn_packed", out, tl_layer_packed(ctx, (const tl_layer *)layer, out));
}

tl_status tl_rnn_from_packed(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *packed,
                             tl_rnn **out) {
    return TL_CALL_OUT(ctx, "rnn_from_packed", out, from_packed(ctx, cell, packed, out));
}

void tl_rnn_destroy(tl_rnn *layer) {
    tl_layer_destroy((tl_layer *)layer);
}
