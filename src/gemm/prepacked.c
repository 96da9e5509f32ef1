/* Packing a layer's weights, and multiplying by them, in parallel. */
#include "gemm/prepacked.h"

#include "tensor/copy.h"

typedef struct pack_job {
    const tl_gemm_config *config;
    tl_gemm_shape shape;
    const tl_tensor *weight;
    char *packed;
    tl_thread_scratch staging; /* a panel, unless the weight is used in place */
} pack_job;

/* The columns of B from `column` on, or a converted copy of the first `count`. */
static tl_gemm_matrix columns_of(const pack_job *job, size_t column, size_t count,
                                 uint32_t thread) {
    const tl_tensor *weight = job->weight;
    const tl_dtype dtype = job->config->b_dtype;
    const int64_t size = (int64_t)tl_element_size(weight->dtype), terms = weight->shape[1];
    const char *first = weight->data + (int64_t)column * weight->strides[0] * size;
    if (weight->dtype == dtype) {
        return (tl_gemm_matrix){first, weight->strides[1], weight->strides[0]};
    }
    const int64_t staged_size = (int64_t)tl_element_size(dtype);
    const int64_t step = terms > 1 ? weight->strides[1] * size : 0;
    char *staging = tl_scratch_of(job->staging, thread);
    for (int64_t i = 0; i < (int64_t)count; i++) {
        tl_copy_run(job->config->isa, (size_t)terms, first + i * weight->strides[0] * size,
                    weight->dtype, step, staging + i * terms * staged_size, dtype, staged_size);
    }
    return (tl_gemm_matrix){staging, 1, terms};
}

static void pack_panels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const pack_job *job = argument;
    const tl_gemm_config *config = job->config;
    const size_t step = job->weight->dtype == config->b_dtype ? end - begin : 1;
    for (size_t panel = begin; panel < end; panel += step) {
        const size_t column = panel * config->nr;
        tl_gemm_shape part = job->shape;
        part.n = tl_min_size(step * config->nr, job->shape.n - column);
        config->pack_b(config, part, columns_of(job, column, part.n, thread),
                       job->packed + config->b_offset(config, job->shape, column));
    }
}

tl_status tl_pack_weights(tl_context *ctx, const tl_gemm_config *config, const tl_tensor *weight,
                          void *packed) {
    const size_t n = (size_t)weight->shape[0], terms = (size_t)weight->shape[1];
    pack_job job = {config, {n, terms, 1}, weight, packed, {0}};
    if (weight->dtype != config->b_dtype) {
        size_t bytes = tl_min_size(config->nr, n) * terms * tl_element_size(config->b_dtype);
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &job.staging));
    }
    tl_parallel(ctx, tl_divide_up(n, config->nr), (double)config->nr * (double)terms, pack_panels,
                &job);
    return TL_OK;
}

typedef struct multiply_job {
    const tl_gemm_config *config;
    const tl_gemm_args *whole;
    tl_blocks blocks;
    tl_thread_scratch scratch;
} multiply_job;

static void multiply_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const multiply_job *job = argument;
    const tl_gemm_config *config = job->config;
    const tl_gemm_args *whole = job->whole;
    const tl_gemm_shape shape = {whole->n, whole->k, 1};
    const int64_t size = (int64_t)tl_element_size(config->dtype);
    for (size_t index = begin; index < end; index++) {
        tl_block block = tl_block_at(&job->blocks, index);
        tl_gemm_args part = *whole;
        part.m = block.rows;
        part.n = block.columns;
        part.a = (const char *)whole->a + (int64_t)block.row * whole->a_row_stride * size;
        part.b = (const char *)whole->b + config->b_offset(config, shape, block.column);
        part.c = (char *)whole->c +
                 ((int64_t)block.row * whole->c_row_stride + (int64_t)block.column) * size;
        part.epilogue = tl_epilogue_at(whole->epilogue, block.row, block.column, (size_t)size);
        part.scratch = tl_gemm_scratch_of(job->scratch, thread);
        config->multiply(&part);
    }
}

/* Such a GEMM is bound by writing C, which is quickest in whole rows. B stays in L2 meanwhile. */
static bool is_store_bound(const tl_gemm_config *config, const tl_gemm_args *args) {
    enum { MIN_TILES = 8 };
    return args->k <= TL_SHORT_K && args->m >= MIN_TILES * config->mr &&
           args->n * args->k * tl_element_size(config->dtype) <= TL_L2_BUDGET;
}

tl_status tl_gemm_packed_scratch(tl_context *ctx, const tl_gemm_config *config, size_t m,
                                 tl_thread_scratch *scratch) {
    *scratch = (tl_thread_scratch){0};
    bool is_needed = config->scratch_bytes != 0 && m > TL_GEMV_ROWS;
    return is_needed ? tl_scratch_per_thread(ctx, config->scratch_bytes, scratch) : TL_OK;
}

void tl_gemm_run_packed(tl_context *ctx, const tl_gemm_config *config, const tl_gemm_args *args,
                        tl_thread_scratch scratch) {
    tl_block_limits limits = tl_packed_limits(config, args->m);
    if (is_store_bound(config, args)) {
        limits.columns = args->n;
        limits.column_unit = args->n;
    }
    multiply_job job = {config, args, tl_gemm_partition(ctx, 1, args->m, args->n, args->k, limits),
                        scratch};
    tl_parallel(ctx, job.blocks.down * job.blocks.across, job.blocks.cycles, multiply_blocks, &job);
}
