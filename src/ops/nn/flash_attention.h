/* Attention on validated operands, a block of queries and a block of keys at a time. */
#ifndef TL_OPS_NN_FLASH_ATTENTION_H
#define TL_OPS_NN_FLASH_ATTENTION_H

#include "core/parallel.h"
#include "tensor/tensor.h"

/* The tensors are `[..., heads, rows, columns]`, with the same axes before the heads. All but the
 * mask are f32 or f64 with contiguous rows. Each one's number of heads divides that of `y`. */
typedef struct tl_flash_attention_job {
    tl_tensor query, key, value, y;
    tl_tensor mask; /* has no data if there is none */
    double scale;
    bool causal;
    int64_t first_position; /* of the first query among the keys */
    tl_thread_scratch scratch;
} tl_flash_attention_job;

/* The scratch for each thread, for queries and values of so many features. */
size_t tl_flash_attention_scratch_bytes(tl_isa isa, tl_dtype dtype, size_t query_size,
                                        size_t value_size);

void tl_flash_attention(tl_context *ctx, const tl_flash_attention_job *job);

#endif
