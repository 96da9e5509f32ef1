/* Tensors and bundles that are views of a segment's buffers. */
#ifndef TL_SHM_SEGMENT_BUFFER_H
#define TL_SHM_SEGMENT_BUFFER_H

#include "shm/segment/segment.h"
#include "tenlane/bundle.h"

/* An empty tensor whose new storage covers the segment, and calls `release` when it is freed. On
 * failure `release` is not called. */
tl_status tl_segment_storage(tl_context *ctx, const tl_segment *segment, tl_release_fn release,
                             void *user, tl_tensor **out);

/* Storage that covers the segment and holds a reference to it. It is released when the call
 * ends. */
tl_status tl_segment_as_storage(tl_context *ctx, tl_segment *segment, bool read_only,
                                tl_storage **storage);

/* A view of one field of a buffer: for a loader, of its first sample. `storage` may be NULL. */
tl_tensor tl_field_view(const tl_segment *segment, size_t buffer, size_t field,
                        tl_storage *storage);

/* Lists a bundle's tensors and metadata in `*contents`, in scratch memory of the current call. With
 * `has_types` the segment has a typed table. */
tl_status tl_list_contents(tl_context *ctx, const tl_bundle *bundle, bool has_types,
                           tl_contents *contents);

/* The same for a bundle that must be whole, with a typed table only if it needs one. */
tl_status tl_contents_of_bundle(tl_context *ctx, const tl_bundle *bundle, tl_contents *contents);

/* Copies a bundle that has all the segment's fields into a buffer. Only reading a lazy tensor can
 * fail. */
tl_status tl_copy_to_buffer(tl_context *ctx, const tl_bundle *bundle, const tl_segment *segment,
                            size_t buffer);

/* A bundle of zero-copy views of a buffer, which is destroyed if the call fails. */
tl_status tl_buffer_as_tensors(tl_context *ctx, const tl_segment *segment, size_t buffer,
                               tl_storage *storage, tl_bundle **out);

/* The same with the table's metadata. It sets `*out` only on success. */
tl_status tl_buffer_as_bundle(tl_context *ctx, const tl_segment *segment, size_t buffer,
                              tl_storage *storage, tl_bundle **out);

/* The bundle of a segment of that kind, which it makes read-only and holds. */
tl_status tl_segment_as_bundle(tl_context *ctx, tl_segment *segment, tl_bundle **out);

/* Whether the segment stays until it is unlinked. */
static inline bool tl_is_persistent(const tl_segment *segment) {
    return tl_header_of(&segment->mapping)->flags & TL_SHARED_PERSISTENT;
}

/* Fails if the segment is persistent, and `bundle` has something that must not be stored. */
tl_status tl_check_storable_in(tl_context *ctx, const tl_segment *segment, const tl_bundle *bundle);

#endif
