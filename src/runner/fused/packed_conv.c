/* The operator tenlane.Conv: `activation(convolution(x) + residual)` on a packed layer. The padding
 * and the activation are the node's, since packing does not depend on them. The result is
 * channels-last whatever the input is, so a network changes its layout once. */
#include "runner/fused/epilogue.h"
#include "runner/fused/winograd_1d.h"
#include "runner/layers/compose.h"

enum { X, PACKED, RESIDUAL, TRANSFORMED };
enum { NOTSET, SAME_UPPER, SAME_LOWER };

typedef struct conv_state {
    tl_conv *layer;
    tl_fused_activation activation;
    uint32_t auto_pad;
} conv_state;

static tl_status open_conv(tl_context *ctx, tl_step *step, void *memory) {
    conv_state *state = memory;
    TL_TRY(tl_read_activation(ctx, step, &state->activation));
    TL_TRY(tl_conv_from_packed(ctx, tl_in(step, PACKED), &state->layer));
    tl_conv_settings *settings = &state->layer->settings;
    const tl_ints pads = tl_attr_ints(step, "pads");
    const size_t rank = settings->rank;
    TL_REQUIRE(ctx, pads.count == 2 * rank, TL_ERR_FORMAT, "pads does not fit the layer");
    for (size_t i = 0; i < rank; i++) {
        settings->window.before[2 - rank + i] = pads.items[i];
        settings->after[2 - rank + i] = pads.items[rank + i];
    }
    settings->activation = state->activation.kind;
    settings->slope = state->activation.slope;
    state->auto_pad = tl_attr_choice(step, "auto_pad");
    const tl_tensor *transformed = tl_in(step, TRANSFORMED);
    TL_REQUIRE(ctx,
               !tl_has_in(step, TRANSFORMED) ||
                   (transformed != NULL && transformed->dtype == TL_U8 &&
                    tl_has_layout(transformed, TL_LAYOUT_ROW_MAJOR) &&
                    (uintptr_t)transformed->data % sizeof(float) == 0 &&
                    tl_bytes(transformed) != 0 &&
                    tl_bytes(transformed) == tl_winograd_1d_bytes(state->layer)),
               TL_ERR_FORMAT, "the transformed weights do not fit the layer");
    return tl_conv_check_settings(ctx, settings);
}

static void close_conv(void *state) {
    tl_conv_destroy(((conv_state *)state)->layer);
}

/* Pads so that each axis has `length / stride` outputs, rounded up. */
static tl_status pad_to_same(tl_context *ctx, const tl_tensor *x, bool is_upper,
                             tl_conv_settings *settings) {
    tl_window *window = &settings->window;
    for (size_t axis = 2 - settings->rank; axis < 2; axis++) {
        const int64_t length = x->shape[x->rank - 2 + axis], stride = window->stride[axis];
        const int64_t lacking = tl_window_reach(window, axis) - 1 - (length + stride - 1) % stride;
        const int64_t total = lacking > 0 ? lacking : 0;
        window->before[axis] = is_upper ? total / 2 : total - total / 2;
        settings->after[axis] = total - window->before[axis];
    }
    return tl_conv_check_settings(ctx, settings);
}

/* A layer refuses an image with no pixels, so the padding of one is made real. */
static tl_status pad_empty(tl_step *step, tl_conv_settings *settings, tl_tensor *x) {
    int64_t padding[4];
    for (size_t axis = 0; axis < 2; axis++) {
        padding[2 - 2 * axis] = settings->window.before[axis];
        padding[3 - 2 * axis] = settings->after[axis];
        settings->window.before[axis] = settings->after[axis] = 0;
    }
    TL_LET(step, *x, tl_pad, TL_PAD_CONSTANT, x, padding, 2 * (size_t)settings->rank, 0);
    return TL_OK;
}

static tl_status convolve(tl_context *ctx, tl_step *step, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *residual, tl_tensor y) {
    return tl_has_in(step, TRANSFORMED) && tl_winograd_1d_suits(layer, y.shape[2])
               ? tl_winograd_1d(ctx, step, layer, tl_in(step, TRANSFORMED), x, residual, &y)
               : tl_conv_forward(ctx, layer, x, residual, TL_INTO(y));
}

static tl_status conv(tl_context *ctx, tl_step *step) {
    const conv_state *state = tl_state(step);
    const tl_tensor *given = tl_in(step, X), *residual = tl_in(step, RESIDUAL);
    tl_conv layer = *state->layer;
    tl_conv_settings *settings = &layer.settings;
    const size_t rank = settings->rank + 2;
    tl_tensor x, y;
    TL_TRY(tl_check_dtype(ctx, "X", given->dtype, TL_FLOATS & ~TL_ONLY(TL_F64)));
    TL_TRY(tl_check_rank(ctx, "X", given, rank, rank));
    TL_TRY(tl_in_as(ctx, step, X, TL_F32, TL_LAYOUT_ANY, &x));
    if (state->auto_pad != NOTSET) {
        TL_TRY(pad_to_same(ctx, &x, state->auto_pad == SAME_UPPER, settings));
    }
    if (tl_shape_count(x.shape + 2, rank - 2) == 0 && !(settings->flags & TL_CONV_TRANSPOSED)) {
        TL_TRY(pad_empty(step, settings, &x));
    }
    int64_t sizes[3];
    TL_TRY(tl_conv_output_sizes(ctx, settings, &x, "weight", sizes));
    const int64_t shape[] = {x.shape[0], sizes[0], sizes[rank == 4 ? 1 : 2], sizes[2]};
    TL_TRY(tl_temp_view(ctx, step, TL_F32, shape, rank, TL_LAYOUT_CHANNELS_LAST, &y));
    const bool fuses = residual == NULL || (given->dtype == TL_F32 && residual->dtype == TL_F32 &&
                                            tl_fits_within(residual, shape, rank));
    if (fuses) {
        TL_TRY(convolve(ctx, step, &layer, &x, residual, y));
        return tl_out_as(ctx, step, 0, &y, given->dtype);
    }
    settings->activation = TL_ACTIVATION_NONE;
    TL_TRY(convolve(ctx, step, &layer, &x, NULL, y));
    if (given->dtype != TL_F32) {
        TL_LET(step, y, tl_cast, &y, given->dtype);
    }
    return tl_finish_layer(ctx, step, &y, residual, state->activation);
}

const tl_operator tl_packed_conv_operators[] = {
    TL_OPERATOR("Conv", conv, 2, 4, .domain = TL_DOMAIN_TENLANE,
                .attributes =
                    "pads:I! auto_pad:s=NOTSET|SAME_UPPER|SAME_LOWER " TL_EPILOGUE_ATTRIBUTES,
                .open = open_conv, .close = close_conv, .state_size = sizeof(conv_state)),
    {0},
};
