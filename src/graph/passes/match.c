/* Recognising operators, constants and small idioms. */
#include "graph/passes/match.h"

#include "tensor/check.h"
#include "tensor/copy.h"

#include <float.h>
#include <math.h>

bool tl_node_is_any(const tl_graph_node *node, const char *types) {
    if (node == NULL || node->op == NULL || node->op->domain != TL_DOMAIN_ONNX) {
        return false;
    }
    const char *name = node->op->name;
    const size_t length = strlen(name);
    for (const char *at = strstr(types, name); at != NULL; at = strstr(at + length, name)) {
        if ((at == types || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) {
            return true;
        }
    }
    return false;
}

tl_graph_value *tl_other_operand(const tl_graph_node *node, const tl_graph_value *value) {
    tl_graph_value *a = tl_operand_of(node, 0), *b = tl_operand_of(node, 1);
    return a == b ? NULL : a == value ? b : b == value ? a : NULL;
}

tl_graph_node *tl_made_by(const tl_graph_value *value, const char *types) {
    return value != NULL && value->output == 0 && tl_node_is_any(value->producer, types)
               ? value->producer
               : NULL;
}

tl_graph_node *tl_made_once_by(const tl_graph_value *value, const char *types) {
    return value != NULL && tl_sole_reader(value) != NULL ? tl_made_by(value, types) : NULL;
}

tl_graph_node *tl_read_once_by(const tl_graph_value *value, const char *types) {
    tl_graph_node *reader = value != NULL ? tl_sole_reader(value) : NULL;
    return tl_node_is_any(reader, types) ? reader : NULL;
}

bool tl_is_number(const tl_graph_value *value, double *number) {
    const tl_tensor *x = value != NULL ? value->constant : NULL;
    if (x == NULL || tl_count(x) != 1 || x->data == NULL) {
        return false;
    }
    tl_copy_run(TL_ISA_PORTABLE, 1, x->data, x->dtype, 0, number, TL_F64, sizeof *number);
    return true;
}

bool tl_is_scalar_for(const tl_graph_value *value, const tl_graph_value *x, double *number) {
    return x != NULL && tl_is_number(value, number) &&
           (value->constant->rank == 0 || (int32_t)value->constant->rank <= x->rank);
}

bool tl_equals(const tl_graph_value *value, double number) {
    double found;
    return tl_is_number(value, &found) && found == number;
}

bool tl_is_about(double number, double wanted, tl_dtype dtype) {
    const double epsilon = dtype == TL_F64    ? DBL_EPSILON
                           : dtype == TL_F16  ? 0x1p-10
                           : dtype == TL_BF16 ? 0x1p-7
                                              : FLT_EPSILON;
    return fabs(number - wanted) <= 2 * epsilon * fabs(wanted);
}

bool tl_node_list(const tl_graph_node *node, const char *name, size_t index, tl_ints *list) {
    *list = tl_node_ints(node, name);
    if (tl_node_attr(node, name) != NULL || tl_node_input(node, index) == NULL) {
        return true;
    }
    const tl_tensor *x = tl_node_constant(node, index);
    if (x == NULL || x->dtype != TL_I64 || x->rank != 1 || x->shape[0] > 2 * TL_MAX_RANK ||
        x->data == NULL) {
        return false;
    }
    *list = (tl_ints){(const int64_t *)x->data, (size_t)x->shape[0]};
    return true;
}

bool tl_is_plain_slice(const tl_graph_node *node, tl_slice_bounds *bounds) {
    tl_ints starts, ends, axes, steps;
    if (!tl_node_is(node, "Slice") || !tl_node_list(node, "starts", 1, &starts) ||
        !tl_node_list(node, "ends", 2, &ends) || !tl_node_list(node, "axes", 3, &axes) ||
        !tl_node_list(node, "steps", 4, &steps) || starts.count != 1 || ends.count != 1 ||
        axes.count > 1 || steps.count > 1 || (steps.count == 1 && steps.items[0] != 1)) {
        return false;
    }
    *bounds = (tl_slice_bounds){axes.count == 1 ? axes.items[0] : 0, *starts.items, *ends.items};
    return true;
}

static int64_t clamped_index(int64_t index, int64_t length) {
    return index < -length ? 0 : index < 0 ? index + length : tl_min_int(index, length);
}

static int64_t sliced_length(int64_t length, int64_t start, int64_t end) {
    const int64_t count = clamped_index(end, length) - clamped_index(start, length);
    return length < 0 ? -1 : count > 0 ? count : 0;
}

/* `*budget` is the number of nodes that may still be looked at. */
static int64_t length_of(const tl_graph_value *value, int *budget) {
    if (value == NULL || value->rank < 0 || value->rank > 1 || --*budget < 0) {
        return -1;
    }
    if (value->rank == 0 || value->constant != NULL) {
        return value->rank == 0 ? 1 : value->constant->shape[0];
    }
    const tl_graph_node *node = value->producer;
    const tl_graph_value *x = tl_operand_of(node, 0);
    tl_slice_bounds bounds;
    if (tl_node_is(node, "Shape")) {
        return sliced_length(x->rank, tl_node_int(node, "start", 0),
                             tl_node_int(node, "end", TL_MAX_RANK));
    }
    if (tl_is_plain_slice(node, &bounds)) {
        return sliced_length(length_of(x, budget), bounds.start, bounds.end);
    }
    if (tl_node_is_any(node, "Unsqueeze Reshape Cast Sqrt Reciprocal Neg")) {
        return length_of(x, budget);
    }
    if (tl_node_is_any(node, "Add Sub Mul Div Pow")) {
        const int64_t a = length_of(x, budget), b = length_of(tl_node_input(node, 1), budget);
        return a == 1 ? b : a;
    }
    int64_t total = tl_node_is(node, "Concat") ? 0 : -1;
    for (size_t i = 0; total >= 0 && i < node->input_count; i++) {
        const int64_t part = length_of(tl_node_input(node, i), budget);
        total = part < 0 ? -1 : total + part;
    }
    return total;
}

int64_t tl_length_of(const tl_graph_value *value) {
    int budget = 48;
    return length_of(value, &budget);
}

/* A bound of Clip, which `*bound` has the default of. */
static bool read_bound(const tl_graph_node *node, const char *name, size_t index, double *bound) {
    const tl_graph_value *given = tl_node_input(node, index);
    *bound = tl_node_float(node, name, (float)*bound);
    return given == NULL || tl_is_scalar_for(given, tl_node_input(node, 0), bound);
}

bool tl_clip_bounds(const tl_graph_node *node, double *low, double *high) {
    *low = -INFINITY;
    *high = INFINITY;
    return tl_node_is(node, "Clip") && read_bound(node, "min", 1, low) &&
           read_bound(node, "max", 2, high) && *low <= *high;
}

tl_activation tl_activation_of(const tl_graph_node *node, float *slope) {
    double low, high;
    if (tl_clip_bounds(node, &low, &high)) {
        return low == 0 && high == 6 ? TL_ACTIVATION_RELU6 : TL_ACTIVATION_NONE;
    }
    if (tl_node_is(node, "LeakyRelu")) {
        *slope = tl_node_float(node, "alpha", 0.01F);
        return TL_ACTIVATION_LEAKY_RELU;
    }
    if (tl_node_is(node, "Gelu")) {
        const tl_attribute *form = tl_node_attr(node, "approximate");
        return form != NULL && strcmp(form->text, "tanh") == 0 ? TL_ACTIVATION_GELU_TANH
                                                               : TL_ACTIVATION_GELU;
    }
    if (tl_node_is(node, "HardSigmoid")) {
        return tl_is_about(tl_node_float(node, "alpha", 0.2F), 1.0 / 6, TL_F32) &&
                       tl_node_float(node, "beta", 0.5F) == 0.5F
                   ? TL_ACTIVATION_HARD_SIGMOID
                   : TL_ACTIVATION_NONE;
    }
    if (tl_node_is(node, "Swish") && tl_node_float(node, "alpha", 1) == 1) {
        return TL_ACTIVATION_SILU;
    }
    if (tl_node_is_in(node, TL_DOMAIN_MICROSOFT, "FastGelu") && tl_node_input(node, 1) == NULL) {
        return TL_ACTIVATION_GELU_TANH;
    }
    return tl_node_is_in(node, TL_DOMAIN_MICROSOFT, "Gelu") ? TL_ACTIVATION_GELU
           : tl_node_is(node, "Relu")                       ? TL_ACTIVATION_RELU
           : tl_node_is(node, "Tanh")                       ? TL_ACTIVATION_TANH
           : tl_node_is(node, "Sigmoid")                    ? TL_ACTIVATION_SIGMOID
           : tl_node_is(node, "HardSwish")                  ? TL_ACTIVATION_HARD_SWISH
                                                            : TL_ACTIVATION_NONE;
}

tl_status tl_insert_value(tl_context *ctx, tl_graph_node *before, const tl_node_spec *spec,
                          tl_graph_value **out) {
    tl_graph_node *node;
    TL_TRY(tl_graph_insert(ctx, before, spec, &node));
    *out = node->outputs[0];
    return TL_OK;
}

tl_status tl_adopt_constant(tl_context *ctx, tl_module *module, tl_tensor *tensor,
                            tl_graph_value **out) {
    const tl_status status = tl_graph_constant(ctx, module, tensor, out);
    tl_tensor_destroy(tensor);
    return status;
}

tl_status tl_scalar_constant(tl_context *ctx, tl_module *module, tl_dtype dtype, double number,
                             tl_graph_value **out) {
    tl_tensor *scalar;
    TL_TRY(tl_tensor_new(ctx, dtype, NULL, 0, &scalar));
    tl_fill_elements(ctx, number, scalar);
    return tl_adopt_constant(ctx, module, scalar, out);
}

int64_t tl_onnx_number_of(tl_dtype dtype) {
    enum { BFLOAT16 = 16 }; /* the highest number of a dtype that we have */
    int64_t number = 1;
    while (number < BFLOAT16 && tl_dtype_of_onnx(number) != dtype) {
        number++;
    }
    return number;
}
