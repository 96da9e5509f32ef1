/* That each pass fires, and declines where it must. The reference is the same file with no passes.
 */
#include "support/onnx.h"

#include <math.h>
#include <string.h>

static size_t count_word(const char *text, const char *word) {
    const char *padded = formatted(" %s ", text), *wanted = formatted(" %s ", word);
    size_t count = 0;
    for (const char *at = strstr(padded, wanted); at != NULL; at = strstr(at + 1, wanted)) {
        count++;
    }
    return count;
}

/* `expected` has a word for each node, in any order. */
static void check_nodes(const tl_model *model, const char *expected, int line) {
    const char *found = "";
    size_t words = *expected != '\0', nodes = 0;
    bool same = true;
    for (const char *at = expected; *at != '\0'; at++) {
        words += *at == ' ';
    }
    const tl_model_operator *op;
    for (size_t i = 0; (op = tl_model_operator_at(model, i)) != NULL; i++) {
        found = op->optimized ? formatted("%s %s:%d", found, op->name, (int)op->optimized) : found;
        same &= count_word(expected, op->name) == op->optimized;
        nodes += op->optimized;
    }
    cr_assert(same && nodes == words, "line %d: expected %s, found%s", line, expected, found);
}

static void check_becomes(const char *expected, const char *skipped, const onnx_case *test,
                          int line) {
    const tl_model *plain =
        onnx_model(test, OPTIONS(tl_model_options, .flags = TL_MODEL_NO_PASSES));
    const tl_model *model = onnx_model(test, OPTIONS(tl_model_options, .skip_passes = skipped));
    check_nodes(model, expected, line);
    tl_tensor **wanted = model_outputs(plain, test->tensors, __FILE__, line);
    const tl_tensor *strided[COUNT_OF(test->tensors)] = {0};
    for (size_t i = 0; test->tensors[i] != NULL; i++) {
        strided[i] = scrambled(test->tensors[i], i);
    }
    for (int round = 0; round < 2; round++) {
        tl_tensor **got = model_outputs(model, round ? strided : test->tensors, __FILE__, line);
        for (size_t i = 0; i < tl_model_output_count(model); i++) {
            const tl_dtype dtype = tl_tensor_dtype(wanted[i]);
            const double tolerance = dtype == TL_F64 ? 1e-13 : dtype == TL_F16 ? 1e-2 : 2e-5;
            cr_assert_eq(tl_tensor_dtype(got[i]), dtype, "line %d", line);
            check_close(got[i], wanted[i], tolerance, tolerance, __FILE__, line);
        }
    }
}

#define assert_becomes(expected, ...) \
    check_becomes(expected, NULL, ONNX_CASE(__VA_ARGS__), __LINE__)

#define ROWS TENSOR("f32[2, 3, 8]~1")
#define IMAGE TENSOR("f32[2, 4, 5, 6]~1")
#define SIGNAL TENSOR("f32[2, 4, 9]~1")
#define LINEAR "tenlane.Linear"
#define CONV "tenlane.Conv"
#define ATTENTION "tenlane.Attention"

TEST(passes, can_be_skipped_by_name) {
    const onnx_case *test = ONNX_CASE("Relu(MatMul(Identity(x), f32[8, 4]~2))", ROWS);
    check_becomes("Identity MatMul Relu", "simplify, fuse_linear", test, __LINE__);
    check_becomes(LINEAR, "pack_linear", test, __LINE__);
    const message file = onnx_bytes(test);
    tl_model *model;
    assert_status(tl_model_load_bytes(ctx, file.data, file.size,
                                      OPTIONS(tl_model_options, .skip_passes = "simplify,fold"),
                                      &model),
                  TL_ERR_ARGUMENT, "\"fold\", which is not a pass");
}

TEST(simplify, removes_what_changes_nothing) {
    assert_becomes("Neg", "Neg(Dropout(Identity(Cast<to=1>(Mul(1.0, Add(x, 0.0))))))", ROWS);
    assert_becomes("Neg", "Neg(Pad(Slice(x, [0], [9223372036854775807], [1]), i64[6]{0}))", ROWS);
    assert_becomes("Neg", "Neg(Add(Reshape(x, Shape(x)), 0.0))", ROWS);
    assert_becomes("Neg", "Neg(Add(x, ConstantOfShape(Shape(x))))", ROWS);
    assert_becomes("Neg", "Neg(Transpose<perm=[2, 0, 1]>(Transpose<perm=[1, 2, 0]>(x)))", ROWS);
    assert_becomes("Transpose", "Transpose<perm=[1, 0, 2]>(Transpose<perm=[1, 2, 0]>(x))", ROWS);
    assert_becomes("Add Mul", "Sum(Pow(x, 2.0), x)", ROWS);
    assert_becomes("Add", "Add(x, CastLike(3, x))", ROWS);
}

TEST(simplify, keeps_what_changes_a_shape_or_a_value) {
    assert_becomes("Mul", "Mul(x, f32[1, 1, 1, 1]{1})", ROWS);
    assert_becomes("Mul", "input x f32; Mul(x, [1.0])", TENSOR("0.5"));
    assert_becomes("Sub Div", "Div(1.0, Sub(0.0, x))", ROWS);
    assert_becomes("Cast", "Cast<to=11>(x)", ROWS);
    assert_becomes("Slice", "Slice(x, [0], [9223372036854775807], [1], [2])", ROWS);
    assert_becomes("Add Shape ConstantOfShape", "Add(x, ConstantOfShape(Shape(y)))",
                   TENSOR("f32[8]~1"), ROWS);
    assert_becomes("Dropout", "y, mask = Dropout(x)", ROWS);
}

