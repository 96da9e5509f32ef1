/* Partitioning a GEMM's result into blocks. */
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
        /* Beyond one for each thread, blocks only balance the load, and should be larger. */
        if (worthwhile > ctx->threads) {
            worthwhile = ctx->threads + (worthwhile - ctx->threads) / 4;
        }
        wanted = worthwhile < (double)wanted ? (size_t)worthwhile : wanted;
        wanted -= wanted > ctx->threads ? wanted % ctx->threads : 0;
        /* The limits may force more blocks than that. If they are few, they should still divide
         * evenly among the threads. */
        size_t needed = copies * down * across;
        if (wanted >= ctx->threads && needed > wanted && needed < 4 * (size_t)ctx->threads) {
            wanted = tl_round_up(needed, ctx->threads);
        }
        /* Halving the longer side of a block adds the least rereading of A and B. */
        while (copies * down * across < wanted) {
            bool rows_split = m / down >= 2 * limits.row_unit;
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
    blocks.rows = even_side(m, down, limits.row_unit);
    blocks.columns = even_side(n, across, limits.column_unit);
    blocks.down = down == 1 ? 1 : tl_divide_up(m, blocks.rows);
    blocks.across = across == 1 ? 1 : tl_divide_up(n, blocks.columns);
    blocks.cycles = tl_gemm_cycles(blocks.rows, blocks.columns, k);
    return blocks;
}
