/* Attention for the sequences that have more than TL_FEW_QUERIES queries, and for training. */
#ifndef TL_OPS_ATTENTION_FLASH_PREFILL_H
#define TL_OPS_ATTENTION_FLASH_PREFILL_H

#include "ops/attention/flash_plan.h"

/* Fills in `plan->prefill`, which starts as zeros, and allocates its scratch. */
tl_status tl_plan_prefill(tl_context *ctx, tl_attention_plan *plan);

void tl_prefill(tl_context *ctx, const tl_attention_plan *plan);

#endif
