/* Walking from a layer through the nodes that its epilogue can do. */
#include "graph/passes/epilogue.h"

#include "tensor/check.h"
#include "tensor/copy.h"

#include <math.h>

bool tl_is_per_channel(const tl_layer_tail *tail, const tl_graph_value *value) {
    const tl_tensor *x = value != NULL ? value->constant : NULL;
    if (x == NULL || x->dtype != tail->dtype || (x->rank > 1 && (int32_t)x->rank > tail->rank)) {
        return false;
    }
    return tl_count(x) == 1 || (tl_count(x) == tail->channels && x->rank > tail->inner_axes &&
                                x->shape[x->rank - 1 - tail->inner_axes] == tail->channels);
}

static tl_graph_value *result_of(const tl_layer_tail *tail) {
    return tail->last->outputs[0];
}

/* Takes an existing constant as the bias, from an Add or from Microsoft's GELU operators. */
static void take_bias(tl_layer_tail *tail) {
    tl_graph_node *reader = tl_sole_reader(result_of(tail));
    tl_graph_value *bias = tl_other_operand(reader, result_of(tail));
    if (tail->bias != NULL || tail->keeps_bias || !tl_is_per_channel(tail, bias) ||
        tl_count(bias->constant) != tail->channels) {
        return;
    }
    if (tail->inner_axes == 0 && tl_node_input(reader, 1) == bias) {
        tail->activation =
            tl_node_is_in(reader, TL_DOMAIN_MICROSOFT, "BiasGelu")   ? TL_ACTIVATION_GELU
            : tl_node_is_in(reader, TL_DOMAIN_MICROSOFT, "FastGelu") ? TL_ACTIVATION_GELU_TANH
                                                                     : TL_ACTIVATION_NONE;
    }
    if (tail->activation != TL_ACTIVATION_NONE || tl_node_is(reader, "Add")) {
        tail->bias = bias;
        tail->last = reader;
    }
}

/* `x * scale + shift`, for one channel. */
typedef struct affine {
    double scale, shift;
} affine;

enum { NORM_WEIGHT = 1, NORM_BIAS, NORM_MEAN, NORM_VARIANCE, NORM_END };

static bool is_batch_norm(const tl_layer_tail *tail, const tl_graph_node *node) {
    bool fits = tl_node_is(node, "BatchNormalization") && node->output_count == 1 &&
                tl_node_int(node, "training_mode", 0) == 0 &&
                tail->rank == (int32_t)tail->inner_axes + 2;
    for (size_t i = NORM_WEIGHT; fits && i < NORM_END; i++) {
        const tl_tensor *x = tl_node_constant(node, i);
        fits = x != NULL && x->dtype == TL_F32 && tl_has_shape(x, &tail->channels, 1);
    }
    return fits;
}

/* The next node, if it is affine in each channel. */
static tl_graph_node *next_affine(const tl_layer_tail *tail) {
    tl_graph_node *node = tl_sole_reader(result_of(tail));
    const bool is_arithmetic =
        tl_node_is_any(node, "Add Mul") ||
        (tl_node_is_any(node, "Sub Div") && tl_node_input(node, 0) == result_of(tail));
    return is_batch_norm(tail, node) ||
                   (is_arithmetic &&
                    tl_is_per_channel(tail, tl_other_operand(node, result_of(tail))))
               ? node
               : NULL;
}

static double element(const tl_tensor *x, int64_t channel) {
    return ((const float *)x->data)[tl_count(x) == 1 ? 0 : channel];
}

/* Sets `after` to `before` and then `node`. It is false if anything is not finite as an f32. */
static bool compose(const tl_graph_node *node, int64_t channels, const affine *before,
                    affine *after) {
    const tl_tensor *operand = tl_node_constant(node, tl_node_constant(node, 1) != NULL ? 1 : 0);
    const bool is_norm = tl_node_is(node, "BatchNormalization");
    const bool scales = tl_node_is_any(node, "Mul Div"), inverts = tl_node_is_any(node, "Sub Div");
    const double epsilon = tl_node_float(node, "epsilon", 1e-5F);
    bool is_finite = true;
    for (int64_t i = 0; i < channels; i++) {
        const double number = element(operand, i);
        affine step = scales ? (affine){inverts ? 1 / number : number, 0}
                             : (affine){1, inverts ? -number : number};
        if (is_norm) {
            step.scale = number / sqrt(element(tl_node_constant(node, NORM_VARIANCE), i) + epsilon);
            step.shift = element(tl_node_constant(node, NORM_BIAS), i) -
                         element(tl_node_constant(node, NORM_MEAN), i) * step.scale;
        }
        after[i] =
            (affine){before[i].scale * step.scale, before[i].shift * step.scale + step.shift};
        is_finite &= isfinite((float)after[i].scale) && isfinite((float)after[i].shift);
    }
    return is_finite;
}

