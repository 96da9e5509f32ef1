/* Bundles with quantised tensors and typed metadata: building, sharing and saving them. */
#include "support/gguf.h"
#include "support/scratch_shm.h"

#include <string.h>

static tl_bundle *model(void) {
    gguf_model();
    write_file("model.gguf", GGUF_BYTES);
    return loaded_bundle("model.gguf", 0);
}

static void assert_is_model(const tl_bundle *bundle) {
    assert_values(RESULT(tl_bundle_get, bundle, "plain"), SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));
    assert_status(tl_bundle_get(ctx, bundle, "blocks", slot()), TL_ERR_DTYPE, "Q8_0");
    cr_assert_eq(tl_bundle_shape(bundle, "blocks", NULL)[1], 32);
    cr_assert_eq(element(RESULT(tl_bundle_get_blocks, bundle, "blocks"), 67), 78);

    cr_assert_eq(tl_bundle_metadata_count(bundle), 5);
    cr_assert_str_eq(tl_bundle_metadata(bundle, "name"), "tiny");
    const tl_metadata *layers = tl_bundle_typed_metadata(bundle, "layers");
    cr_assert(layers->type == TL_METADATA_INT && *(const int64_t *)layers->items == 30);
    cr_assert_eq(*(const double *)tl_bundle_typed_metadata(bundle, "eps")->items, 1e-5f);
    cr_assert_arr_eq(tl_bundle_typed_metadata(bundle, "flags")->items, "\0\1", 2);
    const tl_metadata *tokens = tl_bundle_typed_metadata(bundle, "tokens");
    const tl_metadata_string *strings = tokens->items;
    cr_assert(tokens->is_array && tokens->count == 3);
    cr_assert(strings[0].length == 3 && memcmp(strings[0].text, "a\0b", 4) == 0);
    cr_assert(strings[1].length == 0 && strcmp(strings[2].text, "\xff") == 0);
}

SHM_TEST(typed_bundle, can_be_rebuilt_from_its_parts) {
    tl_bundle *source = model(), *copy = new_bundle();
    tl_tensor *blocks = RESULT(tl_bundle_get_blocks, source, "blocks");
    assert_ok(tl_bundle_add(ctx, copy, "plain", RESULT(tl_bundle_get, source, "plain")));
    assert_ok(tl_bundle_add_blocks(ctx, copy, "blocks", blocks, TL_BLOCK_Q8_0));
    for (size_t index = 0; index < tl_bundle_metadata_count(source); index++) {
        const char *key = tl_bundle_metadata_key(source, index);
        assert_ok(
            tl_bundle_set_typed_metadata(ctx, copy, key, tl_bundle_typed_metadata(source, key)));
        /* A value may replace itself. */
        assert_ok(
            tl_bundle_set_typed_metadata(ctx, copy, key, tl_bundle_typed_metadata(copy, key)));
    }
    assert_is_model(copy);
    cr_assert_eq(tl_tensor_data(RESULT(tl_bundle_get_blocks, copy, "blocks")),
                 tl_tensor_data(blocks));
}

SHM_TEST(typed_bundle, describes_only_what_it_has) {
    tl_bundle *bundle = model();
    size_t rank = 9;
    cr_assert(tl_bundle_shape(bundle, "none", &rank) == NULL && rank == 0);
    cr_assert(tl_bundle_shape(bundle, "plain", &rank)[1] == 3 && rank == 2);
    cr_assert(tl_bundle_shape(NULL, "plain", NULL) == NULL);
    cr_assert_eq(tl_bundle_block_format(bundle, "plain") + tl_bundle_block_format(bundle, NULL), 0);
    cr_assert_null(tl_bundle_typed_metadata(bundle, "none"));
    assert_status(tl_bundle_get_blocks(ctx, bundle, "plain", slot()), TL_ERR_DTYPE,
                  "not quantised");
}

