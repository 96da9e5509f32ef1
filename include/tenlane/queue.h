/* A bounded queue of tensors between any number of producers and consumers. */
#ifndef TENLANE_QUEUE_H
#define TENLANE_QUEUE_H

#include "shared.h"
#include "slot.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A fixed number of slots, each of the same fields, filled and read in place. Messages come out in
 * the order of their commits, each at most once and never half written. Any number of threads, and
 * forked children, may use one handle.
 */
typedef struct tl_queue tl_queue;

/** What a handle does with a queue. */
typedef uint32_t tl_queue_role;

/** It reserves and commits. */
#define TL_QUEUE_PRODUCER 1
/** It pops. */
#define TL_QUEUE_CONSUMER 2

/** The state of a queue at about one moment. */
typedef struct tl_queue_counts {
    /** `sizeof(tl_queue_counts)`, set by the caller. */
    size_t size;
    /** All slots. */
    uint64_t slots;
    /** Slots that producers hold. */
    uint64_t writing;
    /** Messages that wait to be popped. */
    uint64_t ready;
    /** Messages that consumers hold. */
    uint64_t reading;
    /** Living producers. */
    uint64_t producers;
    /** Living consumers. */
    uint64_t consumers;
    /** Slots taken back from dead producers, who had not committed them. */
    uint64_t abandoned;
    /** Messages that died with the consumer that held them. */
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
 * Makes the handle a producer or a consumer, so that its death counts from now on. The first
 * reserve or pop does this too.
 */
tl_status tl_queue_join(tl_context *ctx, tl_queue *queue, tl_queue_role role);

/**
 * Says how many producers will join. Until so many have, consumers wait; from then on they get
 * `TL_ERR_PEER_DIED` whenever none is left, whether they died or destroyed their handles. The count
 * is of all joins since the queue was created, so add one for each replacement. Zero, as at first,
 * means that only a death counts.
 */
tl_status tl_queue_expect_producers(tl_context *ctx, tl_queue *queue, uint32_t producers);

/** The same for consumers, whose going ends the wait of a producer on a full queue. */
tl_status tl_queue_expect_consumers(tl_context *ctx, tl_queue *queue, uint32_t consumers);

/**
 * Waits for a free slot. Its tensors hold zeros, unless `TL_SHARED_NO_ZEROING` was given. Fails
 * with `TL_ERR_CLOSED`, with `TL_ERR_TIMEOUT`, or with `TL_ERR_PEER_DIED` if the queue is full and
 * the consumers that it had have died, or those expected have all gone.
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
 * Waits for the oldest message. If that is an error, it is used up and the call fails with
 * `TL_ERR_WORKER_FAILED` and its text. An empty queue gives `TL_ERR_TIMEOUT`, `TL_ERR_CLOSED`, or
 * `TL_ERR_PEER_DIED` if the producers that it had have died and no new one has joined, or those
 * expected have all gone.
 */
tl_status tl_queue_pop(tl_context *ctx, tl_queue *queue, int64_t timeout_ns, tl_slot **out);

/**
 * Ends the queue for everyone. No slot can be reserved any more. Those already reserved can be
 * committed, and consumers get every message before `TL_ERR_CLOSED`.
 */
tl_status tl_queue_close(tl_context *ctx, tl_queue *queue);

/** Takes back the slots of the dead, and fills in `counts`. */
tl_status tl_queue_count(tl_context *ctx, tl_queue *queue, tl_queue_counts *counts);

#ifdef __cplusplus
}
#endif

#endif
