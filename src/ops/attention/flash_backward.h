/* The gradient of attention on validated operands, in memory linear in the lengths. */
#ifndef TL_OPS_ATTENTION_FLASH_BACKWARD_H
#define TL_OPS_ATTENTION_FLASH_BACKWARD_H

#include "ops/attention/flash_plan.h"

/* All have the rank of the result. The last four are written, have contiguous rows, and are NULL if
 * they are not wanted. */
typedef struct tl_attention_gradients {
    const tl_tensor *y;
    const tl_tensor *query;       /* has the result's leading axes */
    const tl_tensor *key, *value; /* have their operands' shapes */
    const tl_tensor *mask;        /* has every key, broadcasts along other axes, and is added to */
} tl_attention_gradients;

/* `plan` is from tl_flash_attention_describe. Its job has one sequence, at least one key, a result
 * that is not empty, and the statistics of the forward pass. */
tl_status tl_flash_backward(tl_context *ctx, const tl_attention_plan *plan,
                            const tl_attention_gradients *gradients);

#endif
