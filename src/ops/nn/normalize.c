/* Softmax, and layer, RMS, group, batch and L2 normalisation. */
#include "tenlane/normalize.h"

#include "kernels/nn/normalize.h"
#include "kernels/nn/softmax.h"
#include "ops/math/fold.h"
#include "ops/nn/few_rows.h"
#include "ops/nn/normalize.h"
#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <stdlib.h>

static const tl_normalize_kernels *kernels_of(const tl_context *ctx, const tl_tensor *x) {
    return tl_normalize_kernels_for(ctx->isa, x->dtype);
}

static tl_status check_eps(tl_context *ctx, double eps) {
    TL_REQUIRE(ctx, eps >= 0, TL_ERR_ARGUMENT, "eps is negative or NaN");
    return TL_OK;
}

/* Checks a weight, bias or statistic, which may be NULL, and makes it contiguous in the compute
 * dtype. */
static tl_status prepare_factor(tl_context *ctx, const char *name, const tl_tensor **factor,
                                const tl_tensor *x, size_t first_axis, size_t axis_count) {
    if (*factor == NULL) {
        return TL_OK;
    }
    TL_TRY(tl_check_matching(ctx, name, *factor, x));
    TL_TRY(tl_check_shape(ctx, name, *factor, x->shape + first_axis, axis_count));
    return tl_convert_if_needed(ctx, factor, tl_compute_dtype(x->dtype), TL_LAYOUT_ROW_MAJOR);
}

static tl_status result_like(tl_context *ctx, const tl_tensor *x, tl_tensor **result,
                             tl_tensor **y) {
    return tl_result(ctx, result,
                     &(tl_result_spec){x->dtype, x->shape, x->rank, x, .in_place = true}, y);
}

static tl_status normalize_rows(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                                tl_row_kernel *kernel, tl_norm_parameters parameters,
                                tl_tensor **result) {
    tl_tensor *y;
    TL_TRY(result_like(ctx, x, result, &y));
    tl_dtype dtype = tl_compute_dtype(x->dtype);
    tl_row_job job = {
        .kernel = kernel,
        .parameters = &parameters,
        .element_cycles = 1.2,
        .axes = axes,
        .operands = {{x, dtype, TL_READ}, {y, dtype, TL_WRITE}},
    };
    return tl_for_few_rows(ctx, &job);
}

static tl_status softmax(tl_context *ctx, const tl_tensor *x, int32_t axis, bool logarithm,
                         tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    tl_axes axes;
    TL_TRY(tl_resolve_axes(ctx, x->rank, &axis, 1, &axes));
    const tl_softmax_kernels *kernels = tl_softmax_kernels_for(ctx->isa, x->dtype);
    return normalize_rows(ctx, x, axes, logarithm ? kernels->log_softmax : kernels->softmax,
                          (tl_norm_parameters){0}, result);
}

tl_status tl_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **result) {
    return TL_RECORDED(ctx, "softmax", softmax(ctx, x, axis, false, result), TL_RULE_SOFTMAX,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(axis));
}

tl_status tl_log_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **result) {
    return TL_RECORDED(ctx, "log_softmax", softmax(ctx, x, axis, true, result), TL_RULE_LOG_SOFTMAX,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(axis));
}

static tl_status l2_normalize(tl_context *ctx, const tl_tensor *x, int32_t axis, double eps,
                              tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(check_eps(ctx, eps));
    tl_axes axes;
    TL_TRY(tl_resolve_axes(ctx, x->rank, &axis, 1, &axes));
    return normalize_rows(ctx, x, axes, kernels_of(ctx, x)->l2_normalize,
                          (tl_norm_parameters){.eps = eps}, result);
}

tl_status tl_l2_normalize(tl_context *ctx, const tl_tensor *x, int32_t axis, double eps,
                          tl_tensor **result) {
    return TL_RECORDED(ctx, "l2_normalize", l2_normalize(ctx, x, axis, eps, result),
                       TL_RULE_L2_NORMALIZE, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_norm_attributes){eps, axis}));
}

/* The kernels can work in place on `x`, but may write a row before they read the weight and bias.
 * So one of those that the destination overlaps is copied. */
static tl_status protect_factor(tl_context *ctx, const tl_tensor **factor,
                                tl_tensor *const *result) {
    bool overlaps =
        *factor != NULL && result != NULL && *result != NULL && tl_may_overlap(*factor, *result);
    return overlaps ? tl_snapshot(ctx, factor, (*factor)->dtype, TL_LAYOUT_ROW_MAJOR) : TL_OK;
}

