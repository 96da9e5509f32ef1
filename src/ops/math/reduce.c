/* Reductions, variance and the cumulative sum. */
#include "ops/math/reduce.h"

#include "ops/math/rescale.h"
#include "tape/record.h"
#include "tensor/result.h"

/* What a caller asks to reduce. */
typedef struct reduce_request {
    const tl_tensor *x;
    const int32_t *axes;
    size_t axis_count;
    bool all_axes, keep_axes;
    tl_reduction resolved; /* check_request sets its axes */
} reduce_request;

typedef struct reduce_rule {
    const char *name;
    tl_dtypes dtypes;
    tl_fold_op float_fold, integer_fold; /* the first or only fold */
} reduce_rule;

static reduce_rule rule_of(tl_reduce_op op) {
    static const reduce_rule rules[] = {
        [TL_REDUCE_SUM] = {"sum", TL_ALL_DTYPES, TL_FOLD_SUM, TL_FOLD_INTEGER_SUM},
        [TL_REDUCE_PRODUCT] = {"product", TL_ALL_DTYPES, TL_FOLD_PRODUCT, TL_FOLD_INTEGER_PRODUCT},
        [TL_REDUCE_MEAN] = {"mean", TL_FLOATS, .float_fold = TL_FOLD_SUM},
        [TL_REDUCE_MIN] = {"min", TL_ALL_DTYPES, TL_FOLD_MIN, TL_FOLD_INTEGER_MIN},
        [TL_REDUCE_MAX] = {"max", TL_ALL_DTYPES, TL_FOLD_MAX, TL_FOLD_INTEGER_MAX},
        [TL_REDUCE_ARGMIN] = {"argmin", TL_ALL_DTYPES, TL_FOLD_MIN, TL_FOLD_INTEGER_MIN},
        [TL_REDUCE_ARGMAX] = {"argmax", TL_ALL_DTYPES, TL_FOLD_MAX, TL_FOLD_INTEGER_MAX},
        [TL_REDUCE_ANY] = {"any", TL_ALL_DTYPES, .float_fold = TL_FOLD_MAGNITUDES},
        [TL_REDUCE_ALL] = {"all", TL_ALL_DTYPES, .float_fold = TL_FOLD_MIN_MAGNITUDE},
        [TL_REDUCE_L1_NORM] = {"l1_norm", TL_FLOATS, .float_fold = TL_FOLD_MAGNITUDES},
        [TL_REDUCE_L2_NORM] = {"l2_norm", TL_FLOATS, .float_fold = TL_FOLD_SQUARES},
        [TL_REDUCE_LOG_SUM_EXP] = {"log_sum_exp", TL_FLOATS, .float_fold = TL_FOLD_MAX},
    };
    bool known = op < sizeof rules / sizeof rules[0] && rules[op].name != NULL;
    return known ? rules[op] : (reduce_rule){.name = "reduce"};
}

static tl_status check_request(tl_context *ctx, reduce_request *request, tl_dtypes dtypes,
                               tl_folding *folding) {
    const tl_tensor *x = request->x;
    TL_TRY(tl_check_input(ctx, "x", x, dtypes));
    tl_axes *axes = &request->resolved.axes;
    *axes = tl_axis_range(0, x->rank);
    if (!request->all_axes) {
        TL_TRY(tl_resolve_axes(ctx, x->rank, request->axes, request->axis_count, axes));
    }
    *folding = (tl_folding){x, *axes, .dtype = tl_compute_dtype(x->dtype)};
    return TL_OK;
}

/* Gets the result, and sets `*view` to a view of it with size 1 on the reduced axes. */
static tl_status reduced_result(tl_context *ctx, const tl_folding *folding, bool keep_axes,
                                tl_dtype dtype, tl_tensor **result, tl_tensor *view) {
    tl_tensor kept = tl_collapsed(folding->x, folding->axes);
    tl_axes dropped = keep_axes ? 0 : folding->axes;
    int64_t shape[TL_MAX_RANK];
    tl_result_spec spec = {.dtype = dtype, .shape = shape, .like = folding->x};
    for (size_t axis = 0; axis < kept.rank; axis++) {
        if (!tl_has_axis(dropped, axis)) {
            shape[spec.rank++] = kept.shape[axis];
        }
    }
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    *view = *y;
    view->rank = kept.rank;
    for (size_t axis = 0, result_axis = 0; axis < kept.rank; axis++) {
        view->shape[axis] = kept.shape[axis];
        view->strides[axis] = 0;
        if (!tl_has_axis(dropped, axis)) {
            view->strides[axis] = y->strides[result_axis];
            result_axis++;
        }
    }
    return TL_OK;
}

