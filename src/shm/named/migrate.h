/* Opening a segment that may be of format 1. */
#ifndef TL_SHM_NAMED_MIGRATE_H
#define TL_SHM_NAMED_MIGRATE_H

#include "shm/segment/segment.h"

/* As tl_segment_attach, but a persistent segment of format 1 that no process is using is migrated
 * first. A nonzero `timeout_ns` limits the wait for another caller that is migrating it. */
tl_status tl_attach_or_migrate(tl_context *ctx, tl_segment *segment, const tl_path *path,
                               tl_segment_kind kind, int64_t timeout_ns);

#endif
