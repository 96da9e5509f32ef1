/* Recognising GELU, SiLU and hard swish, which exporters spell out. Each is a constant times `x`
 * times a gate of a polynomial in `x`, however the products are grouped. */
#include "graph/passes/match.h"
#include "tensor/check.h"

enum { TERMS = 4, MAX_DEPTH = 5 };

typedef struct cubic {
    double terms[TERMS]; /* from the constant up */
} cubic;

static bool multiply(cubic a, cubic b, cubic *product) {
    *product = (cubic){{0}};
    for (size_t i = 0; i < TERMS; i++) {
        for (size_t j = 0; j < TERMS; j++) {
            if (i + j < TERMS) {
                product->terms[i + j] += a.terms[i] * b.terms[j];
            } else if (a.terms[i] != 0 && b.terms[j] != 0) {
                return false;
            }
        }
    }
    return true;
}

/* Whether `value` is a polynomial in `x`, with the shape of `x`, or a scalar. */
static bool as_cubic(const tl_graph_value *value, const tl_graph_value *x, int depth, cubic *out) {
    *out = (cubic){{0, value == x}};
    if (value == x || tl_is_scalar_for(value, x, &out->terms[0])) {
        return true;
    }
    const tl_graph_node *node = tl_made_by(value, "Add Mul Div Pow");
    const tl_graph_value *second = tl_operand_of(node, 1);
    cubic a, b;
    if (node == NULL || depth == 0 || !as_cubic(tl_node_input(node, 0), x, depth - 1, &a) ||
        !as_cubic(second, x, depth - 1, &b)) {
        return false;
    }
    if (tl_node_is(node, "Add")) {
        for (size_t i = 0; i < TERMS; i++) {
            out->terms[i] = a.terms[i] + b.terms[i];
        }
        return true;
    }
    if (tl_node_is(node, "Div")) {
        return second->constant != NULL && multiply(a, (cubic){{1 / b.terms[0]}}, out);
    }
    if (tl_node_is(node, "Pow")) {
        return tl_equals(second, 2)
                   ? multiply(a, a, out)
                   : tl_equals(second, 3) && multiply(a, a, &b) && multiply(a, b, out);
    }
    return multiply(a, b, out);
}

static bool is_cubic(const tl_graph_value *value, const tl_graph_value *x, cubic wanted,
                     tl_dtype dtype) {
    cubic found;
    bool same = value != NULL && as_cubic(value, x, MAX_DEPTH, &found);
    for (size_t i = 0; same && i < TERMS; i++) {
        same = tl_is_about(found.terms[i], wanted.terms[i], dtype);
    }
    return same;
}

typedef struct product {
    tl_graph_value *factors[2];
    size_t count;
    double constant;
    tl_dtype dtype; /* of the constants, or 0 if there are none */
} product;

static bool take_constant(product *into, const tl_graph_value *value, const tl_graph_value *other,
                          bool divides) {
    double number;
    if (!tl_is_scalar_for(value, other, &number) || !tl_is_float(value->dtype)) {
        return false;
    }
    into->constant *= divides ? 1 / number : number;
    into->dtype = value->dtype;
    return true;
}

static bool take_factor(product *into, tl_graph_value *value, int depth);

/* Adds the factors of a Mul, or of a Div by a constant. */
static bool take_product(product *into, const tl_graph_node *node, int depth) {
    tl_graph_value *a = tl_node_input(node, 0), *b = tl_node_input(node, 1);
    const bool divides = tl_node_is(node, "Div");
    if (take_constant(into, b, a, divides)) {
        return take_factor(into, a, depth);
    }
    return !divides && take_factor(into, b, depth) &&
           (take_constant(into, a, b, false) || take_factor(into, a, depth));
}

/* `x` itself has several readers, so this never takes it apart. */
static bool take_factor(product *into, tl_graph_value *value, int depth) {
    const tl_graph_node *node = tl_made_once_by(value, "Mul Div");
    if (node != NULL && depth > 0) {
        return take_product(into, node, depth - 1);
    }
    if (into->count == 2) {
        return false;
    }
    into->factors[into->count++] = value;
    return true;
}

/* The argument of the operator `type`, if `gate` is one more than its result. */
static tl_graph_value *one_plus(const tl_graph_value *gate, const tl_graph_value *x,
                                const char *type) {
    const tl_graph_node *sum = tl_made_by(gate, "Add");
    double one;
    for (size_t i = 0; i < 2; i++) {
        if (tl_is_scalar_for(tl_operand_of(sum, i), x, &one) && one == 1) {
            return tl_operand_of(tl_made_by(tl_operand_of(sum, 1 - i), type), 0);
        }
    }
    return NULL;
}

static tl_status fuse(tl_context *ctx, tl_graph_node *node, const product *whole, tl_graph_value *x,
                      const tl_graph_value *gate) {
    const double root_half = 0.70710678118654752, root_two_over_pi = 0.79788456080286536;
    const tl_dtype dtype = whole->dtype;
    const tl_graph_value *argument = tl_operand_of(gate->producer, 0);
    float slope;
    const tl_activation kind = tl_activation_of(gate->producer, &slope);
    const bool is_exact = is_cubic(one_plus(gate, x, "Erf"), x, (cubic){{0, root_half}}, dtype);
    const cubic inner = {{0, root_two_over_pi, 0, 0.044715 * root_two_over_pi}};
    if (whole->constant == 0.5 &&
        (is_exact || is_cubic(one_plus(gate, x, "Tanh"), x, inner, dtype))) {
        return tl_graph_rewrite(
            ctx, node,
            &(tl_node_spec){"Gelu", TL_OPERANDS(x),
                            TL_WITH(TL_TEXT_ATTR("approximate", is_exact ? "none" : "tanh"))});
    }
    if (whole->constant == 1 && kind == TL_ACTIVATION_SIGMOID && argument == x) {
        return tl_graph_rewrite(ctx, node, &(tl_node_spec){"Swish", TL_OPERANDS(x)});
    }
    if ((whole->constant == 1 && kind == TL_ACTIVATION_HARD_SIGMOID && argument == x) ||
        (kind == TL_ACTIVATION_RELU6 && tl_is_about(whole->constant, 1.0 / 6, dtype) &&
         is_cubic(argument, x, (cubic){{3, 1}}, dtype))) {
        return tl_graph_rewrite(ctx, node, &(tl_node_spec){"HardSwish", TL_OPERANDS(x)});
    }
    return TL_OK;
}

tl_status tl_fuse_activations(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)sweep;
    product whole = {.constant = 1};
    if (!tl_node_is_any(node, "Mul Div") || !take_product(&whole, node, 2) || whole.count != 2) {
        return TL_OK;
    }
    const size_t gate = whole.factors[0]->use_count == 1 ? 0 : 1;
    return whole.factors[gate]->use_count == 1
               ? fuse(ctx, node, &whole, whole.factors[1 - gate], whole.factors[gate])
               : TL_OK;
}
