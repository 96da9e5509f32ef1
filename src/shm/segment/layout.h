/* The layout of a segment. No offset is stored: creator and opener both compute them from the
 * header and the field table, so a damaged description can only imply the wrong file size. */
#ifndef TL_SHM_SEGMENT_LAYOUT_H
#define TL_SHM_SEGMENT_LAYOUT_H

#include "os/shared_file.h"
#include "shm/segment/format.h"
#include "tensor/tensor.h"

/* What a segment holds, which determines its layout. */
typedef struct tl_contents {
    tl_segment_kind kind;
    uint32_t capacity, extent, metadata_bytes;
    const tl_field *fields;
    size_t field_count;
    const char *const *metadata; /* keys and values, alternating */
    size_t metadata_count;
    const void *elements; /* when creating: the only field's row-major data, or NULL */
    /* Both NULL, unless a bundle or board has a typed table. */
    const tl_block_format *formats; /* for each field */
    const char *values;             /* each metadata value, encoded */
    size_t value_bytes;
} tl_contents;

static inline tl_block_format tl_format_of_field(const tl_contents *contents, size_t field) {
    return contents->formats != NULL ? contents->formats[field] : 0;
}

/* Whether the handles of this kind only hold tensors. They are not members, so they need no
 * descriptor, and can be read-only. */
static inline bool tl_is_only_tensors(tl_segment_kind kind) {
    return kind == TL_SEGMENT_TENSOR || kind == TL_SEGMENT_BUNDLE ||
           kind == TL_SEGMENT_WRITABLE_BUNDLE;
}

/* Whether a loader's field has a length for each sample. It then takes no room in a buffer. */
static inline bool tl_is_varying(const tl_field *field) {
    return field->rank > 0 && (field->shape[0] == TL_PADDED || field->shape[0] == TL_PACKED);
}

size_t tl_count_varying(const tl_contents *contents);

/* A buffer is one copy of all the fields: a queue's message, a loader's batch or a board's
 * version. */
typedef struct tl_segment_layout {
    tl_contents contents;
    size_t *field_offsets; /* within a buffer */
    char *table;           /* as stored */
    size_t table_offset, table_bytes, control_offset, data_offset, buffer_bytes, buffer_count,
        bytes;
    size_t released_offset;
} tl_segment_layout;

/* The offset of the released bits (shm/liveness/hold.h), or zero if the segment has none. */
size_t tl_released_bits_offset(const tl_header *header);

/* Validates and copies `contents`, computes the layout, and fills in the matching fields of
 * `header`. A layout can be freed when it is zeroed, and after a failure. */
tl_status tl_segment_layout_new(tl_context *ctx, const tl_contents *contents, tl_header *header,
                                tl_segment_layout *layout);

/* Reads the layout from a file, given a copy of its header. Damage gives TL_ERR_FORMAT. */
tl_status tl_segment_layout_read(tl_context *ctx, const tl_shared_file *file,
                                 const tl_header *header, tl_segment_layout *layout);

void tl_segment_layout_free(tl_segment_layout *layout);

/* Fails unless an existing segment has the requested capacity, extent and fields. */
tl_status tl_check_same_contents(tl_context *ctx, const char *name, const tl_contents *found,
                                 const tl_contents *wanted);

/* Fails unless `1 <= value <= limit`. The message names the constant `limit`. */
#define TL_CHECK_COUNT(ctx, what, value, limit) tl_check_count(ctx, what, value, limit, #limit)
tl_status tl_check_count(tl_context *ctx, const char *what, uint64_t value, uint64_t limit,
                         const char *constant);

tl_field tl_field_like(const char *name, const tl_tensor *x);

#endif
