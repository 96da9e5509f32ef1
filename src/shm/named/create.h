/* Naming a segment whose file the caller builds. */
#ifndef TL_SHM_NAMED_CREATE_H
#define TL_SHM_NAMED_CREATE_H

#include "shm/segment/segment.h"

/* Makes the file match `segment->layout`, maps it and writes its header. */
typedef tl_status tl_complete_fn(tl_context *ctx, tl_segment *segment, const tl_header *header,
                                 void *user);

/* As tl_segment_create, for a segment from tl_segment_new that has no layout or mapping. `complete`
 * is called only once the name has been found free or is to be
 * replaced, and a failure gives the file no name. `*out` is
 * `fresh`, or the existing segment that TL_SHARED_OR_OPEN opened. */
tl_status tl_segment_publish(tl_context *ctx, tl_segment *fresh, const char *name,
                             const tl_contents *contents, tl_complete_fn *complete, void *user,
                             const tl_shared_options *given, tl_segment **out);

#endif
