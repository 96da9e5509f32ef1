/* Tensors and bundles that are views of a segment's buffers. */
#ifndef TL_SHM_SEGMENT_BUFFER_H
#define TL_SHM_SEGMENT_BUFFER_H

#include "shm/segment/segment.h"
#include "tenlane/bundle.h"
#include "tensor/types.h"

/* Makes the segment the memory of a new storage, which then calls `release` when it is freed. */
void tl_cover_segment(const tl_segment *segment, tl_release_fn release, void *user,
                      tl_storage *storage);

/* Storage that covers the segment and holds a reference to it. It is released when the call
 * ends. */
tl_status tl_segment_as_storage(tl_context *ctx, tl_segment *segment, bool read_only,
                                tl_storage **storage);

/* Where one field of a buffer starts: for a loader, that of its first sample. */
static inline char *tl_field_data(const tl_segment *segment, size_t buffer, size_t field) {
    const tl_segment_layout *layout = &segment->layout;
    return segment->mapping.base + layout->data_offset + buffer * layout->buffer_bytes +
           layout->field_offsets[field];
}

/* Sets the data, dtype, shape and strides of `view` to that field's. */
void tl_view_field(const tl_segment *segment, size_t buffer, size_t field, tl_tensor *view);

/* The same as a new view. `storage` may be NULL. */
tl_tensor tl_field_view(const tl_segment *segment, size_t buffer, size_t field,
                        tl_storage *storage);

/* Validates the user's fields, and points `*contents` at them. */
tl_status tl_contents_of_fields(tl_context *ctx, const tl_field *fields, size_t field_count,
                                tl_contents *contents);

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
