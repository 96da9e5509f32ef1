/* The driver of quantised GEMM. Each thread quantises the rows of A that it needs into its own
 * scratch. That repeats a little work, but no thread waits for another. */
#include "gemm/quantized.h"

#include "gemm/partition.h"
#include "kernels/qgemm/pack.h"
#include "tensor/copy.h"

enum { PACKING_CYCLES = 8 }; /* for each weight */

/* Converts `count` elements of a row of `weight` to f32. */
static void widen(tl_isa isa, const tl_tensor *weight, size_t row, size_t start, size_t count,
                  float *to) {
    const int64_t size = (int64_t)tl_element_size(weight->dtype);
    int64_t offset = (int64_t)row * weight->strides[0] + (int64_t)start * weight->strides[1];
    tl_copy_run(isa, count, weight->data + offset * size, weight->dtype, weight->strides[1] * size,
                to, TL_F32, sizeof(float));
}

tl_status tl_check_quantizable(tl_context *ctx, const tl_gemm_config *config, const char *name,
                               const tl_tensor *weight) {
    enum { PIECE = 1024 };
    const float limit = tl_quantized_limit(config->weights);
    const size_t k = (size_t)weight->shape[1];
    for (size_t row = 0; k != 0 && row < (size_t)weight->shape[0]; row++) {
        bool fits = true;
        for (size_t start = 0; start < k; start += PIECE) {
            float values[PIECE];
            const size_t count = tl_min_size(PIECE, k - start);
            widen(ctx->isa, weight, row, start, count, values);
            for (size_t i = 0; i < count; i++) {
                fits &= __builtin_fabsf(values[i]) < limit;
            }
        }
        TL_REQUIRE(ctx, fits, TL_ERR_ARGUMENT,
                   "row %zu of %s cannot be quantised: it has a NaN, an infinity, or a value too "
                   "large for the format's scale",
                   row, name);
    }
    return TL_OK;
}

typedef struct pack_job {
    const tl_gemm_config *config;
    tl_gemm_shape shape;
    const tl_tensor *weight;
    tl_block_format blocks;
    char *packed;
    tl_thread_scratch staging; /* a panel of f32, unless the weight is used in place */
} pack_job;

static void pack_panels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const pack_job *job = argument;
    const tl_gemm_config *config = job->config;
    const tl_tensor *weight = job->weight;
    for (size_t column = begin * config->nr; column < end * config->nr; column += config->nr) {
        const tl_gemm_shape panel = {tl_min_size(config->nr, job->shape.n - column), job->shape.k,
                                     1};
        const int64_t offset = (int64_t)column * weight->strides[0];
        char *packed = job->packed + config->b_offset(config, job->shape, column);
        if (job->blocks != 0) {
            tl_quantized_pack_blocks(config, panel, job->blocks, weight->data + offset,
                                     weight->strides[0], packed);
        } else if (weight->dtype == TL_F32) {
            tl_gemm_matrix b = {(const float *)weight->data + offset, weight->strides[1],
                                weight->strides[0]};
            config->pack_b(config, panel, b, packed);
        } else {
            float *staging = tl_scratch_of(job->staging, thread);
            for (size_t i = 0; i < panel.n; i++) {
                widen(config->isa, weight, column + i, 0, panel.k, staging + i * panel.k);
            }
            config->pack_b(config, panel, (tl_gemm_matrix){staging, 1, (int64_t)panel.k}, packed);
        }
    }
}

tl_status tl_pack_quantized(tl_context *ctx, const tl_gemm_config *config, tl_gemm_shape shape,
                            const tl_tensor *weight, tl_block_format blocks, void *packed) {
    pack_job job = {config, shape, weight, blocks, packed, {0}};
    if (blocks == 0 && weight->dtype != TL_F32) {
        size_t bytes = tl_min_size(config->nr, shape.n) * shape.k * sizeof(float);
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &job.staging));
    }
    tl_parallel(ctx, tl_divide_up(shape.n, config->nr),
                PACKING_CYCLES * (double)(config->nr * shape.k), pack_panels, &job);
    return TL_OK;
}

typedef struct workspace {
    size_t row; /* the first of those that are in `packed_a`, or SIZE_MAX */
    _Alignas(TL_ALIGNMENT) char packed_a[];
} workspace;

tl_status tl_qgemm_scratch(tl_context *ctx, const tl_gemm_config *config, size_t m, size_t k,
                           tl_thread_scratch *scratch) {
    size_t a_bytes = tl_min_size(m, config->mc) * config->a_row_bytes(config, k);
    return tl_scratch_per_thread(ctx, sizeof(workspace) + a_bytes, scratch);
}

const void *tl_qgemm_pack_rows(const tl_gemm_config *config, const tl_gemm_args *args,
                               tl_thread_scratch scratch, uint32_t thread) {
    workspace *work = tl_scratch_of(scratch, thread);
    const size_t row_bytes = config->a_row_bytes(config, args->k);
    for (size_t i = 0; i < args->m; i++) {
        const void *row = args->indirection != NULL
                              ? args->indirection[i]
                              : (const float *)args->a + (int64_t)i * args->a_row_stride;
        config->pack_a(config, 1, args->k, (tl_gemm_matrix){row, 0, 1},
                       work->packed_a + i * row_bytes);
    }
    return work->packed_a;
}

typedef struct multiply_job {
    const tl_gemm_config *config;
    const tl_gemm_args *whole;
    size_t rows, panels; /* of a block of A, and of B */
    tl_thread_scratch scratch;
} multiply_job;

/* An item is one panel for one block of rows, and the panels vary quickest. */
static void multiply_panels(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const multiply_job *job = argument;
    const tl_gemm_config *config = job->config;
    const tl_gemm_args *whole = job->whole;
    workspace *work = tl_scratch_of(job->scratch, thread);
    for (size_t item = begin, panels = 0; item < end; item += panels) {
        const size_t row = item / job->panels * job->rows, column = item % job->panels * config->nr;
        panels = tl_min_size(end - item, job->panels - item % job->panels);
        tl_gemm_args part = *whole;
        part.m = tl_min_size(job->rows, whole->m - row);
        part.n = tl_min_size(panels * config->nr, whole->n - column);
        if (work->row != row) {
            part.a = (const float *)whole->a + (int64_t)row * whole->a_row_stride;
            tl_qgemm_pack_rows(config, &part, job->scratch, thread);
            work->row = row;
        }
        part.a = work->packed_a;
        part.b = (const char *)whole->b +
                 config->b_offset(config, (tl_gemm_shape){whole->n, whole->k, 1}, column);
        part.c = (float *)whole->c + (int64_t)row * whole->c_row_stride + column;
        part.epilogue = tl_epilogue_at(whole->epilogue, row, column, sizeof(float));
        config->multiply(&part);
    }
}

void tl_qgemm_run(tl_context *ctx, const tl_gemm_config *config, const tl_gemm_args *args,
                  tl_thread_scratch scratch) {
    enum { SPEED_UP = 2 }; /* over f32, roughly */
    if (args->m == 0) {
        return;
    }
    const multiply_job job = {config, args,
                              tl_round_up(tl_balanced_block(args->m, config->mc), config->mr),
                              tl_divide_up(args->n, config->nr), scratch};
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        ((workspace *)tl_scratch_of(scratch, thread))->row = SIZE_MAX;
    }
    double cycles = tl_gemm_cycles(tl_min_size(job.rows, args->m), config->nr, args->k) / SPEED_UP;
    tl_parallel(ctx, tl_divide_up(args->m, job.rows) * job.panels, cycles, multiply_panels, &job);
}
