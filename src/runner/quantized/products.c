/* The quantised matrix products and convolutions. */
#include "runner/quantized/products.h"

#include "ops/math/elementwise.h"
#include "runner/layers/attention.h"
#include "runner/layers/sliding.h"
#include "runner/quantized/affine.h"
#include "tensor/copy.h"

#include <math.h>

/* An operator's `code` is one of these, and says which operand each of its inputs is. */
enum { IN_ORDER, INTEGER, TO_FLOAT, DYNAMIC, GEMM, ATTENTION };
enum { UNRELATED = TL_Q_OPERANDS }; /* an input that is not the product's */

static const uint8_t forms[][TL_Q_OPERANDS] = {
    [INTEGER] = {TL_Q_X, TL_Q_W, TL_Q_X_ZERO_POINT, TL_Q_W_ZERO_POINT},
    [TO_FLOAT] = {TL_Q_X, TL_Q_W, TL_Q_X_SCALE, TL_Q_W_SCALE, TL_Q_X_ZERO_POINT, TL_Q_W_ZERO_POINT,
                  TL_Q_BIAS},
    [DYNAMIC] = {TL_Q_X, TL_Q_W, TL_Q_W_SCALE, TL_Q_W_ZERO_POINT, TL_Q_BIAS},
    [GEMM] = {TL_Q_X, TL_Q_X_SCALE, TL_Q_X_ZERO_POINT, TL_Q_W, TL_Q_W_SCALE, TL_Q_W_ZERO_POINT,
              TL_Q_BIAS, TL_Q_Y_SCALE, TL_Q_Y_ZERO_POINT},
    [ATTENTION] = {TL_Q_X, TL_Q_W, TL_Q_BIAS, TL_Q_X_SCALE, TL_Q_W_SCALE, UNRELATED,
                   TL_Q_X_ZERO_POINT, TL_Q_W_ZERO_POINT, UNRELATED},
};

size_t tl_q_place(const tl_operator *op, tl_q_operand operand) {
    for (size_t place = 0; place < op->most_inputs; place++) {
        if ((op->code == IN_ORDER ? place : forms[op->code][place]) == operand) {
            return place;
        }
    }
    return SIZE_MAX;
}

typedef struct product {
    const tl_tensor *in[TL_Q_OPERANDS];
    const tl_attribute *attributes;
    size_t attribute_count;
    const tl_int8_layer *layer; /* NULL until the weights are packed */
    tl_int8_call call;
} product;

static bool has_flag(const tl_attribute *attributes, size_t count, const char *name) {
    const tl_attribute *found = tl_find_attribute(attributes, count, name);
    return found != NULL && found->integer != 0;
}

static tl_status check_convolution_rank(tl_context *ctx, size_t spatial) {
    TL_REQUIRE(ctx, spatial <= 3, TL_ERR_UNSUPPORTED, "a quantised convolution of %zu axes",
               spatial);
    return TL_OK;
}

/* A 3-D convolution is a 2-D one whose channels are each channel's planes under the window. */
static tl_status describe_filters(tl_context *ctx, const tl_tensor *w,
                                  const tl_attribute *attributes, size_t attribute_count,
                                  tl_int8_weights *weights, tl_tensor *values) {
    tl_sliding window;
    TL_TRY(tl_read_sliding(ctx, attributes, attribute_count, tl_kernel_of(w), false, &window));
    TL_TRY(check_convolution_rank(ctx, window.rank));
    weights->groups = window.groups;
    weights->is_dilated = window.axes[window.rank - 1].dilation > 1;
    if (window.rank < 3) {
        *values = tl_as_image(w, window.rank);
        return TL_OK;
    }
    TL_TRY(tl_convert_if_needed(ctx, &w, w->dtype, TL_LAYOUT_ROW_MAJOR));
    const int64_t shape[] = {w->shape[0], w->shape[1] * w->shape[2], w->shape[3], w->shape[4]};
    *values = tl_over(w->data, w->dtype, shape, 4);
    return TL_OK;
}

