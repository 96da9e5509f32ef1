/* A queue's handle: its roles, its settings, and waiting for a slot or a message. ring.c has the
 * steps that change the queue, and message.c what is done with a slot. */
#include "tenlane/queue.h"

#include "core/options.h"
#include "shm/channel/message.h"
#include "shm/channel/recovery.h"
#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

#include <string.h>

static tl_status register_opener(tl_context *ctx, tl_segment *queue) {
    tl_queue_control *control = queue->control;
    return tl_register_opener(ctx, &queue->mapping, &control->openers);
}

static tl_status register_creator(tl_context *ctx, tl_segment *queue, const void *unused) {
    (void)unused;
    tl_queue_control *control = queue->control;
    TL_TRY(register_opener(ctx, queue));
    atomic_store(&control->idle_creator, tl_find_member(&queue->mapping)->id);
    return TL_OK;
}

static void end_idleness(const tl_segment *queue) {
    tl_queue_control *control = queue->control;
    uint64_t creator = queue->created ? atomic_load(&control->idle_creator) : 0;
    const tl_member *member = creator != 0 ? tl_find_member(&queue->mapping) : NULL;
    if (member != NULL && member->id == creator) {
        atomic_store(&control->idle_creator, 0);
    }
}

/* A creator has registered already, because nothing may fail once its segment has a name. */
static tl_status return_queue(tl_context *ctx, tl_segment *queue, tl_queue **out) {
    TL_TRY(queue->created ? TL_OK : register_opener(ctx, queue));
    *out = tl_segment_retain(queue);
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, const tl_field *fields,
                        size_t field_count, uint32_t slots, const tl_shared_options *options,
                        tl_queue **out) {
    tl_contents contents = {.kind = TL_SEGMENT_QUEUE, .capacity = slots};
    TL_TRY(tl_contents_of_fields(ctx, fields, field_count, &contents));
    tl_segment *queue;
    TL_TRY(tl_segment_create(ctx, name, &contents, register_creator, NULL, options, &queue));
    return return_queue(ctx, queue, out);
}

tl_status tl_queue_create(tl_context *ctx, const char *name, const tl_field *fields,
                          size_t field_count, uint32_t slots, const tl_shared_options *options,
                          tl_queue **out) {
    return TL_CALL_OUT(ctx, "queue_create", out,
                       create(ctx, name, fields, field_count, slots, options, out));
}

static tl_status open_queue(tl_context *ctx, const char *name, const tl_shared_options *options,
                            tl_queue **out) {
    tl_segment *queue;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_QUEUE, options, &queue));
    return return_queue(ctx, queue, out);
}

tl_status tl_queue_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_queue **out) {
    return TL_CALL_OUT(ctx, "queue_open", out, open_queue(ctx, name, options, out));
}

void tl_queue_destroy(tl_queue *queue) {
    tl_segment *segment = (tl_segment *)queue;
    if (segment != NULL) {
        tl_queue_control *control = segment->control;
        end_idleness(segment);
        tl_leave_table(&segment->mapping, &control->producers);
        tl_leave_table(&segment->mapping, &control->consumers);
        tl_segment_release(segment);
    }
}