TEST(simplify, sees_a_transpose_in_two_reshapes) {
    static const char text[] =
        "s = Shape(x); e = Slice(s, [-1], [99]); l = Slice(s, [-2], [-1]);"
        "flat = Transpose<perm=[0, 2, 1]>(Reshape(x, Concat<axis=0>([-1], l, e)));"
        "Reshape(flat, Concat<axis=0>(Slice(s, [-99], [-2]), %s))";
    assert_becomes("Transpose", formatted(text, "e, l"), IMAGE);
    assert_becomes("Shape Slice Slice Slice Concat Concat Reshape Reshape Transpose",
                   formatted(text, "l, e"), IMAGE);
}

TEST(fold_constants, computes_at_load) {
    assert_becomes("Add", "Add(x, Sqrt(Cast<to=1>(Range(0, Gather(Shape(f32[8]~1), 0), 1))))",
                   ROWS);
    assert_becomes("Add Mul", "a, b = Split<num_outputs=2>(f32[16]~1); Mul(Add(x, a), b)", ROWS);
    assert_becomes("Neg", "If<then_branch={Abs(x)}, else_branch={Neg(x)}>(Less(2, 1))", ROWS);
    assert_becomes("If Add Neg",
                   "input c, x; If<then_branch={Add(x, Neg(2.0))}, else_branch={Neg(x)}>(c)",
                   TENSOR("bool[]{1}"), ROWS);
}

TEST(fold_constants, leaves_what_is_random_or_large_or_fails) {
    check_nodes(MODEL("Sub(RandomUniformLike([1.0]), RandomUniformLike([1.0]))"),
                "Sub RandomUniformLike RandomUniformLike", __LINE__);
    check_nodes(MODEL("Neg(ConstantOfShape([100000, 100000]))"), "Neg ConstantOfShape", __LINE__);
    check_nodes(MODEL("Add(f32[4000, 1]~1, f32[4000]~2)"), "Add", __LINE__);
    check_nodes(MODEL("Range(0, 1000000000000, 1)"), "Range", __LINE__);
    assert_run_fails(TL_ERR_INDEX, "Gather", "Add(x, Gather([1.0], 5))", ROWS);
    assert_becomes("If Gather Neg",
                   "input c, x; If<then_branch={Gather([1.0], 5)}, else_branch={Neg(x)}>(c)",
                   TENSOR("bool[]{0}"), ROWS);
}

TEST(fold_constants, has_a_budget_for_the_whole_graph) {
    const char *text = "v0 = f32[1024]~1";
    for (int i = 0; i < 40; i++) {
        text = formatted("%s; v%d = Concat<axis=0>(v%d, v%d)", text, i + 1, i, i);
    }
    const tl_model_operator *concat = tl_model_operator_at(MODEL(text), 0);
    cr_assert(concat->optimized >= 27 && concat->optimized < concat->loaded);
}

TEST(merge_duplicates, merges_only_equal_nodes) {
    assert_becomes("Mul Sin Sub", "Sub(Sin(Mul(x, 2.0)), Sin(Mul(x, 2.0)))", ROWS);
    assert_becomes("Mul Mul Sub", "Sub(Mul(x, 2.0), Mul(x, 3.0))", ROWS);
    assert_becomes("Elu Elu Sub", "Sub(Elu<alpha=2.0>(x), Elu<alpha=3.0>(x))", ROWS);
    assert_becomes("If Neg Neg", "input c, x; If<then_branch={Neg(x)}, else_branch={Neg(x)}>(c)",
                   TENSOR("bool[]{0}"), ROWS);
    assert_becomes("TopK", "v, _i = TopK(x, [2]); _v, i = TopK(x, [2]); output v, i", ROWS);
}

TEST(fuse_activations, recognises_each_spelling) {
    assert_becomes("Gelu", "Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1.0)), 0.5)", ROWS);
    assert_becomes("Gelu", "Mul(Mul(x, 0.5), Add(1.0, Erf(Mul(0.70710678, x))))", ROWS);
    assert_becomes("Gelu", "Mul(x, Div(Add(1.0, Erf(Mul(0.70710678, x))), 2.0))", ROWS);
    assert_becomes("Gelu",
                   "Mul(Mul(x, 0.5), Add(Tanh(Mul(Add(x, Mul(Pow(x, 3.0), 0.044715)), 0.79788456)),"
                   "1.0))",
                   ROWS);
    assert_becomes("Gelu",
                   "Mul(Mul(0.5, x), Add(1.0, Tanh(Mul(Mul(x, 0.79788456),"
                   "Add(1.0, Mul(Mul(0.044715, x), x))))))",
                   ROWS);
    assert_becomes("Swish", "Mul(Sigmoid(x), x)", ROWS);
    assert_becomes("Mul Swish", "y = Mul(x, 3.0); Mul(y, Sigmoid(y))", ROWS);
    assert_becomes("HardSwish", "Mul(x, HardSigmoid<alpha=0.16666667>(x))", ROWS);
    assert_becomes("HardSwish", "Div(Mul(x, Clip(Add(x, 3.0), 0.0, 6.0)), 6.0)", ROWS);
}

