/* What many idle waiters cost at a barrier, semaphore, mutex or loader, in probes and wake-ups. */
#include "support/loading.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CROWD = 60 };

static pid_t crowd[CROWD];
static struct { atomic_long probes, spinners, done, told; } * counts;

static tl_barrier *barrier;
static tl_semaphore *semaphore;
static tl_mutex *mutex;

/* The library calls this one. Each probe of a member starts by asking for its lock. */
int fcntl(int file, int command, ...) { /* NOLINT(readability-inconsistent-declaration-*) */
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (counts != NULL && command == F_OFD_GETLK) {
        counts->probes++;
    }
    return (int)syscall(SYS_fcntl, file, command, argument);
}

/* And this one while it spins. */
int sched_yield(void) {
    static pid_t counted;
    if (counts != NULL && counted != getpid()) {
        counted = getpid();
        counts->spinners++;
    }
    return (int)syscall(SYS_sched_yield);
}

static void await_all_asleep(void) {
    for (int index = 0; index < CROWD; index++) {
        await_asleep(crowd[index]);
    }
}

static void start_crowd(child_fn *body) {
    counts = memory_shared_with_children(sizeof *counts);
    for (int index = 0; index < CROWD; index++) {
        crowd[index] = fork_child(body, NULL);
        await_asleep(crowd[index]);
    }
}

static void kill_crowd(void) {
    for (int index = 0; index < CROWD; index++) {
        kill_child(crowd[index]);
    }
}

static void await_count(atomic_long *count, long least) {
    for (int64_t start = now_ns(); *count < least; sleep_ns(MILLISECONDS / 10)) {
        CHECK(now_ns() - start < PATIENCE);
    }
}

/* Each waiter may be probed a few times in each period, and not once for every other waiter. */
static void assert_few_probes_since(int64_t start) {
    await_count(&counts->probes, counts->probes + 3L * CROWD);
    long probes = counts->probes, periods = (now_ns() - start) / (50 * MILLISECONDS) + 3;
    cr_assert_leq(probes, 8L * CROWD * periods, "%ld probes in %ld periods", probes, periods);
}

static void wait_at_barrier(void *unused) {
    (void)unused;
    CHECK_STATUS(ctx, tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_PEER_DIED);
    counts->told++;
}

SHM_TEST(crowds, join_and_idle_at_a_barrier_in_linear_time_and_all_learn_of_a_death) {
    int64_t start = now_ns();
    assert_ok(tl_barrier_create(ctx, "b", CROWD + 1, NULL, &barrier));
    start_crowd(wait_at_barrier);
    assert_few_probes_since(start);
    kill(crowd[0], SIGKILL);
    await_count(&counts->told, CROWD - 1);
    kill_crowd();
    tl_barrier_destroy(barrier);
}

static void time_out_at_barrier(void *unused) {
    (void)unused;
    for (;;) {
        CHECK_STATUS(ctx, tl_barrier_wait(ctx, barrier, 60 * MILLISECONDS, NULL), TL_ERR_TIMEOUT);
    }
}

SHM_TEST(crowds, share_the_check_before_a_timeout) {
    int64_t start = now_ns();
    assert_ok(tl_barrier_create(ctx, "b", CROWD + 1, NULL, &barrier));
    start_crowd(time_out_at_barrier);
    sleep_ns(200 * MILLISECONDS);
    assert_few_probes_since(start);
    for (int index = 0; index < CROWD; index++) {
        kill(crowd[index], SIGSTOP);
    }
    kill_crowd();
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_PEER_DIED, "");
    tl_barrier_destroy(barrier);
}

static void hold_a_permit_and_wait(void *unused) {
    (void)unused;
    tl_guard *held, *second;
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &held));
    counts->done++;
    await_count(&counts->done, CROWD);
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, -1, &second));
    counts->told++;
    park();
}

SHM_TEST(crowds, idle_at_a_semaphore_in_linear_time_and_get_a_dead_holders_permit) {
    assert_ok(tl_semaphore_create(ctx, "s", CROWD, CROWD, NULL, &semaphore));
    start_crowd(hold_a_permit_and_wait);
    int64_t start = now_ns();
    sleep_ns(200 * MILLISECONDS);
    assert_few_probes_since(start);
    kill(crowd[0], SIGKILL);
    await_count(&counts->told, 1);
    kill_crowd();
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    tl_semaphore_destroy(semaphore);
}

static long count_sleeps(void) {
    static const char key[] = "voluntary_ctxt_switches:";
    long sleeps = 0;
    for (int index = 0; index < CROWD; index++) {
        char line[256];
        snprintf(line, sizeof line, "/proc/%d/status", crowd[index]);
        FILE *status = fopen(line, "r");
        cr_assert_not_null(status);
        while (fgets(line, sizeof line, status) != NULL) {
            sleeps +=
                strncmp(line, key, strlen(key)) == 0 ? strtol(line + strlen(key), NULL, 10) : 0;
        }
        fclose(status);
    }
    return sleeps;
}

/* `release` lets one waiter proceed. Each also wakes for a liveness check every 100 ms. */
static void assert_wakes_one(void (*release)(void)) {
    enum { RELEASES = 30 };
    sleep_ns(200 * MILLISECONDS);
    int64_t start = now_ns();
    long before = count_sleeps();
    for (long released = 1; released <= RELEASES; released++) {
        release();
        await_count(&counts->done, released);
        await_all_asleep();
    }
    long wakes = count_sleeps() - before, checks = (now_ns() - start) / (100 * MILLISECONDS) + 2;
    cr_assert_leq(wakes, 4L * RELEASES + CROWD * checks);
    kill_crowd();
}

static void consume_permits(void *unused) {
    (void)unused;
    for (;; counts->done++) {
        CHECK_OK(ctx, tl_semaphore_wait(ctx, semaphore, -1));
    }
}

static void post(void) {
    assert_ok(tl_semaphore_post(ctx, semaphore));
}

SHM_TEST(crowds, a_post_wakes_one_and_those_who_join_a_sleeping_crowd_do_not_spin) {
    assert_ok(tl_semaphore_create(ctx, "s", 0, CROWD, NULL, &semaphore));
    start_crowd(consume_permits);
    assert_wakes_one(post);
    cr_assert_leq(counts->spinners, CROWD / 6);
    tl_semaphore_destroy(semaphore);
}

static void lock_until_told(void *unused) {
    (void)unused;
    tl_guard *guard;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, -1, NULL, &guard));
    counts->done += counts->told;
    CHECK_OK(ctx, tl_semaphore_wait(ctx, semaphore, -1));
    tl_guard_destroy(guard);
    park();
}

SHM_TEST(crowds, an_unlock_wakes_one) {
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    assert_ok(tl_semaphore_create(ctx, "s", 0, 1, NULL, &semaphore));
    start_crowd(lock_until_told);
    counts->told = 1;
    assert_wakes_one(post);
    tl_mutex_destroy(mutex);
    tl_semaphore_destroy(semaphore);
}

static void work(void *unused) {
    (void)unused;
    run_worker(&(tl_status){TL_OK});
}

static void take_a_batch(void) {
    assert_next(TL_OK, "");
    counts->done++;
}

SHM_TEST(crowds, a_loaders_request_wakes_one_worker) {
    create_loader(load_stamped, 100, 1, LOADER(.workers = CROWD, .prefetch = 1));
    start_crowd(work);
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_wakes_one(take_a_batch);
    tl_loader_destroy(loader);
}
