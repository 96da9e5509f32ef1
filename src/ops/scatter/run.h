/* Finding a scatter's destination, and running the scatter. */
#ifndef TL_OPS_SCATTER_RUN_H
#define TL_OPS_SCATTER_RUN_H

#include "ops/scatter/job.h"

/* tl_result for a scatter into a copy of `x`. It sets the job's `x` and `y`. If the destination is
 * `x` itself, nothing is copied. */
tl_status tl_scatter_result(tl_context *ctx, const tl_tensor *x, tl_tensor **result,
                            tl_scatter_job *job);

/* Runs the job, first copying indices or a source that overlap `y`. It can fail only before it
 * writes. It cannot fail if nothing overlaps, the indices are i64, the values have a compute dtype,
 * and it takes no mean. */
tl_status tl_run_scatter(tl_context *ctx, tl_scatter_job *job);

#endif