/* Sets the dtype to fold in, and returns the result's. */
static tl_dtype choose_dtypes(tl_reduce_op op, tl_folding *folding) {
    tl_dtype dtype = folding->x->dtype;
    if (op == TL_REDUCE_ANY || op == TL_REDUCE_ALL) {
        /* An integer is zero exactly when its conversion to float is. */
        folding->dtype = dtype == TL_F64 ? TL_F64 : TL_F32;
        return dtype == TL_U8 ? TL_U8 : TL_BOOL;
    }
    if ((op == TL_REDUCE_SUM || op == TL_REDUCE_PRODUCT) && !tl_is_float(dtype)) {
        folding->dtype = TL_I64;
        return TL_I64;
    }
    return op == TL_REDUCE_ARGMIN || op == TL_REDUCE_ARGMAX ? TL_I64 : dtype;
}

/* The sum, mean or L2 norm of floats. If a partial sum overflows or underflows, the rows are
 * rescaled and summed again, since the result may still be in range. A new `y` may be written
 * before a failure, so a plain sum goes straight into it. */
static tl_status sum_without_overflow(tl_context *ctx, tl_reduce_op op, tl_folding folding,
                                      tl_tensor *y, bool y_is_new) {
    const tl_reduce_kernels *kernels = tl_reduce_kernels_for(ctx->isa, folding.dtype);
    const bool is_mean = op == TL_REDUCE_MEAN, root = op == TL_REDUCE_L2_NORM;
    tl_quotient quotient = {is_mean ? (double)tl_count_along(folding.x, folding.axes) : 1,
                            .root = root};
    tl_fold_op fold = root ? TL_FOLD_SQUARES : TL_FOLD_SUM;
    tl_tensor *sums = y, *scales;
    bool direct = op == TL_REDUCE_SUM && y_is_new && y->dtype == folding.dtype;
    TL_TRY(direct ? tl_fold_into(ctx, &folding, fold, NULL, y)
                  : tl_fold(ctx, &folding, fold, NULL, &sums));
    TL_TRY(tl_rescale(ctx, &folding, sums, root, &scales));
    if (scales != NULL) {
        TL_TRY(tl_fold_into(ctx, &folding, fold, NULL, sums));
        tl_finish_fold(ctx, kernels->divide, quotient, sums, NULL, sums);
        tl_finish_fold(ctx, is_mean ? kernels->unscale_mean : kernels->unscale, quotient, sums,
                       scales, y);
    } else if (!direct) {
        tl_finish_fold(ctx, kernels->divide, quotient, sums, NULL, y);
    }
    return TL_OK;
}

/* argmin, argmax and log-sum-exp: a first pass finds the extreme, and a second uses it. */
static tl_status reduce_in_two_passes(tl_context *ctx, tl_reduce_op op, const tl_folding *folding,
                                      tl_fold_op fold, const tl_tensor *y) {
    const tl_reduce_kernels *kernels = tl_reduce_kernels_for(ctx->isa, folding->dtype);
    tl_tensor *first, *sums;
    TL_TRY(tl_fold(ctx, folding, fold, NULL, &first));
    if (op == TL_REDUCE_ARGMIN || op == TL_REDUCE_ARGMAX) {
        tl_fold_op find = tl_is_float(folding->dtype) ? TL_FOLD_FIND : TL_FOLD_INTEGER_FIND;
        return tl_fold_into(ctx, folding, find, first, y);
    }
    TL_TRY(tl_fold(ctx, folding, TL_FOLD_EXPONENTIALS, first, &sums));
    tl_finish_fold(ctx, kernels->log_sum, (tl_quotient){0}, sums, first, y);
    return TL_OK;
}

/* Whether the f32 or f64 values that are kept for each row would be a large, widened result. */
static bool needs_blocks(const tl_tensor *y) {
    return tl_is_narrow(y->dtype) && tl_count(y) > TL_FOLD_BLOCK_ROWS;
}

