/* Assigning a loader's batches to slots. A batch costs the same for any number of slots. */
#include "shm/loader/schedule.h"

#include "shm/loader/region.h"
#include "shm/loader/seats.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

#include <stdio.h>

size_t tl_schedule_bytes(size_t slots, size_t shards) {
    return slots * (sizeof(tl_assignment) + 3 * sizeof(uint32_t)) + shards * sizeof(uint64_t);
}

void tl_schedule_init(tl_schedule *schedule, tl_segment *segment, const tl_sampler *sampler,
                      void *memory) {
    size_t slots = segment->layout.buffer_count;
    uint64_t *ends = (uint64_t *)((tl_assignment *)memory + slots);
    uint32_t *lists = (uint32_t *)(ends + sampler->settings.shards);
    *schedule = (tl_schedule){.segment = segment,
                              .control = segment->control,
                              .extras = tl_extras_of(&sampler->settings, segment),
                              .slot_count = slots,
                              .order = {.sampler = *sampler},
                              .assignments = memory,
                              .pending = {.slots = lists},
                              .idle = {.slots = lists + slots},
                              .busy = {.slots = lists + 2 * slots},
                              .ends = ends,
                              .shards = sampler->settings.shards};
}

static void push(tl_slot_list *list, size_t slot) {
    list->slots[list->count++] = (uint32_t)slot;
}

static uint32_t *pending_at(const tl_schedule *schedule, size_t place) {
    return &schedule->pending.slots[(schedule->first_pending + place) % schedule->slot_count];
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
        if (!is_busy && schedule->extras.pad_values != NULL) {
            tl_region_trim(schedule->segment, slot);
        }
        push(is_busy ? &schedule->busy : &schedule->idle, slot);
    }
    return held;
}

static void withdraw(tl_schedule *schedule, size_t slot) {
    tl_batch_record *record = &schedule->control->records[slot];
    uint64_t seen = atomic_load(&record->state);
    if (tl_word_tag(seen) == TL_SLOT_WANTED) {
        atomic_compare_exchange_strong(&record->state, &seen, TL_SLOT_FREE);
    }
    atomic_store(&record->cancelled, 1);
    schedule->assignments[slot].is_pending = false;
    push(&schedule->busy, slot);
}

static void withdraw_all(tl_schedule *schedule) {
    tl_loader_control *control = schedule->control;
    schedule->pending.count = 0;
    schedule->idle.count = 0;
    schedule->busy.count = 0;
    for (size_t slot = schedule->slot_count; slot-- > 0;) {
        withdraw(schedule, slot);
    }
    atomic_store(&control->head, atomic_load(&control->tail));
    tl_schedule_count_held(schedule);
}

/* Makes `requested` the first batch from `batch` on that is not past its shard's end. */
static void request_from(tl_schedule *schedule, uint64_t batch) {
    size_t ended = 0;
    while (ended < schedule->shards && batch >= schedule->ends[batch % schedule->shards]) {
        batch++;
        ended++;
    }
    bool is_over = ended > 0 && ended == schedule->shards;
    schedule->requested = is_over ? schedule->order.sampler.batch_count : batch;
}

void tl_schedule_start(tl_schedule *schedule, tl_epoch_order order, uint64_t epoch,
                       uint64_t batch) {
    withdraw_all(schedule);
    tl_order_free(&schedule->order);
    schedule->order = order;
    schedule->epoch = epoch;
    schedule->pass++;
    schedule->next = batch;
    schedule->requested = batch;
    schedule->awaits_writers = false;
    for (size_t shard = 0; shard < schedule->shards; shard++) {
        schedule->ends[shard] = UINT64_MAX;
    }
}

/* An end is forgotten with the pending batch that showed it, which may not fail again. */
void tl_schedule_retry(tl_schedule *schedule) {
    withdraw_all(schedule);
    for (size_t shard = 0; shard < schedule->shards; shard++) {
        if (schedule->ends[shard] > schedule->next) {
            schedule->ends[shard] = UINT64_MAX;
        }
    }
    request_from(schedule, schedule->next);
    schedule->awaits_writers = true;
}

void tl_schedule_end_shard(tl_schedule *schedule, uint64_t batch_of_shard, uint64_t end) {
    size_t count = schedule->pending.count, shard = batch_of_shard % schedule->shards;
    schedule->pending.count = 0;
    for (size_t place = 0; place < count; place++) {
        uint32_t slot = *pending_at(schedule, place);
        uint64_t batch = schedule->assignments[slot].batch;
        if (batch % schedule->shards == shard && batch >= end) {
            withdraw(schedule, slot);
        } else {
            *pending_at(schedule, schedule->pending.count++) = slot;
        }
    }
    schedule->ends[shard] = tl_min_size(schedule->ends[shard], end);
    request_from(schedule, schedule->requested);
}