TEST(passes, keep_values_that_are_not_finite) {
    const tl_tensor *x = TENSOR("f32[7, 1]{nan, inf, -inf, 0, -2, 1e30, -1e30}");
    assert_becomes("Gelu", "Mul(Mul(x, 0.5), Add(1.0, Erf(Mul(0.70710678, x))))", x);
    assert_becomes("Swish", "Mul(Sigmoid(x), x)", x);
    assert_becomes("HardSwish", "Mul(x, HardSigmoid<alpha=0.16666667>(x))", x);
    const char *layers[][2] = {{LINEAR, "MatMul(x, f32[1, 2]{1, -1})"},
                               {CONV " Unsqueeze", "Conv(Unsqueeze(x, [2]), f32[2, 1, 1]{1, -1})"}};
    const char *kinds[] = {"Relu(y)",
                           "Clip(y, 0.0, 6.0)",
                           "Tanh(y)",
                           "Sigmoid(y)",
                           "Gelu(y)",
                           "HardSwish(y)",
                           "LeakyRelu<alpha=0.0>(y)",
                           "LeakyRelu<alpha=3.0>(y)",
                           "LeakyRelu<alpha=-1.0>(y)"};
    for (size_t i = 0; i < 2 * COUNT_OF(kinds); i++) {
        assert_becomes(layers[i % 2][0], formatted("y = %s; %s", layers[i % 2][1], kinds[i / 2]),
                       x);
    }
    const tl_tensor *rows = TENSOR("f32[4, 2]{0, 0, nan, 1, inf, 1, 1, 2}");
    assert_becomes("tenlane.RMSNorm", "Div(x, Sqrt(Add(ReduceMean(Mul(x, x), [1]), 0.1)))", rows);
    assert_becomes("tenlane.LayerNorm",
                   "d = Sub(x, ReduceMean(x, [1]));"
                   "Div(d, Sqrt(Add(ReduceMean(Mul(d, d), [1]), 0.1)))",
                   rows);
}

TEST(fuse_activations, declines_near_misses) {
    assert_becomes("Mul Mul Add Erf Div", "Mul(Mul(x, Add(Erf(Div(x, 1.414)), 1.0)), 0.5)", ROWS);
    assert_becomes("Mul Mul Add Erf Div", "Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1.0)), 0.6)",
                   ROWS);
    assert_becomes("Mul Mul Add Erf Div",
                   "Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), f32[1, 1, 1, 1]{1})), 0.5)", ROWS);
    assert_becomes("Mul Sigmoid", "Mul(x, Sigmoid(y))", ROWS, TENSOR("f32[8]~2"));
    assert_becomes("Mul Sigmoid", "s = Sigmoid(x); y = Mul(x, s); output s, y", ROWS);
    assert_becomes("Mul HardSigmoid", "Mul(x, HardSigmoid(x))", ROWS);
    assert_becomes("Div Mul Clip Add", "Div(Mul(x, Clip(Add(x, 3), 0, 6)), 6)",
                   TENSOR("[-2, 1, 5]"));
}

static const char *norm(const char *mean_axes, const char *axes, const char *rest) {
    return formatted("d = Sub(x, ReduceMean(x, %s));"
                     "n = Div(d, Sqrt(Add(ReduceMean(Pow(d, 2.0), %s), 0.001))); %s",
                     mean_axes, axes, rest);
}

TEST(fuse_norms, recognises_norms_over_any_axes) {
    const char *layer = "tenlane.LayerNorm", *rms = "tenlane.RMSNorm";
    assert_becomes(layer, norm("[-1]", "[-1]", "Add(Mul(n, f32[8]~2), f32[8]~3)"), ROWS);
    assert_becomes(layer, norm("[1]", "[1]", "Add(Mul(f32[4, 1, 1]~2, n), f32[4, 1, 1]~3)"), IMAGE);
    assert_becomes(layer, norm("[3, 1]", "[3, 1]", "Add(n, f32[4, 1, 6]~3)"), IMAGE);
    assert_becomes(layer, norm("[-1]", "[-1]", "Add(Mul(n, f32[3, 1]~2), f32[8]~3)"), ROWS);
    assert_becomes(layer, norm("[-1]", "[-1]", "Mul(n, f32[5, 1, 1, 8]~2)"), ROWS);
    assert_becomes(layer, norm("[-1]", "[-1]", "Mul(n, f32[8]~2)"), TENSOR("f32[3, 1]~1"));
    assert_becomes(layer, norm("[-1]", "[-1]", "Mul(n, f32[8]~2)"), TENSOR("f32[0, 8]{}"));
    assert_becomes(layer, norm("[2, 3]", "[2, 3]", "Mul(n, f32[4, 1, 1]~2)"),
                   RESULT(tl_channels_last, IMAGE));
    static const char sum[] = "v = Add(0.001, ReduceMean(Mul(x, x), [-1])); %s";
    assert_becomes(rms, formatted(sum, "Mul(f32[8]~2, Mul(x, Reciprocal(Sqrt(v))))"), ROWS);
    assert_becomes(rms, formatted(sum, "Add(Mul(Div(1.0, Sqrt(v)), x), f32[8]~2)"), ROWS);
    assert_becomes(rms, formatted(sum, "Mul(x, Pow(v, -0.5))"), ROWS);
}

TEST(fuse_norms, keeps_what_differs_or_has_other_readers) {
    assert_becomes("ReduceMean Sub tenlane.RMSNorm", norm("[1]", "[2]", ""), ROWS);
    assert_becomes("tenlane.LayerNorm Mul", norm("[2]", "[2]", "y = Mul(n, 2.0); output n, y"),
                   ROWS);
    assert_becomes("tenlane.LayerNorm ReduceMean Sub", norm("[2]", "[2]", "output n, d"), ROWS);
    assert_becomes("Div Sqrt Add ReduceMean Mul",
                   "Div(x, Sqrt(Add(ReduceMean<keepdims=0>(Mul(x, x), [1]), 0.001)))",
                   TENSOR("f32[3, 3]~1"));
}

#define HEADS TENSOR("f32[2, 3, 4, 8]~1"), TENSOR("f32[2, 3, 8, 5]~2"), TENSOR("f32[2, 3, 5, 6]~3")

static const char *attend(const char *scores) {
    return formatted("input q f32[?, ?, ?, ?], k f32[?, ?, ?, ?], v%s; MatMul(Softmax(%s), v)",
                     strstr(scores, "mask") != NULL ? ", mask" : "", scores);
}

