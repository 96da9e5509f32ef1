/* Computing at load what depends on constants alone, and choosing the branch of an If whose
 * condition is one. A node is folded only if a bound on its result, known beforehand, is small
 * beside its inputs. Any other stays, and so does one that fails, to fail when it is run. */
#include "graph/passes/match.h"

#include <math.h>

/* A result may have a fixed size and a multiple of that of its inputs, as 8-bit weights grow. */
enum { ANY_RESULT_BYTES = 4 << 20, GROWTH = 4 };

/* Their results have no more elements than their inputs together. */
#define SHRINKING                                                                                  \
    "Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Concat Size "  \
    "Neg Abs Sign Sqrt Reciprocal Exp Log Sin Cos Tanh Erf Sigmoid Softplus Relu Clip Floor Ceil " \
    "Round Not IsNaN IsInf Softmax CumSum Trilu ScatterND ScatterElements GatherElements "         \
    "ReduceSum ReduceMean ReduceProd ReduceMin ReduceMax ReduceL2 LayerNormalization"
#define BROADCASTING                                                                       \
    "Add Sub Mul Div Mod Pow Min Max Where Equal Less LessOrEqual Greater GreaterOrEqual " \
    "And Or Xor"

static double count_of(const tl_graph_node *node, size_t index) {
    const tl_tensor *x = tl_node_constant(node, index);
    return x != NULL ? (double)tl_count(x) : 0;
}

static double broadcast_count(const tl_graph_node *node) {
    double count = 1;
    for (size_t back = 1; back <= TL_MAX_RANK; back++) {
        int64_t size = 1;
        for (size_t i = 0; i < node->input_count; i++) {
            const tl_tensor *x = tl_node_constant(node, i);
            if (x != NULL && back <= x->rank && x->shape[x->rank - back] > size) {
                size = x->shape[x->rank - back];
            }
        }
        count *= (double)size;
    }
    return count;
}

static double product_of_list(const tl_graph_node *node, size_t index) {
    tl_ints sizes;
    double product = tl_node_list(node, "", index, &sizes) ? 1 : INFINITY;
    for (size_t i = 0; i < sizes.count; i++) {
        product *= fabs((double)sizes.items[i]);
    }
    return product;
}

/* At least the number of elements that the node gives, and infinity or NaN if that is unknown. */
static double most_elements(const tl_graph_node *node) {
    const tl_tensor *x = tl_node_constant(node, 0);
    double start, limit, step;
    if (tl_node_is_any(node, SHRINKING)) {
        double total = 1;
        for (size_t i = 0; i < node->input_count; i++) {
            total += count_of(node, i);
        }
        return total;
    }
    if (tl_node_is(node, "Gather")) {
        const int64_t given = tl_node_int(node, "axis", 0);
        const size_t axis = (size_t)given + (given < 0 ? x->rank : 0);
        return axis < x->rank ? count_of(node, 0) / (double)x->shape[axis] * count_of(node, 1)
                              : INFINITY;
    }
    if (tl_node_is(node, "Range") && tl_is_number(tl_node_input(node, 0), &start) &&
        tl_is_number(tl_node_input(node, 1), &limit) &&
        tl_is_number(tl_node_input(node, 2), &step)) {
        return fabs((limit - start) / step) + 1;
    }
    return tl_node_is_any(node, BROADCASTING)     ? broadcast_count(node)
           : tl_node_is(node, "Shape")            ? TL_MAX_RANK
           : tl_node_is(node, "DequantizeLinear") ? count_of(node, 0)
           : tl_node_is(node, "NonZero")          ? count_of(node, 0) * TL_MAX_RANK
           : tl_node_is(node, "ConstantOfShape")  ? product_of_list(node, 0)
           : tl_node_is_any(node, "Expand Tile")  ? count_of(node, 0) * product_of_list(node, 1)
           : tl_node_is_any(node, "MatMul Gemm")
               ? fmax(count_of(node, 0), 1) * fmax(count_of(node, 1), 1) + count_of(node, 2)
               : INFINITY;
}

static bool is_affordable(const tl_graph_node *node, const tl_sweep *sweep) {
    double given = 0;
    size_t widest = sizeof(float);
    for (size_t i = 0; i < node->input_count; i++) {
        const tl_tensor *x = tl_node_constant(node, i);
        given += x != NULL ? (double)tl_bytes(x) : 0;
        widest = tl_max_size(widest, x != NULL ? tl_element_size(x->dtype) : 0);
    }
    const tl_dtype known = node->outputs[0]->dtype;
    const double bytes = most_elements(node) * (double)(known ? tl_element_size(known) : widest);
    return bytes <= ANY_RESULT_BYTES + GROWTH * given && bytes <= (double)sweep->fold_budget;
}

/* A packed layer reads a transposed weight in place, and may share it with an embedding. */
static bool transposes_weight(const tl_graph_node *node) {
    const tl_graph_use *use = node->outputs[0]->uses;
    return tl_node_is(node, "Transpose") && tl_node_constant(node, 0)->rank == 2 && use != NULL &&
           tl_node_is_any(use->node, "MatMul Gemm") && use == &use->node->inputs[1] &&
           count_of(node, 0) > TL_EAGER_ELEMENTS;
}

static tl_status replace_outputs(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep,
                                 tl_tensor *const *results) {
    for (size_t i = 0; i < node->output_count; i++) {
        tl_graph_value *constant;
        if (results[i] != NULL) {
            sweep->fold_budget -= tl_min_size(sweep->fold_budget, tl_bytes(results[i]));
            TL_TRY(tl_graph_constant(ctx, sweep->module, results[i], &constant));
            tl_graph_replace(node->outputs[i], constant);
        }
    }
    return TL_OK;
}

/* The same as tl_fold_constants, once nothing else has a use for DequantizeLinear. */
tl_status tl_fold_weights(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    if (node->output_count == 0 || !tl_graph_can_evaluate(node) || !is_affordable(node, sweep) ||
        transposes_weight(node)) {
        return TL_OK;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        const tl_tensor *unused;
        tl_graph_value *input = tl_node_input(node, i);
        TL_TRY(input != NULL ? tl_graph_read(ctx, input, &unused) : TL_OK);
    }
    const size_t count = node->output_count;
    tl_tensor **results = tl_arena_allocate(ctx, &sweep->module->arena, count, sizeof *results);
    TL_TRY(tl_allocated(results));
    tl_status status = tl_graph_evaluate(ctx, node, results);
    if (status != TL_OK) {
        return status == TL_ERR_MEMORY ? status : TL_OK;
    }
    status = replace_outputs(ctx, node, sweep, results);
    for (size_t i = 0; i < count; i++) {
        tl_tensor_destroy(results[i]);
    }
    return status;
}

tl_status tl_fold_constants(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    double condition;
    if (tl_node_is(node, "If") && tl_is_number(tl_node_input(node, 0), &condition)) {
        tl_graph_inline(node,
                        tl_node_attr(node, condition != 0 ? "then_branch" : "else_branch")->graph);
        return TL_OK;
    }
    return tl_node_is(node, "DequantizeLinear") ? TL_OK : tl_fold_weights(ctx, node, sweep);
}
