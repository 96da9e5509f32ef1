/* Deaths around joining. Each worker is the expected producer of a new queue, and the other party
 * of a new barrier. Once it has opened one, its death must end the supervisor's wait there. */
#include "robustness/chaos/chaos.h"

#include <stdio.h>

/* How far the worker has come, which is its `begun` in the ledger. */
enum { STARTED, OPENED_QUEUE, OPENED_BOTH, JOINING };

static tl_queue *queues[WORKERS];
static tl_barrier *barriers[WORKERS];

/* The text lasts until the next call. */
static const char *name_of(const char *kind, int number) {
    static char name[32];
    snprintf(name, sizeof name, "%s-%d", kind, number);
    return name;
}

static void expect_worker(int number) {
    book->begun[number] = STARTED;
    CHECK_OK(ctx, tl_queue_create(ctx, name_of("queue", number), stamped_fields, STAMPED_FIELDS, 1,
                                  NULL, &queues[number]));
    CHECK_OK(ctx, tl_queue_expect_producers(ctx, queues[number], 1));
    CHECK_OK(ctx, tl_barrier_create(ctx, name_of("barrier", number), 2, NULL, &barriers[number]));
}

static void open_and_perhaps_join(int number) {
    tl_queue *queue;
    tl_barrier *barrier;
    CHECK_OK(ctx, tl_queue_open(ctx, name_of("queue", number), NULL, &queue));
    book->begun[number] = OPENED_QUEUE;
    CHECK_OK(ctx, tl_barrier_open(ctx, name_of("barrier", number), NULL, &barrier));
    book->begun[number] = OPENED_BOTH;
    sleep_ns(below(16000) * INT64_C(1000)); /* about twice a worker's life */
    book->begun[number] = JOINING;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_PRODUCER));
    CHECK_OK(ctx, tl_barrier_join(ctx, barrier));
}

static bool idle(int number) {
    (void)number;
    sleep_ns(MILLISECONDS / 10);
    return true;
}

/* The names are then free at once, whatever children the worker has left. */
static void see_death(int number) {
    uint64_t reached = book->begun[number];
    int64_t stamp;
    if (reached >= OPENED_QUEUE) {
        CHECK_STATUS(ctx, receive_stamp(ctx, queues[number], PATIENCE, &stamp), TL_ERR_PEER_DIED);
    }
    if (reached >= OPENED_BOTH) {
        CHECK_STATUS(ctx, tl_barrier_wait(ctx, barriers[number], PATIENCE, NULL), TL_ERR_PEER_DIED);
    }
    book->unjoined += reached == OPENED_QUEUE || reached == OPENED_BOTH;
    tl_queue_destroy(queues[number]);
    tl_barrier_destroy(barriers[number]);
}

const scenario joining_scenario = {.name = "joining",
                                   .before_start = expect_worker,
                                   .after_kill = see_death,
                                   .open = open_and_perhaps_join,
                                   .step = idle};
