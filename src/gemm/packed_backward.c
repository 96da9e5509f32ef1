/* Multiplying a gradient by a layer's weight, a block of its rows at a time. The blocks set the
 * order of the sums, and follow from the weight's shape alone. */
#include "gemm/packed_backward.h"

#include "kernels/gemm/gemm.h"
#include "tensor/view.h"

/* Each block reads and writes C again, so it needs enough rows to repay that. */
enum { MIN_BLOCK_ROWS = 64, MAX_BLOCK_ROWS = 384, BLOCK_ELEMENTS = 512 << 10 };
enum { MAX_REUSED_ELEMENTS = 4 << 20 };
enum { UNPACK_CYCLES = 2 }; /* for each element */

static tl_status allocate_packed(tl_context *ctx, tl_repacker *repacker) {
    const tl_gemm_shape block = {repacker->weight.shape.k, repacker->block_rows, 1};
    repacker->packed = tl_scratch(ctx, tl_packed_bytes(repacker->gemm, block));
    return tl_allocated(repacker->packed);
}

tl_status tl_repacker_for_layer(tl_context *ctx, const tl_packed_weight *weight, bool is_reused,
                                tl_repacker *repacker) {
    const tl_dtype dtype = weight->gemm->dtype;
    const size_t columns = tl_max_size(weight->shape.k, 1);
    size_t limit =
        tl_min_size(tl_max_size(BLOCK_ELEMENTS / columns, MIN_BLOCK_ROWS), MAX_BLOCK_ROWS);
    if (is_reused && weight->rows <= MAX_REUSED_ELEMENTS / columns) {
        limit = weight->rows;
    }
    *repacker = (tl_repacker){*weight, tl_default_gemm_for(ctx->isa, dtype),
                              .block_rows = tl_balanced_block(weight->rows, limit)};
    repacker->staging = tl_scratch(ctx, repacker->block_rows * columns * tl_element_size(dtype));
    TL_TRY(tl_allocated(repacker->staging));
    return allocate_packed(ctx, repacker);
}

/* Packing a matrix that has the config's dtype cannot fail. */
static void pack_block(tl_context *ctx, const tl_repacker *repacker, const tl_tensor *block) {
    const tl_tensor columns = tl_transposed(block, 0, 1);
    (void)tl_pack_weights(ctx, repacker->gemm, &columns, repacker->packed);
}

tl_status tl_repacker_for_tensor(tl_context *ctx, const tl_tensor *weight, tl_repacker *repacker) {
    const size_t rows = (size_t)weight->shape[0];
    *repacker = (tl_repacker){.weight = {.shape.k = (size_t)weight->shape[1], .rows = rows},
                              .gemm = tl_default_gemm_for(ctx->isa, weight->dtype),
                              .block_rows = rows,
                              .is_ready = true};
    TL_TRY(allocate_packed(ctx, repacker));
    pack_block(ctx, repacker, weight);
    return TL_OK;
}

typedef struct unpack_job {
    const tl_repacker *repacker;
    size_t first_row;
} unpack_job;

static void unpack_rows(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const unpack_job *job = argument;
    const tl_packed_weight *weight = &job->repacker->weight;
    const tl_gemm_config *gemm = weight->gemm;
    const size_t group_rows = weight->rows / weight->groups, nr = gemm->nr;
    for (size_t i = begin; i < end; i++) {
        const size_t group = (job->first_row + i) / group_rows;
        const size_t row = (job->first_row + i) % group_rows;
        const size_t first = row / nr * nr, width = tl_min_size(nr, group_rows - first);
        gemm->unpack_b(gemm, weight->shape, weight->data,
                       first * weight->groups + group * width + row % nr,
                       job->repacker->staging + i * weight->shape.k * tl_element_size(gemm->dtype));
    }
}

static void repack(tl_context *ctx, tl_repacker *repacker, size_t first_row, size_t rows) {
    const size_t columns = repacker->weight.shape.k;
    tl_parallel(ctx, rows, UNPACK_CYCLES * (double)columns, unpack_rows,
                &(unpack_job){repacker, first_row});
    const tl_tensor block = tl_over(repacker->staging, repacker->gemm->dtype,
                                    (int64_t[]){(int64_t)rows, (int64_t)columns}, 2);
    pack_block(ctx, repacker, &block);
    repacker->is_ready = rows == repacker->weight.rows;
}

void tl_multiply_by_weight(tl_context *ctx, tl_repacker *repacker, const tl_tensor *a,
                           const tl_tensor *c, bool accumulates) {
    if (tl_count(c) == 0) {
        return;
    }
    const size_t rows = repacker->weight.rows;
    tl_gemm_args args = {.m = (size_t)c->shape[0],
                         .n = (size_t)c->shape[1],
                         .a_row_stride = a->strides[0],
                         .a_column_stride = 1,
                         .b = repacker->packed,
                         .b_is_packed = true,
                         .c = c->data,
                         .c_row_stride = c->strides[0]};
    size_t start = 0;
    do {
        args.k = tl_min_size(repacker->block_rows, rows - start);
        args.a = a->data + start * tl_element_size(a->dtype);
        args.accumulates = accumulates || start != 0;
        if (!repacker->is_ready) {
            repack(ctx, repacker, start, args.k);
        }
        tl_gemm_run_packed(ctx, repacker->gemm, &args, (tl_thread_scratch){0});
        start += args.k;
    } while (start < rows);
    ctx->flops += 2.0 * (double)tl_count(c) * (double)rows;
    ctx->kernel = repacker->gemm->name;
}
