/* The automatic sweep of stale segments, when a runtime first creates one. */
#ifndef TL_SHM_NAMED_SWEEP_H
#define TL_SHM_NAMED_SWEEP_H

#include "core/state.h"

/* The first call on a runtime removes this user's stale segments in all namespaces, up to a limit.
 * It reports no errors: what it misses is left to the next runtime. */
void tl_sweep_once(tl_runtime *runtime);

#endif
