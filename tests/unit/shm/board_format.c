/* The bytes of a board, as docs/internals/board.md gives them. */
#include "support/stored.h"

SHM_TEST(segment_format, a_board_is_stored_as_documented) {
    tl_bundle *first = stamped_bundle(ctx, 1), *pinned;
    tl_board *board;
    assert_ok(tl_board_create(ctx, "b", first, 2, 1, NULL, &board));
    assert_ok(publish_stamp(ctx, board, 7, NULL));
    assert_ok(tl_board_read(ctx, board, 0, 0, NULL, &pinned));
    stored_path = segment_path(ctx, "b");
    assert_stored(STAMPED_CONTROL, 8, WORD(2, 1));
    assert_stored(STAMPED_CONTROL + 64, 8, WORD(1, 1));
    assert_stored(4096 + STAMPED_BUFFER, 8, 7);
    cr_assert_eq(stored_bytes(), 4096 + 4 * STAMPED_BUFFER);
    tl_bundle_destroy(pinned);
    poke(STAMPED_CONTROL, 8, WORD(3, 4));
    assert_status(tl_board_read(ctx, board, 0, 0, NULL, &pinned), TL_ERR_FORMAT, "no buffer 4");
    tl_bundle_destroy(first);
    tl_board_destroy(board);
}
