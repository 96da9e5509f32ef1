/* The bytes of a segment, as docs/internals/segment-format.md gives them, and damaged segments.
 * Every offset is a literal here, so that any change to a struct fails a test. */
#include "support/stored.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

SHM_TEST(segment_format, a_tensor_is_stored_as_documented) {
    RESULT(tl_shared_create_from, "a/b", tensor_of(TL_I16, SHAPE(1, 3), VALUES(1, 2, 3)), NULL);
    keep(open_tensor(ctx, "a/b"));
    char expected[64];
    snprintf(expected, sizeof expected, "/tenlane.%d.test.a%%2Fb", geteuid());
    stored_path = segment_path(ctx, "a/b");
    cr_assert_str_eq(strrchr(stored_path, '/'), expected);
    cr_assert_arr_eq(&(uint64_t){peek(0, 8)}, "TENLANE", 8);
    assert_stored(8, 8, 3);
    assert_stored(16, 8, 0);
    cr_assert_arr_eq(&(uint64_t){peek(24, 8)}, "test", 5);
    cr_assert_arr_eq(&(uint64_t){peek(128, 8)}, "a/b", 4);
    assert_stored(400, 4, getpid());
    assert_stored(404, 4, 1);
    assert_stored(416, 8, 1);
    assert_stored(424, 8, 1);
    assert_stored(448, 8, 6 | UINT64_C(2) << 32);
    assert_stored(464, 8, 3);
    assert_stored(4096, 6, 0x000300020001);
    cr_assert_eq(stored_bytes(), 4096 + 64);
}

static void create_persistent(void) {
    RESULT(tl_shared_create, "x", TL_F32, SHAPE(4), SHARED_OPTIONS(.flags = TL_SHARED_PERSISTENT));
    drop_kept();
    stored_path = segment_path(ctx, "x");
}

/* Its table ends the file, with 72 bytes of field, 5 of text, 4 of format and 34 of value. */
enum { TABLE = 4096 + 64 };

static tl_bundle *share_typed_bundle(void) {
    tl_bundle *source = new_bundle(), *shared;
    tl_metadata_string strings[] = {{"ab", 2}, {"", 0}};
    tl_metadata value = {TL_METADATA_STRING, true, 2, strings};
    assert_ok(tl_bundle_add_blocks(ctx, source, "w", zeros(TL_U8, SHAPE(18)), TL_BLOCK_Q4_0));
    assert_ok(tl_bundle_set_typed_metadata(ctx, source, "k", &value));
    assert_ok(tl_bundle_share(ctx, "b", source, NULL, &shared));
    stored_path = segment_path(ctx, "b");
    return shared;
}

SHM_TEST(segment_format, block_formats_and_typed_metadata_are_stored_as_documented) {
    tl_bundle *shared = share_typed_bundle();
    assert_stored(8, 8, 3 | UINT64_C(2) << 32);
    assert_stored(424, 8, 5);
    assert_stored(432, 8, 34);
    assert_stored(TABLE, 4, 9);
    assert_stored(TABLE + 8, 8, 18);
    assert_stored(TABLE + 72, 5, 'w' | 'k' << 16);
    assert_stored(TABLE + 77, 4, 2);
    assert_stored(TABLE + 81, 4, 9);
    assert_stored(TABLE + 85, 4, 8);
    assert_stored(TABLE + 89, 8, 2);
    assert_stored(TABLE + 97, 8, 2);
    assert_stored(TABLE + 105, 2, 'a' | 'b' << 8);
    assert_stored(TABLE + 107, 8, 0);
    cr_assert_eq(stored_bytes(), TABLE + 115);
    tl_bundle_destroy(shared);
}

SHM_TEST(segment_damage, bad_block_formats_and_values_are_refused) {
    static const struct {
        off_t offset;
        uint32_t value;
        const char *message;
    } cases[] = {
        {404, 1, "only a bundle or a board"}, {432, 33, "damaged"},
        {432, UINT32_MAX, "does not fit"},    {TABLE + 77, 1, "unknown block format"},
        {TABLE + 77, 3, "a block of Q4_1"},   {TABLE + 85, 9, "no valid value"},
        {TABLE + 89, 3, "no valid value"},    {TABLE + 101, 1, "no valid value"},
    };
    tl_bundle *shared = share_typed_bundle(), *opened;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        uint64_t original = peek(cases[index].offset, 4);
        poke(cases[index].offset, 4, cases[index].value);
        tl_status status = cases[index].offset == 404 ? tl_shared_open(ctx, "b", NULL, slot())
                                                      : tl_bundle_open(ctx, "b", NULL, &opened);
        assert_status(status, TL_ERR_FORMAT, cases[index].message);
        poke(cases[index].offset, 4, original);
    }
    tl_bundle_destroy(shared);
}

