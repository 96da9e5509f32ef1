/* Recognising scaled dot-product attention, `softmax(query * key * scale + mask) * value`, from its
 * last product. The scale may be spread over the queries, the keys and the scores. */
#include "graph/passes/match.h"
#include "tensor/check.h"

enum { MAX_FACTORS = 4, MAX_MASKS = 2 };

/* Filling a score with this or less is the same as adding it, to which any real score is lost. */
#define ABSORBING (-1e30)

typedef struct attention {
    tl_graph_value *query, *key, *value;
    tl_graph_value *key_shape, *value_shape; /* to which their heads are repeated, or NULL */
    int64_t allowzero;                       /* of every Reshape that is taken */
    /* Each scales by one number, which is its input `factor_inputs`. */
    const tl_graph_node *factors[MAX_FACTORS];
    size_t factor_inputs[MAX_FACTORS], factor_count;
    /* Each is an Add or a Where, whose input `mask_inputs` is the mask or the fill. */
    const tl_graph_node *masks[MAX_MASKS];
    size_t mask_inputs[MAX_MASKS], mask_count;
    /* The scores are given a head axis to be masked, and then lose it again. */
    const tl_graph_node *split, *join;
} attention;

/* Whether `value` has one element, and cannot add axes to `x`. */
static bool is_single(const tl_graph_value *value, const tl_graph_value *x) {
    double number;
    return tl_is_scalar_for(value, x, &number) ||
           (tl_length_of(value) == 1 && (value->rank == 0 || x->rank >= 1));
}

/* Steps back from `value` through multiplications and divisions by a number. */
static tl_graph_value *take_factors(attention *found, tl_graph_value *value) {
    const tl_graph_node *node;
    while (found->factor_count < MAX_FACTORS && (node = tl_made_once_by(value, "Mul Div"))) {
        const size_t at = is_single(tl_node_input(node, 1), tl_node_input(node, 0)) ? 1 : 0;
        if (at == 0 && (tl_node_is(node, "Div") ||
                        !is_single(tl_node_input(node, 0), tl_node_input(node, 1)))) {
            break;
        }
        found->factors[found->factor_count] = node;
        found->factor_inputs[found->factor_count++] = at;
        value = tl_node_input(node, 1 - at);
    }
    return value;
}

static bool is_fill(const tl_graph_value *value, const tl_graph_value *scores) {
    double fill;
    return tl_is_scalar_for(value, scores, &fill) && fill <= ABSORBING;
}

/* Whether `value` is masked, scaled scores. If not, `*found` is unchanged. */
static bool take_scores(attention *found, tl_graph_value *value) {
    const tl_graph_node *node = tl_made_once_by(value, "Add Where");
    if (node != NULL && found->mask_count < MAX_MASKS) {
        const size_t first = tl_node_is(node, "Add") ? 0 : 1;
        for (size_t at = first; at <= first + 1; at++) {
            tl_graph_value *scores = tl_node_input(node, 2 * first + 1 - at);
            attention masked = *found;
            masked.masks[masked.mask_count] = node;
            masked.mask_inputs[masked.mask_count++] = at;
            if ((first == 0 || is_fill(tl_node_input(node, at), scores)) &&
                take_scores(&masked, scores)) {
                *found = masked;
                return true;
            }
        }
        return false;
    }
    attention whole = *found;
    if (whole.join != NULL) {
        whole.split = tl_made_once_by(value, "Reshape");
        value = tl_operand_of(whole.split, 0);
    }
    const tl_graph_node *product = tl_made_once_by(take_factors(&whole, value), "MatMul");
    if (product == NULL) {
        return false;
    }
    whole.query = take_factors(&whole, tl_node_input(product, 0));
    whole.key = take_factors(&whole, tl_node_input(product, 1));
    *found = whole;
    return true;
}