tl_status tl_q_pack(tl_context *ctx, tl_q_kind kind, const tl_tensor *const *operands,
                    const tl_attribute *attributes, size_t attribute_count, tl_int8_layer **out) {
    tl_tensor values = *operands[TL_Q_W], bias;
    tl_int8_weights weights = {&values, operands[TL_Q_W_ZERO_POINT], operands[TL_Q_W_SCALE],
                               operands[TL_Q_BIAS], .groups = 1};
    if (kind == TL_Q_CONV) {
        TL_TRY(describe_filters(ctx, operands[TL_Q_W], attributes, attribute_count, &weights,
                                &values));
        if (weights.bias != NULL &&
            tl_reshaped(weights.bias, TL_SHAPE(tl_count(weights.bias)), &bias)) {
            weights.bias = &bias;
        }
    } else {
        if (has_flag(attributes, attribute_count, "transB")) {
            values = tl_transposed(&values, 0, 1);
        }
        values = tl_int8_matrix_as_filters(&values);
    }
    return tl_int8_create(ctx, &weights, out);
}

static void destroy_layer(tl_context *ctx, tl_status status, void *layer, void *unused) {
    (void)ctx, (void)status, (void)unused;
    tl_layer_destroy(layer);
}

/* A layer that it packs lasts until the current frame closes. */
static tl_status pack_if_plain(tl_context *ctx, tl_q_kind kind, product *job) {
    if (job->layer != NULL) {
        return TL_OK;
    }
    tl_int8_layer *layer = NULL;
    TL_TRY(TL_NESTED(ctx, "pack",
                     tl_q_pack(ctx, kind, job->in, job->attributes, job->attribute_count, &layer)));
    TL_TRY(tl_allocated(layer));
    job->layer = layer;
    return tl_defer(ctx, destroy_layer, layer, NULL);
}

/* Reads the quantisation of the input and the result. What is per row stays in `in`. */
static tl_status read_quantization(tl_context *ctx, bool is_dynamic, product *job) {
    const tl_tensor **in = job->in;
    job->call.output = tl_unquantized(is_dynamic || in[TL_Q_X_SCALE] != NULL ? TL_F32 : TL_I32);
    if (is_dynamic) {
        TL_TRY(tl_quantize_temporary(ctx, in[TL_Q_X], &job->call.input, &in[TL_Q_X]));
    } else {
        const tl_tensor *whole[TL_Q_X_ZERO_POINT + 1] = {NULL};
        for (size_t i = TL_Q_X_SCALE; i <= TL_Q_X_ZERO_POINT; i++) {
            if (in[i] != NULL && tl_count(in[i]) == 1) {
                whole[i] = in[i];
                in[i] = NULL;
            }
        }
        TL_TRY(tl_read_affine(ctx, whole[TL_Q_X_SCALE], whole[TL_Q_X_ZERO_POINT], in[TL_Q_X]->dtype,
                              &job->call.input));
    }
    return in[TL_Q_Y_SCALE] == NULL
               ? TL_OK
               : tl_read_affine(ctx, in[TL_Q_Y_SCALE], in[TL_Q_Y_ZERO_POINT], 0, &job->call.output);
}

static bool broadcasts_to(const tl_tensor *x, const int64_t *shape, size_t rank) {
    bool fits = x->rank <= rank;
    for (size_t i = 1; fits && i <= x->rank; i++) {
        fits = x->shape[x->rank - i] == 1 || x->shape[x->rank - i] == shape[rank - i];
    }
    return fits;
}

/* The call up to its residual. */
static tl_int8_call without_ending(tl_int8_call call) {
    call.residual = NULL;
    call.low = -INFINITY;
    call.high = INFINITY;
    call.activation = TL_ACTIVATION_NONE;
    return call;
}

/* The rest of it, for a residual that the layer cannot take. */
static tl_status end_apart(tl_context *ctx, const tl_int8_call *call, const tl_tensor *y,
                           tl_tensor **result) {
    const tl_tensor low = tl_over(&call->low, TL_F32, NULL, 0);
    const tl_tensor high = tl_over(&call->high, TL_F32, NULL, 0);
    TL_TRY(tl_op_binary(ctx, TL_BINARY_ADD, y, call->residual, result));
    TL_TRY(tl_op_binary(ctx, TL_BINARY_MAX, *result, &low, result));
    TL_TRY(tl_op_binary(ctx, TL_BINARY_MIN, *result, &high, result));
    const tl_epilogue epilogue = tl_epilogue_for(ctx->isa, TL_F32, call->activation, call->slope);
    const size_t count = (size_t)tl_count(*result);
    tl_activate(&epilogue, 1, count, (*result)->data, (int64_t)count, sizeof(float));
    return TL_OK;
}

/* Matrix products. */

