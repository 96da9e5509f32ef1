/* Blockwise attention with an online softmax, as in FlashAttention. Only the scores of one block of
 * queries against one block of keys are ever held, so memory does not grow with the square of the
 * length. The blocks set the order of the sums, so they depend on the shapes alone. */
#include "ops/nn/flash_attention.h"

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/matmul.h"
#include "kernels/nn/attention.h"
#include "tensor/copy.h"

#include <math.h>

/* Up to FEW_QUERIES, as in decoding from a KV cache, packing the keys costs more than it saves. */
enum { FEW_QUERIES = 4, QUERY_BLOCK = 22 * TL_MR, KEY_BLOCK = TL_KC };

typedef struct attention_plan {
    const tl_flash_attention_job *job;
    tl_isa isa;
    const tl_gemm_config *gemm;
    size_t queries, keys, query_size, value_size;
    size_t block_rows, blocks; /* for each head */
} attention_plan;

/* Rows of one head's matrix. */
typedef struct rows {
    char *data;
    int64_t stride; /* in elements */
    int64_t size;   /* of an element */
} rows;

static void *row_at(rows matrix, size_t row) {
    return matrix.data + (int64_t)row * matrix.stride * matrix.size;
}

/* The head of `x` for head `number` of `y`. With grouped-query attention, several share one. */
static rows matrix_of(const tl_tensor *x, const tl_tensor *y, size_t number) {
    rows matrix = {x->data, x->strides[x->rank - 2], (int64_t)tl_element_size(x->dtype)};
    for (size_t axis = y->rank - 2; axis-- > 0;) {
        int64_t index = (int64_t)number % y->shape[axis];
        number /= (size_t)y->shape[axis];
        matrix.data += index / (y->shape[axis] / x->shape[axis]) * x->strides[axis] * matrix.size;
    }
    return matrix;
}

static size_t packed_keys_bytes(const tl_gemm_config *gemm, size_t query_size) {
    return gemm->packed_bytes(gemm, (tl_gemm_shape){KEY_BLOCK, query_size, 1});
}

/* The GEMM kernel's scratch, a block of scores, a row of the mask, and a block of keys or values.
 */
size_t tl_flash_attention_scratch_bytes(tl_isa isa, tl_dtype dtype, size_t query_size,
                                        size_t value_size) {
    size_t row_bytes = KEY_BLOCK * tl_element_size(dtype);
    size_t copy_bytes = tl_max_size(packed_keys_bytes(tl_default_gemm_for(isa, dtype), query_size),
                                    tl_size_product(value_size, row_bytes));
    return tl_size_sum(TL_GEMM_SCRATCH_BYTES + (QUERY_BLOCK + 1) * row_bytes, copy_bytes);
}

/* scores = Q * K^T */
static void score(const attention_plan *plan, rows queries, size_t count, rows keys,
                  size_t key_count, rows scores, void *packed) {
    const tl_gemm_config *gemm = plan->gemm;
    if (plan->queries <= FEW_QUERIES) {
        const tl_matmul_kernels *kernels = tl_matmul_kernels_for(plan->isa, gemm->dtype);
        for (size_t i = 0; i < count; i++) {
            kernels->dots(key_count, plan->query_size, row_at(queries, i), keys.data, keys.stride,
                          row_at(scores, i));
        }
        return;
    }
    gemm->pack_b(gemm, (tl_gemm_shape){key_count, plan->query_size, 1},
                 (tl_gemm_matrix){keys.data, 1, keys.stride}, packed);
    gemm->multiply(&(tl_gemm_args){.m = count,
                                   .n = tl_round_up(key_count, gemm->nr),
                                   .k = plan->query_size,
                                   .a = queries.data,
                                   .a_row_stride = queries.stride,
                                   .a_column_stride = 1,
                                   .b = packed,
                                   .b_is_packed = true,
                                   .c = scores.data,
                                   .c_row_stride = scores.stride});
}