/* PyTorch's `Where(IsNaN(p), 0, p)`, which gives zeros to a query whose keys are all masked. */
static tl_graph_value *under_nan_guard(const tl_graph_value *value) {
    const tl_graph_node *guard = tl_made_once_by(value, "Where");
    tl_graph_value *weights = tl_operand_of(guard, 2);
    double zero;
    return weights != NULL && tl_is_scalar_for(tl_operand_of(guard, 1), weights, &zero) &&
                   zero == 0 &&
                   tl_operand_of(tl_made_once_by(tl_node_input(guard, 0), "IsNaN"), 0) == weights &&
                   weights->use_count == 2
               ? weights
               : NULL;
}

static bool is_along_last_axis(const tl_graph_node *softmax) {
    const int64_t axis = tl_node_int(softmax, "axis", softmax->opset >= 13 ? -1 : 1);
    return axis == -1 || (axis >= 0 && axis == tl_node_input(softmax, 0)->rank - 1);
}

static bool merges_repeats(const tl_graph_node *reshape, int64_t allowzero) {
    return tl_made_by(tl_operand_of(reshape, 0), "Expand") != NULL &&
           tl_node_int(reshape, "allowzero", 0) == allowzero;
}

/* Exporters cut the mask to the length of the repeated keys. If a Shape is one of two readers of
 * `keys`, it reads a repeated number instead, whose reshaping copies nothing. */
static tl_status divert_shape(tl_context *ctx, tl_graph_node *keys) {
    const tl_graph_use *use = keys->outputs[0]->uses;
    if (keys->outputs[0]->use_count != 2) {
        return TL_OK;
    }
    tl_graph_node *reader = tl_node_is(use->node, "Shape") ? use->node : use->next->node;
    if (!tl_node_is(reader, "Shape")) {
        return TL_OK;
    }
    tl_graph_value *number, *sizes, *blank;
    TL_TRY(tl_scalar_constant(ctx, keys->graph->module, TL_U8, 0, &number));
    const tl_node_spec measure = {"Shape", TL_OPERANDS(tl_node_input(keys, 0))};
    TL_TRY(tl_insert_value(ctx, keys, &measure, &sizes));
    TL_TRY(
        tl_insert_value(ctx, keys, &(tl_node_spec){"Expand", TL_OPERANDS(number, sizes)}, &blank));
    const tl_node_spec reshape = {"Reshape", TL_OPERANDS(blank, tl_node_input(keys, 1)),
                                  .attributes = keys->attributes,
                                  .attribute_count = keys->attribute_count};
    TL_TRY(tl_insert_value(ctx, keys, &reshape, &blank));
    tl_graph_set_input(reader, 0, blank);
    return TL_OK;
}

/* Steps back through the `repeat_kv` of grouped-query attention, which copies keys and values. */
static tl_status take_repeats(tl_context *ctx, attention *found) {
    static const int64_t swap[] = {0, 1, 3, 2};
    const tl_graph_node *transpose = tl_made_once_by(found->key, "Transpose");
    const tl_graph_node *values = tl_made_once_by(found->value, "Reshape");
    tl_graph_node *keys = tl_made_by(tl_operand_of(transpose, 0), "Reshape");
    if (found->join != NULL || keys == NULL || values == NULL) {
        return TL_OK;
    }
    const tl_ints order = tl_node_ints(transpose, "perm");
    found->allowzero = tl_node_int(values, "allowzero", 0);
    if (order.count != 4 || memcmp(order.items, swap, sizeof swap) != 0 ||
        !merges_repeats(keys, found->allowzero) || !merges_repeats(values, found->allowzero)) {
        return TL_OK;
    }
    TL_TRY(divert_shape(ctx, keys));
    if (tl_sole_reader(keys->outputs[0]) != NULL) {
        found->key = tl_node_input(keys, 0);
        found->key_shape = tl_node_input(keys, 1);
        found->value = tl_node_input(values, 0);
        found->value_shape = tl_node_input(values, 1);
    }
    return TL_OK;
}

