/* What a well-formed file may hold: each encoding of a tensor, types, attributes and metadata. */
#include "support/files.h"
#include "support/onnx.h"

#include <string.h>

static const char *const encodings[] = {"raw", "packed", "unpacked"};

static tl_model *from_path(message file) {
    tl_model *model;
    write_file("model.onnx", file.data, file.size);
    assert_ok(tl_model_load(ctx, "model.onnx", NULL, &model));
    return keep_model(model);
}

/* What onnx.helper of ONNX 1.22 serialises for a graph with no nodes, whose outputs are the
 * initializers h = f16 [-2, 0.5], b = i8 [-3], and the sparse s = f32 [0, 0, 7]. */
TEST(onnx_reading, agrees_with_onnxs_own_writer) {
    static const char file[] =
        "\x08\x08\x3a\x55\x12\x01\x67\x2a\x0e\x08\x02\x10\x0a\x2a\x05\x80\x80\x03\x80\x70\x42\x01"
        "\x68\x2a\x13\x08\x01\x10\x03\x2a\x0a\xfd\xff\xff\xff\xff\xff\xff\xff\xff\x01\x42\x01\x62"
        "\x62\x03\x0a\x01\x68\x62\x03\x0a\x01\x62\x62\x03\x0a\x01\x73\x7a\x1c\x0a\x0d\x08\x01\x10"
        "\x01\x22\x04\x00\x00\xe0\x40\x42\x01\x73\x12\x09\x08\x01\x10\x07\x3a\x01\x02\x42\x00\x18"
        "\x03\x42\x04\x0a\x00\x10\x11";
    tl_model *model;
    assert_ok(tl_model_load_bytes(ctx, file, sizeof file - 1, NULL, &model));
    tl_tensor **outputs = RUN_MODEL(keep_model(model));
    assert_values(outputs[0], SHAPE(2), VALUES(-2, 0.5));
    assert_values(outputs[1], SHAPE(1), VALUES(-3));
    assert_values(outputs[2], SHAPE(3), VALUES(0, 0, 7));
}

/* The sizes are empty, read at once, lazy, and past the window. Names shift the alignment. */
FILE_TEST(onnx_reading, every_dtype_in_every_encoding) {
    static const int64_t sizes[] = {0, 3, 1025, 6001};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(encodings); i++) {
            tl_tensor *w = random_tensor(dtype, SHAPE(1, sizes[i / 3]), i);
            const char *text =
                formatted("encoding %s; w%.*s = $0; c = Constant<value=$0>();"
                          "output w%.*s, c",
                          encodings[i % 3], (int)dtype, "0123456789", (int)dtype, "0123456789");
            tl_tensor **from_bytes = RUN_MODEL(MODEL(text, w));
            tl_tensor **from_file = RUN_MODEL(from_path(ONNX_BYTES(text, w)));
            for (size_t output = 0; output < 2; output++) {
                assert_same_bits(from_bytes[output], w);
                assert_same_bits(from_file[output], w);
            }
            drop_kept();
        }
    }
}

TEST(onnx_reading, extreme_integers_survive_varints) {
    const char *values = "i64[3]{-9223372036854775808, -1, 9223372036854775807}";
    assert_gives(values, formatted("encoding packed; w = %s", values));
    assert_gives("i32[2]{-2147483648, 2147483647}",
                 "encoding unpacked; w = i32[2]{-2147483648, 2147483647}");
}

TEST(onnx_reading, sparse_tensors_become_dense) {
    assert_gives("f32[2, 3]{0, 5, 0, 0, 7, 0}", "w = f32[2, 3]{5, 7} at [1, 4]");
    assert_gives("i8[2, 3]{0, 0, 5, 7, 0, 0}", "w = i8[2, 3]{5, 7} at [0, 2, 1, 0]");
    assert_gives("f64[2]{0, 0}", "w = f64[2]{} at []");
    assert_gives("i64[3]{0, 9, 0}", "Constant<sparse_value=i64[3]{9} at [1]>()");
}

TEST(onnx_reading, constant_has_each_kind_of_attribute) {
    for (size_t i = 0; i < COUNT_OF(encodings); i++) {
        const char *start = formatted("encoding %s; Constant", encodings[i]);
        assert_gives("-7", formatted("%s<value_int=-7>()", start));
        assert_gives("0.25", formatted("%s<value_float=0.25>()", start));
        assert_gives("[300, -1]", formatted("%s<value_ints=[300, -1]>()", start));
        assert_gives("[]", formatted("%s<value_ints=[]>()", start));
        assert_gives("[0.5, 3]", formatted("%s<value_floats=[0.5, 3]>()", start));
    }
}

