/* The queue. */
#include "support/queueing.h"
#include "tensor/types.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

/* Gives the stamp that a reserved slot comes with, after a message with another. */
static int64_t stamp_when_reused(tl_queue *producer) {
    tl_slot *reserved;
    assert_ok(send_stamp(ctx, producer, 0, 7));
    cr_assert_eq(received(), 7);
    assert_ok(tl_queue_reserve(ctx, producer, 0, &reserved));
    int64_t stamp = stamp_of_slot(ctx, reserved);
    tl_slot_destroy(reserved);
    return stamp;
}

SHM_TEST(queue, a_reserved_slot_holds_zeros_unless_its_handle_opts_out) {
    const tl_shared_options *no_zeroing = SHARED_OPTIONS(.flags = TL_SHARED_NO_ZEROING);
    tl_queue *unzeroed;
    create_queue(1);
    cr_assert_eq(stamp_when_reused(queue), 0);
    assert_ok(tl_queue_open(ctx, "q", no_zeroing, &unzeroed));
    cr_assert_eq(stamp_when_reused(unzeroed), 7);
    cr_assert_eq(stamp_when_reused(queue), 0);
    assert_status(tl_shared_create(ctx, "x", TL_U8, SCALAR, no_zeroing, slot()), TL_ERR_ARGUMENT,
                  "only for queues");
    tl_queue_destroy(unzeroed);
    tl_queue_destroy(queue);
}

static void log_with_no_streams(void *unused) {
    (void)unused;
    const char line[] = "a line of the log\n";
    tl_queue *opened;
    int errors = dup(STDERR_FILENO), written = 0;
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        close(stream);
    }
    tl_status status = tl_queue_open(ctx, "q", NULL, &opened);
    status = status == TL_OK ? send_stamp(ctx, opened, 0, 5) : status;
    for (int stream = 0; stream <= STDERR_FILENO; stream++) {
        written += write(stream, line, strlen(line)) >= 0;
    }
    dup2(errors, STDERR_FILENO);
    CHECK(status == TL_OK && written == 0);
    tl_queue_destroy(opened);
}

SHM_TEST(queue, is_not_written_by_the_log_of_a_worker_that_closed_its_streams) {
    create_queue(1);
    cr_assert_eq(run_child(log_with_no_streams, NULL), 0);
    cr_assert(received() == 5 && count_segments(ctx) == 1);
    tl_queue_destroy(queue);
}

SHM_TEST(queue, is_bounded_and_gives_messages_in_the_order_of_their_commits) {
    create_queue(3);
    tl_slot *first;
    assert_pop(0, TL_ERR_TIMEOUT, "a message in \"q\"");
    assert_ok(tl_queue_reserve(ctx, queue, 0, &first));
    assert_ok(send_stamp(ctx, queue, 0, 1));
    stamp_slot(ctx, first, 2);
    assert_ok(tl_slot_commit(ctx, first));
    tl_slot_destroy(first);
    assert_ok(send_stamp(ctx, queue, 0, 3));
    assert_status(send_stamp(ctx, queue, MILLISECONDS, 4), TL_ERR_TIMEOUT, "room in \"q\"");
    cr_assert_eq(counts().ready, 3);
    for (int64_t stamp = 1; stamp < 20; stamp++) {
        cr_assert_eq(received(), stamp);
        assert_ok(send_stamp(ctx, queue, 0, stamp + 3));
    }
    tl_queue_destroy(queue);
}

