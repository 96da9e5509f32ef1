/* Turning a 1-D or 2-D Conv or ConvTranspose with constant weights, the zero padding before it and
 * its epilogue into one tenlane.Conv, whose result is channels-last. */
#include "graph/passes/epilogue.h"
#include "runner/fused/winograd_1d.h"
#include "runner/layers/sliding.h"

#include <float.h>

/* The note on a weight that has been packed. Another node uses that if it would pack the same, and
 * otherwise stays as it is, so a weight is never held more than twice. */
typedef struct packing {
    tl_conv_options options;
    const tl_graph_value *bias;
    tl_graph_value *packed, *transformed;
} packing;

/* If `x` is zero padding along the window's axes, adds that to the window, and steps back. */
static tl_graph_value *take_padding(tl_graph_value *x, tl_sliding *window) {
    const tl_graph_node *pad = tl_made_once_by(x, "Pad");
    if (pad == NULL || !window->is_fixed || window->is_transposed) {
        return x;
    }
    const size_t rank = window->rank + 2;
    const tl_attribute *mode = tl_node_attr(pad, "mode");
    const tl_graph_value *fill = tl_node_input(pad, 2);
    tl_ints pads;
    bool fits = (mode == NULL || strcmp(mode->text, "constant") == 0) &&
                tl_node_float(pad, "value", 0) == 0 && (fill == NULL || tl_equals(fill, 0)) &&
                tl_node_input(pad, 3) == NULL && tl_node_list(pad, "pads", 1, &pads) &&
                pads.count == 2 * rank;
    for (size_t i = 0; fits && i < pads.count; i++) {
        fits = pads.items[i] >= 0 && pads.items[i] <= (i % rank < 2 ? 0 : INT16_MAX);
    }
    for (size_t axis = 0; fits && axis < window->rank; axis++) {
        window->axes[axis].before += pads.items[2 + axis];
        window->axes[axis].after += pads.items[rank + 2 + axis];
    }
    return fits ? tl_node_input(pad, 0) : x;
}

static tl_status keep_layer(tl_context *ctx, tl_module *module, const tl_conv *layer,
                            const tl_tensor *filters, const tl_tensor *scale, packing *note) {
    tl_tensor *bytes;
    TL_TRY(tl_conv_packed(ctx, layer, &bytes));
    TL_TRY(tl_adopt_constant(ctx, module, bytes, &note->packed));
    if (tl_winograd_1d_bytes(layer) == 0) {
        return TL_OK;
    }
    TL_TRY(tl_winograd_1d_pack(ctx, layer, filters, scale, &bytes));
    return tl_adopt_constant(ctx, module, bytes, &note->transformed);
}

static tl_status pack(tl_context *ctx, tl_module *module, tl_graph_value *weight,
                      const tl_layer_tail *tail, packing *note) {
    tl_conv_options options = note->options;
    const tl_tensor *filters, *given = NULL;
    TL_TRY(tl_graph_read(ctx, weight, &filters));
    TL_TRY(tail->bias != NULL ? tl_graph_read(ctx, tail->bias, &given) : TL_OK);
    tl_tensor bias, mean = tl_over(&(float){0}, TL_F32, &tail->channels, 1), variance;
    if (given != NULL) {
        bias = tl_over(given->data, given->dtype, &tail->channels, 1);
    }
    /* The layer scales its filters as it packs them, for a batch norm that does nothing else. */
    mean.strides[0] = 0;
    variance = mean;
    variance.data = (char *)&(float){1};
    if (tail->scale != NULL) {
        options.norm_mean = &mean;
        options.norm_variance = &variance;
        options.norm_weight = tail->scale->constant;
        options.norm_bias = &bias;
        options.norm_eps = DBL_MIN;
        given = NULL;
    }
    tl_conv *layer;
    TL_TRY(tl_conv_create(ctx, filters, given != NULL ? &bias : NULL, &options, &layer));
    const tl_status status = keep_layer(ctx, module, layer, filters, options.norm_weight, note);
    tl_conv_destroy(layer);
    return status;
}

