/* Recovering a queue's slots. A member takes a dead one's slot over by CAS, and then lets it go as
 * any owner would. If it dies in turn, the next sweep starts again. */
#include "shm/channel/recovery.h"

#include "os/clock.h"
#include "os/thread.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

/* After a sweep the queue's members pause for about a hundred times as long as it took. So a small
 * queue notices a death at once, and sweeping takes a fixed share of one core however many
 * members and slots there are. */
enum {
    PAUSE_NS = 200000,
    PAUSE_PER_WORD_NS = 100,
    PAUSE_PER_SLOT_NS = 1000,
    PAUSE_PER_PROBE_NS = 1000000,
    PAUSE_WHILE_SWEEPING_NS = 10000000,
    PARTIAL_SWEEP_SLOTS = 256,
};

/* Up to this many, every join probes them all. */
enum { SMALL_TABLE_ENTRIES = 32 };

typedef struct sweeper {
    const tl_mapping *mapping;
    tl_queue_parts queue;
    uint64_t member, last_probed;
    tl_probes probes;
    int64_t pause;
} sweeper;

static sweeper new_sweeper(const tl_segment *segment, uint64_t member) {
    return (sweeper){
        .mapping = &segment->mapping, .queue = tl_queue_parts_of(segment), .member = member};
}

static bool has_died(sweeper *self, uint64_t owner) {
    if (owner == self->member || owner == 0) {
        return false;
    }
    self->pause += owner != self->last_probed ? PAUSE_PER_PROBE_NS : 0;
    self->last_probed = owner;
    return tl_is_dead_in_scan(self->mapping, &self->probes, owner);
}

static bool take_over(const sweeper *self, size_t slot, uint64_t seen, uint32_t tag) {
    return atomic_compare_exchange_strong(&self->queue.records[slot].state, &seen,
                                          tl_word_of(self->member, tag));
}

static void free_abandoned(const sweeper *self, size_t slot, uint64_t seen) {
    if (take_over(self, slot, seen, TL_RECORD_WRITING)) {
        atomic_fetch_add(&self->queue.control->abandoned, 1);
        tl_ring_free(&self->queue, slot);
    }
}

static void recover_message(const sweeper *self, size_t slot, uint64_t seen) {
    if (!take_over(self, slot, seen, TL_RECORD_RECOVERING)) {
        return;
    }
    if (tl_has_bit(self->queue.used->words, slot)) {
        tl_ring_reject(&self->queue, slot);
    } else {
        tl_ring_free(&self->queue, slot);
    }
}

static void recover_slot(sweeper *self, size_t slot) {
    const tl_queue_parts *queue = &self->queue;
    uint64_t seen = atomic_load(&queue->records[slot].state), number = tl_word_number(seen);
    switch (tl_word_tag(seen)) {
    case TL_RECORD_WRITING:
        if (has_died(self, number)) {
            free_abandoned(self, slot, seen);
        }
        break;
    case TL_RECORD_READY:
        if (atomic_load(tl_cell_of(queue, number)) != tl_word_of(number, (uint32_t)slot) &&
            has_died(self, atomic_load(&queue->records[slot].producer)) &&
            !tl_ring_complete_commit(queue, slot, number)) {
            free_abandoned(self, slot, seen);
        }
        break;
    case TL_RECORD_READING:
    case TL_RECORD_RECOVERING:
        if (has_died(self, number)) {
            recover_message(self, slot, seen);
        }
        break;
    default:
        break;
    }
}

static void recover_slots(sweeper *self, bool unused, size_t most) {
    tl_bit_scan scan = tl_scan_bits(&self->queue, self->queue.used->words, unused, 0);
    for (size_t slot; most > 0 && tl_next_bit(&scan, &slot); most--) {
        self->pause += PAUSE_PER_SLOT_NS;
        recover_slot(self, slot);
    }
}

/* Openers matter only while someone who is expected has yet to join. A live creator is not counted,
 * because it may be a supervisor that never joins. */