TEST(fuse_attention, recognises_scales_and_masks) {
    const tl_tensor *keep_some = TENSOR("bool[2, 1, 1, 5]{1, 1, 0, 1, 0, 0, 0, 0, 0, 0}");
    assert_becomes(ATTENTION, attend("MatMul(q, k)"), HEADS);
    assert_becomes(ATTENTION, attend("Add(mask, Div(MatMul(Mul(q, [0.5]), Mul(3.0, k)), 2.0))"),
                   HEADS, TENSOR("f32[2, 1, 1, 5]~4"));
    assert_becomes(ATTENTION " Where", attend("Where(mask, MatMul(q, k), -3.4028235e38)"), HEADS,
                   keep_some);
    assert_becomes(ATTENTION " Where Add",
                   attend("Add(Where(mask, f32[]{-inf}, MatMul(q, k)), f32[4, 5]~4)"), HEADS,
                   TENSOR("bool[5]{0, 1, 0, 0, 1}"));
    assert_becomes(ATTENTION " Shape Slice Cast Sqrt Cast Div",
                   attend("MatMul(Div(q, Sqrt(Cast<to=1>(Slice(Shape(q), [-1], [9])))), k)"),
                   HEADS);
    assert_becomes(ATTENTION,
                   "opset 11; input q f32[?, ?, ?, ?], k f32[?, ?, ?, ?], v;"
                   "MatMul(Softmax<axis=3>(MatMul(q, k)), v)",
                   HEADS);
    assert_becomes(ATTENTION, "MatMul(Softmax(Mul(MatMul(q, k), f64[]{0.1})), v)",
                   TENSOR("f64[4, 8]~1"), TENSOR("f64[8, 5]~2"), TENSOR("f64[5, 6]~3"));
}

TEST(fuse_attention, is_right_for_any_shape_and_mask) {
    const char *masked = attend("Add(MatMul(q, k), mask)");
    const char *masks[] = {"f32[]{0}", "f32[4, 1]{0, -inf, 0, 1}", "f32[5]{0, 0, -inf, 0, -inf}",
                           "f32[7, 1, 1, 1, 5]~4", "f32[4, 1]{0, -3.4028235e38, 0, 0}"};
    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        assert_becomes(ATTENTION, masked, HEADS, TENSOR(masks[i]));
        assert_becomes(ATTENTION,
                       "input q, k, v, mask; p = Softmax(Add(MatMul(q, k), mask));"
                       "MatMul(Where(IsNaN(p), 0.0, p), v)",
                       HEADS, TENSOR(masks[i]));
    }
    const char *shapes[][3] = {{"[1, 4, 8]", "[3, 8, 5]", "[3, 5, 6]"},
                               {"[3, 4, 8]", "[1, 8, 5]", "[3, 5, 6]"},
                               {"[8]", "[8, 5]", "[5]"},
                               {"[4, 8]", "[8, 0]", "[0, 6]"},
                               {"[4, 0]", "[0, 5]", "[2, 5, 6]"}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        assert_becomes(ATTENTION, "MatMul(Softmax(MatMul(q, k)), v)",
                       TENSOR(formatted("f32%s~1", shapes[i][0])),
                       TENSOR(formatted("f32%s~2", shapes[i][1])),
                       TENSOR(formatted("f32%s~3", shapes[i][2])));
    }
    static const char regrouped[] =
        "MatMul(Softmax(Reshape(Add(Reshape(MatMul(q, k), %s), f32[2, 1, 1, 1]~4), [6, 4, 5])), v)";
    const char *splits[] = {"[2, 3, 4, 5]", "[2, 3, 5, 4]", "[2, -1, 0, 2]"};
    for (size_t i = 0; i < COUNT_OF(splits); i++) {
        assert_becomes(ATTENTION, formatted(regrouped, splits[i]), TENSOR("f32[6, 4, 8]~1"),
                       TENSOR("f32[6, 8, 5]~2"), TENSOR("f32[6, 5, 2]~3"));
    }
}

TEST(fuse_attention, gets_rid_of_the_scores_that_the_graph_does) {
    const char *scores[] = {"nan", "inf"}, *dtypes[] = {"f32", "f64", "f16", "bf16"};
    for (size_t i = 0; i < 2 * COUNT_OF(dtypes); i++) {
        const char *type = dtypes[i / 2];
        const tl_tensor *q = TENSOR(formatted("%s[2, 1]{1, 2}", type));
        const tl_tensor *k = TENSOR(formatted("%s[1, 3]{0, %s, 0}", type, scores[i % 2]));
        const tl_tensor *v = TENSOR(formatted("%s[3, 1]{1, 2, 4}", type));
        static const char filled[] = "input q, k, v, mask;"
                                     "MatMul(Softmax(Where(mask, MatMul(q, k), %s[]{%s})), v)";
        const char *text = formatted(filled, type, i / 2 == 2 ? "-inf" : "-3e38");
        assert_becomes(ATTENTION " Where", text, q, k, v, TENSOR("bool[3]{1, 0, 1}"));
        assert_becomes(ATTENTION " Where", text, q, k, v,
                       TENSOR("bool[2, 1, 3]{1, 0, 1, 0, 0, 1}"));
        text = formatted("p = Softmax(MatMul(q, k)); MatMul(Where(IsNaN(p), %s[]{0}, p), v)", type);
        assert_becomes(ATTENTION, text, q, k, v);
    }
    assert_becomes(ATTENTION, attend("Add(MatMul(q, k), mask)"), HEADS,
                   TENSOR("f32[4, 1]{0, -inf, nan, 1}"));
    assert_becomes(ATTENTION, attend("Mul(MatMul(q, k), -90.0)"), HEADS);
    assert_becomes(ATTENTION, attend("Mul(MatMul(q, k), 0.0)"), HEADS);
}

