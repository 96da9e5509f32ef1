/* Scattering through buffers: for values that are narrower than their compute dtype, for means, and
 * for indices that are narrow and many. */
#ifndef TL_OPS_SCATTER_SLOTS_H
#define TL_OPS_SCATTER_SLOTS_H

#include "ops/scatter/job.h"

/* Runs the whole job, which has at least one index. It can fail only before it writes. */
tl_status tl_scatter_through_slots(tl_context *ctx, const tl_scatter_job *scatter,
                                   const tl_scatter_rows *rows);

#endif
