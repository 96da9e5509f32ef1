/* What sharing a bundle and building one have in common. */
#ifndef TL_SHM_NAMED_SHARED_H
#define TL_SHM_NAMED_SHARED_H

#include "shm/segment/segment.h"

/* The last step of a call that created or opened `segment`. `made` is NULL, or the bundle of the
 * segment that the call built, which is destroyed unless that segment got the name. */
tl_status tl_return_bundle(tl_context *ctx, tl_segment *segment, tl_bundle *made, tl_bundle **out);

#endif
