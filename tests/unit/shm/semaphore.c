/* The semaphore. */
#include "support/scratch_shm.h"

static tl_semaphore *semaphore;

static uint32_t available(void) {
    uint32_t permits;
    assert_ok(tl_semaphore_available(ctx, semaphore, &permits));
    return permits;
}

SHM_TEST(semaphore, counts_guards_and_posts_against_its_limit) {
    tl_guard *guard, *second;
    assert_status(tl_semaphore_create(ctx, "s", 3, 2, NULL, &semaphore), TL_ERR_ARGUMENT,
                  "3 permits");
    assert_status(tl_semaphore_create(ctx, "s", 0, TL_MAX_PERMITS + 1, NULL, &semaphore),
                  TL_ERR_LIMIT, "65536");
    assert_ok(tl_semaphore_create(ctx, "s", 1, 2, NULL, &semaphore));
    assert_ok(tl_semaphore_acquire(ctx, semaphore, 0, &guard));
    assert_status(tl_semaphore_acquire(ctx, semaphore, 0, &second), TL_ERR_TIMEOUT, "");
    assert_ok(tl_semaphore_post(ctx, semaphore));
    assert_status(tl_semaphore_post(ctx, semaphore), TL_ERR_LIMIT, "2 permits");
    cr_assert_eq(available(), 1);
    assert_ok(tl_semaphore_wait(ctx, semaphore, 0));
    tl_guard_destroy(guard);
    cr_assert_eq(available(), 1);
    tl_semaphore_destroy(semaphore);
}

static void take_permits_and_park(void *unused) {
    (void)unused;
    tl_guard *guard;
    CHECK_OK(ctx, tl_semaphore_open(ctx, "s", NULL, &semaphore));
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &guard));
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, 0, &guard));
    CHECK_OK(ctx, tl_semaphore_wait(ctx, semaphore, 0));
    park();
}

SHM_TEST(semaphore, a_dead_process_returns_its_guards_but_not_its_consumed_permits) {
    assert_ok(tl_semaphore_create(ctx, "s", 3, 3, NULL, &semaphore));
    pid_t holder = parked_child(take_permits_and_park, NULL);
    cr_assert_eq(available(), 0);
    kill_child(holder);
    assert_ok(tl_semaphore_wait(ctx, semaphore, PATIENCE));
    cr_assert_eq(available(), 1);
    tl_semaphore_destroy(semaphore);
}

static void take_and_post(void *unused) {
    (void)unused;
    for (int round = 0; round < 50000; round++) {
        CHECK_OK(ctx, tl_semaphore_wait(ctx, semaphore, PATIENCE));
        CHECK_OK(ctx, tl_semaphore_post(ctx, semaphore));
    }
}

SHM_TEST(semaphore, racing_posts_that_fit_are_never_refused) {
    assert_ok(tl_semaphore_create(ctx, "s", 3, 3, NULL, &semaphore));
    run_children(4, take_and_post, NULL);
    cr_assert_eq(available(), 3);
    tl_semaphore_destroy(semaphore);
}