/* A parameter for each row of `x`, which is a vector or has a last axis of 1, as a dense array. */
static tl_status read_rows(tl_context *ctx, const char *name, const tl_tensor *parameter,
                           const tl_tensor *x, tl_dtypes allowed, tl_dtype dtype,
                           const void **rows) {
    if (parameter == NULL) {
        return TL_OK;
    }
    tl_tensor like = *x;
    like.shape[x->rank - 1] = 1;
    tl_tensor column = parameter->rank == 1 ? tl_unsqueezed(parameter, 1) : *parameter;
    TL_TRY(tl_check_dtype(ctx, name, parameter->dtype, allowed));
    TL_TRY(tl_check_broadcasts_to(ctx, name, &column, like.shape, like.rank));
    column = tl_broadcast_to(&column, like.shape, like.rank);
    const tl_tensor *dense = &column;
    TL_TRY(tl_convert_if_needed(ctx, &dense, dtype, TL_LAYOUT_ROW_MAJOR));
    *rows = dense->data;
    return TL_OK;
}

static tl_status multiply_by_matrix(tl_context *ctx, product job, tl_tensor **result) {
    const tl_tensor *x = job.in[TL_Q_X];
    const void *scales = NULL, *zero_points = NULL;
    TL_TRY(pack_if_plain(ctx, TL_Q_MATMUL, &job));
    TL_TRY(
        read_rows(ctx, "the input's scale", job.in[TL_Q_X_SCALE], x, TL_FLOATS, TL_F32, &scales));
    TL_TRY(read_rows(ctx, "the input's zero point", job.in[TL_Q_X_ZERO_POINT], x, TL_ONLY(x->dtype),
                     TL_I32, &zero_points));
    job.call.row_scales = scales;
    job.call.row_zero_points = zero_points;
    tl_tensor like = *x, *y = NULL;
    like.shape[x->rank - 1] = job.layer->settings.outputs;
    if (job.call.residual == NULL || broadcasts_to(job.call.residual, like.shape, like.rank)) {
        return tl_int8_multiply(ctx, job.layer, x, &job.call, result);
    }
    const tl_int8_call start = without_ending(job.call);
    TL_TRY(TL_NESTED(ctx, "multiply", tl_int8_multiply(ctx, job.layer, x, &start, &y)));
    TL_TRY(tl_destroy_later(ctx, y));
    return end_apart(ctx, &job.call, y, result);
}

/* Matrix `index` of `x`, whose batch axes broadcast to those of `y`. */
static tl_tensor matrix_at(const tl_tensor *x, const tl_tensor *y, int64_t index) {
    tl_tensor matrix = *x;
    for (size_t axis = y->rank - 2; matrix.rank > 2; index /= y->shape[axis]) {
        axis--;
        const size_t own = matrix.rank - 3;
        matrix = tl_selected(&matrix, own, matrix.shape[own] == 1 ? 0 : index % y->shape[axis]);
    }
    return matrix;
}

/* Any ranks, as in MatMul. */
static __attribute__((noinline)) tl_status multiply_batches(tl_context *ctx, product job,
                                                            tl_tensor **result) {
    const tl_tensor *a = job.in[TL_Q_X], *b = job.in[TL_Q_W];
    TL_TRY(tl_check_rank(ctx, "B", b, 1, TL_MAX_RANK));
    const tl_tensor left = a->rank == 1 ? tl_unsqueezed(a, 0) : *a;
    const tl_tensor right = b->rank == 1 ? tl_unsqueezed(b, 1) : *b;
    TL_REQUIRE(ctx, left.shape[left.rank - 1] == right.shape[right.rank - 2], TL_ERR_SHAPE,
               "cannot multiply %s by %s", tl_shape_of(a).text, tl_shape_of(b).text);
    TL_REQUIRE(ctx, job.call.residual == NULL, TL_ERR_SHAPE, "a residual needs one matrix as W");
    job.in[TL_Q_X] = &left;
    job.in[TL_Q_W] = &right;
    tl_tensor like = left, *y;
    like.rank -= 2;
    TL_TRY(tl_broadcast_shapes(ctx, like.shape, &like.rank, right.shape, right.rank - 2));
    for (size_t i = 0; i < TL_Q_OPERANDS; i++) {
        if (job.in[i] != NULL && job.in[i]->rank > 2) {
            tl_tensor batch = *job.in[i];
            batch.rank -= 2;
            TL_TRY(tl_check_broadcasts_to(ctx, "a batch", &batch, like.shape, like.rank));
        }
    }
    const int64_t count = tl_count(&like);
    like.shape[like.rank++] = left.shape[left.rank - 2];
    like.shape[like.rank++] = right.shape[right.rank - 1];
    TL_TRY(tl_temporary(ctx, job.call.output.dtype, like.shape, like.rank, &y));
    for (int64_t index = 0; index < count && tl_count(y) != 0; index++) {
        product part = job;
        tl_tensor views[TL_Q_OPERANDS], to = matrix_at(y, y, index);
        for (size_t i = 0; i < TL_Q_OPERANDS; i++) {
            if (job.in[i] != NULL) {
                views[i] = matrix_at(job.in[i], y, index);
                part.in[i] = &views[i];
            }
        }
        TL_TRY(TL_NESTED(ctx, "multiply", multiply_by_matrix(ctx, part, &(tl_tensor *){&to})));
    }
    like = a->rank == 1 ? tl_selected(y, y->rank - 2, 0) : *y;
    like = b->rank == 1 ? tl_selected(&like, like.rank - 1, 0) : like;
    return tl_tensor_handle(ctx, &like, result);
}

