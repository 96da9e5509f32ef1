/* The gradients of group norm, and of batch norm in training and in inference. One pass sums the
 * result's gradient, and its product with `x - mean`, for each cell. The small gradients follow
 * from those sums, and so does the affine map of a second pass, which gives the gradient of `x`. */
#include "ops/nn/normalize.h"
#include "tape/rule.h"
#include "tensor/copy.h"
#include "train/channels.h"

/* Only inference has the last two, which are constants. */
enum { X, WEIGHT, BIAS, MEAN, VARIANCE };

typedef enum { GROUPS, TRAINING, INFERENCE } norm_kind;

typedef struct norm {
    norm_kind kind;
    tl_channels plan;
    size_t width; /* the cells that share their moments */
    const tl_tensor *x, *weight, *gradient;
    tl_tensor *gradients[BIAS + 1]; /* NULL where none is wanted */
    double *means, *inverses;       /* for each cell; the second is of the deviation */
} norm;

/* With fixed statistics, only the weight's gradient depends on `x`. */
static tl_node_set inference_saves(const tl_node *node) {
    return tl_wants(node, WEIGHT) ? TL_INPUT(X) : 0;
}

static tl_status new_gradients(tl_context *ctx, tl_node *node, tl_layout layout, norm *of) {
    for (size_t input = 0; input <= BIAS; input++) {
        const tl_tensor *x = tl_input(node, input);
        if (tl_wants(node, input)) {
            const tl_result_spec spec = {x->dtype, x->shape, x->rank,
                                         .new_layout = input == X ? layout : TL_LAYOUT_ANY};
            TL_TRY(tl_result(ctx, tl_input_gradient(node, input), &spec, &of->gradients[input]));
        }
    }
    return TL_OK;
}

static void find_moments(tl_context *ctx, const tl_node *node, const norm *of) {
    const double eps = ((const tl_norm_attributes *)tl_attributes(node))->eps;
    const size_t cells = of->plan.cells;
    if (of->kind == GROUPS) {
        tl_channel_moments(ctx, &of->plan, of->x, of->width, of->means, of->inverses);
    }
    for (size_t i = 0; i < cells; i++) {
        if (of->kind == GROUPS) {
            of->inverses[i] = 1 / sqrt(of->inverses[i] + eps);
        } else if (of->kind == TRAINING) {
            const double *statistics = (const double *)tl_kept(node, 0)->data;
            of->means[i] = statistics[i];
            of->inverses[i] = tl_batch_inverse(statistics[cells + i], eps);
        } else {
            of->means[i] = tl_channel_value(tl_input(node, MEAN), i, 0);
            of->inverses[i] = 1 / sqrt(tl_channel_value(tl_input(node, VARIANCE), i, 0) + eps);
        }
    }
}

static void store_small_gradients(const norm *of) {
    const tl_channels *plan = &of->plan;
    for (size_t channel = 0; channel < plan->channels; channel++) {
        double terms = 0, products = 0;
        for (size_t cell = channel; cell < plan->cells; cell += plan->channels) {
            terms += plan->terms[cell];
            products += plan->products[cell] * of->inverses[cell];
        }
        tl_set_channel_value(of->gradients[WEIGHT], channel, products);
        tl_set_channel_value(of->gradients[BIAS], channel, terms);
    }
}

/* The gradient loses its mean and its part along the standardized `x`, unless the moments are
 * fixed. */
static void set_maps(const norm *of, size_t first) {
    const tl_channels *plan = &of->plan;
    const size_t channel = first % plan->channels;
    const double inverse = of->inverses[first];
    const double count = (double)of->width * (double)plan->cell_length;
    double terms = 0, products = 0;
    for (size_t i = 0; of->kind != INFERENCE && i < of->width; i++) {
        const double weight = tl_channel_value(of->weight, channel + i, 1);
        terms += weight * plan->terms[first + i];
        products += weight * plan->products[first + i];
    }
    /* For a group of one element the shift and the scale cancel, which rounding would spoil. */
    const double factor = of->kind == GROUPS && count == 1 ? 0 : inverse;
    tl_cell_map map = {of->means[first], inverse, .slope = -products * inverse * inverse / count,
                       .shift = -terms * factor / count};
    for (size_t i = 0; i < of->width; i++) {
        map.scale = tl_channel_value(of->weight, channel + i, 1) * factor;
        tl_set_cell_map(plan, first + i, map);
    }
}

