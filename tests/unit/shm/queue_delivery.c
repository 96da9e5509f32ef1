/* What becomes of a message that its consumer does not finish. */
#include "support/queueing.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void put_back(tl_slot *message) {
    CHECK_OK(ctx, tl_slot_put_back(ctx, message));
    tl_slot_destroy(message);
}

SHM_TEST(queue_delivery, a_dead_consumers_messages_come_back_in_their_places) {
    create_filled_queue(4, 4);
    pid_t first = parked_child(pop_and_park, NULL), second = parked_child(pop_and_park, NULL);
    tl_slot_destroy(popped(3, 1));
    kill_child(second);
    cr_assert_eq(counts().ready, 2);
    kill_child(first);
    cr_assert_eq(counts().ready, 3);
    tl_slot_destroy(popped(1, 2));
    tl_slot_destroy(popped(2, 2));
    tl_slot_destroy(popped(4, 1));
    cr_assert(counts().redelivered == 2 && counts().lost == 0 && counts().reading == 0);
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, a_consumer_that_never_waits_gets_it_too) {
    create_filled_queue(4, 3);
    pid_t holder = parked_child(pop_and_park, NULL);
    cr_assert_eq(received(), 2);
    kill_child(holder);
    int64_t deadline = now_ns() + PATIENCE;
    do {
        cr_assert_lt(now_ns(), deadline);
        assert_ok(send_stamp(ctx, queue, 0, 9));
    } while (received() != 1);
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, a_message_that_keeps_killing_consumers_comes_out_as_an_error) {
    create_filled_queue(2, 2);
    for (int count = 0; count < TL_DEFAULT_FAILURES; count++) {
        kill_when_parked(pop_and_park, NULL);
        cr_assert_eq(counts().ready, 2);
    }
    assert_pop(0, TL_ERR_WORKER_FAILED, "3 consumers died or failed while holding it");
    tl_slot_destroy(popped(2, 1));
    assert_ok(send_stamp(ctx, queue, 0, 3));
    tl_slot_destroy(popped(3, 1));
    cr_assert_eq(counts().lost, 1);
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, rejecting_counts_towards_the_limit_and_putting_back_does_not) {
    create_filled_queue(2, 2);
    assert_status(tl_queue_limit_failures(ctx, queue, 0), TL_ERR_ARGUMENT, "at least 1");
    assert_ok(tl_queue_limit_failures(ctx, queue, 1));
    for (uint32_t attempt = 1; attempt < 10; attempt++) {
        put_back(popped(1, attempt));
    }
    tl_slot_reject(popped(1, 10));
    assert_pop(0, TL_ERR_WORKER_FAILED, "1 consumer died or failed");
    assert_ok(tl_queue_limit_failures(ctx, queue, TL_NO_FAILURE_LIMIT));
    for (uint32_t attempt = 1; attempt < 10; attempt++) {
        tl_slot_reject(popped(2, attempt));
    }
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, messages_put_back_in_any_order_keep_their_own) {
    enum { COUNT = 5000, STRIDE = 67 };
    tl_slot *held[COUNT];
    create_filled_queue(COUNT + 1, 40);
    for (int64_t stamp = 1; stamp <= 40; stamp++) {
        held[stamp] = popped(stamp, 1);
    }
    for (int64_t stamp = 0; stamp < COUNT; stamp++) {
        if (stamp > 100 && stamp <= 140) {
            tl_slot_destroy(held[stamp - 100]); /* so that later messages get earlier slots */
        }
        assert_ok(send_stamp(ctx, queue, 0, stamp));
    }
    for (int64_t stamp = 0; stamp < COUNT; stamp++) {
        held[stamp] = popped(stamp, 1);
    }
    assert_ok(send_stamp(ctx, queue, 0, COUNT));
    for (int index = 0; index < COUNT; index++) {
        put_back(held[index * STRIDE % COUNT]);
    }
    for (int64_t stamp = 0; stamp <= COUNT; stamp++) {
        uint32_t attempts = stamp < COUNT ? 2 : 1;
        if (stamp % 7 == 0) {
            put_back(popped(stamp, attempts++));
        }
        tl_slot_destroy(popped(stamp, attempts));
    }
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, only_a_popped_message_with_no_tensors_is_put_back) {
    create_filled_queue(2, 1);
    tl_slot *reserved, *message = popped(1, 1);
    assert_ok(tl_queue_reserve(ctx, queue, 0, &reserved));
    cr_assert(tl_slot_attempts(reserved) == 0 && tl_slot_attempts(NULL) == 0);
    assert_status(tl_slot_put_back(ctx, reserved), TL_ERR_ARGUMENT, "not one that was popped");
    tl_slot_reject(reserved);
    tl_slot_reject(NULL);
    RESULT(tl_slot_get, message, "body");
    assert_status(tl_slot_put_back(ctx, message), TL_ERR_ARGUMENT, "still alive (1)");
    drop_kept();
    RESULT(tl_slot_borrow, message, 1);
    assert_status(tl_slot_borrow(ctx, message, 2, slot()), TL_ERR_INDEX, "2 fields");
    assert_ok(tl_slot_put_back(ctx, message));
    assert_status(tl_slot_put_back(ctx, message), TL_ERR_ARGUMENT, "has been put back");
    assert_status(tl_slot_borrow(ctx, message, 0, slot()), TL_ERR_ARGUMENT, "put back");
    tl_slot_reject(message);
    tl_slot_destroy(popped(1, 2));
    assert_pop(0, TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

static void keep_only_a_tensor_and_park(void *unused) {
    (void)unused;
    tl_slot *message = popped(1, 1);
    CHECK_OK(ctx, tl_slot_get(ctx, message, "body", &(tl_tensor *){NULL}));
    tl_slot_destroy(message);
    tl_queue_destroy(queue);
    park();
}

SHM_TEST(queue_delivery, a_message_is_unfinished_while_a_tensor_from_it_lives) {
    create_filled_queue(1, 1);
    pid_t holder = parked_child(keep_only_a_tensor_and_park, NULL);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    kill_child(holder);
    tl_slot *message = popped(1, 2);
    RESULT(tl_slot_get, message, "body");
    tl_slot_reject(message);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    drop_kept();
    tl_slot_destroy(popped(1, 3));
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, at_most_once_drops_it_and_waits_for_no_holder) {
    create_filled_queue(3, 3);
    assert_status(tl_queue_set_delivery(ctx, queue, 2), TL_ERR_ARGUMENT, "no delivery 2");
    assert_ok(tl_queue_set_delivery(ctx, queue, TL_QUEUE_AT_MOST_ONCE));
    assert_ok(tl_queue_close(ctx, queue));
    pid_t holder = parked_child(pop_and_park, NULL);
    tl_slot_reject(popped(2, 1));
    put_back(popped(3, 1));
    tl_slot_destroy(popped(3, 2));
    assert_pop(0, TL_ERR_CLOSED, "");
    kill_child(holder);
    cr_assert(counts().lost == 2 && counts().ready == 0 && counts().reading == 0);
    tl_queue_destroy(queue);
}

enum { BY_POINTER, BY_OPERATION, BY_ATOMIC, BY_DLPACK, BY_BORROWED_VIEW, WAYS_TO_WRITE };

static void write_and_park(void *way) {
    tl_slot *message;
    tl_tensor *body;
    DLManagedTensor *exported;
    CHECK_OK(ctx, tl_queue_pop(ctx, queue, 0, &message));
    CHECK_OK(ctx, *(int *)way == BY_BORROWED_VIEW ? tl_slot_borrow(ctx, message, 1, &body)
                                                  : tl_slot_get(ctx, message, "body", &body));
    int64_t before = stamp_of_tensor(body);
    if (*(int *)way == BY_OPERATION) {
        CHECK_OK(ctx, tl_binary(ctx, TL_BINARY_ADD, body, body, &body));
    } else if (*(int *)way == BY_ATOMIC) {
        CHECK_OK(ctx, tl_atomic_fetch_add_int(ctx, body, 0, 1, NULL));
    } else if (*(int *)way == BY_DLPACK) {
        CHECK_OK(ctx, tl_dlpack_export_legacy(ctx, body, &exported));
        **(int64_t **)exported = -1; /* the struct starts with its data pointer */
    } else {
        stamp_tensor(body, -1);
    }
    CHECK(*(const int64_t *)tl_tensor_data(body) != before);
    park();
}

SHM_TEST(queue_delivery, it_comes_back_as_committed_however_consumers_wrote_to_it) {
    create_queue(2);
    for (int way = 0; way < WAYS_TO_WRITE; way++) {
        assert_ok(send_stamp(ctx, queue, 0, 10 + way));
        kill_when_parked(write_and_park, &way);
        kill_when_parked(write_and_park, &way);
        tl_queue *reopened;
        assert_ok(tl_queue_open(ctx, "q", NULL, &reopened));
        tl_queue_destroy(reopened);
        tl_slot_destroy(popped(10 + way, 3));
    }
    tl_queue_destroy(queue);
}

static off_t file_bytes(void) {
    struct stat status;
    CHECK(stat(segment_path(ctx, "q"), &status) == 0);
    return status.st_size;
}

static void add_to_own_element(void *body, int number) {
    ((int64_t *)tl_tensor_data_mut(body))[number] += 5;
}

SHM_TEST(queue_delivery, only_a_write_makes_a_copy_and_threads_wait_for_it) {
    create_filled_queue(1, 1);
    off_t created = file_bytes();
    put_back(popped(1, 1));
    cr_assert_eq(file_bytes(), created);
    for (int64_t stamp = 1; stamp < 50; stamp++) {
        tl_slot *message = popped(stamp, stamp == 1 ? 2 : 1);
        run_threads(6, add_to_own_element, RESULT(tl_slot_get, message, "body"));
        drop_kept();
        put_back(message);
        tl_slot_destroy(popped(stamp, stamp == 1 ? 3 : 2));
        assert_ok(send_stamp(ctx, queue, 0, stamp + 1));
    }
    cr_assert_gt(file_bytes(), created);
    tl_queue_destroy(queue);
}

static void write_with_no_room_and_park(void *way) {
    rlim_t bytes = (rlim_t)file_bytes();
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}) == 0);
    write_and_park(way);
}

