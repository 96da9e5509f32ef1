/* Files that are damaged, of another kind, or past a limit. */
#include "support/files.h"
#include "support/onnx.h"

#include <string.h>
#include <unistd.h>

static void check_load(const void *data, size_t bytes, tl_status status, const char *text,
                       int line) {
    tl_model *model;
    write_file("f", data, bytes);
    check_status(tl_model_load(ctx, "f", NULL, &model), status, text, "by path", __FILE__, line);
    cr_assert_null(model);
    const void *guarded = memcpy(guarded_memory(bytes), data, bytes);
    check_status(tl_model_load_bytes(ctx, guarded, bytes, NULL, &model), status, text, "from bytes",
                 __FILE__, line);
}

#define assert_load(...) check_load(__VA_ARGS__, __LINE__)

/* A model whose graph has these fields. */
static void check_graph(message graph, tl_status status, const char *text, int line) {
    message model = {0};
    put_integer(&model, 1, 10);
    put_message(&model, 7, graph);
    put_bytes(&model, 8, "\x10\x11", 2);
    check_load(model.data, model.size, status, text, line);
    free(model.data);
}

static message field_of(int number, const void *data, size_t bytes) {
    message field = {0};
    put_bytes(&field, number, data, bytes);
    return field;
}

FILE_TEST(onnx_damage, says_what_another_kind_of_file_is) {
    static const struct {
        const char *data;
        size_t bytes;
        const char *message;
    } cases[] = {
        {BYTES(""), "is not an ONNX model: it is empty"},
        {BYTES("version https://git-lfs.github.com/spec/v1\r\noid sha256:80c4\r\nsize 4\r\n"),
         "LFS"},
        {BYTES("\xef\xbb\xbf<!DOCTYPE html><html>"), "HTML"},
        {BYTES("Entry not found"), "text that starts \"Entry not found\""},
        {BYTES("ir_version: 8\ngraph {\n}\n"), "text that starts \"ir_version: 8\""},
        {BYTES("\x08\0\0\0\0\0\0\0{}      "), "a safetensors file; load it as a bundle"},
        {BYTES("GGUF\3\0\0\0\0\0\0\0"), "a GGUF file"},
        {BYTES("PK\3\4\x14\0\0\0\0\0model.onnx"), "zip archive"},
        {BYTES("PK\3\4\x14\0\0\0\0\0model/data.pkl"), "export its model with torch.onnx.export"},
        {BYTES("\x89HDF\r\n\x1a\n\0\0"), "export it to ONNX"},
        {BYTES("\x14\0\0\0ORTM\0\0\0\0"), ".ort format"},
        {BYTES("\0\0\0\0\0\0\0\0\0\0\0\0"), "all zeros"},
        {BYTES("\x08\1\x10\1J\4\0\0\0\0"), "has no graph"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_load(cases[i].data, cases[i].bytes, TL_ERR_FORMAT, cases[i].message);
    }
    tl_model *model;
    assert_status(tl_model_load(ctx, ".", NULL, &model), TL_ERR_FORMAT, "is a directory");
    assert_status(tl_model_load(ctx, "no\x1b", NULL, &model), TL_ERR_NOT_FOUND, "no\\x1b");
    assert_status(tl_model_load(ctx, NULL, NULL, &model), TL_ERR_ARGUMENT, "path is NULL");
    assert_status(tl_model_load_bytes(ctx, NULL, 1, NULL, &model), TL_ERR_ARGUMENT, "data is NULL");
    assert_status(tl_model_load_bytes(ctx, NULL, 0, NULL, &model), TL_ERR_FORMAT, "empty");
}

FILE_TEST(onnx_damage, a_file_cut_anywhere_says_so) {
    message file = ONNX_BYTES("input x f32[n]; Add(x, f32[30]~1)");
    for (size_t bytes = 1; bytes < file.size; bytes++) {
        assert_load(file.data, bytes, TL_ERR_FORMAT, "cut off");
    }
}

FILE_TEST(onnx_damage, malformed_parts) {
    static const struct {
        int field;
        const char *data;
        size_t bytes;
        const char *message;
    } cases[] = {
        {1, BYTES("\x22\x7f"), "not well-formed protobuf at byte 8"},
        {1, BYTES("\x23"), "not well-formed"},
        {1, BYTES("\x20\1"), "not well-formed"},
        {1, BYTES("\x48\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\1"), "not well-formed"},
        {1, BYTES("\x0a\2a\0"), "the name \"a?\" is not UTF-8"},
        {1, BYTES("\x2a\3\x0a\1k"), "the attribute \"k\" has no known type"},
        {5, BYTES("\x42\1w"), "the tensor \"w\" has no dtype"},
        {5, BYTES("\x10\2\x4a\1x"), "an initializer has no name"},
        {5, BYTES("\x10\1\x42\1w\x4a\3abc"), "has 3 bytes, but f32 [] takes 4"},
        {5, BYTES("\x08\2\x10\7\x42\1w\x38\1"), "has 1 elements, but the shape [2]"},
        {5, BYTES("\x08\x80\x80\x80\x80\x80\1\x10\7\x42\1w"), "has 0 elements"},
        {5, BYTES("\x10\1\x42\1w\x70\1"), "external data with no location"},
        {11, BYTES("\x12\0\x12\0"), "more than once"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_graph(field_of(cases[i].field, cases[i].data, cases[i].bytes), TL_ERR_FORMAT,
                    cases[i].message, __LINE__);
    }
    assert_load_fails(TL_ERR_FORMAT, "has the shape [-1]", "w = f32[-1]{}");
    assert_load_fails(TL_ERR_FORMAT, "has the shape", "w = u8[4294967296, 4294967296]{}");
    assert_load_fails(TL_ERR_FORMAT, "imports version -1", "opset -1; w = 1");
    assert_load_fails(TL_ERR_FORMAT, "sparse index 6", "w = f32[2, 3]{1} at [6]");
    assert_load_fails(TL_ERR_FORMAT, "sparse index -1", "w = f32[2, 3]{1} at [1, -1]");
    assert_load_fails(TL_ERR_FORMAT, "indices [1, 3]", "w = f32[2, 3]{1} at [0, 0, 0]");
}

FILE_TEST(onnx_damage, sizes_past_the_limits_are_refused_before_any_work) {
    message nodes = {0};
    for (size_t i = 0; i <= TL_MAX_MODEL_NODES; i++) {
        put_raw(&nodes, "\x0a", 2);
    }
    check_graph(field_of(1, nodes.data, nodes.size), TL_ERR_LIMIT, "a list of 1000001 items",
                __LINE__);
    check_graph(nodes, TL_ERR_LIMIT, "1000001 nodes, and TL_MAX_MODEL_NODES is 1000000", __LINE__);
    assert_load_fails(TL_ERR_LIMIT, "when dense", "w = u8[2147483648]{1} at [0]");

    tl_model *model;
    write_file("huge", BYTES("\x08\x0a\x12\5tests"));
    cr_assert_eq(truncate("huge", (off_t)1 << 31), 0);
    assert_status(tl_model_load(ctx, "huge", NULL, &model), TL_ERR_LIMIT, "needs external data");
    cr_assert_lt(live_counts(runtime).peak_bytes, 1 << 20);
}

TEST(onnx_damage, subgraphs_nest_up_to_the_limit) {
    const char *text = "Neg(x)";
    for (int depth = 1; depth <= TL_MAX_MODEL_DEPTH; depth++) {
        text = formatted("If<then_branch={%s}, else_branch={output x}>(c)", text);
    }
    assert_gives("[-1.0]", text, TENSOR("[1.0]"), TENSOR("bool[]{1}"));
    assert_load_fails(TL_ERR_LIMIT, "TL_MAX_MODEL_DEPTH",
                      formatted("If<then_branch={%s}, else_branch={output x}>(c)", text));
}
