/* The prepared convolution layer: its settings, folding a batch norm, and turning a transposed
 * convolution into plain ones. Its weights are the bias, and then the method's for each phase.
 *
 * In a transposed convolution, outputs a stride apart use the same taps. Each such set of outputs,
 * a phase, is a plain convolution of stride 1 with those taps reversed. */
#include "tenlane/conv.h"

#include "core/options.h"
#include "ops/conv.h"
#include "ops/layer.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <math.h>

enum { MOST_TAPS = 1 << 24 };

typedef struct settings {
    int64_t inputs, outputs, groups;
    tl_window window;
    int64_t after[2], extra[2];
    double slope;
    tl_activation activation;
    uint32_t flags;
    uint64_t rank; /* of the window, as the user sees it */
} settings;

struct tl_conv {
    tl_layer base;
    settings is;
};

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The taps of one phase are this far apart. */
static int64_t tap_step(const settings *is, size_t axis) {
    int64_t stride = is->window.stride[axis];
    return is->flags & TL_CONV_TRANSPOSED
               ? stride / common_divisor(stride, is->window.dilation[axis])
               : 1;
}

/* The phases along an axis that have any taps. Each is known by its first. */
static int64_t phase_count(const settings *is, size_t axis) {
    return tap_step(is, axis) < is->window.size[axis] ? tap_step(is, axis) : is->window.size[axis];
}

/* The plain convolution of the phase with these first taps. The one with 0 and 0 is the largest. */
static tl_conv_shape phase_shape(tl_isa isa, const settings *is, const int64_t first[2]) {
    tl_conv_shape shape = {isa, (size_t)is->inputs, (size_t)is->outputs, (size_t)is->groups,
                           is->window};
    for (size_t axis = 0; (is->flags & TL_CONV_TRANSPOSED) && axis < 2; axis++) {
        int64_t step = tap_step(is, axis);
        shape.window.size[axis] = (is->window.size[axis] - first[axis] + step - 1) / step;
        shape.window.dilation[axis] = is->window.dilation[axis] * step / is->window.stride[axis];
        shape.window.stride[axis] = 1;
    }
    return shape;
}

typedef struct plan {
    const tl_conv_method *method;
    tl_conv_shape largest;
    size_t bias_bytes, phase_bytes;
} plan;

static plan plan_of(tl_isa isa, const settings *is) {
    plan p = {.method = &tl_conv_direct, .largest = phase_shape(isa, is, (int64_t[]){0, 0})};
    if (is->groups > 1 && is->groups == is->inputs && is->groups == is->outputs) {
        p.method = &tl_conv_depthwise;
    } else if (!(is->flags & (TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD)) &&
               tl_winograd_suits(&p.largest)) {
        p.method = &tl_conv_winograd;
    }
    p.bias_bytes = tl_size_aligned((size_t)is->outputs * sizeof(float));
    p.phase_bytes = p.method->weight_bytes(&p.largest);
    return p;
}

static float *phase_weights(const tl_layer *layer, const settings *is, const plan *p,
                            const int64_t first[2]) {
    size_t phase = (size_t)(first[0] * phase_count(is, 1) + first[1]);
    return (float *)(layer->weights + p->bias_bytes + phase * p->phase_bytes);
}