SHM_TEST(segment_damage, is_named_and_the_segment_can_be_removed) {
    const struct {
        off_t offset;
        size_t bytes;
        uint64_t value;
        const char *text;
    } cases[] = {
        {0, 1, 'X', "not a segment"},     {128, 1, 'y', "holds the segment \"y\""},
        {404, 4, 99, "kind unknown"},     {416, 4, UINT32_MAX, "table does not fit"},
        {416, 4, 0, "number of tensors"}, {424, 8, UINT64_MAX, "table does not fit"},
        {424, 8, 0, "cut off"},           {448, 4, 77, "dtype"},
        {452, 4, 9, "damaged"},           {456, 8, UINT64_MAX, "damaged"},
        {456, 8, 1 << 20, "should have"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        create_persistent();
        poke(cases[index].offset, cases[index].bytes, cases[index].value);
        assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_FORMAT, cases[index].text);
        cr_assert_eq(count_segments(ctx), index == 0 ? 0 : 1);
        assert_ok(tl_shared_unlink(ctx, "x"));
    }
    create_persistent();
    cr_assert_eq(truncate(stored_path, 4096), 0);
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_FORMAT,
                  "has 4096 bytes and should have 4160");
    assert_ok(tl_shared_unlink(ctx, "x"));
}

SHM_TEST(segment_damage, another_version_is_refused_and_left_alone) {
    create_persistent();
    poke(8, 8, 4); /* version 4, and not persistent */
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_VERSION, "format version 4");
    assert_status(tl_shared_create(ctx, "x", TL_U8, SCALAR, NULL, slot()), TL_ERR_EXISTS, "");
    cr_assert_eq(sweep_segments(ctx), 0);
    tl_listing *listing;
    assert_ok(tl_shared_inspect(ctx, "x", &listing));
    cr_assert(tl_listing_get(listing, 0)->kind == 0 &&
              tl_listing_get(listing, 0)->format_version == 4);
    tl_listing_destroy(listing);
    assert_ok(tl_shared_unlink(ctx, "x"));
}

SHM_TEST(segment_damage, a_link_a_pipe_or_another_users_file_is_refused) {
    create_persistent();
    cr_assert(rename(stored_path, "elsewhere") == 0 && symlink("../elsewhere", stored_path) == 0);
    assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_FORMAT, "not a regular file");
    cr_assert(unlink(stored_path) == 0 && mkfifo(stored_path, 0600) == 0);
    assert_status(tl_shared_create(ctx, "x", TL_U8, SCALAR, NULL, slot()), TL_ERR_FORMAT,
                  "not a regular file");
    cr_assert(count_segments(ctx) == 0 && rename("elsewhere", stored_path) == 0);
    if (chown(stored_path, geteuid() + 1, (gid_t)-1) == 0) { /* only root can */
        assert_status(tl_shared_open(ctx, "x", NULL, slot()), TL_ERR_PERMISSION, "another user's");
        assert_status(tl_shared_unlink(ctx, "x"), TL_ERR_PERMISSION, "another user's");
    }
    cr_assert_eq(unlink(stored_path), 0);
}

SHM_TEST(segment_damage, any_byte_of_a_bundles_description_gives_an_error_or_tensors_in_bounds) {
    tl_bundle *source = stamped_bundle(ctx, 1), *shared, *opened;
    assert_ok(tl_bundle_set_metadata(ctx, source, "key", "value"));
    assert_ok(tl_bundle_share(ctx, "b", source, NULL, &shared));
    stored_path = segment_path(ctx, "b");
    int refused = 0;
    for (off_t offset = 404; offset < STAMPED_CONTROL; offset++) {
        uint64_t original = peek(offset, 1);
        for (int bit = 0; bit < 8; bit++) {
            poke(offset, 1, original ^ 1U << bit);
            tl_status status = tl_bundle_open(ctx, "b", NULL, &opened);
            CHECK(status == TL_OK || status == TL_ERR_FORMAT);
            refused += status != TL_OK;
            for (size_t index = 0; index < tl_bundle_count(opened); index++) {
                tl_tensor *x = RESULT(tl_bundle_get, opened, tl_bundle_name(opened, index));
                CHECK(tl_tensor_count(x) * tl_dtype_size(tl_tensor_dtype(x)) <= STAMPED_BUFFER);
            }
            drop_kept();
            tl_bundle_destroy(opened);
        }
        poke(offset, 1, original);
    }
    cr_assert_gt(refused, 300);
    tl_bundle_destroy(source);
    tl_bundle_destroy(shared);
}
