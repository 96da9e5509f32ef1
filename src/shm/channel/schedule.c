/* Assigning a loader's batches to slots. A batch costs the same for any number of slots. */
#include "shm/channel/schedule.h"

#include "shm/segment/member.h"
#include "shm/segment/wait.h"

#include <stdio.h>

size_t tl_schedule_bytes(size_t slots) {
    return slots * (sizeof(tl_assignment) + 3 * sizeof(uint32_t));
}

void tl_schedule_init(tl_schedule *schedule, tl_segment *segment, uint64_t batch_count,
                      void *memory) {
    size_t slots = segment->layout.buffer_count;
    uint32_t *lists = (uint32_t *)((tl_assignment *)memory + slots);
    *schedule = (tl_schedule){.segment = segment,
                              .control = segment->control,
                              .slot_count = slots,
                              .batch_count = batch_count,
                              .assignments = memory,
                              .slot_of_batch = lists,
                              .idle = {.slots = lists + slots},
                              .busy = {.slots = lists + 2 * slots}};
}

static void push(tl_slot_list *list, size_t slot) {
    list->slots[list->count++] = (uint32_t)slot;
}

static uint32_t state_of(const tl_schedule *schedule, size_t slot) {
    return tl_word_tag(atomic_load(&schedule->control->records[slot].state));
}

/* It also makes idle the slots that are no longer busy. They go on top, so that the next batch is
 * written to memory that is still in the cache. */
uint32_t tl_schedule_count_held(tl_schedule *schedule) {
    uint32_t held = 0;
    size_t count = schedule->busy.count;
    schedule->busy.count = 0;
    for (size_t index = 0; index < count; index++) {
        uint32_t slot = schedule->busy.slots[index], state = state_of(schedule, slot);
        held += state == TL_SLOT_READING;
        bool is_busy = state == TL_SLOT_READING || state == TL_SLOT_WRITING;
        push(is_busy ? &schedule->busy : &schedule->idle, slot);
    }
    return held;
}

void tl_schedule_start(tl_schedule *schedule, uint64_t epoch, uint64_t batch) {
    tl_loader_control *control = schedule->control;
    schedule->idle.count = 0;
    schedule->busy.count = 0;
    for (size_t slot = schedule->slot_count; slot-- > 0;) {
        tl_batch_record *record = &control->records[slot];
        uint64_t seen = atomic_load(&record->state);
        if (tl_word_tag(seen) == TL_SLOT_WANTED) {
            atomic_compare_exchange_strong(&record->state, &seen, TL_SLOT_FREE);
        }
        atomic_store(&record->cancelled, 1);
        schedule->assignments[slot].is_pending = false;
        push(&schedule->busy, slot);
    }
    atomic_store(&control->head, atomic_load(&control->tail));
    schedule->epoch = epoch;
    schedule->next = batch;
    schedule->requested = batch;
}

/* Relaxed, because a worker reads the record only after it has claimed the state. */
static void post_request(tl_schedule *schedule, size_t slot) {
    tl_loader_control *control = schedule->control;
    tl_batch_record *record = &control->records[slot];
    uint64_t request = atomic_load(&control->tail);
    atomic_store_explicit(&record->epoch, schedule->epoch, memory_order_relaxed);
    atomic_store_explicit(&record->batch, schedule->assignments[slot].batch, memory_order_relaxed);
    atomic_store_explicit(&record->sample, -1, memory_order_relaxed);
    atomic_store_explicit(&record->cancelled, 0, memory_order_relaxed);
    atomic_store(&record->state, tl_word_of(request, TL_SLOT_WANTED));
    atomic_store(tl_slot_of_request(control, schedule->slot_count, request), (uint32_t)slot);
    atomic_store(&control->tail, request + 1);
    tl_event_signal_one(&control->wanted);
}

static size_t next_slot(const tl_schedule *schedule) {
    return schedule->slot_of_batch[schedule->next % schedule->slot_count];
}

static bool has_idle_slot(tl_schedule *schedule) {
    if (schedule->idle.count == 0) {
        tl_schedule_count_held(schedule);
    }
    return schedule->idle.count > 0;
}

void tl_schedule_request(tl_schedule *schedule, uint64_t ahead) {
    if (schedule->next < schedule->requested && tl_schedule_next_state(schedule) == TL_SLOT_FREE) {
        post_request(schedule, next_slot(schedule));
    }
    uint64_t end = tl_min_size(schedule->next + ahead, schedule->batch_count);
    while (schedule->requested < end && has_idle_slot(schedule)) {
        uint32_t slot = schedule->idle.slots[--schedule->idle.count];
        uint64_t batch = schedule->requested++;
        schedule->assignments[slot] = (tl_assignment){.batch = batch, .is_pending = true};
        schedule->slot_of_batch[batch % schedule->slot_count] = slot;
        post_request(schedule, slot);
    }
}

static void recover(tl_schedule *schedule, size_t slot, uint32_t attempts) {
    tl_batch_record *record = &schedule->control->records[slot];
    tl_assignment *lost = &schedule->assignments[slot];
    int64_t sample = atomic_load(&record->sample);
    if (sample >= 0) {
        lost->deaths = sample == lost->fatal_sample ? lost->deaths + 1 : 1;
        lost->fatal_sample = sample;
    }
    if (lost->deaths < attempts) {
        post_request(schedule, slot);
    } else {
        snprintf(record->error_text, TL_ERROR_TEXT_BYTES,
                 "%" PRIu32 " worker%s died while loading it", lost->deaths,
                 lost->deaths == 1 ? "" : "s");
        atomic_store(&record->state, TL_SLOT_FAILED);
    }
}

void tl_schedule_recover(tl_schedule *schedule, uint32_t attempts) {
    for (size_t slot = 0; slot < schedule->slot_count; slot++) {
        tl_word *state = &schedule->control->records[slot].state;
        uint64_t seen = atomic_load(state);
        if (tl_word_tag(seen) == TL_SLOT_WRITING &&
            tl_replace_if_dead(&schedule->segment->mapping, state, seen, TL_SLOT_FREE) &&
            schedule->assignments[slot].is_pending) {
            recover(schedule, slot, attempts);
        }
    }
}

uint32_t tl_schedule_next_state(const tl_schedule *schedule) {
    return schedule->next < schedule->requested ? state_of(schedule, next_slot(schedule))
                                                : TL_SLOT_FREE;
}

size_t tl_schedule_take(tl_schedule *schedule) {
    size_t slot = next_slot(schedule);
    schedule->next++;
    schedule->assignments[slot].is_pending = false;
    push(&schedule->busy, slot);
    return slot;
}
