/* Tensors over the buffers of a segment. */
#ifndef TL_SHM_SEGMENT_BUFFER_H
#define TL_SHM_SEGMENT_BUFFER_H

#include "shm/segment/segment.h"
#include "tenlane/bundle.h"

/* An empty tensor on new storage that covers the segment and ends by calling `release`. On failure
 * that is not called. */
tl_status tl_segment_storage(tl_context *ctx, const tl_segment *segment, tl_release_fn release,
                             void *user, tl_tensor **out);

/* The same, with a reference to the segment, for a kind that needs no tokens: it gives up the
 * descriptor where it can. It lasts until the call ends. */
tl_status tl_segment_as_storage(tl_context *ctx, tl_segment *segment, bool read_only,
                                tl_storage **storage);

/* A view of a field, for a loader that of the buffer's first sample. `storage` may be NULL. */
tl_tensor tl_field_view(const tl_segment *segment, size_t buffer, size_t field,
                        tl_storage *storage);

/* Describes a bundle's tensors and metadata in `*contents`, until the call ends. */
tl_status tl_contents_of_bundle(tl_context *ctx, const tl_bundle *bundle, tl_contents *contents);

/* Copies a bundle that has all the segment's fields into a buffer. */
void tl_copy_to_buffer(tl_context *ctx, const tl_bundle *bundle, const tl_segment *segment,
                       size_t buffer);

/* A buffer as a bundle, with no copy. */
tl_status tl_buffer_as_bundle(tl_context *ctx, const tl_segment *segment, size_t buffer,
                              tl_storage *storage, tl_bundle **out);

/* Whether the segment stays until it is unlinked. */
static inline bool tl_is_persistent(const tl_segment *segment) {
    return tl_header_of(&segment->mapping)->flags & TL_SHARED_PERSISTENT;
}

/* Fails if the segment is persistent, and `bundle` has something that must not be stored. */
tl_status tl_check_may_hold(tl_context *ctx, const tl_segment *segment, const tl_bundle *bundle);

#endif
