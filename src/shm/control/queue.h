/* A queue's control block: see docs/internals/queue.md. */
#ifndef TL_SHM_CONTROL_QUEUE_H
#define TL_SHM_CONTROL_QUEUE_H

#include "kernels/arithmetic.h"
#include "shm/control/event.h"
#include "shm/control/members.h"
#include "shm/control/slot.h"

#include <stdbool.h>

/* The tag of a record's state. The comments say what its number is. */
enum {
    TL_RECORD_FREE,
    TL_RECORD_WRITING,    /* a member id */
    TL_RECORD_READY,      /* a sequence number */
    TL_RECORD_READING,    /* a member id */
    TL_RECORD_RETURNED,   /* a sequence number: the message waits to be delivered again */
    TL_RECORD_RECOVERING, /* the id of a member that has taken it over from a dead consumer */
};

/* Whether a consumer has written to a message, and if so whether its contents were saved first. */
enum { TL_CONTENTS_INTACT, TL_CONTENTS_SAVED, TL_CONTENTS_SPOILED };

/* One slot. Except for `has_seen_end`, only the slot's owner writes the fields after `state`. */
typedef struct tl_queue_record {
    _Alignas(64) tl_word state;
    _Atomic uint64_t generation; /* see tl_guard_lease */
    _Atomic uint64_t sequence, producer;
    _Atomic uint64_t handle, thread; /* that popped it, as numbered in the owner's process */
    _Atomic uint32_t attempts;
    _Atomic uint32_t failures; /* the attempts that did not end in tl_slot_put_back */
    _Atomic uint8_t is_error, contents;
    _Atomic uint8_t at_most_once; /* as the queue was set when it was popped */
    _Atomic uint8_t has_seen_end; /* its consumer has since found nothing more to come */
} tl_queue_record;

/* A node of the tree in channel/returns.h. The cache's tag is a slot, and its number is twice the
 * count at which it was found, plus one unless there was no message. */
typedef struct tl_return_node {
    _Atomic uint64_t returns;
    tl_word cache;
} tl_return_node;

/* Each group has a cache line of its own, so that producers and consumers share few. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding) */
typedef struct tl_queue_control {
    _Atomic uint32_t closed, at_most_once;
    _Atomic uint32_t failure_limit; /* zero is the default */
    _Atomic uint32_t expected_producers, expected_consumers;
    _Atomic uint64_t dead_openers; /* as of the last sweep */
    tl_return_node root;
    _Atomic uint64_t idle_creator; /* its member id, until it joins or leaves */
    _Atomic uint64_t live_openers; /* other than that one, as of the last sweep */

    _Alignas(64) _Atomic uint64_t tail; /* the last sequence number in the ring, or one less */
    tl_word last_reserved; /* its tag is a slot, and its number is 1 if that came twice running */

    _Alignas(64) _Atomic uint64_t head; /* the last one popped from the ring, or one less */
    tl_turn next_sweep;
    _Atomic uint64_t last_join[2]; /* of a producer and of a consumer, on the monotonic clock */

    _Alignas(64) _Atomic uint64_t abandoned;
    _Atomic uint64_t lost, redelivered;
    tl_member_table producers, consumers, openers;
} tl_queue_control;

/* An event shares its cache line with the first words that its waiters look at. */
typedef struct tl_watched_words {
    tl_event changed;
    tl_word words[];
} tl_watched_words;

enum { TL_SLOTS_PER_WORD = 64, TL_WORDS_PER_GROUP = 32 };

/* A tl_queue_control, and the parts that follow it. */
typedef struct tl_queue_parts {
    tl_queue_control *control;
    size_t slots, bitmap_words, cells;
    tl_watched_words *used; /* a bitmap of slots */
    tl_watched_words *ring; /* a cell's number is a sequence number, and its tag is a slot */
    tl_word *returned;      /* a bitmap of slots */
    tl_return_node *nodes;  /* one for each word of that, then one for each group of words */
    tl_queue_record *records;
    char (*error_texts)[TL_ERROR_TEXT_BYTES];
    char *buffers; /* these two are not in the control block, and are set by tl_queue_parts_of */
    size_t buffer_bytes;
} tl_queue_parts;

/* A power of two, so that a sequence number keeps its cell when it wraps. */
static inline size_t tl_queue_cells(size_t slots) {
    return slots <= 1 ? 1 : (size_t)1 << (64 - __builtin_clzll(slots - 1));
}

/* The room for `words` words and an event, in whole cache lines. */
static inline size_t tl_queue_part_bytes(size_t words) {
    return tl_round_up(sizeof(tl_watched_words) + words * sizeof(tl_word),
                       _Alignof(tl_queue_record));
}

static inline size_t tl_queue_node_bytes(size_t words) {
    return tl_round_up((words + tl_divide_up(words, TL_WORDS_PER_GROUP)) * sizeof(tl_return_node),
                       _Alignof(tl_queue_record));
}

static inline size_t tl_queue_control_bytes(size_t slots) {
    size_t words = tl_divide_up(slots, TL_SLOTS_PER_WORD);
    return sizeof(tl_queue_control) + 2 * tl_queue_part_bytes(words) +
           tl_queue_part_bytes(tl_queue_cells(slots)) + tl_queue_node_bytes(words) +
           slots * (sizeof(tl_queue_record) + TL_ERROR_TEXT_BYTES);
}

static inline tl_queue_parts tl_queue_parts_at(void *block, size_t slots) {
    size_t words = tl_divide_up(slots, TL_SLOTS_PER_WORD), cells = tl_queue_cells(slots);
    char *used = (char *)block + sizeof(tl_queue_control);
    char *ring = used + tl_queue_part_bytes(words);
    char *returned = ring + tl_queue_part_bytes(cells);
    char *nodes = returned + tl_queue_part_bytes(words);
    tl_queue_record *records = (tl_queue_record *)(nodes + tl_queue_node_bytes(words));
    return (tl_queue_parts){.control = block,
                            .slots = slots,
                            .bitmap_words = words,
                            .cells = cells,
                            .used = (tl_watched_words *)used,
                            .ring = (tl_watched_words *)ring,
                            .returned = (tl_word *)returned,
                            .nodes = (tl_return_node *)nodes,
                            .records = records,
                            .error_texts = (char(*)[TL_ERROR_TEXT_BYTES])(records + slots)};
}

/* How far sequence number `later` is past `earlier`, modulo 2^48. */
static inline int64_t tl_sequence_distance(uint64_t later, uint64_t earlier) {
    return (int64_t)tl_word_of(later - earlier, 0) / (int64_t)tl_word_of(1, 0);
}

static inline tl_word *tl_cell_of(const tl_queue_parts *queue, uint64_t sequence) {
    return &queue->ring->words[sequence & (queue->cells - 1)];
}

static inline uint64_t tl_bit_of(size_t slot) {
    return UINT64_C(1) << slot % TL_SLOTS_PER_WORD;
}

static inline void tl_set_bit(tl_word *bitmap, size_t slot) {
    atomic_fetch_or(&bitmap[slot / TL_SLOTS_PER_WORD], tl_bit_of(slot));
}

static inline void tl_clear_bit(tl_word *bitmap, size_t slot) {
    atomic_fetch_and(&bitmap[slot / TL_SLOTS_PER_WORD], ~tl_bit_of(slot));
}

static inline bool tl_has_bit(const tl_word *bitmap, size_t slot) {
    return (atomic_load(&bitmap[slot / TL_SLOTS_PER_WORD]) & tl_bit_of(slot)) != 0;
}

#endif
