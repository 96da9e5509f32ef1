/* What loading says about files that are not what they were taken for. */
#include "support/files.h"

#include <errno.h>
#include <sys/stat.h>

FILE_TEST(identify, says_what_the_file_is) {
    static const struct {
        const char *data;
        size_t bytes;
        const char *message;
    } cases[] = {
        {BYTES(""), "empty"},
        {BYTES("PK\3\4\0\0\x08\x08\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x0e\0\x14\0model/data.pkl"),
         "PyTorch pickle"},
        {BYTES("\x80\2\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19."), "old PyTorch checkpoint"},
        {BYTES("PK\3\4\x14\0\0\0\0\0arr_0.npy"), ".npz"},
        {BYTES("PK\3\4\x14\0\0\0\0\0notes.txt"), "zip archive"},
        {BYTES("version https://git-lfs.github.com/spec/v1\noid sha256:80c4\nsize 46807446\n"),
         "Git LFS pointer"},
        {BYTES("\n<!doctype html>\n<html>"), "HTML"},
        {BYTES("\xef\xbb\xbf<html><head><title>404"), "HTML"},
        {BYTES("<?xml version=\"1.0\"?><Error>"), "XML"},
        {BYTES("{\"error\":\"Invalid username or password.\"}"), "Invalid username"},
        {BYTES("Entry not found"), "text that starts \"Entry not found\""},
        {BYTES("\x89HDF\r\n\x1a\n\0\0"), "HDF5"},
        {BYTES("\x1f\x8b\x08\0\0\0\0\0\0\3"), "gzip"},
        {BYTES("\xff\xfe{\0\r\0\n\0 \0"), "UTF-16"},
        {BYTES("\x08\x08\x12\x07pytorch\x1a"), "ONNX"},
        {BYTES("\0\0\0\0\0\0\0\0\0\0\0\0"), "all zeros"},
        {BYTES("\xff\xd8\xff\xe0\0\x10JFIF\0"), "ff d8 ff e0"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        write_file("f", cases[index].data, cases[index].bytes);
        assert_refused("f", TL_ERR_FORMAT, cases[index].message);
        assert_status(tl_npy_load(ctx, "f", NULL, slot()), TL_ERR_FORMAT, cases[index].message);
    }
}

FILE_TEST(identify, each_format_points_to_the_other) {
    assert_ok(tl_npy_save(ctx, zeros(TL_F32, SHAPE(2)), "array", NULL));
    assert_ok(tl_bundle_save(ctx, new_bundle(), "bundle", NULL));
    assert_refused("array", TL_ERR_FORMAT, "NumPy .npy file");
    assert_status(tl_npy_load(ctx, "bundle", NULL, slot()), TL_ERR_FORMAT, "a safetensors file");
    write_file("model", BYTES("GGUF\3\0\0\0{\0\0\0\0\0\0\0"));
    assert_status(tl_npy_load(ctx, "model", NULL, slot()), TL_ERR_FORMAT, "a GGUF file; load it");
}

FILE_TEST(identify, a_path_may_name_no_regular_file) {
    assert_refused("no\x1b[31m", TL_ERR_NOT_FOUND, "\"no\\x1b[31m\"");
    cr_assert_eq(tl_context_os_error(ctx), ENOENT);
    assert_refused(NULL, TL_ERR_ARGUMENT, "path is NULL");
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    assert_refused("pipe", TL_ERR_FORMAT, "pipe or device");
    assert_status(tl_npy_load(ctx, ".", NULL, slot()), TL_ERR_FORMAT, "is a directory");
    tl_load_options options = {sizeof options, 4};
    assert_status(tl_npy_load(ctx, "pipe", &options, slot()), TL_ERR_ARGUMENT, "flag");
}
