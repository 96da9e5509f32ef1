/* Packed layers pass between running processes, and are never stored. */
#include "support/scratch_shm.h"

#define assert_not_stored(call) assert_status(call, TL_ERR_UNSUPPORTED, "is a packed layer")
#define PERSISTENT SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT)

static tl_tensor *packed_layer(void) {
    tl_linear *layer;
    assert_ok(tl_linear_create(ctx, zeros(TL_F32, SHAPE(2, 3)), NULL, NULL, &layer));
    tl_tensor *packed = RESULT(tl_linear_packed, layer);
    tl_linear_destroy(layer);
    return packed;
}

static tl_bundle *bundle_with(const tl_tensor *x) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "first", zeros(TL_F32, SCALAR)));
    assert_ok(tl_bundle_add(ctx, bundle, "fc", x));
    return bundle;
}

FILE_TEST(packed, a_layer_is_not_saved) {
    tl_tensor *packed = packed_layer();
    assert_not_stored(tl_bundle_save(ctx, bundle_with(packed), "file", NULL));
    assert_not_stored(tl_npy_save(ctx, scrambled(packed, 1), "file", NULL));
    cr_assert_eq(count_files("."), 0);
    assert_ok(tl_npy_save(ctx, RESULT(tl_tensor_slice, packed, 0, 1, 100, 1), "other bytes", NULL));
}

SHM_TEST(packed, a_layer_is_shared_but_never_persistent) {
    tl_tensor *packed = packed_layer();
    tl_bundle *bundle = bundle_with(packed), *shared;
    tl_board *board;
    assert_not_stored(tl_shared_create_from(ctx, "name", packed, PERSISTENT, slot()));
    assert_not_stored(tl_bundle_share(ctx, "name", bundle, PERSISTENT, &shared));
    assert_not_stored(tl_board_create(ctx, "name", bundle, 1, 1, PERSISTENT, &board));
    cr_assert_eq(count_files(SEGMENTS), 0);

    tl_bundle *blank = bundle_with(zeros(TL_U8, tl_tensor_shape(packed), 1));
    assert_ok(tl_board_create(ctx, "kept", blank, 1, 1, PERSISTENT, &board));
    assert_not_stored(tl_board_publish(ctx, board, bundle, NULL));
    cr_assert_eq(tl_board_version(board), 1);
    tl_board_destroy(board);
    assert_ok(tl_shared_unlink(ctx, "kept"));

    assert_same_bits(RESULT(tl_shared_create_from, "tensor", packed, NULL), packed);
    assert_ok(tl_bundle_share(ctx, "bundle", bundle, NULL, &shared));
    assert_ok(tl_board_create(ctx, "board", bundle, 1, 1, NULL, &board));
    assert_ok(tl_board_publish(ctx, board, bundle, NULL));
    tl_board_destroy(board);
    tl_bundle_destroy(shared);
}
