/* The steps that opening a segment and creating one have in common. */
#ifndef TL_SHM_SEGMENT_HOLDER_H
#define TL_SHM_SEGMENT_HOLDER_H

#include "shm/segment/segment.h"
#include "shm/segment/wait.h"

tl_status tl_read_shared_options(tl_context *ctx, const tl_shared_options *given,
                                 tl_segment_kind kind, bool creating, tl_shared_options *options);

/* A holder of nothing yet, which lasts until the call ends. The name has been checked. */
tl_status tl_segment_new(tl_context *ctx, const char *name, uint64_t flags, tl_segment **out);

tl_status tl_segment_map(tl_context *ctx, tl_segment *segment);

/* Holds the living segment at `path`, or gives TL_ERR_NOT_FOUND with no message. Kind zero only
 * asks whether there is one, and gives TL_ERR_EXISTS if so. */
tl_status tl_segment_attach(tl_context *ctx, tl_segment *segment, const tl_path *path,
                            tl_segment_kind kind);

/* Sets `*out`, and the options' `created`. */
tl_status tl_segment_give(tl_context *ctx, tl_segment *segment, const tl_shared_options *options,
                          tl_segment **out);

/* For waiting until another process has removed a name, which takes it microseconds. */
tl_backoff tl_backoff_for_a_step(void);

#endif
