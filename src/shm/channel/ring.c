/* The lock-free steps of a queue. A loop here repeats only if another process has made progress, or
 * if it has moved on by a cell, so damage cannot make one endless. */
#include "shm/channel/ring.h"

#include "os/cache_line.h"
#include "shm/channel/returns.h"
#include "shm/segment/wait.h"

enum { LINE_BYTES = 64, PREFETCHED_LINES = 32 };

tl_bit_scan tl_scan_bits(const tl_queue_parts *queue, const tl_word *bitmap, bool inverted,
                         size_t first) {
    size_t words = queue->bitmap_words;
    return (tl_bit_scan){.bitmap = bitmap,
                         .slots = queue->slots,
                         .word = (first != 0 ? first : words) - 1,
                         .words_left = words,
                         .inverted = inverted};
}

bool tl_next_bit(tl_bit_scan *scan, size_t *slot) {
    while (scan->bits == 0) {
        if (scan->words_left == 0) {
            return false;
        }
        scan->words_left--;
        scan->word = (scan->word + 1) * TL_SLOTS_PER_WORD < scan->slots ? scan->word + 1 : 0;
        uint64_t bits = atomic_load(&scan->bitmap[scan->word]);
        bool is_partial = scan->word == scan->slots / TL_SLOTS_PER_WORD;
        scan->bits = scan->inverted ? ~bits : bits;
        scan->bits &= is_partial ? tl_bit_of(scan->slots) - 1 : UINT64_MAX;
    }
    *slot = scan->word * TL_SLOTS_PER_WORD + (size_t)__builtin_ctzll(scan->bits);
    scan->bits &= scan->bits - 1;
    return true;
}

static bool replace(tl_word *word, uint64_t seen, uint64_t replacement) {
    return atomic_compare_exchange_strong(word, &seen, replacement);
}

/* A message is for one consumer. But once the queue is closed, the others wait for its end, which
 * taking this message may bring. */
static void announce_message(const tl_queue_parts *queue) {
    if (atomic_load(&queue->control->closed)) {
        tl_event_signal(&queue->ring->changed);
    } else {
        tl_event_signal_one(&queue->ring->changed);
    }
}

/* The start of a buffer. The hardware's prefetcher takes over from there. */
static size_t prefetched_bytes(const tl_queue_parts *queue) {
    return tl_min_size(queue->buffer_bytes, (size_t)PREFETCHED_LINES * LINE_BYTES);
}

/* Relaxed, because it is only a hint. */
static uint64_t last_reserved(const tl_queue_parts *queue) {
    uint64_t last = atomic_load_explicit(&queue->control->last_reserved, memory_order_relaxed);
    return tl_word_tag(last) < queue->slots ? last : 0;
}

/* A slot that was reserved twice running will probably be free again. Any other may be in a
 * consumer's hands, and is left there. */
void tl_ring_prefetch(const tl_queue_parts *queue) {
    uint64_t last = last_reserved(queue);
    tl_prefetch_for_write(&queue->used->words[tl_word_tag(last) / TL_SLOTS_PER_WORD]);
    if (tl_word_number(last) != 0) {
        tl_prefetch_for_write(&queue->records[tl_word_tag(last)]);
        for (size_t at = 0; at < prefetched_bytes(queue); at += LINE_BYTES) {
            tl_prefetch_for_write(tl_buffer_of(queue, tl_word_tag(last)) + at);
        }
    }
}

/* The scan starts where the last one ended. Slots are freed in about the order in which they were
 * reserved, so the next free one is then close by. */
bool tl_ring_reserve(const tl_queue_parts *queue, uint64_t member, size_t *slot) {
    size_t last = tl_word_tag(last_reserved(queue));
    tl_bit_scan scan = tl_scan_bits(queue, queue->used->words, true, last / TL_SLOTS_PER_WORD);
    while (tl_next_bit(&scan, slot)) {
        tl_word *state = &queue->records[*slot].state;
        if (member == 0) {
            if (atomic_load(state) == TL_RECORD_FREE) {
                return true;
            }
        } else if (replace(state, TL_RECORD_FREE, tl_word_of(member, TL_RECORD_WRITING))) {
            tl_set_bit(queue->used->words, *slot);
            atomic_store_explicit(&queue->control->last_reserved,
                                  tl_word_of(*slot == last, (uint32_t)*slot), memory_order_relaxed);
            return true;
        }
    }
    return false;
}

