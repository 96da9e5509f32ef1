/* Running the optimisation passes. */
#ifndef TL_GRAPH_PASSES_DRIVER_H
#define TL_GRAPH_PASSES_DRIVER_H

#include "graph/graph.h"

/* The `optimize` stage of graph/load.h. It leaves out the passes that `skip_passes` names, and
 * refuses a name that it does not know. TL_MODEL_NO_PASSES leaves out all but mend_atan2. */
tl_status tl_run_passes(tl_context *ctx, tl_module *module);

/* The name of pass `index`, in the order in which they run, or NULL past the end. */
const char *tl_pass_name(size_t index);

#endif
