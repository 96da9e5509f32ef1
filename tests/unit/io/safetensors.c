/* Reading safetensors files, from bytes that are spelled out here. */
#include "support/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ONE_BYTE "{'dtype':'U8','shape':[1],'data_offsets':[0,1]}"
#define FOR_BOTH_WAYS(flags) for (uint64_t flags = 0; (flags) <= TL_LOAD_MAP; (flags)++)

FILE_TEST(safetensors, reads_every_dtype_at_every_alignment) {
    static const struct {
        const char *name, *bytes;
        tl_dtype dtype;
        double value;
    } cases[] = {{"F32", "\0\0\x20\xc0", TL_F32, -2.5},
                 {"F64", "\0\0\0\0\0\0\x04\xc0", TL_F64, -2.5},
                 {"F16", "\0\xc1", TL_F16, -2.5},
                 {"BF16", "\x20\xc0", TL_BF16, -2.5},
                 {"I8", "\xfe", TL_I8, -2},
                 {"I16", "\xfe\xff", TL_I16, -2},
                 {"I32", "\xfe\xff\xff\xff", TL_I32, -2},
                 {"I64", "\xfe\xff\xff\xff\xff\xff\xff\xff", TL_I64, -2},
                 {"U8", "\xfe", TL_U8, 254},
                 {"BOOL", "\1", TL_BOOL, 1}};
    for (size_t index = 0; index < 8 * COUNT_OF(cases); index++) {
        size_t size = tl_dtype_size(cases[index / 8].dtype);
        char header[128];
        snprintf(header, sizeof header, "{'x':{'dtype':'%s','shape':[],'data_offsets':[0,%zu]}}%*s",
                 cases[index / 8].name, size, (int)(index % 8), "");
        write_safetensors("f", header, cases[index / 8].bytes, size);
        FOR_BOTH_WAYS(flags) {
            tl_tensor *x = RESULT(tl_bundle_get, loaded_bundle("f", flags), "x");
            drop_bundles();
            cr_assert_eq(tl_tensor_dtype(x), cases[index / 8].dtype);
            cr_assert_eq((uintptr_t)tl_tensor_data(x) % size, 0);
            cr_assert(tl_tensor_is_read_only(x));
            assert_values(x, SCALAR, VALUES(cases[index / 8].value));
            drop_kept();
        }
    }
}

FILE_TEST(safetensors, takes_any_key_order_and_spacing) {
    write_safetensors("f",
                      " \r\n{ 'b' :\t{ 'data_offsets' : [ 2 , 6 ] , 'shape' : [ 2 , 2 ] ,\n"
                      "  'more' : [ { 'a' : [ ] } , { } , -1.5e+3 , true , false , null , '}' ] ,"
                      "  'dtype' : 'U8' } ,\n"
                      "'__metadata__' : { 'format' : 'pt' , '' : '' } ,\n"
                      "'empty':{'shape':[3,0],'dtype':'F64','data_offsets':[2,2]},"
                      "'a':{'shape':[2],'data_offsets':[0,2],'dtype':'I8'} }\n  ",
                      BYTES("\1\2\3\4\5\6"));
    FOR_BOTH_WAYS(flags) {
        tl_bundle *bundle = loaded_bundle("f", flags);
        cr_assert_eq(tl_bundle_count(bundle), 3);
        cr_assert_str_eq(tl_bundle_name(bundle, 0), "b");
        cr_assert_str_eq(tl_bundle_name(bundle, 2), "a");
        cr_assert_str_eq(tl_bundle_metadata(bundle, "format"), "pt");
        assert_values(RESULT(tl_bundle_get, bundle, "a"), SHAPE(2), VALUES(1, 2));
        assert_values(RESULT(tl_bundle_get, bundle, "b"), SHAPE(2, 2), VALUES(3, 4, 5, 6));
        assert_values(RESULT(tl_bundle_get, bundle, "empty"), SHAPE(3, 0), NULL, 0);
    }
}

