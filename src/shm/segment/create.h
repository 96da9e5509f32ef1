/* The steps of creating a segment, for a creator that writes the file before it has a layout. */
#ifndef TL_SHM_SEGMENT_CREATE_H
#define TL_SHM_SEGMENT_CREATE_H

#include "shm/segment/segment.h"

/* Gives a new segment an empty, held file with no name. It fails for an unfit file system. Any
 * other failure is an errno in `*error`, for the caller to report. */
tl_status tl_segment_create_file(tl_context *ctx, tl_segment *segment, int *error);

/* If `error` means that the file system is full, removes all of this user's stale segments and
 * returns true. */
bool tl_make_room(const tl_runtime *runtime, int error);

/* Writes the header of a mapped segment, and so makes this process its first holder. */
void tl_segment_write_header(tl_segment *segment, const tl_header *header);

/* Makes the file match `segment->layout`, maps it and writes its header. */
typedef tl_status tl_complete_fn(tl_context *ctx, tl_segment *segment, const tl_header *header,
                                 void *user);

/* As tl_segment_create, for a segment from tl_segment_new that has no layout or mapping. `complete`
 * is called only once the name has been found free, and a failure gives the file no name. `*out` is
 * `fresh`, or the existing segment that TL_SHARED_OR_OPEN opened. */
tl_status tl_segment_publish(tl_context *ctx, tl_segment *fresh, const char *name,
                             const tl_contents *contents, tl_complete_fn *complete, void *user,
                             const tl_shared_options *given, tl_segment **out);

#endif
