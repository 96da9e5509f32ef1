/* Seeded graphs, made of the patterns that passes look for and of near misses, must give the same
 * values with no passes, with all of them, and with each left out. */
#include "graph/passes/driver.h"
#include "support/onnx.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { GRAPHS = 200, MAX_VALUES = 400 };

/* Every value is `[batch or 1, length or 1, 6]`, so any may take the place of any other. */
typedef struct writer {
    uint64_t state;
    char text[32768];
    size_t length;
    int names, pool[MAX_VALUES], pool_count;
    int depth;
} writer;

static bool chance(writer *to, uint64_t percent) {
    return pick(&to->state, 100) < percent;
}

#define ONE_OF(to, ...) \
    ((const char *[]){__VA_ARGS__})[pick(&(to)->state, COUNT_OF(((const char *[]){__VA_ARGS__})))]

/* Mostly the first. */
#define USUALLY(to, usual, ...) (chance(to, 85) ? (usual) : ONE_OF(to, __VA_ARGS__))

static void write_text(writer *to, const char *text) {
    to->length += (size_t)snprintf(to->text + to->length, sizeof to->text - to->length, "%s", text);
    cr_assert_lt(to->length, sizeof to->text);
}

/* Names an expression, and offers it to later patterns as an operand, which gives it more readers.
 */
static const char *define(writer *to, const char *expression) {
    write_text(to, formatted("v%d = %s; ", to->names, expression));
    to->pool[to->pool_count++] = to->names;
    return formatted("v%d", to->names++);
}

/* Names an expression of another shape. */
static const char *name_only(writer *to, const char *expression) {
    write_text(to, formatted("t%d = %s; ", to->names, expression));
    return formatted("t%d", to->names++);
}

static const char *any_value(writer *to) {
    const uint64_t index = pick(&to->state, (uint64_t)to->pool_count + 2);
    return index < 2 ? (index == 0 ? "x" : "y") : formatted("v%d", to->pool[index - 2]);
}

static const char *weight(writer *to, const char *shape) {
    return formatted("f32[%s]~%d", shape, (int)pick(&to->state, 1000));
}

static const char *both(writer *to, const char *type, const char *a, const char *b) {
    const bool swaps = chance(to, strcmp(type, "Add") == 0 || strcmp(type, "Mul") == 0 ? 50 : 0);
    return formatted("%s(%s, %s)", type, swaps ? b : a, swaps ? a : b);
}

static const char *activation(writer *to, const char *x) {
    const char *gate;
    switch (pick(&to->state, 6)) {
    case 0:
        gate = define(to, formatted("Erf(Div(%s, %s))", x, USUALLY(to, "1.4142135", "2.0")));
        gate = define(to, both(to, "Add", gate, USUALLY(to, "1.0", "2.0", "[1.0]")));
        return both(to, "Mul", define(to, both(to, "Mul", x, gate)), USUALLY(to, "0.5", "0.25"));
    case 1:
        gate = formatted("Add(%s, Mul(Pow(%s, 3.0), %s))", x, x, USUALLY(to, "0.044715", "0.4"));
        gate = define(to, formatted("Add(Tanh(Mul(%s, 0.79788456)), 1.0)", gate));
        return both(to, "Mul", formatted("Mul(%s, 0.5)", x), gate);
    case 2:
        gate = ONE_OF(to, "Sigmoid", "HardSigmoid", "HardSigmoid<alpha=0.16666667>");
        gate = define(to, formatted("%s(%s)", gate, chance(to, 85) ? x : any_value(to)));
        return both(to, "Mul", x, gate);
    case 3:
        return formatted("Clip(%s, %s)", x, ONE_OF(to, "0.0, 6.0", "0.0, 0.5", "-1.0, 6.0"));
    default:
        return formatted("%s(%s)", ONE_OF(to, "Relu", "LeakyRelu<alpha=0.3>", "Tanh", "Elu"), x);
    }
}

static const char *linear(writer *to, const char *x) {
    const char *matrix = chance(to, 70) ? weight(to, "6, 6") : ONE_OF(to, "w", "Transpose(w)");
    x = formatted("MatMul(%s, %s)", x, matrix);
    for (uint64_t steps = pick(&to->state, 3); steps > 0; steps--) {
        const char *type = ONE_OF(to, "Add", "Add", "Mul", "Sub");
        x = both(to, type, define(to, x), weight(to, ONE_OF(to, "6", "6", "", "1, 1, 6")));
    }
    return chance(to, 30) ? both(to, "Add", define(to, x), any_value(to)) : x;
}