/* y += weights * V. The values are packed if that pays and they fit where the keys were. */
static void mix_values(const attention_plan *plan, tl_gemm_args args, void *packed) {
    const tl_gemm_config *gemm = plan->gemm;
    if (args.m > gemm->matmul.unpacked_rows_cached &&
        gemm->packed_bytes(gemm, (tl_gemm_shape){args.n, KEY_BLOCK, 1}) <=
            packed_keys_bytes(gemm, plan->query_size)) {
        gemm->pack_b(gemm, (tl_gemm_shape){args.n, args.k, 1},
                     (tl_gemm_matrix){args.b, args.b_row_stride, 1}, packed);
        args.b = packed;
        args.b_is_packed = true;
    }
    gemm->multiply(&args);
}

/* The keys that query `row` may see. */
static size_t visible_keys(const attention_plan *plan, size_t row) {
    return plan->job->causal ? tl_min_size(plan->keys, (size_t)plan->job->first_position + row + 1)
                             : plan->keys;
}

/* Some queries of one head, against some of its keys. */
typedef struct query_block {
    size_t first, count;
    size_t first_key, key_count;
    rows queries, y, mask; /* from the first query */
    rows keys, values;
    rows scores;
    void *mask_row;
    void *copy;  /* of the keys, and then of the values */
    void *spare; /* the GEMM kernel's scratch */
} query_block;

static query_block block_at(const attention_plan *plan, size_t item, char *scratch) {
    const tl_flash_attention_job *job = plan->job;
    size_t number = item / plan->blocks, first = item % plan->blocks * plan->block_rows;
    query_block block = {.first = first,
                         .count = tl_min_size(plan->block_rows, plan->queries - first),
                         .queries = matrix_of(&job->query, &job->y, number),
                         .y = matrix_of(&job->y, &job->y, number),
                         .keys = matrix_of(&job->key, &job->y, number),
                         .values = matrix_of(&job->value, &job->y, number)};
    block.queries.data = row_at(block.queries, first);
    block.y.data = row_at(block.y, first);
    if (job->mask.data != NULL) {
        block.mask = matrix_of(&job->mask, &job->y, number);
        block.mask.data = row_at(block.mask, first);
    }
    block.scores = (rows){scratch + TL_GEMM_SCRATCH_BYTES, KEY_BLOCK, block.y.size};
    block.mask_row = job->mask.data != NULL ? row_at(block.scores, QUERY_BLOCK) : NULL;
    block.spare = scratch;
    block.copy = row_at(block.scores, QUERY_BLOCK + 1);
    return block;
}

/* The scores of query `i`, with its mask. The queries must come in order, from 0. */
static inline tl_scores scores_of(const attention_plan *plan, const query_block *block, size_t i) {
    const tl_tensor *mask = &plan->job->mask;
    if (block->mask_row != NULL && (i == 0 || block->mask.stride != 0)) {
        int64_t step = mask->strides[mask->rank - 1] * block->mask.size;
        tl_copy_run(plan->isa, block->key_count,
                    (char *)row_at(block->mask, i) + (int64_t)block->first_key * step, mask->dtype,
                    step, block->mask_row, plan->job->y.dtype, block->y.size);
    }
    size_t visible =
        tl_max_size(visible_keys(plan, block->first + i), block->first_key) - block->first_key;
    return (tl_scores){
        row_at(block->scores, i), block->key_count, tl_min_size(visible, block->key_count),
        plan->job->scale,         block->mask_row,  mask->dtype == TL_BOOL};
}

/* A masked value has a weight of zero, which would not cancel an infinity or NaN. So the GEMM takes
 * only the finite elements, and the others are added for the queries that attend to them. */
static void mix_seen_values(const attention_plan *plan, const query_block *block,
                            tl_gemm_args product) {
    const tl_attention_kernels *kernels = tl_attention_kernels_for(plan->isa, plan->job->y.dtype);
    rows values = {row_at(block->values, block->first_key), block->values.stride,
                   block->values.size};
    rows finite = {block->copy, (int64_t)plan->value_size, values.size};
    bool all_finite[KEY_BLOCK] = {0};
    for (size_t key = 0; key < block->key_count; key++) {
        all_finite[key] =
            kernels->keep_finite(row_at(values, key), row_at(finite, key), plan->value_size);
    }
    product.b = finite.data;
    product.b_row_stride = finite.stride;
    plan->gemm->multiply(&product);
    for (size_t i = 0; i < block->count; i++) {
        tl_scores weights = scores_of(plan, block, i);
        for (size_t key = 0; key < weights.visible; key++) {
            if (!all_finite[key]) {
                kernels->add_not_finite(&weights, key, row_at(values, key), row_at(block->y, i),
                                        plan->value_size);
            }
        }
    }
}