static tl_status check_window(tl_context *ctx, const settings *is) {
    const tl_window *window = &is->window;
    int64_t unused[2];
    TL_TRY(tl_read_pair(ctx, "the window", window->size, 2, 1, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "stride", window->stride, 2, 1, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "dilation", window->dilation, 2, 1, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "padding_before", window->before, 2, 0, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "padding_after", is->after, 2, 0, NULL, unused));
    TL_TRY(tl_read_pair(ctx, "output_padding", is->extra, 2, 0, NULL, unused));
    TL_REQUIRE(ctx, window->size[0] * window->size[1] <= MOST_TAPS, TL_ERR_LIMIT,
               "the window is past the limit of %d taps", MOST_TAPS);
    TL_REQUIRE(ctx,
               is->rank == 2 || (is->rank == 1 && window->size[0] == 1 &&
                                 window->before[0] + is->after[0] + is->extra[0] == 0),
               TL_ERR_ARGUMENT, "a window has 1 or 2 axes");
    for (size_t axis = 0; axis < 2; axis++) {
        TL_REQUIRE(ctx, is->extra[axis] == 0 || (is->flags & TL_CONV_TRANSPOSED), TL_ERR_ARGUMENT,
                   "output_padding is for a transposed convolution");
        TL_REQUIRE(
            ctx, is->extra[axis] < window->stride[axis] || is->extra[axis] < window->dilation[axis],
            TL_ERR_ARGUMENT, "output_padding must be less than the stride or the dilation");
    }
    return TL_OK;
}

static tl_status measure(tl_context *ctx, const void *unchecked, size_t *bytes) {
    const settings *is = unchecked;
    TL_TRY(tl_check_flags(ctx, is->flags, TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD));
    TL_TRY(tl_check_activation(ctx, is->activation));
    TL_TRY(check_window(ctx, is));
    TL_REQUIRE(ctx, is->inputs <= TL_MAX_LAYER_SIZE && is->outputs <= TL_MAX_LAYER_SIZE,
               TL_ERR_LIMIT, "the channels are past the limit of %d", TL_MAX_LAYER_SIZE);
    TL_REQUIRE(ctx,
               is->inputs > 0 && is->outputs > 0 && is->groups > 0 &&
                   is->inputs % is->groups == 0 && is->outputs % is->groups == 0,
               TL_ERR_SHAPE,
               "%" PRId64 " inputs and %" PRId64 " outputs do not make %" PRId64 " equal groups",
               is->inputs, is->outputs, is->groups);
    plan p = plan_of(ctx->isa, is);
    *bytes = tl_size_sum(
        p.bias_bytes,
        tl_size_product(p.phase_bytes, (size_t)(phase_count(is, 0) * phase_count(is, 1))));
    return TL_OK;
}

static const tl_layer_kind kind = {"convolution", sizeof(tl_conv), sizeof(settings), measure};

static tl_status read_settings(tl_context *ctx, const tl_tensor *weight,
                               const tl_conv_options *options, settings *is) {
    static const int64_t ones[] = {1, 1};
    TL_TRY(tl_check_input(ctx, "weight", weight, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "weight", weight, 3, 4));
    TL_REQUIRE(ctx, tl_count(weight) != 0, TL_ERR_SHAPE, "weight is empty: %s",
               tl_shape_of(weight).text);
    size_t rank = weight->rank - 2;
    *is = (settings){.groups = options->groups != 0 ? options->groups : 1,
                     .slope = tl_slope_or_default(options->negative_slope),
                     .activation = options->activation,
                     .flags = options->flags,
                     .rank = rank};
    TL_REQUIRE(ctx, is->groups > 0, TL_ERR_ARGUMENT, "groups is negative");
    TL_REQUIRE(ctx, weight->shape[0] % is->groups == 0, TL_ERR_SHAPE,
               "weight has shape %s, whose first axis does not split into %" PRId64 " groups",
               tl_shape_of(weight).text, is->groups);
    bool transposed = is->flags & TL_CONV_TRANSPOSED;
    is->inputs = transposed ? weight->shape[0] : weight->shape[1] * is->groups;
    is->outputs = transposed ? weight->shape[1] * is->groups : weight->shape[0];
    TL_TRY(tl_read_pair(ctx, "the window", weight->shape + 2, rank, 1, NULL, is->window.size));
    TL_TRY(tl_read_pair(ctx, "stride", options->stride, rank, 1, ones, is->window.stride));
    TL_TRY(tl_read_pair(ctx, "dilation", options->dilation, rank, 1, ones, is->window.dilation));
    TL_TRY(tl_read_pair(ctx, "padding_before", options->padding_before, rank, 0, NULL,
                        is->window.before));
    TL_TRY(tl_read_pair(ctx, "padding_after", options->padding_after, rank, 0, NULL, is->after));
    return tl_read_pair(ctx, "output_padding", options->output_padding, rank, 0, NULL, is->extra);
}