static const char *norm(writer *to, const char *x) {
    const char *axes = USUALLY(to, "[-1]", "[1]", "[1, 2]");
    if (chance(to, 60)) {
        x = define(to, formatted("Sub(%s, ReduceMean(%s, %s))", x, x, USUALLY(to, axes, "[0]")));
    }
    const char *square = formatted(chance(to, 50) ? "Mul(%s, %s)" : "Pow(%s, 2.0)%.0s", x, x);
    const char *root = formatted("Sqrt(Add(ReduceMean(%s, %s), 0.1))", square, axes);
    x = chance(to, 50) ? formatted("Div(%s, %s)", x, root)
                       : both(to, "Mul", x, formatted("Reciprocal(%s)", root));
    x = chance(to, 70) ? both(to, "Mul", define(to, x), weight(to, USUALLY(to, "6", ""))) : x;
    return chance(to, 50) ? both(to, "Add", define(to, x), weight(to, "6")) : x;
}

static const char *attention(writer *to, const char *x) {
    const char *heads[3];
    for (size_t i = 0; i < 3; i++) {
        const char *projected = i == 0 && chance(to, 20) ? any_value(to) : x;
        if (chance(to, 80)) {
            projected = define(to, formatted("MatMul(%s, %s)", projected, weight(to, "6, 6")));
        }
        heads[i] = formatted("Transpose<perm=[0, 2, %s]>(Reshape(%s, [0, 0, 2, 3]))",
                             i == 1 ? "3, 1" : "1, 3", projected);
        heads[i] = i < 2 && chance(to, 40) ? both(to, "Mul", heads[i], "0.6") : heads[i];
    }
    const char *scores = formatted("Div(MatMul(%s, %s), 3.0)", heads[0], heads[1]);
    if (chance(to, 60)) {
        const char *mask = formatted("Unsqueeze(ReduceMax<keepdims=0>(%s, [2]), [1, 2])", x);
        scores = chance(to, 50) ? both(to, "Add", scores, mask)
                                : formatted("Where(Less(Shape<start=1, end=2>(%s), 3), %s, %s)", x,
                                            ONE_OF(to, "-3.0e38", "-1.0"), scores);
    }
    scores = formatted("Softmax<axis=%s>(%s)", USUALLY(to, "-1", "3", "2", "1"), scores);
    scores = name_only(to, formatted("MatMul(%s, %s)", scores, heads[2]));
    return formatted("Reshape(Transpose<perm=[0, 2, 1, 3]>(%s), [0, 0, 6])", scores);
}

static const char *convolution(writer *to, const char *x) {
    const char *swap = "Transpose<perm=[0, 2, 1]>";
    const bool pads_apart = chance(to, 40), is_depthwise = chance(to, 30);
    x = formatted("%s(%s)", swap, x);
    if (pads_apart) {
        x = formatted("Pad(%s, [0, 0, 2, 0, 0, 0], %s)", x, USUALLY(to, "0.0", "0.5"));
    }
    const char *filters = is_depthwise     ? weight(to, "6, 1, 3")
                          : chance(to, 70) ? weight(to, "6, 6, 3")
                                           : "filters";
    const char *type = pads_apart || chance(to, 70) ? "Conv" : "ConvTranspose";
    x = formatted("%s<group=%d, pads=[%s]>(%s, %s%s)", type, is_depthwise ? 6 : 1,
                  pads_apart ? "0, 0" : "1, 1", x, filters, ONE_OF(to, "", ", bias"));
    if (chance(to, 40)) {
        x = formatted("BatchNormalization(%s, %s, bias, bias, Exp(bias))", x, weight(to, "6"));
    }
    if (chance(to, 40)) {
        const char *arithmetic = ONE_OF(to, "Add", "Mul");
        x = both(to, arithmetic, x, weight(to, "6, 1"));
    }
    x = chance(to, 40) ? both(to, "Add", x, formatted("%s(%s)", swap, any_value(to))) : x;
    return formatted("%s(%s(%s))", swap, ONE_OF(to, "Relu", "Identity", "Sigmoid"), x);
}

static const char *filler(writer *to, const char *x) {
    switch (pick(&to->state, 4)) {
    case 0:
        return both(to, "Mul", x, ONE_OF(to, "1.0", "Sub(3.0, 2.0)", "Cos(bias)"));
    case 1:
        return formatted("Add(Sin(%s), Sin(%s))", x, chance(to, 70) ? x : any_value(to));
    case 2:
        return formatted("Add(%s, DequantizeLinear(i8[6]~1, 0.01))", x);
    default:
        return formatted("Squeeze(LSTM<hidden_size=6>(%s, f32[1, 24, 6]~1, f32[1, 24, 6]~2), [1])",
                         x);
    }
}

static const char *pattern(writer *to, const char *x);

