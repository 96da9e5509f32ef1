/* The queue. Each slot's state is one word, so there is no lock or ring index that a killed process
 * could leave inconsistent. Messages are ordered by a sequence number that each commit takes. */
#include "tenlane/queue.h"

#include "core/options.h"
#include "shm/channel/slot.h"
#include "shm/control/queue.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

static size_t slot_count(const tl_segment *queue) {
    return queue->layout.buffer_count;
}

static char *error_text_of(const tl_segment *queue, size_t slot) {
    tl_queue_control *control = queue->control;
    return (char *)(control->slots + slot_count(queue)) + slot * TL_ERROR_TEXT_BYTES;
}

static bool is_message(uint64_t word) {
    return tl_word_tag(word) == TL_SLOT_READY || tl_word_tag(word) == TL_SLOT_FAILED;
}

static tl_status create(tl_context *ctx, const char *name, const tl_field *fields,
                        size_t field_count, uint32_t slots, const tl_shared_options *options,
                        tl_queue **out) {
    tl_contents contents = {.kind = TL_SEGMENT_QUEUE, .capacity = slots};
    TL_TRY(tl_contents_of_fields(ctx, fields, field_count, &contents));
    return tl_create_handle(ctx, name, &contents, NULL, NULL, options, out);
}

tl_status tl_queue_create(tl_context *ctx, const char *name, const tl_field *fields,
                          size_t field_count, uint32_t slots, const tl_shared_options *options,
                          tl_queue **out) {
    return TL_CALL_OUT(ctx, "queue_create", out,
                       create(ctx, name, fields, field_count, slots, options, out));
}

tl_status tl_queue_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_queue **out) {
    return TL_CALL_OUT(ctx, "queue_open", out,
                       tl_open_handle(ctx, name, TL_SEGMENT_QUEUE, options, out));
}

void tl_queue_destroy(tl_queue *queue) {
    tl_segment *segment = (tl_segment *)queue;
    if (segment != NULL) {
        tl_queue_control *control = segment->control;
        tl_leave_table(&segment->mapping, &control->producers);
        tl_leave_table(&segment->mapping, &control->consumers);
        tl_segment_release(segment);
    }
}

static tl_status join(tl_context *ctx, tl_segment *queue, tl_queue_role role) {
    TL_REQUIRE_POINTER(ctx, queue);
    tl_queue_control *control = queue->control;
    if (role == TL_QUEUE_PRODUCER) {
        return tl_join_table(ctx, &queue->mapping, &control->producers, 0, "producers", true);
    }
    TL_REQUIRE(ctx, role == TL_QUEUE_CONSUMER, TL_ERR_ARGUMENT, "there is no role %" PRIu32, role);
    return tl_join_table(ctx, &queue->mapping, &control->consumers, 1, "consumers", true);
}

tl_status tl_queue_join(tl_context *ctx, tl_queue *queue, tl_queue_role role) {
    return TL_CALL(ctx, "queue_join", join(ctx, (tl_segment *)queue, role));
}

static tl_status expect(tl_context *ctx, const tl_segment *queue, tl_queue_role role,
                        uint32_t count) {
    TL_REQUIRE_POINTER(ctx, queue);
    tl_queue_control *control = queue->control;
    atomic_store(role == TL_QUEUE_PRODUCER ? &control->expected_producers
                                           : &control->expected_consumers,
                 count);
    return TL_OK;
}

tl_status tl_queue_expect_producers(tl_context *ctx, tl_queue *queue, uint32_t producers) {
    return TL_CALL(ctx, "queue_expect_producers",
                   expect(ctx, (tl_segment *)queue, TL_QUEUE_PRODUCER, producers));
}

tl_status tl_queue_expect_consumers(tl_context *ctx, tl_queue *queue, uint32_t consumers) {
    return TL_CALL(ctx, "queue_expect_consumers",
                   expect(ctx, (tl_segment *)queue, TL_QUEUE_CONSUMER, consumers));
}

static void reclaim_dead_slots(const tl_segment *queue) {
    tl_queue_control *control = queue->control;
    for (size_t index = 0; index < slot_count(queue); index++) {
        uint64_t seen = atomic_load(&control->slots[index]);
        bool writing = tl_word_tag(seen) == TL_SLOT_WRITING;
        if ((writing || tl_word_tag(seen) == TL_SLOT_READING) &&
            tl_replace_if_dead(&queue->mapping, &control->slots[index], seen, TL_SLOT_FREE)) {
            atomic_fetch_add(writing ? &control->abandoned : &control->lost, 1);
            tl_event_signal(&control->emptied);
        }
    }
}

static bool have_all_gone(const tl_segment *queue, tl_member_table *table, uint32_t expected) {
    tl_member_counts members = tl_count_members(&queue->mapping, table, 1);
    return members.alive == 0 && (expected != 0 ? members.joined >= expected : members.dead > 0);
}

