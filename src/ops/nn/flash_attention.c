/* Blockwise attention with an online softmax, as in FlashAttention. Only the scores of one block of
 * queries against one block of keys are ever held, so memory does not grow with the square of the
 * length. The blocks set the order of the sums, so they depend on a sequence's own lengths alone.
 *
 * An operand that is f16, bf16 or strided is staged: each block of it is copied to the scratch, in
 * the dtype of the arithmetic. In decoding, the query heads that share their keys and values (GQA)
 * are stacked as the rows of one block, which reads those once. Neither changes a bit. */
#include "ops/nn/flash_attention.h"

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/matmul.h"
#include "kernels/nn/attention.h"
#include "kernels/prefetch.h"
#include "tensor/check.h"
#include "tensor/copy.h"

#include <math.h>

/* Up to FEW_QUERIES, as in decoding from a KV cache, packing the keys costs more than it saves. */
enum { FEW_QUERIES = 4, QUERY_BLOCK = 22 * TL_MR, KEY_BLOCK = TL_KC };

/* The most rows in a stack of heads, and the keys that stay in L1 while each row takes its turn. */
enum { STACK_ROWS = 32, CACHED_KEYS = 32 };

/* One head's matrix. Strides are in elements. */
typedef struct rows {
    char *data;
    int64_t stride, step; /* between rows, and within one */
    int64_t size;         /* of an element */
    tl_dtype dtype;
} rows;

static void *row_at(rows matrix, size_t row) {
    return matrix.data + (int64_t)row * matrix.stride * matrix.size;
}

static rows from_row(rows matrix, size_t row) {
    matrix.data = row_at(matrix, row);
    return matrix;
}

/* The head of `x` for head `number` of `y`. With grouped-query attention, several share one. */
static inline rows matrix_of(const tl_tensor *x, const tl_tensor *y, size_t number) {
    rows matrix = {x->data, x->strides[x->rank - 2], x->strides[x->rank - 1],
                   (int64_t)tl_element_size(x->dtype), x->dtype};
    for (size_t axis = y->rank - 2; axis-- > 0;) {
        int64_t index = (int64_t)number % y->shape[axis];
        number /= (size_t)y->shape[axis];
        matrix.data += index / (y->shape[axis] / x->shape[axis]) * x->strides[axis] * matrix.size;
    }
    return matrix;
}

/* The matrix that is `count` heads after `matrix` in `x`. */
static rows later_head(rows matrix, const tl_tensor *x, size_t count) {
    if (count != 0) {
        matrix.data += (int64_t)count * x->strides[x->rank - 3] * matrix.size;
    }
    return matrix;
}

static rows dense_rows(const tl_attention_plan *plan, void *data, size_t columns) {
    return (rows){data, (int64_t)columns, 1, (int64_t)tl_element_size(plan->work), plan->work};
}

static tl_copy_side side_of(rows matrix) {
    return (tl_copy_side){{matrix.data, matrix.stride * matrix.size, matrix.step * matrix.size},
                          matrix.dtype};
}

/* Copies `count` rows to `buffer`, and returns the copy. */
static rows staged(const tl_attention_plan *plan, rows matrix, size_t count, size_t columns,
                   void *buffer) {
    rows copy = dense_rows(plan, buffer, columns);
    tl_copy_block(plan->isa, count, columns, side_of(matrix), side_of(copy));
    return copy;
}

static size_t packed_keys_bytes(const tl_gemm_config *gemm, size_t query_size) {
    return gemm->packed_bytes(gemm, (tl_gemm_shape){KEY_BLOCK, query_size, 1});
}

/* Some queries of one head, or of a stack of heads, against some of their keys. */
typedef struct query_block {
    const tl_attention_plan *plan;
    const tl_gemm_config *gemm;
    const tl_attention_kernels *kernels;
    const tl_attention_sequence *sequence;
    char *scratch;
    size_t heads, first, count; /* the rows are `count` queries from `first`, for each head */
    size_t first_key, key_count;
    rows queries, sums, scores; /* with all the rows */
    rows y, mask;               /* of the first head, from the first query */
    rows keys, values;
    void *mask_row;
} query_block;

/* The keys that query `row` may see are from this one ... */
static size_t first_visible(const query_block *block, size_t row) {
    size_t window = block->plan->job->window, end = block->sequence->first_position + row + 1;
    return window != 0 && end > window ? end - window : 0;
}

/* ... up to this one, which is not included. */
static size_t end_of_visible(const query_block *block, size_t row) {
    const tl_attention_sequence *sequence = block->sequence;
    return sequence->causal ? tl_min_size(sequence->keys, sequence->first_position + row + 1)
                            : sequence->keys;
}

