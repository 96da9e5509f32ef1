/* Operations on quantised tensors that have no weights. */
#include "ops/int8/pointwise.h"

#include "core/parallel.h"
#include "tensor/map.h"

tl_status tl_int8_elementwise(tl_context *ctx, tl_int8_op op, const tl_int8_operands *operands,
                              tl_tensor **result) {
    const tl_tensor *a = operands->tensors[0];
    const tl_tensor *b = op == TL_INT8_CONVERT ? a : operands->tensors[1];
    const tl_dtype dtype = operands->output.dtype;
    tl_tensor whole = *a, *y;
    TL_TRY(tl_broadcast_shapes(ctx, whole.shape, &whole.rank, b->shape, b->rank));
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){dtype, whole.shape, whole.rank,
                                       .like = tl_has_shape(a, whole.shape, whole.rank) ? a : b},
                     &y));
    const tl_int8_kernels *kernels = tl_int8_kernels_for(ctx->isa);
    tl_map_kernel *const convert = tl_is_float(a->dtype) ? kernels->quantize
                                   : tl_is_float(dtype)  ? kernels->dequantize
                                                         : kernels->requantize;
    tl_map_kernel *const by_op[] = {convert, kernels->add, kernels->multiply};
    const tl_int8_map map = {{operands->inputs[0], operands->inputs[1]},
                             operands->output.scale,
                             tl_rounding_to(operands->output, operands->low, operands->high)};
    tl_map(ctx, &(tl_map_job){by_op[op], &map, .element_cycles = 0.4,
                              .operand_count = op == TL_INT8_CONVERT ? 2 : 3,
                              .operands = {{y, tl_is_float(dtype) ? TL_F32 : dtype, TL_WRITE},
                                           {a, tl_is_float(a->dtype) ? TL_F32 : a->dtype, TL_READ},
                                           {b, b->dtype, TL_READ}}});
    return TL_OK;
}

tl_status tl_int8_convert_each(tl_context *ctx, const tl_tensor *x, const tl_tensor *scale,
                               const tl_tensor *zero_point, tl_dtype dtype, tl_tensor **result) {
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){dtype, x->shape, x->rank, .like = x}, &y));
    const tl_int8_kernels *kernels = tl_int8_kernels_for(ctx->isa);
    const float greatest = dtype == TL_I16 ? INT16_MAX : dtype == TL_I8 ? INT8_MAX : UINT8_MAX;
    const float range[] = {dtype == TL_U8 ? 0 : -greatest - 1, greatest};
    tl_map(ctx,
           &(tl_map_job){tl_is_float(dtype) ? kernels->dequantize_each : kernels->quantize_each,
                         range, .element_cycles = 1, .operand_count = 4,
                         .operands = {{y, TL_F32, TL_WRITE},
                                      {x, TL_F32, TL_READ},
                                      {scale, TL_F32, TL_READ},
                                      {zero_point, TL_F32, TL_READ}}});
    return TL_OK;
}

enum { RANGE_ITEM = 1024 };

typedef struct range_job {
    const tl_int8_kernels *kernels;
    const float *x;
    size_t count;
    tl_thread_scratch ranges;
} range_job;

static void widen_ranges(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const range_job *job = argument;
    job->kernels->widen_range(job->x + begin * RANGE_ITEM,
                              tl_min_size(end * RANGE_ITEM, job->count) - begin * RANGE_ITEM,
                              tl_scratch_of(job->ranges, thread));
}

tl_status tl_int8_fit(tl_context *ctx, const tl_tensor *x, tl_affine *affine) {
    if (!tl_has_layout(x, TL_LAYOUT_CHANNELS_LAST)) {
        TL_TRY(tl_convert_if_needed(ctx, &x, TL_F32, TL_LAYOUT_ROW_MAJOR));
    }
    range_job job = {tl_int8_kernels_for(ctx->isa), (const float *)(const void *)x->data,
                     .count = (size_t)tl_count(x)};
    TL_TRY(tl_scratch_per_thread(ctx, 2 * sizeof(float), &job.ranges));
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        float *range = tl_scratch_of(job.ranges, thread);
        range[0] = range[1] = 0;
    }
    tl_parallel(ctx, tl_divide_up(job.count, RANGE_ITEM), RANGE_ITEM * 0.15, widen_ranges, &job);
    float range[2] = {0, 0};
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        job.kernels->widen_range(tl_scratch_of(job.ranges, thread), 2, range);
    }
    const float scale = range[0] == range[1] ? 1 : (range[1] - range[0]) / UINT8_MAX;
    const float zero = -range[0] / scale;
    const float clamped = zero > UINT8_MAX ? UINT8_MAX : zero;
    const float rounder = 0x1p23F; /* a sum with it has no fraction, and ties go to even */
    *affine = (tl_affine){TL_U8, zero > 0 ? (int32_t)(clamped + rounder - rounder) : 0, scale};
    return TL_OK;
}

/* A general transposition of so few channels would take longer than the convolution after it. */
tl_status tl_int8_channels_last(tl_context *ctx, const tl_tensor **x) {
    enum { RGB = 3 };
    const tl_tensor *planes = *x;
    if (planes->shape[TL_C] != RGB || !tl_has_layout(planes, TL_LAYOUT_ROW_MAJOR)) {
        return tl_convert_if_needed(ctx, x, planes->dtype, TL_LAYOUT_CHANNELS_LAST);
    }
    tl_tensor *pixels;
    TL_TRY(tl_temporary(ctx, planes->dtype, planes->shape, planes->rank, &pixels));
    tl_set_layout(pixels, TL_LAYOUT_CHANNELS_LAST);
    const size_t count = (size_t)(planes->shape[TL_H] * planes->shape[TL_W]);
    for (size_t at = 0; at < tl_bytes(planes); at += RGB * count) {
        tl_int8_kernels_for(ctx->isa)->join_planes(planes->data + at, count, pixels->data + at);
    }
    *x = pixels;
    return TL_OK;
}

typedef struct pool_job {
    const tl_int8_kernels *kernels;
    uint8_t flip;
} pool_job;

static void pool_span(const void *argument, const tl_span *span, const tl_span_place *place) {
    (void)place;
    const pool_job *job = argument;
    job->kernels->max_pool(span, job->flip);
}

tl_status tl_int8_max_pool(tl_context *ctx, const tl_tensor *x, const tl_window *window,
                           const int64_t sizes[2], tl_tensor **result) {
    TL_TRY(tl_int8_channels_last(ctx, &x));
    const int64_t shape[] = {x->shape[TL_N], x->shape[TL_C], sizes[0], sizes[1]};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){x->dtype, shape, 4, .new_layout = TL_LAYOUT_CHANNELS_LAST,
                                       .work_layout = TL_LAYOUT_CHANNELS_LAST},
                     &y));
    const pool_job job = {tl_int8_kernels_for(ctx->isa), tl_flip_of(x->dtype)};
    tl_for_each_span(ctx, x, y, window, &(tl_span_walk){pool_span, &job, .terms = 1});
    return TL_OK;
}