/* A row-major f32 copy of the weight as `[outputs, inputs / groups, height, width]`. */
static tl_status copy_weight(tl_context *ctx, const settings *is, const tl_tensor *weight,
                             tl_tensor **copy) {
    tl_tensor image = tl_as_image(weight, is->rank);
    int64_t grouped[] = {is->groups, image.shape[0] / is->groups, image.shape[1], image.shape[2],
                         image.shape[3]};
    tl_reshaped(&image, grouped, 5, &image);
    if (is->flags & TL_CONV_TRANSPOSED) {
        image = tl_transposed(&image, 1, 2);
    }
    TL_TRY(tl_temporary(ctx, TL_F32,
                        (int64_t[]){is->outputs, is->inputs / is->groups, grouped[3], grouped[4]},
                        4, copy));
    tl_tensor target = tl_over((*copy)->data, TL_F32, image.shape, 5);
    tl_copy_elements(ctx, &image, &target);
    return TL_OK;
}

static double value_at(const tl_tensor *vector, int64_t index, double fallback) {
    return vector != NULL ? ((const double *)vector->data)[index] : fallback;
}

/* Writes the bias, and scales the weights, so that the convolution does the batch norm too. */
static tl_status fold_norm(tl_context *ctx, tl_conv_options own, const tl_tensor *bias,
                           tl_tensor *weight, float *folded_bias) {
    int64_t outputs = weight->shape[0];
    bool has_norm = own.norm_mean != NULL && own.norm_variance != NULL;
    TL_REQUIRE(ctx,
               has_norm ||
                   (!own.norm_mean && !own.norm_variance && !own.norm_weight && !own.norm_bias),
               TL_ERR_ARGUMENT, "a batch norm needs both norm_mean and norm_variance");
    TL_REQUIRE(ctx, own.norm_eps >= 0, TL_ERR_ARGUMENT, "norm_eps must be positive");
    TL_TRY(tl_take_vector(ctx, "bias", &bias, outputs, TL_F64));
    TL_TRY(tl_take_vector(ctx, "norm_mean", &own.norm_mean, outputs, TL_F64));
    TL_TRY(tl_take_vector(ctx, "norm_variance", &own.norm_variance, outputs, TL_F64));
    TL_TRY(tl_take_vector(ctx, "norm_weight", &own.norm_weight, outputs, TL_F64));
    TL_TRY(tl_take_vector(ctx, "norm_bias", &own.norm_bias, outputs, TL_F64));
    double eps = !has_norm ? 0 : own.norm_eps != 0 ? own.norm_eps : 1e-5;
    for (int64_t i = 0; i < outputs; i++) {
        double scale =
            value_at(own.norm_weight, i, 1) / sqrt(value_at(own.norm_variance, i, 1) + eps);
        folded_bias[i] = (float)((value_at(bias, i, 0) - value_at(own.norm_mean, i, 0)) * scale +
                                 value_at(own.norm_bias, i, 0));
        float *row = (float *)weight->data + i * weight->strides[0];
        for (int64_t j = 0; has_norm && j < weight->strides[0]; j++) {
            row[j] = (float)(row[j] * scale);
        }
    }
    return TL_OK;
}

static tl_status pack_phase(tl_context *ctx, const tl_layer *layer, const settings *is,
                            const plan *p, tl_tensor taps, const int64_t first[2]) {
    tl_conv_shape shape = phase_shape(ctx->isa, is, first);
    for (size_t axis = 0; (is->flags & TL_CONV_TRANSPOSED) && axis < 2; axis++) {
        int64_t count = shape.window.size[axis];
        int64_t step = tap_step(is, axis);
        taps = tl_sliced(&taps, TL_H + axis, first[axis] + (count - 1) * step, count, -step);
    }
    return p->method->pack(ctx, &shape, &taps, phase_weights(layer, is, p, first));
}

