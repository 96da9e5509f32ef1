/* How a queue's costs grow, in CPU time and in wake-ups, which a busy machine does not change. */
#include "support/queueing.h"

#include <sys/resource.h>
#include <time.h>

static int64_t cpu_time_ns(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) == 0);
    return time.tv_sec * SECONDS + time.tv_nsec;
}

static void send_empty(void) {
    tl_slot *reserved;
    CHECK_OK(ctx, tl_queue_reserve(ctx, queue, 0, &reserved));
    CHECK_OK(ctx, tl_slot_commit(ctx, reserved));
    tl_slot_destroy(reserved);
}

static tl_slot *pop_at_once(void) {
    tl_slot *message;
    CHECK_OK(ctx, tl_queue_pop(ctx, queue, 0, &message));
    return message;
}

/* The least of a few rounds, for each slot. With `returning`, every message is put back once. */
static double cost_of_filling_and_draining(uint32_t slots, bool returning) {
    tl_slot **held = memory_shared_with_children(slots * sizeof(tl_slot *));
    int64_t least = INT64_MAX;
    assert_ok(tl_queue_create(ctx, "q", NULL, 0, slots, NULL, &queue));
    for (int round = 0; round < 3; round++) {
        int64_t start = cpu_time_ns();
        for (uint32_t count = 0; count < slots; count++) {
            send_empty();
            held[count] = returning ? pop_at_once() : NULL;
        }
        for (uint32_t count = 0; count < slots; count++) {
            tl_slot_reject(held[count]);
        }
        for (uint32_t count = 0; count < slots; count++) {
            tl_slot_destroy(pop_at_once());
        }
        int64_t spent = cpu_time_ns() - start;
        least = spent < least ? spent : least;
    }
    tl_queue_destroy(queue);
    return (double)least / slots;
}

/* A scan of the slots would make it a hundred times as much. */
SHM_TEST(queue_cost, a_message_costs_the_same_with_a_hundred_times_the_slots) {
    for (int returning = 0; returning < 2; returning++) {
        double few = cost_of_filling_and_draining(200, returning);
        double many = cost_of_filling_and_draining(20000, returning);
        cr_assert_lt(many, 8 * few, "%.0f ns against %.0f", many, few);
    }
}

static int64_t cost_of_draining(bool closed) {
    assert_ok(tl_queue_create(ctx, "q", NULL, 0, TL_MAX_SLOTS, NULL, &queue));
    for (int count = 0; count < TL_MAX_SLOTS; count++) {
        send_empty();
    }
    assert_ok(closed ? tl_queue_close(ctx, queue) : TL_OK);
    int64_t start = cpu_time_ns();
    for (int count = 0; count < TL_MAX_SLOTS; count++) {
        tl_slot_destroy(pop_at_once());
    }
    int64_t spent = cpu_time_ns() - start;
    tl_queue_destroy(queue);
    return spent;
}

SHM_TEST(queue_cost, a_closed_queue_drains_as_cheaply) {
    cr_assert_lt(cost_of_draining(true), 3 * cost_of_draining(false));
}

enum { CONSUMERS = 50, MESSAGES = 200 };

static void consume(void *sleeps) {
    tl_slot *message;
    struct rusage usage;
    while (tl_queue_pop(ctx, queue, PATIENCE, &message) == TL_OK) {
        tl_slot_destroy(message);
    }
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    *(long *)sleeps = usage.ru_nvcsw;
}

SHM_TEST(queue_cost, a_message_wakes_one_of_many_idle_consumers) {
    long *sleeps = memory_shared_with_children(CONSUMERS * sizeof *sleeps), total = 0;
    pid_t consumers[CONSUMERS];
    int64_t start = now_ns();
    create_queue(MESSAGES);
    for (int index = 0; index < CONSUMERS; index++) {
        consumers[index] = fork_child(consume, &sleeps[index]);
        await_asleep(consumers[index]);
    }
    for (int count = 0; count < MESSAGES; count++) {
        send_empty();
        sleep_ns(MILLISECONDS);
    }
    assert_ok(tl_queue_close(ctx, queue));
    for (int index = 0; index < CONSUMERS; index++) {
        cr_assert_eq(finish_child(consumers[index]), 0);
        total += sleeps[index];
    }
    /* Each also wakes to check on its peers: every 100 ms. */
    long checks = CONSUMERS * (10 + (now_ns() - start) / (100 * MILLISECONDS));
    cr_assert_lt(total - checks, 4 * MESSAGES, "they slept %ld times", total);
    tl_queue_destroy(queue);
}