FILE_TEST(safetensors, decodes_escaped_names) {
    write_safetensors(
        "f", "{'\\'\\\\\\/\\b\\f\\n\\r\\t\\u0041\\u00e9\\u91CD\\ud83d\\uDE00 é重😀':" ONE_BYTE "}",
        BYTES("\7"));
    cr_assert_str_eq(tl_bundle_name(loaded_bundle("f", 0), 0), "\"\\/\b\f\n\r\tAé重😀 é重😀");
}

FILE_TEST(safetensors, may_have_no_tensors_and_null_metadata) {
    write_safetensors("f", "{}", BYTES(""));
    cr_assert_eq(tl_bundle_count(loaded_bundle("f", TL_LOAD_MAP)), 0);
    write_safetensors("f", "{'__metadata__':null}", BYTES(""));
    cr_assert_eq(tl_bundle_metadata_count(loaded_bundle("f", 0)), 0);
}

FILE_TEST(safetensors, a_header_length_may_spell_another_format) {
    const int lengths[] = {'{', '<', 0x0280, 0x0308, 0x120808, 0x088b1f, 0xfeff, 0x0a7b};
    char *header = guarded_memory(0x130000);
    for (size_t index = 0; index < COUNT_OF(lengths); index++) {
        sprintf(header, "%-*s", lengths[index], "{'x':" ONE_BYTE "}");
        write_safetensors("f", header, BYTES("\7"));
        cr_assert_eq(tl_bundle_count(loaded_bundle("f", 0)), 1);
    }
}

FILE_TEST(safetensors, skips_only_what_it_cannot_hold) {
    write_safetensors("f",
                      "{'q':{'dtype':'F8_E4M3','shape':[2],'data_offsets':[1,3]},'x':" ONE_BYTE ","
                      "'deep':{'dtype':'U8','shape':[1,1,1,1,1,1,1,1,1],'data_offsets':[3,4]}}",
                      BYTES("\7\0\0\0"));
    tl_bundle *bundle = loaded_bundle("f", 0);
    cr_assert_eq(tl_bundle_count(bundle), 1);
    assert_values(RESULT(tl_bundle_get, bundle, "x"), SHAPE(1), VALUES(7));
    cr_assert_eq(tl_bundle_skipped_count(bundle), 2);
    cr_assert_str_eq(tl_bundle_skipped_name(bundle, 1), "deep");
    assert_status(tl_bundle_get(ctx, bundle, "q", slot()), TL_ERR_DTYPE, "F8_E4M3");
    assert_status(tl_bundle_get(ctx, bundle, "deep", slot()), TL_ERR_LIMIT, "9 axes");
    assert_status(tl_bundle_save(ctx, bundle, "f", NULL), TL_ERR_UNSUPPORTED, "would lack \"q\"");
    tl_bundle *shared;
    assert_status(tl_bundle_share(ctx, "f", bundle, NULL, &shared), TL_ERR_UNSUPPORTED,
                  "would lack \"q\"");
}

FILE_TEST(safetensors, mapping_takes_no_heap_and_outlasts_the_file) {
    tl_bundle *saved = new_bundle();
    tl_tensor *x = random_tensor(TL_F64, SHAPE(1 << 16), 1);
    assert_ok(tl_bundle_add(ctx, saved, "odd", zeros(TL_U8, SHAPE(3))));
    assert_ok(tl_bundle_add(ctx, saved, "x", x));
    assert_ok(tl_bundle_save(ctx, saved, "f", NULL));
    drop_bundles();

    uint64_t before = live_counts(runtime).bytes;
    tl_tensor *mapped = RESULT(tl_bundle_get, loaded_bundle("f", TL_LOAD_MAP), "x");
    cr_assert_lt(live_counts(runtime).bytes - before, 1 << 16);
    drop_bundles();
    assert_ok(tl_bundle_save(ctx, new_bundle(), "f", NULL));
    assert_same_bits(mapped, x);
}

