/* A bounded multi-producer, multi-consumer queue of tensors in shared memory. */
#ifndef TENLANE_QUEUE_H
#define TENLANE_QUEUE_H

#include "shared.h"
#include "slot.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A fixed number of slots, each with the same fields, filled and read in place. Messages come out
 * in commit order, and never half written. A message is finished when its consumer has destroyed
 * the slot and its tensors. If the consumer dies first, the message is delivered again. Any number
 * of threads, and forked children, may use one handle.
 */
typedef struct tl_queue tl_queue;

/** What a handle does with a queue. */
typedef uint32_t tl_queue_role;

/** It reserves slots and commits them. */
#define TL_QUEUE_PRODUCER 1
/** It pops messages. */
#define TL_QUEUE_CONSUMER 2

/** What happens to a message whose consumer dies, or rejects it. */
typedef uint32_t tl_queue_delivery;

/** It is delivered again, as it was committed, and before any later message that still waits. */
#define TL_QUEUE_AT_LEAST_ONCE 0
/** It is dropped. */
#define TL_QUEUE_AT_MOST_ONCE 1

/** How many consumers a message may fail, until `tl_queue_limit_failures` is called. */
#define TL_DEFAULT_FAILURES 3
/** For `tl_queue_limit_failures`: deliver a message again however often it fails. */
#define TL_NO_FAILURE_LIMIT 4294967295

/** A snapshot of a queue. It is approximate while others use the queue. */
typedef struct tl_queue_counts {
    /** `sizeof(tl_queue_counts)`, set by the caller. */
    size_t size;
    /** The total number of slots. */
    uint64_t slots;
    /** Slots that producers have reserved. */
    uint64_t writing;
    /** Messages waiting to be popped. */
    uint64_t ready;
    /** Messages that consumers hold. */
    uint64_t reading;
    /** Live producers. */
    uint64_t producers;
    /** Live consumers. */
    uint64_t consumers;
    /** Slots reclaimed from producers that died before committing them. */
    uint64_t abandoned;
    /** Messages that were dropped because their consumers died or rejected them. */
    uint64_t lost;
    /** Deliveries of a message after its first. */
    uint64_t redelivered;
} tl_queue_counts;

/** Creates an empty queue. Names and holders are as for `tl_shared_create`. */
tl_status tl_queue_create(tl_context *ctx, const char *name, const tl_field *fields,
                          size_t field_count, uint32_t slots, const tl_shared_options *options,
                          tl_queue **out);

/** Opens a queue, whose fields come from the segment. */
tl_status tl_queue_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_queue **out);

/** Destroys the handle, which stops being a producer or consumer. Its slots stay valid. */
void tl_queue_destroy(tl_queue *queue);

/**
 * Registers the handle as a producer or a consumer, so that its death is detected from now on. The
 * first reserve or pop does this too.
 */
tl_status tl_queue_join(tl_context *ctx, tl_queue *queue, tl_queue_role role);

/**
 * Declares how many producers will join. Until that many have joined, consumers wait. From then on
 * they get `TL_ERR_PEER_DIED` whenever no producer is left, whether the producers died or destroyed
 * their handles. A process that dies with the queue open, before it has joined, counts as one that
 * has joined. The count covers all joins since the queue was created, so add one for each
 * replacement. With zero, the initial value, only a producer's death causes that error.
 */
tl_status tl_queue_expect_producers(tl_context *ctx, tl_queue *queue, uint32_t producers);

/** The same for consumers: once none is left, a producer stops waiting on a full queue. */
tl_status tl_queue_expect_consumers(tl_context *ctx, tl_queue *queue, uint32_t consumers);

/** Sets the delivery of messages that are popped from now on, for all of the queue's consumers. */
tl_status tl_queue_set_delivery(tl_context *ctx, tl_queue *queue, tl_queue_delivery delivery);

/**
 * Sets, for all of the queue's consumers, how many may die holding one message or reject it. The
 * next pop then drops it, and fails with `TL_ERR_WORKER_FAILED`. `failures` is at least 1.
 */
tl_status tl_queue_limit_failures(tl_context *ctx, tl_queue *queue, uint32_t failures);

/**
 * Waits for a free slot. Its tensors hold zeros, unless `TL_SHARED_NO_ZEROING` was given. Fails
 * with `TL_ERR_CLOSED`, with `TL_ERR_TIMEOUT`, or with `TL_ERR_PEER_DIED` if the queue is full and
 * either its consumers have died or all the expected consumers have left.
 */
tl_status tl_queue_reserve(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out);

/**
 * Sends a reserved slot. Every tensor that came from it must be destroyed first, or the call fails
 * with `TL_ERR_ARGUMENT` and the slot stays reserved. Afterwards the slot can only be destroyed.
 */
tl_status tl_slot_commit(tl_context *ctx, tl_slot *slot);

/** As `tl_slot_commit`, but sends the first 400 bytes of `text` in place of the data. */
tl_status tl_slot_commit_error(tl_context *ctx, tl_slot *slot, const char *text);

/**
 * Waits for the oldest message. If that is an error, or has failed too many consumers, it is
 * consumed and the call fails with `TL_ERR_WORKER_FAILED` and the reason. An empty queue gives
 * `TL_ERR_TIMEOUT`, `TL_ERR_CLOSED`, or `TL_ERR_PEER_DIED` if its producers have died and no new
 * one has joined, or all the expected producers have left.
 *
 * The last two wait until other consumers have finished their messages, which might come back. A
 * message that this handle or this thread popped does not delay them, unless the handle has
 * `TL_SHARED_WAIT_FOR_HELD`.
 */
tl_status tl_queue_pop(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out);

/** How often a popped message has been delivered, this time included. It is 0 for other slots. */
uint32_t tl_slot_attempts(const tl_slot *slot);

/**
 * Returns a popped message to its place in the order. That does not count as a failure. As for
 * `tl_slot_commit`, its tensors must be destroyed first, and afterwards the slot can only be
 * destroyed.
 */
tl_status tl_slot_put_back(tl_context *ctx, tl_slot *slot);

/**
 * As `tl_slot_destroy`, but a popped message is not finished. Once its tensors are destroyed too,
 * it is treated as if this consumer had died.
 */
void tl_slot_reject(tl_slot *slot);

/**
 * Joins in `role`, and waits until a producer could reserve a slot, or a consumer pop a message. It
 * takes nothing, so another may get there first. It fails as that call would on a full, empty or
 * closed queue.
 */
tl_status tl_queue_wait(tl_context *ctx, tl_queue *queue, tl_queue_role role, int64_t timeout_ns);

/**
 * Closes the queue for everyone. No slot can be reserved any more. Those already reserved can be
 * committed, and consumers get every message before `TL_ERR_CLOSED`.
 */
tl_status tl_queue_close(tl_context *ctx, tl_queue *queue);

/** Reclaims the slots of dead processes, and fills in `counts`. */
tl_status tl_queue_count(tl_context *ctx, tl_queue *queue, tl_queue_counts *counts);

#ifdef __cplusplus
}
#endif

#endif