static bool claim(tl_slot *slot, size_t index, uint64_t seen, uint32_t tag) {
    tl_queue_control *control = slot->guard.segment->control;
    if (!atomic_compare_exchange_strong(&control->slots[index], &seen,
                                        tl_word_of(slot->guard.member_id, tag))) {
        return false;
    }
    slot->buffer = index;
    slot->guard.word = &control->slots[index];
    slot->guard.event = &control->emptied;
    return true;
}

static tl_status try_to_reserve(tl_context *ctx, void *argument, bool check_liveness) {
    tl_slot *slot = argument;
    const tl_segment *queue = slot->guard.segment;
    tl_queue_control *control = queue->control;
    bool peers_gone = check_liveness && have_all_gone(queue, &control->consumers,
                                                      atomic_load(&control->expected_consumers));
    if (check_liveness) {
        reclaim_dead_slots(queue);
    }
    bool claimed = false;
    for (size_t index = 0; !claimed && index < slot_count(queue); index++) {
        claimed = atomic_load(&control->slots[index]) == TL_SLOT_FREE &&
                  claim(slot, index, TL_SLOT_FREE, TL_SLOT_WRITING);
    }
    /* Checked after the claim, so a consumer that sees the queue closed also sees the claimed
     * slot. */
    TL_REQUIRE(ctx, !atomic_load(&control->closed), TL_ERR_CLOSED, "%s is closed",
               tl_quote(queue->mapping.name).text);
    TL_REQUIRE(ctx, claimed || !peers_gone, TL_ERR_PEER_DIED,
               "%s is full, and its consumers have died or left",
               tl_quote(queue->mapping.name).text);
    return claimed ? TL_OK : TL_AGAIN;
}

static tl_status reserve(tl_context *ctx, tl_segment *queue, int64_t timeout_ns, tl_slot **out) {
    TL_TRY(join(ctx, queue, TL_QUEUE_PRODUCER));
    tl_queue_control *control = queue->control;
    tl_slot *slot;
    TL_TRY(tl_slot_new(ctx, queue, TL_FORM_RESERVED, 0, &slot));
    TL_TRY(tl_wait(ctx, &queue->mapping, &control->emptied, timeout_ns, "room in", try_to_reserve,
                   slot));
    if (!(queue->flags & TL_SHARED_NO_ZEROING)) {
        tl_zero_slot(slot);
    }
    *out = slot;
    return TL_OK;
}

tl_status tl_queue_reserve(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out) {
    return TL_CALL_OUT(ctx, "queue_reserve", out,
                       reserve(ctx, (tl_segment *)queue, timeout_ns, out));
}

static tl_status commit(tl_context *ctx, tl_slot *slot, uint32_t tag, const char *text) {
    TL_REQUIRE_POINTER(ctx, slot);
    TL_REQUIRE_POINTER(ctx, text);
    TL_REQUIRE(ctx, slot->form == TL_FORM_RESERVED, TL_ERR_ARGUMENT,
               "the slot is not one that was reserved, or has been committed");
    TL_REQUIRE(ctx, !tl_guard_is_inherited(&slot->guard), TL_ERR_FORKED,
               "the slot belongs to the process that this one was forked from");
    TL_REQUIRE(ctx, tl_slot_tensors_alive(slot) == 0, TL_ERR_ARGUMENT,
               "tensors from the slot are still alive (%zu); destroy them first",
               tl_slot_tensors_alive(slot));
    tl_queue_control *control = slot->guard.segment->control;
    if (tag == TL_SLOT_FAILED) {
        tl_write_error_text(error_text_of(slot->guard.segment, slot->buffer), text);
    }
    slot->form = TL_FORM_COMMITTED;
    slot->guard.released = tl_word_of(atomic_fetch_add(&control->next_sequence, 1), tag);
    slot->guard.event = &control->filled;
    tl_guard_release(&slot->guard);
    return TL_OK;
}

tl_status tl_slot_commit(tl_context *ctx, tl_slot *slot) {
    return TL_CALL(ctx, "slot_commit", commit(ctx, slot, TL_SLOT_READY, ""));
}

tl_status tl_slot_commit_error(tl_context *ctx, tl_slot *slot, const char *text) {
    return TL_CALL(ctx, "slot_commit_error", commit(ctx, slot, TL_SLOT_FAILED, text));
}

typedef struct search {
    size_t index;
    uint64_t oldest;  /* the word of that message, or zero */
    bool more_coming; /* a slot is being written, or was committed during the scan */
} search;

/* Skips messages that were committed during the scan. Otherwise it could miss a producer's message
 * in a slot that it has passed, and return that producer's next one first. */
