/* Cross-entropy of logits, with class indices or probabilities. */
#include "train/loss/cross_entropy.h"

#include "core/options.h"
#include "kernels/total.h"
#include "ops/nn/few_rows.h"
#include "tape/record.h"
#include "tensor/view.h"

enum { LOGITS, TARGET, CLASS_WEIGHTS, INPUTS };
enum { DEFAULT_IGNORE_INDEX = -100 };

tl_status tl_run_cross_entropy(tl_context *ctx, tl_loss_output output,
                               const tl_cross_entropy_call *call,
                               const tl_tensor *const inputs[INPUTS], double scale,
                               const tl_tensor *factors, const tl_tensor *y) {
    const tl_tensor *logits = inputs[LOGITS], *weights = inputs[CLASS_WEIGHTS];
    const tl_dtype work = tl_compute_dtype(logits->dtype);
    const size_t axis = tl_class_axis(logits), classes = (size_t)logits->shape[axis];
    tl_cross_entropy_parameters parameters = {
        .output = output,
        .total_class_weight = (double)classes,
        .smoothing = call->smoothing,
        .scale = scale,
        .ignore_index = call->ignore_index,
        .has_probabilities = tl_is_float(inputs[TARGET]->dtype),
    };
    TL_TRY(tl_convert_if_needed(ctx, &weights, work, TL_LAYOUT_ROW_MAJOR));
    if (weights != NULL) {
        parameters.class_weights = weights->data;
        parameters.total_class_weight =
            tl_loss_kernels_for(ctx->isa, work)->sum(classes, weights->data);
    }
    const tl_tensor target =
        parameters.has_probabilities ? *inputs[TARGET] : tl_unsqueezed(inputs[TARGET], axis);
    const tl_tensor row_factors = factors != NULL ? tl_unsqueezed(factors, axis) : (tl_tensor){0};
    const tl_cross_entropy_kernels *kernels = tl_cross_entropy_kernels_for(ctx->isa, work);
    const tl_row_job job = {
        .kernel = classes <= TL_FEW_CLASSES ? kernels->few_classes : kernels->many_classes,
        .across = classes <= TL_FEW_CLASSES ? kernels->few_classes : NULL,
        .parameters = &parameters,
        .element_cycles = 1.5,
        .scratch_bytes = classes > TL_CLASSES_ON_STACK && output == TL_LOSS_VALUE
                             ? tl_size_product(classes, tl_element_size(work))
                             : 0,
        .axes = tl_only_axis(axis),
        .operands = {{logits, work, TL_READ},
                     {&target, parameters.has_probabilities ? work : TL_I64, TL_READ},
                     {y, work, TL_WRITE},
                     {factors != NULL ? &row_factors : NULL, work, TL_READ}},
    };
    return tl_for_few_rows(ctx, &job);
}

static tl_status read_options(tl_context *ctx, const tl_cross_entropy_options *given,
                              tl_cross_entropy_call *call) {
    tl_cross_entropy_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    TL_TRY(tl_check_flags(ctx, options.flags, TL_CROSS_ENTROPY_IGNORE_ZERO));
    TL_REQUIRE(ctx, options.label_smoothing >= 0 && options.label_smoothing <= 1, TL_ERR_ARGUMENT,
               "label_smoothing must be from 0 to 1");
    const bool is_default = options.ignore_index == 0 && options.flags == 0;
    call->smoothing = options.label_smoothing;
    call->ignore_index = is_default ? DEFAULT_IGNORE_INDEX : options.ignore_index;
    return tl_check_reduction(ctx, call->reduction, false);
}