SHM_TEST(queue_delivery, one_that_could_not_be_copied_is_an_error_and_not_wrong) {
    create_filled_queue(2, 2);
    kill_when_parked(write_with_no_room_and_park, &(int){BY_POINTER});
    cr_assert_eq(counts().ready, 2);
    assert_pop(0, TL_ERR_WORKER_FAILED, "wrote to it and no copy could be kept");
    tl_slot_destroy(popped(2, 1));
    tl_queue_destroy(queue);
}

static void overwrite(void *body) {
    stamp_tensor(body, -1);
}

SHM_TEST(queue_delivery, one_that_a_forked_child_wrote_is_an_error_and_not_wrong) {
    create_filled_queue(1, 1);
    tl_slot *message = popped(1, 1);
    tl_tensor *body = RESULT(tl_slot_get, message, "body");
    cr_assert_eq(run_child(overwrite, body), 0);
    overwrite(body);
    drop_kept();
    tl_slot_reject(message);
    assert_pop(0, TL_ERR_WORKER_FAILED, "a forked child wrote");
    tl_queue_destroy(queue);
}

static blkcnt_t file_blocks(void) {
    struct stat status;
    CHECK(stat(segment_path(ctx, "q"), &status) == 0);
    return status.st_blocks;
}

SHM_TEST(queue_delivery, finishing_a_message_frees_its_copy) {
    enum { BYTES = 1 << 20, BLOCK_BYTES = 512 };
    tl_slot *held;
    assert_ok(tl_queue_create(ctx, "q", &(tl_field){"x", TL_U8, 1, {BYTES}}, 1, 1, NULL, &queue));
    assert_ok(tl_queue_reserve(ctx, queue, 0, &held));
    assert_ok(tl_slot_commit(ctx, held));
    tl_slot_destroy(held);
    blkcnt_t half_a_copy = file_blocks() + BYTES / BLOCK_BYTES / 2;
    assert_ok(tl_queue_pop(ctx, queue, 0, &held));
    tl_tensor_data_mut(RESULT(tl_slot_get, held, "x"));
    drop_kept();
    cr_assert_gt(file_blocks(), half_a_copy);
    tl_slot_destroy(held);
    cr_assert_lt(file_blocks(), half_a_copy);
    tl_queue_destroy(queue);
}

