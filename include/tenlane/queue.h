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
 * in commit order, each at most once and never half written. Any number of threads, and forked
 * children, may use one handle.
 */
typedef struct tl_queue tl_queue;

/** What a handle does with a queue. */
typedef uint32_t tl_queue_role;

/** It reserves slots and commits them. */
#define TL_QUEUE_PRODUCER 1
/** It pops messages. */
#define TL_QUEUE_CONSUMER 2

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
    /** Messages lost because the consumer that held them died. */
    uint64_t lost;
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
 * their handles. The count covers all joins since the queue was created, so add one for each
 * replacement. With zero, the initial value, only a producer's death causes that error.
 */
tl_status tl_queue_expect_producers(tl_context *ctx, tl_queue *queue, uint32_t producers);

/** The same for consumers: once none is left, a producer stops waiting on a full queue. */
tl_status tl_queue_expect_consumers(tl_context *ctx, tl_queue *queue, uint32_t consumers);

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
 * Waits for the oldest message. If that is an error, it is consumed and the call fails with
 * `TL_ERR_WORKER_FAILED` and its text. An empty queue gives `TL_ERR_TIMEOUT`, `TL_ERR_CLOSED`, or
 * `TL_ERR_PEER_DIED` if its producers have died and no new one has joined, or all the expected
 * producers have left.
 */
tl_status tl_queue_pop(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out);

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
