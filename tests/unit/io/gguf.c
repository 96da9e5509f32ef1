/* Loading GGUF files, whole and split. */
#include "support/gguf.h"
#include "support/files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FIRST "m-00001-of-00003.gguf"
#define SECOND "m-00002-of-00003.gguf"
#define THIRD "m-00003-of-00003.gguf"

static tl_bundle *loaded(void) {
    write_file("f", GGUF_BYTES);
    return loaded_bundle("f", 0);
}

#define assert_written_refused(status, text) \
    (write_file("f", GGUF_BYTES), assert_refused("f", status, text))

static const void *items(const tl_bundle *bundle, const char *key, tl_metadata_type type,
                         bool is_array, size_t count) {
    const tl_metadata *value = tl_bundle_typed_metadata(bundle, key);
    cr_assert_not_null(value, "%s", key);
    cr_assert(value->type == type && value->is_array == is_array && value->count == count, "%s",
              key);
    return value->items;
}

FILE_TEST(gguf, loads_read_or_mapped_in_versions_2_and_3) {
    for (unsigned variant = 0; variant < 4; variant++) {
        gguf_model();
        gguf.data[4] = (char)(2 + variant / 2);
        const char path[] = {(char)('a' + variant), '\0'};
        write_file(path, GGUF_BYTES);
        tl_bundle *bundle = loaded_bundle(path, variant % 2 * TL_LOAD_MAP);
        cr_assert_eq(tl_bundle_count(bundle), 2);
        cr_assert_str_eq(tl_bundle_name(bundle, 1), "blocks");
        assert_values(RESULT(tl_bundle_get, bundle, "plain"), SHAPE(2, 3),
                      VALUES(1, 2, 3, 4, 5, 6));

        cr_assert_eq(tl_bundle_block_format(bundle, "blocks"), TL_BLOCK_Q8_0);
        size_t rank;
        cr_assert_arr_eq(tl_bundle_shape(bundle, "blocks", &rank), ((int64_t[]){2, 32}), 16);
        cr_assert_eq(rank, 2);
        tl_tensor *blocks = RESULT(tl_bundle_get_blocks, bundle, "blocks");
        cr_assert_arr_eq(tl_tensor_shape(blocks), ((int64_t[]){2, 34}), 16);
        cr_assert(element(blocks, 0) == 11 && element(blocks, 67) == 78);
        assert_status(tl_bundle_get(ctx, bundle, "blocks", slot()), TL_ERR_DTYPE,
                      "quantised as Q8_0: get its blocks with tl_bundle_get_blocks");
    }
}

FILE_TEST(gguf, mapped_blocks_are_the_files_own_pages) {
    gguf_model();
    write_file("f", GGUF_BYTES);
    tl_bundle *bundle = loaded_bundle("f", TL_LOAD_MAP);
    const char *blocks = tl_tensor_data(RESULT(tl_bundle_get_blocks, bundle, "blocks"));
    cr_assert_arr_eq(blocks + 68 - gguf.bytes, gguf.data, gguf.bytes);
}

FILE_TEST(gguf, every_plain_type_has_its_dtype) {
    static const struct {
        uint32_t type;
        tl_dtype dtype;
    } cases[] = {{0, TL_F32},  {1, TL_F16},  {24, TL_I8},  {25, TL_I16},
                 {26, TL_I32}, {27, TL_I64}, {28, TL_F64}, {30, TL_BF16}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        size_t bytes = 3 * tl_dtype_size(cases[index].dtype);
        gguf_begin(1, 0);
        gguf_put_tensor("x", cases[index].type, 0, SHAPE(3));
        gguf_put_data(32, bytes, 1);
        tl_tensor *x = RESULT(tl_bundle_get, loaded(), "x");
        cr_assert_eq(tl_tensor_dtype(x), cases[index].dtype);
        cr_assert_arr_eq(tl_tensor_data(x), gguf.data + gguf.bytes - bytes, bytes);
    }
}

FILE_TEST(gguf, scalars_empty_tensors_gaps_and_any_order_load) {
    gguf_begin(3, 0);
    gguf_put_tensor("late", GGML_I8, 64, SCALAR);
    gguf_put_tensor("empty", GGML_Q6_K, 0, SHAPE(256, 0));
    gguf_put_tensor("early", GGML_I8, 0, SHAPE(1, 1, 1, 1, 1, 1, 1, 2));
    gguf_put_data(32, 70, 0);
    tl_bundle *bundle = loaded();
    assert_values(RESULT(tl_bundle_get, bundle, "late"), SCALAR, VALUES(64));
    assert_values(RESULT(tl_bundle_get, bundle, "early"), SHAPE(2, 1, 1, 1, 1, 1, 1, 1),
                  VALUES(0, 1));
    assert_same_bits(RESULT(tl_bundle_get_blocks, bundle, "empty"), zeros(TL_U8, SHAPE(0, 210)));
}