static tl_status layer_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                            const tl_tensor *bias, size_t axis_count, double eps, bool centred,
                            tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(check_eps(ctx, eps));
    TL_REQUIRE(ctx, axis_count >= 1 && axis_count <= x->rank, TL_ERR_SHAPE,
               "cannot normalize the last %zu axes of %s", axis_count, tl_shape_of(x).text);
    size_t first = x->rank - axis_count;
    TL_TRY(prepare_factor(ctx, "weight", &weight, x, first, axis_count));
    TL_TRY(prepare_factor(ctx, "bias", &bias, x, first, axis_count));
    TL_TRY(protect_factor(ctx, &weight, result));
    TL_TRY(protect_factor(ctx, &bias, result));
    tl_norm_parameters parameters = {eps, weight ? weight->data : NULL,
                                     .bias = bias ? bias->data : NULL};
    const tl_normalize_kernels *kernels = kernels_of(ctx, x);
    return normalize_rows(ctx, x, tl_axis_range(first, x->rank),
                          centred ? kernels->layer_norm : kernels->rms_norm, parameters, result);
}

tl_status tl_layer_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                        const tl_tensor *bias, size_t axis_count, double eps, tl_tensor **result) {
    return TL_RECORDED(ctx, "layer_norm",
                       layer_norm(ctx, x, weight, bias, axis_count, eps, true, result),
                       TL_RULE_LAYER_NORM, TL_INPUTS(x, weight, bias), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_norm_attributes){eps, (int64_t)axis_count}));
}

tl_status tl_rms_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                      size_t axis_count, double eps, tl_tensor **result) {
    return TL_RECORDED(ctx, "rms_norm",
                       layer_norm(ctx, x, weight, NULL, axis_count, eps, false, result),
                       TL_RULE_RMS_NORM, TL_INPUTS(x, weight, NULL), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_norm_attributes){eps, (int64_t)axis_count}));
}

tl_status tl_prepare_channel_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor **weight,
                                  const tl_tensor **bias, double eps) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "x", x, 2, TL_MAX_RANK));
    TL_TRY(check_eps(ctx, eps));
    TL_TRY(prepare_factor(ctx, "weight", weight, x, 1, 1));
    return prepare_factor(ctx, "bias", bias, x, 1, 1);
}

/* Longer rows of the affine kernel are split, so that threads can share them. */
enum { AFFINE_PIECE_LENGTH = 4096 };

/* y = (x - centre) * scale + shift, where the factors have shape [N or 1, C, 1, ...]. */
static tl_status apply_to_channels(tl_context *ctx, const tl_tensor *x, const tl_tensor *centre,
                                   const tl_tensor *scale, const tl_tensor *shift,
                                   const tl_tensor *y) {
    tl_axes planes = tl_axis_range(2, x->rank);
    bool along_channels =
        tl_count_along(x, planes) == 1 || (x->shape[1] > 1 && llabs(x->strides[1]) == 1);
    tl_dtype dtype = centre->dtype;
    tl_row_job job = {
        .kernel = kernels_of(ctx, x)->affine,
        .element_cycles = 0.4,
        .axes = along_channels ? tl_only_axis(1) : planes,
        .piece_length = AFFINE_PIECE_LENGTH,
        .operands = {{x, dtype, TL_READ},
                     {y, dtype, TL_WRITE},
                     {centre, dtype, TL_READ},
                     {scale, dtype, TL_READ},
                     {shift, dtype, TL_READ}},
    };
    return tl_for_each_row(ctx, &job);
}

/* Sets `*view` to a [C] tensor as [1, C, 1, ...] and returns it. NULL stays NULL. */
static const tl_tensor *per_channel(const tl_tensor *factor, size_t rank, tl_tensor *view) {
    if (factor == NULL) {
        return NULL;
    }
    *view = tl_unsqueezed(factor, 0);
    while (view->rank < rank) {
        *view = tl_unsqueezed(view, view->rank);
    }
    return view;
}

