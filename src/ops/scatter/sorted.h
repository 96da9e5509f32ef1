/* Scattering slices whose result must be finished once: narrow values, and means. */
#ifndef TL_OPS_SCATTER_SORTED_H
#define TL_OPS_SCATTER_SORTED_H

#include "ops/scatter/job.h"

/* Whether a job that has slices has one list of indices for all, and slices long enough to pay for
 * sorting it. */
bool tl_is_worth_sorting(const tl_scatter_job *job, const tl_scatter_rows *rows);

/* Runs the whole job, which does not replace. It can fail only before it writes. */
tl_status tl_scatter_sorted(tl_context *ctx, const tl_scatter_job *job,
                            const tl_scatter_rows *rows);

#endif