static tl_status join(tl_context *ctx, tl_segment *queue, tl_queue_role role) {
    TL_REQUIRE_POINTER(ctx, queue);
    tl_queue_control *control = queue->control;
    TL_REQUIRE(ctx, role == TL_QUEUE_PRODUCER || role == TL_QUEUE_CONSUMER, TL_ERR_ARGUMENT,
               "there is no role %" PRIu32, role);
    bool consumes = role == TL_QUEUE_CONSUMER;
    tl_member_table *table = consumes ? &control->consumers : &control->producers;
    if (tl_has_joined(&queue->mapping, consumes)) {
        return TL_OK;
    }
    TL_TRY(tl_join_table(ctx, &queue->mapping, table, consumes,
                         consumes ? "consumers" : "producers", true));
    end_idleness(queue);
    tl_forget_replaced(queue, table, consumes);
    return TL_OK;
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

static tl_status set_delivery(tl_context *ctx, const tl_segment *queue,
                              tl_queue_delivery delivery) {
    TL_REQUIRE_POINTER(ctx, queue);
    TL_REQUIRE(ctx, delivery == TL_QUEUE_AT_LEAST_ONCE || delivery == TL_QUEUE_AT_MOST_ONCE,
               TL_ERR_ARGUMENT, "there is no delivery %" PRIu32, delivery);
    tl_queue_control *control = queue->control;
    atomic_store(&control->at_most_once, delivery == TL_QUEUE_AT_MOST_ONCE);
    return TL_OK;
}

tl_status tl_queue_set_delivery(tl_context *ctx, tl_queue *queue, tl_queue_delivery delivery) {
    return TL_CALL(ctx, "queue_set_delivery", set_delivery(ctx, (tl_segment *)queue, delivery));
}

static tl_status limit_failures(tl_context *ctx, const tl_segment *queue, uint32_t failures) {
    TL_REQUIRE_POINTER(ctx, queue);
    TL_TRY(TL_CHECK_COUNT(ctx, "failures", failures, TL_NO_FAILURE_LIMIT));
    tl_queue_control *control = queue->control;
    atomic_store(&control->failure_limit, failures);
    return TL_OK;
}

tl_status tl_queue_limit_failures(tl_context *ctx, tl_queue *queue, uint32_t failures) {
    return TL_CALL(ctx, "queue_limit_failures", limit_failures(ctx, (tl_segment *)queue, failures));
}

/* One call's wait for a free slot or for a message. */
typedef struct request {
    tl_segment *segment;
    tl_queue_parts queue;
    uint64_t member;
    uint64_t taker; /* the member, or zero if it only looks */
    tl_sweep_extent extent;
    size_t slot; /* the result */
} request;

/* A call with no time to wait gets no second chance, so it does not leave the sweep to others. */
static tl_status new_request(tl_context *ctx, tl_segment *segment, tl_queue_role role,
                             int64_t timeout_ns, request *job) {
    tl_member *member;
    TL_TRY(join(ctx, segment, role));
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    *job = (request){.segment = segment,
                     .queue = tl_queue_parts_of(segment),
                     .member = member->id,
                     .taker = member->id,
                     .extent = timeout_ns == 0 ? TL_SWEEP_AT_LEAST : TL_SWEEP_IF_DUE};
    return TL_OK;
}

/* Returns whether all in `table` are gone. Whoever died before joining may have been one of those
 * expected, unless enough others may still join. Openers are counted first, because a member joins
 * before it stops being an opener. */
static bool sweep_and_check_peers(const request *job, tl_member_table *table,
                                  const _Atomic uint32_t *setting) {
    tl_queue_sweep(job->segment, job->member, job->extent);
    uint32_t expected = atomic_load(setting);
    uint64_t dead_openers = atomic_load(&job->queue.control->dead_openers);
    uint64_t live_openers = atomic_load(&job->queue.control->live_openers);
    tl_member_counts members = tl_count_members(&job->segment->mapping, table, 1);
    if (members.alive != 0 || expected == 0) {
        return members.alive == 0 && members.dead > 0;
    }
    uint64_t missing = members.joined < expected ? expected - members.joined : 0;
    return missing == 0 || (dead_openers >= missing && live_openers < missing);
}

static tl_status check_open(tl_context *ctx, const request *job) {
    TL_REQUIRE(ctx, !atomic_load(&job->queue.control->closed), TL_ERR_CLOSED, "%s is closed",
               tl_quote(job->segment->mapping.name).text);
    return TL_OK;
}

static tl_status try_to_reserve(tl_context *ctx, void *argument, bool check_liveness) {
    request *job = argument;
    tl_queue_control *control = job->queue.control;
    TL_TRY(check_open(ctx, job));
    if (tl_ring_reserve(&job->queue, job->taker, &job->slot)) {
        return TL_OK;
    }
    if (!check_liveness) {
        return TL_AGAIN;
    }
    bool peers_gone = sweep_and_check_peers(job, &control->consumers, &control->expected_consumers);
    if (peers_gone) {
        tl_queue_sweep(job->segment, job->member, TL_SWEEP_ALL);
    }
    tl_queue_sweep_unused(job->segment, job->member);
    if (tl_ring_reserve(&job->queue, job->taker, &job->slot)) {
        return TL_OK;
    }
    TL_TRY(check_open(ctx, job));
    TL_REQUIRE(ctx, !peers_gone, TL_ERR_PEER_DIED,
               "%s is full, and its consumers have died or left",
               tl_quote(job->segment->mapping.name).text);
    return TL_AGAIN;
}

static tl_status reserve(tl_context *ctx, tl_segment *segment, int64_t timeout_ns, tl_slot **out) {
    request job;
    tl_slot *slot;
    TL_TRY(new_request(ctx, segment, TL_QUEUE_PRODUCER, timeout_ns, &job));
    tl_ring_prefetch(&job.queue);
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_RESERVED, 0, &slot));
    TL_TRY(tl_wait(ctx, &segment->mapping, &job.queue.used->changed, timeout_ns, "room in",
                   try_to_reserve, &job));
    slot->buffer = job.slot;
    tl_begin_writing(slot);
    /* Checked again, so that a consumer that sees the queue closed also sees the claimed slot. */
    TL_TRY(check_open(ctx, &job));
    if (!(segment->flags & TL_SHARED_NO_ZEROING)) {
        tl_zero_slot(slot);
    }
    *out = slot;
    return TL_OK;
}