static tl_status multiply(tl_context *ctx, product job, tl_tensor **result) {
    TL_TRY(tl_check_rank(ctx, "A", job.in[TL_Q_X], 1, TL_MAX_RANK));
    tl_tensor transposed;
    if (has_flag(job.attributes, job.attribute_count, "transA")) {
        TL_TRY(tl_check_rank(ctx, "A", job.in[TL_Q_X], 2, 2));
        transposed = tl_transposed(job.in[TL_Q_X], 0, 1);
        job.in[TL_Q_X] = &transposed;
    }
    return job.layer != NULL || job.in[TL_Q_W]->rank == 2 ? multiply_by_matrix(ctx, job, result)
                                                          : multiply_batches(ctx, job, result);
}

/* Convolutions. */

/* From `[N, C, D, H, W]` to `[N * depth of the result, C * depth of the window, H, W]`. */
static tl_status unfold_depth(tl_context *ctx, const tl_tensor *x, const tl_slide *axis,
                              int32_t zero_point, tl_tensor *images) {
    const int64_t shape[] = {x->shape[0], axis->output, x->shape[1],
                             axis->size,  x->shape[3],  x->shape[4]};
    tl_tensor *planes;
    TL_TRY(tl_temporary(ctx, x->dtype, shape, 6, &planes));
    tl_fill_elements(ctx, zero_point, planes);
    for (int64_t i = 0; tl_count(planes) != 0 && i < axis->output * axis->size; i++) {
        const int64_t output = i / axis->size, tap = i % axis->size;
        const int64_t depth = output * axis->stride - axis->before + tap * axis->dilation;
        if (depth >= 0 && depth < x->shape[2]) {
            const tl_tensor from = tl_selected(x, 2, depth), taps = tl_selected(planes, 3, tap);
            const tl_tensor to = tl_selected(&taps, 1, output);
            tl_copy_elements(ctx, &from, &to);
        }
    }
    *images = tl_over(planes->data, x->dtype,
                      (int64_t[]){shape[0] * shape[1], shape[2] * shape[3], shape[4], shape[5]}, 4);
    return TL_OK;
}

/* The result of the 2-D convolution that stands for one of this window, in its shape. */
static tl_tensor in_rank(const tl_tensor *y, const tl_sliding *window, int64_t batch) {
    if (window->rank < 3) {
        return window->rank == 1 ? tl_selected(y, TL_H, 0) : *y;
    }
    tl_tensor volume = tl_unsqueezed(y, 2);
    volume.shape[0] = batch;
    volume.shape[2] = window->axes[0].output;
    volume.strides[2] = y->strides[TL_N];
    volume.strides[0] = y->strides[TL_N] * volume.shape[2];
    return volume;
}

