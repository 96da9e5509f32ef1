/* A queue under random races, and under random damage. */
#include "support/queueing.h"
#include "support/stored.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Enough slots for every level of the tree of returned messages to have several nodes. */
enum { SLOTS = 2500, MESSAGES = 20000, CONSUMERS = 3, MOST_HELD = 700 };

typedef struct tally {
    atomic_uint started, deliveries[MESSAGES + 1], finishes[MESSAGES + 1];
} tally;

static tl_status pop_and_count(tally *seen, int64_t timeout_ns, tl_slot **message) {
    tl_status status = tl_queue_pop(ctx, queue, timeout_ns, message);
    if (status == TL_OK) {
        int64_t stamp = stamp_of_slot(ctx, *message);
        CHECK(++seen->deliveries[stamp] == tl_slot_attempts(*message));
    }
    return status;
}

/* Pops a run of messages, and then finishes or rejects each. */
static void consume_in_runs(void *shared) {
    tally *seen = shared;
    unsigned seed = seen->started++;
    tl_slot *held[MOST_HELD];
    tl_status status;
    while ((status = pop_and_count(seen, PATIENCE, &held[0])) == TL_OK) {
        int count = 1, wanted = rand_r(&seed) % MOST_HELD;
        while (count < wanted && pop_and_count(seen, 0, &held[count]) == TL_OK) {
            count++;
        }
        while (count > 0) {
            int index = rand_r(&seed) % count;
            if (rand_r(&seed) % 2 == 0) {
                tl_slot_reject(held[index]);
            } else {
                seen->finishes[stamp_of_slot(ctx, held[index])]++;
                tl_slot_destroy(held[index]);
            }
            held[index] = held[--count];
        }
    }
    CHECK_STATUS(ctx, status, TL_ERR_CLOSED);
    for (int stamp = 1; stamp <= MESSAGES; stamp++) {
        CHECK(seen->finishes[stamp] == 1);
    }
}

SHM_TEST(queue_random, consumers_that_reject_half_finish_each_message_once_before_the_end) {
    tally *seen = memory_shared_with_children(sizeof *seen);
    pid_t consumers[CONSUMERS];
    create_filled_queue(SLOTS, SLOTS);
    assert_ok(tl_queue_limit_failures(ctx, queue, TL_NO_FAILURE_LIMIT));
    for (int index = 0; index < CONSUMERS; index++) {
        consumers[index] = fork_child(consume_in_runs, seen);
    }
    for (int64_t stamp = SLOTS + 1; stamp <= MESSAGES; stamp++) {
        CHECK_OK(ctx, send_stamp(ctx, queue, PATIENCE, stamp));
    }
    assert_ok(tl_queue_close(ctx, queue));
    for (int index = 0; index < CONSUMERS; index++) {
        cr_assert_eq(finish_child(consumers[index]), 0);
    }
    cr_assert_gt(counts().redelivered, MESSAGES / 2);
    tl_queue_destroy(queue);
}

/* One of the counters, or a word from the first bitmap to the last record of three slots. */
static void damage_a_word(unsigned *seed) {
    enum { COUNTER_WORDS = 18, PARTS = 24832, PART_WORDS = 56 };
    const uint64_t numbers[] = {0, 1, 2, 3, 4, 5, 9, UINT64_C(1) << 47, UINT64_MAX};
    const uint32_t tags[] = {0, 1, 2, 3, 4, 5, 0xffff};
    off_t word = rand_r(seed) % (COUNTER_WORDS + PART_WORDS);
    uint64_t number = numbers[(size_t)rand_r(seed) % (sizeof numbers / sizeof *numbers)];
    uint32_t tag = tags[(size_t)rand_r(seed) % (sizeof tags / sizeof *tags)];
    poke(STAMPED_CONTROL + (word < COUNTER_WORDS ? 8 * word : PARTS + 8 * (word - COUNTER_WORDS)),
         8, rand_r(seed) % 2 == 0 ? number : WORD(number, tag));
}

/* A slot that was out of bounds would have its tensor outside the three buffers. */
static int use_damaged_queue(unsigned *seed, const char *first_buffer) {
    tl_slot *held;
    tl_tensor *head;
    bool sending = rand_r(seed) % 2 == 0;
    tl_status status = (sending ? tl_queue_reserve : tl_queue_pop)(ctx, queue, 0, &held);
    if (status == TL_OK) {
        assert_ok(tl_slot_borrow(ctx, held, 0, &head));
        uintptr_t offset = (uintptr_t)tl_tensor_data(head) - (uintptr_t)first_buffer;
        CHECK(offset / STAMPED_BUFFER < 3);
        tl_tensor_destroy(head);
        status = sending ? tl_slot_commit(ctx, held) : TL_OK;
        (rand_r(seed) % 2 == 0 ? tl_slot_reject : tl_slot_destroy)(held);
    }
    return status == TL_ERR_FORMAT;
}

SHM_TEST(queue_random, damage_gives_no_endless_loop_and_no_slot_out_of_bounds) {
    int noticed = 0;
    for (unsigned round = 0; round < 500; round++) {
        unsigned seed = round;
        create_filled_queue(3, 2);
        stored_path = segment_path(ctx, "q");
        tl_slot *first = popped(1, 1);
        const char *first_buffer = tl_tensor_data(RESULT(tl_slot_borrow, first, 0));
        drop_kept();
        tl_slot_reject(first);
        for (int step = 0; step < 24; step++) {
            if (step % 3 == 0) {
                damage_a_word(&seed);
            }
            noticed += use_damaged_queue(&seed, first_buffer);
        }
        counts();
        tl_queue_destroy(queue);
    }
    cr_assert_gt(noticed, 0);
}
