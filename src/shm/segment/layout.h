/* Where things lie in a segment. No offset is stored: creator and opener both work them out from
 * the header and the table of fields, so a damaged segment can only claim the wrong size. */
#ifndef TL_SHM_SEGMENT_LAYOUT_H
#define TL_SHM_SEGMENT_LAYOUT_H

#include "os/shared_file.h"
#include "shm/segment/format.h"
#include "tensor/tensor.h"

typedef struct tl_contents {
    tl_segment_kind kind;
    uint32_t capacity, extent;
    const tl_field *fields;
    size_t field_count;
    const char *const *metadata; /* a key, its value, the next key */
    size_t metadata_count;
    const void *elements; /* for creating: NULL, or what the only field starts as, row-major */
} tl_contents;

/* A buffer is one copy of all the fields: a slot, or one of a board's buffers. */
typedef struct tl_segment_layout {
    tl_contents contents;
    size_t *field_offsets; /* within a buffer */
    char *table;           /* as stored after the header */
    size_t table_bytes, control_offset, data_offset, buffer_bytes, buffer_count, bytes;
} tl_segment_layout;

/* Checks `contents`, and makes a plan with its own copy of them. It also fills in what `header`
 * says of them. A zeroed plan, and one that failed, can be freed. */
tl_status tl_segment_layout_new(tl_context *ctx, const tl_contents *contents, tl_header *header,
                                tl_segment_layout *layout);

/* The same from a file, given a copy of its header. Damage gives TL_ERR_FORMAT. */
tl_status tl_segment_layout_read(tl_context *ctx, const tl_shared_file *file,
                                 const tl_header *header, tl_segment_layout *layout);

void tl_segment_layout_free(tl_segment_layout *layout);

/* Fails unless a segment that exists has the capacity and fields that were asked for. */
tl_status tl_check_same_contents(tl_context *ctx, const char *name, const tl_contents *found,
                                 const tl_contents *wanted);

/* Fails unless `1 <= value <= most`, which is a constant that the message names. */
#define TL_CHECK_COUNT(ctx, what, value, most) tl_check_count(ctx, what, value, most, #most)
tl_status tl_check_count(tl_context *ctx, const char *what, uint64_t value, uint64_t most,
                         const char *constant);

tl_field tl_field_like(const char *name, const tl_tensor *x);

#endif
