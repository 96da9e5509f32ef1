/* The bytes of a board, as docs/internals/board.md gives them. */
#include "support/stored.h"

enum {
    ROOM = 32,
    PINS = STAMPED_CONTROL + 8320,
    SECOND_RECORD = PINS + 3 * 8 + 24,
    SECOND_METADATA = PINS + 3 * 8 + 4 * 24 + ROOM,
    BUFFERS = 12288,
};

static tl_board *board_at_version_2(void) {
    tl_bundle *first = stamped_bundle(ctx, 1), *second = stamped_bundle(ctx, 7);
    tl_board *board;
    assert_ok(
        tl_board_create(ctx, "b", first, 2, 1, SHARED_OPTIONS(.metadata_bytes = ROOM), &board));
    assert_ok(tl_bundle_set_metadata(ctx, second, "k", "vw"));
    assert_ok(tl_board_publish(ctx, board, second, NULL));
    tl_bundle_destroy(first);
    tl_bundle_destroy(second);
    stored_path = segment_path(ctx, "b");
    return board;
}

SHM_TEST(segment_format, a_board_is_stored_as_documented) {
    tl_board *board = board_at_version_2();
    tl_bundle *pinned;
    assert_ok(tl_board_read(ctx, board, 0, 0, NULL, &pinned));
    assert_ok(tl_board_close(ctx, board));
    assert_stored(STAMPED_CONTROL, 8, WORD(2, 32768 + 1));
    assert_stored(STAMPED_CONTROL + 64, 8, 1);
    assert_stored(PINS, 8, WORD(1, 1));
    assert_stored(SECOND_RECORD + 8, 8, 1);
    assert_stored(SECOND_RECORD + 16, 8, 1 | UINT64_C(23) << 32);
    assert_stored(SECOND_METADATA, 8, 1);
    assert_stored(SECOND_METADATA + 8, 5, 'k' | 8 << 8);
    assert_stored(SECOND_METADATA + 13, 8, 2);
    assert_stored(SECOND_METADATA + 21, 2, 'v' | 'w' << 8);
    assert_stored(BUFFERS + STAMPED_BUFFER, 8, 7);
    cr_assert_eq(stored_bytes(), BUFFERS + 4 * STAMPED_BUFFER);
    tl_bundle_destroy(pinned);
    poke(STAMPED_CONTROL, 8, WORD(3, 4));
    assert_status(tl_board_read(ctx, board, 0, 0, NULL, &pinned), TL_ERR_FORMAT, "no buffer 4");
    tl_board_destroy(board);
}

SHM_TEST(segment_damage, any_byte_of_a_versions_metadata_gives_an_error_or_other_values) {
    tl_board *board = board_at_version_2();
    int refused = 0;
    for (int index = -4; index < 23; index++) {
        off_t offset = index < 0 ? SECOND_RECORD + 24 + index : SECOND_METADATA + index;
        uint64_t original = peek(offset, 1);
        for (uint64_t byte = 0; byte < 256; byte++) {
            tl_bundle *read;
            poke(offset, 1, byte);
            tl_status status = tl_board_read(ctx, board, 0, 0, NULL, &read);
            CHECK(status == TL_OK || (status == TL_ERR_FORMAT && read == NULL));
            refused += status != TL_OK;
            tl_bundle_destroy(read);
        }
        poke(offset, 1, original);
    }
    cr_assert_gt(refused, 20 * 250);
    tl_board_destroy(board);
}