FILE_TEST(gguf, the_data_starts_at_the_stated_alignment) {
    for (size_t alignment = 1; alignment <= 4096; alignment *= 8) {
        gguf_begin(1, 1);
        gguf_put_pair("general.alignment", GGUF_U32, alignment);
        gguf_put_tensor("xy", GGML_I16, 0, SHAPE(1)); /* the header's length is odd */
        gguf_put_data(alignment, 2, 1);
        char path[8];
        snprintf(path, sizeof path, "%zu", alignment);
        write_file(path, GGUF_BYTES);
        tl_bundle *bundle = loaded_bundle(path, TL_LOAD_MAP);
        assert_values(RESULT(tl_bundle_get, bundle, "xy"), SHAPE(1), VALUES(0x0201));
    }
}

FILE_TEST(gguf, other_types_are_skipped_and_refused_by_name) {
    gguf_begin(4, 0);
    gguf_put_tensor("two bits", GGML_Q2_K, 0, SHAPE(256));
    gguf_put_tensor("future", 1000, 96, SHAPE(5));
    gguf_put_tensor("deep", GGML_I8, 128, SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1));
    gguf_put_tensor("x", GGML_I8, 160, SHAPE(1));
    gguf_put_data(32, 161, 200);
    tl_bundle *bundle = loaded();
    cr_assert(tl_bundle_count(bundle) == 1 && tl_bundle_skipped_count(bundle) == 3);
    assert_values(RESULT(tl_bundle_get, bundle, "x"), SHAPE(1), VALUES(104));
    assert_status(tl_bundle_get(ctx, bundle, "two bits", slot()), TL_ERR_DTYPE, "is Q2_K");
    assert_status(tl_bundle_get_blocks(ctx, bundle, "two bits", slot()), TL_ERR_DTYPE, "is Q2_K");
    assert_status(tl_bundle_get(ctx, bundle, "future", slot()), TL_ERR_DTYPE, "type 1000");
    assert_status(tl_bundle_get(ctx, bundle, "deep", slot()), TL_ERR_LIMIT, "9 axes");
}