/* The slot is ready before the ring names it, so a producer that stops here delays no one. A cell
 * never holds a message that still waits when its next turn comes, because that would take more
 * slots than there are cells. */
bool tl_ring_commit(const tl_queue_parts *queue, uint64_t member, size_t slot) {
    tl_word *tail = &queue->control->tail;
    tl_queue_record *record = &queue->records[slot];
    TL_SET_OWNED(record->producer, member);
    for (;;) {
        uint64_t last = atomic_load(tail), sequence = last + 1;
        tl_word *cell = tl_cell_of(queue, sequence);
        uint64_t seen = atomic_load(cell);
        int64_t lead = tl_sequence_distance(tl_word_number(seen), sequence);
        if (lead < 0) {
            TL_SET_OWNED(record->sequence, sequence);
            atomic_store(&record->state, tl_word_of(sequence, TL_RECORD_READY));
            if (replace(cell, seen, tl_word_of(sequence, (uint32_t)slot))) {
                announce_message(queue);
                replace(tail, last, sequence);
                return true;
            }
        } else if (lead == 0) {
            replace(tail, last, sequence); /* for the producer that filled the cell */
        } else if (atomic_load(tail) == last) {
            atomic_store(&record->state, tl_word_of(member, TL_RECORD_WRITING));
            return false;
        }
    }
}

/* Either way the number is used up afterwards, so this slot cannot become ready with it again. */
bool tl_ring_complete_commit(const tl_queue_parts *queue, size_t slot, uint64_t sequence) {
    tl_word *cell = tl_cell_of(queue, sequence);
    uint64_t seen = atomic_load(cell), named = tl_word_of(sequence, (uint32_t)slot);
    if (tl_sequence_distance(tl_word_number(seen), sequence) < 0 &&
        atomic_compare_exchange_strong(cell, &seen, named)) {
        announce_message(queue);
        return true;
    }
    return seen == named;
}

/* The record and the start of the message are fetched from the producer's core together. */
static uint64_t load_state_to_pop(const tl_queue_parts *queue, size_t slot) {
    tl_prefetch_for_write(&queue->records[slot]);
    for (size_t at = 0; at < prefetched_bytes(queue); at += LINE_BYTES) {
        __builtin_prefetch(tl_buffer_of(queue, slot) + at);
    }
    return atomic_load(&queue->records[slot].state);
}

/* Returns false if the ring is damaged. */
static bool find_in_ring(const tl_queue_parts *queue, tl_candidate *found, uint64_t *last_popped) {
    tl_word *head = &queue->control->head;
    for (;;) {
        uint64_t last = atomic_load(head), sequence = last + 1;
        uint64_t cell = atomic_load(tl_cell_of(queue, sequence));
        uint64_t ready = tl_word_of(sequence, TL_RECORD_READY);
        int64_t lead = tl_sequence_distance(tl_word_number(cell), sequence);
        size_t slot = tl_word_tag(cell);
        if (lead < 0) {
            return true;
        }
        if (slot >= queue->slots || (lead != 0 && lead != (int64_t)queue->cells)) {
            if (atomic_load(head) == last) {
                return false;
            }
        } else if (lead == 0 && load_state_to_pop(queue, slot) == ready) {
            *found = (tl_candidate){slot, ready};
            *last_popped = last;
            return true;
        } else {
            replace(head, last, sequence); /* for the consumer that took the message */
        }
    }
}

static bool take(const tl_queue_parts *queue, uint64_t member, tl_candidate message,
                 uint64_t last_popped) {
    if (!replace(&queue->records[message.slot].state, message.state,
                 tl_word_of(member, TL_RECORD_READING))) {
        return false;
    }
    if (tl_word_tag(message.state) == TL_RECORD_READY) {
        replace(&queue->control->head, last_popped, last_popped + 1);
    } else {
        tl_clear_bit(queue->returned, message.slot);
    }
    return true;
}

