/* The board. */
#include "support/scratch_shm.h"

#include <signal.h>
#include <string.h>

static tl_board *board;

static void create_board(uint32_t readers, uint32_t writers) {
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_bundle_set_metadata(ctx, first, "policy", "mlp"));
    assert_ok(tl_board_create(ctx, "b", first, readers, writers, NULL, &board));
    tl_bundle_destroy(first);
}

/* In these tests a version's stamp is its number. */
static tl_bundle *latest(uint64_t after) {
    tl_bundle *bundle;
    uint64_t version;
    CHECK_OK(ctx, tl_board_read(ctx, board, after, PATIENCE, &version, &bundle));
    CHECK(version > after && stamp_of_bundle(ctx, bundle) == (int64_t)version);
    return bundle;
}

static void publish_more(int count) {
    for (; count > 0; count--) {
        uint64_t next = tl_board_version(board) + 1, version;
        CHECK_OK(ctx, publish_stamp(ctx, board, (int64_t)next, &version));
        CHECK(version == next);
    }
}

SHM_TEST(board, a_version_stays_pinned_while_a_tensor_from_it_lives) {
    create_board(2, 1);
    tl_bundle *first = latest(0), *third;
    cr_assert_str_eq(tl_bundle_metadata(first, "policy"), "mlp");
    tl_tensor *body = RESULT(tl_bundle_get, first, "body");
    cr_assert(tl_tensor_is_read_only(body));
    tl_bundle_destroy(first);
    publish_more(1);
    tl_bundle *second = latest(1);
    publish_more(20);
    cr_assert(stamp_of_tensor(body) == 1 && stamp_of_bundle(ctx, second) == 2);
    assert_status(tl_board_read(ctx, board, 0, 0, NULL, &third), TL_ERR_LIMIT,
                  "created for 2 readers");
    drop_kept();
    tl_bundle_destroy(latest(21));
    tl_board_destroy(board);
    cr_assert_eq(stamp_of_bundle(ctx, second), 2);
    tl_bundle_destroy(second);
}

static void follow(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_board_open(ctx, "b", NULL, &board));
    for (int64_t seen = 1; seen < 3000;) {
        tl_bundle *bundle = latest((uint64_t)seen);
        seen = stamp_of_bundle(ctx, bundle);
        tl_bundle_destroy(bundle);
    }
}

SHM_TEST(board, readers_wait_for_newer_versions) {
    create_board(2, 1);
    assert_status(tl_board_read(ctx, board, 1, MILLISECONDS, NULL, &(tl_bundle *){NULL}),
                  TL_ERR_TIMEOUT, "a newer version of \"b\"");
    pid_t readers[] = {fork_child(follow, NULL), fork_child(follow, NULL)};
    await_asleep(readers[0]);
    publish_more(2999);
    cr_assert(finish_child(readers[0]) == 0 && finish_child(readers[1]) == 0);
    tl_board_destroy(board);
}

SHM_TEST(board, only_a_bundle_of_the_same_tensors_is_published) {
    create_board(1, 1);
    tl_tensor *head = zeros(TL_I64, SCALAR),
              *bodies[] = {zeros(TL_F64, SHAPE(2, 3)), zeros(TL_I64, SHAPE(3, 2)),
                           zeros(TL_I64, SHAPE(2, 3))};
    const tl_status statuses[] = {TL_ERR_DTYPE, TL_ERR_SHAPE, TL_OK};
    tl_bundle *bundle = NULL;
    for (size_t index = 0; index < COUNT_OF(bodies); index++) {
        bundle = new_bundle();
        assert_ok(tl_bundle_add(ctx, bundle, "body", bodies[index]));
        assert_status(tl_board_publish(ctx, board, bundle, NULL), TL_ERR_NOT_FOUND, "\"head\"");
        assert_ok(tl_bundle_add(ctx, bundle, "head", head));
        assert_status(tl_board_publish(ctx, board, bundle, NULL), statuses[index], "");
    }
    assert_ok(tl_bundle_add(ctx, bundle, "tail", head));
    assert_status(tl_board_publish(ctx, board, bundle, NULL), TL_ERR_SHAPE, "has 3 tensors");
    cr_assert_eq(tl_board_version(board), 2);
    tl_board_destroy(board);
    assert_status(tl_board_create(ctx, "b", bundle, 1, 0, NULL, &board), TL_ERR_ARGUMENT,
                  "writers");
}

