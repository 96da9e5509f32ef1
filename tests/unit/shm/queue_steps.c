/* A queue, with one process stopped at each of its steps in turn. */
#include "support/scratch_shm.h"
#include "support/steps.h"

static tl_queue *queue;

static const char *new_queue(void) {
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 3, NULL, &queue));
    assert_ok(send_stamp(ctx, queue, 0, 1));
    return segment_path(ctx, "q");
}

static void produce(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_PRODUCER));
    begin_steps();
    CHECK_OK(ctx, send_stamp(ctx, queue, 0, 2));
    park();
}

static void consume(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_CONSUMER));
    begin_steps();
    CHECK_OK(ctx, receive_stamp(ctx, queue, 0, &(int64_t){0}));
    park();
}

/* The stopped victim blocks no one, its message is whole or absent, and no slot is lost. */
static void check_queue(pid_t victim) {
    assert_ok(send_stamp(ctx, queue, 0, 3));
    int64_t last = 0;
    for (int64_t stamp; receive_stamp(ctx, queue, 0, &stamp) == TL_OK; last = stamp) {
        cr_assert_gt(stamp, last);
    }
    cr_assert_eq(last, 3);
    kill_child(victim);
    for (int count = 0; count < 3; count++) {
        assert_ok(send_stamp(ctx, queue, 0, 4));
    }
    tl_queue_destroy(queue);
}

SHM_TEST(steps, queue) {
    assert_survives(6, new_queue, produce, check_queue);
    assert_survives(3, new_queue, consume, check_queue);
}
