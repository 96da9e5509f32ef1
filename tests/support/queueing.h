/* Shorthand for tests of one queue, named "q", of stamped messages. */
#ifndef TESTS_SUPPORT_QUEUEING_H
#define TESTS_SUPPORT_QUEUEING_H

#include "support/scratch_shm.h"

extern tl_queue *queue;

/* The second also sends the stamps from 1 to `messages`. */
void create_queue(uint32_t slots);
void create_filled_queue(uint32_t slots, int64_t messages);

tl_queue_counts counts(void);

/* Waits for a message, finishes it, and gives its stamp. */
int64_t received(void);

/* Pops a message at once, and checks its stamp and its number of attempts. */
tl_slot *popped(int64_t stamp, uint32_t attempts);

/* For a child: pops a message, and parks with it. */
void pop_and_park(void *unused);

#define assert_pop(timeout_ns, status, text) \
    assert_status(tl_queue_pop(ctx, queue, timeout_ns, &(tl_slot *){NULL}), status, text)

#endif