static tl_status sum_block(tl_context *ctx, const tl_folding *folding, tl_tensor *y,
                           const void *op) {
    return sum_without_overflow(ctx, *(const tl_reduce_op *)op, *folding, y, true);
}

static tl_status log_sum_exp_block(tl_context *ctx, const tl_folding *folding, tl_tensor *y,
                                   const void *unused) {
    (void)unused;
    return reduce_in_two_passes(ctx, TL_REDUCE_LOG_SUM_EXP, folding, TL_FOLD_MAX, y);
}

static tl_status reduce(tl_context *ctx, reduce_request *request, tl_tensor **result) {
    const tl_reduce_op op = request->resolved.op;
    reduce_rule rule = rule_of(op);
    TL_REQUIRE(ctx, rule.dtypes != 0, TL_ERR_ARGUMENT, "there is no reduction %" PRIu32, op);
    tl_folding folding;
    TL_TRY(check_request(ctx, request, rule.dtypes, &folding));
    bool needs_an_element =
        rule.integer_fold == TL_FOLD_INTEGER_MIN || rule.integer_fold == TL_FOLD_INTEGER_MAX;
    TL_REQUIRE(ctx, !needs_an_element || tl_count_along(request->x, folding.axes) > 0, TL_ERR_SHAPE,
               "there is no element to pick along an empty axis of %s",
               tl_shape_of(request->x).text);
    tl_dtype dtype = choose_dtypes(op, &folding);
    tl_fold_op fold = tl_is_float(folding.dtype) ? rule.float_fold : rule.integer_fold;
    bool is_new = result != NULL && *result == NULL;
    tl_tensor y;
    TL_TRY(reduced_result(ctx, &folding, request->keep_axes, dtype, result, &y));
    switch (op) {
    case TL_REDUCE_SUM:
    case TL_REDUCE_MEAN:
    case TL_REDUCE_L2_NORM:
        if (needs_blocks(&y)) {
            return tl_fold_in_blocks(ctx, &folding, TL_FOLD_BLOCK_ROWS, sum_block, &op, &y, is_new);
        }
        if (tl_is_float(folding.dtype)) {
            return sum_without_overflow(ctx, op, folding, &y, is_new);
        }
        break;
    case TL_REDUCE_ARGMIN:
    case TL_REDUCE_ARGMAX:
    case TL_REDUCE_LOG_SUM_EXP:
        if (needs_blocks(&y)) {
            return tl_fold_in_blocks(ctx, &folding, TL_FOLD_BLOCK_ROWS, log_sum_exp_block, NULL, &y,
                                     is_new);
        }
        return reduce_in_two_passes(ctx, op, &folding, fold, &y);
    case TL_REDUCE_ANY:
    case TL_REDUCE_ALL:
        y.dtype = TL_BOOL; /* so that u8 too gets 0 or 1 */
        break;
    default:
        break;
    }
    return tl_fold_into(ctx, &folding, fold, NULL, &y);
}

static tl_status call_reduce(tl_context *ctx, reduce_request *request, tl_tensor **result) {
    return TL_RECORDED(ctx, rule_of(request->resolved.op).name, reduce(ctx, request, result),
                       TL_RULE_REDUCE, TL_INPUTS(request->x), TL_RESULTS(result),
                       TL_ATTRIBUTES(request->resolved));
}

tl_status tl_reduce(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, const int32_t *axes,
                    size_t axis_count, bool keep_axes, tl_tensor **result) {
    reduce_request request = {x, axes, axis_count, .keep_axes = keep_axes, .resolved.op = op};
    return call_reduce(ctx, &request, result);
}

tl_status tl_op_sum(tl_context *ctx, const tl_tensor *x, const int32_t *axes, size_t axis_count,
                    tl_tensor **result) {
    reduce_request request = {x, axes, axis_count, .resolved.op = TL_REDUCE_SUM};
    return TL_NESTED(ctx, "sum", reduce(ctx, &request, result));
}

tl_status tl_reduce_all(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, tl_tensor **result) {
    reduce_request request = {x, .all_axes = true, .resolved.op = op};
    return call_reduce(ctx, &request, result);
}

