/* Checkpoints in several files, and in directories. */
#include "support/files.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define INDEX "model/model.safetensors.index.json"
#define BYTE_AT(begin, end) "{'dtype':'U8','shape':[],'data_offsets':[" #begin "," #end "]}"

static void write_shards(void) {
    cr_assert_eq(mkdir("model", 0700), 0);
    write_safetensors(
        "model/one", "{'__metadata__':{'format':'pt'},'a':" BYTE_AT(0, 1) ",'b':" BYTE_AT(1, 2) "}",
        BYTES("\1\2"));
    write_safetensors("model/twö", "{'b':" BYTE_AT(0, 1) ",'unlisted':" BYTE_AT(1, 2) "}",
                      BYTES("\3\4"));
}

FILE_TEST(shards, load_through_the_index_or_its_directory) {
    write_shards();
    write_json(INDEX, "\xef\xbb\xbf{\r\n  'weight_map': {\r\n    'a': 'one',\r\n"
                      "    'b': 'tw\\u00f6'\r\n  },\r\n"
                      "  'metadata': {'total_size': 2.0, 'loss': NaN}\r\n}\r\n");
    const char *paths[] = {INDEX, "model", "./model/"};
    for (size_t index = 0; index < 2 * COUNT_OF(paths); index++) {
        tl_bundle *bundle = loaded_bundle(paths[index / 2], index % 2 * TL_LOAD_MAP);
        cr_assert_eq(tl_bundle_count(bundle), 3);
        assert_values(RESULT(tl_bundle_get, bundle, "a"), SCALAR, VALUES(1));
        assert_values(RESULT(tl_bundle_get, bundle, "b"), SCALAR, VALUES(3));
        assert_values(RESULT(tl_bundle_get, bundle, "unlisted"), SCALAR, VALUES(4));
        cr_assert_str_eq(tl_bundle_metadata(bundle, "format"), "pt");
    }
}

FILE_TEST(shards, load_in_the_order_of_their_names) {
    write_shards();
    write_json(INDEX, "{'weight_map':{'b':'twö','a':'one'}}");
    tl_bundle *bundle = loaded_bundle(INDEX, 0);
    cr_assert_str_eq(tl_bundle_name(bundle, 0), "a");
    cr_assert_str_eq(tl_bundle_name(bundle, 1), "b");
}

FILE_TEST(shards, a_directory_stands_for_its_single_file_first) {
    write_shards();
    assert_refused("model", TL_ERR_NOT_FOUND, "neither model.safetensors nor");
    write_json(INDEX, "{'weight_map':{'a':'one'}}");
    cr_assert_eq(rename("model/twö", "model/model.safetensors"), 0);
    cr_assert(tl_bundle_contains(loaded_bundle("model", 0), "unlisted"));
}

FILE_TEST(shards, name_what_is_missing_or_wrong) {
    write_shards();
    write_json(INDEX, "{'weight_map':{'a':'one','c':'three'}}");
    assert_refused(INDEX, TL_ERR_NOT_FOUND, "model/three");
    write_file("model/three", BYTES("<!DOCTYPE html>"));
    assert_refused(INDEX, TL_ERR_FORMAT,
                   "\"model/three\" is not a safetensors file: it is an HTML");
    write_json(INDEX, "{'weight_map':{'a':'one','c':'one'}}");
    assert_refused(INDEX, TL_ERR_FORMAT, "lists \"c\" under \"one\"");
    write_json(INDEX, "{'weight_map':{'a':'one','a':'one'}}");
    assert_refused(INDEX, TL_ERR_FORMAT, "lists \"a\" twice");
    write_json(INDEX, "{'weight_map':{'a':'model.safetensors.index.json'}}");
    assert_refused(INDEX, TL_ERR_FORMAT, "is not a safetensors file");
    write_json(INDEX, "{'weight_map':{'a':'on");
    assert_refused(INDEX, TL_ERR_FORMAT, "cut off");
}

FILE_TEST(shards, stay_inside_the_directory_of_the_index) {
    write_shards();
    const char *shards[] = {"../model/one", "./../model/one", "/one", ""};
    for (size_t index = 0; index < COUNT_OF(shards); index++) {
        char text[64];
        snprintf(text, sizeof text, "{'weight_map':{'a':'%s'}}", shards[index]);
        write_json(INDEX, text);
        assert_refused(INDEX, TL_ERR_FORMAT, "outside its directory");
    }
    write_json("above.json", "{'weight_map':{'a':'model/one'}}");
    cr_assert(tl_bundle_contains(loaded_bundle("above.json", 0), "a"));
}

FILE_TEST(shards, may_outnumber_the_descriptors) {
    enum { COUNT = 200 };
    char text[COUNT * 16], *at = text + sprintf(text, "{'weight_map':");
    for (int index = 0; index < COUNT; index++) {
        char name[8], header[80];
        snprintf(name, sizeof name, "%d", index);
        snprintf(header, sizeof header, "{'%s':" BYTE_AT(0, 1) "}", name);
        write_safetensors(name, header, BYTES("\7"));
        at += sprintf(at, "%c'%s':'%s'", index == 0 ? '{' : ',', name, name);
    }
    sprintf(at, "}}");
    write_json("index", text);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){COUNT / 2, COUNT / 2}), 0);
    cr_assert_eq(tl_bundle_count(loaded_bundle("index", TL_LOAD_MAP)), COUNT);
}