static void send_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_open(ctx, "q", NULL, &queue));
    CHECK_OK(ctx, send_stamp(ctx, queue, 0, 1));
    park();
}

SHM_TEST(queue_delivery, the_end_waits_for_a_message_that_another_consumer_holds) {
    for (int closed = 0; closed < 2; closed++) {
        create_queue(1);
        kill_when_parked(send_and_park, NULL);
        assert_ok(closed ? tl_queue_close(ctx, queue) : TL_OK);
        pid_t holder = parked_child(pop_and_park, NULL);
        assert_pop(30 * MILLISECONDS, TL_ERR_TIMEOUT, "");
        kill_child(holder);
        cr_assert_eq(received(), 1);
        assert_pop(0, closed ? TL_ERR_CLOSED : TL_ERR_PEER_DIED, "");
        tl_queue_destroy(queue);
    }
}

static void expect_of_a_pop(void *handle, tl_status status) {
    tl_context *own = context_beside(ctx);
    CHECK_STATUS(own, tl_queue_pop(own, handle, 0, &(tl_slot *){NULL}), status);
    tl_context_destroy(own);
}

static void expect_closed(void *handle, int number) {
    (void)number;
    expect_of_a_pop(handle, TL_ERR_CLOSED);
}

static void expect_to_wait(void *handle, int number) {
    (void)number;
    expect_of_a_pop(handle, TL_ERR_TIMEOUT);
}

