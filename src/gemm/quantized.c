/* The driver of quantised GEMM. Each thread quantises the rows of A that it needs into its own
 * scratch. That repeats a little work, but no thread waits for another. */
#include "gemm/quantized.h"

#include "gemm/partition.h"
#include "kernels/qgemm/pack.h"
#include "kernels/qgemm/quantize.h"
#include "tensor/copy.h"

enum { PACKING_CYCLES = 3 }; /* for each weight */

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
            fits &= tl_quantizers_for(ctx->isa)->largest_magnitude(values, count) < limit;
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

static bool needs_staging(const tl_tensor *weight, tl_block_format blocks) {
    return blocks == 0 && (weight->dtype != TL_F32 || weight->strides[1] != 1);
}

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
        } else if (!needs_staging(weight, 0)) {
            tl_gemm_matrix b = {(const float *)weight->data + offset, 1, weight->strides[0]};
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
    if (needs_staging(weight, blocks)) {
        size_t bytes = tl_min_size(config->nr, shape.n) * shape.k * sizeof(float);
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &job.staging));
    }
    tl_parallel(ctx, tl_divide_up(shape.n, config->nr),
                PACKING_CYCLES * (double)(config->nr * shape.k), pack_panels, &job);
    return TL_OK;
}

/* In a thread's scratch, this follows what the kernel needs. */
typedef struct workspace {
    size_t row; /* the first of those that are in `packed_a`, or SIZE_MAX */
    _Alignas(TL_ALIGNMENT) char packed_a[];
} workspace;

static workspace *workspace_of(const tl_gemm_config *config, tl_thread_scratch scratch,
                               uint32_t thread) {
    return (workspace *)((char *)tl_scratch_of(scratch, thread) +
                         tl_size_aligned(config->scratch_bytes));
}

tl_status tl_qgemm_scratch(tl_context *ctx, const tl_gemm_config *config, size_t m, size_t k,
                           tl_thread_scratch *scratch) {
    size_t a_bytes = tl_min_size(m, config->mc) * config->a_row_bytes(config, k);
    return tl_scratch_per_thread(
        ctx, tl_size_aligned(config->scratch_bytes) + sizeof(workspace) + a_bytes, scratch);
}

const void *tl_qgemm_pack_rows(const tl_gemm_config *config, const tl_gemm_args *args,
                               tl_thread_scratch scratch, uint32_t thread) {
    workspace *work = workspace_of(config, scratch, thread);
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
    const tl_up_projection *up;
    size_t rows, columns; /* of a block of C */
    size_t across;        /* the blocks side by side */
    tl_thread_scratch scratch;
} multiply_job;

/* Blocks of the same rows are consecutive. Several are run as one, but few enough that an
 * activation or a gate finds them in the cache. */
static void multiply_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const multiply_job *job = argument;
    const tl_gemm_config *config = job->config;
    const tl_gemm_args *whole = job->whole;
    const size_t most = TL_L2_BUDGET / sizeof(float) / (job->rows * job->columns) + 1;
    workspace *work = workspace_of(config, job->scratch, thread);
    for (size_t item = begin, count = 0; item < end; item += count) {
        const size_t row = item / job->across * job->rows;
        const size_t column = item % job->across * job->columns;
        count = tl_min_size(tl_min_size(end - item, most), job->across - item % job->across);
        tl_gemm_args part = *whole;
        part.m = tl_min_size(job->rows, whole->m - row);
        part.n = tl_min_size(count * job->columns, whole->n - column);
        if (work->row != row) {
            part.a = (const float *)whole->a + (int64_t)row * whole->a_row_stride;
            tl_qgemm_pack_rows(config, &part, job->scratch, thread);
            work->row = row;
        }
        part.a = work->packed_a;
        const size_t offset =
            config->b_offset(config, (tl_gemm_shape){whole->n, whole->k, 1}, column);
        part.b = (const char *)whole->b + offset;
        part.c = (float *)whole->c + (int64_t)row * whole->c_row_stride + column;
        part.epilogue = tl_epilogue_at(whole->epilogue, row, column, sizeof(float));
        part.scratch = tl_scratch_of(job->scratch, thread);
        config->multiply(&part);
        if (job->up != NULL) {
            part.b = (const char *)job->up->b + offset;
            part.epilogue = (tl_epilogue){.bias = job->up->bias + column};
            part.multiplies = true;
            config->multiply(&part);
        }
    }
}

/* A block of A stays in L2, and has rows enough to repay the unpacking of B. Threads take rows of
 * their own where there are enough, so that each row is quantised once. */
static size_t block_rows(const tl_context *ctx, const tl_gemm_config *config, size_t m, size_t k) {
    enum { A_BYTES = 256 << 10, MIN_ROWS = 32 };
    const size_t fitting = A_BYTES / tl_max_size(config->a_row_bytes(config, k), 1);
    const size_t wanted = tl_min_size(fitting, tl_divide_up(m, ctx->threads));
    const size_t limit = tl_min_size(tl_max_size(wanted, MIN_ROWS), config->mc);
    return tl_round_up(tl_balanced_block(m, limit), config->mr);
}

/* Fewer rows than a tile stream B from memory, which is quickest in long runs. So each thread gets
 * as few blocks as can still balance the load. */
static size_t block_panels(const tl_context *ctx, const tl_gemm_config *config,
                           const tl_gemm_args *args) {
    enum { STREAMED_BYTES = 1 << 20 };
    if (args->m >= config->mr) {
        return 1;
    }
    const size_t bytes = config->packed_bytes(config, (tl_gemm_shape){args->n, args->k, 1});
    const size_t blocks = tl_round_up(bytes / STREAMED_BYTES + 1, ctx->threads);
    return tl_divide_up(args->n, blocks * config->nr);
}

void tl_qgemm_run(tl_context *ctx, const tl_gemm_config *config, const tl_gemm_args *args,
                  const tl_up_projection *up, tl_thread_scratch scratch) {
    enum { SPEED_UP = 2 }; /* over f32, roughly */
    if (args->m == 0 || args->n == 0) {
        return;
    }
    multiply_job job = {config,
                        args,
                        up,
                        block_rows(ctx, config, args->m, args->k),
                        block_panels(ctx, config, args) * config->nr,
                        .scratch = scratch};
    job.across = tl_divide_up(args->n, job.columns);
    for (uint32_t thread = 0; thread < ctx->threads; thread++) {
        workspace_of(config, scratch, thread)->row = SIZE_MAX;
    }
    double cycles = tl_gemm_cycles(tl_min_size(job.rows, args->m), job.columns, args->k) / SPEED_UP;
    tl_parallel(ctx, tl_divide_up(args->m, job.rows) * job.across, up != NULL ? 2 * cycles : cycles,
                multiply_blocks, &job);
}
