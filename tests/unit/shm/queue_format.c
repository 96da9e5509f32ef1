/* The bytes of a queue, as docs/internals/queue.md gives them. */
#include "support/queueing.h"
#include "support/stored.h"

/* For at most four slots. */
enum {
    TAIL = STAMPED_CONTROL + 64,
    HEAD = STAMPED_CONTROL + 128,
    USED = STAMPED_CONTROL + 24832 + 8,
    RING = USED + 64,
    RETURNED = RING + 56,
    RECORDS = RETURNED + 128,
    DATA = 28672,
};

SHM_TEST(segment_format, a_queue_is_stored_as_documented) {
    tl_slot *failed;
    create_queue(2);
    assert_ok(tl_queue_reserve(ctx, queue, 0, &failed));
    assert_ok(send_stamp(ctx, queue, 0, 7));
    assert_ok(tl_slot_commit_error(ctx, failed, "x"));
    tl_slot_destroy(failed);
    assert_ok(tl_queue_limit_failures(ctx, queue, 9));
    assert_ok(tl_queue_close(ctx, queue));
    stored_path = segment_path(ctx, "q");
    cr_assert_eq(stored_bytes(), DATA + 2 * STAMPED_BUFFER);
    assert_stored(DATA + STAMPED_BUFFER + 64, 8, 7);
    tl_slot *message = popped(7, 1);
    stamp_slot(ctx, message, 8);
    tl_slot_reject(message);

    assert_stored(STAMPED_CONTROL, 4, 1);
    assert_stored(STAMPED_CONTROL + 8, 4, 9);
    assert_stored(STAMPED_CONTROL + 32, 8, 1);
    assert_stored(TAIL, 8, 2);
    assert_stored(HEAD, 8, 1);
    assert_stored(STAMPED_CONTROL + 216, 8, 1);
    assert_stored(USED, 8, 3);
    assert_stored(RING, 8, WORD(2, 0));
    assert_stored(RING + 8, 8, WORD(1, 1));
    assert_stored(RETURNED, 8, 2);
    assert_stored(RECORDS, 8, WORD(2, 2));
    assert_stored(RECORDS + 56, 1, 1);
    assert_stored(RECORDS + 64, 8, WORD(1, 4));
    assert_stored(RECORDS + 64 + 16, 8, 1);
    assert_stored(RECORDS + 64 + 48, 4, 1);
    assert_stored(RECORDS + 64 + 52, 4, 1);
    assert_stored(RECORDS + 64 + 57, 1, 1);
    assert_stored(RECORDS + 128, 2, 'x');
    assert_stored(DATA + 3 * STAMPED_BUFFER + 64, 8, 7);
    tl_queue_destroy(queue);
}

SHM_TEST(segment_format, sequence_numbers_wrap) {
    uint64_t last = (UINT64_C(1) << 48) - 3;
    create_queue(3);
    stored_path = segment_path(ctx, "q");
    poke(TAIL, 8, last);
    poke(HEAD, 8, last);
    for (uint64_t sequence = last - 3; sequence <= last; sequence++) {
        poke(RING + 8 * (off_t)(sequence % 4), 8, WORD(sequence, 0));
    }
    for (int64_t first = 1; first < 12; first += 3) {
        tl_slot *held[3];
        for (int index = 0; index < 3; index++) {
            assert_ok(send_stamp(ctx, queue, 0, first + index));
            held[index] = popped(first + index, 1);
        }
        for (int index = 3; index-- > 0;) {
            tl_slot_reject(held[index]);
        }
        for (int index = 0; index < 3; index++) {
            tl_slot_destroy(popped(first + index, 2));
        }
    }
    tl_queue_destroy(queue);
}

SHM_TEST(segment_format, a_damaged_ring_is_an_error_and_costs_no_slot) {
    create_filled_queue(2, 1);
    stored_path = segment_path(ctx, "q");
    poke(RING + 8, 8, WORD(1, 2));
    assert_pop(-1, TL_ERR_FORMAT, "out of sequence");
    poke(RING + 8, 8, WORD(UINT64_C(1) << 40, 0));
    assert_pop(-1, TL_ERR_FORMAT, "out of sequence");
    poke(RING, 8, WORD(UINT64_C(1) << 40, 0));
    assert_status(send_stamp(ctx, queue, -1, 2), TL_ERR_FORMAT, "out of sequence");
    cr_assert(counts().writing == 0 && counts().ready == 1);
    tl_queue_destroy(queue);
}
