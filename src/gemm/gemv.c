/* Choosing a GEMV kernel, and split-K. */
#include "gemm/gemv.h"

#include "gemm/partition.h"

#include <string.h>

enum { LINE = TL_ALIGNMENT / sizeof(float), MAX_PARTIAL_SUMS_BYTES = 4 << 20 };

/* Shorter sums than these do not repay a kernel's set-up. */
enum { MIN_NARROW_K = 16, MIN_WIDE_K = 48 };

/* From this many of the GEMM kernel's panels, a partial last one is too small a share of the work
 * to matter. */
enum { MANY_PANELS = 8 };

static tl_gemv_plan plan_of(tl_gemv_kernel *kernel, size_t k, size_t max_kc) {
    size_t blocks = tl_divide_up(k, max_kc);
    blocks += blocks > 1 ? blocks % 2 : 0; /* so that two threads get equal shares */
    return (tl_gemv_plan){kernel, tl_round_up(tl_divide_up(k, blocks), TL_GEMV_K_UNIT)};
}

/* The GEMM microkernel is bound by FMA latency where it has few rows, and few or ragged columns. */
tl_gemv_plan tl_gemv_choose(tl_isa isa, const tl_gemm_args *args) {
    const tl_gemv_kernels *kernels = tl_gemv_kernels_for(isa);
    const size_t nr = tl_logical_nr(sizeof(float));
    if (args->m <= TL_GEMV_ROWS && args->n < TL_GEMV_NARROW_PANELS * nr &&
        args->k >= MIN_NARROW_K) {
        return plan_of(kernels->narrow, args->k, 2 * TL_KC);
    }
    if (args->m > TL_GEMV_WIDE_ROWS || args->n <= TL_GEMV_NARROW_PANELS * nr ||
        args->k < MIN_WIDE_K) {
        return (tl_gemv_plan){0};
    }
    if (args->m <= TL_GEMV_ROWS) {
        return plan_of(kernels->wide, args->k, TL_KC);
    }
    /* This choice is the instruction set's own, so the blocks are those of the GEMM kernel. */
    bool is_ragged = args->n < MANY_PANELS * nr && args->n % nr != 0;
    return is_ragged && (kernels->ragged_row_counts >> args->m & 1)
               ? (tl_gemv_plan){kernels->wide, tl_balanced_block(args->k, args->kc)}
               : (tl_gemv_plan){0};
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
    size_t across, columns; /* the ranges of columns in a block of terms, and their width */
    float *sums;            /* a matrix of partial sums for each block of terms */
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