static search find_oldest(const tl_segment *queue) {
    tl_queue_control *control = queue->control;
    uint64_t next = tl_word_of(atomic_load(&control->next_sequence), 0);
    search found = {0};
    int64_t greatest_age = 0;
    for (size_t index = 0; index < slot_count(queue); index++) {
        uint64_t word = atomic_load(&control->slots[index]);
        int64_t age = (int64_t)(next - word); /* correct even when the sequence wraps */
        if (is_message(word) && age > greatest_age) {
            greatest_age = age;
            found.index = index;
            found.oldest = word;
        }
        found.more_coming |= is_message(word) || tl_word_tag(word) == TL_SLOT_WRITING;
    }
    return found;
}

static tl_status try_to_pop(tl_context *ctx, void *argument, bool check_liveness) {
    tl_slot *slot = argument;
    const tl_segment *queue = slot->guard.segment;
    tl_queue_control *control = queue->control;
    /* Both are read before the scan, so it sees every message sent before the close or the
     * deaths. */
    bool closed = atomic_load(&control->closed);
    bool peers_gone = check_liveness && have_all_gone(queue, &control->producers,
                                                      atomic_load(&control->expected_producers));
    if (check_liveness) {
        reclaim_dead_slots(queue);
    }
    search found;
    while ((found = find_oldest(queue)).oldest != 0) {
        if (claim(slot, found.index, found.oldest, TL_SLOT_READING)) {
            TL_REQUIRE(ctx, tl_word_tag(found.oldest) == TL_SLOT_READY, TL_ERR_WORKER_FAILED,
                       "a producer failed: %s",
                       tl_read_error_text(error_text_of(queue, found.index)).text);
            return TL_OK;
        }
    }
    if (found.more_coming) {
        return TL_AGAIN;
    }
    TL_REQUIRE(ctx, !closed, TL_ERR_CLOSED, "%s is closed and empty",
               tl_quote(queue->mapping.name).text);
    /* A producer may have closed the queue and left since `closed` was read. */
    TL_REQUIRE(ctx, !peers_gone || atomic_load(&control->closed), TL_ERR_PEER_DIED,
               "%s is empty, and its producers have died or left",
               tl_quote(queue->mapping.name).text);
    return TL_AGAIN;
}

static tl_status pop(tl_context *ctx, tl_segment *queue, int64_t timeout_ns, tl_slot **out) {
    TL_TRY(join(ctx, queue, TL_QUEUE_CONSUMER));
    tl_queue_control *control = queue->control;
    tl_slot *slot;
    TL_TRY(tl_slot_new(ctx, queue, TL_FORM_POPPED, 0, &slot));
    TL_TRY(tl_wait(ctx, &queue->mapping, &control->filled, timeout_ns, "a message in", try_to_pop,
                   slot));
    *out = slot;
    return TL_OK;
}

tl_status tl_queue_pop(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out) {
    return TL_CALL_OUT(ctx, "queue_pop", out, pop(ctx, (tl_segment *)queue, timeout_ns, out));
}

static tl_status close_queue(tl_context *ctx, const tl_segment *queue) {
    TL_REQUIRE_POINTER(ctx, queue);
    tl_queue_control *control = queue->control;
    atomic_store(&control->closed, 1);
    tl_event_signal(&control->filled);
    tl_event_signal(&control->emptied);
    return TL_OK;
}

tl_status tl_queue_close(tl_context *ctx, tl_queue *queue) {
    return TL_CALL(ctx, "queue_close", close_queue(ctx, (tl_segment *)queue));
}

static tl_status count(tl_context *ctx, const tl_segment *queue, tl_queue_counts *counts) {
    TL_REQUIRE_POINTER(ctx, queue);
    TL_REQUIRE_POINTER(ctx, counts);
    TL_REQUIRE(ctx, counts->size >= TL_SIZE_THROUGH(counts, lost), TL_ERR_ARGUMENT,
               "counts->size is %zu: set it to sizeof(tl_queue_counts)", counts->size);
    tl_queue_control *control = queue->control;
    reclaim_dead_slots(queue);
    *counts = (tl_queue_counts){
        .size = counts->size,
        .slots = slot_count(queue),
        .producers = tl_count_members(&queue->mapping, &control->producers, UINT64_MAX).alive,
        .consumers = tl_count_members(&queue->mapping, &control->consumers, UINT64_MAX).alive,
        .abandoned = atomic_load(&control->abandoned),
        .lost = atomic_load(&control->lost)};
    for (size_t index = 0; index < slot_count(queue); index++) {
        uint64_t word = atomic_load(&control->slots[index]);
        counts->writing += tl_word_tag(word) == TL_SLOT_WRITING;
        counts->ready += is_message(word);
        counts->reading += tl_word_tag(word) == TL_SLOT_READING;
    }
    return TL_OK;
}

tl_status tl_queue_count(tl_context *ctx, tl_queue *queue, tl_queue_counts *counts) {
    return TL_CALL(ctx, "queue_count", count(ctx, (tl_segment *)queue, counts));
}
