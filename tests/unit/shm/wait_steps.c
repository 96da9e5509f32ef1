/* Counting the system calls of operations that could wait. */
#include "support/scratch_shm.h"
#include "support/steps.h"

static tl_mutex *mutex;
static tl_semaphore *semaphore;
static tl_queue *queue;
static tl_board *board;

static void do_nothing(void *unused) {
    (void)unused;
    begin_steps();
    park();
}

static void use_each_structure(const tl_bundle *weights) {
    tl_guard *guard;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, -1, NULL, &guard));
    tl_guard_destroy(guard);
    CHECK_OK(ctx, tl_semaphore_acquire(ctx, semaphore, -1, &guard));
    tl_guard_destroy(guard);
    CHECK_OK(ctx, send_stamp(ctx, queue, -1, 1));
    CHECK_OK(ctx, receive_stamp(ctx, queue, -1, &(int64_t){0}));
    CHECK_OK(ctx, tl_board_publish(ctx, board, weights, NULL));
}

/* Every slot and buffer is used first, since ThreadSanitizer maps memory for atomics that are new.
 */
static void use_each_structure_again(void *unused) {
    (void)unused;
    tl_bundle *weights = stamped_bundle(ctx, 2);
    for (int round = 0; round < 4; round++) {
        use_each_structure(weights);
    }
    begin_steps();
    use_each_structure(weights);
    park();
}

static void let_finish(pid_t victim) {
    cr_assert_eq(resume_victim(victim), 0);
}

SHM_TEST(steps, operations_that_need_not_wait_make_no_system_call) {
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_mutex_create(ctx, "m", NULL, &mutex));
    assert_ok(tl_semaphore_create(ctx, "s", 2, 2, NULL, &semaphore));
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 3, NULL, &queue));
    assert_ok(send_stamp(ctx, queue, 0, 1));
    assert_ok(tl_board_create(ctx, "b", first, 2, 1, NULL, &board));
    cr_assert_eq(stop_at_each_step((stepping){no_segment, use_each_structure_again, let_finish}),
                 stop_at_each_step((stepping){no_segment, do_nothing, let_finish}));
    tl_bundle_destroy(first);
    tl_mutex_destroy(mutex);
    tl_semaphore_destroy(semaphore);
    tl_queue_destroy(queue);
    tl_board_destroy(board);
}