SHM_TEST(queue, a_slot_stays_its_holders_while_a_tensor_from_it_lives) {
    create_queue(1);
    tl_slot *held;
    assert_ok(tl_queue_reserve(ctx, queue, 0, &held));
    stamp_slot(ctx, held, 7);
    tl_tensor *body = RESULT(tl_slot_get, held, "body");
    RESULT(tl_tensor_select, body, 0, 1);
    assert_status(tl_slot_commit(ctx, held), TL_ERR_ARGUMENT, "still alive (2)");
    drop_kept();
    assert_ok(tl_slot_commit(ctx, held));
    assert_status(tl_slot_get(ctx, held, "body", slot()), TL_ERR_ARGUMENT, "committed");
    assert_status(tl_slot_commit(ctx, held), TL_ERR_ARGUMENT, "committed");
    tl_slot_destroy(held);

    assert_ok(tl_queue_pop(ctx, queue, 0, &held));
    assert_status(tl_slot_commit(ctx, held), TL_ERR_ARGUMENT, "not one that was reserved");
    assert_status(tl_slot_get(ctx, held, "tail", slot()), TL_ERR_NOT_FOUND, "\"tail\"");
    cr_assert(tl_slot_field_count(held) == 2 && tl_slot_field(held, 2) == NULL);
    cr_assert_str_eq(tl_slot_field(held, 1)->name, "body");
    body = RESULT(tl_slot_get, held, "body");
    tl_slot_destroy(held);
    assert_status(send_stamp(ctx, queue, 0, 8), TL_ERR_TIMEOUT, "");
    assert_values(body, SHAPE(2, 3), VALUES(7, 7, 7, 7, 7, 7));
    drop_kept();
    assert_ok(tl_queue_reserve(ctx, queue, 0, &held));
    tl_slot_destroy(held);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

SHM_TEST(queue, closing_drains_and_then_ends) {
    create_queue(3);
    tl_slot *late;
    assert_ok(send_stamp(ctx, queue, 0, 1));
    assert_ok(tl_queue_reserve(ctx, queue, 0, &late));
    assert_ok(tl_queue_close(ctx, queue));
    assert_status(send_stamp(ctx, queue, -1, 9), TL_ERR_CLOSED, "\"q\" is closed");
    cr_assert_eq(received(), 1);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    stamp_slot(ctx, late, 2);
    assert_ok(tl_slot_commit(ctx, late));
    tl_slot_destroy(late);
    cr_assert_eq(received(), 2);
    assert_pop(-1, TL_ERR_CLOSED, "closed and empty");
    tl_queue_destroy(queue);
}

SHM_TEST(queue, an_error_takes_the_place_of_one_message) {
    create_queue(2);
    char text[1000] = "no\x1b such file ";
    memset(text + strlen(text), 'x', 900);
    tl_slot *failed;
    assert_ok(tl_queue_reserve(ctx, queue, 0, &failed));
    assert_ok(tl_slot_commit_error(ctx, failed, text));
    tl_slot_destroy(failed);
    assert_ok(send_stamp(ctx, queue, 0, 1));
    assert_pop(0, TL_ERR_WORKER_FAILED, "a producer failed: no\\x1b such file xxx");
    cr_assert_eq(received(), 1);
    cr_assert_eq(counts().reading, 0);
    tl_queue_destroy(queue);
}

static void send_reserve_and_park(void *unused) {
    (void)unused;
    tl_slot *unfinished;
    CHECK_OK(ctx, tl_queue_open(ctx, "q", NULL, &queue));
    CHECK_OK(ctx, send_stamp(ctx, queue, 0, 1));
    CHECK_OK(ctx, tl_queue_reserve(ctx, queue, 0, &unfinished));
    park();
}

static void send_and_leave(void *unused) {
    (void)unused;
    CHECK_OK(ctx, send_stamp(ctx, queue, 0, 2));
    tl_queue_destroy(queue);
}

SHM_TEST(queue, a_consumer_learns_when_all_producers_have_died) {
    create_queue(4);
    pid_t first = parked_child(send_reserve_and_park, NULL);
    kill_when_parked(send_reserve_and_park, NULL);
    cr_assert(received() == 1 && received() == 1);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    kill_child(first);
    assert_pop(-1, TL_ERR_PEER_DIED, "its producers have died");
    tl_queue_counts now = counts();
    cr_assert(now.abandoned == 2 && now.writing == 0 && now.producers == 0 && now.consumers == 1);
    cr_assert_eq(run_child(send_and_leave, NULL), 0);
    cr_assert_eq(received(), 2);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

SHM_TEST(queue, expected_producers_are_awaited_and_their_leaving_counts) {
    create_queue(4);
    assert_ok(tl_queue_expect_producers(ctx, queue, 2));
    kill_when_parked(send_reserve_and_park, NULL);
    cr_assert_eq(received(), 1);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    cr_assert_eq(run_child(send_and_leave, NULL), 0);
    cr_assert_eq(received(), 2);
    assert_pop(-1, TL_ERR_PEER_DIED, "died or left");
    tl_queue_destroy(queue);
}

SHM_TEST(queue, a_producer_learns_when_all_consumers_have_died) {
    create_filled_queue(1, 1);
    kill_when_parked(pop_and_park, NULL);
    assert_status(send_stamp(ctx, queue, -1, 2), TL_ERR_PEER_DIED, "its consumers have died");
    cr_assert_eq(received(), 1);
    tl_queue_destroy(queue);
}

static void open_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_open(ctx, "q", NULL, &queue));
    park();
}