/* The rows need not exist, since a prefetch reads nothing. */
static inline void prefetch_rows(rows matrix, size_t first, size_t end, size_t columns) {
    const uintptr_t stride = (uintptr_t)(matrix.stride * matrix.size);
    const size_t bytes = matrix.step == 1 ? columns * (size_t)matrix.size : 0;
    for (size_t row = first; row < end; row++) {
        for (size_t at = 0; at < bytes; at += TL_CACHE_LINE) {
            tl_prefetch((uintptr_t)matrix.data + row * stride + at);
            __asm__ volatile(""); /* or gcc removes the loop as having no effect */
        }
    }
}

/* Where the keys are staged or serve several rows, the dot products run from L1 and leave the
 * memory idle. So each row also prefetches its share of the next keys, and of these keys' values.
 */
static void score_by_dots(const query_block *block) {
    const tl_attention_plan *plan = block->plan;
    const tl_matmul_kernels *kernels = tl_matmul_kernels_for(plan->isa, plan->work);
    size_t row_count = block->heads * block->count;
    bool runs_from_l1 = plan->stages_keys || row_count > 1;
    size_t turn = runs_from_l1 ? CACHED_KEYS : KEY_BLOCK;
    for (size_t done = 0; done < block->key_count; done += turn) {
        size_t count = tl_min_size(turn, block->key_count - done);
        rows keys = from_row(block->keys, block->first_key + done);
        if (plan->stages_keys) {
            keys = staged(plan, keys, count, plan->query_size,
                          block->scratch + plan->scratch.keys_or_values);
        }
        for (size_t row = 0; row < row_count; row++) {
            if (runs_from_l1) {
                size_t first = block->first_key + done + row * count / row_count;
                size_t end = block->first_key + done + (row + 1) * count / row_count;
                prefetch_rows(block->values, first, end, plan->value_size);
                prefetch_rows(block->keys, first + turn, end + turn, plan->query_size);
            }
            char *scores = (char *)row_at(block->scores, row) + (int64_t)done * block->scores.size;
            kernels->dots(count, plan->query_size, row_at(block->queries, row), keys.data,
                          keys.stride, scores);
        }
    }
}

static void score_by_gemm(const query_block *block) {
    const tl_attention_plan *plan = block->plan;
    const tl_gemm_config *gemm = block->gemm;
    void *packed = block->scratch + plan->scratch.packed;
    rows keys = from_row(block->keys, block->first_key);
    if (keys.dtype != plan->work) { /* the packer takes any strides */
        keys = staged(plan, keys, block->key_count, plan->query_size,
                      block->scratch + plan->scratch.keys_or_values);
    }
    gemm->pack_b(gemm, (tl_gemm_shape){block->key_count, plan->query_size, 1},
                 (tl_gemm_matrix){keys.data, keys.step, keys.stride}, packed);
    gemm->multiply(&(tl_gemm_args){.m = block->count,
                                   .n = tl_round_up(block->key_count, gemm->nr),
                                   .k = plan->query_size,
                                   .a = block->queries.data,
                                   .a_row_stride = block->queries.stride,
                                   .a_column_stride = 1,
                                   .b = packed,
                                   .b_is_packed = true,
                                   .c = block->scores.data,
                                   .c_row_stride = block->scores.stride});
}

/* The index of `key` in the block of keys, clamped to its two ends. */
static size_t within_block(const query_block *block, size_t key) {
    return tl_min_size(tl_max_size(key, block->first_key) - block->first_key, block->key_count);
}

/* The scores of query `i` of a head, with its mask. A head's queries must come in order, from 0. */
static inline tl_scores scores_of(const query_block *block, size_t head, size_t i) {
    const tl_attention_plan *plan = block->plan;
    if (block->mask_row != NULL && (i == 0 || block->mask.stride != 0)) {
        rows mask = later_head(block->mask, &plan->job->mask, head);
        int64_t step = mask.step * mask.size;
        tl_copy_run(plan->isa, block->key_count,
                    (char *)row_at(mask, i) + (int64_t)block->first_key * step, mask.dtype, step,
                    block->mask_row, plan->work, block->scores.size);
    }
    return (tl_scores){.values = row_at(block->scores, head * block->count + i),
                       .count = block->key_count,
                       .expired = within_block(block, first_visible(block, block->first + i)),
                       .visible = within_block(block, end_of_visible(block, block->first + i)),
                       .scale = plan->job->scale,
                       .mask = block->mask_row,
                       .mask_is_bool = block->mask.dtype == TL_BOOL};
}

