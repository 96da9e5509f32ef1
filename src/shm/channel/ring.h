/* The lock-free steps of a queue: claiming a slot, committing it, taking the oldest message, and
 * letting it go. docs/internals/queue.md explains them, and tests/robustness/models/queue.pml
 * checks them.
 *
 * A record's state says who owns its slot. The ring and the bitmaps only find slots quickly. Only a
 * slot's owner changes its bits, so whoever takes over from a dead owner can put them right. */
#ifndef TL_SHM_CHANNEL_RING_H
#define TL_SHM_CHANNEL_RING_H

#include "shm/control/queue.h"
#include "shm/segment/segment.h"

static inline tl_queue_parts tl_queue_parts_of(const tl_segment *segment) {
    tl_queue_parts queue = tl_queue_parts_at(segment->control, segment->layout.buffer_count);
    queue.buffers = segment->mapping.base + segment->layout.data_offset;
    queue.buffer_bytes = segment->layout.buffer_bytes;
    return queue;
}

static inline char *tl_buffer_of(const tl_queue_parts *queue, size_t slot) {
    return queue->buffers + slot * queue->buffer_bytes;
}

/* Stores to a field of a record that the caller owns. Relaxed, because the next change of the
 * record's state publishes it. */
#define TL_SET_OWNED(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

/* Visits each slot whose bit, as read just then, is set (or with `inverted`, clear). */
typedef struct tl_bit_scan {
    const tl_word *bitmap;
    size_t slots, word, words_left;
    bool inverted;
    uint64_t bits;
} tl_bit_scan;

/* The scan starts at word `first`, and wraps round. */
tl_bit_scan tl_scan_bits(const tl_queue_parts *queue, const tl_word *bitmap, bool inverted,
                         size_t first);
bool tl_next_bit(tl_bit_scan *scan, size_t *slot);

/* Starts to fetch what reserving will write, if the queue is being emptied as fast as it fills. */
void tl_ring_prefetch(const tl_queue_parts *queue);

/* Finds a free slot and makes it `member`'s, for writing. Member zero only looks. */
bool tl_ring_reserve(const tl_queue_parts *queue, uint64_t member, size_t *slot);

/* Sends `member`'s slot. If the ring is damaged it returns false, and the member keeps the slot. */
bool tl_ring_commit(const tl_queue_parts *queue, uint64_t member, size_t slot);

/* For a producer that has died with its slot ready: puts `sequence` in the ring if no other slot
 * has taken that number. Returns whether the ring names this slot. */
bool tl_ring_complete_commit(const tl_queue_parts *queue, size_t slot, uint64_t sequence);

typedef enum { TL_RING_FOUND, TL_RING_EMPTY, TL_RING_DAMAGED } tl_ring_result;

/* Finds the oldest waiting message and makes it `member`'s, for reading. Member zero only looks. */
tl_ring_result tl_ring_pop(const tl_queue_parts *queue, uint64_t member, size_t *slot);

tl_status tl_fail_damaged_ring(tl_context *ctx, const tl_segment *segment);

/* After a change to a slot that may end their waits, wakes all consumers, unless some slot would
 * only send them back to sleep. */
void tl_ring_announce_end(const tl_queue_parts *queue, size_t changed);

/* The caller owns the slot. The first frees it, and the second makes its message wait again. */
void tl_ring_free(const tl_queue_parts *queue, size_t slot);
void tl_ring_return(const tl_queue_parts *queue, size_t slot);

/* For a message whose consumer has died or rejected it: returns it, or if it must be delivered at
 * most once, frees it and counts it as lost. */
void tl_ring_reject(const tl_queue_parts *queue, size_t slot);

#endif
