/* The loops of each method, over one block of C. */
#include "gemm/macrokernel.h"

#include "kernels/movement/transpose.h"
#include "kernels/prefetch.h"

#include <string.h>

enum { C, A, B };

static void *at(const tl_gemm_plan *plan, const void *base, size_t row, int64_t row_stride,
                size_t column, int64_t step) {
    return (char *)base +
           ((int64_t)row * row_stride + (int64_t)column * step) * (int64_t)plan->size;
}

static void by_integers(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    plan->kernels->multiply_integers(args);
}

static void by_unpacked(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    plan->config->multiply(args);
}

static void by_gemv(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    plan->gemv.kernel(args, plan->gemv.kc);
}

/* A few columns at a time, so that they are still in the cache for the next row of A. */
static void by_dots(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    const tl_matmul_kernels *kernels = plan->kernels;
    size_t step = args->m == 1 ? args->n : plan->config->nr;
    for (size_t column = 0; column < args->n; column += step) {
        const size_t n = tl_min_size(step, args->n - column);
        const void *b = at(plan, args->b, 0, 0, column, plan->b_column_stride);
        for (size_t row = 0; row < args->m; row++) {
            const void *a = at(plan, args->a, row, args->a_row_stride, 0, 0);
            void *c = at(plan, args->c, row, args->c_row_stride, column, 1);
            if (kernels->dots_of_two_rows != NULL && row + 1 < args->m) {
                kernels->dots_of_two_rows(n, args->k, a, args->a_row_stride, b,
                                          plan->b_column_stride, c, args->c_row_stride);
                row++;
            } else {
                kernels->dots(n, args->k, a, b, plan->b_column_stride, c);
            }
        }
    }
}

static size_t packed_k(const tl_gemm_plan *plan) {
    const size_t limit = plan->whole.kc != 0 ? plan->whole.kc : plan->config->kc;
    return tl_round_up(tl_balanced_block(plan->whole.k, limit), plan->config->kr);
}

/* BLIS's microkernels read ahead into a spare panel. */
static size_t packed_b_bytes(const tl_gemm_plan *plan) {
    const tl_gemm_config *config = plan->config;
    const size_t spare = config->pack_a != NULL ? config->nr : 0;
    tl_gemm_shape shape = {plan->blocks.columns + spare, packed_k(plan), 1};
    return tl_size_aligned(config->packed_bytes(config, shape));
}

/* The bytes from one row of a copy to the next: an odd number of cache lines, so that the rows do
 * not alias. */
static size_t spread_stride(const tl_gemm_plan *plan, size_t columns) {
    return tl_size_aligned(columns * plan->size) | TL_ALIGNMENT;
}

static void transpose(const tl_gemm_plan *plan, size_t rows, size_t columns, const void *from,
                      int64_t from_stride, void *to, int64_t to_stride) {
    tl_transpose_kernels_for(plan->config->isa, plan->config->dtype)
        ->transpose(rows, columns, from, from_stride, to, to_stride);
}

/* Replaces A, which is row-major or column-major, by a row-major copy. */
static void copy_rows(const tl_gemm_plan *plan, tl_gemm_args *args, char *copy) {
    const size_t bytes = spread_stride(plan, args->k);
    const int64_t stride = (int64_t)(bytes / plan->size);
    if (args->a_column_stride != 1) {
        transpose(plan, args->k, args->m, args->a, args->a_column_stride, copy, stride);
    }
    for (size_t row = 0; args->a_column_stride == 1 && row < args->m; row++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a plan that packs has scratch */
        memcpy(copy + row * bytes, at(plan, args->a, row, args->a_row_stride, 0, 0),
               args->k * plan->size);
    }
    args->a = copy;
    args->a_row_stride = stride;
    args->a_column_stride = 1;
}

/* Multiplies by a packed block of B, `mc` rows at a time. If B is one panel wide, A is read only
 * once, and gains nothing from those blocks. */
static void multiply_rows(const tl_gemm_plan *plan, const tl_gemm_args *args, char *a_copy) {
    const tl_gemm_config *config = plan->config;
    size_t block_m = tl_round_up(tl_balanced_block(args->m, config->mc), config->mr);
    if (args->n <= config->nr && config->pack_a == NULL) {
        block_m = args->m;
    }
    for (size_t row = 0; row < args->m; row += block_m) {
        tl_gemm_args part = *args;
        part.m = tl_min_size(block_m, args->m - row);
        part.a = at(plan, args->a, row, args->a_row_stride, 0, 0);
        part.c = at(plan, args->c, row, args->c_row_stride, 0, 0);
        part.epilogue = tl_epilogue_at(args->epilogue, row, 0, plan->size);
        if (config->pack_a != NULL) {
            config->pack_a(config, part.m, part.k,
                           (tl_gemm_matrix){part.a, part.a_row_stride, part.a_column_stride},
                           a_copy);
            part.a = a_copy;
        } else if (tl_copies_a(plan, args)) {
            copy_rows(plan, &part, a_copy);
        }
        config->multiply(&part);
    }
}

