/* The plan of a batched GEMM whose operands are not prepacked, and the task that computes its
 * blocks: the cache-blocking and packing loops around a kernel. */
#ifndef TL_GEMM_MACROKERNEL_H
#define TL_GEMM_MACROKERNEL_H

#include "gemm/gemv.h"
#include "gemm/partition.h"
#include "kernels/gemm/matmul.h"
#include "tensor/iterator.h"

typedef enum {
    TL_BY_INTEGERS,
    TL_BY_DOTS,     /* GEMV on a transposed B */
    TL_BY_GEMV,     /* GEMV on a row-major B */
    TL_BY_UNPACKED, /* the default kernel is given a row-major B */
    TL_BY_PACKING,  /* B is packed a block at a time, and A too if the config has `pack_a` */
} tl_gemm_method;

typedef struct tl_gemm_plan {
    tl_gemm_method method;
    const tl_gemm_config *config; /* the default one, unless the method is TL_BY_PACKING */
    const tl_matmul_kernels *kernels;
    tl_gemv_plan gemv;
    size_t size; /* of an element */
    tl_gemm_args whole;
    int64_t b_column_stride;
    /* With TL_BY_PACKING, `whole` may be the transposed product, B^T * A^T. Its `c`, `c_row_stride`
     * and `epilogue` are still those of C, into which each block is transposed from scratch. */
    bool is_transposed;
    tl_blocks blocks;
    tl_iterator batch; /* over the matrices of C, A and B */
    tl_thread_scratch scratch;
} tl_gemm_plan;

/* Rows whose stride is a multiple of a large power of two alias: they fall in a few cache sets. */
static inline bool tl_stride_is_multiple_of(const tl_gemm_plan *plan, int64_t row_stride,
                                            int64_t bytes) {
    return row_stride * (int64_t)plan->size % bytes == 0;
}

/* Whether the rows of A alias, and are read often enough to repay copying them. */
static inline bool tl_a_aliases_in_cache(const tl_gemm_plan *plan, const tl_gemm_args *args) {
    enum { ALIASING_BYTES = 8 << 10, MIN_COLUMNS = 512 };
    return args->a_column_stride == 1 && args->n >= MIN_COLUMNS &&
           tl_stride_is_multiple_of(plan, args->a_row_stride, ALIASING_BYTES);
}

/* The same for the columns of a column-major A, whose blocks are then copied to row-major. */
static inline bool tl_transposes_a(const tl_gemm_plan *plan, const tl_gemm_args *args) {
    enum { ALIASING_BYTES = 512, MIN_COLUMNS = 128 };
    return args->a_row_stride == 1 && args->n >= MIN_COLUMNS &&
           tl_stride_is_multiple_of(plan, args->a_column_stride, ALIASING_BYTES);
}

/* Whether the method TL_BY_PACKING copies each block of A. */
static inline bool tl_copies_a(const tl_gemm_plan *plan, const tl_gemm_args *args) {
    return plan->config->pack_a != NULL || tl_a_aliases_in_cache(plan, args) ||
           tl_transposes_a(plan, args);
}

/* Whether A has so few rows that a transposed B is best read in place, by dot products. */
static inline bool tl_suits_dots(const tl_gemm_plan *plan) {
    enum { MAX_ROWS = 4 };
    const tl_gemm_args *args = &plan->whole;
    return args->a_column_stride == 1 && args->b_row_stride == 1 && args->m <= MAX_ROWS &&
           args->k >= tl_logical_nr(plan->size);
}

static inline bool tl_epilogue_has_work(const tl_epilogue *epilogue) {
    return epilogue->bias != NULL || epilogue->residual != NULL || epilogue->clamps ||
           epilogue->activate != NULL;
}

/* A product of no terms, with which the default kernel only applies an epilogue to C. */
static inline tl_gemm_args tl_epilogue_alone(const tl_epilogue *epilogue, size_t m, size_t n,
                                             void *c, int64_t c_row_stride) {
    return (tl_gemm_args){.m = m,
                          .n = n,
                          .a = c,
                          .a_column_stride = 1,
                          .b = c,
                          .b_is_packed = true,
                          .c = c,
                          .c_row_stride = c_row_stride,
                          .accumulates = true,
                          .epilogue = *epilogue};
}

/* What the profiler reports. */
static inline const char *tl_gemm_method_name(tl_gemm_method method, const tl_gemm_config *config) {
    static const char *const names[] = {[TL_BY_INTEGERS] = "integer GEMM",
                                        [TL_BY_DOTS] = "dot products",
                                        [TL_BY_GEMV] = "GEMV",
                                        [TL_BY_UNPACKED] = "GEMM on B in place"};
    return method == TL_BY_PACKING ? config->name : names[method];
}

/* For each thread, once `blocks` is set. */
size_t tl_gemm_scratch_bytes(const tl_gemm_plan *plan);

/* Its argument is the plan. An item is one block of one matrix of the batch. */
tl_task_fn tl_gemm_macrokernel;

#endif
