/* Calls that prepare a layer, run it and destroy it. */
#include "robustness/fuzz/script/packed.h"

#include "kernels/quant/blocks.h"

#include <stdio.h>

/* `opening` is a call that takes `packed` and `out`. */
#define LAYER_KIND(name, pack, opening, destroy)                              \
    static tl_status name##_packed(void *layer, tl_tensor **out) {            \
        return pack(ctx, layer, out);                                         \
    }                                                                         \
    static tl_status name##_from_packed(const tl_tensor *packed, void *out) { \
        return opening;                                                       \
    }                                                                         \
    static void name##_destroy(void *layer) {                                 \
        destroy(layer);                                                       \
    }                                                                         \
    static const layer_kind name = {name##_packed, name##_from_packed, name##_destroy}

static tl_activation any_activation(void) {
    return (tl_activation)mostly_between(TL_ACTIVATION_NONE, TL_ACTIVATION_HARD_SWISH);
}

/* Any other activation refuses a slope. */
static bool has_slope(tl_activation activation) {
    return activation == TL_ACTIVATION_LEAKY_RELU || rarely();
}

/* NULL, or a tensor that broadcasts to the form of `y`, which is destroyed. */
static tl_tensor *residual_for(tl_tensor *y) {
    form f = form_of(y);
    tl_tensor_destroy(y);
    return y != NULL ? operand(narrowed(f)) : NULL;
}

LAYER_KIND(linear_kind, tl_linear_packed, tl_linear_from_packed(ctx, packed, out),
           tl_linear_destroy);

static tl_quantization any_quantization(void) {
    return choose(2)
               ? (tl_quantization)mostly_between(TL_QUANTIZATION_INT8, TL_QUANTIZATION_INT8_ROTATED)
               : TL_QUANTIZATION_NONE;
}

static void linear(void) {
    tl_dtype dtype = float_dtype();
    int64_t inputs = choose_size(), outputs = choose_size();
    tl_activation activation = any_activation();
    bool sloped = has_slope(activation);
    form weight = FORM(dtype, outputs, inputs);
    tl_block_format blocks = choose(4) == 3 ? choose(TL_BLOCK_Q6_K + 1) : 0;
    const tl_block_info *info = tl_block_info_of(blocks);
    if (info != NULL) {
        int64_t count = choose(3);
        weight = FORM(TL_U8, outputs, count * (int64_t)info->bytes);
        inputs = count * (int64_t)info->elements;
    }
    tl_quantization quantization =
        blocks == 0 || rarely() ? any_quantization() : TL_QUANTIZATION_NONE;
    bool is_float = (blocks == 0 && quantization == TL_QUANTIZATION_NONE) || rarely();
    tl_linear *layer;
    const tl_linear_options *options =
        SIZED(tl_linear_options, .activation = activation,
              .flags = (uint32_t)flags_of((sloped ? TL_LINEAR_SLOPED : 0) |
                                          (is_float ? TL_LINEAR_BF16_DOT : TL_LINEAR_INT16_INPUTS)),
              .negative_slope = sloped ? choose_real(0) : 0, .quantization = quantization,
              .blocks = blocks);
    form bias = FORM(dtype, outputs);
    if (choose(4) == 3) {
        step(tl_linear_create_gated(ctx, operand(weight), optional(bias), operand(weight),
                                    optional(bias), options, out_to(&layer)));
    } else {
        step(tl_linear_create(ctx, operand(weight), optional(bias), options, out_to(&layer)));
    }
    layer = repacked(&linear_kind, layer, &inputs);
    form f = choose_form(choose(4) == 3 ? float_dtype() : dtype, 0, TL_MAX_RANK - 1);
    f.shape[f.rank++] = inputs;
    tl_tensor *x = operand(f);
    f.shape[f.rank - 1] = outputs;
    step(tl_linear_forward(ctx, layer, x, optional(narrowed(f)), result()));
    if (choose(2)) {
        form indices = choose_form(integer_dtype(), 0, TL_MAX_RANK);
        step(tl_linear_embedding(ctx, layer, operand_below(indices, outputs), float_dtype(),
                                 result()));
    }
    tl_linear_destroy(layer);
}

static void plain_linear(void) {
    form f = choose_form(float_dtype(), 0, TL_MAX_RANK - 1);
    int64_t inputs = choose_size(), outputs = choose_size();
    f.shape[f.rank++] = inputs;
    tl_activation activation = any_activation();
    bool sloped = has_slope(activation);
    const tl_linear_options *options =
        SIZED(tl_linear_options, .activation = activation,
              .flags = (uint32_t)flags_of(sloped ? TL_LINEAR_SLOPED : 0),
              .negative_slope = sloped ? choose_real(0) : 0);
    step(tl_linear_apply(ctx, operand(f), operand(FORM(f.dtype, outputs, inputs)),
                         optional(FORM(f.dtype, outputs)), options, result()));
}

LAYER_KIND(conv_kind, tl_conv_packed, tl_conv_from_packed(ctx, packed, out), tl_conv_destroy);

static void add_epilogue(tl_conv_options *options, form channels) {
    options->activation = any_activation();
    if (has_slope(options->activation)) {
        options->flags |= (uint32_t)flags_of(TL_CONV_SLOPED);
        options->negative_slope = choose_real(0);
    }
    if (choose(4) == 3) {
        options->norm_mean = operand(channels);
        options->norm_variance = operand_below(channels, 4);
        options->norm_weight = optional(channels);
        options->norm_bias = optional(channels);
        options->norm_eps = choose_real(0);
    }
}

static form signal_form(tl_dtype dtype, int64_t channels, size_t rank) {
    form f = {dtype, 0, {0}};
    if (choose(4) != 3) {
        f.shape[f.rank++] = choose(4) == 3 ? choose_size() : 1;
    }
    f.shape[f.rank++] = channels;
    for (size_t axis = 0; axis < rank; axis++) {
        f.shape[f.rank++] = choose_size() + 2 * choose(2);
    }
    return f;
}

/* `inputs` and `outputs` are of one group. */
static void convolve(tl_conv_options options, int64_t inputs, int64_t outputs, form window) {
    bool transposed = options.flags & TL_CONV_TRANSPOSED;
    int64_t all_inputs = inputs * options.groups, all_outputs = outputs * options.groups;
    form weight = FORM(float_dtype(), transposed ? all_inputs : all_outputs,
                       transposed ? outputs : inputs, window.shape[0], window.shape[1]);
    weight.rank = 2 + window.rank;
    for (size_t axis = 0; axis < 2 && (axis < window.rank || rarely()); axis++) {
        options.padding_before[axis] = mostly_between(0, 2);
        options.padding_after[axis] = mostly_between(0, 2);
    }
    options.size = sizeof options;
    options.groups = mostly(options.groups);
    add_epilogue(&options, FORM(weight.dtype, all_outputs));
    const form bias = FORM(weight.dtype, all_outputs);
    if (choose(2) == 1) {
        tl_tensor *x = operand(signal_form(weight.dtype, all_inputs, window.rank));
        step(tl_convolve(ctx, x, operand(weight), optional(bias), sized(&options), result()));
        return;
    }
    tl_conv *layer;
    step(tl_conv_create(ctx, operand(weight), optional(bias), sized(&options), out_to(&layer)));
    layer = repacked(&conv_kind, layer, &all_inputs);
    tl_tensor *x = operand(signal_form(TL_F32, all_inputs, window.rank)), *plain = NULL;
    if (choose(4) == 3) {
        note_status(tl_conv_forward(valid_ctx, layer, x, NULL, &plain));
    }
    step(tl_conv_forward(ctx, layer, x, residual_for(plain), result()));
    tl_conv_destroy(layer);
}

static void conv(void) {
    tl_conv_options options = {.flags =
                                   (uint32_t)flags_of(TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD)};
    form window = FORM(TL_F32, mostly_between(1, 5), mostly_between(1, 5));
    window.rank -= choose(4) == 3;
    for (size_t axis = 0; axis < 2 && (axis < window.rank || rarely()); axis++) {
        options.stride[axis] = mostly_between(0, 3);
        options.dilation[axis] = mostly_between(0, 2);
        options.output_padding[axis] =
            mostly(options.flags & TL_CONV_TRANSPOSED && options.stride[axis] > 1 ? choose(2) : 0);
    }
    unsigned grouping = choose(4);
    options.groups = grouping < 2 ? 1 : grouping == 2 ? 1 + choose(40) : 2 + choose(2);
    convolve(options, grouping == 2 ? 1 : choose_size(),
             grouping == 2 ? 1 + (choose(4) == 3) : choose_size(), window);
}

static void narrow_groups(void) {
    convolve((tl_conv_options){.groups = 2 + choose(6)}, 4 + 4 * choose(3), 4 + 4 * choose(2),
             FORM(TL_F32, 1 + choose(3), 1 + choose(3)));
}

static void winograd(void) {
    convolve((tl_conv_options){.groups = 1}, 16 + choose(20), 16 + choose(50), FORM(TL_F32, 3, 3));
}

static tl_rnn_cell cell;

LAYER_KIND(rnn_kind, tl_rnn_packed, tl_rnn_from_packed(ctx, (tl_rnn_cell)mostly(cell), packed, out),
           tl_rnn_destroy);

static tl_rnn *rnn_by_name(const tl_tensor *const *weights, size_t count, size_t directions,
                           const tl_rnn_options *options) {
    static const char *const roles[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    tl_bundle *bundle;
    note_status(tl_bundle_create(valid_ctx, &bundle));
    for (size_t index = 0; index < count; index++) {
        char name[64];
        snprintf(name, sizeof name, "rnn.%s_l%zu%s", roles[index % 4], index / 4 / directions,
                 index / 4 % directions ? "_reverse" : "");
        note_status(tl_bundle_add(valid_ctx, bundle, name, weights[index]));
    }
    tl_rnn *layer;
    step(
        tl_rnn_from_bundle(ctx, cell, OR_NULL(bundle), text_like("rnn."), options, out_to(&layer)));
    tl_bundle_destroy(bundle);
    return layer;
}

/* A prepared layer, or else the arguments of tl_rnn_apply. */
typedef struct recurrence {
    const tl_rnn *layer;
    const tl_tensor *const *weights;
    size_t count;
    const tl_rnn_options *options;
} recurrence;

static void run_rnn(recurrence with, int64_t inputs, form state, bool batch_first) {
    int64_t steps = choose_size(), batch = state.shape[1];
    tl_dtype dtype = state.dtype;
    form f = batch_first ? FORM(dtype, batch, steps, inputs) : FORM(dtype, steps, batch, inputs);
    form lengths = FORM(integer_dtype(), batch);
    if (choose(8) == 7) {
        f = FORM(dtype, steps, inputs);
        state = FORM(dtype, state.shape[0], state.shape[2]);
        lengths.shape[0] = 1;
        lengths.rank = choose(2);
    }
    bool has_cell = (cell == TL_CELL_LSTM) != rarely();
    const tl_tensor *x = operand(f), *ends = choose(2) ? operand_below(lengths, steps + 1) : NULL;
    const tl_tensor *first_hidden = optional(state),
                    *first_cell = has_cell ? optional(state) : NULL;
    tl_tensor **y = result(), **last_hidden = choose(2) ? result() : NULL;
    tl_tensor **last_cell = has_cell && choose(2) ? result() : NULL;
    if (with.weights != NULL) {
        step(tl_rnn_apply(ctx, x, EXACTLY(with.weights, with.count), ends, first_hidden, first_cell,
                          cell, with.options, y, last_hidden, last_cell));
    } else {
        step(tl_rnn_forward(ctx, with.layer, x, ends, first_hidden, first_cell, y, last_hidden,
                            last_cell));
    }
}

static void rnn(void) {
    cell = (tl_rnn_cell)mostly_between(TL_CELL_LSTM, TL_CELL_GRU);
    uint64_t flags = flags_of(TL_RNN_BIDIRECTIONAL | TL_RNN_BATCH_FIRST);
    flags |= rarely() ? TL_RNN_BF16_DOT : 0;
    size_t directions = flags & TL_RNN_BIDIRECTIONAL ? 2 : 1;
    size_t passes = directions * (1 + choose(4) / 2), count = 4 * passes;
    int64_t inputs = choose_size(), hidden = choose_size();
    int64_t rows = (cell == TL_CELL_LSTM ? 4 : 3) * hidden;
    tl_dtype dtype = float_dtype();
    bool biased = choose(4) != 3;
    const tl_tensor *weights[16] = {0};
    for (size_t pass = 0; pass < passes; pass++) {
        int64_t terms = pass < directions ? inputs : (int64_t)directions * hidden;
        weights[4 * pass] = operand(FORM(dtype, rows, terms));
        weights[4 * pass + 1] = operand(FORM(dtype, rows, hidden));
        weights[4 * pass + 2] = biased ? operand(FORM(dtype, rows)) : NULL;
        weights[4 * pass + 3] = biased ? operand(FORM(dtype, rows)) : NULL;
    }
    count -= rarely() ? choose(count + 1) : 0;
    const bool is_plain = choose(3) == 2;
    const tl_rnn_options *options =
        SIZED(tl_rnn_options, .flags = flags,
              .quantization = !is_plain || rarely() ? any_quantization() : TL_QUANTIZATION_NONE);
    const form state = FORM(is_plain ? dtype : TL_F32, (int64_t)passes, choose_size(), hidden);
    if (is_plain) {
        run_rnn((recurrence){NULL, weights, count, options}, inputs, state,
                flags & TL_RNN_BATCH_FIRST);
        return;
    }
    tl_rnn *layer;
    if (choose(4) == 3) {
        layer = rnn_by_name(weights, count, directions, options);
    } else {
        step(tl_rnn_create(ctx, cell, EXACTLY(weights, count), options, out_to(&layer)));
    }
    layer = repacked(&rnn_kind, layer, &inputs);
    run_rnn((recurrence){.layer = layer}, inputs, state, flags & TL_RNN_BATCH_FIRST);
    tl_rnn_destroy(layer);
}

FAMILY(layer_family, NULL, linear, plain_linear, conv, conv, narrow_groups, winograd, rnn);