static tl_status create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                        const tl_conv_options *options, tl_conv **out) {
    tl_conv_options own;
    settings is;
    tl_layer *layer;
    tl_tensor *copy;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &own, norm_eps));
    TL_TRY(read_settings(ctx, weight, &own, &is));
    TL_TRY(tl_layer_new(ctx, &kind, &is, out, &layer));
    TL_TRY(copy_weight(ctx, &is, weight, &copy));
    TL_TRY(fold_norm(ctx, own, bias, copy, (float *)layer->weights));
    plan p = plan_of(ctx->isa, &is);
    for (int64_t row = 0; row < phase_count(&is, 0); row++) {
        for (int64_t column = 0; column < phase_count(&is, 1); column++) {
            TL_TRY(pack_phase(ctx, layer, &is, &p, *copy, (int64_t[]){row, column}));
        }
    }
    return TL_OK;
}

static tl_status output_sizes(tl_context *ctx, const settings *is, const tl_tensor *x,
                              int64_t sizes[3]) {
    const tl_window *window = &is->window;
    TL_TRY(tl_check_rank(ctx, "x", x, is->rank + 1, is->rank + 2));
    tl_tensor image = tl_as_image(x, is->rank);
    TL_REQUIRE(ctx, image.shape[TL_C] == is->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRId64 " channels", tl_shape_of(x).text,
               is->inputs);
    sizes[0] = is->outputs;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t length = image.shape[TL_H + axis];
        int64_t spare = window->before[axis] + is->after[axis] - tl_window_reach(window, axis);
        if (is->flags & TL_CONV_TRANSPOSED) {
            size_t spread = tl_size_product((size_t)length, (size_t)window->stride[axis]);
            sizes[1 + axis] = (int64_t)tl_min_size(spread, (size_t)1 << 60) - window->stride[axis] -
                              spare + is->extra[axis];
        } else {
            sizes[1 + axis] = length + spare < 0 ? 0 : (length + spare) / window->stride[axis] + 1;
        }
        TL_REQUIRE(ctx, length > 0 && sizes[1 + axis] > 0, TL_ERR_SHAPE,
                   "x has shape %s, too small for the window %s and its padding",
                   tl_shape_of(x).text, tl_shape_text(window->size + 2 - is->rank, is->rank).text);
    }
    return TL_OK;
}

/* The outputs of one phase, from this one on. */
static tl_tensor phase_of(const settings *is, const tl_tensor *y, const int64_t start[2]) {
    tl_tensor phase = *y;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t stride = is->window.stride[axis];
        phase = tl_sliced(&phase, TL_H + axis, start[axis],
                          (y->shape[TL_H + axis] - start[axis] + stride - 1) / stride, stride);
    }
    return phase;
}

static void run_phase(tl_context *ctx, const tl_conv *layer, const plan *p,
                      const tl_conv_stage *stage, tl_conv_pass pass, const tl_tensor *residual,
                      const int64_t start[2]) {
    const settings *is = &layer->is;
    const tl_window *window = &is->window;
    /* Output `o` takes input `i` at tap `t` where o + before = i * stride + t * dilation. */
    int64_t first[2] = {0};
    int64_t input[2] = {0};
    bool has_taps = true;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t spread = start[axis] + window->before[axis];
        for (; first[axis] < phase_count(is, axis) && spread % window->stride[axis] != 0;
             first[axis]++) {
            spread -= window->dilation[axis];
        }
        has_taps = has_taps && first[axis] < phase_count(is, axis);
        input[axis] = spread / window->stride[axis];
    }
    if (has_taps) {
        pass.shape = phase_shape(layer->base.isa, is, first);
        pass.weights = phase_weights(&layer->base, is, p, first);
    }
    for (size_t axis = 0; axis < 2; axis++) {
        pass.shape.window.size[axis] *= has_taps;
        pass.shape.window.before[axis] =
            tl_window_reach(&pass.shape.window, axis) - 1 - input[axis];
    }
    tl_tensor added = residual != NULL ? phase_of(is, residual, start) : pass.y;
    pass.y = phase_of(is, &pass.y, start);
    tl_conv_stage_run(ctx, stage, &pass, residual != NULL ? &added : NULL);
}

