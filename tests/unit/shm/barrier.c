/* The barrier. */
#include "shm/control/barrier.h"
#include "shm/segment/segment.h"
#include "support/scratch_shm.h"

#include <signal.h>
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

static void open_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx,
             tl_barrier_create(ctx, "b", 2, SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &barrier));
    park();
    tl_barrier_destroy(barrier);
}

SHM_TEST(barrier, reports_a_creator_or_opener_that_died_before_joining) {
    pid_t creator = parked_child(open_and_park, NULL);
    assert_ok(tl_barrier_open(ctx, "b", NULL, &barrier));
    kill_child(creator);
    assert_status(tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_PEER_DIED, "");
    assert_ok(tl_barrier_reset(ctx, barrier));
    pid_t leaver = parked_child(open_and_park, NULL);
    kill(leaver, SIGCONT);
    cr_assert_eq(finish_child(leaver), 0);
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    kill_when_parked(open_and_park, NULL);
    assert_status(tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_PEER_DIED, "");
    tl_barrier_destroy(barrier);
}

SHM_TEST(barrier, ignores_an_openers_death_once_every_party_has_joined) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    pid_t party = parked_child(join_and_park, NULL);
    assert_ok(tl_barrier_join(ctx, barrier));
    kill_when_parked(open_and_park, NULL);
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    kill_child(party);
    tl_barrier_destroy(barrier);
}

static void expect_result(void *status) {
    CHECK_STATUS(ctx, tl_barrier_wait(ctx, barrier, -1, NULL), *(tl_status *)status);
}

static pid_t stopped_waiter(tl_status expected) {
    pid_t waiter = fork_child(expect_result, &expected);
    await_asleep(waiter);
    kill(waiter, SIGSTOP);
    cr_assert(await_parked(waiter));
    return waiter;
}

static void lose_a_party_and_reset(void) {
    tl_barrier *party;
    assert_ok(tl_barrier_open(ctx, "b", NULL, &party));
    assert_ok(tl_barrier_join(ctx, party));
    tl_barrier_destroy(party);
    assert_ok(tl_barrier_reset(ctx, barrier));
}

SHM_TEST(barrier, a_stopped_waiter_gets_its_own_rounds_result_after_any_resets) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    pid_t waiters[12];
    for (size_t index = 0; index < COUNT_OF(waiters); index++) {
        bool passes = index % 3 != 1;
        waiters[index] = stopped_waiter(passes ? TL_OK : TL_ERR_PEER_DIED);
        if (passes) {
            assert_ok(tl_barrier_wait(ctx, barrier, 0, NULL));
        }
        for (size_t resets = 0; resets < index % 3; resets++) {
            lose_a_party_and_reset();
        }
    }
    for (size_t index = 0; index < COUNT_OF(waiters); index++) {
        kill(waiters[index], SIGCONT);
        cr_assert_eq(finish_child(waiters[index]), 0);
    }
    tl_barrier_destroy(barrier);
}

SHM_TEST(barrier, takes_back_the_tickets_of_dead_waiters) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    pid_t waiter = stopped_waiter(TL_OK);
    assert_ok(tl_barrier_wait(ctx, barrier, 0, NULL));
    tl_ticket *tickets = ((tl_barrier_control *)((tl_segment *)barrier)->control)->tickets;
    for (size_t index = 1; index < TL_BARRIER_TICKETS; index++) {
        tickets[index].owner = tickets[0].owner; /* as if it had that many threads */
    }
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_LIMIT, "2048 calls");
    kill_child(waiter);
    assert_ok(tl_barrier_reset(ctx, barrier));
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    tl_barrier_destroy(barrier);
}

static void meet_on_a_thread(void *unused, int number) {
    (void)unused, (void)number;
    tl_context *own = context_beside(ctx);
    CHECK_OK(own, tl_barrier_wait(own, barrier, PATIENCE, NULL));
    tl_context_destroy(own);
}

SHM_TEST(barrier, ignores_an_openers_death_once_threads_that_share_a_handle_have_passed) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    run_threads(2, meet_on_a_thread, NULL);
    kill_when_parked(open_and_park, NULL);
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    run_threads(2, meet_on_a_thread, NULL);
    lose_a_party_and_reset();
    kill_when_parked(open_and_park, NULL);
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_PEER_DIED, "");
    tl_barrier_destroy(barrier);
}
