/* A shortcut past tl_for_each_row for the few rows of a decoding step, which take less time to
 * compute than to plan. */
#ifndef TL_OPS_NN_FEW_ROWS_H
#define TL_OPS_NN_FEW_ROWS_H

#include "tensor/rows.h"

/* tl_for_each_row, for a job with no pieces. If it is too small for threads, and
 * each operand is evenly spaced rows that need no buffer, it calls `kernel` at once. */
tl_status tl_for_few_rows(tl_context *ctx, const tl_row_job *job);

#endif