static void count_dead_openers(sweeper *self) {
    tl_queue_control *control = self->queue.control;
    if (atomic_load(&control->producers.joined) < atomic_load(&control->expected_producers) ||
        atomic_load(&control->consumers.joined) < atomic_load(&control->expected_consumers)) {
        tl_member_counts openers = tl_count_members(self->mapping, &control->openers, UINT64_MAX);
        uint64_t creator = atomic_load(&control->idle_creator);
        bool omits_creator = openers.alive > 0 && creator != 0 && !has_died(self, creator);
        atomic_store(&control->live_openers, openers.alive - omits_creator);
        atomic_store(&control->dead_openers, openers.dead);
        self->pause += (int64_t)openers.alive * PAUSE_PER_PROBE_NS;
    }
}

/* The time is stored again afterwards, or a long scan would pass for a pause between joins. */
void tl_forget_replaced(const tl_segment *segment, tl_member_table *table, size_t table_index) {
    _Atomic uint64_t *last_join = &((tl_queue_control *)segment->control)->last_join[table_index];
    uint64_t now = (uint64_t)tl_os_now_ns();
    bool is_in_burst = now - atomic_exchange(last_join, now) < TL_LONGEST_SLEEP_NS;
    if (!is_in_burst || tl_count_entries(table) <= SMALL_TABLE_ENTRIES) {
        tl_clear_dead_members(&segment->mapping, table);
        atomic_store(last_join, (uint64_t)tl_os_now_ns());
    }
}

void tl_queue_sweep(const tl_segment *segment, uint64_t member, tl_sweep_extent extent) {
    tl_queue_control *control = segment->control;
    bool has_turn =
        extent != TL_SWEEP_ALL && tl_take_turn(&control->next_sweep, PAUSE_WHILE_SWEEPING_NS);
    if (!has_turn && extent == TL_SWEEP_IF_DUE) {
        return;
    }
    sweeper self = new_sweeper(segment, member);
    recover_slots(&self, false,
                  has_turn || extent == TL_SWEEP_ALL ? SIZE_MAX : PARTIAL_SWEEP_SLOTS);
    count_dead_openers(&self);
    if (has_turn) {
        self.pause += PAUSE_NS + (int64_t)self.queue.bitmap_words * PAUSE_PER_WORD_NS;
        atomic_store(&control->next_sweep,
                     (uint64_t)(tl_os_now_ns() + tl_min_int(self.pause, TL_LONGEST_SLEEP_NS)));
    }
}

void tl_queue_sweep_unused(const tl_segment *segment, uint64_t member) {
    sweeper self = new_sweeper(segment, member);
    recover_slots(&self, true, SIZE_MAX);
}

void tl_note_consumer(const tl_segment *segment, tl_queue_record *record) {
    TL_SET_OWNED(record->handle, (uintptr_t)segment);
    TL_SET_OWNED(record->thread, tl_os_thread_number());
}

static bool is_callers(const tl_segment *segment, const tl_queue_record *record) {
    return !(segment->flags & TL_SHARED_WAIT_FOR_HELD) &&
           (atomic_load(&record->handle) == (uintptr_t)segment ||
            atomic_load(&record->thread) == tl_os_thread_number());
}

/* One pass is enough, because a slot that is seen to be free gets no more messages.
 *
 * A consumer never waits for a message of its own. One that holds a message marks it, and does not
 * wait for marked ones: otherwise two that each pop while holding one would wait for each other. */
bool tl_is_more_coming(const tl_segment *segment, uint64_t member) {
    tl_queue_parts queue = tl_queue_parts_of(segment);
    bool may_return = !atomic_load(&queue.control->at_most_once);
    bool holds_one = false, has_marked = false, others_hold = false, others_work = false;
    bool is_coming = false;
    tl_bit_scan scan = tl_scan_bits(&queue, queue.used->words, false, 0);
    for (size_t slot; !is_coming && tl_next_bit(&scan, &slot);) {
        tl_queue_record *record = &queue.records[slot];
        uint64_t state = atomic_load(&record->state);
        if (tl_word_tag(state) != TL_RECORD_READING) {
            is_coming = state != TL_RECORD_FREE;
        } else if (tl_word_number(state) == member && is_callers(segment, record)) {
            holds_one = true;
            has_marked |= !atomic_exchange(&record->has_seen_end, true);
        } else if (may_return) {
            others_hold = true;
            others_work |= !atomic_load(&record->has_seen_end);
        }
    }
    if (has_marked) {
        tl_ring_announce_end(&queue, 0);
    }
    return is_coming || (holds_one ? others_work : others_hold);
}
