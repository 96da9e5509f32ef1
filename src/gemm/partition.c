/* Cutting the result of a product into blocks. */
#include "gemm/partition.h"

static size_t even_side(size_t length, size_t parts, size_t unit) {
    return parts <= 1 ? length : tl_round_up(tl_divide_up(length, parts), unit);
}

tl_blocks tl_gemm_partition(const tl_context *ctx, size_t copies, size_t m, size_t n, size_t k,
                            tl_block_limits limits) {
    tl_blocks blocks = {.m = m, .n = n};
    if (m == 0 || n == 0 || copies == 0) {
        return blocks;
    }
    size_t down = m <= limits.rows ? 1 : tl_divide_up(m, limits.rows);
    size_t across = n <= limits.columns ? 1 : tl_divide_up(n, limits.columns);
    double cycles = (double)copies * tl_gemm_cycles(m, n, k);
    if (tl_may_split(ctx, cycles)) {
        double worthwhile = cycles / ctx->grain.cycles;
        size_t wanted = ctx->threads * limits.per_thread;
        /* Beyond one for each thread, blocks only even out the load, and should be larger. */
        if (worthwhile > ctx->threads) {
            worthwhile = ctx->threads + (worthwhile - ctx->threads) / 4;
        }
        wanted = worthwhile < (double)wanted ? (size_t)worthwhile : wanted;
        wanted -= wanted > ctx->threads ? wanted % ctx->threads : 0;
        /* The cache may ask for more than that, and a few should still share out evenly. */
        size_t needed = copies * down * across;
        if (wanted >= ctx->threads && needed > wanted && needed < 4 * (size_t)ctx->threads) {
            wanted = tl_round_up(needed, ctx->threads);
        }
        /* Halving the longer side of a block costs the least in operands read twice. */
        while (copies * down * across < wanted) {
            bool rows_split = m / down >= 2 * TL_MR;
            bool columns_split = n / across >= 2 * limits.column_unit;
            if (rows_split && (m / down >= n / across || !columns_split)) {
                down += tl_min_size(down, tl_divide_up(wanted, copies * across) - down);
            } else if (columns_split) {
                across += tl_min_size(across, tl_divide_up(wanted, copies * down) - across);
            } else {
                break;
            }
        }
    }
    blocks.rows = even_side(m, down, TL_MR);
    blocks.columns = even_side(n, across, limits.column_unit);
    blocks.down = down == 1 ? 1 : tl_divide_up(m, blocks.rows);
    blocks.across = across == 1 ? 1 : tl_divide_up(n, blocks.columns);
    blocks.cycles = tl_gemm_cycles(blocks.rows, blocks.columns, k);
    return blocks;
}

bool tl_is_small_n(tl_isa isa, tl_dtype dtype, size_t n, size_t k, size_t taps) {
    size_t lanes = tl_small_n_kernels_for(isa)->most_columns;
    if (dtype != TL_F32 || n == 0 || n > lanes || k < 2 || tl_size_product(k, taps) < 8) {
        return false;
    }
    /* The usual tile has one vector for each term, but waits on its sums unless they are short. */
    size_t work = tl_divide_up(k, TL_QUAD) * tl_divide_up(n * TL_QUAD, lanes);
    return taps == 1 && k <= 64 ? work < k : work <= k + k / 4;
}

typedef struct packed_job {
    tl_gemm_kernel *multiply;
    const tl_gemm_args *whole;
    size_t size;
    tl_blocks blocks;
} packed_job;

static void multiply_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const packed_job *job = argument;
    const tl_gemm_args *whole = job->whole;
    int64_t size = (int64_t)job->size;
    for (size_t index = begin; index < end; index++) {
        tl_block block = tl_block_at(&job->blocks, index);
        tl_gemm_args part = *whole;
        part.m = block.rows;
        part.n = block.columns;
        part.a = (const char *)whole->a + (int64_t)block.row * whole->a_row_stride * size;
        part.b = (const char *)whole->b + block.column * whole->k * job->size;
        part.c = (char *)whole->c +
                 ((int64_t)block.row * whole->c_row_stride + (int64_t)block.column) * size;
        part.epilogue = tl_epilogue_at(whole->epilogue, block.row, block.column, job->size);
        job->multiply(&part);
    }
}

void tl_gemm_run_packed(tl_context *ctx, tl_isa isa, tl_dtype dtype, const tl_gemm_args *product) {
    packed_job job = {.multiply = tl_packed_kernel(isa, dtype, product->n, product->k, 1),
                      .whole = product,
                      .size = tl_element_size(dtype)};
    size_t m = product->m, n = product->n, k = product->k;
    tl_block_limits limits = tl_packed_limits(m, tl_product_kernels_for(isa, dtype)->nr);
    /* Short sums on weights that stay in the cache are best written in whole rows. */
    if (k <= TL_SHORT_K && n * k * job.size <= TL_L2_BUDGET && m >= 8 * TL_MR) {
        limits.columns = limits.column_unit = n;
    }
    job.blocks = tl_gemm_partition(ctx, 1, m, n, k, limits);
    tl_parallel(ctx, job.blocks.down * job.blocks.across, job.blocks.cycles, multiply_blocks, &job);
}