SHM_TEST(queue, an_expected_peer_that_dies_before_it_joins_is_not_awaited) {
    create_queue(1);
    assert_ok(tl_queue_expect_producers(ctx, queue, 2));
    kill_when_parked(open_and_park, NULL);
    pid_t second = parked_child(open_and_park, NULL);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    kill_child(second);
    assert_pop(-1, TL_ERR_PEER_DIED, "its producers have died");
    tl_queue_destroy(queue);

    create_filled_queue(1, 1);
    assert_ok(tl_queue_expect_consumers(ctx, queue, 1));
    kill_when_parked(open_and_park, NULL);
    assert_status(send_stamp(ctx, queue, -1, 2), TL_ERR_PEER_DIED, "its consumers have died");
    tl_queue_destroy(queue);
}

static void pop_as_another_handle(void *status) {
    CHECK_OK(ctx, tl_queue_open(ctx, "q", NULL, &queue));
    CHECK_STATUS(ctx, tl_queue_pop(ctx, queue, 0, &(tl_slot *){NULL}), *(tl_status *)status);
    tl_queue_destroy(queue);
}

SHM_TEST(queue, a_live_opener_may_be_the_expected_peer_but_an_idle_creator_is_not) {
    create_queue(1);
    assert_ok(tl_queue_expect_producers(ctx, queue, 1));
    pid_t starting = parked_child(open_and_park, NULL);
    kill_when_parked(open_and_park, NULL);
    cr_assert_eq(run_child(pop_as_another_handle, &(tl_status){TL_ERR_TIMEOUT}), 0);
    kill_child(starting);
    cr_assert_eq(run_child(pop_as_another_handle, &(tl_status){TL_ERR_PEER_DIED}), 0);
    tl_queue_destroy(queue);
}