static void by_packing(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    const tl_gemm_config *config = plan->config;
    const size_t block_k = packed_k(plan);
    char *a_copy = (char *)scratch + packed_b_bytes(plan);
    tl_gemm_args part = *args;
    part.b = scratch;
    part.b_is_packed = true;
    for (size_t start = 0; start < args->k; start += block_k) {
        part.k = tl_min_size(block_k, args->k - start);
        part.a = at(plan, args->a, 0, 0, start, args->a_column_stride);
        part.accumulates = args->accumulates || start != 0;
        part.epilogue = start + part.k == args->k ? args->epilogue : (tl_epilogue){0};
        tl_gemm_matrix b = {at(plan, args->b, start, args->b_row_stride, 0, 0), args->b_row_stride,
                            plan->b_column_stride};
        config->pack_b(config, (tl_gemm_shape){part.n, part.k, 1}, b, scratch);
        multiply_rows(plan, &part, a_copy);
    }
}

static size_t transposed_c_bytes(const tl_gemm_plan *plan) {
    return plan->is_transposed ? plan->blocks.rows * spread_stride(plan, plan->blocks.columns) : 0;
}

static void by_transposing(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    tl_gemm_args sums = *args;
    sums.c = scratch;
    sums.c_row_stride = (int64_t)(spread_stride(plan, args->n) / plan->size);
    sums.epilogue = (tl_epilogue){0};
    by_packing(plan, &sums, (char *)scratch + transposed_c_bytes(plan));
    transpose(plan, args->m, args->n, scratch, sums.c_row_stride, args->c, args->c_row_stride);
    if (tl_epilogue_has_work(&args->epilogue)) {
        const tl_gemm_args rest =
            tl_epilogue_alone(&args->epilogue, args->n, args->m, args->c, args->c_row_stride);
        plan->config->multiply(&rest);
    }
}

/* The kernels read a small B as several short streams, which no hardware prefetcher follows. So
 * where those of a batch are adjacent, and too many for L2, the next one is prefetched. This is its
 * size, or else zero. */
static size_t bytes_to_prefetch(const tl_gemm_plan *plan) {
    enum { MAX_BYTES = 16 << 10, MIN_TOTAL = 1 << 20 };
    const size_t bytes = plan->whole.k * plan->whole.n * plan->size;
    const bool suits = bytes <= MAX_BYTES && (size_t)plan->batch.count * bytes >= MIN_TOTAL &&
                       plan->batch.strides[B][0] == (int64_t)bytes;
    return suits ? bytes : 0;
}

void tl_gemm_macrokernel(const void *argument, size_t begin, size_t end, uint32_t thread) {
    static void (*const methods[])(const tl_gemm_plan *, const tl_gemm_args *,
                                   void *) = {[TL_BY_INTEGERS] = by_integers,
                                              [TL_BY_UNPACKED] = by_unpacked,
                                              [TL_BY_GEMV] = by_gemv,
                                              [TL_BY_DOTS] = by_dots,
                                              [TL_BY_PACKING] = by_packing};
    const tl_gemm_plan *plan = argument;
    size_t per_matrix = plan->blocks.down * plan->blocks.across;
    void *scratch = plan->scratch.base != NULL ? tl_scratch_of(plan->scratch, thread) : NULL;
    const size_t b_bytes = bytes_to_prefetch(plan);
    tl_cursor matrices;
    tl_cursor_seek(&matrices, &plan->batch, (int64_t)(begin / per_matrix));
    for (size_t item = begin, index = begin % per_matrix; item < end; item++) {
        tl_block block = tl_block_at(&plan->blocks, index);
        tl_gemm_args part = plan->whole;
        part.m = block.rows;
        part.n = block.columns;
        part.scratch = scratch;
        part.a = at(plan, matrices.data[A], block.row, part.a_row_stride, 0, 0);
        part.b = at(plan, matrices.data[B], 0, 0, block.column, plan->b_column_stride);
        const size_t row = plan->is_transposed ? block.column : block.row;
        const size_t column = plan->is_transposed ? block.row : block.column;
        part.c = at(plan, matrices.data[C], row, part.c_row_stride, column, 1);
        part.epilogue = tl_epilogue_at(part.epilogue, row, column, plan->size);
        if (b_bytes != 0 && index == 0) {
            tl_prefetch_bytes((uintptr_t)matrices.data[B] + b_bytes, b_bytes);
        }
        (plan->is_transposed ? by_transposing : methods[plan->method])(plan, &part, scratch);
        if (++index == per_matrix) {
            index = 0;
            tl_cursor_advance(&matrices, &plan->batch, 1);
        }
    }
}

size_t tl_gemm_scratch_bytes(const tl_gemm_plan *plan) {
    const tl_gemm_config *config = plan->config;
    const tl_gemm_args *args = &plan->whole;
    if (plan->method == TL_BY_UNPACKED) {
        bool copies_edge = args->k > TL_SHORT_K && args->n % config->nr != 0;
        return args->packs_b || copies_edge ? TL_GEMM_SCRATCH_BYTES : 0;
    }
    if (plan->method == TL_BY_GEMV) {
        return tl_gemv_needs_scratch(args) ? TL_GEMM_SCRATCH_BYTES : 0;
    }
    if (plan->method != TL_BY_PACKING) {
        return 0;
    }
    /* A block's rows are rounded up to a panel, and one more is read ahead. */
    size_t a_rows = tl_min_size(plan->blocks.rows, config->mc) + 2 * config->mr;
    tl_gemm_args block = *args;
    block.n = plan->blocks.columns;
    return transposed_c_bytes(plan) + packed_b_bytes(plan) +
           (tl_copies_a(plan, &block) ? a_rows * spread_stride(plan, packed_k(plan)) : 0);
}