/* The product of the factors, in f64. */
static tl_status build_scale(tl_context *ctx, tl_graph_node *node, const attention *found,
                             tl_graph_value **scale) {
    double constant = 1, number;
    for (size_t i = 0; i < found->factor_count; i++) {
        if (tl_is_number(tl_node_input(found->factors[i], found->factor_inputs[i]), &number)) {
            constant *= tl_node_is(found->factors[i], "Div") ? 1 / number : number;
        }
    }
    TL_TRY(tl_scalar_constant(ctx, node->graph->module, TL_F64, constant, scale));
    for (size_t i = 0; i < found->factor_count; i++) {
        tl_graph_value *factor = tl_node_input(found->factors[i], found->factor_inputs[i]);
        if (!tl_is_number(factor, &number)) {
            const tl_node_spec widen = {"Cast", TL_OPERANDS(factor),
                                        TL_WITH(TL_INT_ATTR("to", tl_onnx_number_of(TL_F64)))};
            TL_TRY(tl_insert_value(ctx, node, &widen, &factor));
            const tl_node_spec apply = {found->factors[i]->op->name, TL_OPERANDS(*scale, factor)};
            TL_TRY(tl_insert_value(ctx, node, &apply, scale));
        }
    }
    return TL_OK;
}

/* One additive mask that does what all of them do, from the innermost out, or NULL. */
static tl_status build_mask(tl_context *ctx, tl_graph_node *node, const attention *found,
                            tl_graph_value **mask) {
    *mask = NULL;
    for (size_t i = found->mask_count; i-- > 0;) {
        const tl_graph_node *step = found->masks[i];
        const size_t at = found->mask_inputs[i];
        tl_graph_value *term = tl_node_input(step, at);
        if (tl_node_is(step, "Where")) {
            if (*mask == NULL) {
                TL_TRY(tl_scalar_constant(ctx, node->graph->module, term->dtype, 0, mask));
            }
            const tl_node_spec fill = {"Where",
                                       TL_OPERANDS(tl_node_input(step, 0), at == 1 ? term : *mask,
                                                   at == 1 ? *mask : term)};
            TL_TRY(tl_insert_value(ctx, node, &fill, mask));
        } else if (*mask != NULL) {
            const tl_node_spec sum = {"Add", TL_OPERANDS(*mask, term)};
            TL_TRY(tl_insert_value(ctx, node, &sum, mask));
        } else {
            *mask = term;
        }
    }
    return TL_OK;
}

tl_status tl_fuse_attention(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)sweep;
    if (!tl_node_is(node, "MatMul")) {
        return TL_OK;
    }
    const tl_graph_value *guarded = under_nan_guard(tl_node_input(node, 0));
    const tl_graph_node *softmax = guarded != NULL
                                       ? tl_made_by(guarded, "Softmax")
                                       : tl_made_once_by(tl_node_input(node, 0), "Softmax");
    if (softmax == NULL || softmax->graph != node->graph || !is_along_last_axis(softmax)) {
        return TL_OK;
    }
    attention found = {.value = tl_node_input(node, 1),
                       .join = tl_made_once_by(tl_node_input(softmax, 0), "Reshape")};
    if (!take_scores(&found, tl_node_input(found.join != NULL ? found.join : softmax, 0))) {
        return TL_OK;
    }
    found.allowzero = found.join != NULL ? tl_node_int(found.join, "allowzero", 0) : 0;
    if (found.split != NULL && tl_node_int(found.split, "allowzero", 0) != found.allowzero) {
        return TL_OK;
    }
    TL_TRY(take_repeats(ctx, &found));
    float absorbing = 0;
    for (size_t i = 0; i < found.mask_count; i++) {
        absorbing = tl_node_is(found.masks[i], "Where") ? (float)(ABSORBING / 2) : absorbing;
    }
    tl_graph_value *scale, *mask;
    TL_TRY(build_scale(ctx, node, &found, &scale));
    TL_TRY(build_mask(ctx, node, &found, &mask));
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){"Attention", "tenlane",
                        TL_OPERANDS(found.query, found.key, found.value, scale, mask,
                                    tl_operand_of(found.split, 1), tl_operand_of(found.join, 1),
                                    found.key_shape, found.value_shape),
                        TL_WITH(TL_INT_ATTR("nan_to_zero", guarded != NULL),
                                TL_INT_ATTR("allowzero", found.allowzero),
                                TL_FLOAT_ATTR("absorbing", absorbing))});
}