SHM_TEST(queue_delivery, the_end_does_not_wait_for_the_same_handle_or_thread) {
    tl_queue *other;
    create_filled_queue(1, 1);
    assert_ok(tl_queue_open(ctx, "q", NULL, &other));
    assert_ok(tl_queue_close(ctx, queue));
    tl_slot *message = popped(1, 1);
    run_threads(1, expect_closed, queue);
    expect_closed(other, 0);
    run_threads(1, expect_to_wait, other);
    tl_slot_destroy(message);
    run_threads(1, expect_closed, other);
    tl_queue_destroy(other);
    tl_queue_destroy(queue);
}

SHM_TEST(queue_delivery, on_request_the_end_waits_for_the_same_handle_and_thread) {
    tl_queue *patient;
    tl_slot *message;
    create_filled_queue(1, 1);
    assert_ok(tl_queue_open(ctx, "q", SHARED_OPTIONS(.flags = TL_SHARED_WAIT_FOR_HELD), &patient));
    assert_ok(tl_queue_close(ctx, queue));
    for (uint32_t attempt = 1; attempt <= 2; attempt++) {
        assert_ok(tl_queue_pop(ctx, patient, 0, &message));
        cr_assert_eq(tl_slot_attempts(message), attempt);
        run_threads(1, expect_to_wait, patient);
        expect_to_wait(patient, 0);
        (attempt == 1 ? tl_slot_reject : tl_slot_destroy)(message);
    }
    expect_closed(patient, 0);
    tl_queue_destroy(patient);
    tl_queue_destroy(queue);
}

static void pop_again_while_holding(void *unused) {
    pop_and_park(unused);
    CHECK_STATUS(ctx, tl_queue_pop(ctx, queue, PATIENCE, &(tl_slot *){NULL}), TL_ERR_CLOSED);
}

SHM_TEST(queue_delivery, two_that_pop_while_holding_do_not_wait_for_each_other) {
    create_filled_queue(2, 2);
    assert_ok(tl_queue_close(ctx, queue));
    pid_t other = parked_child(pop_again_while_holding, NULL);
    tl_slot *message = popped(2, 1);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    kill(other, SIGCONT);
    cr_assert_eq(finish_child(other), 0);
    tl_slot_destroy(message);
    tl_slot_destroy(popped(1, 2)); /* it exited without finishing */
    tl_queue_destroy(queue);
}