static void assert_replaced_is_forgotten(int live, int64_t pause_ns) {
    tl_queue *others[64];
    create_queue(2);
    for (int index = 0; index <= live; index++) {
        if (index == live) {
            kill_when_parked(send_reserve_and_park, NULL);
            sleep_ns(pause_ns);
        }
        tl_context *own = context_beside(ctx);
        CHECK_OK(own, tl_queue_open(own, "q", NULL, &others[index]));
        CHECK_OK(own, tl_queue_join(own, others[index], TL_QUEUE_PRODUCER));
        tl_context_destroy(own);
    }
    for (int index = 0; index <= live; index++) {
        tl_queue_destroy(others[index]);
    }
    cr_assert_eq(received(), 1);
    assert_pop(0, TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

SHM_TEST(queue, replaced_producers_are_forgotten_at_once_among_few_and_after_a_pause_among_many) {
    assert_replaced_is_forgotten(30, 0);
    assert_replaced_is_forgotten(40, 100 * MILLISECONDS);
}

/* A tape copies such memory. If it held the slot instead, the slot could not be handed on. */
SHM_TEST(queue, a_slots_tensors_count_as_foreign_memory) {
    tl_slot *reserved;
    create_queue(1);
    assert_ok(tl_queue_reserve(ctx, queue, 0, &reserved));
    cr_assert(RESULT(tl_slot_get, reserved, "body")->storage->is_foreign);
    cr_assert(RESULT(tl_slot_borrow, reserved, 0)->storage->is_foreign);
    drop_kept();
    tl_slot_destroy(reserved);
    tl_queue_destroy(queue);
}

SHM_TEST(queue, waiting_for_room_or_a_message_takes_neither) {
    create_queue(1);
    assert_status(tl_queue_wait(ctx, queue, 3, 0), TL_ERR_ARGUMENT, "no role 3");
    assert_status(tl_queue_wait(ctx, queue, TL_QUEUE_CONSUMER, 0), TL_ERR_TIMEOUT, "a message in");
    assert_ok(tl_queue_wait(ctx, queue, TL_QUEUE_PRODUCER, 0));
    assert_ok(send_stamp(ctx, queue, 0, 1));
    assert_status(tl_queue_wait(ctx, queue, TL_QUEUE_PRODUCER, 0), TL_ERR_TIMEOUT, "room in");
    kill_when_parked(pop_and_park, NULL);
    assert_ok(tl_queue_wait(ctx, queue, TL_QUEUE_CONSUMER, PATIENCE));
    tl_slot_destroy(popped(1, 2));
    assert_ok(tl_queue_close(ctx, queue));
    assert_status(tl_queue_wait(ctx, queue, TL_QUEUE_CONSUMER, -1), TL_ERR_CLOSED, "");
    assert_status(tl_queue_wait(ctx, queue, TL_QUEUE_PRODUCER, -1), TL_ERR_CLOSED, "");
    tl_queue_destroy(queue);
}

static void join_as_consumer_and_leave(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_queue_join(ctx, queue, TL_QUEUE_CONSUMER));
    tl_queue_destroy(queue);
}

SHM_TEST(queue, expected_consumers_are_awaited_and_their_leaving_counts) {
    create_queue(1);
    assert_ok(send_stamp(ctx, queue, 0, 1));
    cr_assert_eq(run_child(join_as_consumer_and_leave, NULL), 0);
    assert_status(send_stamp(ctx, queue, 0, 2), TL_ERR_TIMEOUT, "");
    assert_ok(tl_queue_expect_consumers(ctx, queue, 2));
    assert_status(send_stamp(ctx, queue, 0, 2), TL_ERR_TIMEOUT, "");
    cr_assert_eq(run_child(join_as_consumer_and_leave, NULL), 0);
    assert_status(send_stamp(ctx, queue, -1, 2), TL_ERR_PEER_DIED, "consumers have died or left");
    assert_ok(tl_queue_expect_consumers(ctx, queue, 0));
    assert_status(send_stamp(ctx, queue, 0, 2), TL_ERR_TIMEOUT, "");
    tl_queue_destroy(queue);
}

static void tear_down_inherited(void *reserved) {
    tl_tensor *body;
    CHECK_STATUS(ctx, tl_slot_get(ctx, reserved, "body", &body), TL_ERR_FORKED);
    CHECK_STATUS(ctx, tl_slot_commit(ctx, reserved), TL_ERR_FORKED);
    tl_slot_destroy(reserved);
    tl_queue_destroy(queue);
}

SHM_TEST(queue, a_child_cannot_disturb_an_inherited_slot) {
    create_queue(1);
    tl_slot *reserved;
    assert_ok(tl_queue_reserve(ctx, queue, 0, &reserved));
    cr_assert_eq(run_child(tear_down_inherited, reserved), 0);
    cr_assert(counts().writing == 1 && counts().producers == 1);
    tl_queue_destroy(queue);
    tl_slot_destroy(reserved);
}

enum { PRODUCERS = 3, MESSAGES = 5000 };

static void produce(void *number) {
    for (int64_t stamp = *(int *)number; stamp < PRODUCERS * MESSAGES; stamp += PRODUCERS) {
        CHECK_OK(ctx, send_stamp(ctx, queue, PATIENCE, stamp));
    }
    tl_queue_destroy(queue);
}

static void consume(void *tally) {
    int64_t last[PRODUCERS] = {-1, -1, -1}, stamp;
    tl_status status;
    while ((status = receive_stamp(ctx, queue, PATIENCE, &stamp)) == TL_OK) {
        CHECK(stamp > last[stamp % PRODUCERS]);
        last[stamp % PRODUCERS] = stamp;
        ((atomic_int *)tally)[stamp]++;
    }
    CHECK_STATUS(ctx, status, TL_ERR_CLOSED);
}

SHM_TEST(queue, many_producers_and_consumers_pass_each_message_once_and_in_order) {
    create_queue(8);
    atomic_int *tally = memory_shared_with_children(sizeof *tally * PRODUCERS * MESSAGES);
    pid_t consumers[] = {fork_child(consume, tally), fork_child(consume, tally)},
          producers[PRODUCERS];
    for (int number = 0; number < PRODUCERS; number++) {
        producers[number] = fork_child(produce, &number);
    }
    for (int number = 0; number < PRODUCERS; number++) {
        cr_assert_eq(finish_child(producers[number]), 0);
    }
    assert_ok(tl_queue_close(ctx, queue));
    cr_assert(finish_child(consumers[0]) == 0 && finish_child(consumers[1]) == 0);
    for (int stamp = 0; stamp < PRODUCERS * MESSAGES; stamp++) {
        CHECK(tally[stamp] == 1);
    }
    tl_queue_destroy(queue);
}

SHM_TEST(queue, a_field_whose_rank_was_forgotten_is_refused) {
    tl_field field = {.name = "x", .dtype = TL_F32, .shape = {3, 4}};
    for (field.rank = 0; field.rank < 2; field.rank++) {
        assert_status(tl_queue_create(ctx, "q", &field, 1, 1, NULL, &queue), TL_ERR_SHAPE,
                      field.rank == 0 ? "rank 0, but a size for axis 0" : "a size for axis 1");
    }
}

SHM_TEST(queue, open_or_create_names_the_capacity_that_it_finds) {
    create_queue(3);
    assert_status(tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 4,
                                  SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &(tl_queue *){NULL}),
                  TL_ERR_SHAPE, "a capacity of 3, not 4");
    tl_queue_destroy(queue);
}