static tl_status convolve(tl_context *ctx, product job, tl_tensor **result) {
    TL_REQUIRE(ctx, job.in[TL_Q_X_SCALE] == NULL && job.in[TL_Q_X_ZERO_POINT] == NULL, TL_ERR_SHAPE,
               "the input's scale and zero point must each have one element");
    const tl_tensor *x = job.in[TL_Q_X];
    const tl_ints kernel = job.layer == NULL ? tl_kernel_of(job.in[TL_Q_W]) : (tl_ints){0};
    tl_sliding sliding;
    TL_TRY(tl_read_sliding(ctx, job.attributes, job.attribute_count, kernel, false, &sliding));
    TL_TRY(check_convolution_rank(ctx, sliding.rank));
    TL_TRY(tl_fit_sliding(ctx, &sliding, x->shape, x->rank));
    TL_TRY(pack_if_plain(ctx, TL_Q_CONV, &job));
    int64_t shape[TL_MAX_RANK], sizes[2];
    tl_sliding_shape(&sliding, x->shape[0], job.layer->settings.outputs, shape);
    const tl_window window = tl_last_axes(&sliding, sizes);

    tl_tensor images = tl_as_image(x, sliding.rank), residual, *y = NULL;
    if (sliding.rank == 3) {
        TL_TRY(unfold_depth(ctx, x, &sliding.axes[0], job.call.input.zero_point, &images));
    }
    tl_int8_call call = job.call;
    if (call.residual != NULL && sliding.rank < 3 && broadcasts_to(call.residual, shape, x->rank)) {
        residual = tl_broadcast_to(call.residual, shape, x->rank);
        residual = tl_as_image(&residual, sliding.rank);
        call.residual = &residual;
    } else if (call.residual != NULL) {
        call = without_ending(call);
    }
    TL_TRY(TL_NESTED(ctx, "convolve",
                     tl_int8_convolve(ctx, job.layer, &images, &window, sizes, &call, &y)));
    TL_TRY(tl_destroy_later(ctx, y));
    const tl_tensor view = in_rank(y, &sliding, x->shape[0]);
    return call.residual == NULL && job.call.residual != NULL
               ? end_apart(ctx, &job.call, &view, result)
               : tl_tensor_handle(ctx, &view, result);
}

/* The operators. */

static tl_status read_step(tl_context *ctx, const tl_step *step, product *job) {
    *job = (product){.attributes = step->node->attributes,
                     .attribute_count = step->node->attribute_count};
    for (size_t i = 0; i < tl_in_count(step); i++) {
        const size_t operand = tl_code(step) == IN_ORDER ? i : forms[tl_code(step)][i];
        if (operand != UNRELATED) {
            job->in[operand] = tl_in(step, i);
        }
    }
    TL_REQUIRE(ctx, job->in[TL_Q_W] != NULL, TL_ERR_ARGUMENT, "the weight is left out");
    job->layer = step->node->op->open != NULL ? *(tl_int8_layer *const *)tl_state(step) : NULL;
    TL_TRY(read_quantization(ctx, tl_code(step) == DYNAMIC, job));
    tl_int8_call *call = &job->call;
    call->input.scale *= tl_attr_float(step, "alpha", 1);
    call->residual = job->in[TL_Q_RESIDUAL];
    call->low = tl_attr_float(step, "low", -INFINITY);
    call->high = tl_attr_float(step, "high", INFINITY);
    call->slope = tl_attr_float(step, "slope", 0);
    const int64_t activation = tl_attr_int(step, "activation", TL_ACTIVATION_NONE);
    TL_TRY(tl_check_activation(ctx, (uint64_t)activation));
    call->activation = (tl_activation)activation;
    if (call->residual != NULL) {
        TL_TRY(tl_check_dtype(ctx, "the residual", call->residual->dtype, TL_ONLY(TL_F32)));
    }
    return call->residual != NULL || activation != TL_ACTIVATION_NONE
               ? tl_check_dtype(ctx, "the result", call->output.dtype, TL_ONLY(TL_F32))
               : TL_OK;
}

/* A floating result has the dtype of the input's scale. */
static tl_status matmul(tl_context *ctx, tl_step *step) {
    product job;
    TL_TRY(read_step(ctx, step, &job));
    const tl_tensor *scale = tl_in(step, tl_q_place(step->node->op, TL_Q_X_SCALE));
    if (job.call.output.dtype != TL_F32 || scale == NULL || scale->dtype == TL_F32) {
        return multiply(ctx, job, tl_out(step, 0));
    }
    tl_tensor **wide = tl_temp(step);
    TL_TRY(TL_NESTED(ctx, "multiply", multiply(ctx, job, wide)));
    return tl_duplicate(ctx, *wide, scale->dtype, TL_LAYOUT_ANY, tl_out(step, 0));
}