FILE_TEST(gguf, numbers_of_every_width_keep_their_values) {
    static const struct {
        uint32_t type;
        tl_metadata_type held;
        uint64_t bits, held_bits;
        const char *text;
    } cases[] = {
        {GGUF_U8, TL_METADATA_INT, 0xff, 255, "255"},
        {GGUF_I8, TL_METADATA_INT, 0x80, (uint64_t)-128, "-128"},
        {GGUF_U16, TL_METADATA_INT, 0xffff, 65535, "65535"},
        {GGUF_I16, TL_METADATA_INT, 0xfffe, (uint64_t)-2, "-2"},
        {GGUF_U32, TL_METADATA_INT, UINT32_MAX, UINT32_MAX, "4294967295"},
        {GGUF_I32, TL_METADATA_INT, INT32_MAX, INT32_MAX, "2147483647"},
        {GGUF_I32, TL_METADATA_INT, UINT32_MAX, UINT64_MAX, "-1"},
        {GGUF_U64, TL_METADATA_INT, INT64_MAX, INT64_MAX, "9223372036854775807"},
        {GGUF_U64, TL_METADATA_UINT, UINT64_MAX, UINT64_MAX, "18446744073709551615"},
        {GGUF_I64, TL_METADATA_INT, UINT64_MAX, UINT64_MAX, "-1"},
        {GGUF_F32, TL_METADATA_FLOAT, 0xbfc00000, 0xbff8000000000000, "-1.5"},
        {GGUF_F32, TL_METADATA_FLOAT, 0x3727c5ac, 0x3ee4f8b580000000, "1e-05"},
        {GGUF_F64, TL_METADATA_FLOAT, 0x3fb999999999999a, 0x3fb999999999999a, "0.1"},
        {GGUF_F64, TL_METADATA_FLOAT, 0xfff0000000000000, 0xfff0000000000000, "-inf"},
        {GGUF_BOOL, TL_METADATA_BOOL, 0, 0, "false"},
        {GGUF_BOOL, TL_METADATA_BOOL, 2, 1, "true"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        gguf_begin(0, 1);
        gguf_put_pair("k", cases[index].type, cases[index].bits);
        tl_bundle *bundle = loaded();
        size_t bytes = cases[index].held == TL_METADATA_BOOL ? 1 : 8;
        cr_assert_arr_eq(items(bundle, "k", cases[index].held, false, 1), &cases[index].held_bits,
                         bytes, "case %zu", index);
        cr_assert_str_eq(tl_bundle_metadata(bundle, "k"), cases[index].text);
        drop_bundles();
    }
}

FILE_TEST(gguf, arrays_and_strings_keep_every_byte) {
    gguf_begin(0, 3);
    gguf_put_array_key("shorts", GGUF_I16, 2);
    gguf_put(BYTES("\xff\xff\2\0"));
    gguf_put_array_key("none", GGUF_STRING, 0);
    gguf_put_string_key("binary");
    gguf_put_string(BYTES("a\0b"));
    tl_bundle *bundle = loaded();
    cr_assert_arr_eq(items(bundle, "shorts", TL_METADATA_INT, true, 2), ((int64_t[]){-1, 2}), 16);
    cr_assert_str_eq(tl_bundle_metadata(bundle, "shorts"), "[2 integers]");
    items(bundle, "none", TL_METADATA_STRING, true, 0);
    const tl_metadata_string *binary = items(bundle, "binary", TL_METADATA_STRING, false, 1);
    cr_assert(binary->length == 3 && memcmp(binary->text, "a\0b", 4) == 0);
    cr_assert_str_eq(tl_bundle_metadata(bundle, "binary"), "[binary string of length 3]");
}

FILE_TEST(gguf, a_large_vocabulary_loads) {
    enum { TOKENS = 150000 };
    char token[16];
    gguf_begin(1, 1);
    gguf_put_array_key("tokens", GGUF_STRING, TOKENS);
    for (int index = 0; index < TOKENS; index++) {
        gguf_put_string(token, (size_t)snprintf(token, sizeof token, "\xff%d", index));
    }
    gguf_put_tensor("x", GGML_I8, 0, SHAPE(1));
    gguf_put_data(32, 1, 7);
    tl_bundle *bundle = loaded();
    const tl_metadata_string *tokens = items(bundle, "tokens", TL_METADATA_STRING, true, TOKENS);
    int wrong = 0;
    for (int index = 0; index < TOKENS; index++) {
        size_t length = (size_t)snprintf(token, sizeof token, "\xff%d", index);
        wrong += tokens[index].length != length || strcmp(tokens[index].text, token) != 0;
    }
    cr_assert_eq(wrong, 0);
    assert_values(RESULT(tl_bundle_get, bundle, "x"), SHAPE(1), VALUES(7));
}

FILE_TEST(gguf, other_versions_and_big_endian_files_are_named) {
    gguf_model();
    gguf.data[4] = 1;
    assert_written_refused(TL_ERR_VERSION, "version 1,");
    gguf.data[4] = 4;
    assert_written_refused(TL_ERR_VERSION, "version 4,");
    memcpy(gguf.data + 4, (char[]){0, 0, 0, 3}, 4);
    assert_written_refused(TL_ERR_UNSUPPORTED, "big-endian");
}

FILE_TEST(gguf, a_file_cut_off_anywhere_is_refused) {
    gguf_model();
    for (size_t bytes = 4; bytes < gguf.bytes; bytes++) {
        write_file("f", gguf.data, bytes);
        assert_refused("f", TL_ERR_FORMAT, "is cut off");
    }
}

FILE_TEST(gguf, counts_and_lengths_that_the_file_cannot_hold_are_refused) {
    const uint64_t claims[] = {1000, (uint64_t)1 << 40, (uint64_t)1 << 61, UINT64_MAX};
    for (size_t index = 0; index < COUNT_OF(claims); index++) {
        gguf_begin(claims[index], 0);
        assert_written_refused(TL_ERR_FORMAT, "its header alone needs");
        gguf_begin(0, claims[index]);
        assert_written_refused(TL_ERR_FORMAT, "its header alone needs");
        for (uint32_t type = GGUF_BOOL; type <= GGUF_STRING; type++) {
            gguf_begin(0, 1);
            gguf_put_array_key("k", type, claims[index]);
            assert_written_refused(TL_ERR_FORMAT, "its header alone needs");
        }
        gguf_begin(0, 1);
        gguf_put_string_key("k");
        gguf_put_number(claims[index], 8);
        assert_written_refused(TL_ERR_FORMAT, "its header alone needs");
    }
}

FILE_TEST(gguf, a_header_past_the_limit_is_refused) {
    gguf_begin(0, 1);
    gguf_put_array_key("k", GGUF_U8, TL_MAX_HEADER_BYTES - 48);
    write_file("f", GGUF_BYTES);
    cr_assert_eq(truncate("f", 2L * TL_MAX_HEADER_BYTES), 0);
    assert_refused("f", TL_ERR_LIMIT, "100000001 bytes, and TL_MAX_HEADER_BYTES");
}

FILE_TEST(gguf, bad_metadata_is_named) {
    gguf_begin(0, 1);
    gguf_put_array_key("nested", GGUF_ARRAY, 0);
    assert_written_refused(TL_ERR_UNSUPPORTED, "array of arrays under \"nested\"");
    gguf_begin(0, 1);
    gguf_put_pair("k", 13, 0);
    assert_written_refused(TL_ERR_FORMAT, "\"k\" has type 13");
    gguf_begin(0, 2);
    gguf_put_pair("k", GGUF_U8, 0);
    gguf_put_pair("k", GGUF_U8, 0);
    assert_written_refused(TL_ERR_FORMAT, "\"k\" twice");
    gguf_begin(0, 1);
    gguf_put_pair("\xff", GGUF_U8, 0);
    assert_written_refused(TL_ERR_FORMAT, "not UTF-8");
    gguf.data[32] = '\0';
    assert_written_refused(TL_ERR_FORMAT, "has a NUL");

    const uint64_t alignments[] = {0, 24, (uint64_t)1 << 32};
    for (size_t index = 0; index < COUNT_OF(alignments); index++) {
        gguf_begin(0, 1);
        gguf_put_pair("general.alignment", GGUF_U64, alignments[index]);
        assert_written_refused(TL_ERR_FORMAT, "not a power of two");
    }
    gguf_begin(0, 1);
    gguf_put_pair("general.alignment", GGUF_F32, 0x42000000);
    assert_written_refused(TL_ERR_FORMAT, "general.alignment is not an integer");
}

FILE_TEST(gguf, bad_tensors_are_named) {
    static const struct {
        const char *name;
        uint32_t type;
        tl_status status;
        uint64_t offset;
        int64_t sizes[2];
        const char *message;
    } cases[] = {
        {"b", GGML_I8, TL_ERR_FORMAT, 32, {1, 1}, "\"b\" overlaps"},
        {"b", GGML_Q2_K, TL_ERR_FORMAT, 32, {256, 1}, "\"b\" overlaps"},
        {"b", GGML_I8, TL_ERR_FORMAT, 48, {1, 1}, "\"b\" is not aligned"},
        {"b", GGML_I8, TL_ERR_FORMAT, 64, {193, 1}, "is cut off"},
        {"b", GGML_Q2_K, TL_ERR_FORMAT, 192, {256, 1}, "is cut off"},
        {"b", GGML_I8, TL_ERR_FORMAT, UINT64_MAX - 31, {64, 1}, "is cut off"},
        {"b", GGML_F32, TL_ERR_FORMAT, 64, {1 << 28, 1 << 28}, "is cut off"},
        {"b", GGML_I8, TL_ERR_LIMIT, 64, {1L << 32, 1L << 32}, "\"b\" that is past the limit"},
        {"b", GGML_I8, TL_ERR_LIMIT, 64, {-1, 0}, "\"b\" that is past the limit"},
        {"b", GGML_Q8_0, TL_ERR_FORMAT, 64, {16, 2}, "rows of 16 elements, and a block of Q8_0"},
        {"a", GGML_I8, TL_ERR_FORMAT, 64, {1, 1}, "second tensor named \"a\""},
        {"\xc3", GGML_I8, TL_ERR_FORMAT, 64, {1, 1}, "not UTF-8"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        gguf_begin(2, 0);
        gguf_put_tensor("a", GGML_I8, 0, SHAPE(33));
        gguf_put_tensor(cases[index].name, cases[index].type, cases[index].offset,
                        cases[index].sizes, 2);
        gguf_put_data(32, 256, 0);
        assert_written_refused(cases[index].status, cases[index].message);
    }
}

static void write_shards(void) {
    const char *paths[] = {FIRST, SECOND, THIRD};
    for (unsigned shard = 0; shard < 3; shard++) {
        gguf_shard(shard, 3);
        write_file(paths[shard], GGUF_BYTES);
    }
}

FILE_TEST(gguf, any_shard_loads_the_whole_model) {
    write_shards();
    const char *paths[] = {FIRST, ("./" SECOND), THIRD};
    for (size_t index = 0; index < 2 * COUNT_OF(paths); index++) {
        tl_bundle *bundle = loaded_bundle(paths[index / 2], index % 2 * TL_LOAD_MAP);
        cr_assert_eq(tl_bundle_count(bundle), 3);
        for (size_t shard = 0; shard < 3; shard++) {
            assert_values(RESULT(tl_bundle_get, bundle, tl_bundle_name(bundle, shard)), SHAPE(2),
                          VALUES(shard, shard + 1));
        }
        cr_assert_str_eq(tl_bundle_metadata(bundle, "name"), "split");
    }
}

FILE_TEST(gguf, a_merged_model_is_one_file) {
    gguf_shard(0, 0);
    cr_assert_eq(tl_bundle_count(loaded()), 1);
}

/* Replaces the second shard by one with this tensor, and the metadata "name" under `key`. */
static void write_second(const char *tensor, uint64_t total, const char *key) {
    gguf_begin(tensor != NULL, 4);
    gguf_put_split(1, 3, total);
    gguf_put_string_key(key);
    gguf_put_string(BYTES("other"));
    if (tensor != NULL) {
        gguf_put_tensor(tensor, GGML_I8, 0, SHAPE(2));
        gguf_put_data(32, 2, 0);
    }
    write_file(SECOND, GGUF_BYTES);
}

FILE_TEST(gguf, missing_and_mismatched_shards_are_named) {
    write_shards();
    assert_written_refused(TL_ERR_FORMAT, "must end with -00003-of-00003.gguf");
    write_file(SECOND, GGUF_BYTES);
    assert_refused(FIRST, TL_ERR_FORMAT,
                   SECOND "\" is not shard 2 of this model's 3: its split.no");
    gguf_shard(1, 2);
    write_file(SECOND, GGUF_BYTES);
    assert_refused(THIRD, TL_ERR_FORMAT, "its split.count differs");
    write_second("t1", 4, "extra");
    assert_refused(FIRST, TL_ERR_FORMAT, "its split.tensors.count differs");
    write_second(NULL, 3, "extra");
    assert_refused(FIRST, TL_ERR_FORMAT, "of 3 tensors, but the shards have 2");
    write_second("t0", 3, "extra");
    assert_refused(FIRST, TL_ERR_FORMAT, SECOND "\" is damaged: it has a second tensor");
    write_second("t1", 3, "name");
    assert_refused(FIRST, TL_ERR_FORMAT, "its \"name\" differs");
    write_second("t1", 3, "extra");
    cr_assert_str_eq(tl_bundle_metadata(loaded_bundle(FIRST, 0), "extra"), "other");
    write_file(SECOND, BYTES("<!DOCTYPE html>"));
    assert_refused(FIRST, TL_ERR_FORMAT, SECOND "\" is not a GGUF file: it is an HTML");
    cr_assert_eq(unlink(SECOND), 0);
    assert_refused(THIRD, TL_ERR_NOT_FOUND, SECOND);
    gguf_shard(3, 3);
    assert_written_refused(TL_ERR_FORMAT, "split.no does not say which");
}

FILE_TEST(gguf, a_later_shard_has_the_first_ones_alignment_or_the_default) {
    gguf_begin(0, 4);
    gguf_put_pair("general.alignment", GGUF_U32, 256);
    gguf_put_split(0, 2, 1);
    write_file("m-00001-of-00002.gguf", GGUF_BYTES);
    for (size_t alignment = 32; alignment <= 256; alignment *= 8) {
        gguf_begin(1, 3);
        gguf_put_split(1, 2, 1);
        gguf_put_tensor("x", GGML_I8, 0, SHAPE(2));
        gguf_put_data(alignment, alignment, 5);
        write_file("m-00002-of-00002.gguf", GGUF_BYTES);
        assert_values(RESULT(tl_bundle_get, loaded_bundle("m-00001-of-00002.gguf", 0), "x"),
                      SHAPE(2), VALUES(5, 6));
    }
    write_file("m-00002-of-00002.gguf", gguf.data, gguf.bytes - 1);
    assert_refused("m-00001-of-00002.gguf", TL_ERR_FORMAT, "its size fits neither");
}
