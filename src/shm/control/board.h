/* A board's control block: see docs/internals/board.md. */
#ifndef TL_SHM_CONTROL_BOARD_H
#define TL_SHM_CONTROL_BOARD_H

#include "shm/control/event.h"
#include "shm/control/members.h"

/* The tag of `current` is a buffer's index, plus this once the board is closed. */
enum { TL_BOARD_CLOSED = 0x8000 };

/* The buffer's owner writes this along with the buffer. */
typedef struct tl_version_record {
    tl_word owner;
    _Atomic uint64_t generation; /* see tl_lease */
    /* Zero for the first version, whose metadata is in the segment's table. */
    _Atomic uint32_t has_metadata;
    _Atomic uint32_t metadata_bytes;
} tl_version_record;

/* `words` has a pin for each reader, whose tag is a buffer's index, and then a word for each active
 * writer. Each buffer's record follows, and then each one's room for metadata. */
typedef struct tl_board_control {
    tl_word current; /* its number is the version */
    tl_event published;
    _Alignas(64) tl_member_table publishers;
    _Alignas(64) tl_word words[];
} tl_board_control;

static inline size_t tl_board_buffers(size_t readers, size_t writers) {
    return readers + writers + 1;
}

/* The default room for a version's metadata, given the size of the first's. */
static inline size_t tl_board_default_room(size_t first_bytes, size_t buffers) {
    enum { SPARE_BYTES = 256 << 10, ALL_SPARE_BYTES = 4 << 20 };
    size_t share = ALL_SPARE_BYTES / buffers;
    return 2 * first_bytes + (share < SPARE_BYTES ? share : SPARE_BYTES);
}

static inline size_t tl_board_control_bytes(size_t readers, size_t writers, size_t room) {
    return sizeof(tl_board_control) + (readers + writers) * sizeof(tl_word) +
           tl_board_buffers(readers, writers) * (sizeof(tl_version_record) + room);
}

#endif
