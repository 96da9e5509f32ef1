/* Shorthand for tests of one queue. */
#include "support/queueing.h"

tl_queue *queue;

void create_queue(uint32_t slots) {
    CHECK_OK(ctx, tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, slots, NULL, &queue));
}

void create_filled_queue(uint32_t slots, int64_t messages) {
    create_queue(slots);
    for (int64_t stamp = 1; stamp <= messages; stamp++) {
        CHECK_OK(ctx, send_stamp(ctx, queue, 0, stamp));
    }
}

tl_queue_counts counts(void) {
    tl_queue_counts now = {.size = sizeof now};
    CHECK_OK(ctx, tl_queue_count(ctx, queue, &now));
    return now;
}

int64_t received(void) {
    int64_t stamp;
    CHECK_OK(ctx, receive_stamp(ctx, queue, PATIENCE, &stamp));
    return stamp;
}

tl_slot *popped(int64_t stamp, uint32_t attempts) {
    tl_slot *message;
    CHECK_OK(ctx, tl_queue_pop(ctx, queue, 0, &message));
    CHECK(stamp_of_slot(ctx, message) == stamp);
    CHECK(tl_slot_attempts(message) == attempts);
    return message;
}

void pop_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_pop(ctx, queue, 0, &(tl_slot *){NULL}));
    park();
}