/* `repeat` is the axis at which two heads are expanded to six. */
static const char *grouped(int key_repeat, int value_repeat, const char *shape) {
    const char *sizes[] = {"[1, 3, 1, 1, 1]", "[1, 1, 3, 1, 1]"};
    return formatted("input q, k, v, mask; keys = Reshape(Expand(Unsqueeze(k, [%d]), %s), %s);"
                     "values = Reshape(Expand(Unsqueeze(v, [%d]), %s), %s);"
                     "scores = MatMul(q, Mul(Transpose<perm=[0, 1, 3, 2]>(keys), 0.5));"
                     "y = MatMul(Softmax(Add(scores, mask)), values)",
                     key_repeat, sizes[key_repeat - 1], shape, value_repeat,
                     sizes[value_repeat - 1], shape);
}

TEST(fuse_attention, reads_grouped_heads_in_place) {
    const char *nodes = ATTENTION " Unsqueeze Expand Unsqueeze Expand";
    const tl_tensor *q = TENSOR("f32[2, 6, 3, 8]~1"), *k = TENSOR("f32[2, 2, 5, 8]~2");
    const tl_tensor *v = TENSOR("f32[2, 2, 5, 8]~3"), *mask = TENSOR("f32[6, 1, 5]~4");
    const char *shapes[] = {"[2, 6, 5, 8]", "[0, 6, -1, 8]", "[2, 6, -1, 8]"};
    for (int i = 0; i < 12; i++) {
        assert_becomes(nodes, grouped(1 + i % 2, 1 + i / 2 % 2, shapes[i / 4]), q, k, v, mask);
    }
    const char *text = grouped(2, 2, "[2, 6, -1, 8]");
    assert_becomes(nodes, text, q, k, v, TENSOR("f32[3, 1]{0, -inf, 0}"));
    assert_becomes(nodes, text, TENSOR("f32[2, 1, 3, 8]~1"), k, v, mask);
    assert_becomes(nodes, grouped(2, 2, "[2, 6, 10, 4]"), TENSOR("f32[2, 6, 3, 4]~1"), k, v,
                   TENSOR("0.0"));
    assert_run_fails(TL_ERR_SHAPE, "", grouped(2, 2, "[12, 5, 8]"), q, k, v, mask);

    const tl_tensor *cache = TENSOR("f32[2, 2, 20000, 8]~2"), *none = TENSOR("0.0");
    text = formatted("%s; size = Shape<start=1>(keys); output y, size", text);
    assert_becomes(formatted("%s Shape Expand Reshape Shape", nodes), text, q, k, v, mask);
    const tl_model *model = MODEL(text, q, cache, cache, none);
    const uint64_t before = live_counts(runtime).peak_bytes;
    RUN_MODEL(model, q, cache, cache, none);
    cr_assert_lt(live_counts(runtime).peak_bytes - before, (uint64_t)tl_tensor_count(cache));
}

TEST(fuse_attention, declines_near_misses) {
    const char *plain = "MatMul Softmax MatMul";
    assert_becomes(plain, "MatMul(Softmax<axis=2>(MatMul(q, k)), v)", HEADS);
    assert_becomes(plain, "opset 11; MatMul(Softmax(MatMul(q, k)), v)", HEADS);
    assert_becomes(plain, "p = Softmax(MatMul(q, k)); y = MatMul(p, v); output p, y", HEADS);
    assert_becomes("MatMul Mul Softmax MatMul", attend("Mul(MatMul(q, k), f32[5]~4)"), HEADS);
    assert_becomes("MatMul Where Softmax MatMul", attend("Where(mask, MatMul(q, k), -9.0)"), HEADS,
                   TENSOR("bool[5]{0, 1, 0, 0, 1}"));
}

static const char *phase(const char *parts, const char *pi) {
    return formatted("%s; a = Atan(Div(y, x)); Where(Less(x, 0.0), Where(Greater(y, 0.0),"
                     "Add(a, %s), Sub(a, 3.1415927)), a)",
                     parts, pi);
}

TEST(mend_atan2, gives_an_empty_bin_a_phase_with_passes_on_and_off) {
    const char *bins = "s = Transpose<perm=[2, 0, 1]>(DFT(z));"
                       "y = Gather(s, 1); x = Gather(s, 0)";
    const tl_tensor *z = TENSOR("f32[4, 1, 2]{0, 0, 0, 1, -1, -1, nan, 0}");
    assert_gives_close(TENSOR("f32[4, 1]{0, 1.5707963, -2.3561945, nan}"), 1e-6, 0,
                       phase(bins, "3.1415927"), z);
    assert_becomes("DFT Transpose Gather Gather Equal Equal And Where "
                   "Atan Div Where Where Less Greater Add Sub",
                   phase(bins, "3.1415927"), z);
    cr_assert(isnan(element(RUN(phase(bins, "3.0"), z), 0)));
}

TEST(mend_atan2, leaves_any_other_origin_as_written) {
    assert_gives("f32[1]{nan}", phase("input y, x", "3.1415927"), TENSOR("[0.0]"), TENSOR("[0.0]"));
}

#define NORM_4 "f32[4]~4, f32[4]~5, f32[4]~6, f32[4]{1, 2, 0.5, 3}"

