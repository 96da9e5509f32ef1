/* The barrier. */
#include "support/scratch_shm.h"

#include <stdatomic.h>

static tl_barrier *barrier;

enum { PARTIES = 4, ROUNDS = 200 };

static void meet_often(void *counters) {
    atomic_int *arrivals = counters, *leaders = arrivals + 1;
    for (int round = 1; round <= ROUNDS; round++) {
        bool leader;
        ++*arrivals;
        CHECK_OK(ctx, tl_barrier_wait(ctx, barrier, PATIENCE, &leader));
        CHECK(*arrivals >= round * PARTIES && *arrivals < (round + 1) * PARTIES);
        *leaders += leader;
    }
}

SHM_TEST(barrier, opens_when_all_have_come_and_names_one_leader) {
    atomic_int *counters = memory_shared_with_children(2 * sizeof *counters);
    assert_status(tl_barrier_create(ctx, "b", 0, NULL, &barrier), TL_ERR_ARGUMENT, "parties");
    assert_ok(tl_barrier_create(ctx, "b", PARTIES, NULL, &barrier));
    run_children(PARTIES, meet_often, counters);
    cr_assert_eq(counters[1], ROUNDS);
    tl_barrier_destroy(barrier);
}

SHM_TEST(barrier, a_wait_that_timed_out_no_longer_counts) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    assert_status(tl_barrier_wait(ctx, barrier, MILLISECONDS, NULL), TL_ERR_TIMEOUT,
                  "other parties");
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "other parties");
    tl_barrier_destroy(barrier);
}

static void join_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_barrier_open(ctx, "b", NULL, &barrier));
    CHECK_OK(ctx, tl_barrier_join(ctx, barrier));
    park();
}

static void meet_once(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_barrier_wait(ctx, barrier, -1, NULL));
    tl_barrier_destroy(barrier);
}

SHM_TEST(barrier, reports_a_party_that_died_or_left_until_it_is_reset) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    assert_ok(tl_barrier_join(ctx, barrier));
    kill_when_parked(join_and_park, NULL);
    assert_status(tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_PEER_DIED, "a party of \"b\"");
    assert_status(tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_PEER_DIED, "");
    assert_ok(tl_barrier_reset(ctx, barrier));
    pid_t replacement = fork_child(meet_once, NULL);
    assert_ok(tl_barrier_wait(ctx, barrier, PATIENCE, NULL));
    cr_assert_eq(finish_child(replacement), 0);
    assert_status(tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_PEER_DIED, "");
    tl_barrier_destroy(barrier);
}

SHM_TEST(barrier, a_newcomer_is_not_counted_beside_one_that_died_waiting) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    pid_t waiter = fork_child(meet_once, NULL);
    await_asleep(waiter);
    kill_child(waiter);
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_PEER_DIED, "");
    tl_barrier_destroy(barrier);
}
