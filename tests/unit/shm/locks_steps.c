/* A mutex, a semaphore and a barrier, with one process stopped at each of its steps in turn. */
#include "shm/control/barrier.h"
#include "shm/segment/segment.h"
#include "support/scratch_shm.h"
#include "support/steps.h"

#include <signal.h>

static tl_tensor *tensor;
static tl_mutex *mutex;
static tl_semaphore *semaphore;
static tl_barrier *barrier;

static const char *new_locked_tensor(void) {
    tensor = new_counters(ctx, "x", 3);
    assert_ok(tl_shared_mutex(ctx, tensor, &mutex));
    return segment_path(ctx, "x");
}

static void write_under_lock(void *unused) {
    (void)unused;
    tl_guard *guard;
    begin_steps();
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    for (int64_t index = 0; index < 3; index++) {
        ((volatile int64_t *)tl_tensor_data_mut(tensor))[index] = 1;
    }
    tl_guard_destroy(guard);
    park();
}

static void check_torn_only_if_holder_died(pid_t victim) {
    kill_child(victim);
    tl_guard *guard;
    bool holder_died;
    assert_ok(tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard));
    cr_assert(holder_died || element(tensor, 0) == element(tensor, 2));
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
    tl_tensor_destroy(tensor);
}

SHM_TEST(steps, mutex) {
    assert_survives(7, new_locked_tensor, write_under_lock, check_torn_only_if_holder_died);
}

static const char *new_semaphore(void) {
    assert_ok(tl_semaphore_create(ctx, "s", 2, 2, NULL, &semaphore));
    return segment_path(ctx, "s");
}

static void borrow_permits(void *unused) {
    (void)unused;
    tl_guard *first, *second;
    begin_steps();
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &first));
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &second));
    tl_guard_destroy(first);
    tl_guard_destroy(second);
    park();
}

static void check_both_permits_are_back(pid_t victim) {
    kill_child(victim);
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    assert_status(tl_semaphore_wait(ctx, semaphore, 0), TL_ERR_TIMEOUT, "");
    tl_semaphore_destroy(semaphore);
}

SHM_TEST(steps, semaphore) {
    assert_survives(7, new_semaphore, borrow_permits, check_both_permits_are_back);
}

static pid_t waiter;

static void wait_twice(void *unused) {
    (void)unused;
    tl_status status = tl_barrier_wait(ctx, barrier, PATIENCE, NULL);
    status = status != TL_OK ? status : tl_barrier_wait(ctx, barrier, PATIENCE, NULL);
    CHECK_STATUS(ctx, status, TL_ERR_PEER_DIED);
}

static const char *new_barrier_with_a_waiter(void) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    waiter = fork_child(wait_twice, NULL);
    await_asleep(waiter);
    kill(waiter, SIGSTOP);
    cr_assert(await_parked(waiter));
    return segment_path(ctx, "b");
}

static void arrive(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_barrier_join(ctx, barrier));
    /* As in a later round: the check for newcomers writes nothing, and is slow to step through. */
    ((tl_barrier_control *)((tl_segment *)barrier)->control)->state &= ~TL_BARRIER_NEWCOMERS;
    begin_steps();
    CHECK_OK(ctx, tl_barrier_wait(ctx, barrier, 0, NULL));
    park();
}

static void check_waiter_is_told(pid_t victim) {
    kill_child(victim);
    kill(waiter, SIGCONT);
    cr_assert_eq(finish_child(waiter), 0);
    tl_barrier_destroy(barrier);
}

SHM_TEST(steps, barrier) {
    assert_survives(2, new_barrier_with_a_waiter, arrive, check_waiter_is_told);
}