/* Returns whether any result is NaN. */
static bool attend_block(const attention_plan *plan, query_block *block, bool mixes_only_seen) {
    const tl_attention_kernels *kernels = tl_attention_kernels_for(plan->isa, plan->job->y.dtype);
    tl_online_softmax softmax[QUERY_BLOCK];
    for (size_t i = 0; i < block->count; i++) {
        softmax[i] = (tl_online_softmax){-INFINITY, 0};
    }

    size_t end = visible_keys(plan, block->first + block->count - 1);
    for (size_t start = 0; start < end; start += KEY_BLOCK) {
        block->first_key = start;
        block->key_count = tl_min_size(KEY_BLOCK, end - start);
        score(plan, block->queries, block->count,
              (rows){row_at(block->keys, start), block->keys.stride, block->keys.size},
              block->key_count, block->scores, block->copy);
        for (size_t i = 0; i < block->count; i++) {
            tl_scores scores = scores_of(plan, block, i);
            kernels->softmax_step(&scores, &softmax[i], start != 0 ? row_at(block->y, i) : NULL,
                                  plan->value_size);
        }
        tl_gemm_args product = {.m = block->count,
                                .n = plan->value_size,
                                .k = block->key_count,
                                .a = block->scores.data,
                                .a_row_stride = block->scores.stride,
                                .a_column_stride = 1,
                                .b = row_at(block->values, start),
                                .b_row_stride = block->values.stride,
                                .scratch = block->spare,
                                .c = block->y.data,
                                .c_row_stride = block->y.stride,
                                .accumulates = start != 0};
        if (mixes_only_seen) {
            mix_seen_values(plan, block, product);
        } else {
            mix_values(plan, product, block->copy);
        }
    }
    bool has_nan = false;
    for (size_t i = 0; i < block->count; i++) {
        has_nan |= kernels->softmax_finish(&softmax[i], row_at(block->y, i), plan->value_size);
    }
    return has_nan;
}

/* A masked value can affect a result only by making it NaN, so only such a block is redone. */
static void attend_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const attention_plan *plan = argument;
    for (size_t item = begin; item < end; item++) {
        query_block block = block_at(plan, item, tl_scratch_of(plan->job->scratch, thread));
        if (attend_block(plan, &block, false) && (plan->job->causal || block.mask_row != NULL)) {
            attend_block(plan, &block, true);
        }
    }
}

void tl_flash_attention(tl_context *ctx, const tl_flash_attention_job *job) {
    if (tl_count(&job->y) == 0) {
        return;
    }
    size_t rank = job->y.rank;
    attention_plan plan = {.job = job,
                           .isa = ctx->isa,
                           .gemm = tl_default_gemm_for(ctx->isa, job->y.dtype),
                           .queries = (size_t)job->y.shape[rank - 2],
                           .keys = (size_t)job->key.shape[rank - 2],
                           .query_size = (size_t)job->key.shape[rank - 1],
                           .value_size = (size_t)job->y.shape[rank - 1]};
    /* Smaller blocks skip more of what a causal mask hides. */
    plan.blocks = tl_divide_up(plan.queries, job->causal ? QUERY_BLOCK / 2 : QUERY_BLOCK);
    plan.block_rows = tl_divide_up(plan.queries, plan.blocks);
    plan.blocks = tl_divide_up(plan.queries, plan.block_rows);
    double cycles = (double)(plan.block_rows + 3) * (double)plan.keys *
                    (double)(plan.query_size + plan.value_size + 32) / 16;
    size_t heads = (size_t)tl_shape_count(job->y.shape, rank - 2);
    ctx->flops = 2.0 * (double)(heads * plan.queries) * (double)plan.keys *
                 (double)(plan.query_size + plan.value_size);
    tl_parallel(ctx, heads * plan.blocks, cycles, attend_blocks, &plan);
}
