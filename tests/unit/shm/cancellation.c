/* Ending waits with a cancellation. */
#include "shm/segment/cancellation.h"

#include "os/futex.h"
#include "support/loading.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static tl_cancellation *stop;

static void watch_new_cancellation(void) {
    CHECK_OK(ctx, tl_cancellation_create(ctx, &stop));
    CHECK_OK(ctx, tl_context_set_cancellation(ctx, stop));
}

static tl_mutex *mutex;
static tl_guard *held;
static tl_semaphore *semaphore;
static tl_barrier *barrier;
static tl_queue *empty, *full;
static tl_board *board;
static tl_tensor *counter;
static tl_worker *worker;

/* Nothing is ever ready: the loader's one worker never runs, and the worker's loader has no epoch.
 */
static tl_loader *idle_loader;

static void create_structures(void) {
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &held));
    assert_ok(tl_semaphore_create(ctx, "s", 0, 1, NULL, &semaphore));
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    assert_ok(tl_queue_create(ctx, "empty", stamped_fields, STAMPED_FIELDS, 1, NULL, &empty));
    assert_ok(tl_queue_create(ctx, "full", stamped_fields, STAMPED_FIELDS, 1, NULL, &full));
    assert_ok(send_stamp(ctx, full, 0, 7));
    assert_ok(tl_board_create(ctx, "board", first, 1, 1, NULL, &board));
    tl_bundle_destroy(first);
    counter = keep(new_counters(ctx, "counter", 1));
    create_loader(load_stamped, 4, 1, LOADER(.workers = 1));
    assert_ok(tl_loader_start_epoch(ctx, loader, 0));
    assert_ok(tl_loader_create(ctx, "idle", stamped_fields, STAMPED_FIELDS, 4, 1,
                               &LOADER(.workers = 1), &idle_loader));
    assert_ok(tl_worker_open(ctx, "idle", NULL, &worker));
    watch_new_cancellation();
}

static void destroy_structures(void) {
    tl_cancellation_destroy(stop);
    tl_worker_destroy(worker);
    tl_loader_destroy(idle_loader);
    tl_loader_destroy(loader);
    tl_board_destroy(board);
    tl_queue_destroy(full);
    tl_queue_destroy(empty);
    tl_barrier_destroy(barrier);
    tl_semaphore_destroy(semaphore);
    tl_guard_destroy(held);
    tl_mutex_destroy(mutex);
}

enum { WAITS = 13 };

static tl_status make_wait(int which, int64_t timeout) {
    switch (which) {
    case 0:
        return tl_shared_open(ctx, "absent", SHARED_OPTIONS(.timeout_ns = timeout),
                              &(tl_tensor *){0});
    case 1:
        return tl_mutex_lock(ctx, mutex, timeout, NULL, &(tl_guard *){0});
    case 2:
        return tl_semaphore_acquire(ctx, semaphore, timeout, &(tl_guard *){0});
    case 3:
        return tl_semaphore_wait(ctx, semaphore, timeout);
    case 4:
        return tl_barrier_wait(ctx, barrier, timeout, NULL);
    case 5:
        return tl_atomic_wait_int(ctx, counter, 0, 0, timeout, NULL);
    case 6:
        return tl_queue_pop(ctx, empty, timeout, &(tl_slot *){0});
    case 7:
        return tl_queue_reserve(ctx, full, timeout, &(tl_slot *){0});
    case 8:
        return tl_queue_wait(ctx, empty, TL_QUEUE_CONSUMER, timeout);
    case 9:
        return tl_board_read(ctx, board, 1, timeout, NULL, &(tl_bundle *){0});
    case 10:
        return tl_board_wait(ctx, board, 1, timeout);
    case 11:
        return tl_loader_next(ctx, loader, timeout, &(tl_slot *){0});
    default:
        return tl_worker_run(ctx, worker, load_stamped, NULL, timeout);
    }
}

static atomic_int waiting_thread;

static void wait_or_cancel(void *which, int number) {
    if (number == 0) {
        waiting_thread = (int)syscall(SYS_gettid);
        CHECK_STATUS(ctx, make_wait(*(int *)which, PATIENCE), TL_ERR_CANCELLED);
        return;
    }
    while (waiting_thread == 0) {
        sleep_ns(MILLISECONDS);
    }
    await_asleep(waiting_thread);
    tl_cancellation_cancel(stop);
}

SHM_TEST(cancellation, ends_every_wait_from_another_thread) {
    create_structures();
    for (int which = 0; which < WAITS; which++) {
        waiting_thread = 0;
        run_threads(2, wait_or_cancel, &which);
        assert_status(make_wait(which, PATIENCE), TL_ERR_CANCELLED, "cancelled while waiting for");
        cr_assert_eq(make_wait(which, 0), which == 0 ? TL_ERR_NOT_FOUND : TL_ERR_TIMEOUT);
        tl_cancellation_reset(stop);
        assert_status(make_wait(which, MILLISECONDS), TL_ERR_TIMEOUT, "timed out");
    }
    destroy_structures();
}

