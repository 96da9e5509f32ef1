/* Judging and packing a plain weight, quickly enough to do so on every call. */
#include "ops/conv/transient.h"

#include "kernels/conv/filters.h"
#include "ops/conv/run.h"
#include "ops/conv/winograd_pack.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

enum { CHUNK = TL_WINOGRAD_CHUNK, TAPS = TL_WINOGRAD_TAPS };

bool tl_winograd_tiles_pay(const tl_tensor *image) {
    const double transforms = 1.5; /* the time of a tile, over that of its products */
    const size_t height = (size_t)image->shape[TL_H], width = (size_t)image->shape[TL_W];
    const double tiles = (double)tl_divide_up(height, 4) * (double)tl_divide_up(width, 4);
    return tiles * TL_WINOGRAD_MAX_POINTS * transforms <= (double)height * (double)width * TAPS;
}

enum { SCAN_LENGTH = 4096 };

typedef struct scan_job {
    const tl_filter_kernels *kernels;
    const tl_tensor *weight;
    atomic_bool *finite;
} scan_job;

static void scan(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const scan_job *job = argument;
    const size_t first = begin * SCAN_LENGTH;
    const size_t count = tl_min_size(end * SCAN_LENGTH, (size_t)tl_count(job->weight)) - first;
    if (!job->kernels->all_finite(job->weight->data + first * tl_element_size(job->weight->dtype),
                                  count)) {
        /* Relaxed, as the end of the loop orders it before the caller's read. */
        atomic_store_explicit(job->finite, false, memory_order_relaxed);
    }
}

/* `weight` is dense. */
static bool is_finite(tl_context *ctx, const tl_tensor *weight) {
    atomic_bool finite = true;
    tl_parallel(ctx, tl_divide_up((size_t)tl_count(weight), SCAN_LENGTH), SCAN_LENGTH / 4.0, scan,
                &(scan_job){tl_filter_kernels_for(ctx->isa, weight->dtype), weight, &finite});
    return finite;
}

typedef struct winograd_job {
    const tl_conv_shape *shape;
    char *packed;
    float (*squares)[TAPS]; /* for each output */
    float *shares;          /* `[chunks, inputs]`, zeroed: the importance to each chunk */
} winograd_job;

static void transform_chunks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const winograd_job *job = argument;
    const tl_conv_shape *shape = job->shape;
    const tl_filter_kernels *kernels = tl_filter_kernels_for(shape->isa, TL_F32);
    const tl_gemm_config *gemm = tl_winograd_gemm(shape);
    const tl_gemm_shape taps = {shape->outputs, shape->inputs, TAPS};
    for (size_t output = begin * CHUNK; output < tl_min_size(end * CHUNK, shape->outputs);
         output += gemm->nr) {
        const tl_tap_panel panel = {job->packed + gemm->b_offset(gemm, taps, output),
                                    shape->inputs};
        kernels->measure(panel, tl_min_size(gemm->nr, shape->outputs - output),
                         job->squares + output, job->shares + output / CHUNK * shape->inputs);
        if (!tl_winograd_transforms_late(shape)) {
            const tl_winograd_chunk chunk = tl_winograd_chunk_at(shape, output / CHUNK);
            char *points = job->packed + tl_winograd_matrices_offset(shape) + chunk.offset +
                           gemm->b_offset(gemm, chunk.shape, output % CHUNK);
            kernels->to_points(panel, 0, shape->inputs, (float *)points,
                               chunk.point_stride / sizeof(float));
        }
    }
}

/* The squares are summed in f32, so they say nothing of weights that are all tiny. */
static bool is_balanced(const winograd_job *job) {
    const double min_squares = 0x1p-64;
    tl_tap_balance balance = {0};
    for (size_t output = 0; output < job->shape->outputs; output++) {
        double squares[TAPS];
        for (size_t tap = 0; tap < TAPS; tap++) {
            squares[tap] = job->squares[output][tap];
        }
        tl_tap_balance_add(&balance, squares);
    }
    return balance.largest >= min_squares && tl_tap_balance_suits(&balance, job->shape->outputs);
}

