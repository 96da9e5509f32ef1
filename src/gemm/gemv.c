/* Products of a few rows and a plain matrix. */
#include "gemm/gemv.h"

#include "gemm/partition.h"

#include <string.h>

enum { LINE = TL_ALIGNMENT / sizeof(float), MAX_PARTIAL_SUMS_BYTES = 4 << 20 };

/* The usual tiles wait on their sums if they have few rows, and few or odd columns. Four, seven and
 * eight rows make tiles of at most four. Shorter sums than these do not repay setting up. */
static bool beats_tiles(tl_isa isa, const tl_gemm_args *args, size_t nr) {
    if (args->n < 2 * nr) {
        return args->m <= TL_GEMV_NARROW_ROWS && args->k >= 16;
    }
    bool low_tiles =
        isa == TL_ISA_AVX2 && args->m <= TL_GEMV_WIDE_ROWS && args->m != 5 && args->m != 6;
    bool odd_columns = args->n < 8 * nr && args->n % nr != 0;
    return args->n > 2 * nr && args->k >= 48 && (args->m <= 3 || (low_tiles && odd_columns));
}

tl_gemv_plan tl_gemv_choose(tl_isa isa, const tl_gemm_args *args) {
    size_t nr = tl_product_kernels_for(isa, TL_F32)->nr;
    if (!beats_tiles(isa, args, nr)) {
        return (tl_gemv_plan){0};
    }
    bool narrow = args->n < 2 * nr;
    const tl_gemv_kernels *kernels = tl_gemv_kernels_for(isa);
    size_t blocks = tl_divide_up(args->k, (narrow ? 2 : 1) * TL_KC);
    blocks += blocks > 1 ? blocks % 2 : 0; /* so that two threads get the same */
    return (tl_gemv_plan){narrow ? kernels->narrow : kernels->wide,
                          tl_round_up(tl_divide_up(args->k, blocks), TL_GEMV_K_UNIT)};
}

static size_t sums_bytes(tl_gemv_plan plan, const tl_gemm_args *args) {
    return tl_size_product(tl_divide_up(args->k, plan.kc),
                           args->m * tl_round_up(args->n, LINE) * sizeof(float));
}

bool tl_gemv_should_split_k(const tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *args) {
    return ctx->threads > 1 && plan.kc < args->k &&
           sums_bytes(plan, args) <= MAX_PARTIAL_SUMS_BYTES &&
           tl_gemm_cycles(args->m, args->n, args->k) >= 2 * ctx->grain.cycles;
}

typedef struct split_job {
    tl_gemv_plan plan;
    const tl_gemm_args *whole;
    size_t across, columns; /* the parts of a block, and their width */
    float *sums;            /* a matrix for each block */
    size_t stride;          /* of its rows */
    tl_thread_scratch scratch;
} split_job;

static void sum_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const split_job *job = argument;
    const tl_gemm_args *whole = job->whole;
    for (size_t item = begin; item < end; item++) {
        size_t block = item / job->across, column = item % job->across * job->columns;
        size_t start = block * job->plan.kc;
        tl_gemm_args part = *whole;
        part.n = tl_min_size(job->columns, whole->n - column);
        part.k = tl_min_size(job->plan.kc, whole->k - start);
        part.a = (const float *)whole->a + start;
        part.b = (const float *)whole->b + (int64_t)start * whole->b_row_stride + column;
        part.c = job->sums + block * whole->m * job->stride + column;
        part.c_row_stride = (int64_t)job->stride;
        part.scratch = tl_scratch_of(job->scratch, thread);
        job->plan.kernel(&part, job->plan.kc);
    }
}

tl_status tl_gemv_split_k(tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *args) {
    const size_t blocks = tl_divide_up(args->k, plan.kc);
    split_job job = {.plan = plan, .whole = args, .stride = tl_round_up(args->n, LINE)};
    job.columns = tl_round_up(tl_divide_up(args->n, tl_divide_up(ctx->threads, blocks)), LINE);
    job.across = tl_divide_up(args->n, job.columns);
    job.sums = tl_scratch(ctx, sums_bytes(plan, args));
    TL_TRY(tl_allocated(job.sums));
    TL_TRY(tl_scratch_per_thread(ctx, TL_GEMM_SCRATCH_BYTES, &job.scratch));
    tl_parallel(ctx, blocks * job.across, tl_gemm_cycles(args->m, job.columns, plan.kc), sum_blocks,
                &job);

    for (size_t row = 0; row < args->m; row++) {
        float *c = (float *)args->c + (int64_t)row * args->c_row_stride;
        memcpy(c, job.sums + row * job.stride, args->n * sizeof(float));
        for (size_t block = 1; block < blocks; block++) {
            tl_gemv_kernels_for(ctx->isa)->add(args->n,
                                               job.sums + (block * args->m + row) * job.stride, c);
        }
    }
    return TL_OK;
}
