/* Attention on validated operands, a block of queries and a block of keys at a time. */
#ifndef TL_OPS_NN_FLASH_ATTENTION_H
#define TL_OPS_NN_FLASH_ATTENTION_H

#include "ops/nn/flash_plan.h"

/* Allocates the scratch, and touches no operand. The job must outlive the plan. */
tl_status tl_flash_attention_plan(tl_context *ctx, const tl_flash_attention_job *job,
                                  tl_attention_plan *plan);

void tl_flash_attention(tl_context *ctx, const tl_attention_plan *plan);

#endif