/* The reset shows that a wait in progress ends even if it never sees the cancelled state. */
static void cancel_and_reset(int signal) {
    (void)signal;
    tl_cancellation_cancel(stop);
    tl_cancellation_reset(stop);
}

SHM_TEST(cancellation, ends_every_wait_from_a_signal_handler) {
    create_structures();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = cancel_and_reset, .sa_flags = SA_RESTART},
              NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    for (int which = 0; which < WAITS; which++) {
        assert_status(make_wait(which, PATIENCE), TL_ERR_CANCELLED, "");
    }
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    signal(SIGALRM, SIG_IGN);
    destroy_structures();
}

SHM_TEST(cancellation, takes_nothing_that_is_ready) {
    create_structures();
    tl_guard_destroy(held);
    assert_ok(tl_semaphore_post(ctx, semaphore));
    tl_cancellation_cancel(stop);
    int64_t stamp;
    assert_status(receive_stamp(ctx, full, -1, &stamp), TL_ERR_CANCELLED, "a message in \"full\"");
    assert_status(send_stamp(ctx, empty, -1, 8), TL_ERR_CANCELLED, "room in");
    assert_status(tl_mutex_lock(ctx, mutex, -1, NULL, &held), TL_ERR_CANCELLED, "the lock on");
    assert_status(tl_semaphore_wait(ctx, semaphore, -1), TL_ERR_CANCELLED, "a permit of");
    assert_status(tl_atomic_wait_int(ctx, counter, 0, 1, -1, NULL), TL_ERR_CANCELLED, "element");
    assert_status(tl_shared_open(ctx, "counter", SHARED_OPTIONS(.timeout_ns = -1), slot()),
                  TL_ERR_CANCELLED, "\"counter\"");

    assert_ok(receive_stamp(ctx, full, 0, &stamp));
    cr_assert_eq(stamp, 7);
    assert_ok(send_stamp(ctx, empty, 0, 8));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &held));
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    assert_ok(tl_shared_open(ctx, "counter", NULL, slot()));
    assert_ok(tl_shared_unlink(ctx, "counter"));
    destroy_structures();
}

static void meet(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_barrier_wait(ctx, barrier, PATIENCE, NULL));
}

SHM_TEST(cancellation, keeps_the_last_party_from_arriving) {
    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    watch_new_cancellation();
    pid_t other = fork_child(meet, NULL);
    await_asleep(other);
    tl_cancellation_cancel(stop);
    assert_status(tl_barrier_wait(ctx, barrier, -1, NULL), TL_ERR_CANCELLED, "other parties");
    tl_cancellation_reset(stop);
    assert_ok(tl_barrier_wait(ctx, barrier, PATIENCE, NULL));
    cr_assert_eq(finish_child(other), 0);
    tl_cancellation_destroy(stop);
    tl_barrier_destroy(barrier);
}

/* The first time that it loads sample 5, a wait of its own is cancelled. */
static tl_status load_and_be_cancelled(void *user, tl_context *context, uint64_t epoch,
                                       int64_t index, tl_slot *sample, tl_error *error) {
    static bool has_cancelled;
    if (index == 5 && !has_cancelled) {
        has_cancelled = true;
        tl_cancellation_cancel(stop);
        return tl_atomic_wait_int(context, counter, 0, 0, -1, NULL);
    }
    return load_stamped(user, context, epoch, index, sample, error);
}

SHM_TEST(cancellation, in_a_sample_loses_no_batch) {
    counter = new_counters(ctx, "counter", 1);
    watch_new_cancellation();
    start_loader(load_and_be_cancelled, 8, 4, LOADER(.workers = 0));
    assert_next(TL_OK, "");
    assert_next(TL_ERR_CANCELLED, "");
    assert_next(TL_ERR_CANCELLED, "");
    tl_cancellation_reset(stop);
    assert_indices(0, (int64_t[]){4, 5, 6, 7}, 4);
    stop_loader();
    tl_tensor_destroy(counter);
    tl_cancellation_destroy(stop);
}

static void lock_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &held));
    park();
}

SHM_TEST(cancellation, of_one_wait_after_another_hides_no_death) {
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    watch_new_cancellation();
    kill_when_parked(lock_and_park, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = cancel_and_reset}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    bool holder_died = false;
    tl_status status;
    int64_t start = now_ns();
    do {
        status = tl_mutex_lock(ctx, mutex, -1, &holder_died, &held);
    } while (status == TL_ERR_CANCELLED && now_ns() - start < PATIENCE);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    signal(SIGALRM, SIG_IGN);
    cr_assert(status == TL_OK && holder_died);
    tl_guard_destroy(held);
    tl_mutex_destroy(mutex);
    tl_cancellation_destroy(stop);
}

