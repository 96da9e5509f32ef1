/* The mutex, named or of a shared tensor. */
#include "support/scratch_shm.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static tl_mutex *mutex;

static void count_under_lock(void *tensor, int number) {
    tl_context *context = context_beside(ctx);
    for (int round = 0; round < 2000; round++) {
        tl_guard *guard;
        bool holder_died;
        CHECK_OK(context, tl_mutex_lock(context, mutex, PATIENCE, &holder_died, &guard));
        int64_t count = stamp_of_tensor(tensor);
        if (round % 500 == number) {
            sleep_ns(MILLISECONDS);
        }
        stamp_tensor(tensor, count + 1);
        CHECK(!holder_died);
        tl_guard_destroy(guard);
    }
    tl_context_destroy(context);
}

static void count_on_threads(void *tensor) {
    run_threads(2, count_under_lock, tensor);
}

SHM_TEST(mutex, excludes_threads_and_children_that_share_a_handle) {
    tl_tensor *x = keep(new_counters(ctx, "x", 8));
    assert_ok(tl_shared_mutex(ctx, RESULT(tl_tensor_select, x, 0, 3), &mutex));
    count_on_threads(x);
    run_children(3, count_on_threads, x);
    cr_assert_eq(stamp_of_tensor(x), 4 * 2 * 2000);
    tl_mutex_destroy(mutex);
}

static void lock_and_park(void *unused) {
    (void)unused;
    tl_guard *guard;
    CHECK_OK(ctx, tl_mutex_open(ctx, "m", NULL, &mutex));
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    park();
}

static void lock_after_a_death(void *unused) {
    (void)unused;
    tl_guard *guard;
    bool holder_died;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, -1, &holder_died, &guard));
    CHECK(holder_died);
    tl_guard_destroy(guard);
}

SHM_TEST(mutex, the_next_locker_alone_is_told_of_a_death_even_of_a_zombie) {
    tl_guard *guard;
    bool holder_died;
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    pid_t holder = parked_child(lock_and_park, NULL), waiter = fork_child(lock_after_a_death, NULL);
    assert_status(tl_mutex_lock(ctx, mutex, 30 * MILLISECONDS, NULL, &guard), TL_ERR_TIMEOUT,
                  "the lock on \"m\"");
    kill(holder, SIGKILL);
    cr_assert_eq(finish_child(waiter), 0);
    finish_child(holder);
    assert_ok(tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard));
    cr_assert(!holder_died);
    tl_mutex_destroy(mutex);
    tl_guard_destroy(guard);
}

static void linger(void *release) {
    /* It outlives its parent, so it is not started with fork_child, and ends by itself. */
    for (int64_t start = now_ns(); !*(atomic_bool *)release && now_ns() - start < PATIENCE;) {
        sleep_ns(MILLISECONDS);
    }
    _exit(0);
}

static void lock_fork_and_park(void *release) {
    tl_guard *guard;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    if (fork() == 0) {
        linger(release);
    }
    park();
}

SHM_TEST(mutex, a_dead_holder_is_not_kept_alive_by_its_child) {
    atomic_bool *release = memory_shared_with_children(sizeof *release);
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    kill_when_parked(lock_fork_and_park, release);
    tl_guard *guard;
    bool holder_died;
    tl_status status = tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard);
    *release = true;
    cr_assert(status == TL_OK && holder_died);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
}

static void destroy_inherited_guard(void *guard) {
    tl_guard *second;
    tl_guard_destroy(guard);
    CHECK_STATUS(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &second), TL_ERR_TIMEOUT);
    tl_mutex_destroy(mutex);
}

SHM_TEST(mutex, a_child_does_not_release_an_inherited_guard) {
    tl_guard *guard, *second;
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    run_children(1, destroy_inherited_guard, guard);
    assert_status(tl_mutex_lock(ctx, mutex, 0, NULL, &second), TL_ERR_TIMEOUT, "");
    cr_assert_eq(count_segments(ctx), 1);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
}

SHM_TEST(mutex, a_tensor_has_one_only_while_it_is_shared_and_named) {
    tl_tensor *x = keep(new_counters(ctx, "x", 1));
    tl_mutex *late;
    tl_guard *guard;
    assert_status(tl_shared_mutex(ctx, zeros(TL_I64, SHAPE(1)), &late), TL_ERR_ARGUMENT,
                  "not a shared");
    assert_ok(tl_shared_mutex(ctx, x, &mutex));
    assert_ok(tl_shared_unlink(ctx, "x"));
    keep(new_counters(ctx, "x", 1));
    assert_status(tl_shared_mutex(ctx, x, &late), TL_ERR_NOT_FOUND, "lost its name");
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
}

static void stay(void *unused) {
    (void)unused;
    park();
}

SHM_TEST(mutex, the_last_holder_removes_it_though_one_was_killed_and_a_child_has_its_descriptor) {
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    kill_when_parked(lock_and_park, NULL);
    pid_t child = parked_child(stay, NULL);
    tl_mutex_destroy(mutex);
    cr_assert_eq(count_files(SEGMENTS), 0);
    kill_child(child);
}

static void step_adam(void *tensors) {
    tl_tensor **state = tensors;
    tl_guard *guard;
    CHECK_OK(ctx, tl_shared_mutex(ctx, state[0], &mutex));
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, PATIENCE, NULL, &guard));
    CHECK_OK(ctx, tl_adam_step(ctx, state[0], state[1], state[2], state[3], state[4], 0.1, NULL));
    tl_guard_destroy(guard);
}

SHM_TEST(mutex, two_workers_step_adam_on_shared_state) {
    tl_tensor *state[] = {RESULT(tl_shared_create, "parameter", TL_F64, SHAPE(1), NULL),
                          tensor_of(TL_F64, SHAPE(1), VALUES(1)),
                          RESULT(tl_shared_create, "mean", TL_F64, SHAPE(1), NULL),
                          RESULT(tl_shared_create, "square", TL_F64, SHAPE(1), NULL),
                          keep(new_counters(ctx, "step", 1))};
    run_children(2, step_adam, state);
    assert_values(state[4], SHAPE(1), VALUES(2));
    assert_close(state[0], tensor_of(TL_F64, SHAPE(1), VALUES(-0.2)), 0, 1e-8);
}

static void change_user_and_lock(void *inherited) {
    CHECK(setuid(65534) == 0);
    CHECK_STATUS(ctx, tl_mutex_lock(ctx, inherited, 0, NULL, &(tl_guard *){NULL}),
                 TL_ERR_PERMISSION);
}

SHM_TEST(mutex, a_child_that_changes_its_user_cannot_use_the_one_that_it_inherited) {
    if (geteuid() != 0) {
        cr_skip_test("only root can change its user");
    }
    tl_mutex *created;
    assert_ok(tl_mutex_create(ctx, "own", NULL, &created));
    cr_assert_eq(run_child(change_user_and_lock, created), 0);
    tl_mutex_destroy(created);
}