TEST(onnx_reading, ports_have_their_types_and_named_dimensions) {
    const tl_model *model = MODEL("input x f16[batch, 3, ?, -1, 0], s optional(seq(i64[])), r u8;"
                                  "output x f16[batch, 3, ?, ?, 0], s, r");
    const tl_model_port *x = tl_model_input_at(model, 0), *s = tl_model_input_at(model, 1);
    cr_assert(x->dtype == TL_F16 && x->flags == 0 && x->rank == 5);
    cr_assert_arr_eq(x->shape, ((int64_t[]){-1, 3, -1, -1, 0}), 5 * sizeof(int64_t));
    cr_assert_str_eq(x->dimensions[0], "batch");
    cr_assert(x->dimensions[1] == NULL && x->dimensions[2] == NULL && x->dimensions[3] == NULL);
    cr_assert(s->dtype == TL_I64 && s->flags == (TL_PORT_OPTIONAL | TL_PORT_SEQUENCE));
    cr_assert_eq(tl_model_input_at(model, 2)->flags, TL_PORT_ANY_RANK);
    cr_assert_str_eq(tl_model_output_at(model, 0)->dimensions[0], "batch");
}

TEST(onnx_reading, metadata_is_always_utf8) {
    const tl_model *model =
        MODEL("metadata \"a\" \"1\"; metadata \"b\" \"caf\xe9\n\xc3\xa9\"; w = 1");
    cr_assert_str_eq(tl_model_metadata_key(model, 1), "b");
    cr_assert_str_eq(tl_model_metadata(model, "a"), "1");
    cr_assert_str_eq(tl_model_metadata(model, "b"), "caf?\n\xc3\xa9");
}

TEST(onnx_reading, the_standard_domain_has_two_names) {
    assert_gives("[-1.0]", "opset ai.onnx 13; opset 11; ai.onnx.Neg(x)", TENSOR("[1.0]"));
}

TEST(onnx_reading, functions_have_defaults_references_and_subgraphs) {
    const char *function = "function local.F<p=2.0>(a, c) {"
                           "  If<then_branch={Mul(a, Constant<value_float=@p>())},"
                           "     else_branch={Neg(a)}>(c) }";
    const tl_tensor *x = TENSOR("[3.0]"), *yes = TENSOR("bool[]{1}");
    assert_gives("[6.0]", formatted("%s local.F(x, c)", function), x, yes);
    assert_gives("[1.5]", formatted("%s local.F<p=0.5>(x, c)", function), x, yes);
}

TEST(onnx_reading, one_refusal_lists_dtypes_ranks_and_types) {
    const char *text = "input a u32[1], b seq(seq(f32)); c = Identity(u16[1]{1});"
                       "d = Constant<value=f8[1]{1}>(); e = Neg(f32[1,1,1,1,1,1,1,1,1]{1});"
                       "f = com.example.Tokenize(a); output a, b, c, d, e, f";
    static const char *const parts[] = {"uint32", "nested sequences", "uint16",
                                        "float8", "more than 8 axes", "com.example.Tokenize"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        assert_load_fails(TL_ERR_UNSUPPORTED, parts[i], text);
    }
    assert_gives("1", "unused = u64[1]{1}; w = 1");
}

FILE_TEST(onnx_reading, a_model_does_not_need_its_file) {
    const tl_tensor *w = random_tensor(TL_F32, SHAPE(5000), 1);
    const tl_model *model = from_path(ONNX_BYTES("w = $0", w));
    write_file("model.onnx", "", 0);
    assert_same_bits(RUN_MODEL(model)[0], w);
}

/* Each weight is read when it is packed, and is freed before the next. */
FILE_TEST(onnx_reading, loading_peaks_near_the_size_of_the_weights) {
    enum { LAYERS = 8, LAYER_BYTES = 512 * 512 * 4 };
    const char *text = "input x0 f32[1, 512];";
    for (int i = 0; i < LAYERS; i++) {
        text = formatted("%s x%d = MatMul(x%d, f32[512, 512]{%d});", text, i + 1, i, i + 1);
    }
    from_path(ONNX_BYTES(text));
    cr_assert_lt(live_counts(runtime).peak_bytes, (LAYERS + 3) * LAYER_BYTES);
}