static tl_status publish_with_text(const char *key, size_t length) {
    tl_bundle *bundle = stamped_bundle(ctx, (int64_t)tl_board_version(board) + 1);
    char *text = memset(guarded_memory(length + 1), 'x', length);
    assert_ok(tl_bundle_set_metadata(ctx, bundle, key, text));
    tl_status status = tl_board_publish(ctx, board, bundle, NULL);
    tl_bundle_destroy(bundle);
    return status;
}

SHM_TEST(board, each_version_has_its_own_metadata) {
    create_board(3, 1);
    tl_bundle *first = latest(0), *next = stamped_bundle(ctx, 2);
    const double losses[] = {0.5, 0.25};
    assert_ok(tl_bundle_set_metadata(ctx, next, "", "é"));
    assert_ok(tl_bundle_set_typed_metadata(
        ctx, next, "step", &(tl_metadata){TL_METADATA_INT, 0, 1, &(int64_t){5000}}));
    assert_ok(tl_bundle_set_typed_metadata(ctx, next, "losses",
                                           &(tl_metadata){TL_METADATA_FLOAT, 1, 2, losses}));
    assert_ok(tl_board_publish(ctx, board, next, NULL));
    tl_bundle_destroy(next);
    tl_bundle *second = latest(1);
    for (int count = 0; count < 6; count++) {
        assert_ok(publish_with_text("step", 30));
        publish_more(1);
    }
    tl_bundle *last = latest(0);
    cr_assert(tl_bundle_metadata_count(first) == 1 && tl_bundle_metadata_count(second) == 3);
    cr_assert_eq(tl_bundle_metadata_count(last), 0);
    cr_assert_str_eq(tl_bundle_metadata(first, "policy"), "mlp");
    cr_assert_str_eq(tl_bundle_metadata(second, ""), "é");
    const tl_metadata *step = tl_bundle_typed_metadata(second, "step");
    cr_assert(step->type == TL_METADATA_INT && *(const int64_t *)step->items == 5000);
    cr_assert_arr_eq(tl_bundle_typed_metadata(second, "losses")->items, losses, sizeof losses);
    tl_bundle_destroy(first);
    tl_bundle_destroy(second);
    tl_bundle_destroy(last);
    tl_board_destroy(board);
}

/* Destroys the board. */
static void assert_room(size_t bytes) {
    size_t fitting = bytes - 20 - strlen("k");
    assert_status(publish_with_text("k", fitting + 1), TL_ERR_LIMIT, "a larger metadata_bytes");
    cr_assert_eq(tl_board_version(board), 1);
    for (int count = 0; count < 3; count++) {
        assert_ok(publish_with_text("k", fitting));
        tl_bundle *version = latest(0);
        cr_assert_eq(strlen(tl_bundle_metadata(version, "k")), fitting);
        tl_bundle_destroy(version);
    }
    tl_board_destroy(board);
}

SHM_TEST(board, metadata_is_limited_as_documented) {
    size_t first_bytes = 20 + strlen("policy") + strlen("mlp");
    create_board(1, 1);
    assert_room(2 * first_bytes + (256 << 10));
    create_board(62, 1);
    assert_room(2 * first_bytes + (4 << 20) / 64);

    tl_bundle *first = stamped_bundle(ctx, 1);
    tl_board *other;
    assert_ok(
        tl_board_create(ctx, "b", first, 1, 1, SHARED_OPTIONS(.metadata_bytes = 1000001), &board));
    assert_status(
        tl_board_create(ctx, "b", first, 1, 1,
                        SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN, .metadata_bytes = 1000002),
                        &other),
        TL_ERR_SHAPE, "room for 1000001 bytes");
    assert_status(tl_board_open(ctx, "b", SHARED_OPTIONS(.metadata_bytes = 1), &other),
                  TL_ERR_ARGUMENT, "only for creating a board");
    assert_room(1000001);
    assert_status(tl_board_create(ctx, "b", first, 1, 1,
                                  SHARED_OPTIONS(.metadata_bytes = UINT64_C(1) << 32), &other),
                  TL_ERR_LIMIT, "TL_MAX_METADATA_BYTES");
    tl_bundle_destroy(first);
}

static tl_status await_newer(int64_t timeout_ns) {
    tl_bundle *bundle;
    tl_status status =
        tl_board_read(ctx, board, tl_board_version(board), timeout_ns, NULL, &bundle);
    CHECK(bundle == NULL);
    CHECK_STATUS(ctx, tl_board_wait(ctx, board, tl_board_version(board), 0), status);
    return status;
}

