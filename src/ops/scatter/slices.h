/* Scattering where each index moves a whole contiguous slice, such as a row of a table. */
#ifndef TL_OPS_SCATTER_SLICES_H
#define TL_OPS_SCATTER_SLICES_H

#include "ops/scatter/job.h"

/* Whether neighbouring rows are adjacent in memory, and have the same indices. */
bool tl_has_slices(const tl_scatter_job *job, const tl_scatter_rows *rows);

/* Applies the job's `combine` alone, which has a kernel for its dtype. */
void tl_scatter_slices(tl_context *ctx, const tl_scatter_job *job, const tl_scatter_rows *rows);

#endif