/* Checks the class indices, and sets `*total` to the total weight of those that are not ignored. */
static tl_status weigh_indices(tl_context *ctx, const tl_tensor *target, const tl_tensor *weights,
                               int64_t classes, int64_t ignore_index, double *total) {
    TL_TRY(tl_convert_if_needed(ctx, &target, TL_I64, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_convert_if_needed(ctx, &weights, TL_F64, TL_LAYOUT_ROW_MAJOR));
    /* Each index is read once, since another process may change it. */
    const volatile int64_t *indices = (const int64_t *)target->data;
    tl_total weight = {0};
    int64_t counted = 0;
    for (int64_t i = 0, count = tl_count(target); i < count; i++) {
        const int64_t index = indices[i];
        if (index == ignore_index) {
            continue;
        }
        TL_REQUIRE(ctx, index >= 0 && index < classes, TL_ERR_INDEX,
                   "target %" PRId64 " is out of range for %" PRId64 " classes", index, classes);
        counted++;
        if (weights != NULL) {
            tl_add_to(&weight, ((const double *)weights->data)[index]);
        }
    }
    *total = weights != NULL ? weight.sum : (double)counted;
    return TL_OK;
}

/* Checks the target's shape and indices, and sets the call's divisor. `samples` has the shape of
 * the logits without the classes. */
static tl_status check_target(tl_context *ctx, const tl_tensor *const inputs[INPUTS],
                              const tl_tensor *samples, tl_cross_entropy_call *call) {
    const tl_tensor *logits = inputs[LOGITS], *target = inputs[TARGET];
    const int64_t classes = logits->shape[tl_class_axis(logits)];
    const bool has_probabilities = tl_is_float(target->dtype);
    const tl_tensor *like = has_probabilities ? logits : samples;
    TL_REQUIRE(ctx, tl_has_shape(target, like->shape, like->rank), TL_ERR_SHAPE,
               "target is %s of shape %s, expected integer class indices of shape %s or "
               "probabilities of shape %s",
               tl_dtype_name(target->dtype), tl_shape_of(target).text, tl_shape_of(samples).text,
               tl_shape_of(logits).text);
    double total = classes != 0 ? (double)tl_count(samples) : 0;
    if (has_probabilities) {
        TL_TRY(tl_check_matching(ctx, "target", target, logits));
        TL_REQUIRE(ctx, call->ignore_index < 0, TL_ERR_ARGUMENT,
                   "ignore_index needs class indices, and target is probabilities");
    } else {
        TL_TRY(
            weigh_indices(ctx, target, inputs[CLASS_WEIGHTS], classes, call->ignore_index, &total));
    }
    call->divisor = call->reduction == TL_REDUCTION_MEAN ? total : 1;
    return TL_OK;
}

static tl_status cross_entropy(tl_context *ctx, const tl_tensor *const inputs[INPUTS],
                               const tl_cross_entropy_options *options, tl_cross_entropy_call *call,
                               tl_tensor **result) {
    const tl_tensor *logits = inputs[LOGITS], *weights = inputs[CLASS_WEIGHTS];
    TL_TRY(read_options(ctx, options, call));
    TL_TRY(tl_check_input(ctx, "logits", logits, TL_FLOATS));
    TL_TRY(tl_check_rank(ctx, "logits", logits, 1, TL_MAX_RANK));
    TL_TRY(tl_check_input(ctx, "target", inputs[TARGET], TL_NUMBERS));
    const size_t axis = tl_class_axis(logits);
    if (weights != NULL) {
        TL_TRY(tl_check_matching(ctx, "class_weights", weights, logits));
        TL_TRY(tl_check_shape(ctx, "class_weights", weights, &logits->shape[axis], 1));
    }
    const tl_tensor samples = tl_selected(logits, axis, 0);
    TL_TRY(check_target(ctx, inputs, &samples, call));

    const bool reduces = call->reduction != TL_REDUCTION_NONE;
    const tl_dtype work = tl_compute_dtype(logits->dtype);
    const tl_result_spec spec = {logits->dtype, samples.shape, .rank = reduces ? 0 : samples.rank};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    tl_tensor *losses = y;
    if (reduces) {
        TL_TRY(tl_temporary(ctx, work, samples.shape, samples.rank, &losses));
    }
    const tl_tensor rows = tl_unsqueezed(losses, axis);
    TL_TRY(tl_run_cross_entropy(ctx, TL_LOSS_VALUE, call, inputs, 1, NULL, &rows));
    if (reduces) {
        double sum =
            tl_loss_kernels_for(ctx->isa, work)->sum((size_t)tl_count(losses), losses->data);
        tl_set_only_element(ctx, y, sum / call->divisor);
    }
    return TL_OK;
}

tl_status tl_cross_entropy(tl_context *ctx, const tl_tensor *logits, const tl_tensor *target,
                           const tl_tensor *class_weights, tl_reduction reduction,
                           const tl_cross_entropy_options *options, tl_tensor **result) {
    const tl_tensor *inputs[] = {logits, target, class_weights};
    tl_cross_entropy_call call = {.reduction = reduction};
    return TL_RECORDED(ctx, "cross_entropy", cross_entropy(ctx, inputs, options, &call, result),
                       TL_RULE_CROSS_ENTROPY, .inputs = inputs, .input_count = INPUTS,
                       TL_RESULTS(result), TL_ATTRIBUTES(call));
}
