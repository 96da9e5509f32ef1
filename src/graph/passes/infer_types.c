/* Working out the dtypes and ranks that hold in every run, which other passes rely on. Sizes are
 * not inferred, and what no rule here covers stays unknown. */
#include "graph/passes/match.h"

#define ARITHMETIC "Add Sub Mul Div Mod Min Max Sum Mean PRelu"
#define PREDICATES "Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not IsNaN IsInf"
#define REDUCTIONS "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2"

/* The result has the dtype and the rank of the first input. */
#define LIKE_FIRST                                                                               \
    "Relu LeakyRelu Sigmoid Tanh Erf Gelu Swish HardSigmoid HardSwish Softplus Elu Clip Sqrt "   \
    "Atan Reciprocal Exp Log Sin Cos Neg Abs Floor Ceil Round Softmax LogSoftmax Dropout Slice " \
    "Split "                                                                                     \
    "Concat Pad Tile Transpose CumSum Trilu Resize ScatterND ScatterElements GatherElements "    \
    "Conv ConvTranspose MaxPool AveragePool GlobalAveragePool GlobalMaxPool LayerNormalization " \
    "BatchNormalization InstanceNormalization GroupNormalization"

static tl_dtype dtype_of(const tl_graph_value *value) {
    return value != NULL ? value->dtype : 0;
}

static int64_t rank_of(const tl_graph_value *value) {
    return value != NULL ? value->rank : -1;
}

static tl_dtype infer_dtype(const tl_graph_node *node) {
    const tl_dtype first = dtype_of(tl_node_input(node, 0));
    const tl_dtype second = dtype_of(tl_node_input(node, 1));
    if (tl_node_is_any(node, ARITHMETIC " MatMul Gemm Concat Conv ConvTranspose")) {
        return first != 0 ? first : second;
    }
    if (tl_node_is_any(node, LIKE_FIRST " " REDUCTIONS " Pow Reshape Flatten Squeeze Unsqueeze "
                                        "Expand Gather GatherND Range STFT RNN LSTM GRU")) {
        return first;
    }
    if (tl_node_is(node, "ConstantOfShape")) {
        const tl_attribute *value = tl_node_attr(node, "value");
        return value != NULL ? value->tensor->dtype : TL_F32;
    }
    return tl_node_is(node, "Cast")                 ? tl_dtype_of_onnx(tl_node_int(node, "to", 0))
           : tl_node_is_any(node, "Where CastLike") ? second
           : tl_node_is_any(node, PREDICATES)       ? TL_BOOL
           : tl_node_is_any(node, "Shape Size NonZero ArgMax ArgMin") ? TL_I64
                                                                      : 0;
}

static int64_t broadcast_rank(int64_t a, int64_t b) {
    return a < 0 || b < 0 ? -1 : a > b ? a : b;
}

/* Of an operator that adds or drops its `axes`. */
static int64_t rank_after_axes(const tl_graph_node *node, int64_t rank) {
    tl_ints axes;
    if (tl_node_is_any(node, REDUCTIONS) && tl_node_int(node, "keepdims", 1) != 0) {
        return rank;
    }
    if (rank < 0 || !tl_node_list(node, "axes", 1, &axes)) {
        return -1;
    }
    if (tl_node_is(node, "Unsqueeze")) {
        return rank + (int64_t)axes.count;
    }
    const bool drops_all = tl_node_is(node, "Squeeze") && axes.items == NULL && rank == 1 &&
                           tl_length_of(tl_node_input(node, 0)) == 1;
    return axes.count == 1 || drops_all ? rank - 1 : -1;
}

static int64_t infer_rank(const tl_graph_node *node) {
    const tl_graph_value *x = tl_node_input(node, 0), *y = tl_node_input(node, 1);
    int64_t rank = rank_of(x);
    if (tl_node_is(node, "Transpose") && tl_node_ints(node, "perm").count != 0) {
        return (int64_t)tl_node_ints(node, "perm").count;
    }
    if (tl_node_is_any(node, "Conv ConvTranspose Concat GatherElements")) {
        return rank >= 0 ? rank : rank_of(y);
    }
    if (tl_node_is_any(node, LIKE_FIRST " Cast CastLike DynamicQuantizeLinear QuantizeLinear "
                                        "DequantizeLinear")) {
        return rank;
    }
    if (tl_node_is_any(node, ARITHMETIC " " PREDICATES " Pow Where")) {
        for (size_t i = 1; i < node->input_count; i++) {
            rank = broadcast_rank(rank, rank_of(tl_node_input(node, i)));
        }
        return rank;
    }
    if (tl_node_is_any(node, REDUCTIONS " Squeeze Unsqueeze")) {
        return rank_after_axes(node, rank);
    }
    if (tl_node_is_any(node, "MatMul MatMulInteger")) {
        return rank >= 2 && rank_of(y) >= 2 ? broadcast_rank(rank, rank_of(y)) : -1;
    }
    if (tl_node_is(node, "Gather")) {
        return rank >= 1 && rank_of(y) >= 0 ? rank - 1 + rank_of(y) : -1;
    }
    return tl_node_is(node, "Reshape")                    ? tl_length_of(y)
           : tl_node_is(node, "ConstantOfShape")          ? tl_length_of(x)
           : tl_node_is(node, "Expand")                   ? broadcast_rank(rank, tl_length_of(y))
           : tl_node_is_any(node, "Gemm Flatten NonZero") ? 2
           : tl_node_is_any(node, "Shape Range")          ? 1
           : tl_node_is(node, "Size")                     ? 0
                                                          : -1;
}

tl_status tl_infer_types(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)ctx, (void)sweep;
    const tl_dtype dtype = infer_dtype(node);
    const int64_t rank = infer_rank(node);
    for (size_t i = 0; i < node->output_count && (i == 0 || tl_node_is(node, "Split")); i++) {
        node->outputs[i]->dtype = dtype;
        node->outputs[i]->rank = rank <= TL_MAX_RANK ? (int32_t)rank : -1;
    }
    return TL_OK;
}
