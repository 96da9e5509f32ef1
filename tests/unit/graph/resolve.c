/* Resolving a graph: names, order, functions, and the one refusal. */
#include "support/onnx.h"

#include <stdlib.h>
#include <string.h>

TEST(resolve, nodes_may_come_in_any_order) {
    assert_gives("[-2.0]",
                 "input x f32, c bool; z = If<then_branch={Add(a, b)}, else_branch={output a}>(c);"
                 "b = Neg(Abs(a)); a = Neg(x); output z",
                 TENSOR("[1.0]"), TENSOR("bool[]{1}"));
}

TEST(resolve, an_inner_name_hides_an_outer_one) {
    assert_gives("[6.0]",
                 "input x f32; y = Neg(x); z = Loop<body={input i, c, x; y = Add(x, x);"
                 "output c, y}>(2, , x); Add(z, y)",
                 TENSOR("[2.0]"));
}

TEST(resolve, a_malformed_graph_is_refused_with_the_cause) {
    static const char *const cases[][2] = {
        {"a = Neg(b); b = Add(a, x)", "depends on a cycle"},
        {"y = If<then_branch={Neg(y)}, else_branch={output x}>(x)", "depends on a cycle"},
        {"y = Neg(w)", "node \"y\" (Neg): \"w\" is read, but nothing defines it"},
        {"y = Neg(x); output z", "\"z\" is read, but nothing defines it"},
        {"y = Neg(x); y = Abs(x)", "\"y\" is defined twice"},
        {"x = Neg([1.0])", "\"x\" is defined twice"},
        {"Add(x)", "(Add): it has 1 inputs, expected at least 2"},
        {"Neg(x, x)", "it has 2 inputs, expected at most 1"},
        {"a, b = Neg(x)", "it has 2 outputs, expected at most 1"},
        {"Add(, x)", "input 0 is left out"},
        {"Cast(x)", "attribute to is missing"},
        {"Elu<alpha=1>(x)", "attribute alpha has the wrong type"},
        {"Elu<alpha=1.0, alpha=2.0>(x)", "attribute alpha is repeated"},
        {"Constant()", "has 0 attributes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_load_fails(TL_ERR_FORMAT, cases[i][1], formatted("input x; %s", cases[i][0]));
    }
}

TEST(resolve, one_refusal_lists_all_that_is_missing) {
    assert_load_fails(TL_ERR_UNSUPPORTED,
                      "not supported: Foo, com.example.Bar, dtype uint16, dtype uint32, Elu with "
                      "attribute \"beta\", Pad with mode \"fold\", Baz, tenlane.Linear",
                      "input x; a = Foo(Foo(x)); b = com.example.Bar(a); c = Add(b, u16[1]{1});"
                      "d = Cast<to=12>(c); e = Elu<beta=1.0>(d); f = Pad<mode=\"fold\">(e, [0, 0]);"
                      "tenlane.Linear(If<then_branch={Baz(f)}, else_branch={output f}>(x))");
    assert_load_fails(TL_ERR_UNSUPPORTED, "Neg of opset 28", "opset 28; Neg(x)");
    assert_load_fails(TL_ERR_UNSUPPORTED, "PRelu of opset 6", "opset 6; PRelu(x, x)");
    assert_gives("[-1.0]", "opset 6; unread = u16[1]{1}; Neg<__note=1>(x)", TENSOR("[1.0]"));
}

TEST(resolve, a_refusal_is_never_cut) {
    const char *text = "x", *list = "";
    for (int i = 0; i < 200; i++) {
        text = formatted("Missing%03d(%s)", i, text);
        list = formatted("%s%s Missing%03d", list, i != 0 ? "," : "", i);
        if (i > 35 && (i < 45 || i == 199)) { /* the usual limit of a message is among these */
            assert_load_fails(TL_ERR_UNSUPPORTED, "Missing000", text);
            cr_assert_str_eq(
                tl_context_error(ctx),
                formatted("model_load: the model needs what is not supported:%s", list));
        }
    }
    cr_assert_eq(tl_context_set_threads(ctx, 0), TL_ERR_ARGUMENT);
    cr_assert_null(strstr(tl_context_error(ctx), "Missing"));
    assert_ok(tl_context_set_threads(ctx, 1));
    cr_assert_str_empty(tl_context_error(ctx));
    assert_load_fails(TL_ERR_UNSUPPORTED, "Missing000", "Missing000(x)");
    cr_assert_null(strstr(tl_context_error(ctx), "Missing001"));
}

TEST(resolve, attributes_have_a_limit) {
    const char *list = "__0=0";
    for (int i = 1; i < 256; i++) {
        list = formatted("%s, __%d=0", list, i);
    }
    assert_gives("[-1]", formatted("Neg<%s>(x)", list), TENSOR("[1]"));
    assert_load_fails(TL_ERR_LIMIT, "limit of 256", formatted("Neg<%s, __more=0>(x)", list));
}

TEST(resolve, constant_nodes_take_each_kind_of_value) {
    assert_gives("i64[]{3}", "Constant<value_int=3>()");
    assert_gives("f32[]{0.5}", "Constant<value_float=0.5>()");
    assert_gives("[1, 2]", "Constant<value_ints=[1, 2]>()");
    assert_gives("[1.0, 2]", "Constant<value_floats=[1.0, 2.0]>()");
    assert_gives("i8[1]{-3}", "Constant<value=i8[1]{-3}>()");
    assert_load_fails(TL_ERR_UNSUPPORTED, "dtype string", "Constant<value_string=\"a\">()");
}

TEST(functions, attributes_come_from_the_call_or_a_default_or_are_left_out) {
    static const char text[] =
        "function local.F<p, q=0.5>(a) { LeakyRelu<alpha=@q>(LeakyRelu<alpha=@p>(a)) }"
        "function local.G<r>(a) { local.F<p=@r>(a) } %s(x)";
    tl_tensor *x = TENSOR("[-400.0]");
    assert_gives("[-25.0]", formatted(text, "local.F<p=0.25, q=0.25>"), x);
    assert_gives("[-50.0]", formatted(text, "local.G<r=0.25>"), x);
    assert_gives_close(TENSOR("[-2.0]"), 1e-6, 0, formatted(text, "local.G"), x);
    assert_gives("[3, 4]", "function local.K<v>() { Constant<value_ints=@v>() }"
                           "Add(local.K<v=[1, 2]>(), local.K<v=[2]>())");
}

TEST(functions, inputs_and_outputs_may_be_left_out_or_passed_through) {
    static const char text[] = "function local.F(a, low) { b = Clip(a, low); output b, a, b } %s";
    tl_tensor *x = TENSOR("[-4.0]");
    tl_tensor **ys = RUN_ALL(formatted(text, "p, q, r = local.F(x, 1.0)"), x);
    assert_values(ys[0], SHAPE(1), VALUES(1));
    assert_values(ys[1], SHAPE(1), VALUES(-4));
    assert_values(ys[2], SHAPE(1), VALUES(1));
    assert_gives("[-4.0]", formatted(text, "local.F(x)"), x);
    assert_load_fails(TL_ERR_FORMAT, "more inputs or outputs than function \"F\"",
                      formatted(text, "local.F(x, x, x)"));
}

TEST(functions, subgraphs_are_copied_for_each_call) {
    tl_tensor *x = TENSOR("[1.0]");
    assert_gives("[12.0]",
                 "function local.Twice(a) { Add(a, a) }"
                 "function local.F(a, n) { k = Identity(a);"
                 "  Loop<body={input i, c, v; w = Add(v, k); output c, w}>(n, , local.Twice(a)) }"
                 "local.F(local.F(x, 1), 2)",
                 x);
    assert_gives("[-1.0]",
                 "function local.F<g>(c) { If<then_branch=@g, else_branch=@g>(c) }"
                 "input x f32; local.F<g={Neg(x)}>(Less(x, x))",
                 x);
}

TEST(functions, recursion_and_vast_expansions_are_refused) {
    assert_load_fails(TL_ERR_LIMIT, "TL_MAX_MODEL_DEPTH",
                      "function local.F(a) { local.G(a) } function local.G(a) { local.F(a) }"
                      "local.F(x)");
    const char *text = "function local.F0(a) { Neg(a) }";
    for (int i = 1; i <= 30; i++) {
        text = formatted("%s function local.F%d(a) { local.F%d(local.F%d(a)) }", text, i, i - 1,
                         i - 1);
    }
    assert_gives("[1.0]", formatted("%s local.F5(x)", text), TENSOR("[1.0]"));
    assert_load_fails(TL_ERR_LIMIT, "TL_MAX_MODEL_NODES", formatted("%s local.F30(x)", text));
    cr_assert_lt(live_counts(runtime).peak_bytes, 4 << 20);
}

/* Each call counts the 8,192 items of the list as 64 KiB, though strings are never made a tensor.
 */
TEST(functions, few_nodes_that_expand_to_vast_lists_are_refused) {
    const char *list = "\"a\"";
    for (int i = 0; i < 13; i++) {
        list = formatted("%s, %s", list, list);
    }
    const char *text =
        formatted("function local.F0<v=[%s]>() { Neg(Constant<value_strings=@v>()) }", list);
    for (int i = 1; i <= 14; i++) {
        text = formatted("%s function local.F%d() { Add(local.F%d(), local.F%d()) }", text, i,
                         i - 1, i - 1);
    }
    assert_load_fails(TL_ERR_UNSUPPORTED, "dtype string", formatted("%s local.F13()", text));
    assert_load_fails(TL_ERR_LIMIT, "limit of 1073741824 bytes", formatted("%s local.F14()", text));
}

static tl_status load_with_function_name(int bytes) {
    const message plain = ONNX_BYTES("Neg(x)");
    message file = {0}, function = {0};
    put_raw(&file, plain.data, plain.size);
    put_text(&function, 1, formatted("%0*d", bytes, 0));
    put_text(&function, 10, "local");
    put_message(&file, 25, function);
    tl_model *model;
    const tl_status status = tl_model_load_bytes(ctx, file.data, file.size, NULL, &model);
    tl_model_destroy(model);
    free(file.data);
    return status;
}

TEST(functions, a_name_with_its_domain_has_a_limit) {
    assert_ok(load_with_function_name(995));
    assert_status(load_with_function_name(996), TL_ERR_LIMIT, "limit of 1000 bytes");
}
