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
    TL_BY_GEMV,
    TL_BY_DOTS,
    TL_BY_SMALL_N,
    TL_BY_PACKING,
} tl_gemm_method;

typedef struct tl_gemm_plan {
    tl_gemm_method method;
    const tl_product_kernels *product;
    const tl_matrix_kernels *matrix;
    const tl_small_n_kernels *small_n;
    const tl_blis_kernel *blis;
    tl_gemv_plan gemv;
    size_t size;   /* of an element */
    size_t mr, nr; /* the tile of BLIS's kernel, or else of Tenlane's */
    tl_gemm_args whole;
    int64_t b_column_stride;
    tl_blocks blocks;
    tl_iterator batch; /* over the matrices of `c`, `a` and `b` */
    tl_thread_scratch scratch;
} tl_gemm_plan;

/* Rows that are a multiple of a large power of two apart fall in a few of a cache's sets. */
static inline bool tl_stride_is_multiple_of(const tl_gemm_plan *plan, int64_t row_stride,
                                            int64_t bytes) {
    return row_stride * (int64_t)plan->size % bytes == 0;
}

static inline bool tl_a_aliases_in_cache(const tl_gemm_plan *plan, const tl_gemm_args *args) {
    return args->a_column_stride == 1 &&
           tl_stride_is_multiple_of(plan, args->a_row_stride, 8 << 10) && args->n >= 512;
}

/* For each thread, once the blocks are cut. */
size_t tl_gemm_scratch_bytes(const tl_gemm_plan *plan);

/* An item is one block of one matrix. */
tl_task_fn tl_gemm_macrokernel;

#endif