static tl_status conv(tl_context *ctx, tl_step *step) {
    product job;
    TL_TRY(read_step(ctx, step, &job));
    return convolve(ctx, job, tl_out(step, 0));
}

static tl_status project(tl_context *ctx, tl_step *step, tl_tensor **qkv) {
    product job;
    TL_TRY(read_step(ctx, step, &job));
    return multiply(ctx, job, qkv);
}

static tl_status attention(tl_context *ctx, tl_step *step) {
    tl_tensor **qkv = tl_temp(step);
    TL_TRY(tl_check_dtype(ctx, "bias", tl_in(step, 2)->dtype, TL_ONLY(TL_F32)));
    TL_TRY(TL_CALL(ctx, "project", project(ctx, step, qkv)));
    return tl_attend_projected(ctx, step, *qkv, tl_in(step, TL_Q_ATTENTION_MASK),
                               tl_in(step, TL_Q_ATTENTION_PAST), NULL);
}

static tl_status check_conv(tl_context *ctx, tl_step *step) {
    const tl_tensor *w = tl_in(step, tl_q_place(step->node->op, TL_Q_W));
    return check_convolution_rank(ctx, w != NULL ? tl_kernel_of(w).count
                                                 : tl_attr_ints(step, "kernel_shape").count);
}

static tl_status open_layer(tl_context *ctx, tl_step *step, void *state) {
    return TL_CALL(ctx, "open", tl_int8_from_packed(ctx, tl_in(step, TL_Q_W), state));
}

static void close_layer(void *state) {
    tl_layer_destroy(*(void **)state);
}

tl_q_kind tl_q_kind_of(const tl_operator *op) {
    return op == NULL || op->open != NULL || op->code == DYNAMIC ? TL_Q_OTHER
           : op->run == matmul                                   ? TL_Q_MATMUL
           : op->run == conv                                     ? TL_Q_CONV
                                                                 : TL_Q_OTHER;
}

#define GEMM_ATTRIBUTES "alpha:f transA:i transB:i"
#define ENDING_ATTRIBUTES " " TL_CLIP_ATTRIBUTES " activation:i slope:f"
#define MATMUL(name, ...) TL_OPERATOR(name, matmul, __VA_ARGS__, .flags = TL_ONE_CALL)
#define CONV(name, ...) TL_OPERATOR(name, conv, __VA_ARGS__, .flags = TL_ONE_CALL)
#define INTERNAL(own) \
    1, TL_Q_OPERANDS, .domain = TL_DOMAIN_TENLANE, .attributes = own ENDING_ATTRIBUTES
#define PACKED .open = open_layer, .close = close_layer, .state_size = sizeof(tl_int8_layer *)

const tl_operator tl_quantized_product_operators[] = {
    MATMUL("MatMulInteger", 2, 4, .since = 10, .code = INTEGER),
    MATMUL("QLinearMatMul", 8, 8, .since = 10),
    CONV("ConvInteger", 2, 4, .since = 10, .code = INTEGER, .check = check_conv,
         .attributes = TL_CONV_ATTRIBUTES),
    CONV("QLinearConv", 8, 9, .since = 10, .check = check_conv, .attributes = TL_CONV_ATTRIBUTES),
    MATMUL("MatMulIntegerToFloat", 4, 7, .domain = TL_DOMAIN_MICROSOFT, .code = TO_FLOAT),
    MATMUL("DynamicQuantizeMatMul", 3, 5, .domain = TL_DOMAIN_MICROSOFT, .code = DYNAMIC),
    MATMUL("QGemm", 6, 9, .domain = TL_DOMAIN_MICROSOFT, .code = GEMM,
           .attributes = GEMM_ATTRIBUTES),
    TL_OPERATOR("QAttention", attention, 5, 9, .outputs = 2, .domain = TL_DOMAIN_MICROSOFT,
                .code = ATTENTION, .attributes = TL_PROJECTED_ATTRIBUTES,
                .check = tl_check_projected),
    MATMUL("QuantizedMatMul", INTERNAL(GEMM_ATTRIBUTES)),
    CONV("QuantizedConv", INTERNAL(TL_CONV_ATTRIBUTES)),
    MATMUL("Int8MatMul", INTERNAL(GEMM_ATTRIBUTES), PACKED),
    CONV("Int8Conv", INTERNAL(TL_CONV_ATTRIBUTES), PACKED),
    {0},
};
