/* The control blocks of format 1, which release 1.0.0 wrote: their sizes, and the state in them. */
#ifndef TL_SHM_CONTROL_FORMAT_1_H
#define TL_SHM_CONTROL_FORMAT_1_H

#include "core/context.h"
#include "tenlane/housekeeping.h"

/* Each live member locked one byte of this range of the file. */
#define TL_FORMAT_1_MEMBER_BYTES (UINT64_C(1) << 32)
#define TL_FORMAT_1_MEMBER_IDS (UINT64_C(1) << 48)

/* The kind, capacity and extent are within their limits. */
void tl_format_1_measure(tl_segment_kind kind, size_t capacity, size_t extent, size_t *buffers,
                         size_t *control_bytes);

/* Whether the block of a mutex or a tensor has an owner. */
bool tl_format_1_is_locked(const char *block);

typedef struct tl_format_1_block {
    const char *name; /* of the segment */
    tl_segment_kind kind;
    uint32_t capacity, extent;
    const char *bytes; /* a private copy */
} tl_format_1_block;

/* Writes the state of `old`, all of whose members are dead, into a zeroed block of the present
 * format. Damage gives TL_ERR_FORMAT. */
tl_status tl_format_1_restore(tl_context *ctx, const tl_format_1_block *old, void *control);

#endif