/* Makes the rest of Winograd's weights from those of indirect GEMM. If their values do not suit it,
 * the plan goes back to that method. */
static tl_status add_winograd_weights(tl_context *ctx, tl_conv_plan *plan, char *weights) {
    const tl_conv_shape *shape = &plan->largest;
    const size_t chunks = tl_divide_up(shape->outputs, CHUNK);
    const size_t bytes = (chunks * shape->inputs + shape->outputs * TAPS) * sizeof(float);
    winograd_job job = {shape, weights + plan->bias_bytes, .shares = tl_scratch(ctx, bytes)};
    TL_TRY(tl_allocated(job.shares));
    memset(job.shares, 0, bytes);
    job.squares = (float(*)[TAPS])(job.shares + chunks * shape->inputs);
    tl_parallel(ctx, chunks, (double)(CHUNK * TAPS * shape->inputs) / 2, transform_chunks, &job);
    float *importance = memset(job.packed + tl_winograd_importance_offset(shape), 0,
                               tl_size_aligned(shape->inputs * sizeof(float)));
    const float each = 1 / (float)shape->outputs;
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        for (size_t input = 0; input < shape->inputs; input++) {
            importance[input] += job.shares[chunk * shape->inputs + input] * each;
        }
    }
    plan->method = is_balanced(&job) ? plan->method : &tl_conv_igemm;
    return TL_OK;
}

static tl_status pack(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                      tl_packed_conv *packed) {
    const tl_conv_settings *settings = packed->settings;
    tl_conv_plan *plan = &packed->plan;
    const size_t bytes = tl_conv_weight_bytes(settings, plan);
    char *weights = tl_scratch(ctx, bytes);
    TL_TRY(tl_allocated(weights));
    /* A GEMM config writes all that it reads, so most weights need no zeroing. */
    packed->weights = memset(weights, 0, plan->largest.gemm != NULL ? plan->bias_bytes : bytes);
    if (bias != NULL) {
        const tl_tensor copy = tl_over(weights, bias->dtype, bias->shape, 1);
        tl_copy_elements(ctx, bias, &copy);
    }
    const tl_filters filters = {ctx->isa, weight->dtype, .weight = tl_as_filters(settings, weight)};
    const bool is_winograd = plan->method == &tl_conv_winograd;
    TL_TRY(tl_for_each_phase(ctx, settings, plan, &filters, weights,
                             is_winograd ? tl_conv_igemm.pack : plan->method->pack));
    return is_winograd ? add_winograd_weights(ctx, plan, weights) : TL_OK;
}

tl_status tl_convolve_images(tl_context *ctx, tl_conv_settings settings, const tl_tensor *x,
                             const tl_tensor *weight, const tl_tensor *bias, const tl_tensor *y) {
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    tl_tensor dense = *weight;
    tl_set_layout_like(&dense, weight);
    if (!tl_same_shape_and_strides(&dense, weight)) {
        TL_TRY(tl_snapshot(ctx, &weight, weight->dtype, TL_LAYOUT_ANY));
    }
    const bool finite = is_finite(ctx, weight);
    settings.weights = finite ? TL_CONV_WEIGHTS_ORDINARY : TL_CONV_WEIGHTS_NOT_FINITE;
    settings.flags |= finite && tl_winograd_tiles_pay(y) ? 0 : TL_CONV_NO_WINOGRAD;
    const tl_conv_target target = {ctx->isa, x->dtype, .transient = true};
    const tl_gemm_config *gemm = tl_conv_select_gemm(target, tl_cpu_of(ctx).features, &settings);
    tl_packed_conv packed = {&settings, .plan = tl_conv_plan_of(target, gemm, &settings)};
    TL_TRY(pack(ctx, weight, bias, &packed));
    return tl_conv_run(ctx, &packed, x, y, NULL);
}