tl_status tl_queue_reserve(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out) {
    return TL_CALL_OUT(ctx, "queue_reserve", out,
                       reserve(ctx, (tl_segment *)queue, timeout_ns, out));
}

static tl_status look_for_message(tl_context *ctx, request *job, bool check_liveness) {
    tl_queue_control *control = job->queue.control;
    /* Both are read before the search, so it sees every message sent before the close or the
     * deaths. */
    bool closed = atomic_load(&control->closed);
    bool peers_gone = check_liveness &&
                      sweep_and_check_peers(job, &control->producers, &control->expected_producers);
    tl_ring_result result = tl_ring_pop(&job->queue, job->taker, &job->slot);
    if (result != TL_RING_EMPTY) {
        return result == TL_RING_FOUND ? TL_OK : tl_fail_damaged_ring(ctx, job->segment);
    }
    if (!(closed || peers_gone) || tl_is_more_coming(job->segment, job->member)) {
        return TL_AGAIN;
    }
    TL_REQUIRE(ctx, !closed, TL_ERR_CLOSED, "%s is closed and empty",
               tl_quote(job->segment->mapping.name).text);
    /* A producer may have closed the queue and left since `closed` was read. */
    TL_REQUIRE(ctx, atomic_load(&control->closed), TL_ERR_PEER_DIED,
               "%s is empty, and its producers have died or left",
               tl_quote(job->segment->mapping.name).text);
    return TL_AGAIN;
}

/* A consumer that was woken for a message takes it without a system call. */
static tl_status try_to_pop(tl_context *ctx, void *job, bool check_liveness) {
    tl_status status = look_for_message(ctx, job, false);
    return status == TL_AGAIN && check_liveness ? look_for_message(ctx, job, true) : status;
}

static tl_status pop(tl_context *ctx, tl_segment *segment, int64_t timeout_ns, tl_slot **out) {
    request job;
    tl_slot *slot;
    TL_TRY(new_request(ctx, segment, TL_QUEUE_CONSUMER, timeout_ns, &job));
    TL_TRY(tl_slot_new(ctx, segment, TL_FORM_POPPED, 0, &slot));
    /* Consumers that always find a message never reach the check in the wait. */
    tl_queue_sweep(segment, job.member, TL_SWEEP_IF_DUE);
    TL_TRY(tl_wait(ctx, &segment->mapping, &job.queue.ring->changed, timeout_ns, "a message in",
                   try_to_pop, &job));
    slot->buffer = job.slot;
    TL_TRY(tl_begin_reading(ctx, slot));
    *out = slot;
    return TL_OK;
}