FILE_TEST(safetensors, says_what_is_damaged) {
    static const char *const cases[][2] = {
        {"{'x':" ONE_BYTE, "JSON ends where `,` or `}`"},
        {"{'x':" ONE_BYTE ",}", "a string at line 1, column 54"},
        {"{'x':" ONE_BYTE "}\n x", "its end at line 2, column 2"},
        {"{'x' " ONE_BYTE "}", "`:`"},
        {"{'x':3}", "an object"},
        {"{'x\\q':" ONE_BYTE "}", "a known escape"},
        {"{'x\\u12':" ONE_BYTE "}", "a known escape"},
        {"{'x\\", "a known escape"},
        {"{'x\\u0000':" ONE_BYTE "}", "other than NUL"},
        {"{'x\\ud83d':" ONE_BYTE "}", "surrogate"},
        {"{'x\\ude00\\ude00':" ONE_BYTE "}", "surrogate"},
        {"{'x\xe9':" ONE_BYTE "}", "UTF-8"},
        {"{'x\n':" ONE_BYTE "}", "a closing quote"},
        {"{'__metadata__':{'step':1},'x':" ONE_BYTE "}", "a string"},
        {"{'x':{'more':1.,'dtype':'U8'}}", "a value"},
        {"{'x':{'shape':[1],'data_offsets':[0,1]}}", "\"x\" needs a dtype"},
        {"{'x':{'dtype':'U8','data_offsets':[0,1]}}", "\"x\" needs"},
        {"{'x':{'dtype':'U8','shape':[1],'data_offsets':[0,1,1]}}", "\"x\" needs"},
        {"{'x':{'dtype':'U8','shape':[1],'data_offsets':[1,0]}}", "\"x\" needs"},
        {"{'x':{'dtype':'U8','shape':[-1],'data_offsets':[0,1]}}", "whole number"},
        {"{'x':{'dtype':'U8','shape':[1.0],'data_offsets':[0,1]}}", "whole number"},
        {"{'x':{'dtype':'U8','shape':[18446744073709551617],'data_offsets':[0,1]}}", "whole"},
        {"{'x':{'dtype':'F32','shape':[1],'data_offsets':[0,1]}}", "F32 [1], which is not 1 bytes"},
        {"{'x':{'dtype':'U8','shape':[4294967296,4294967296],'data_offsets':[0,0]}}", "not 0"},
        {"{'x':" ONE_BYTE ",'y':" ONE_BYTE "}", "overlaps"},
        {"{'x':{'dtype':'U8','shape':[0],'data_offsets':[1,1]}}", "after a gap"},
        {"{}", "1 bytes follow its last tensor"},
        {"{'x':" ONE_BYTE ",'x':{'dtype':'U8','shape':[0],'data_offsets':[1,1]}}", "a second"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        write_safetensors("f", cases[index][0], BYTES("\7"));
        assert_refused("f", TL_ERR_FORMAT, cases[index][1]);
    }
}

FILE_TEST(safetensors, is_called_cut_off_at_every_length) {
    write_safetensors("f", "{'x':{'dtype':'I16','shape':[2],'data_offsets':[0,4]}}", BYTES("abcd"));
    size_t bytes;
    read_file("f", &bytes);
    while (--bytes > 1) {
        cr_assert_eq(truncate("f", (off_t)bytes), 0);
        assert_refused("f", TL_ERR_FORMAT, "cut off");
    }
}

FILE_TEST(safetensors, no_changed_byte_crashes_or_leaks) {
    write_safetensors("f",
                      "{'__metadata__':{'k':'\\ud83d\\ude00'},'x':" ONE_BYTE ","
                      "'y':{'dtype':'I16','shape':[1,2],'data_offsets':[1,5],'z':[{},1e3]}}",
                      BYTES("abcde"));
    size_t bytes, refused = 0;
    char *file = read_file("f", &bytes);
    static const char replacements[] = "\0\"\\{[]9\xff";
    for (size_t index = 0; index < bytes * 8; index++) {
        char old = file[index / 8];
        file[index / 8] = replacements[index % 8];
        write_file("f", file, bytes);
        file[index / 8] = old;
        tl_bundle *bundle;
        tl_status status = tl_bundle_load(ctx, "f", NULL, &bundle);
        cr_assert(status == TL_OK || status == TL_ERR_FORMAT || status == TL_ERR_LIMIT);
        refused += status != TL_OK;
        tl_bundle_destroy(bundle);
    }
    cr_assert_gt(refused, bytes * 4);
}
