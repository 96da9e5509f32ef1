/* The structs that are stored in a segment. docs/internals/segment-format.md gives their offsets
 * and protocols.
 *
 * Any process of the same user can write a segment. So its description is copied out and validated,
 * and every index that is read from it is bounds-checked. All atomics here are sequentially
 * consistent: the protocols store to one word and then load another, which a weaker ordering could
 * reorder. */
#ifndef TL_SHM_SEGMENT_FORMAT_H
#define TL_SHM_SEGMENT_FORMAT_H

#include "tenlane/housekeeping.h"
#include "tenlane/sync.h"

#include <stdatomic.h>

#define TL_SEGMENT_MAGIC "TENLANE"

enum {
    TL_SEGMENT_VERSION = 2,
    /* Only a segment with block formats or typed metadata, or from a builder, needs the newest
     * version. */
    TL_PLAIN_VERSION = 1,
    TL_DATA_ALIGNMENT = 4096,
    TL_MAX_TABLE_BYTES = 1 << 30,
    TL_ERROR_TEXT_BYTES = 408,
    TL_ERROR_TEXT_LENGTH = 400,
};

/* Whoever removes the name write-locks this byte of the file. os/liveness.h has the other locks. */
#define TL_REMOVAL_BYTE 1

typedef struct tl_header {
    /* These fields keep their offsets in every format version. */
    char magic[8];
    uint32_t version;
    uint32_t flags; /* TL_SHARED_PERSISTENT */
    _Atomic uint64_t holders;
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
    uint64_t value_bytes; /* from version 2 */
    uint64_t unused;
} tl_header;

static inline bool tl_is_known_version(const tl_header *header) {
    return header->version >= TL_PLAIN_VERSION && header->version <= TL_SEGMENT_VERSION;
}

/* The table has these, and then the text: each field's name, and each metadata key and value, with
 * a NUL after each. In version 1 it follows the header. In version 2 it ends the file, and goes on
 * with each field's block format, and each metadata value in the encoding of core/metadata.h. */
typedef struct tl_stored_field {
    tl_dtype dtype;
    uint32_t rank;
    int64_t shape[TL_MAX_RANK];
} tl_stored_field;

/* A tagged word: a 48-bit number, usually its owner's member id, above a 16-bit tag. Zero means
 * free. One CAS both claims a word and records its owner, so a process cannot die between the
 * two. */
typedef _Atomic uint64_t tl_word;

static inline uint64_t tl_word_of(uint64_t number, uint32_t tag) {
    return number << 16 | tag;
}

static inline uint64_t tl_word_number(uint64_t word) {
    return word >> 16;
}

static inline uint32_t tl_word_tag(uint64_t word) {
    return word & 0xffff;
}

/* An event count on a futex. Bit 0 says that a waiter may be asleep, and the rest counts
 * signals. */
typedef _Atomic uint32_t tl_event;

/* The members that have one role, such as a queue's producers. An entry is zero or a member id. */
typedef struct tl_member_table {
    _Atomic uint64_t joined; /* the number of joins so far */
    tl_word entries[TL_MAX_PARTICIPANTS];
} tl_member_table;

/* The control block of a mutex, and of a shared tensor. */
typedef struct tl_mutex_control {
    tl_word owner;
    tl_event unlocked;
} tl_mutex_control;

/* A permit's tag: bit 0 says that it exists, and the bits above count how often it was posted. */
enum { TL_PERMIT_EXISTS = 1, TL_PERMIT_POSTED = 2 };

typedef struct tl_semaphore_control {
    tl_event freed;
    _Atomic uint32_t hint; /* where to start looking */
    tl_word permits[];
} tl_semaphore_control;

typedef struct tl_barrier_control {
    _Atomic uint64_t state;
    tl_event moved;
    tl_member_table parties;
} tl_barrier_control;

/* A slot's state, which is the tag of its word. The comments say what the word's number is. */
enum {
    TL_SLOT_FREE,
    TL_SLOT_WRITING, /* a member id */
    TL_SLOT_READY,   /* in a queue, a sequence number */
    TL_SLOT_FAILED,  /* likewise; the slot's error text says why */
    TL_SLOT_READING, /* a member id */
    TL_SLOT_WANTED,  /* in a loader, the batch to load */
};

/* `slots` is followed by an error text for each slot. */
typedef struct tl_queue_control {
    _Atomic uint64_t next_sequence;
    tl_event filled;
    _Alignas(64) tl_event emptied;
    _Atomic uint32_t expected_consumers;
    _Alignas(64) _Atomic uint32_t closed;
    _Atomic uint32_t expected_producers;
    _Atomic uint64_t abandoned, lost;
    tl_member_table producers, consumers;
    _Alignas(64) tl_word slots[];
} tl_queue_control;

/* The settings that decide which samples each batch has. They never change. */
typedef struct tl_sampling {
    uint64_t samples, seed;
    uint32_t flags, rank, world_size, workers;
} tl_sampling;

typedef struct tl_batch_record {
    tl_word state;
    _Atomic uint64_t epoch;
    _Atomic int64_t sample; /* being loaded, or -1 */
    _Atomic uint64_t cancelled;
    char error_text[TL_ERROR_TEXT_BYTES];
    uint64_t unused;
} tl_batch_record;

typedef struct tl_loader_control {
    tl_sampling sampling;
    _Atomic uint64_t consumer; /* its member id, or zero once it has closed the loader */
    tl_event wanted, loaded;
    tl_member_table workers;
    uint32_t no_zeroing;
    _Alignas(64) tl_batch_record records[];
} tl_loader_control;

/* `words` has a pin for each reader, then a word for each active writer, then each buffer's owner.
 * The tag of `current`, and of a pin, is a buffer's index. */
typedef struct tl_board_control {
    tl_word current; /* its number is the version */
    tl_event published;
    _Alignas(64) tl_word words[];
} tl_board_control;

#endif