static tl_status make_vector(tl_context *ctx, const tl_layer_tail *tail, const double *first,
                             tl_graph_value **out) {
    tl_tensor *vector;
    TL_TRY(tl_tensor_new(ctx, TL_F32, &tail->channels, 1, &vector));
    tl_copy_run(ctx->isa, (size_t)tail->channels, first, TL_F64, sizeof(affine), vector->data,
                TL_F32, sizeof(float));
    return tl_adopt_constant(ctx, tail->last->graph->module, vector, out);
}

/* `maps` has room for twice the channels. */
static tl_status fold_affine(tl_context *ctx, tl_layer_tail *tail, affine *maps) {
    const tl_tensor *bias = NULL, *unused;
    TL_TRY(tail->bias != NULL ? tl_graph_read(ctx, tail->bias, &bias) : TL_OK);
    for (int64_t i = 0; i < tail->channels; i++) {
        maps[i] = (affine){1, bias != NULL ? element(bias, i) : 0};
    }
    bool scales = false;
    for (tl_graph_node *node = next_affine(tail); node != NULL; node = next_affine(tail)) {
        for (size_t i = 0; i < node->input_count; i++) {
            TL_TRY(tl_node_constant(node, i) != NULL
                       ? tl_graph_read(ctx, tl_node_input(node, i), &unused)
                       : TL_OK);
        }
        if (!compose(node, tail->channels, maps, maps + tail->channels)) {
            break;
        }
        memcpy(maps, maps + tail->channels, (size_t)tail->channels * sizeof *maps);
        scales |= !tl_node_is_any(node, "Add Sub");
        tail->last = node;
    }
    TL_TRY(scales ? make_vector(ctx, tail, &maps->scale, &tail->scale) : TL_OK);
    return make_vector(ctx, tail, &maps->shift, &tail->bias);
}

/* An activation may also come after a Reshape, and is then taken out from there. */
static void take_activation(tl_layer_tail *tail) {
    tl_graph_value *result = result_of(tail);
    const tl_graph_node *reshape = tl_read_once_by(result, "Reshape");
    tl_graph_value *input = tl_operand_of(reshape, 0) == result ? reshape->outputs[0] : result;
    tl_graph_node *reader = tl_sole_reader(input);
    if (tl_operand_of(reader, 0) == input) {
        tail->activation = tl_activation_of(reader, &tail->slope);
    }
    if (tail->activation != TL_ACTIVATION_NONE && input == result) {
        tail->last = reader;
    } else if (tail->activation != TL_ACTIVATION_NONE) {
        tl_graph_replace(reader->outputs[0], input);
    }
}

tl_status tl_take_tail(tl_context *ctx, tl_layer_tail *tail) {
    if (tail->residual == NULL) {
        take_bias(tail);
        if (tail->activation != TL_ACTIVATION_NONE) {
            return TL_OK;
        }
        if (!tail->is_shared && tail->dtype == TL_F32 && next_affine(tail) != NULL) {
            affine *maps = tl_allocate(ctx, 2 * (size_t)tail->channels * sizeof *maps);
            TL_TRY(tl_allocated(maps));
            const tl_status status = fold_affine(ctx, tail, maps);
            tl_release(maps);
            TL_TRY(status);
        }
        tl_graph_node *sum = tl_read_once_by(result_of(tail), "Add");
        tail->residual = tl_other_operand(sum, result_of(tail));
        tail->last = sum != NULL ? sum : tail->last;
    }
    take_activation(tail);
    return TL_OK;
}
