/* Attention on validated operands, a block of queries and a block of keys at a time. */
#ifndef TL_OPS_ATTENTION_FLASH_ATTENTION_H
#define TL_OPS_ATTENTION_FLASH_ATTENTION_H

#include "ops/attention/flash_plan.h"

/* Sets the plan's sizes, and leaves its two methods with nothing to do. The job must outlive it. */
void tl_flash_attention_describe(const tl_context *ctx, const tl_flash_attention_job *job,
                                 tl_attention_plan *plan);

/* The same, and plans the methods. Allocates their scratch, and touches no operand. */
tl_status tl_flash_attention_plan(tl_context *ctx, const tl_flash_attention_job *job,
                                  tl_attention_plan *plan);

void tl_flash_attention(tl_context *ctx, const tl_attention_plan *plan);

#endif
