/* Products of a few rows and a plain matrix. */
#include "gemm/gemv.h"

#include "gemm/partition.h"

#include <string.h>

enum { LINE = TL_ALIGNMENT / sizeof(float), MOST_SUMS_BYTES = 4 << 20 };

/* The usual tiles wait on their sums if they have few rows, and few or odd columns. Four, seven and
 * eight rows make tiles of at most four. Shorter sums than these do not repay setting up. */
static bool beats_tiles(tl_isa isa, const tl_gemm_args *p, size_t nr) {
    if (p->n < 2 * nr) {
        return p->m <= TL_GEMV_NARROW_ROWS && p->k >= 16;
    }
    bool low_tiles = isa == TL_ISA_AVX2 && p->m <= TL_GEMV_WIDE_ROWS && p->m != 5 && p->m != 6;
    bool odd_columns = p->n < 8 * nr && p->n % nr != 0;
    return p->n > 2 * nr && p->k >= 48 && (p->m <= 3 || (low_tiles && odd_columns));
}

tl_gemv_plan tl_gemv_choose(tl_isa isa, const tl_gemm_args *p) {
    size_t nr = tl_product_kernels_for(isa, TL_F32)->nr;
    if (!beats_tiles(isa, p, nr)) {
        return (tl_gemv_plan){0};
    }
    bool narrow = p->n < 2 * nr;
    const tl_gemv_kernels *kernels = tl_gemv_kernels_for(isa);
    size_t blocks = tl_divide_up(p->k, (narrow ? 2 : 1) * TL_KC);
    blocks += blocks > 1 ? blocks % 2 : 0; /* so that two threads get the same */
    return (tl_gemv_plan){narrow ? kernels->narrow : kernels->wide,
                          tl_round_up(tl_divide_up(p->k, blocks), TL_GEMV_K_UNIT)};
}

static size_t sums_bytes(tl_gemv_plan plan, const tl_gemm_args *p) {
    return tl_size_product(tl_divide_up(p->k, plan.block),
                           p->m * tl_round_up(p->n, LINE) * sizeof(float));
}

bool tl_gemv_should_split_k(const tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *p) {
    return ctx->threads > 1 && plan.block < p->k && sums_bytes(plan, p) <= MOST_SUMS_BYTES &&
           tl_gemm_cycles(p->m, p->n, p->k) >= 2 * ctx->grain.cycles;
}

typedef struct job {
    tl_gemv_plan plan;
    const tl_gemm_args *whole;
    size_t across, columns; /* the parts of a block, and their width */
    float *sums;            /* a matrix for each block */
    size_t stride;          /* of its rows */
    tl_thread_scratch spare;
} job;

static void sum_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const job *j = argument;
    const tl_gemm_args *whole = j->whole;
    for (size_t item = begin; item < end; item++) {
        size_t block = item / j->across, column = item % j->across * j->columns;
        size_t start = block * j->plan.block;
        tl_gemm_args part = *whole;
        part.n = tl_min_size(j->columns, whole->n - column);
        part.k = tl_min_size(j->plan.block, whole->k - start);
        part.a = (const float *)whole->a + start;
        part.b = (const float *)whole->b + (int64_t)start * whole->b_row_stride + column;
        part.c = j->sums + block * whole->m * j->stride + column;
        part.c_row_stride = (int64_t)j->stride;
        part.spare = tl_scratch_of(j->spare, thread);
        j->plan.kernel(&part, j->plan.block);
    }
}

tl_status tl_gemv_split_k(tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *p) {
    const size_t blocks = tl_divide_up(p->k, plan.block);
    job j = {.plan = plan, .whole = p, .stride = tl_round_up(p->n, LINE)};
    j.columns = tl_round_up(tl_divide_up(p->n, tl_divide_up(ctx->threads, blocks)), LINE);
    j.across = tl_divide_up(p->n, j.columns);
    j.sums = tl_scratch(ctx, sums_bytes(plan, p));
    TL_TRY(tl_allocated(j.sums));
    TL_TRY(tl_scratch_per_thread(ctx, TL_SPARE_BYTES, &j.spare));
    tl_parallel(ctx, blocks * j.across, tl_gemm_cycles(p->m, j.columns, plan.block), sum_blocks,
                &j);

    for (size_t row = 0; row < p->m; row++) {
        float *c = (float *)p->c + (int64_t)row * p->c_row_stride;
        memcpy(c, j.sums + row * j.stride, p->n * sizeof(float));
        for (size_t block = 1; block < blocks; block++) {
            tl_gemv_kernels_for(ctx->isa)->add(p->n, j.sums + (block * p->m + row) * j.stride, c);
        }
    }
    return TL_OK;
}
