/* The board. */
#include "support/scratch_shm.h"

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