SHM_TEST(typed_bundle, refuses_bad_blocks_and_values) {
    tl_bundle *bundle = model();
    tl_tensor *row = zeros(TL_U8, SHAPE(18));
    assert_status(tl_bundle_add_blocks(ctx, bundle, "x", row, 0), TL_ERR_ARGUMENT, "format: 0");
    assert_status(tl_bundle_add_blocks(ctx, bundle, "x", row, TL_BLOCK_Q4_1), TL_ERR_SHAPE,
                  "has 20");
    assert_status(tl_bundle_add_blocks(ctx, bundle, "plain", row, TL_BLOCK_Q4_0), TL_ERR_EXISTS,
                  "");

    const int64_t numbers[2] = {0};
    const struct {
        tl_metadata value;
        const char *message;
    } cases[] = {
        {{0, false, 1, numbers}, "type: 0"},
        {{TL_METADATA_STRING + 1, false, 1, numbers}, "type: 6"},
        {{TL_METADATA_INT, false, 2, numbers}, "not an array"},
        {{TL_METADATA_INT, 2, 2, numbers}, "0 or 1"},
        {{TL_METADATA_INT, true, 2, NULL}, "items is NULL"},
        {{TL_METADATA_STRING, false, 1, &(tl_metadata_string){NULL, 1}}, "string 0 is NULL"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        assert_status(tl_bundle_set_typed_metadata(ctx, bundle, "name", &cases[index].value),
                      TL_ERR_ARGUMENT, cases[index].message);
    }
    assert_is_model(bundle);
}

SHM_TEST(typed_bundle, saving_refuses_what_safetensors_would_lose) {
    assert_status(tl_bundle_save(ctx, model(), "f", NULL), TL_ERR_UNSUPPORTED,
                  "\"blocks\" is quantised");
    tl_bundle *bundle = new_bundle();
    tl_metadata layers = {TL_METADATA_INT, false, 1, &(int64_t){30}};
    assert_ok(tl_bundle_set_typed_metadata(ctx, bundle, "layers", &layers));
    assert_status(tl_bundle_save(ctx, bundle, "f", NULL), TL_ERR_UNSUPPORTED,
                  "\"layers\" is not text");
    assert_ok(tl_bundle_set_metadata(ctx, bundle, "layers", tl_bundle_metadata(bundle, "layers")));
    assert_ok(tl_bundle_save(ctx, bundle, "f", NULL));
    cr_assert_str_eq(tl_bundle_metadata(loaded_bundle("f", 0), "layers"), "30");
}

SHM_TEST(typed_bundle, sharing_keeps_formats_and_types) {
    tl_bundle *shared, *opened;
    assert_ok(tl_bundle_share(ctx, "m", model(), NULL, &shared));
    assert_ok(tl_bundle_open(ctx, "m", NULL, &opened));
    assert_is_model(shared);
    assert_is_model(opened);
    tl_listing *listing;
    assert_ok(tl_shared_inspect(ctx, "m", &listing));
    const tl_segment_info *info = tl_listing_get(listing, 0);
    cr_assert(info->kind == TL_SEGMENT_BUNDLE && info->format_version == 3);
    cr_assert(info->block_formats[0] == 0 && info->block_formats[1] == TL_BLOCK_Q8_0);
    tl_listing_destroy(listing);
    drop_kept();
    tl_bundle_destroy(shared);
    tl_bundle_destroy(opened);
}

static tl_bundle *with_bytes_for_blocks(const tl_bundle *source) {
    tl_bundle *bundle = new_bundle();
    assert_ok(tl_bundle_add(ctx, bundle, "plain", RESULT(tl_bundle_get, source, "plain")));
    assert_ok(tl_bundle_add(ctx, bundle, "blocks", RESULT(tl_bundle_get_blocks, source, "blocks")));
    return bundle;
}

SHM_TEST(typed_bundle, a_board_keeps_them_and_takes_no_other_format) {
    tl_bundle *first = model(), *bytes = with_bytes_for_blocks(first), *latest;
    tl_board *board, *other;
    assert_ok(tl_board_create(ctx, "b", first, 1, 1, NULL, &board));
    assert_status(tl_board_publish(ctx, board, bytes, NULL), TL_ERR_DTYPE, "block format");
    const tl_shared_options *reuse = OPTIONS(tl_shared_options, .flags = TL_SHARED_OR_OPEN);
    assert_status(tl_board_create(ctx, "b", bytes, 1, 1, reuse, &other), TL_ERR_DTYPE,
                  "another block format");
    assert_ok(tl_board_publish(ctx, board, first, NULL));
    assert_ok(tl_board_read(ctx, board, 1, 0, NULL, &latest));
    assert_is_model(latest);
    drop_kept();
    tl_bundle_destroy(latest);
    tl_board_destroy(board);

    assert_ok(tl_board_create(ctx, "b", bytes, 1, 1, NULL, &board));
    assert_status(tl_board_publish(ctx, board, first, NULL), TL_ERR_DTYPE, "block format");
    tl_board_destroy(board);
}

static void share_and_park(void *bundle) {
    tl_bundle *shared;
    CHECK(tl_bundle_share(ctx, "m", bundle, NULL, &shared) == TL_OK);
    park();
}

SHM_TEST(typed_bundle, is_swept_once_its_holder_is_killed) {
    kill_when_parked(share_and_park, model());
    cr_assert_eq(sweep_segments(ctx), 1);
}