/* sums += weights * V. The values are packed if that pays and they fit where the keys were. */
static void mix_all_values(const query_block *block, tl_gemm_args args) {
    const tl_gemm_config *gemm = block->gemm;
    if (block->count > gemm->matmul.unpacked_rows_cached &&
        gemm->packed_bytes(gemm, (tl_gemm_shape){args.n, KEY_BLOCK, 1}) <=
            packed_keys_bytes(gemm, block->plan->query_size)) {
        void *packed = block->scratch + block->plan->scratch.packed;
        gemm->pack_b(gemm, (tl_gemm_shape){args.n, args.k, 1},
                     (tl_gemm_matrix){args.b, args.b_row_stride, 1}, packed);
        args.b = packed;
        args.b_is_packed = true;
    }
    gemm->multiply(&args);
}

/* A masked value has a weight of zero, which would not cancel an infinity or NaN. So the GEMM takes
 * only the finite elements, and the others are added for the queries that attend to them. The block
 * has one head. */
static void mix_seen_values(const query_block *block, rows values, tl_gemm_args product) {
    const tl_attention_plan *plan = block->plan;
    rows finite = dense_rows(plan, block->scratch + plan->scratch.packed, plan->value_size);
    bool all_finite[KEY_BLOCK] = {0};
    for (size_t key = 0; key < block->key_count; key++) {
        all_finite[key] =
            block->kernels->keep_finite(row_at(values, key), row_at(finite, key), plan->value_size);
    }
    product.b = finite.data;
    product.b_row_stride = finite.stride;
    block->gemm->multiply(&product);
    for (size_t i = 0; i < block->count; i++) {
        tl_scores weights = scores_of(block, 0, i);
        for (size_t key = weights.expired; key < weights.visible; key++) {
            if (!all_finite[key]) {
                block->kernels->add_not_finite(&weights, key, row_at(values, key),
                                               row_at(block->sums, i), plan->value_size);
            }
        }
    }
}

static void mix_values(const query_block *block, bool accumulates, bool only_seen) {
    const tl_attention_plan *plan = block->plan;
    rows values = from_row(block->values, block->first_key);
    if (plan->stages_values) {
        values = staged(plan, values, block->key_count, plan->value_size,
                        block->scratch + plan->scratch.keys_or_values);
    }
    tl_gemm_args product = {.m = block->heads * block->count,
                            .n = plan->value_size,
                            .k = block->key_count,
                            .a = block->scores.data,
                            .a_row_stride = block->scores.stride,
                            .a_column_stride = 1,
                            .b = values.data,
                            .b_row_stride = values.stride,
                            .scratch = block->scratch,
                            .c = block->sums.data,
                            .c_row_stride = block->sums.stride,
                            .accumulates = accumulates};
    if (only_seen) {
        mix_seen_values(block, values, product);
    } else {
        mix_all_values(block, product);
    }
}

/* Leaves the block's results in its sums. Returns whether any is NaN. */
static bool attend_block(query_block *block, bool mixes_only_seen) {
    const size_t row_count = block->heads * block->count, value_size = block->plan->value_size;
    tl_online_softmax softmax[QUERY_BLOCK];
    for (size_t row = 0; row < row_count; row++) {
        softmax[row] = (tl_online_softmax){-INFINITY, 0};
    }

    size_t begin = first_visible(block, block->first);
    size_t end = end_of_visible(block, block->first + block->count - 1);
    for (size_t start = begin; start < end; start += KEY_BLOCK) {
        block->first_key = start;
        block->key_count = tl_min_size(KEY_BLOCK, end - start);
        (block->sequence->queries <= FEW_QUERIES ? score_by_dots : score_by_gemm)(block);
        for (size_t head = 0; head < block->heads; head++) {
            for (size_t i = 0; i < block->count; i++) {
                size_t row = head * block->count + i;
                tl_scores scores = scores_of(block, head, i);
                void *earlier = start != begin ? row_at(block->sums, row) : NULL;
                block->kernels->softmax_step(&scores, &softmax[row], earlier, value_size);
            }
        }
        mix_values(block, start != begin, mixes_only_seen);
    }
    bool has_nan = false;
    for (size_t row = 0; row < row_count; row++) {
        has_nan |=
            block->kernels->softmax_finish(&softmax[row], row_at(block->sums, row), value_size);
    }
    return has_nan;
}

