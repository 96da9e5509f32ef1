/* The bytes of a queue, as docs/internals/queue.md gives them. */
#include "support/stored.h"

SHM_TEST(segment_format, a_queue_is_stored_as_documented) {
    enum { SLOTS = STAMPED_CONTROL + 16576, DATA = 20480 };
    tl_queue *queue;
    tl_slot *failed;
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 2, NULL, &queue));
    assert_ok(tl_queue_reserve(ctx, queue, 0, &failed));
    assert_ok(send_stamp(ctx, queue, 0, 7));
    assert_ok(tl_slot_commit_error(ctx, failed, "x"));
    assert_ok(tl_queue_close(ctx, queue));
    stored_path = segment_path(ctx, "q");
    assert_stored(STAMPED_CONTROL, 8, 2);
    assert_stored(STAMPED_CONTROL + 128, 4, 1);
    assert_stored(STAMPED_CONTROL + 160, 8, WORD(1, 0));
    assert_stored(SLOTS, 8, WORD(1, 3));
    assert_stored(SLOTS + 8, 8, WORD(0, 2));
    assert_stored(SLOTS + 16, 2, 'x');
    assert_stored(DATA + STAMPED_BUFFER + 64, 8, 7);
    cr_assert_eq(stored_bytes(), DATA + 2 * STAMPED_BUFFER);
    tl_slot_destroy(failed);
    tl_queue_destroy(queue);
}

SHM_TEST(segment_format, sequence_numbers_wrap_and_one_taken_during_a_scan_is_skipped) {
    tl_queue *queue;
    int64_t stamp;
    assert_ok(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 4, NULL, &queue));
    stored_path = segment_path(ctx, "q");
    uint64_t first = (UINT64_C(1) << 48) - 2;
    poke(STAMPED_CONTROL, 8, first);
    for (int64_t sent = 0; sent < 4; sent++) {
        assert_ok(send_stamp(ctx, queue, 0, sent));
    }
    poke(STAMPED_CONTROL, 8,
         first + 3); /* as a consumer would have read it before the last commit */
    for (int64_t expected = 0; expected < 3; expected++) {
        assert_ok(receive_stamp(ctx, queue, 0, &stamp));
        cr_assert_eq(stamp, expected);
    }
    assert_status(receive_stamp(ctx, queue, 0, &stamp), TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}
