/* What sharing a bundle and building one have in common. */
#ifndef TL_SHM_NAMED_SHARED_H
#define TL_SHM_NAMED_SHARED_H

#include "shm/segment/segment.h"

/* The last step of a call that created or opened `segment`. `made` is NULL, or the bundle of the
 * segment that the call built, which is destroyed unless that segment got the name. */
tl_status tl_return_bundle(tl_context *ctx, tl_segment *segment, tl_bundle *made, tl_bundle **out);

/* The body of tl_bundle_share. Unless `use` is NULL, it gets the bundle that `*out` will be, and
 * can still fail the call, because a new segment has no name yet. If another process then takes the
 * name first, it is called again with that one's bundle. */
typedef tl_status tl_use_bundle_fn(tl_context *ctx, const tl_bundle *shared, void *user);
tl_status tl_share_bundle(tl_context *ctx, const char *name, const tl_bundle *bundle,
                          const tl_shared_options *options, tl_use_bundle_fn *use, void *user,
                          tl_bundle **out);

#endif