static void expect_end(void *status) {
    CHECK_STATUS(ctx, await_newer(-1), *(tl_status *)status);
}

static pid_t start_waiter(tl_status expected) {
    pid_t waiter = fork_child(expect_end, &expected);
    await_asleep(waiter);
    return waiter;
}

static void publish_and_park(void *unused) {
    (void)unused;
    publish_more(1);
    park();
    tl_board_destroy(board);
}

static void let_leave(pid_t publisher) {
    kill(publisher, SIGCONT);
    cr_assert_eq(finish_child(publisher), 0);
}

SHM_TEST(board, readers_are_told_once_every_publisher_is_dead_until_someone_publishes) {
    create_board(1, 1);
    pid_t first = parked_child(publish_and_park, NULL),
          second = parked_child(publish_and_park, NULL);
    pid_t waiter = start_waiter(TL_ERR_PEER_DIED);
    kill_child(first);
    assert_status(await_newer(0), TL_ERR_TIMEOUT, "");
    kill_child(second);
    cr_assert_eq(finish_child(waiter), 0);
    assert_status(await_newer(0), TL_ERR_PEER_DIED,
                  "every publisher of \"b\" has died, at version 3");
    tl_bundle_destroy(latest(2));

    pid_t third = parked_child(publish_and_park, NULL);
    assert_status(await_newer(0), TL_ERR_TIMEOUT, "");
    kill_when_parked(publish_and_park, NULL);
    let_leave(third);
    assert_status(await_newer(0), TL_ERR_TIMEOUT, "");
    kill_when_parked(publish_and_park, NULL);
    assert_status(await_newer(0), TL_ERR_PEER_DIED, "");
    tl_board_destroy(board);
}

static void create_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_board_create(ctx, "b", stamped_bundle(ctx, 1), 1, 1,
                                  SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &board));
    park();
}

SHM_TEST(board, creating_or_opening_is_not_publishing) {
    pid_t creator = parked_child(create_and_park, NULL);
    assert_ok(tl_board_open(ctx, "b", NULL, &board));
    kill_child(creator);
    kill_when_parked(create_and_park, NULL);
    assert_status(await_newer(0), TL_ERR_TIMEOUT, "");
    tl_board_destroy(board);
}

static void join_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_board_open(ctx, "b", NULL, &board));
    CHECK_OK(ctx, tl_board_join(ctx, board));
    CHECK_OK(ctx, tl_board_join(ctx, board));
    park();
    tl_board_destroy(board);
}

SHM_TEST(board, a_writer_that_has_joined_is_missed_before_its_first_publication) {
    create_board(1, 1);
    pid_t writer = parked_child(join_and_park, NULL), waiter = start_waiter(TL_ERR_PEER_DIED);
    kill_child(writer);
    cr_assert_eq(finish_child(waiter), 0);
    assert_status(await_newer(0), TL_ERR_PEER_DIED, "has died, at version 1");
    pid_t replacement = parked_child(join_and_park, NULL);
    assert_status(await_newer(0), TL_ERR_TIMEOUT, "");
    let_leave(replacement);
    assert_status(await_newer(0), TL_ERR_TIMEOUT, "");
    tl_board_destroy(board);
}

SHM_TEST(board, once_closed_gives_its_last_version_and_then_says_so) {
    create_board(1, 1);
    pid_t publisher = parked_child(publish_and_park, NULL), waiter = start_waiter(TL_ERR_CLOSED);
    assert_ok(tl_board_close(ctx, board));
    assert_ok(tl_board_close(ctx, board));
    cr_assert_eq(finish_child(waiter), 0);
    kill_child(publisher);
    assert_ok(tl_board_wait(ctx, board, 1, 0));
    tl_bundle_destroy(latest(1));
    assert_status(await_newer(-1), TL_ERR_CLOSED, "closed at version 2");
    assert_status(publish_stamp(ctx, board, 3, NULL), TL_ERR_CLOSED, "");
    tl_bundle_destroy(latest(0));
    tl_board_destroy(board);
}

SHM_TEST(board, create_or_open_does_not_compare_the_default_room_for_metadata) {
    create_board(1, 1);
    tl_board *other;
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_bundle_set_metadata(ctx, first, "policy", "a longer name"));
    assert_ok(
        tl_board_create(ctx, "b", first, 1, 1, SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN), &other));
    tl_bundle_destroy(first);
    tl_board_destroy(other);
    tl_board_destroy(board);
}
