/* Bundles whose tensors stay in their files until they are asked for. */
#include "support/gguf.h"
#include "support/scratch_shm.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* `b` is misaligned, and `c` is empty. */
static tl_bundle *write_and_open(void) {
    write_safetensors("f",
                      "{'a':{'dtype':'U8','shape':[1],'data_offsets':[0,1]},"
                      "'b':{'dtype':'I16','shape':[2],'data_offsets':[1,5]},"
                      "'c':{'dtype':'F32','shape':[0],'data_offsets':[5,5]}}",
                      BYTES("\7\1\0\0\1"));
    return loaded_bundle("f", TL_LOAD_LAZY);
}

static void assert_contents(const tl_bundle *bundle) {
    assert_values(RESULT(tl_bundle_get, bundle, "a"), SHAPE(1), VALUES(7));
    assert_values(RESULT(tl_bundle_get, bundle, "b"), SHAPE(2), VALUES(1, 256));
    cr_assert_eq(tl_tensor_count(RESULT(tl_bundle_get, bundle, "c")), 0);
}

FILE_TEST(lazy, a_tensor_is_described_without_reading_and_outlives_the_file) {
    size_t descriptors = count_files("/proc/self/fd");
    tl_bundle *bundle = write_and_open();
    cr_assert(tl_bundle_is_lazy(bundle, "b") && tl_bundle_dtype(bundle, "b") == TL_I16);
    cr_assert(!tl_bundle_is_lazy(bundle, "z") && tl_bundle_dtype(bundle, "z") == 0);
    cr_assert(tl_bundle_shape(bundle, "b", NULL)[0] == 2 && tl_bundle_runtime(bundle) == runtime);
    assert_contents(bundle);
    tl_tensor *b = RESULT(tl_bundle_get, bundle, "b");
    assert_ok(tl_bundle_add(ctx, bundle, "added", b));
    cr_assert(tl_tensor_is_read_only(b) && !tl_bundle_is_lazy(bundle, "added"));
    drop_bundles();
    cr_assert_eq(count_files("/proc/self/fd"), descriptors);
    assert_values(b, SHAPE(2), VALUES(1, 256));
}

FILE_TEST(lazy, gguf_blocks_and_shards_are_read_from_their_own_files) {
    gguf_model();
    write_file("model.gguf", GGUF_BYTES);
    assert_same_bits(
        RESULT(tl_bundle_get_blocks, loaded_bundle("model.gguf", TL_LOAD_LAZY), "blocks"),
        RESULT(tl_bundle_get_blocks, loaded_bundle("model.gguf", 0), "blocks"));
    gguf_shard(0, 2);
    write_file("m-00001-of-00002.gguf", GGUF_BYTES);
    gguf_shard(1, 2);
    write_file("m-00002-of-00002.gguf", GGUF_BYTES);
    tl_bundle *split = loaded_bundle("m-00002-of-00002.gguf", TL_LOAD_LAZY);
    cr_assert(tl_bundle_is_lazy(split, "t0") && tl_bundle_is_lazy(split, "t1"));
    assert_values(RESULT(tl_bundle_get, split, "t0"), SHAPE(2), VALUES(0, 1));
    assert_values(RESULT(tl_bundle_get, split, "t1"), SHAPE(2), VALUES(1, 2));
    write_and_open();
    write_json("index", "{'weight_map':{'a':'f','b':'f','c':'f'}}");
    tl_bundle *sharded = loaded_bundle("index", TL_LOAD_LAZY);
    cr_assert(tl_bundle_is_lazy(sharded, "a"));
    assert_contents(sharded);
}

SHM_TEST(lazy, it_can_be_shared_published_and_saved_over_its_own_file) {
    tl_bundle *bundle = write_and_open(), *shared, *version;
    tl_board *board;
    assert_ok(tl_bundle_share(ctx, "b", bundle, NULL, &shared));
    assert_ok(tl_board_create(ctx, "board", bundle, 1, 1, NULL, &board));
    assert_ok(tl_board_publish(ctx, board, bundle, NULL));
    assert_ok(tl_board_read(ctx, board, 1, 0, NULL, &version));
    assert_ok(tl_bundle_save(ctx, bundle, "f", NULL));
    assert_contents(shared);
    assert_contents(version);
    assert_contents(loaded_bundle("f", 0));
    cr_assert_eq(unlink("f"), 0);
    assert_contents(bundle);
    tl_bundle_destroy(shared);
    tl_bundle_destroy(version);
    tl_board_destroy(board);
}

SHM_TEST(lazy, a_modified_or_truncated_file_is_an_error) {
    tl_bundle *bundle = write_and_open(), *shared;
    /* The time is set, since a write within one tick of the clock would not change it. */
    cr_assert_eq(utimensat(AT_FDCWD, "f", (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    assert_status(tl_bundle_get(ctx, bundle, "a", slot()), TL_ERR_FORMAT,
                  "\"f\" has been modified");
    assert_status(tl_bundle_share(ctx, "b", bundle, NULL, &shared), TL_ERR_FORMAT, "modified");
    assert_status(tl_bundle_save(ctx, bundle, "g", NULL), TL_ERR_FORMAT, "modified");
    cr_assert(access("g", F_OK) != 0 && truncate("f", 8) == 0);
    assert_status(tl_bundle_get(ctx, bundle, "a", slot()), TL_ERR_FORMAT, "became shorter");
}

FILE_TEST(lazy, a_recurrent_layer_reads_its_weights) {
    tl_bundle *bundle;
    assert_ok(tl_bundle_create(ctx, &bundle));
    assert_ok(tl_bundle_add(ctx, bundle, "weight_ih_l0", random_tensor(TL_F32, SHAPE(12, 5), 1)));
    assert_ok(tl_bundle_add(ctx, bundle, "weight_hh_l0", random_tensor(TL_F32, SHAPE(12, 3), 2)));
    assert_ok(tl_bundle_save(ctx, bundle, "f", NULL));
    const tl_bundle *sources[] = {bundle, loaded_bundle("f", TL_LOAD_LAZY)};
    tl_tensor *x = random_tensor(TL_F32, SHAPE(4, 5), 3), **results[] = {slot(), slot()};
    for (size_t i = 0; i < 2; i++) {
        tl_rnn *layer;
        assert_ok(tl_rnn_from_bundle(ctx, TL_CELL_LSTM, sources[i], "", NULL, &layer));
        assert_ok(tl_rnn_forward(ctx, layer, x, NULL, NULL, NULL, results[i], NULL, NULL));
        tl_rnn_destroy(layer);
    }
    assert_same_bits(*results[1], *results[0]);
    tl_bundle_destroy(bundle);
}

FILE_TEST(lazy, it_cannot_be_mapped_or_be_a_numpy_file) {
    tl_bundle *bundle;
    assert_status(tl_bundle_load(ctx, "f",
                                 OPTIONS(tl_load_options, .flags = TL_LOAD_LAZY | TL_LOAD_MAP),
                                 &bundle),
                  TL_ERR_ARGUMENT, "cannot be combined");
    assert_status(tl_npy_load(ctx, "f", OPTIONS(tl_load_options, .flags = TL_LOAD_LAZY), slot()),
                  TL_ERR_ARGUMENT, "only for bundles");
}
