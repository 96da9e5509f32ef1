/* Conv, ConvTranspose and CausalConvWithState on plain weights, and Col2Im. */
#include "runner/layers/compose.h"
#include "runner/layers/sliding.h"

enum { MAX_CONV_AXES = 3 };

static tl_status read_window(tl_context *ctx, tl_step *step, tl_ints kernel, tl_sliding *window) {
    TL_TRY(tl_step_sliding(ctx, step, kernel, tl_code(step), window));
    TL_REQUIRE(ctx, window->rank <= MAX_CONV_AXES, TL_ERR_UNSUPPORTED,
               "convolution over more than %d axes", MAX_CONV_AXES);
    return TL_OK;
}

static tl_status check_conv(tl_context *ctx, tl_step *step) {
    const tl_tensor *weight = tl_in(step, 1);
    tl_sliding window;
    if (weight == NULL && tl_attr(step, "kernel_shape") == NULL) {
        return TL_OK;
    }
    return read_window(ctx, step, weight != NULL ? tl_kernel_of(weight) : (tl_ints){0}, &window);
}

/* Trades an output padding that is too long for zeros after the input and a cropped result. */
static tl_status extend_input(tl_step *step, tl_sliding *window, tl_tensor *x) {
    int64_t padding[2 * MAX_CONV_AXES] = {0};
    bool extends = false;
    for (size_t i = 0; i < window->rank; i++) {
        tl_slide *axis = &window->axes[i];
        if (axis->output_padding >= tl_max_int(axis->stride, axis->dilation)) {
            padding[2 * (window->rank - 1 - i) + 1] = axis->output_padding / axis->stride;
            axis->output_padding %= axis->stride;
            extends = true;
        }
    }
    if (extends) {
        TL_LET(step, *x, tl_pad, TL_PAD_CONSTANT, x, padding, 2 * window->rank, 0);
    }
    return TL_OK;
}

static tl_status convolve(tl_context *ctx, const tl_sliding *window, const tl_tensor *x,
                          const tl_tensor *weight, const tl_tensor *bias, tl_tensor **result) {
    const tl_conv_options flat = tl_sliding_options(window);
    if (window->rank < MAX_CONV_AXES) {
        return tl_convolve(ctx, x, weight, bias, &flat, result);
    }
    tl_conv_3d_options options = {sizeof options, .groups = flat.groups, .flags = flat.flags};
    for (size_t i = 0; i < MAX_CONV_AXES; i++) {
        options.stride[i] = window->axes[i].stride;
        options.dilation[i] = window->axes[i].dilation;
        options.padding_before[i] = window->axes[i].before;
        options.padding_after[i] = window->axes[i].after;
        options.output_padding[i] = window->axes[i].output_padding;
    }
    return tl_convolve_3d(ctx, x, weight, bias, &options, result);
}

/* Inputs 0 to 2, in the dtype that they are computed in. */
typedef struct operands {
    tl_tensor x;
    const tl_tensor *weight, *bias;
} operands;

static tl_status read_operands(tl_context *ctx, tl_step *step, size_t most_rank, operands *in) {
    TL_TRY(tl_check_floats(ctx, "X", tl_in(step, 0), 3, most_rank));
    TL_TRY(tl_check_floats(ctx, "W", tl_in(step, 1), 3, most_rank));
    const tl_dtype work = tl_compute_dtype(tl_in(step, 0)->dtype);
    in->weight = tl_in(step, 1);
    in->bias = tl_in(step, 2);
    TL_TRY(tl_in_as(ctx, step, 0, work, TL_LAYOUT_ANY, &in->x));
    TL_TRY(tl_temp_as(ctx, step, &in->weight, work, TL_LAYOUT_ANY));
    return tl_temp_as(ctx, step, &in->bias, work, TL_LAYOUT_ANY);
}

static tl_status conv(tl_context *ctx, tl_step *step) {
    operands in;
    tl_sliding window;
    tl_tensor y;
    TL_TRY(read_operands(ctx, step, TL_MAX_RANK, &in));
    TL_TRY(read_window(ctx, step, tl_kernel_of(in.weight), &window));
    TL_TRY(tl_fit_sliding(ctx, &window, in.x.shape, in.x.rank));
    TL_TRY(extend_input(step, &window, &in.x));
    TL_LET(step, y, convolve, &window, &in.x, in.weight, in.bias);
    return tl_out_as(ctx, step, 0, &y, tl_in(step, 0)->dtype);
}

static tl_status check_causal_conv(tl_context *ctx, tl_step *step) {
    TL_REQUIRE(ctx, tl_attr_int(step, "ndim", 1) == 1, TL_ERR_UNSUPPORTED, "ndim other than 1");
    return TL_OK;
}

