/* The gradients of softmax, log-softmax, and layer, RMS and L2 norm. Those of batch and group norm
 * are in train/channel_norm_backward.c. */
#include "kernels/nn/normalize_backward.h"

#include "core/parallel.h"
#include "ops/nn/few_rows.h"
#include "ops/nn/normalize.h"
#include "tape/rule.h"
#include "tenlane/normalize.h"

enum { X, WEIGHT, BIAS };

static const tl_normalize_backward_kernels *kernels_of(const tl_context *ctx, const tl_node *node) {
    return tl_normalize_backward_kernels_for(ctx->isa, tl_input(node, X)->dtype);
}

/* Runs a job whose kernel and parameters are set, on the rows along `axis`. */
static tl_status along_axis(tl_context *ctx, tl_node *node, int32_t axis, const tl_tensor *saved,
                            tl_row_job job) {
    const tl_dtype dtype = saved->dtype;
    const tl_tensor *gradient = tl_gradient(node, 0);
    TL_TRY(tl_resolve_axes(ctx, saved->rank, &axis, 1, &job.axes));
    tl_tensor *x_gradient;
    TL_TRY(tl_result(ctx, tl_input_gradient(node, X),
                     &(tl_result_spec){dtype, saved->shape, saved->rank, .like = saved},
                     &x_gradient));
    job.element_cycles = 1.2;
    job.scratch_bytes = tl_size_product(job.scratch_bytes, (size_t)tl_count_along(saved, job.axes));
    job.operands[0] = (tl_map_operand){gradient, dtype, TL_READ};
    job.operands[1] = (tl_map_operand){x_gradient, dtype, TL_WRITE};
    job.operands[2] = (tl_map_operand){saved, dtype, TL_READ};
    return tl_for_few_rows(ctx, &job);
}

static tl_status softmax_with(tl_context *ctx, tl_node *node, const char *name,
                              tl_row_kernel *kernel) {
    const int32_t axis = *(const int32_t *)tl_attributes(node);
    TL_TRY(tl_reuse_gradient(ctx, node, 0, X));
    return TL_CALL(ctx, name,
                   along_axis(ctx, node, axis, tl_output(node, 0), (tl_row_job){.kernel = kernel}));
}

static tl_status softmax_backward(tl_context *ctx, tl_node *node) {
    return softmax_with(ctx, node, "softmax_backward", kernels_of(ctx, node)->softmax);
}

static tl_status log_softmax_backward(tl_context *ctx, tl_node *node) {
    return softmax_with(ctx, node, "log_softmax_backward", kernels_of(ctx, node)->log_softmax);
}

static tl_status l2_normalize_backward(tl_context *ctx, tl_node *node) {
    const tl_norm_attributes *attributes = tl_attributes(node);
    const tl_tensor *x = tl_input(node, X);
    const tl_row_job job = {.kernel = kernels_of(ctx, node)->l2_normalize,
                            .parameters = &attributes->eps,
                            .scratch_bytes = tl_element_size(x->dtype)};
    TL_TRY(tl_reuse_gradient(ctx, node, 0, X));
    return TL_CALL(ctx, "l2_normalize_backward",
                   along_axis(ctx, node, (int32_t)attributes->extent, x, job));
}

const tl_rule tl_softmax_rule = {.backward = softmax_backward, .saves = TL_OUTPUT(0)};
const tl_rule tl_log_softmax_rule = {.backward = log_softmax_backward, .saves = TL_OUTPUT(0)};
const tl_rule tl_l2_normalize_rule = {.backward = l2_normalize_backward, .saves = TL_INPUT(X)};

/* The weight's and the bias's gradients are summed over blocks of rows, and then over the blocks.
 * A block is an eighth of the rows, within these bounds. */
enum { MIN_BLOCK_ROWS = 4, MAX_BLOCK_ROWS = 32, FEW_BLOCKS = 8 };

/* The columns of an item, when the blocks are added up. */
enum { STRIP = 128 };

typedef struct layer_job {
    const tl_normalize_backward_kernels *kernels;
    tl_norm_rows all; /* its two sums have a row for each block */
    size_t size, block, blocks;
    tl_thread_scratch scratch;
    const char *parts; /* one of those two, while it is being added up */
    char *total;
} layer_job;

static void *advanced(void *rows, size_t bytes) {
    return rows != NULL ? (char *)rows + bytes : NULL;
}

static void run_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const layer_job *job = argument;
    const size_t row_bytes = job->all.length * job->size;
    for (size_t block = begin; block < end; block++) {
        const size_t first = block * job->block;
        tl_norm_rows rows = job->all;
        rows.count = tl_min_size(job->block, rows.count - first);
        rows.x = (const char *)rows.x + first * row_bytes;
        rows.y_gradient = (const char *)rows.y_gradient + first * row_bytes;
        rows.x_gradient = advanced(rows.x_gradient, first * row_bytes);
        rows.weight_gradient = advanced(rows.weight_gradient, block * row_bytes);
        rows.bias_gradient = advanced(rows.bias_gradient, block * row_bytes);
        rows.scratch = tl_scratch_of(job->scratch, thread);
        job->kernels->layer_norm(&rows);
    }
}

static void add_strips(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const layer_job *job = argument;
    const size_t first = begin * STRIP, length = job->all.length;
    job->kernels->add_rows(job->blocks, tl_min_size(end * STRIP, length) - first,
                           job->parts + first * job->size, length, job->total + first * job->size);
}