/* Whether a layer takes this weight, and the window of `node`, which it then reads. */
static bool read_window(tl_context *ctx, const tl_graph_node *node, const tl_tensor *weight,
                        tl_sliding *window) {
    return weight != NULL && (weight->rank == 3 || weight->rank == 4) && tl_count(weight) != 0 &&
           tl_is_float(weight->dtype) && weight->dtype != TL_F64 &&
           tl_read_sliding(ctx, node->attributes, node->attribute_count, tl_kernel_of(weight),
                           tl_node_is(node, "ConvTranspose"), window) == TL_OK &&
           (window->is_fixed || !window->is_transposed) && weight->shape[0] % window->groups == 0;
}

/* The options that packing depends on. The operator pads for itself. */
static tl_conv_options packing_options(tl_sliding window, const tl_sweep *sweep) {
    for (size_t axis = 0; axis < window.rank; axis++) {
        window.axes[axis].before = window.axes[axis].after = 0;
    }
    tl_conv_options options = tl_sliding_options(&window);
    options.flags |= sweep->allows_winograd ? 0 : TL_CONV_NO_WINOGRAD;
    return options;
}

static bool is_same_packing(const tl_conv_options *a, const tl_conv_options *b) {
    return a->groups == b->groups && a->flags == b->flags &&
           memcmp(a->stride, b->stride, sizeof a->stride) == 0 &&
           memcmp(a->dilation, b->dilation, sizeof a->dilation) == 0 &&
           memcmp(a->output_padding, b->output_padding, sizeof a->output_padding) == 0;
}

static tl_status rewrite(tl_context *ctx, const tl_graph_node *node, tl_sliding *window,
                         const tl_layer_tail *tail, const packing *note) {
    tl_graph_value *x = take_padding(tl_node_input(node, 0), window);
    int64_t pads[4];
    for (size_t axis = 0; axis < window->rank; axis++) {
        pads[axis] = window->axes[axis].before;
        pads[window->rank + axis] = window->axes[axis].after;
    }
    const char *same = !window->is_same ? "NOTSET" : window->is_upper ? "SAME_UPPER" : "SAME_LOWER";
    return tl_graph_rewrite(
        ctx, tail->last,
        &(tl_node_spec){"Conv", "tenlane", node->name,
                        TL_OPERANDS(x, note->packed, tail->residual, note->transformed),
                        TL_WITH(TL_INTS_ATTR("pads", pads, 2 * window->rank),
                                TL_TEXT_ATTR("auto_pad", window->is_fixed ? "NOTSET" : same),
                                TL_INT_ATTR("activation", tail->activation),
                                TL_FLOAT_ATTR("slope", tail->slope))});
}

/* It is a pass so that it can be left out, which saves memory and a little rounding error. */
tl_status tl_allow_winograd(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)ctx;
    (void)node;
    sweep->allows_winograd = true;
    return TL_OK;
}

tl_status tl_pack_conv(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    tl_graph_value *weight = tl_node_input(node, 1), *bias = tl_node_input(node, 2);
    tl_sliding window;
    if (!tl_node_is_any(node, "Conv ConvTranspose") ||
        !read_window(ctx, node, weight->constant, &window)) {
        return TL_OK;
    }
    const int64_t *shape = weight->constant->shape;
    packing *note = weight->note;
    tl_layer_tail tail = {.channels = window.is_transposed ? shape[1] * window.groups : shape[0],
                          .inner_axes = window.rank,
                          .rank = weight->rank,
                          .dtype = weight->dtype,
                          .is_shared = note != NULL || weight->use_count > 1,
                          .last = node,
                          .bias = bias};
    const tl_conv_options options = packing_options(window, sweep);
    if ((bias != NULL && (bias->constant == NULL || bias->dtype != weight->dtype ||
                          !tl_has_shape(bias->constant, &tail.channels, 1))) ||
        (note != NULL && (note->bias != bias || !is_same_packing(&note->options, &options)))) {
        return TL_OK;
    }
    tail.keeps_bias = tail.is_shared;
    TL_TRY(tl_take_tail(ctx, &tail));
    if (note == NULL) {
        note = tl_arena_allocate(ctx, &sweep->module->arena, 1, sizeof *note);
        TL_TRY(tl_allocated(note));
        *note = (packing){options, .bias = bias};
        weight->note = note;
        TL_TRY(pack(ctx, sweep->module, weight, &tail, note));
    }
    TL_TRY(rewrite(ctx, node, &window, &tail, note));
    if (tail.scale != NULL) {
        tl_graph_prune(tail.scale);
    }
    if (tail.bias != NULL) {
        tl_graph_prune(tail.bias);
    }
    return TL_OK;
}
