/* A queue, with one process stopped at each of its steps in turn. It is then killed, or resumed
 * after others have used the queue. */
#include "support/queueing.h"
#include "support/steps.h"

enum { SLOTS = 4, VICTIMS = 2, STAMPS = 16 };

/* How often each stamp has been handled, in any process. */
static int *handled;

static const char *new_queue(void) {
    handled = memory_shared_with_children(STAMPS * sizeof *handled);
    create_filled_queue(SLOTS, 1);
    return segment_path(ctx, "q");
}

static const char *new_queue_with_a_dead_consumer(void) {
    const char *path = new_queue();
    kill_when_parked(pop_and_park, NULL);
    return path;
}

/* Any delivery after the first must be marked. */
static int64_t handle(const tl_slot *message) {
    int64_t stamp = stamp_of_slot(ctx, message);
    CHECK(stamp > 0 && stamp < STAMPS);
    CHECK(tl_slot_attempts(message) > (uint32_t)handled[stamp]);
    handled[stamp]++;
    return stamp;
}

static void drain(void) {
    tl_slot *message;
    for (int64_t last = 0; tl_queue_pop(ctx, queue, 0, &message) == TL_OK;) {
        int64_t stamp = handle(message);
        bool was_overtaken = stamp < last || (stamp == 1 && handled[VICTIMS + 1] > 0);
        CHECK(!was_overtaken || tl_slot_attempts(message) > 1);
        last = stamp;
        tl_slot_destroy(message);
    }
}

static void produce(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_PRODUCER));
    begin_steps();
    CHECK_OK(ctx, send_stamp(ctx, queue, 0, VICTIMS));
    handled[0] = 1;
    park();
}

/* Others may have taken the message while the victim was stopped. */
static tl_slot *begin_and_pop(void) {
    tl_slot *message;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_CONSUMER));
    begin_steps();
    return tl_queue_pop(ctx, queue, 0, &message) == TL_OK ? message : NULL;
}

static void consume(void *unused) {
    (void)unused;
    tl_slot *message = begin_and_pop();
    if (message != NULL) {
        handle(message);
        tl_slot_destroy(message);
    }
    park();
}

static void write_and_put_back(void *unused) {
    (void)unused;
    tl_slot *message = begin_and_pop();
    if (message != NULL) {
        stamp_slot(ctx, message, -1);
        CHECK_OK(ctx, tl_slot_put_back(ctx, message));
    }
    park();
}

static void recover(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_CONSUMER));
    begin_steps();
    counts();
    park();
}

/* No message that was sent is lost, and every slot can be used. */
static void check_nothing_is_lost(void) {
    drain();
    cr_assert(handled[1] > 0 && handled[VICTIMS] >= handled[0] && handled[VICTIMS] <= 1);
    for (int count = 0; count < SLOTS; count++) {
        assert_ok(send_stamp(ctx, queue, 0, 3));
    }
    cr_assert(counts().ready == SLOTS && counts().lost == 0);
    tl_queue_destroy(queue);
}

/* Sends more than the ring has cells, past the stopped victim. */
static void use_the_queue(void) {
    for (int64_t stamp = VICTIMS + 1; stamp <= VICTIMS + 2 * SLOTS; stamp++) {
        assert_ok(send_stamp(ctx, queue, 0, stamp));
        drain();
        cr_assert_eq(handled[stamp], 1);
    }
}

static void kill_at_once(pid_t victim) {
    kill_child(victim);
    check_nothing_is_lost();
}

static void overtake_and_kill(pid_t victim) {
    use_the_queue();
    kill_at_once(victim);
}

static void overtake_and_resume(pid_t victim) {
    use_the_queue();
    cr_assert_eq(resume_victim(victim), 0);
    check_nothing_is_lost();
}

static void assert_survives_both(int steps, const char *(*prepare)(void), child_fn *victim) {
    assert_survives(steps, prepare, victim, kill_at_once);
    assert_survives(steps, prepare, victim, overtake_and_resume);
}

SHM_TEST(steps, queue_producer) {
    assert_survives_both(12, new_queue, produce);
    assert_survives(12, new_queue, produce, overtake_and_kill); /* it has lost its number by then */
}

SHM_TEST(steps, queue_consumer) {
    assert_survives_both(12, new_queue, consume);
    assert_survives(12, new_queue, consume, overtake_and_kill);
}

SHM_TEST(steps, queue_consumer_that_writes_and_puts_back) {
    assert_survives_both(16, new_queue, write_and_put_back);
}

SHM_TEST(steps, queue_recovery_from_an_earlier_death) {
    assert_survives_both(5, new_queue_with_a_dead_consumer, recover);
}
