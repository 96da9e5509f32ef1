/* The tenlane-model command, run as a user would. */
#include "support/command.h"
#include "support/onnx.h"

#include <unistd.h>

#define TOOL(...) run_command((const char *[]){built_program("tenlane-model"), __VA_ARGS__, NULL})
#define RUN_TOOL() TOOL("run", "m.onnx", "--inputs", "in", "--outputs", "out")

static void write_model(const char *text) {
    message file = ONNX_BYTES(text);
    write_file("m.onnx", file.data, file.size);
}

/* Pairs of a name and a TENSOR. */
static void write_inputs(const char *const *pairs, size_t count) {
    tl_bundle *inputs = new_bundle();
    for (size_t i = 0; i < count; i += 2) {
        assert_ok(tl_bundle_add(ctx, inputs, pairs[i], TENSOR(pairs[i + 1])));
    }
    assert_ok(tl_bundle_save(ctx, inputs, "in", NULL));
}

#define INPUTS(...) write_inputs(ARRAY(char *, __VA_ARGS__))

FILE_TEST(model_tool, show_lists_ports_operators_and_metadata) {
    write_model("input x f32[batch, 3, ?], s optional(seq(i64)), w f32[]; w = 1.0;"
                "metadata \"k\" \"v\"; y = Neg(Add(x, Add(x, w))); output y f32[batch, 3, ?], s");
    cr_assert_eq(TOOL("show", "m.onnx", "--no-passes"), 0);
    cr_assert_str_eq(output, "inputs:\n"
                             "  x: f32 [batch, 3, ?]\n"
                             "  s: optional sequence of i64, any shape\n"
                             "  w: f32 [], with a default\n"
                             "outputs:\n"
                             "  y: f32 [batch, 3, ?]\n"
                             "  s: any dtype, any shape\n"
                             "operators:\n"
                             "  IN FILE  OPTIMISED  NAME\n"
                             "        2          2  Add\n"
                             "        1          1  Neg\n"
                             "metadata:\n"
                             "  k: v\n");
}

FILE_TEST(model_tool, run_may_replace_a_weight_that_is_an_input) {
    write_model("input w f32; w = f32[600, 600]{1}; Neg(w)");
    INPUTS("w", "[1.0]");
    cr_assert_eq(TOOL("run", "m.onnx", "--inputs", "in", "--outputs", "out"), 0);
}

FILE_TEST(model_tool, a_models_text_cannot_drive_the_terminal) {
    message file = ONNX_BYTES("input xQ f32[nQ]; metadata \"kQ\" \"Q[2J\"; yQ = Neg(xQ)");
    for (char *at; (at = memchr(file.data, 'Q', file.size)) != NULL;) {
        *at = '\x1b';
    }
    write_file("m.onnx", file.data, file.size);
    cr_assert_eq(TOOL("show", "m.onnx"), 0);
    assert_output("x\\x1b: f32 [n\\x1b]");
    cr_assert_null(strchr(output, '\x1b'));
    cr_assert_eq(TOOL("bench", "m.onnx", "--seconds", "0"), 0);
    assert_output("Neg  y\\x1b");
    cr_assert_null(strchr(output, '\x1b'));
    cr_assert_eq(TOOL("run", "m.onnx", "--outputs", "out"), 1);
    assert_output("x\\x1b");
}

FILE_TEST(model_tool, run_takes_and_gives_tensors_by_name) {
    write_model("input b i64[n], a i64[n], s seq(f32); d = Sub(a, b); t = SequenceErase(s, 0);"
                "output d, t, d");
    INPUTS("a", "[5, 7]", "s.1", "2.0", "b", "[1, 2]", "s.0", "1.0");
    write_file("out", BYTES("old"));
    cr_assert_eq(RUN_TOOL(), 0, "%s", output);
    cr_assert_str_empty(output);
    const tl_bundle *outputs = loaded_bundle("out", 0);
    cr_assert_eq(tl_bundle_count(outputs), 2);
    assert_values(RESULT(tl_bundle_get, outputs, "d"), SHAPE(2), VALUES(4, 5));
    assert_values(RESULT(tl_bundle_get, outputs, "t.0"), SCALAR, VALUES(2));
}

FILE_TEST(model_tool, a_failure_gives_its_reason_and_writes_nothing) {
    write_model("input x f32[2]; Neg(x)");
    cr_assert_eq(RUN_TOOL(), 1);
    assert_output("tenlane-model: bundle_load: cannot open \"in\"");
    INPUTS("x", "[1.0, 2, 3]");
    cr_assert_eq(RUN_TOOL(), 1);
    assert_output("\"x\"");
    INPUTS("x", "[1.0, 2]", "stray", "1");
    cr_assert_eq(RUN_TOOL(), 1);
    assert_output("\"stray\"");
    write_safetensors("in", "{'x':{'dtype':'U16','shape':[],'data_offsets':[0,2]}}", BYTES("ab"));
    cr_assert_eq(RUN_TOOL(), 1);
    assert_output("U16");
    write_model("com.example.Missing(x)");
    cr_assert_eq(RUN_TOOL(), 1);
    assert_output("com.example.Missing");
    cr_assert_eq(access("out", F_OK), -1);
}

FILE_TEST(model_tool, bench_prints_times_and_the_profile) {
    write_model("input x f32[batch, 4], i i64[1]; y = Gather(MatMul(x, f32[4, 4]~1), i)");
    cr_assert_eq(TOOL("bench", "m.onnx", "--dim", "batch=3", "--seconds=0.01", "--threads", "2"), 0,
                 "%s", output);
    static const char *const parts[] = {"x: f32 [3, 4]", "threads    2", "\nload ",
                                        "\nmedian ",     "OPERATOR\n",   "Gather  y\n"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        assert_output(parts[i]);
    }
    INPUTS("x", "f32[5, 4]~1", "i", "[4]");
    cr_assert_eq(TOOL("bench", "m.onnx", "--inputs", "in", "--seconds", "0"), 0);
    assert_output("x: f32 [5, 4]");
    cr_assert_eq(TOOL("bench", "m.onnx", "--seconds", "0"), 1); /* index 1 of a batch of 1 */
}

FILE_TEST(model_tool, misuse_exits_with_2) {
    static const char *const cases[][5] = {
        {"a command is missing", "--"},
        {"unknown command go", "go"},
        {"takes one MODEL", "show"},
        {"needs --outputs", "run", "m.onnx"},
        {"would replace the model", "run", "m.onnx", "--outputs=./m.onnx"},
        {"does not take --dim", "show", "m.onnx", "--dim=n=1"},
        {"cannot be combined", "bench", "m.onnx", "--dim=n=1", "--inputs=in"},
        {"NAME=SIZE, not n=-1", "bench", "m.onnx", "--dim=n=-1"},
        {"no input has the dimension m", "bench", "m.onnx", "--dim=m=1"},
        {"from 1 to 1024, not 0", "show", "m.onnx", "--threads=0"},
        {"a number, not nan", "bench", "m.onnx", "--seconds=nan"},
        {"unknown option --in", "run", "m.onnx", "--in=x"},
    };
    write_model("input x f32[n]; Neg(x)");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(TOOL(cases[i][1], cases[i][2], cases[i][3], cases[i][4]), 2, "%s", output);
        assert_output(cases[i][0]);
    }
    cr_assert_eq(TOOL("--help"), 0);
    assert_output("Usage: tenlane-model");
}
