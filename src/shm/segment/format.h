/* The header and the table of a segment, whose offsets docs/internals/segment-format.md gives. The
 * control blocks are in shm/control/.
 *
 * Any process of the same user can write a segment. So its description is copied out and
 * validated. */
#ifndef TL_SHM_SEGMENT_FORMAT_H
#define TL_SHM_SEGMENT_FORMAT_H

#include "shm/control/event.h"
#include "shm/control/members.h"
#include "tenlane/housekeeping.h"
#include "tenlane/sync.h"

#include <stdatomic.h>

#define TL_SEGMENT_MAGIC "TENLANE"

enum {
    TL_SEGMENT_VERSION = 3,
    TL_OLD_VERSION = 1, /* of release 1.0.0, which is only listed, swept and migrated */
    TL_DATA_ALIGNMENT = 4096,
    TL_MAX_TABLE_BYTES = 1 << 30,
};

/* A flag in the header: the table ends the file, and has block formats and typed metadata. */
enum { TL_TYPED_TABLE = 2 };

typedef struct tl_header {
    /* These fields keep their offsets in every format version. */
    char magic[8];
    uint32_t version;
    uint32_t flags;   /* TL_SHARED_PERSISTENT and TL_TYPED_TABLE */
    uint64_t holders; /* only format 1 counts them */
    char shared_namespace[104];
    char name[TL_MAX_SHARED_NAME + 1];

    _Atomic uint64_t last_member_id; /* see member.h */
    int64_t created_at;
    uint32_t creator;
    tl_segment_kind kind;
    uint32_t capacity;
    uint32_t extent; /* a board's writers, or a loader's batch size */
    uint32_t field_count, metadata_count;
    uint64_t text_bytes;
    uint32_t value_bytes; /* in a typed table */
    /* A board's room for each version's metadata, where zero is the default. A loader's extras. */
    uint32_t metadata_bytes;
    uint64_t unused;
} tl_header;

static inline bool tl_is_known_version(const tl_header *header) {
    return header->version == TL_SEGMENT_VERSION || header->version == TL_OLD_VERSION;
}

/* The table has these, and then the text: each field's name, and each metadata key and value, with
 * a NUL after each. A plain table follows the header. A typed one ends the file, and goes on with
 * each field's block format, and each metadata value in the encoding of core/metadata.h. */
typedef struct tl_stored_field {
    tl_dtype dtype;
    uint32_t rank;
    int64_t shape[TL_MAX_RANK];
} tl_stored_field;

#endif
