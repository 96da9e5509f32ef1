/* The bytes of a mutex, a semaphore and a barrier, as docs/internals/locks.md gives them. */
#include "support/stored.h"

SHM_TEST(segment_format, a_mutex_semaphore_and_barrier_are_stored_as_documented) {
    tl_mutex *mutex;
    tl_semaphore *semaphore;
    tl_barrier *barrier;
    tl_guard *guard;
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    assert_ok(tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    stored_path = segment_path(ctx, "m");
    assert_stored(384, 8, 1);
    assert_stored(CONTROL, 8, WORD(1, 0));
    tl_guard_destroy(guard);
    assert_stored(CONTROL + 8, 4, 4);
    tl_mutex_destroy(mutex);

    assert_ok(tl_semaphore_create(ctx, "s", 1, 3, NULL, &semaphore));
    assert_ok(tl_semaphore_acquire(ctx, semaphore, 0, &guard));
    assert_ok(tl_semaphore_post(ctx, semaphore));
    stored_path = segment_path(ctx, "s");
    assert_stored(408, 4, 3);
    assert_stored(CONTROL + 16, 8, WORD(1, 1));
    assert_stored(CONTROL + 24, 8, 3);
    tl_guard_destroy(guard);
    tl_semaphore_destroy(semaphore);

    assert_ok(tl_barrier_create(ctx, "b", 1, NULL, &barrier));
    assert_ok(tl_barrier_wait(ctx, barrier, 0, NULL));
    stored_path = segment_path(ctx, "b");
    assert_stored(CONTROL, 8, 1 << 24 | 1 << 23);
    assert_stored(CONTROL + 24, 8, 1);
    cr_assert_eq(stored_bytes(), 53248);
    tl_barrier_destroy(barrier);

    assert_ok(tl_barrier_create(ctx, "b", 2, NULL, &barrier));
    assert_status(tl_barrier_wait(ctx, barrier, 0, NULL), TL_ERR_TIMEOUT, "");
    assert_stored(CONTROL, 8, 1 << 13);
    poke(CONTROL, 8, 1 << 12);
    assert_ok(tl_barrier_reset(ctx, barrier));
    assert_stored(CONTROL + 16424 + 8, 8, 1 << 12);
    tl_barrier_destroy(barrier);
}