static tl_status batch_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *mean,
                            const tl_tensor *variance, const tl_tensor *weight,
                            const tl_tensor *bias, double eps, tl_tensor **result) {
    TL_TRY(tl_prepare_channel_norm(ctx, x, &weight, &bias, eps));
    TL_REQUIRE_POINTER(ctx, mean);
    TL_REQUIRE_POINTER(ctx, variance);
    TL_TRY(prepare_factor(ctx, "mean", &mean, x, 1, 1));
    TL_TRY(prepare_factor(ctx, "variance", &variance, x, 1, 1));
    tl_tensor *y, *scale, views[3];
    TL_TRY(result_like(ctx, x, result, &y));
    tl_dtype dtype = mean->dtype;
    TL_TRY(tl_temporary(ctx, dtype, mean->shape, 1, &scale));
    tl_row_job job = {
        .kernel = kernels_of(ctx, x)->batch_factors,
        .parameters = &(tl_norm_parameters){.eps = eps},
        .axes = tl_only_axis(0),
        .operands = {{variance, dtype, TL_READ},
                     {scale, dtype, TL_WRITE},
                     {weight, dtype, TL_READ}},
    };
    TL_TRY(tl_for_each_row(ctx, &job));
    return apply_to_channels(ctx, x, per_channel(mean, x->rank, &views[0]),
                             per_channel(scale, x->rank, &views[1]),
                             per_channel(bias, x->rank, &views[2]), y);
}

tl_status tl_batch_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *mean,
                        const tl_tensor *variance, const tl_tensor *weight, const tl_tensor *bias,
                        double eps, tl_tensor **result) {
    return TL_RECORDED(ctx, "batch_norm",
                       batch_norm(ctx, x, mean, variance, weight, bias, eps, result),
                       TL_RULE_BATCH_NORM, TL_INPUTS(x, weight, bias, mean, variance),
                       TL_RESULTS(result), TL_ATTRIBUTES((tl_norm_attributes){.eps = eps}));
}

/* Sets `*view` to an [N, C, 1, ...] or [C] tensor as [N or 1, groups, C / groups] and returns it.
 * NULL stays NULL. */
static const tl_tensor *in_groups(const tl_tensor *x, int64_t groups, tl_tensor *view) {
    if (x == NULL) {
        return NULL;
    }
    *view = x->rank == 1 ? tl_unsqueezed(x, 0) : *x;
    view->rank = 3;
    view->shape[2] = view->shape[1] / groups;
    view->strides[2] = view->strides[1];
    view->shape[1] = groups;
    view->strides[1] *= view->shape[2];
    return view;
}

/* The slow path, for when the moments of some groups overflowed or underflowed, which their centres
 * mark with NaN. Each group is copied to a buffer, standardized if it is marked, and then scaled.
 */
static tl_status normalize_each_group(tl_context *ctx, const tl_tensor *x, int64_t groups,
                                      const tl_moments *moments,
                                      const tl_norm_parameters *parameters, const tl_tensor *y) {
    const tl_normalize_kernels *kernels = kernels_of(ctx, x);
    const int64_t channels = x->shape[1] / groups;
    const int64_t size = (int64_t)tl_element_size(moments->centre->dtype);
    tl_tensor shaped = tl_selected(x, 0, 0), *buffer, *centres;
    shaped.shape[0] = channels;
    TL_TRY(tl_temporary(ctx, moments->centre->dtype, shaped.shape, shaped.rank, &buffer));
    TL_TRY(tl_temporary(ctx, buffer->dtype, &channels, 1, &centres));
    const int64_t plane = tl_count(buffer) / channels;
    const tl_row_operand planes = {buffer->data, plane * size, size};
    const tl_rows whole = {1, (size_t)tl_count(buffer),
                           .operands = {planes, {centres->data, 0, size}}};
    for (int64_t i = 0; i < x->shape[0] * groups; i++) {
        enum { X, Y, CENTRE, SCALE, SHIFT, COUNT };
        const tl_tensor *tensors[] = {x, y, moments->centre, moments->squares, moments->offsets};
        tl_tensor parts[COUNT];
        tl_rows by_channel = {(size_t)channels, (size_t)plane, .operands = {planes, planes}};
        for (size_t part = 0; part < COUNT; part++) {
            tl_tensor sample = tl_selected(tensors[part], 0, i / groups);
            parts[part] = tl_sliced(&sample, 0, i % groups * channels, channels, 1);
        }
        parts[CENTRE].rank = 1;
        by_channel.operands[CENTRE] = (tl_row_operand){centres->data, size, 0};
        for (size_t part = SCALE; part <= SHIFT; part++) {
            by_channel.operands[part] =
                (tl_row_operand){parts[part].data, parts[part].strides[0] * size, 0};
        }
        tl_copy_elements(ctx, &parts[X], buffer);
        tl_copy_elements(ctx, &parts[CENTRE], centres);
        kernels->standardize_marked(&whole, parameters);
        kernels->affine(&by_channel, NULL);
        tl_copy_elements(ctx, buffer, &parts[Y]);
    }
    return TL_OK;
}