/* A returned message is older than any in the ring. The search starts again if one is returned
 * meanwhile, since it may have missed that one and found a later one. */
tl_ring_result tl_ring_pop(const tl_queue_parts *queue, uint64_t member, size_t *slot) {
    _Atomic uint64_t *returns = &queue->control->root.returns;
    for (;;) {
        uint64_t returns_before = atomic_load(returns), last_popped = 0;
        tl_candidate in_ring = {0};
        if (!find_in_ring(queue, &in_ring, &last_popped)) {
            return TL_RING_DAMAGED;
        }
        tl_candidate returned = tl_oldest_returned(queue);
        tl_candidate oldest = returned.state != 0 ? returned : in_ring;
        if (atomic_load(returns) != returns_before) {
            continue;
        }
        if (oldest.state == 0) {
            return TL_RING_EMPTY;
        }
        if (member == 0 || take(queue, member, oldest, last_popped)) {
            *slot = oldest.slot;
            return TL_RING_FOUND;
        }
    }
}

tl_status tl_fail_damaged_ring(tl_context *ctx, const tl_segment *segment) {
    return tl_fail(ctx, TL_ERR_FORMAT, "segment %s is damaged: its messages are out of sequence",
                   tl_quote(segment->mapping.name).text);
}

/* Whoever makes the last such change sees all the others, and so wakes them. While a queue drains,
 * the next slot in use is close to the last. */
void tl_ring_announce_end(const tl_queue_parts *queue, size_t changed) {
    bool may_return = !atomic_load(&queue->control->at_most_once);
    tl_bit_scan scan = tl_scan_bits(queue, queue->used->words, false, changed / TL_SLOTS_PER_WORD);
    for (size_t slot; tl_next_bit(&scan, &slot);) {
        const tl_queue_record *record = &queue->records[slot];
        uint32_t state = tl_word_tag(atomic_load(&record->state));
        if (state == TL_RECORD_READING ? may_return && !atomic_load(&record->has_seen_end)
                                       : state != TL_RECORD_FREE) {
            return;
        }
    }
    tl_event_signal(&queue->ring->changed);
}

static void forget_consumer(tl_queue_record *record) {
    TL_SET_OWNED(record->handle, 0);
    TL_SET_OWNED(record->thread, 0);
    TL_SET_OWNED(record->at_most_once, false);
    TL_SET_OWNED(record->has_seen_end, false);
}

/* Clearing the bit is what finishes a message: from then on, recovery only frees the slot. */
void tl_ring_free(const tl_queue_parts *queue, size_t slot) {
    tl_clear_bit(queue->used->words, slot);
    forget_consumer(&queue->records[slot]);
    atomic_store(&queue->records[slot].state, TL_RECORD_FREE);
    tl_event_signal_one(&queue->used->changed);
    if (atomic_load(&queue->control->closed)) {
        tl_ring_announce_end(queue, slot);
    }
}

void tl_ring_return(const tl_queue_parts *queue, size_t slot) {
    tl_queue_record *record = &queue->records[slot];
    /* Its consumer may have died before counting the attempt, and later messages may have passed
     * it since. So the next delivery is always marked. */
    if (atomic_load(&record->attempts) == 0) {
        TL_SET_OWNED(record->attempts, 1);
    }
    forget_consumer(record);
    tl_note_return(queue, slot);
    atomic_store(&record->state, tl_word_of(atomic_load(&record->sequence), TL_RECORD_RETURNED));
    announce_message(queue);
}

void tl_ring_reject(const tl_queue_parts *queue, size_t slot) {
    if (atomic_load(&queue->records[slot].at_most_once)) {
        atomic_fetch_add(&queue->control->lost, 1);
        tl_ring_free(queue, slot);
    } else {
        tl_ring_return(queue, slot);
    }
}
