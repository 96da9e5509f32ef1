/* Listing shared-memory segments, and removing those that dead processes left behind. */
#ifndef TENLANE_HOUSEKEEPING_H
#define TENLANE_HOUSEKEEPING_H

#include "shared.h"
#include "slot.h"

#ifdef __cplusplus
extern "C" {
#endif

/** What a segment holds. Zero is for one that is damaged or of an unknown format version. */
typedef uint32_t tl_segment_kind;

/** A shared tensor. */
#define TL_SEGMENT_TENSOR 1
/** A shared bundle. */
#define TL_SEGMENT_BUNDLE 2
/** A mutex. */
#define TL_SEGMENT_MUTEX 3
/** A semaphore. */
#define TL_SEGMENT_SEMAPHORE 4
/** A barrier. */
#define TL_SEGMENT_BARRIER 5
/** A queue. */
#define TL_SEGMENT_QUEUE 6
/** A loader. */
#define TL_SEGMENT_LOADER 7
/** A board. */
#define TL_SEGMENT_BOARD 8
/** A writable bundle. */
#define TL_SEGMENT_WRITABLE_BUNDLE 9
/** A group, for collectives. */
#define TL_SEGMENT_GROUP 10

/** Whether a segment is in use, left over or persistent. */
typedef uint32_t tl_segment_state;

/** It has a holder (an open handle), or is of an unknown format version and so is left alone. */
#define TL_SEGMENT_LIVE 1
/** Its last holder died. Sweeping, or using its name, removes it. */
#define TL_SEGMENT_STALE 2
/** It stays until it is unlinked. */
#define TL_SEGMENT_PERSISTENT 3

/** Housekeeping flag: cover all this user's namespaces, and not only the runtime's. */
#define TL_ALL_NAMESPACES 1

/** A snapshot of a segment. The library owns the struct, which may grow at its end. */
typedef struct tl_segment_info {
    /** The name, as it was given. It may hold any character, so escape it before printing. */
    const char *name;
    /** The namespace. Escape it too before printing. */
    const char *shared_namespace;
    /** The file's name in the shared directory. */
    const char *file;
    /** What it holds. */
    tl_segment_kind kind;
    /** Whether it is live, stale or persistent. */
    tl_segment_state state;
    /** The version of the segment format that it was written in. */
    uint32_t format_version;
    /** The id of the process that created it, in that process's own pid namespace. */
    uint32_t creator;
    /** When it was created, in seconds since the Unix epoch. */
    int64_t created_at;
    /** The size of the file. */
    uint64_t bytes;
    /** A semaphore's limit, or the number of parties, ranks, readers or slots. */
    uint64_t capacity;
    /** Its tensors: for a loader, those of one sample. A shared tensor has one, with no name. */
    const tl_field *fields;
    /** The length of `fields`. */
    size_t field_count;
    /** NULL, or each field's block format. Where that is not 0, the field describes blocks. */
    const tl_block_format *block_formats;
} tl_segment_info;

/** A list of segments, sorted by file name. Listing a segment does not keep it alive. */
typedef struct tl_listing tl_listing;

/** Lists this user's segments. `flags` is 0 or `TL_ALL_NAMESPACES`. */
tl_status tl_shared_list(tl_context *ctx, uint64_t flags, tl_listing **out);

/** Lists one segment, stale or not. Fails with `TL_ERR_NOT_FOUND`. */
tl_status tl_shared_inspect(tl_context *ctx, const char *name, tl_listing **out);

/** Removes this user's stale segments, and lists them. `flags` is 0 or `TL_ALL_NAMESPACES`. */
tl_status tl_shared_sweep(tl_context *ctx, uint64_t flags, tl_listing **out);

/** Destroys the listing. */
void tl_listing_destroy(tl_listing *listing);

/** The number of segments. */
size_t tl_listing_count(const tl_listing *listing);

/**
 * Segment `index`, or NULL past the end. It and all that it points to are valid until the listing
 * is destroyed.
 */
const tl_segment_info *tl_listing_get(const tl_listing *listing, size_t index);

/** The name of a kind, such as `queue`, or `unknown`. The string is static. */
const char *tl_segment_kind_name(tl_segment_kind kind);

/** The name of a state, such as `stale`, or `unknown`. The string is static. */
const char *tl_segment_state_name(tl_segment_state state);

#ifdef __cplusplus
}
#endif

#endif