void tl_schedule_keep_regions(tl_schedule *schedule, uint64_t bytes) {
    if (atomic_exchange(&schedule->control->kept_region, bytes) > bytes) {
        for (size_t index = 0; index < schedule->idle.count; index++) {
            tl_region_trim(schedule->segment, schedule->idle.slots[index]);
        }
    }
}

bool tl_schedule_is_over(const tl_schedule *schedule) {
    return schedule->pending.count == 0 &&
           schedule->requested >= schedule->order.sampler.batch_count;
}

static void list_rows(const tl_schedule *schedule, size_t slot) {
    tl_batch_rows rows =
        tl_rows_of_batch(&schedule->order, schedule->epoch, schedule->assignments[slot].batch);
    tl_batch_row *listed = schedule->extras.rows + slot * schedule->segment->layout.contents.extent;
    for (size_t row = 0; row < rows.count; row++) {
        listed[row] = tl_row_at(&rows, row);
    }
    atomic_store(&schedule->control->records[slot].rows, (uint32_t)rows.count);
}

/* Relaxed, because a worker reads the record only after it has read the state. */
static void post_request(tl_schedule *schedule, size_t slot) {
    tl_loader_control *control = schedule->control;
    tl_batch_record *record = &control->records[slot];
    uint64_t request = atomic_load(&control->tail);
    atomic_store_explicit(&record->epoch, schedule->epoch, memory_order_relaxed);
    atomic_store_explicit(&record->batch, schedule->assignments[slot].batch, memory_order_relaxed);
    atomic_store_explicit(&record->sample, -1, memory_order_relaxed);
    atomic_store_explicit(&record->cancelled, 0, memory_order_relaxed);
    atomic_store_explicit(&record->os_error, 0, memory_order_relaxed);
    atomic_store_explicit(&record->pass, schedule->pass, memory_order_relaxed);
    atomic_store_explicit(&record->is_reading, 0, memory_order_relaxed);
    if (schedule->extras.rows != NULL) {
        list_rows(schedule, slot);
    }
    atomic_store(&record->state, tl_word_of(request, TL_SLOT_WANTED));
    atomic_store(tl_slot_of_request(control, schedule->slot_count, request), (uint32_t)slot);
    atomic_store(&control->tail, request + 1);
    /* A stream's batch is for one worker in particular. */
    (schedule->shards != 0 ? tl_event_signal : tl_event_signal_one)(&control->wanted);
}

size_t tl_schedule_next_slot(const tl_schedule *schedule) {
    return *pending_at(schedule, 0);
}

static bool has_idle_slot(tl_schedule *schedule) {
    if (schedule->idle.count == 0) {
        tl_schedule_count_held(schedule);
    }
    return schedule->idle.count > 0;
}

void tl_schedule_request(tl_schedule *schedule, uint64_t ahead) {
    if (schedule->awaits_writers) {
        uint32_t held = tl_schedule_count_held(schedule);
        if (schedule->busy.count > held) {
            return;
        }
        for (size_t index = 0; index < schedule->idle.count; index++) {
            tl_region_free_all(schedule->segment, schedule->idle.slots[index]);
        }
        schedule->awaits_writers = false;
    }
    if (schedule->pending.count > 0 && tl_schedule_next_state(schedule) == TL_SLOT_FREE) {
        post_request(schedule, tl_schedule_next_slot(schedule));
    }
    while (schedule->pending.count < ahead &&
           schedule->requested < schedule->order.sampler.batch_count && has_idle_slot(schedule)) {
        uint32_t slot = schedule->idle.slots[--schedule->idle.count];
        schedule->assignments[slot] =
            (tl_assignment){.batch = schedule->requested, .is_pending = true};
        *pending_at(schedule, schedule->pending.count++) = slot;
        request_from(schedule, schedule->requested + 1);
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
        return;
    }
    bool was_reading = schedule->shards != 0 && atomic_load(&record->is_reading);
    snprintf(record->error_text, TL_ERROR_TEXT_BYTES, "%" PRIu32 " worker%s died while %s it",
             lost->deaths, lost->deaths == 1 ? "" : "s", was_reading ? "reading" : "loading");
    atomic_store(&record->state, TL_SLOT_FAILED);
    if (was_reading) { /* at once, because skipping to its later batches would kill more */
        tl_schedule_end_shard(schedule, lost->batch, lost->batch + 1);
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
    /* Only now, so that whoever takes over a shard finds its earliest batch wanted. */
    tl_empty_seats_of_dead(schedule->segment, &schedule->extras);
}

uint32_t tl_schedule_next_state(const tl_schedule *schedule) {
    return schedule->pending.count > 0 ? state_of(schedule, tl_schedule_next_slot(schedule))
                                       : TL_SLOT_FREE;
}

void tl_schedule_take(tl_schedule *schedule) {
    size_t slot = tl_schedule_next_slot(schedule);
    schedule->first_pending++;
    schedule->pending.count--;
    schedule->next = schedule->assignments[slot].batch + 1;
    schedule->assignments[slot].is_pending = false;
    push(&schedule->busy, slot);
}