static void add_blocks(tl_context *ctx, layer_job *job, const void *parts, const tl_tensor *total) {
    if (total != NULL) {
        job->parts = parts;
        job->total = total->data;
        tl_parallel(ctx, tl_divide_up(job->all.length, STRIP), (double)job->blocks * STRIP / 2,
                    add_strips, job);
    }
}

/* A row-major gradient for an input, or NULL if it wants none. */
static tl_status new_gradient(tl_context *ctx, tl_node *node, size_t input, tl_tensor **gradient) {
    *gradient = NULL;
    if (!tl_wants(node, input)) {
        return TL_OK;
    }
    const tl_tensor *x = tl_input(node, input);
    return tl_result(ctx, tl_input_gradient(node, input),
                     &(tl_result_spec){.dtype = x->dtype, .shape = x->shape, .rank = x->rank},
                     gradient);
}

static tl_status new_parts(tl_context *ctx, const layer_job *job, const tl_tensor *total,
                           void **parts) {
    if (total == NULL) {
        return TL_OK;
    }
    *parts = tl_scratch(ctx, tl_size_product(job->blocks, tl_bytes(total)));
    return tl_allocated(*parts);
}

static tl_status differentiate_layer(tl_context *ctx, tl_node *node, bool centred) {
    const tl_norm_attributes *attributes = tl_attributes(node);
    const tl_tensor *x = tl_input(node, X), *weight = tl_input(node, WEIGHT);
    const tl_tensor *gradient = tl_gradient(node, 0);
    const size_t first_axis = x->rank - (size_t)attributes->extent;
    TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_convert_if_needed(ctx, &weight, x->dtype, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_convert_if_needed(ctx, &gradient, x->dtype, TL_LAYOUT_ROW_MAJOR));
    tl_tensor *x_gradient, *weight_gradient, *bias_gradient;
    TL_TRY(new_gradient(ctx, node, X, &x_gradient));
    TL_TRY(new_gradient(ctx, node, WEIGHT, &weight_gradient));
    TL_TRY(new_gradient(ctx, node, BIAS, &bias_gradient));
    layer_job job = {
        .kernels = kernels_of(ctx, node),
        .all = {.count = (size_t)tl_shape_count(x->shape, first_axis),
                .length = (size_t)tl_shape_count(x->shape + first_axis, x->rank - first_axis),
                .centred = centred,
                .eps = attributes->eps,
                .x = x->data,
                .y_gradient = gradient->data,
                .weight = weight != NULL ? weight->data : NULL,
                .x_gradient = x_gradient != NULL ? x_gradient->data : NULL},
        .size = tl_element_size(x->dtype)};
    if (job.all.length == 0) {
        return TL_OK;
    }
    job.block =
        tl_min_size(tl_max_size(job.all.count / FEW_BLOCKS, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS);
    job.blocks = tl_divide_up(job.all.count, job.block);
    TL_TRY(new_parts(ctx, &job, weight_gradient, &job.all.weight_gradient));
    TL_TRY(new_parts(ctx, &job, bias_gradient, &job.all.bias_gradient));
    TL_TRY(
        tl_scratch_per_thread(ctx, job.blocks != 0 ? job.all.length * job.size : 0, &job.scratch));
    tl_parallel(ctx, job.blocks, (double)job.block * (double)job.all.length * 1.5, run_blocks,
                &job);
    add_blocks(ctx, &job, job.all.weight_gradient, weight_gradient);
    add_blocks(ctx, &job, job.all.bias_gradient, bias_gradient);
    return TL_OK;
}

static tl_status layer_norm_with(tl_context *ctx, tl_node *node, const char *name, bool centred) {
    if (tl_wants(node, X) && tl_has_layout(tl_gradient(node, 0), TL_LAYOUT_ROW_MAJOR)) {
        TL_TRY(tl_reuse_gradient(ctx, node, 0, X));
    }
    return TL_CALL(ctx, name, differentiate_layer(ctx, node, centred));
}

static tl_status layer_norm_backward(tl_context *ctx, tl_node *node) {
    return layer_norm_with(ctx, node, "layer_norm_backward", true);
}

static tl_status rms_norm_backward(tl_context *ctx, tl_node *node) {
    return layer_norm_with(ctx, node, "rms_norm_backward", false);
}

static tl_status layer_norm_again(tl_context *ctx, const tl_node *node, tl_tensor *y) {
    const tl_norm_attributes *given = tl_attributes(node);
    return tl_layer_norm(ctx, tl_input(node, X), tl_input(node, WEIGHT), tl_input(node, BIAS),
                         (size_t)given->extent, given->eps, &y);
}

static tl_status rms_norm_again(tl_context *ctx, const tl_node *node, tl_tensor *y) {
    const tl_norm_attributes *given = tl_attributes(node);
    return tl_rms_norm(ctx, tl_input(node, X), tl_input(node, WEIGHT), (size_t)given->extent,
                       given->eps, &y);
}

const tl_rule tl_layer_norm_rule = {.backward = layer_norm_backward,
                                    .saves = TL_ALL_INPUTS,
                                    .can_recompute = tl_holds_inputs,
                                    .recompute = layer_norm_again};
const tl_rule tl_rms_norm_rule = {.backward = rms_norm_backward,
                                  .saves = TL_ALL_INPUTS,
                                  .can_recompute = tl_holds_inputs,
                                  .recompute = rms_norm_again};