SHM_TEST(queue, bad_fields_and_sizes_are_refused) {
    const tl_field twins[] = {{"a", TL_F32, 0, {0}}, {"a", TL_F32, 0, {0}}};
#define assert_create(fields, count, slots, status, text) \
    assert_status(tl_queue_create(ctx, "q", fields, count, slots, NULL, &queue), status, text)
    assert_create(twins, 2, 1, TL_ERR_ARGUMENT, "two fields are named \"a\"");
    assert_create(twins, 1, 0, TL_ERR_ARGUMENT, "slots must be at least 1");
    assert_create(twins, 1, TL_MAX_SLOTS + 1, TL_ERR_LIMIT, "TL_MAX_SLOTS");
    assert_create(NULL, 1, 1, TL_ERR_ARGUMENT, "fields is NULL");
    assert_create((&(tl_field){NULL, TL_F32, 0, {0}}), 1, 1, TL_ERR_ARGUMENT, "name is NULL");
    assert_create((&(tl_field){"a", 99, 0, {0}}), 1, 1, TL_ERR_DTYPE, "99");
    assert_create((&(tl_field){"a", TL_F32, 9, {0}}), 1, 1, TL_ERR_LIMIT, "9");
    assert_create((&(tl_field){"a", TL_U8, 1, {INT64_C(1) << 55}}), 1, 64, TL_ERR_LIMIT, "2^60");
}