static tl_status variance_block(tl_context *ctx, const tl_folding *given, tl_tensor *y,
                                const void *job) {
    const double correction = ((const tl_reduction *)job)->correction;
    const bool root = ((const tl_reduction *)job)->op == TL_REDUCE_DEVIATION;
    tl_folding folding = *given;
    tl_moments moments;
    TL_TRY(tl_fold_moments(ctx, &folding, &moments));
    tl_tensor *scales;
    TL_TRY(tl_rescale(ctx, &folding, moments.squares, true, &scales));
    if (scales != NULL) {
        TL_TRY(tl_fold_moments(ctx, &folding, &moments));
    }
    double count = (double)tl_count_along(folding.x, folding.axes);
    tl_quotient quotient = {count > correction ? count - correction : 0, root, count};
    const tl_reduce_kernels *kernels = tl_reduce_kernels_for(ctx->isa, TL_F64);
    const tl_tensor *spread = scales != NULL ? moments.squares : y;
    tl_finish_fold(ctx, kernels->variance, quotient, moments.squares, moments.offsets, spread);
    /* A variance is scaled by the square of the scale, which may overflow, so unscale it twice. */
    for (int left = root ? 1 : 2; scales != NULL && left > 0; left--) {
        tl_finish_fold(ctx, kernels->unscale, quotient, spread, scales, left > 1 ? spread : y);
    }
    return TL_OK;
}

static tl_status variance(tl_context *ctx, reduce_request *request, tl_tensor **result) {
    const tl_reduction *rule = &request->resolved;
    tl_folding folding;
    TL_TRY(check_request(ctx, request, TL_FLOATS, &folding));
    TL_REQUIRE(ctx, !__builtin_isnan(rule->correction), TL_ERR_ARGUMENT, "correction is NaN");
    folding.dtype = TL_F64;
    const bool is_new = result != NULL && *result == NULL;
    tl_tensor y;
    TL_TRY(reduced_result(ctx, &folding, request->keep_axes, request->x->dtype, result, &y));
    if (needs_blocks(&y)) {
        return tl_fold_in_blocks(ctx, &folding, TL_FOLD_BLOCK_ROWS, variance_block, rule, &y,
                                 is_new);
    }
    return variance_block(ctx, &folding, &y, rule);
}

tl_status tl_variance(tl_context *ctx, const tl_tensor *x, const int32_t *axes, size_t axis_count,
                      bool keep_axes, double correction, tl_tensor **result) {
    reduce_request request = {x, axes, axis_count, .keep_axes = keep_axes,
                              .resolved = {TL_REDUCE_VARIANCE, .correction = correction}};
    return TL_RECORDED(ctx, "variance", variance(ctx, &request, result), TL_RULE_REDUCE,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(request.resolved));
}

tl_status tl_standard_deviation(tl_context *ctx, const tl_tensor *x, const int32_t *axes,
                                size_t axis_count, bool keep_axes, double correction,
                                tl_tensor **result) {
    reduce_request request = {x, axes, axis_count, .keep_axes = keep_axes,
                              .resolved = {TL_REDUCE_DEVIATION, .correction = correction}};
    return TL_RECORDED(ctx, "standard_deviation", variance(ctx, &request, result), TL_RULE_REDUCE,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(request.resolved));
}

static tl_status cumulative_sum(tl_context *ctx, const tl_tensor *x, int32_t axis,
                                tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    tl_axes axes;
    TL_TRY(tl_resolve_axes(ctx, x->rank, &axis, 1, &axes));
    bool floating = tl_is_float(x->dtype);
    tl_dtype dtype = tl_compute_dtype(x->dtype);
    tl_result_spec spec = {floating ? x->dtype : TL_I64, x->shape, x->rank, x, .in_place = true};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    const tl_reduce_kernels *kernels = tl_reduce_kernels_for(ctx->isa, dtype);
    tl_row_job job = {
        .kernel = floating ? kernels->running_sum : kernels->running_integer_sum,
        .across = floating ? kernels->running_sum_across : NULL,
        .element_cycles = 1.5,
        .axes = axes,
        .operands = {{x, dtype, TL_READ}, {y, floating ? dtype : TL_I64, TL_WRITE}},
    };
    return tl_for_each_row(ctx, &job);
}

tl_status tl_cumulative_sum(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **result) {
    return TL_RECORDED(ctx, "cumulative_sum", cumulative_sum(ctx, x, axis, result),
                       TL_RULE_CUMULATIVE_SUM, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES(axis));
}