static const char *branch(writer *to, const char *x) {
    const char *result = formatted("v%d", to->names);
    const int own = to->names++, outer = to->pool_count;
    write_text(to, formatted("%s = If<", result));
    to->depth++;
    for (int side = 0; side < 2; side++) {
        write_text(to, side == 0 ? "then_branch={" : "}, else_branch={");
        write_text(to, formatted("output %s", define(to, formatted("Neg(%s)", pattern(to, x)))));
        to->pool_count = outer;
    }
    to->depth--;
    write_text(to, formatted("}>(%s); ", ONE_OF(to, "c", "c", "Less(1, 2)", "Less(2, 1)")));
    to->pool[to->pool_count++] = own;
    return result;
}

static const char *pattern(writer *to, const char *x) {
    const char *(*const kinds[])(writer *, const char *) = {linear,      linear, norm,  attention,
                                                            convolution, filler, branch};
    x = kinds[pick(&to->state, COUNT_OF(kinds) - (to->depth == 2))](to, x);
    x = define(to, x[0] == 'v' ? formatted("Identity(%s)", x) : x);
    x = chance(to, 50) ? define(to, activation(to, x)) : x;
    /* Values stay near 1, so that rounding errors do not grow. */
    return define(to, formatted("Sin(%s)", x));
}

static const char *write_graph(writer *to) {
    write_text(to, formatted("input x f32%s, y f32[?, ?, 6], c bool[]; w = f32[6, 6]~1;"
                             "filters = f32[6, 6, 3]~2; bias = f32[6]~3; ",
                             USUALLY(to, "[?, ?, 6]", "")));
    const char *x = "x";
    for (uint64_t steps = 1 + pick(&to->state, 4); steps > 0; steps--) {
        x = pattern(to, chance(to, 80) ? x : any_value(to));
    }
    write_text(to, formatted("also = Abs(%s); output %s, also", any_value(to), x));
    return to->text;
}

static uint64_t digest_of_nodes(const tl_model *model) {
    uint64_t digest = 0;
    const tl_model_operator *op;
    for (size_t i = 0; (op = tl_model_operator_at(model, i)) != NULL; i++) {
        digest = digest * 31 + op->optimized;
    }
    return digest;
}

static void check_same(const tl_tensor *got, const tl_tensor *wanted, const char *text,
                       const char *skipped) {
    const size_t bytes = tl_tensor_rank(wanted) * sizeof(int64_t);
    bool same = tl_tensor_rank(got) == tl_tensor_rank(wanted) &&
                memcmp(tl_tensor_shape(got), tl_tensor_shape(wanted), bytes) == 0;
    for (int64_t i = 0; same && i < tl_tensor_count(wanted); i++) {
        same = fabs(element(got, i) - element(wanted, i)) <= 2e-4 * (1 + fabs(element(wanted, i)));
    }
    cr_assert(same, "differs without \"%s\": %s", skipped, text);
}

TEST(random_graphs, give_the_same_values_with_each_pass_on_and_off) {
    size_t effects[64] = {0};
    for (uint64_t seed = 1; seed <= GRAPHS; seed++) {
        writer to = {.state = seed};
        const onnx_case *graph = ONNX_CASE(write_graph(&to));
        const int64_t batch = 1 + (int64_t)pick(&to.state, 2),
                      length = 1 + (int64_t)pick(&to.state, 5);
        const tl_tensor *inputs[] = {
            random_tensor(TL_F32, SHAPE(batch, 1 + (length - 1) * (seed % 4 != 0), 6), seed),
            random_tensor(TL_F32, SHAPE(seed % 2 ? 2 : 1, length, 6), ~seed),
            TENSOR(seed % 3 ? "bool[]{1}" : "bool[]{0}"), NULL};
        const tl_model *model =
            onnx_model(graph, OPTIONS(tl_model_options, .flags = TL_MODEL_NO_PASSES));
        tl_tensor **wanted = model_outputs(model, inputs, __FILE__, __LINE__);
        uint64_t digest = 0;
        for (size_t i = 0; i == 0 || tl_pass_name(i - 1) != NULL; i++) {
            const char *skipped = i == 0 ? "" : tl_pass_name(i - 1);
            model = onnx_model(graph, OPTIONS(tl_model_options, .skip_passes = skipped));
            tl_tensor **got = model_outputs(model, inputs, __FILE__, __LINE__);
            check_same(got[0], wanted[0], to.text, skipped);
            check_same(got[1], wanted[1], to.text, skipped);
            digest = i == 0 ? digest_of_nodes(model) : digest;
            effects[i] += digest != digest_of_nodes(model);
        }
        drop_kept();
    }
    /* The graphs exercise each float pass that changes the operators. */
    const char *changing = "infer_types simplify fold_constants merge_duplicates fuse_activations "
                           "fuse_norms fuse_attention fold_weights fuse_linear merge_projections "
                           "pack_conv pack_rnn";
    for (size_t i = 0; tl_pass_name(i) != NULL; i++) {
        cr_assert(effects[i + 1] >= 5 || strstr(changing, tl_pass_name(i)) == NULL,
                  "%s changed %zu graphs", tl_pass_name(i), effects[i + 1]);
    }
}
