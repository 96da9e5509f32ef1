/* An attention job, and the plan by which its two methods run it. */
#ifndef TL_OPS_ATTENTION_FLASH_PLAN_H
#define TL_OPS_ATTENTION_FLASH_PLAN_H

#include "core/parallel.h"
#include "kernels/random/dropout_mask.h"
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
    /* Has no data, or receives each query's largest score and its sum of exponentials about that.
     * The two are the log-sum-exp, in a form that a large score does not round. */
    tl_tensor statistics;
    double scale;
    const tl_dropout_mask *dropout; /* NULL, or for the weights in row-major order */
    size_t window;                  /* the most keys that a causal query sees, or 0 for no limit */
    /* One for all heads, or one for each index of the first axis. */
    const tl_attention_sequence *sequences;
    size_t sequence_count;
} tl_flash_attention_job;

/* For the sequences with few queries. The offsets are into a thread's scratch. */
typedef struct tl_decode_plan {
    size_t stack, stacks;          /* the most heads that an item takes, and the items of a span */
    size_t spans;                  /* the most that a sequence has, if they are items; or else 1 */
    size_t query_size, value_size; /* padded for the kernels */
    bool stages_keys, stages_values;
    double cycles;
    size_t queries, scores, mask, staging, partials, partial_bytes;
    char *shared_partials; /* one for each item, if `spans` is above 1 */
    tl_thread_scratch scratch;
} tl_decode_plan;

/* The scratch in which a panel of queries and a block of keys are made ready for the kernels. */
typedef struct tl_panel_buffers {
    bool stages_keys, stages_values;
    size_t mask, dropout, draws, staging, keys, values;
} tl_panel_buffers;

/* For the other sequences. */
typedef struct tl_prefill_plan {
    size_t block, blocks; /* the queries in an item, and the items of the longest group */
    double cycles;
    size_t queries, states, scores;
    tl_panel_buffers buffers;
    tl_thread_scratch scratch;
} tl_prefill_plan;

typedef struct tl_attention_plan {
    const tl_flash_attention_job *job;
    tl_isa isa;
    tl_dtype work; /* f32 or f64 */
    size_t query_size, value_size;
    size_t heads, sequence_heads; /* of all sequences, and of one */
    size_t group;                 /* consecutive query heads with the same keys and values */
    double flops;
    tl_decode_plan decode;
    tl_prefill_plan prefill;
} tl_attention_plan;

#endif