TEST(fuse_linear, takes_the_epilogue) {
    const tl_tensor *matrix = TENSOR("f32[3, 8]~1");
    assert_becomes(LINEAR, "Gelu(Add(r, Add(f32[4]~3, MatMul(x, f32[8, 4]~2))))",
                   TENSOR("f32[3, 4]~4"), ROWS);
    assert_becomes(LINEAR, "Relu(Div(Sub(Mul(MatMul(x, f32[8, 4]~2), f32[4]~3), 2.0), 3.0))", ROWS);
    assert_becomes(LINEAR,
                   "LeakyRelu<alpha=0.3>(BatchNormalization(Gemm<transB=1>(x, f32[4, 8]~2,"
                   "f32[1, 4]~3), " NORM_4 "))",
                   matrix);
    assert_becomes(LINEAR, "Clip(Gemm(x, f32[8, 4]~2, f32[3, 1]~3), 0.0, 6.0)", matrix);
    assert_becomes(LINEAR " Reshape", "Tanh(Reshape(Gemm(x, f32[8, 4]~2), [2, 6]))", matrix);
    assert_becomes(LINEAR, "com.microsoft.BiasGelu(MatMul(x, f32[8, 4]~2), f32[4]~3)", ROWS);
    assert_becomes(LINEAR " tenlane.ProjectedAttention",
                   "com.microsoft.Attention<num_heads=2>(x, f32[8, 12]~2, f32[12]~3, i32[2]{3, 2})",
                   ROWS);
    assert_becomes(LINEAR, "Add(MatMul(x, Transpose(f32[200, 8]~2)), f32[200]~3)", ROWS);
    assert_becomes(LINEAR, "Sigmoid(Add(MatMul(x, f16[8, 4]~2), f16[4]~3))", TENSOR("f16[8]~1"));
    assert_becomes(LINEAR, "Sigmoid(Add(MatMul(x, f64[8, 4]~2), f64[4]~3))", TENSOR("f64[0, 8]{}"));
}

TEST(fuse_linear, takes_a_residual_that_enlarges_the_result) {
    assert_becomes(LINEAR, "Relu(Add(MatMul(x, f32[8, 4]~2), r))", TENSOR("f32[1, 8]~1"),
                   TENSOR("f32[5, 3, 4]~4"));
    assert_becomes(LINEAR, "LeakyRelu(Add(MatMul(x, f32[8, 1]~2), f32[7]~3))", ROWS);
    assert_becomes(LINEAR, "Add(MatMul(x, f32[8, 4]~2), f32[1, 1, 1, 4]~3)", ROWS);
    assert_run_fails(TL_ERR_SHAPE, "8 inputs", "MatMul(x, f32[8, 4]~2)", IMAGE);
    assert_run_fails(TL_ERR_SHAPE, "", "Gemm(x, f32[8, 4]~2)", ROWS);
}

TEST(fuse_linear, leaves_what_it_cannot_take) {
    assert_becomes(LINEAR " Relu", "y = MatMul(x, f32[8, 4]~2); z = Relu(y); output y, z", ROWS);
    assert_becomes(LINEAR " Add", "y = MatMul(x, f32[8, 4]~2); Add(y, y)", ROWS);
    assert_becomes(LINEAR " Sub", "Sub(1.0, MatMul(x, f32[8, 4]~2))", ROWS);
    assert_becomes(LINEAR " Div", "Div(MatMul(x, f32[8, 4]~2), [1.0, 0, 1, 1])", ROWS);
    assert_becomes(LINEAR " Clip", "Clip(MatMul(x, f32[8, 4]~2), 0.0, 1.0)", ROWS);
    assert_becomes(LINEAR " BatchNormalization",
                   "BatchNormalization(MatMul(x, f32[9, 4]~2), " NORM_4 ")", SIGNAL);
    assert_becomes("Gemm", "Gemm<alpha=2.0>(x, f32[8, 4]~2)", TENSOR("f32[3, 8]~1"));
    assert_becomes("MatMul", "MatMul(x, f32[2, 8, 4]~2)", ROWS);
}

TEST(merge_projections, merges_two_or_three_plain_layers) {
    static const char text[] =
        "q = Mul(Add(MatMul(x, f32[8, 4]~2), f32[4]~3), 0.5);"
        "k = MatMul(x, Transpose(f32[200, 8]~4)); v = MatMul(x, f32[8, 1]~5); %s";
    assert_becomes(LINEAR " Split", formatted(text, "output q, k, v"), ROWS);
    assert_becomes(LINEAR " Split " LINEAR, formatted(text, "r = Relu(k); output q, r, v"), ROWS);
    assert_becomes(LINEAR " " LINEAR " " LINEAR " " LINEAR,
                   formatted(text, "r = MatMul(x, f32[8, 2]~6); output q, k, v, r"), ROWS);
}

/* What a model holds, over the bytes of `weight`. */
static double copies_held(const char *text, const char *weight) {
    const char *whole = formatted("w = %s; %s", weight, text);
    const tl_tensor *one = TENSOR(weight);
    const uint64_t before = live_counts(runtime).bytes;
    MODEL(whole);
    return (double)(live_counts(runtime).bytes - before) / (4.0 * (double)tl_tensor_count(one));
}

TEST(pack, holds_a_shared_weight_once) {
    const char *layers = "Relu(Add(MatMul(Mul(Tanh(Add(MatMul(x, w), f32[256]~3)), 2.0), w), 1.0))";
    const char *tied = "MatMul(Gather(w, i), Transpose(w))";
    const char *convs = "Conv<pads=[1, 0]>(Relu(Conv(x, w)), w)";
    assert_becomes(LINEAR " Mul " LINEAR, formatted("w = f32[256, 256]~2; %s", layers),
                   RESULT(tl_binary, TL_BINARY_MULTIPLY, TENSOR("f32[256]~1"), TENSOR("0.01")));
    assert_becomes("tenlane.Embedding " LINEAR, formatted("w = f32[300, 8]~2; %s", tied),
                   TENSOR("i32[2, 2]{0, 299, -1, -300}"));
    assert_run_fails(TL_ERR_INDEX, "-301", formatted("w = f32[300, 8]~2; %s", tied),
                     TENSOR("[-301]"));
    assert_becomes(CONV " " CONV, formatted("w = f32[4, 4, 3]~2; %s", convs), SIGNAL);
    assert_becomes(CONV " Conv", "w = f32[4, 4, 3]~2; Conv<dilations=[2]>(Conv(x, w), w)", SIGNAL);
    assert_becomes(CONV " " CONV, "w = f32[4, 4, 3]~2; Conv(Add(Conv(x, w), f32[4, 1]~3), w)",
                   SIGNAL);
    cr_assert_lt(copies_held(layers, "f32[256, 256]~2"), 1.3);
    cr_assert_lt(copies_held(formatted("input i i64; %s", tied), "f32[256, 256]~2"), 1.3);
    cr_assert_lt(copies_held(convs, "f32[128, 128, 2]~2"), 1.3);
}

