/* A board, with one process stopped at each of its steps in turn. */
#include "support/scratch_shm.h"
#include "support/steps.h"

#include <signal.h>

static tl_board *board;

/* A version's stamp is its number, or VICTIM. */
enum { VICTIM = -1 };
static uint32_t board_writers;

static const char *new_board(void) {
    tl_bundle *first = stamped_bundle(ctx, 1);
    assert_ok(tl_board_create(ctx, "b", first, 2, board_writers,
                              SHARED_OPTIONS(.metadata_bytes = 64), &board));
    tl_bundle_destroy(first);
    return segment_path(ctx, "b");
}

static tl_bundle *read_latest(void) {
    tl_bundle *bundle;
    uint64_t version;
    CHECK_OK(ctx, tl_board_read(ctx, board, 0, 0, &version, &bundle));
    int64_t stamp = stamp_of_bundle(ctx, bundle);
    CHECK(stamp == (int64_t)version || stamp == VICTIM);
    CHECK(tl_bundle_metadata_count(bundle) == (stamp == VICTIM));
    return bundle;
}

static void publish_next(int count) {
    for (; count > 0; count--) {
        assert_ok(publish_stamp(ctx, board, (int64_t)tl_board_version(board) + 1, NULL));
    }
}

static void publish(void *unused) {
    (void)unused;
    tl_bundle *next = stamped_bundle(ctx, VICTIM);
    CHECK_OK(ctx, tl_bundle_set_metadata(ctx, next, "by", "the victim"));
    /* The first publication also scans the table of publishers, which is slow to step through. */
    CHECK_OK(ctx, tl_board_publish(ctx, board, next, NULL));
    begin_steps();
    CHECK_OK(ctx, tl_board_publish(ctx, board, next, NULL));
    park();
}

static void read_once(void *unused) {
    (void)unused;
    tl_bundle_destroy(read_latest());
    begin_steps();
    tl_bundle_destroy(read_latest());
    park();
}

/* With every pin in use, publishing needs every buffer that the victim had. */
static void check_board_after_a_kill(pid_t victim) {
    kill_child(victim);
    if (tl_board_version(board) > 1) {
        assert_status(tl_board_wait(ctx, board, tl_board_version(board), 0), TL_ERR_PEER_DIED, "");
    }
    tl_bundle *first = read_latest();
    publish_next(1);
    tl_bundle *second = read_latest();
    publish_next(4);
    tl_bundle_destroy(first);
    tl_bundle_destroy(second);
    tl_board_destroy(board);
}

static void check_board_after_preemption(pid_t victim) {
    publish_next(3);
    tl_bundle *pinned = read_latest();
    int64_t stamp = stamp_of_bundle(ctx, pinned);
    publish_next(3);
    cr_assert_eq(resume_victim(victim), 0);
    cr_assert_eq(stamp_of_bundle(ctx, pinned), stamp);
    tl_bundle_destroy(pinned);
    tl_bundle_destroy(read_latest());
    tl_board_destroy(board);
}

SHM_TEST(steps, board_with_a_killed_writer_or_reader) {
    board_writers = 1;
    assert_survives(8, new_board, publish, check_board_after_a_kill);
    assert_survives(3, new_board, read_once, check_board_after_a_kill);
}

SHM_TEST(steps, board_with_a_stopped_writer_or_reader) {
    board_writers = 2;
    assert_survives(8, new_board, publish, check_board_after_preemption);
    assert_survives(3, new_board, read_once, check_board_after_preemption);
}

static void publish_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, publish_stamp(ctx, board, 0, NULL));
    park();
    tl_board_destroy(board);
}

static pid_t doomed, leaver;

static const char *new_board_with_publishers(void) {
    const char *path = new_board();
    doomed = parked_child(publish_and_park, NULL);
    leaver = parked_child(publish_and_park, NULL);
    return path;
}

static void publish_and_leave(void *unused) {
    (void)unused;
    CHECK_OK(ctx, publish_stamp(ctx, board, 0, NULL));
    begin_steps();
    tl_board_destroy(board);
    park();
}

static void check_death_is_forgotten(pid_t victim) {
    kill_child(doomed);
    kill(leaver, SIGCONT);
    cr_assert_eq(finish_child(leaver), 0);
    cr_assert_eq(resume_victim(victim), 0);
    assert_status(tl_board_wait(ctx, board, tl_board_version(board), 0), TL_ERR_TIMEOUT, "");
    tl_board_destroy(board);
}

SHM_TEST(steps, publishers_that_leave_together_forget_a_dead_one) {
    board_writers = 1;
    assert_survives(1, new_board_with_publishers, publish_and_leave, check_death_is_forgotten);
}