static tl_status convolve(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *y, const tl_tensor *residual) {
    const settings *is = &layer->is;
    plan p = plan_of(layer->base.isa, is);
    tl_conv_pass pass = {.shape = p.largest,
                         .weights = phase_weights(&layer->base, is, &p, (int64_t[]){0, 0}),
                         .x = *x,
                         .y = *y,
                         .epilogue =
                             tl_epilogue_for(layer->base.isa, TL_F32, is->activation, is->slope)};
    pass.epilogue.bias = layer->base.weights;
    ctx->flops = 2.0 * (double)(is->window.size[0] * is->window.size[1]) / (double)is->groups *
                 (is->flags & TL_CONV_TRANSPOSED ? (double)tl_count(x) * (double)is->outputs
                                                 : (double)tl_count(y) * (double)is->inputs);
    tl_conv_stage stage;
    if (!(is->flags & TL_CONV_TRANSPOSED)) {
        TL_TRY(tl_conv_stage_open(ctx, p.method, &p.largest, x, y, residual, false, &stage));
        tl_conv_stage_run(ctx, &stage, &pass, residual);
        return TL_OK;
    }
    tl_tensor largest = phase_of(is, y, (int64_t[]){0, 0});
    TL_TRY(tl_conv_stage_open(ctx, p.method, &p.largest, x, &largest, residual, true, &stage));
    for (int64_t row = 0; row < is->window.stride[0] && row < y->shape[TL_H]; row++) {
        for (int64_t column = 0; column < is->window.stride[1] && column < y->shape[TL_W];
             column++) {
            run_phase(ctx, layer, &p, &stage, pass, residual, (int64_t[]){row, column});
        }
    }
    return TL_OK;
}

static tl_status forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                         const tl_tensor *residual, tl_tensor **result) {
    TL_REQUIRE_POINTER(ctx, layer);
    size_t rank = layer->is.rank;
    int64_t sizes[3];
    tl_tensor *y;
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32)));
    if (residual != NULL) {
        TL_TRY(tl_check_matching(ctx, "residual", residual, x));
    }
    TL_TRY(output_sizes(ctx, &layer->is, x, sizes));
    TL_TRY(tl_image_result(ctx, x, rank, sizes, (tl_result_spec){0}, result, &y));
    tl_tensor added;
    if (residual != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "residual", residual, y->shape, y->rank));
        added = tl_broadcast_to(residual, y->shape, y->rank);
        added = tl_as_image(&added, rank);
    }
    tl_tensor input = tl_as_image(x, rank);
    tl_tensor output = tl_as_image(y, rank);
    return tl_count(y) == 0
               ? TL_OK
               : convolve(ctx, layer, &input, &output, residual != NULL ? &added : NULL);
}

tl_status tl_conv_create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                         const tl_conv_options *options, tl_conv **out) {
    return TL_CALL_OUT(ctx, "conv_create", out, create(ctx, weight, bias, options, out));
}

tl_status tl_conv_forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *residual, tl_tensor **result) {
    return TL_CALL(ctx, "conv_forward", forward(ctx, layer, x, residual, result));
}

tl_status tl_conv_packed(tl_context *ctx, const tl_conv *layer, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "conv_packed", out, tl_layer_packed(ctx, (const tl_layer *)layer, out));
}

tl_status tl_conv_from_packed(tl_context *ctx, const tl_tensor *packed, tl_conv **out) {
    return TL_CALL_OUT(ctx, "conv_from_packed", out,
                       tl_layer_from_packed(ctx, &kind, packed, out, NULL));
}

void tl_conv_destroy(tl_conv *layer) {
    tl_layer_destroy((tl_layer *)layer);
}