TEST(tie_weights, holds_a_table_and_its_transpose_once) {
    tl_tensor *table = TENSOR("f32[300, 200]~2"), *weight = TENSOR("f32[200, 300]{0}");
    for (int64_t i = 0; i < tl_tensor_count(table); i++) {
        set_element(weight, i % 200 * 300 + i / 200, element(table, i));
    }
    const char *text = "input i i64; w = $1; y = MatMul(Gather($0, i), w); z = MatMul(Tanh(Slice("
                       "y, [0], [200], [-1])), w); output y, z";
    const char *rest = "Slice Tanh " LINEAR " " LINEAR;
    const char *indices[] = {"[0, 299, -1]", "7", "i64[0]{}"};
    for (size_t i = 0; i < COUNT_OF(indices); i++) {
        const onnx_case *test = ONNX_CASE(text, table, weight);
        const tl_model *model = onnx_model(test, NULL);
        const tl_model *plain =
            onnx_model(test, OPTIONS(tl_model_options, .flags = TL_MODEL_NO_PASSES));
        check_nodes(model, formatted("tenlane.Embedding %s", rest), __LINE__);
        assert_close(RUN_MODEL(model, TENSOR(indices[i]))[1],
                     RUN_MODEL(plain, TENSOR(indices[i]))[1], 1e-3, 1e-3);
    }
    const uint64_t before = live_counts(runtime).bytes;
    MODEL(text, table, weight);
    cr_assert_lt(live_counts(runtime).bytes - before, 1.4 * 4 * 300 * 200);
    set_element(weight, 200 * 300 - 1, 2);
    check_nodes(MODEL(text, table, weight), formatted("Gather %s", rest), __LINE__);
}

TEST(pack_conv, takes_padding_and_the_epilogue) {
    assert_becomes(CONV,
                   "Relu(Add(x, BatchNormalization(Conv<pads=[1, 1, 1, 1]>(x, f32[4, 4, 3, 3]~2,"
                   "f32[4]~3), " NORM_4 ")))",
                   IMAGE);
    assert_becomes(
        CONV,
        "HardSwish(Add(Mul(Conv<group=4, strides=[2, 1]>(Pad(x, [0, 0, 1, 2, 0, 0, 0, 3]),"
        "f32[4, 1, 3, 2]~2), f32[1, 4, 1, 1]~3), f32[4, 1, 1]~4))",
        IMAGE);
    assert_becomes(CONV,
                   "Tanh(Mul(ConvTranspose<group=2, strides=[3], pads=[1, 2], output_padding=[1]>("
                   "x, f32[4, 3, 5]~2, f32[6]~3), f32[6, 1]~4))",
                   SIGNAL);
    for (int length = 1; length < 5; length++) {
        static const char text[] =
            "Conv<auto_pad=\"SAME_%s\", strides=[3, 2]>(x, f32[3, 2, 4, 1]~2)";
        const tl_tensor *x = TENSOR(formatted("f32[1, 2, %d, %d]~1", length, length + 1));
        assert_becomes(CONV, formatted(text, "UPPER"), x);
        assert_becomes(CONV, formatted(text, "LOWER"), x);
    }
    assert_becomes(CONV, "Relu(Add(Conv(x, f32[3, 4, 9]~2), r))", SIGNAL, TENSOR("f32[3, 7]~3"));
    assert_becomes(CONV, "Relu(Add(Conv(x, f16[4, 4, 1]~2), x))", TENSOR("f16[2, 4, 9]~1"));
    assert_becomes(CONV, "Conv(Pad(x, [0, 0, 2, 0, 0, 1]), f32[3, 4, 2]~2, f32[3]~3)",
                   TENSOR("f32[1, 4, 0]{}"));
}

TEST(pack_conv, leaves_what_it_cannot_take) {
    static const char padded[] = "Conv(Pad%s, f32[3, 4, 3]~2)";
    assert_becomes("Pad " CONV, formatted(padded, "<mode=\"edge\">(x, [0, 0, 1, 0, 0, 1])"),
                   SIGNAL);
    assert_becomes("Pad " CONV, formatted(padded, "(x, [0, 0, 1, 0, 0, 1], 2.0)"), SIGNAL);
    assert_becomes("Pad " CONV, formatted(padded, "(x, [1, 0, 1, 0, 0, 1])"), SIGNAL);
    assert_becomes("Pad " CONV, formatted(padded, "(x, [0, 0, -1, 0, 0, 1])"), SIGNAL);
    assert_becomes(CONV " Mul", "Mul(Conv(x, f32[6, 4, 1, 1]~2), f32[6]~3)", IMAGE);
    assert_becomes("Conv", "Conv(x, f32[3, 4, 3]~2, b)", SIGNAL, TENSOR("f32[3]~3"));
    assert_becomes("Conv", "Conv(x, f64[3, 4, 3]~2)", TENSOR("f64[2, 4, 9]~1"));
    assert_run_fails(TL_ERR_SHAPE, "", "Conv(x, f32[3, 2, 1, 1]~2)", SIGNAL);
}