/* Points the block at `heads` heads from head `number`, and stages their queries. */
static void load_heads(query_block *block, size_t number, size_t heads) {
    const tl_attention_plan *plan = block->plan;
    const tl_flash_attention_job *job = plan->job;
    block->heads = heads;
    block->keys = matrix_of(&job->key, &job->y, number);
    block->values = matrix_of(&job->value, &job->y, number);
    block->y = from_row(matrix_of(&job->y, &job->y, number), block->first);
    block->sums = plan->stages_sums
                      ? dense_rows(plan, block->scratch + plan->scratch.sums, plan->value_size)
                      : block->y;
    if (job->mask.data != NULL) {
        block->mask = from_row(matrix_of(&job->mask, &job->y, number), block->first);
        block->mask_row = row_at(block->scores, QUERY_BLOCK);
    }
    rows queries = from_row(matrix_of(&job->query, &job->y, number), block->first);
    block->queries = queries;
    if (plan->stages_queries) {
        block->queries = dense_rows(plan, block->scratch + plan->scratch.queries, plan->query_size);
        for (size_t head = 0; head < heads; head++) {
            staged(plan, later_head(queries, &job->query, head), block->count, plan->query_size,
                   row_at(block->queries, head * block->count));
        }
    }
}

static void store_heads(const query_block *block) {
    const tl_attention_plan *plan = block->plan;
    for (size_t head = 0; plan->stages_sums && head < block->heads; head++) {
        tl_copy_block(plan->isa, block->count, plan->value_size,
                      side_of(from_row(block->sums, head * block->count)),
                      side_of(later_head(block->y, &plan->job->y, head)));
    }
}

/* A masked value can affect a result only by making it NaN, so only such a block is redone. That
 * goes a head at a time, so that no head's bits depend on the others in its stack. */
static void attend_heads(query_block *block, size_t number, size_t heads) {
    if (heads > 1) {
        load_heads(block, number, heads);
        if (!attend_block(block, false)) {
            store_heads(block);
            return;
        }
    }
    for (size_t head = 0; head < heads; head++) {
        load_heads(block, number + head, 1);
        if (attend_block(block, false) && (block->sequence->causal || block->mask_row != NULL)) {
            attend_block(block, true);
        }
        store_heads(block);
    }
}

/* The queries in each block of a sequence. Smaller blocks skip more of what a causal mask hides. */
static size_t block_rows(const tl_attention_sequence *sequence) {
    return tl_balanced_block(tl_max_size(sequence->queries, 1),
                             sequence->causal ? QUERY_BLOCK / 2 : QUERY_BLOCK);
}

/* An item is one block of queries of one stack. A shorter sequence has items with no queries. */
static void attend_items(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const tl_attention_plan *plan = argument;
    const size_t stacks = tl_divide_up(plan->group, plan->stack); /* in a group */
    query_block block = {.plan = plan,
                         .gemm = tl_default_gemm_for(plan->isa, plan->work),
                         .kernels = tl_attention_kernels_for(plan->isa, plan->work),
                         .scratch = tl_scratch_of(plan->scratch.memory, thread)};
    block.scores = dense_rows(plan, block.scratch + plan->scratch.scores, KEY_BLOCK);
    for (size_t item = begin; item < end; item++) {
        size_t stack = item / plan->blocks, in_group = stack % stacks * plan->stack;
        size_t number = stack / stacks * plan->group + in_group;
        block.sequence = &plan->job->sequences[number / plan->sequence_heads];
        size_t most = block_rows(block.sequence);
        block.first = item % plan->blocks * most;
        if (block.first < block.sequence->queries) {
            block.count = tl_min_size(most, block.sequence->queries - block.first);
            attend_heads(&block, number, tl_min_size(plan->stack, plan->group - in_group));
        }
    }
}

/* Sets the plan's blocks and costs, and returns the most queries that a block has for one head. */
static size_t measure_sequences(tl_attention_plan *plan) {
    const tl_flash_attention_job *job = plan->job;
    const double features = (double)plan->query_size + (double)plan->value_size;
    size_t most_rows = 1;
    for (size_t i = 0; i < job->sequence_count; i++) {
        const tl_attention_sequence *sequence = &job->sequences[i];
        size_t count = block_rows(sequence), blocks = tl_divide_up(sequence->queries, count);
        size_t keys = job->window != 0 ? tl_min_size(job->window, sequence->keys) : sequence->keys;
        double terms = (double)plan->sequence_heads * (double)keys;
        plan->cycles += terms * (double)(blocks * (count + 3)) * (features + 32) / 16;
        plan->flops += 2 * terms * (double)sequence->queries * features;
        plan->blocks = tl_max_size(plan->blocks, blocks);
        most_rows = tl_max_size(most_rows, count);
    }
    return most_rows;
}

