/* Recognising layer norm and RMS norm, over any axes, with a constant weight and bias after them:
 * `d / sqrt(mean(d * d) + epsilon)`, where `d` is `x - mean(x)` or `x` itself. */
#include "graph/passes/match.h"
#include "tensor/check.h"

typedef struct norm {
    tl_graph_value *x, *epsilon;
    tl_ints axes;
} norm;

/* What `value` is the mean of, along `*axes`, which it keeps. */
static tl_graph_value *averaged(const tl_graph_value *value, tl_ints *axes) {
    const tl_graph_node *mean = tl_made_by(value, "ReduceMean");
    return mean != NULL && tl_node_int(mean, "keepdims", 1) == 1 &&
                   tl_node_list(mean, "axes", 1, axes) && axes->count != 0
               ? tl_node_input(mean, 0)
               : NULL;
}

static bool is_power(const tl_graph_node *node, const tl_graph_value *x, double exponent) {
    double found;
    return tl_node_is(node, "Pow") && tl_is_scalar_for(tl_node_input(node, 1), x, &found) &&
           found == exponent;
}

static bool is_square_of(const tl_graph_value *value, const tl_graph_value *x) {
    const tl_graph_node *node = tl_made_by(value, "Mul Pow");
    return tl_operand_of(node, 0) == x &&
           (tl_node_is(node, "Mul") ? tl_node_input(node, 1) == x : is_power(node, x, 2));
}

/* Whether `value` is `mean(x * x) + epsilon`. */
static bool is_variance(const tl_graph_value *value, norm *found) {
    const tl_graph_node *sum = tl_made_by(value, "Add");
    double epsilon;
    for (size_t i = 0; sum != NULL && i < 2; i++) {
        found->epsilon = tl_node_input(sum, i);
        if (tl_is_scalar_for(found->epsilon, found->x, &epsilon) && epsilon >= 0 &&
            tl_is_float(found->epsilon->dtype) &&
            is_square_of(averaged(tl_node_input(sum, 1 - i), &found->axes), found->x)) {
            return true;
        }
    }
    return false;
}

static tl_graph_value *under_root(const tl_graph_value *value) {
    return tl_operand_of(tl_made_once_by(value, "Sqrt"), 0);
}

/* What `value` is the reciprocal square root of. */
static tl_graph_value *under_inverse_root(const tl_graph_value *value, const tl_graph_value *x) {
    const tl_graph_node *node = tl_made_once_by(value, "Reciprocal Div Pow");
    tl_graph_value *first = tl_operand_of(node, 0);
    double one;
    if (tl_node_is(node, "Div")) {
        return tl_is_scalar_for(first, x, &one) && one == 1 ? under_root(tl_node_input(node, 1))
                                                            : NULL;
    }
    return tl_node_is(node, "Reciprocal") ? under_root(first)
           : is_power(node, x, -0.5)      ? first
                                          : NULL;
}

static bool is_normalised(const tl_graph_node *node, norm *found) {
    for (size_t i = 0; i < 2 && tl_node_is(node, "Mul"); i++) {
        found->x = tl_node_input(node, i);
        if (is_variance(under_inverse_root(tl_node_input(node, 1 - i), found->x), found)) {
            return true;
        }
    }
    found->x = tl_node_input(node, 0);
    return tl_node_is(node, "Div") && is_variance(under_root(tl_node_input(node, 1)), found);
}

/* If `x` is a value less its mean along the norm's axes, steps back to that value. */
static bool take_centring(norm *found) {
    const tl_graph_node *difference = tl_made_by(found->x, "Sub");
    tl_ints axes;
    tl_graph_value *x = averaged(tl_operand_of(difference, 1), &axes);
    if (x == NULL || x != tl_node_input(difference, 0) || axes.count != found->axes.count ||
        memcmp(axes.items, found->axes.items, axes.count * sizeof *axes.items) != 0) {
        return false;
    }
    found->x = x;
    return true;
}

/* If a node of this type applies a constant to the result of `*last`, steps on to it. */
static tl_graph_value *take_factor(tl_graph_node **last, const char *type) {
    tl_graph_node *reader = tl_read_once_by((*last)->outputs[0], type);
    tl_graph_value *factor = tl_other_operand(reader, (*last)->outputs[0]);
    if (factor == NULL || factor->constant == NULL) {
        return NULL;
    }
    *last = reader;
    return factor;
}

tl_status tl_fuse_norms(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)sweep;
    norm found;
    if (!is_normalised(node, &found)) {
        return TL_OK;
    }
    const bool is_centred = take_centring(&found);
    tl_graph_value *weight = take_factor(&node, "Mul");
    tl_graph_value *bias = take_factor(&node, "Add");
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){is_centred ? "LayerNorm" : "RMSNorm", "tenlane",
                        TL_OPERANDS(found.x, found.epsilon, weight, bias),
                        TL_WITH(TL_INTS_ATTR("axes", found.axes.items, found.axes.count))});
}
