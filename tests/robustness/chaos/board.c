/* Chaos on a board. */
#include "robustness/chaos/chaos.h"

static tl_board *board;

enum { WRITERS = 2 };

static void create_board(void) {
    tl_bundle *first = stamped_bundle(ctx, 0);
    CHECK_OK(ctx, tl_board_create(ctx, "board", first, WORKERS - WRITERS, WRITERS, NULL, &board));
    tl_bundle_destroy(first);
}

static void open_board(int number) {
    (void)number;
    CHECK_OK(ctx, tl_board_open(ctx, "board", NULL, &board));
}

static bool step_board(int number) {
    static uint64_t last;
    uint64_t version;
    if (number < WRITERS) {
        CHECK_OK(ctx, publish_stamp(ctx, board, (int64_t)++book->serial, &version));
        book->begun[number]++;
    } else {
        tl_bundle *pinned;
        tl_status status;
        UNTIL_NOT_CANCELLED(status, tl_board_read(ctx, board, last, -1, &version, &pinned));
        if (status == TL_ERR_PEER_DIED) {
            return false;
        }
        CHECK_OK(ctx, status);
        int64_t stamp = stamp_of_bundle(ctx, pinned);
        dawdle();
        CHECK(stamp_of_bundle(ctx, pinned) == stamp);
        tl_bundle_destroy(pinned);
    }
    CHECK(version > last);
    last = version;
    return true;
}

static void verify_board(void) {
    uint64_t published = tl_board_version(board) - 1;
    CHECK(total_of(book->begun) <= published && published <= book->serial);
    tl_board_destroy(board);
}

const scenario board_scenario = {.name = "board",
                                 .never_blocks = true,
                                 .create = create_board,
                                 .verify = verify_board,
                                 .open = open_board,
                                 .step = step_board};