static tl_status differentiate(tl_context *ctx, tl_node *node, norm_kind kind, tl_layout layout) {
    const tl_tensor *x = tl_input(node, X);
    norm of = {kind, .width = 1, .x = x, .weight = tl_input(node, WEIGHT),
               .gradient = tl_gradient(node, 0)};
    TL_TRY(new_gradients(ctx, node, layout, &of));
    bool needs_sums = kind != INFERENCE;
    for (size_t input = WEIGHT; input <= BIAS; input++) {
        if (of.gradients[input] != NULL) {
            tl_fill_elements(ctx, 0, of.gradients[input]);
            needs_sums = true;
        }
    }
    if (tl_count(x) == 0) {
        return TL_OK;
    }
    TL_TRY(tl_plan_channels(ctx, x, kind == GROUPS, &of.plan));
    TL_TRY(tl_convert_if_needed(ctx, &of.gradient, x->dtype, layout));
    if (kind == INFERENCE && inference_saves(node) == 0) {
        of.x = of.gradient; /* the products go unused */
    }
    TL_TRY(tl_convert_if_needed(ctx, &of.x, x->dtype, layout));
    of.means = tl_scratch(ctx, tl_size_product(of.plan.cells, 2 * sizeof(double)));
    TL_TRY(tl_allocated(of.means));
    of.inverses = of.means + of.plan.cells;
    if (kind == GROUPS) {
        const tl_norm_attributes *attributes = tl_attributes(node);
        of.width = of.plan.channels / (size_t)attributes->extent;
    }
    find_moments(ctx, node, &of);
    if (needs_sums) {
        tl_sum_channels(ctx, &of.plan, of.x, of.gradient, of.means);
        store_small_gradients(&of);
    }
    if (of.gradients[X] != NULL) {
        for (size_t first = 0; first < of.plan.cells; first += of.width) {
            set_maps(&of, first);
        }
        tl_map_channels(ctx, &of.plan, kind != INFERENCE ? of.x : NULL, of.gradient,
                        of.gradients[X]);
    }
    return TL_OK;
}

static tl_status run(tl_context *ctx, tl_node *node, const char *name, norm_kind kind) {
    const tl_layout layout = tl_channel_layout(tl_input(node, X), kind == GROUPS);
    if (tl_wants(node, X) && tl_has_layout(tl_gradient(node, 0), layout)) {
        TL_TRY(tl_reuse_gradient(ctx, node, 0, X));
    }
    return TL_CALL(ctx, name, differentiate(ctx, node, kind, layout));
}

static tl_status group_norm_backward(tl_context *ctx, tl_node *node) {
    return run(ctx, node, "group_norm_backward", GROUPS);
}

static tl_status batch_norm_train_backward(tl_context *ctx, tl_node *node) {
    return run(ctx, node, "batch_norm_train_backward", TRAINING);
}

static tl_status batch_norm_backward(tl_context *ctx, tl_node *node) {
    return run(ctx, node, "batch_norm_backward", INFERENCE);
}

const tl_rule tl_group_norm_rule = {.backward = group_norm_backward,
                                    .saves = TL_INPUT(X) | TL_INPUT(WEIGHT)};
const tl_rule tl_batch_norm_train_rule = {.backward = batch_norm_train_backward,
                                          .saves = TL_INPUT(X) | TL_INPUT(WEIGHT)};
const tl_rule tl_batch_norm_rule = {.backward = batch_norm_backward,
                                    .saves = TL_INPUT(WEIGHT) | TL_INPUT(MEAN) | TL_INPUT(VARIANCE),
                                    .also_saves = inference_saves,
                                    .constants = TL_INPUT(MEAN) | TL_INPUT(VARIANCE)};