/* A depthwise convolution of the state followed by the input, whose end is the next state. */
static tl_status causal_conv(tl_context *ctx, tl_step *step) {
    operands in;
    tl_tensor whole, y;
    TL_TRY(read_operands(ctx, step, 3, &in));
    const tl_dtype dtype = tl_in(step, 0)->dtype;
    const int64_t kept = in.weight->shape[2] - 1, channels = in.x.shape[1], steps = in.x.shape[2];
    TL_REQUIRE(ctx, kept >= 0, TL_ERR_SHAPE, "weight is empty");
    if (tl_has_in(step, 3)) {
        tl_tensor past;
        TL_TRY(tl_in_as(ctx, step, 3, in.x.dtype, TL_LAYOUT_ANY, &past));
        TL_TRY(tl_check_shape(ctx, "past_state", &past, TL_SHAPE(in.x.shape[0], channels, kept)));
        TL_LET(step, whole, tl_concatenate, (const tl_tensor *[]){&past, &in.x}, 2, 2);
    } else {
        TL_LET(step, whole, tl_pad, TL_PAD_CONSTANT, &in.x, TL_SHAPE(kept, 0), 0);
    }
    const tl_conv_options options = {
        sizeof options, .groups = channels,
        .activation = tl_attr_choice(step, "activation") ? TL_ACTIVATION_SILU : TL_ACTIVATION_NONE};
    y = in.x;
    if (steps != 0) {
        TL_LET(step, y, tl_convolve, &whole, in.weight, in.bias, &options);
    }
    TL_TRY(tl_out_as(ctx, step, 0, &y, dtype));
    const tl_tensor state = tl_sliced(&whole, 2, steps, kept, 1);
    return tl_out_as(ctx, step, 1, &state, dtype);
}

/* Adds each tap's blocks to a strided view of the padded image. */
static tl_status add_blocks(tl_context *ctx, const tl_sliding *window, const int64_t *sizes,
                            const tl_tensor *columns, const tl_tensor *padded) {
    int64_t position[TL_MAX_SPATIAL] = {0}, tap = 0;
    do {
        tl_tensor part = *padded, blocks = tl_selected(columns, 2, tap++);
        for (size_t i = 0; i < window->rank; i++) {
            const tl_slide *axis = &window->axes[i];
            part =
                tl_sliced(&part, 2 + i, position[i] * axis->dilation, axis->output, axis->stride);
        }
        tl_reshaped(&blocks, part.shape, part.rank, &blocks);
        TL_TRY(tl_update(ctx, TL_BINARY_ADD, &part, &blocks));
    } while (tl_next_position(position, sizes, window->rank));
    return TL_OK;
}

static tl_status col2im(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_ints image, block;
    tl_sliding window;
    tl_tensor columns, y;
    TL_TRY(tl_check_rank(ctx, "input", x, 3, 3));
    TL_TRY(tl_in_ints(ctx, step, 1, &image));
    TL_TRY(tl_in_ints(ctx, step, 2, &block));
    TL_TRY(tl_step_sliding(ctx, step, block, false, &window));
    TL_REQUIRE(ctx, image.count == block.count, TL_ERR_SHAPE,
               "image_shape and block_shape have different lengths");
    int64_t shape[TL_MAX_RANK] = {x->shape[0], 1};
    const size_t rank = 2 + window.rank;
    memcpy(shape + 2, image.items, image.count * sizeof *shape);
    TL_TRY(tl_describe(ctx, x->dtype, shape, rank, &y));
    TL_TRY(tl_fit_sliding(ctx, &window, shape, rank));
    size_t taps = 1, blocks = 1;
    for (size_t i = 0; i < window.rank; i++) {
        taps = tl_size_product(taps, (size_t)window.axes[i].size);
        blocks = tl_size_product(blocks, (size_t)window.axes[i].output);
        shape[2 + i] += window.axes[i].before + window.axes[i].after;
    }
    TL_REQUIRE(ctx, (size_t)x->shape[1] % taps == 0 && (size_t)x->shape[2] == blocks, TL_ERR_SHAPE,
               "input has shape %s, expected [N, C * %zu, %zu]", tl_shape_of(x).text, taps, blocks);
    shape[1] = (int64_t)((size_t)x->shape[1] / taps);
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(x->dtype), TL_LAYOUT_ANY, &columns));
    TL_LET(step, y, tl_tensor_full, columns.dtype, shape, rank, 0);
    if (tl_count(&y) != 0) {
        tl_reshaped(&columns, TL_SHAPE(shape[0], shape[1], (int64_t)taps, x->shape[2]), &columns);
        TL_TRY(add_blocks(ctx, &window, block.items, &columns, &y));
    }
    for (size_t i = 0; i < window.rank; i++) {
        y = tl_sliced(&y, 2 + i, window.axes[i].before, image.items[i], 1);
    }
    return tl_out_as(ctx, step, 0, &y, x->dtype);
}

const tl_operator tl_conv_operators[] = {
    TL_OPERATOR("Conv", conv, 2, 3, .attributes = TL_CONV_ATTRIBUTES, .check = check_conv),
    TL_OPERATOR("ConvTranspose", conv, 2, 3, .code = true,
                .attributes = TL_CONV_TRANSPOSE_ATTRIBUTES, .check = check_conv),
    TL_OPERATOR("CausalConvWithState", causal_conv, 2, 4, .outputs = 2, .since = 27,
                .attributes = "activation:s=none|silu|swish"),
    TL_OPERATOR("CausalConvWithState", causal_conv, 2, 4, .outputs = 2,
                .domain = TL_DOMAIN_MICROSOFT, .attributes = "activation:s=none|silu|swish ndim:i",
                .check = check_causal_conv),
    TL_OPERATOR("Col2Im", col2im, 3, 3, .since = 18, .attributes = "dilations:I pads:I strides:I"),
    {0},
};