typedef struct group_job {
    const tl_tensor *weight, *bias;
    int64_t groups;
    double eps;
} group_job;

/* Each row of `samples` is one sample of the batch. */
static tl_status normalize_groups(tl_context *ctx, const tl_folding *samples, tl_tensor *y,
                                  const void *argument) {
    const group_job *given = argument;
    const tl_tensor *x = samples->x, *weight = given->weight, *bias = given->bias;
    const int64_t groups = given->groups;
    const tl_dtype dtype = samples->dtype;
    tl_tensor views[5];
    tl_folding planes = {x, tl_axis_range(2, x->rank), .dtype = dtype};
    tl_moments moments;
    TL_TRY(tl_fold_moments(ctx, &planes, &moments));
    atomic_bool marked = false;
    tl_norm_parameters parameters = {
        given->eps, .channel_length = (double)tl_count_along(x, planes.axes), .marked = &marked};
    tl_row_job job = {
        .kernel = kernels_of(ctx, x)->group_factors,
        .parameters = &parameters,
        .element_cycles = 10,
        .axes = tl_only_axis(2),
        .operands = {{in_groups(moments.centre, groups, &views[0]), dtype, TL_READ_WRITE},
                     {in_groups(moments.squares, groups, &views[1]), dtype, TL_READ_WRITE},
                     {in_groups(moments.offsets, groups, &views[2]), dtype, TL_READ_WRITE},
                     {in_groups(weight, groups, &views[3]), dtype, TL_READ},
                     {in_groups(bias, groups, &views[4]), dtype, TL_READ}},
    };
    TL_TRY(tl_for_each_row(ctx, &job));
    if (marked) {
        return normalize_each_group(ctx, x, groups, &moments, &parameters, y);
    }
    return apply_to_channels(ctx, x, moments.centre, moments.squares, moments.offsets, y);
}

static tl_status group_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                            const tl_tensor *bias, int64_t groups, double eps, tl_tensor **result) {
    TL_TRY(tl_prepare_channel_norm(ctx, x, &weight, &bias, eps));
    TL_REQUIRE(ctx, groups > 0, TL_ERR_ARGUMENT, "groups is %" PRId64 ", and must be positive",
               groups);
    TL_REQUIRE(ctx, x->shape[1] % groups == 0, TL_ERR_SHAPE,
               "%" PRId64 " channels do not divide into %" PRId64 " groups", x->shape[1], groups);
    const bool is_new = result != NULL && *result == NULL;
    tl_tensor *y;
    TL_TRY(result_like(ctx, x, result, &y));
    if (tl_count(x) == 0) {
        return TL_OK;
    }
    const group_job job = {weight, bias, groups, eps};
    const tl_folding samples = {x, tl_axis_range(1, x->rank), .dtype = tl_compute_dtype(x->dtype)};
    /* Each plane has three f32 moments. For a given result, blocks need a buffer of its size. */
    const int64_t planes = x->shape[0] * x->shape[1];
    const bool blocks_save = is_new || (size_t)planes * 3 * sizeof(float) > tl_bytes(y);
    if (tl_is_narrow(x->dtype) && planes > TL_FOLD_BLOCK_ROWS && blocks_save) {
        return tl_fold_in_blocks(ctx, &samples, tl_max_int(TL_FOLD_BLOCK_ROWS / x->shape[1], 1),
                                 normalize_groups, &job, y, is_new);
    }
    return normalize_groups(ctx, &samples, y, &job);
}

tl_status tl_group_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                        const tl_tensor *bias, int64_t groups, double eps, tl_tensor **result) {
    return TL_RECORDED(ctx, "group_norm", group_norm(ctx, x, weight, bias, groups, eps, result),
                       TL_RULE_GROUP_NORM, TL_INPUTS(x, weight, bias), TL_RESULTS(result),
                       TL_ATTRIBUTES((tl_norm_attributes){eps, groups}));
}
