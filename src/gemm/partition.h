/* Partitioning a GEMM's result into blocks, for the cache and for threads. No sum is split, so the
 * blocks may depend on the thread count without changing a bit. */
#ifndef TL_GEMM_PARTITION_H
#define TL_GEMM_PARTITION_H

#include "core/parallel.h"
#include "kernels/gemm/config.h"

typedef struct tl_blocks {
    size_t m, n;
    size_t rows, columns; /* of a block; the last ones may have fewer */
    size_t down, across;  /* the number of blocks */
    double cycles;        /* for each */
} tl_blocks;

typedef struct tl_block {
    size_t row, rows, column, columns;
} tl_block;

typedef struct tl_block_limits {
    size_t rows, columns;         /* at most */
    size_t row_unit, column_unit; /* blocks start at their multiples */
    size_t per_thread;            /* the blocks to aim for, where there are several threads */
} tl_block_limits;

/* Starting and storing a tile costs about as much as this many terms. */
enum { TL_TILE_OVERHEAD_TERMS = 12 };

/* A rough cost. With few rows the time goes into loading B, and with few columns A. */
static inline double tl_gemm_cycles(size_t m, size_t n, size_t k) {
    return (double)(m + 2) * (double)(tl_round_up(n, 8) + 6) *
           (double)(k + TL_TILE_OVERHEAD_TERMS) / 15;
}

/* For a batch of `copies` GEMMs of this size. */
tl_blocks tl_gemm_partition(const tl_context *ctx, size_t copies, size_t m, size_t n, size_t k,
                            tl_block_limits limits);

/* The index along the longer side varies slowest. Threads claim blocks from opposite ends, so each
 * then reads its own half of the larger operand. */
static inline tl_block tl_block_at(const tl_blocks *blocks, size_t index) {
    bool tall = blocks->m >= blocks->n;
    size_t inner = tall ? blocks->across : blocks->down;
    size_t row = (tall ? index / inner : index % inner) * blocks->rows;
    size_t column = (tall ? index % inner : index / inner) * blocks->columns;
    return (tl_block){row, tl_min_size(blocks->rows, blocks->m - row), column,
                      tl_min_size(blocks->columns, blocks->n - column)};
}

#endif