tl_status tl_queue_pop(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out) {
    return TL_CALL_OUT(ctx, "queue_pop", out, pop(ctx, (tl_segment *)queue, timeout_ns, out));
}

static tl_status wait_until_ready(tl_context *ctx, tl_segment *segment, tl_queue_role role,
                                  int64_t timeout_ns) {
    request job;
    TL_TRY(new_request(ctx, segment, role, timeout_ns, &job));
    job.taker = 0;
    if (role == TL_QUEUE_PRODUCER) {
        return tl_wait_ready(ctx, &segment->mapping, &job.queue.used->changed, timeout_ns,
                             "room in", try_to_reserve, &job);
    }
    return tl_wait_ready(ctx, &segment->mapping, &job.queue.ring->changed, timeout_ns,
                         "a message in", try_to_pop, &job);
}

tl_status tl_queue_wait(tl_context *ctx, tl_queue *queue, tl_queue_role role, int64_t timeout_ns) {
    return TL_CALL(ctx, "queue_wait", wait_until_ready(ctx, (tl_segment *)queue, role, timeout_ns));
}

static tl_status close_queue(tl_context *ctx, const tl_segment *segment) {
    TL_REQUIRE_POINTER(ctx, segment);
    tl_queue_parts queue = tl_queue_parts_of(segment);
    atomic_store(&queue.control->closed, 1);
    tl_event_signal(&queue.ring->changed);
    tl_event_signal(&queue.used->changed);
    return TL_OK;
}

tl_status tl_queue_close(tl_context *ctx, tl_queue *queue) {
    return TL_CALL(ctx, "queue_close", close_queue(ctx, (tl_segment *)queue));
}

static tl_status count(tl_context *ctx, tl_segment *segment, tl_queue_counts *counts) {
    TL_REQUIRE_POINTER(ctx, segment);
    TL_REQUIRE_POINTER(ctx, counts);
    TL_REQUIRE(ctx, counts->size >= TL_SIZE_THROUGH(counts, lost), TL_ERR_ARGUMENT,
               "counts->size is %zu: set it to sizeof(tl_queue_counts)", counts->size);
    tl_queue_parts queue = tl_queue_parts_of(segment);
    tl_queue_control *control = queue.control;
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    tl_queue_sweep(segment, member->id, TL_SWEEP_ALL);
    tl_queue_sweep_unused(segment, member->id);
    tl_queue_counts now = {
        .size = counts->size,
        .slots = queue.slots,
        .producers = tl_count_members(&segment->mapping, &control->producers, UINT64_MAX).alive,
        .consumers = tl_count_members(&segment->mapping, &control->consumers, UINT64_MAX).alive,
        .abandoned = atomic_load(&control->abandoned),
        .lost = atomic_load(&control->lost),
        .redelivered = atomic_load(&control->redelivered)};
    for (size_t slot = 0; slot < queue.slots; slot++) {
        uint32_t state = tl_word_tag(atomic_load(&queue.records[slot].state));
        now.writing += state == TL_RECORD_WRITING;
        now.ready += state == TL_RECORD_READY || state == TL_RECORD_RETURNED;
        now.reading += state == TL_RECORD_READING || state == TL_RECORD_RECOVERING;
    }
    memcpy(counts, &now, tl_min_size(counts->size, sizeof now));
    return TL_OK;
}

tl_status tl_queue_count(tl_context *ctx, tl_queue *queue, tl_queue_counts *counts) {
    return TL_CALL(ctx, "queue_count", count(ctx, (tl_segment *)queue, counts));
}