/* Stacks as many heads as share their keys and values, but leaves a stack for each thread. */
static void plan_stacks(const tl_context *ctx, tl_attention_plan *plan, size_t queries) {
    const tl_flash_attention_job *job = plan->job;
    if (job->y.rank < 3 || queries > FEW_QUERIES) {
        return;
    }
    size_t axis = job->y.rank - 3;
    size_t by_keys = (size_t)(job->y.shape[axis] / job->key.shape[axis]);
    size_t by_values = (size_t)(job->y.shape[axis] / job->value.shape[axis]);
    size_t fewer = tl_min_size(by_keys, by_values);
    plan->group = tl_max_size(by_keys, by_values) % fewer == 0 ? fewer : 1;
    size_t threads = plan->cycles >= 2 * ctx->grain.cycles ? ctx->threads : 1;
    size_t most = tl_min_size(STACK_ROWS / queries, tl_divide_up(plan->heads, threads));
    plan->stack = tl_balanced_block(plan->group, tl_max_size(most, 1));
}

static bool needs_staging(const tl_attention_plan *plan, const tl_tensor *x) {
    return x->dtype != plan->work || !tl_has_layout(x, TL_LAYOUT_ADJACENT_ROWS);
}

/* Adds `bytes` to the scratch that ends at `*end`, and returns where they start. */
static size_t reserve(size_t *end, size_t bytes) {
    size_t start = *end;
    *end = tl_size_aligned(tl_size_sum(start, bytes));
    return start;
}

/* The GEMM kernel's own scratch comes first, and a row of the mask follows the scores. */
static tl_status allocate_scratch(tl_context *ctx, tl_attention_plan *plan, size_t row_count) {
    const size_t size = tl_element_size(plan->work);
    const size_t key_bytes = tl_size_product(plan->query_size, KEY_BLOCK * size);
    const size_t value_bytes = tl_size_product(plan->value_size, KEY_BLOCK * size);
    const size_t packed_bytes =
        packed_keys_bytes(tl_default_gemm_for(plan->isa, plan->work), plan->query_size);
    tl_attention_scratch *parts = &plan->scratch;
    size_t end = TL_GEMM_SCRATCH_BYTES;
    parts->scores = reserve(&end, (QUERY_BLOCK + 1) * size * KEY_BLOCK);
    parts->packed = reserve(&end, tl_max_size(packed_bytes, value_bytes));
    parts->queries = reserve(
        &end, plan->stages_queries ? tl_size_product(plan->query_size, row_count * size) : 0);
    parts->keys_or_values = reserve(&end, tl_max_size(plan->stages_keys ? key_bytes : 0,
                                                      plan->stages_values ? value_bytes : 0));
    parts->sums =
        reserve(&end, plan->stages_sums ? tl_size_product(plan->value_size, row_count * size) : 0);
    return tl_scratch_per_thread(ctx, end, &parts->memory);
}

tl_status tl_flash_attention_plan(tl_context *ctx, const tl_flash_attention_job *job,
                                  tl_attention_plan *plan) {
    size_t rank = job->y.rank;
    *plan = (tl_attention_plan){.job = job,
                                .isa = ctx->isa,
                                .work = tl_compute_dtype(job->y.dtype),
                                .query_size = (size_t)job->key.shape[rank - 1],
                                .value_size = (size_t)job->y.shape[rank - 1],
                                .heads = (size_t)tl_shape_count(job->y.shape, rank - 2),
                                .group = 1,
                                .stack = 1};
    if (tl_count(&job->y) == 0) {
        return TL_OK;
    }
    plan->sequence_heads = plan->heads / job->sequence_count;
    size_t queries = measure_sequences(plan);
    plan_stacks(ctx, plan, queries);
    plan->stages_queries = plan->stack > 1 || needs_staging(plan, &job->query);
    plan->stages_keys = needs_staging(plan, &job->key);
    plan->stages_values = needs_staging(plan, &job->value);
    plan->stages_sums = plan->stack > 1 || needs_staging(plan, &job->y);
    return allocate_scratch(ctx, plan, plan->stack * queries);
}

void tl_flash_attention(tl_context *ctx, const tl_attention_plan *plan) {
    size_t items =
        plan->heads / plan->group * tl_divide_up(plan->group, plan->stack) * plan->blocks;
    if (items != 0) {
        ctx->flops = plan->flops;
        tl_parallel(ctx, items, plan->cycles / (double)items, attend_items, plan);
    }
}