static void cancel_own_copy(void *unused) {
    (void)unused;
    CHECK(!tl_cancellation_is_cancelled(stop));
    tl_cancellation_cancel(stop);
    CHECK_STATUS(ctx, tl_atomic_wait_int(ctx, counter, 0, 0, -1, NULL), TL_ERR_CANCELLED);
    tl_cancellation_destroy(stop);
}

SHM_TEST(cancellation, is_a_forked_childs_own) {
    counter = keep(new_counters(ctx, "counter", 1));
    watch_new_cancellation();
    cr_assert_eq(run_child(cancel_own_copy, NULL), 0);
    cr_assert_not(tl_cancellation_is_cancelled(stop));
    tl_cancellation_destroy(stop);
}

enum { WATCHERS = 8 };

static void watch_or_cancel(void *contexts, int number) {
    if (number == WATCHERS) {
        sleep_ns(5 * MILLISECONDS);
        tl_cancellation_cancel(stop);
        return;
    }
    tl_context *own = ((tl_context **)contexts)[number];
    CHECK_STATUS(own, tl_atomic_wait_int(own, counter, 0, 0, PATIENCE, NULL), TL_ERR_CANCELLED);
}

SHM_TEST(cancellation, reaches_the_contexts_that_watch_it_and_outlives_its_handle) {
    counter = keep(new_counters(ctx, "counter", 1));
    assert_ok(tl_cancellation_create(ctx, &stop));
    tl_context *contexts[WATCHERS];
    for (int index = 0; index < WATCHERS; index++) {
        contexts[index] = context_beside(ctx);
        CHECK_OK(contexts[index], tl_context_set_cancellation(contexts[index], stop));
    }
    run_threads(WATCHERS + 1, watch_or_cancel, contexts);
    tl_cancellation_destroy(stop);
    assert_status(tl_atomic_wait_int(ctx, counter, 0, 0, 1, NULL), TL_ERR_TIMEOUT, "");
    watch_or_cancel(contexts, 0);
    CHECK_OK(contexts[0], tl_context_set_cancellation(contexts[0], NULL));
    CHECK_STATUS(contexts[0], tl_atomic_wait_int(contexts[0], counter, 0, 0, 1, NULL),
                 TL_ERR_TIMEOUT);
    for (int index = 0; index < WATCHERS; index++) {
        tl_context_destroy(contexts[index]);
    }
}

static _Atomic uint32_t word;

/* A wait that slept through the cancel would see it at its next liveness check. This sleep has
 * none, so it would outlast the test. */
static void sleep_or_end(void *by_waking, int number) {
    if (number == 0) {
        tl_cancel_watch watch = tl_watch_cancellation(ctx);
        waiting_thread = (int)syscall(SYS_gettid);
        tl_sleep_unless_cancelled(watch, &word, 0, 2 * PATIENCE);
        CHECK(*(bool *)by_waking ? word == 1 : tl_was_cancelled(watch));
        return;
    }
    while (waiting_thread == 0) {
        sleep_ns(MILLISECONDS);
    }
    await_asleep(waiting_thread);
    sleep_ns(25 * MILLISECONDS);
    if (*(bool *)by_waking) {
        word = 1;
        tl_os_futex_wake(&word, 1, TL_FUTEX_SHARED);
    } else {
        tl_cancellation_cancel(stop);
    }
}

static void end_sleeps(void *refusal) {
    enum { FUTEX_WAITV = 449 };
    if (refusal != NULL) {
        refuse_system_call(FUTEX_WAITV, 0, 0, *(uint32_t *)refusal);
    }
    for (int by_waking = 1; by_waking >= 0; by_waking--) {
        waiting_thread = 0;
        word = 0;
        run_threads(2, sleep_or_end, &(bool){by_waking});
    }
}

SHM_TEST(cancellation, ends_a_sleep_at_once_also_without_futex_waitv) {
    watch_new_cancellation();
    cr_assert_eq(run_child(end_sleeps, NULL), 0);
    cr_assert_eq(run_child(end_sleeps, &(uint32_t){ENOSYS}), 0);
    cr_assert_eq(run_child(end_sleeps, &(uint32_t){EPERM}), 0);
    tl_cancellation_destroy(stop);
}

static void cancel_with_a_failing_wake(void *unused) {
    (void)unused;
    refuse_system_call(SYS_futex, 0, 0, EPERM);
    errno = EDOM;
    tl_cancellation_cancel(stop);
    CHECK(errno == EDOM && tl_cancellation_is_cancelled(stop));
}

SHM_TEST(cancellation, keeps_errno) {
    watch_new_cancellation();
    cr_assert_eq(run_child(cancel_with_a_failing_wake, NULL), 0);
    tl_cancellation_destroy(stop);
}
