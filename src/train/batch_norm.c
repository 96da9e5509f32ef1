/* Batch norm in training: the statistics of the batch, and their running averages. */
#include "tenlane/normalize.h"

#include "ops/nn/normalize.h"
#include "tape/record.h"
#include "train/channels.h"

/* It is in scratch, because it is used as the frame closes. */
typedef struct running_update {
    const tl_tensor *mean, *variance;
    double momentum;
    double count; /* of a channel's elements */
    const double *means, *variances;
} running_update;

static void blend(const tl_tensor *average, size_t channel, double momentum, double value) {
    const double old = tl_channel_value(average, channel, 0);
    tl_set_channel_value(average, channel, momentum * value + (1 - momentum) * old);
}

static void update_on_success(tl_context *ctx, tl_status status, void *argument, void *unused) {
    (void)ctx, (void)unused;
    const running_update *update = argument;
    const double correction = update->count / (update->count - 1);
    for (size_t i = 0; status == TL_OK && i < (size_t)update->mean->shape[0]; i++) {
        blend(update->mean, i, update->momentum, update->means[i]);
        blend(update->variance, i, update->momentum, update->variances[i] * correction);
    }
}

static tl_status update_later(tl_context *ctx, running_update update) {
    running_update *copy = tl_scratch(ctx, sizeof update);
    TL_TRY(tl_allocated(copy));
    *copy = update;
    return tl_defer(ctx, update_on_success, copy, NULL);
}

typedef struct operands {
    const tl_tensor *x;
    tl_tensor *running_mean, *running_variance;
    const tl_tensor *weight, *bias;
} operands;

/* `given` has the caller's own tensors, which the tape saves before the update is written. */
static tl_status check_running(tl_context *ctx, const char *name, const tl_tensor *running,
                               const operands *given, tl_tensor *const *result) {
    const tl_tensor *x = given->x;
    TL_TRY(tl_check_state(ctx, name, running, TL_ALL_DTYPES));
    TL_REQUIRE(ctx, running->dtype == x->dtype, TL_ERR_DTYPE,
               "dtypes differ: %s is %s, expected %s", name, tl_dtype_name(running->dtype),
               tl_dtype_name(x->dtype));
    TL_TRY(tl_check_shape(ctx, name, running, x->shape + 1, 1));
    TL_REQUIRE(ctx, !tl_may_overlap(running, x), TL_ERR_ARGUMENT, "%s overlaps x", name);
    TL_REQUIRE(ctx, given->weight == NULL || !tl_may_overlap(running, given->weight),
               TL_ERR_ARGUMENT, "%s overlaps weight", name);
    TL_REQUIRE(ctx, result == NULL || *result == NULL || !tl_may_overlap(running, *result),
               TL_ERR_ARGUMENT, "%s overlaps the result", name);
    return TL_OK;
}

static tl_status check_operands(tl_context *ctx, operands *in, double momentum, double eps,
                                tl_tensor *const *result) {
    const operands given = *in;
    const tl_tensor *x = in->x;
    TL_TRY(tl_prepare_channel_norm(ctx, x, &in->weight, &in->bias, eps));
    TL_TRY(tl_check_dtype(ctx, "x", x->dtype, TL_TRAINABLE));
    TL_REQUIRE(ctx, momentum >= 0 && momentum <= 1, TL_ERR_ARGUMENT,
               "momentum must be from 0 to 1");
    TL_REQUIRE(ctx, x->shape[1] == 0 || tl_count(x) != x->shape[1], TL_ERR_SHAPE,
               "a variance needs more than one value for each channel, and x is %s",
               tl_shape_of(x).text);
    if (in->running_mean == NULL && in->running_variance == NULL) {
        return TL_OK;
    }
    TL_TRY(check_running(ctx, "running_mean", in->running_mean, &given, result));
    TL_TRY(check_running(ctx, "running_variance", in->running_variance, &given, result));
    return tl_check_distinct(ctx, "running_mean", &in->running_mean, "running_variance",
                             &in->running_variance);
}

static tl_status batch_norm_train(tl_context *ctx, operands in, double momentum, double eps,
                                  tl_tensor **result) {
    TL_TRY(check_operands(ctx, &in, momentum, eps, result));
    const tl_tensor *x = in.x;
    const tl_layout layout = tl_channel_layout(x, false);
    tl_tensor *y;
    TL_TRY(tl_result(
        ctx, result,
        &(tl_result_spec){x->dtype, x->shape, x->rank, x, .work_layout = layout, .in_place = true},
        &y));
    if (tl_count(x) == 0) {
        return TL_OK;
    }
    tl_channels plan;
    tl_tensor *statistics;
    TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, layout));
    TL_TRY(tl_plan_channels(ctx, x, false, &plan));
    TL_TRY(tl_temporary(ctx, TL_F64, (int64_t[]){2, x->shape[1]}, 2, &statistics));
    TL_TRY(tl_keep(ctx, statistics));
    double *means = (double *)statistics->data, *variances = means + plan.channels;
    if (in.running_mean != NULL) {
        TL_TRY(update_later(ctx, (running_update){in.running_mean, in.running_variance, momentum,
                                                  (double)plan.cell_length, means, variances}));
    }
    tl_channel_moments(ctx, &plan, x, 1, means, variances);
    for (size_t i = 0; i < plan.channels; i++) {
        tl_set_cell_map(&plan, i,
                        (tl_cell_map){means[i], tl_batch_inverse(variances[i], eps),
                                      .slope = tl_channel_value(in.weight, i, 1),
                                      .shift = tl_channel_value(in.bias, i, 0)});
    }
    tl_map_channels(ctx, &plan, x, NULL, y);
    return TL_OK;
}

tl_status tl_batch_norm_train(tl_context *ctx, const tl_tensor *x, tl_tensor *running_mean,
                              tl_tensor *running_variance, const tl_tensor *weight,
                              const tl_tensor *bias, double momentum, double eps,
                              tl_tensor **result) {
    const operands in = {x, running_mean, running_variance, weight, bias};
    return TL_RECORDED(ctx, "batch_norm_train", batch_norm_train(ctx, in, momentum, eps, result),
                       TL_RULE_BATCH_NORM_TRAIN, TL_INPUTS(x, weight, bias), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_norm_attributes){.eps = eps}));
}
