/* Attention on validated operands, a block of queries and a block of keys at a time. */
#ifndef TL_OPS_NN_FLASH_ATTENTION_H
#define TL_OPS_NN_FLASH_ATTENTION_H

#include "core/parallel.h"
#include "tensor/tensor.h"

/* The leading rows of a head that are in use. The others are neither read nor written. */
typedef struct tl_attention_sequence {
    size_t queries, keys;
    size_t first_position; /* of the first query among the keys */
    bool causal;
} tl_attention_sequence;

/* The tensors are `[..., heads, rows, columns]`, with the same axes before the heads, and any
 * strides. Each one's number of heads divides that of `y`. All are f64, or none is. */
typedef struct tl_flash_attention_job {
    tl_tensor query, key, value, y;
    tl_tensor mask; /* has no data if there is none */
    double scale;
    size_t window; /* the most keys that a causal query sees, or 0 for no limit */
    /* One for all heads, or one for each index of the first axis. */
    const tl_attention_sequence *sequences;
    size_t sequence_count;
} tl_flash_attention_job;

/* Where the parts of a thread's scratch start. The last three are for operands that the kernels
 * cannot use in place, and hold one block in the dtype of the arithmetic. */
typedef struct tl_attention_scratch {
    tl_thread_scratch memory;
    size_t scores, packed, queries, keys_or_values, sums;
} tl_attention_scratch;

typedef struct tl_attention_plan {
    const tl_flash_attention_job *job;
    tl_isa isa;
    tl_dtype work; /* f32 or f64 */
    size_t query_size, value_size;
    size_t heads, sequence_heads; /* of all sequences, and of one */
    size_t group;                 /* consecutive query heads with the same keys and values */
    size_t stack;                 /* the most heads of a group that one block takes */
    size_t blocks;                /* of queries, in the longest sequence */
    double cycles, flops;
    bool stages_queries, stages_keys, stages_values, stages_sums;
    tl_attention_scratch scratch;
} tl_attention_plan;

/* Allocates the scratch, and touches no operand. The job must outlive the plan. */
tl_status tl_flash_attention_plan(tl_context *ctx, const tl_flash_attention_job *job,
                                  tl_attention_plan *plan);

void tl_flash_attention(tl_context *ctx, const tl_attention_plan *plan);

#endif