static bool runs_winograd(const tl_model *model, const tl_tensor *x) {
    tl_node_profile_entry entry = {.size = sizeof entry};
    assert_ok(tl_profile_start(ctx));
    RUN_MODEL(model, x);
    cr_assert(tl_profile_get_by_node(ctx, 0, &entry));
    const bool found = strstr(entry.kernel, "Winograd") != NULL;
    assert_ok(tl_profile_stop(ctx));
    return found;
}

TEST(winograd, convolves_long_signals_as_the_direct_method_does) {
    const tl_model_options *plain = OPTIONS(tl_model_options, .flags = TL_MODEL_NO_PASSES);
    uint64_t state = 1;
    for (int taps = 3; taps <= 12; taps++) {
        const int dilation = 1 + (int)pick(&state, 3), outputs = taps % 3 == 0 ? 133 : 24 + taps;
        const int length = (24 + taps) * dilation + (int)pick(&state, taps % 2 ? 250 : 9);
        const char *text = formatted(
            "%s(Add(Mul(Conv<dilations=[%d], pads=[%d, %d]>(x, f32[%d, 27, %d]~2, f32[%d]~3),"
            "f32[%d, 1]~4), r))",
            taps % 2 ? "Relu" : "LeakyRelu", dilation, taps - 1, (taps - 1) * (dilation - 1),
            outputs, taps, outputs, outputs);
        const tl_tensor *x = TENSOR(formatted("f32[2, 27, %d]~1", length));
        const tl_tensor *r = TENSOR(formatted("f32[%d, 1, %d]~5", 1 + taps % 2, length));
        const tl_tensor *wanted = RUN_MODEL(onnx_model(ONNX_CASE(text, x, r), plain), x, r)[0];
        assert_gives_everywhere(wanted, 1e-5, 5e-5, text, x, r);
    }
    const onnx_case *test = ONNX_CASE("Conv(x, f32[32, 32, 7]~2)");
    const tl_tensor *x = TENSOR("f32[1, 32, 100]~1");
    cr_assert(runs_winograd(onnx_model(test, NULL), x));
    cr_assert(!runs_winograd(onnx_model(test, NULL), TENSOR("f32[1, 32, 20]~1")));
    cr_assert(
        !runs_winograd(onnx_model(test, OPTIONS(tl_model_options, .skip_passes = "winograd")), x));
}

TEST(winograd, takes_halves_and_no_signals_and_wide_padding) {
    assert_becomes(CONV, "Tanh(Conv(x, f16[24, 24, 3]~2, f16[24]~3))", TENSOR("f16[1, 24, 40]~1"));
    assert_becomes(CONV, "Conv(x, f32[24, 24, 3]~2)", TENSOR("f32[0, 24, 40]{}"));
    assert_becomes(CONV, "Conv(Pad(x, [0, 0, 30, 0, 0, 2]), f32[24, 24, 3]~2)",
                   TENSOR("f32[1, 24, 5]~1"));
    assert_becomes(CONV, "Conv<dilations=[2], pads=[30, 30]>(x, f32[24, 24, 16]~2)",
                   TENSOR("f32[1, 24, 18]~1"));
}

TEST(winograd, keeps_an_outlier_from_the_outputs_beside_it) {
    const double outliers[] = {1e9, 3e38, INFINITY, NAN};
    for (size_t i = 0; i < 3 * COUNT_OF(outliers); i++) {
        const int taps = 3 + 2 * (int)(i % 3);
        const char *text =
            formatted("Add(Conv<dilations=[2], pads=[%d, %d]>(x, f32[32, 32, %d]~2), r)", taps - 1,
                      taps - 1, taps);
        tl_tensor *x = TENSOR("f32[2, 32, 99]~1"), *r = TENSOR("f32[2, 32, 99]~3");
        for (int64_t place = 0; place < 99; place += 49) {
            set_element(x, 40 * 99 + place, outliers[i / 3]);
        }
        const onnx_case *test = ONNX_CASE(text, x, r);
        const tl_model *direct =
            onnx_model(test, OPTIONS(tl_model_options, .skip_passes = "winograd"));
        assert_close(RUN(text, x, r), RUN_MODEL(direct, x, r)[0], 1e-3, 5e-5);
    }
}

TEST(pack_rnn, packs_the_usual_cells) {
    assert_becomes("tenlane.LSTM",
                   "y, h, c = LSTM<hidden_size=2, direction=\"bidirectional\">(x, f32[2, 8, 8]~2,"
                   "f32[2, 8, 2]~3, f32[2, 16]~4, i32[3]{2, 1, 2}, f32[2, 3, 2]~5, f32[2, 3, 2]~6)",
                   ROWS);
    static const char gru[] = "y, h = GRU<hidden_size=2, linear_before_reset=%d>(x, f32[1, 6, 8]~2,"
                              "f32[1, 6, 2]~3, f32[1, 12]~4)";
    assert_becomes("tenlane.GRU", formatted(gru, 1), ROWS);
    assert_becomes("GRU", formatted(gru, 0), ROWS);
    assert_becomes("LSTM",
                   "LSTM<hidden_size=2>(x, f32[1, 8, 8]~2, f32[1, 8, 2]~3, , , , , f32[1, 6]~4)",
                   ROWS);
}

TEST(passes, work_inside_subgraphs) {
    assert_becomes("Loop " LINEAR,
                   "w = f32[8, 8]~2; Loop<body={input i i64[], c bool[], v; m = MatMul(v, w);"
                   "s = Mul(m, Sigmoid(m)); output c, s}>(3, , x)",
                   ROWS);
    assert_becomes(LINEAR " If Relu Neg",
                   "y = MatMul(x, f32[8, 4]~2); If<then_branch={Relu(y)}, else_branch={Neg(x)}>(c)",
                   ROWS, TENSOR("bool[]{1}"));
}
