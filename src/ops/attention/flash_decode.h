/* Attention for the sequences that have at most TL_FEW_QUERIES queries. */
#ifndef TL_OPS_ATTENTION_FLASH_DECODE_H
#define TL_OPS_ATTENTION_FLASH_DECODE_H

#include "ops/attention/flash_plan.h"

/* Fills in `plan->decode`, which starts as zeros, and allocates its scratch. */
tl_status tl_plan_decode(tl_context *ctx, tl_attention_plan *plan);

void tl_decode(tl_context *ctx, const tl_attention_plan *plan);

#endif
