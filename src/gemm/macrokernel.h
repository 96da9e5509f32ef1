/* A batch of unprepared products whose method has been chosen, and the doing of its blocks. */
#ifndef TL_GEMM_MACROKERNEL_H
#define TL_GEMM_MACROKERNEL_H

#include "gemm/gemv.h"
#include "gemm/partition.h"
#include "kernels/gemm/blis.h"
#include "tensor/iterator.h"

typedef enum {
    TL_BY_INTEGERS,
    TL_BY_TILES,
    TL_BY_FEW_ROWS,
    TL_BY_DOTS,
    TL_BY_THIN,
    TL_BY_PACKING,
} tl_multiply_method;

typedef struct tl_multiplying {
    tl_multiply_method method;
    const tl_product_kernels *product;
    const tl_matrix_kernels *matrix;
    const tl_thin_kernels *thin;
    const tl_blis_kernel *blis;
    tl_few_rows_plan few_rows;
    size_t size;   /* of an element */
    size_t mr, nr; /* the tile of BLIS's kernel, or else of Tenlane's */
    tl_product whole;
    int64_t b_step;
    tl_blocks blocks;
    tl_iterator batch; /* over the matrices of `c`, `a` and `b` */
    tl_thread_scratch scratch;
} tl_multiplying;

/* Rows that are a multiple of a large power of two apart fall in a few of a cache's sets. */
static inline bool tl_rows_apart_by(const tl_multiplying *j, int64_t row_stride, int64_t bytes) {
    return row_stride * (int64_t)j->size % bytes == 0;
}

static inline bool tl_left_collides(const tl_multiplying *j, const tl_product *p) {
    return p->a_step == 1 && tl_rows_apart_by(j, p->a_row, 8 << 10) && p->n >= 512;
}

/* For each thread, once the blocks are cut. */
size_t tl_multiplying_scratch_bytes(const tl_multiplying *j);

/* An item is one block of one matrix. */
tl_task_fn tl_multiply_blocks;

#endif
