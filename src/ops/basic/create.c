/* New tensors of constants, ranges and identity matrices. */
#include "tenlane/create.h"

#include "ops/basic/exact.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <math.h>

/* `value` points to a double or an int64_t, as `value_dtype` says. `approximate` is the same value
 * as a double, for the range check. */
static tl_status full(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                      const void *value, tl_dtype value_dtype, double approximate,
                      tl_tensor **out) {
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_ALL_DTYPES));
    if (dtype != value_dtype) {
        TL_TRY(tl_check_value(ctx, "value", approximate, dtype));
    }
    TL_TRY(tl_result_new(ctx, dtype, shape, rank, out));
    tl_tensor scalar = tl_over(value, value_dtype, NULL, 0);
    tl_copy_elements(ctx, &scalar, *out);
    return TL_OK;
}

/* These two are map kernels, whose parameters are the start and the step. */
static void float_range(size_t count, void *const *operands, const void *parameters,
                        int64_t position) {
    double start = ((const double *)parameters)[0], step = ((const double *)parameters)[1];
    double *to = operands[0];
    for (size_t i = 0; i < count; i++) {
        to[i] = start + (double)(position + (int64_t)i) * step;
    }
}

static void integer_range(size_t count, void *const *operands, const void *parameters,
                          int64_t position) {
    uint64_t start = ((const uint64_t *)parameters)[0], step = ((const uint64_t *)parameters)[1];
    uint64_t *to = operands[0];
    for (size_t i = 0; i < count; i++) {
        to[i] = start + ((uint64_t)position + i) * step;
    }
}

static tl_status make_range(tl_context *ctx, tl_dtype dtype, uint64_t count, tl_dtype work,
                            const void *start_and_step, tl_tensor **out) {
    TL_REQUIRE(ctx, count <= INT64_MAX, TL_ERR_LIMIT, "the range has 2^63 elements or more");
    TL_TRY(tl_result_new(ctx, dtype, &(int64_t){(int64_t)count}, 1, out));
    tl_map(ctx, &(tl_map_job){.kernel = work == TL_I64 ? integer_range : float_range,
                              .parameters = start_and_step,
                              .element_cycles = 1.5,
                              .order = TL_ORDER_LOGICAL,
                              .operand_count = 1,
                              .operands = {{*out, work, TL_WRITE}}});
    return TL_OK;
}

static tl_status check_step(tl_context *ctx, bool up, bool down, bool stop_above, bool stop_below) {
    TL_REQUIRE(ctx, up || down, TL_ERR_ARGUMENT, "step is zero");
    TL_REQUIRE(ctx, up ? !stop_below : !stop_above, TL_ERR_ARGUMENT, "step leads away from stop");
    return TL_OK;
}

static tl_status check_ends(tl_context *ctx, tl_dtype dtype, double first, double last) {
    TL_TRY(tl_check_value(ctx, "start", first, dtype));
    return tl_check_value(ctx, "the last element", last, dtype);
}

static tl_status arange_int(tl_context *ctx, tl_dtype dtype, int64_t start, int64_t stop,
                            int64_t step, tl_tensor **out) {
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_NUMBERS));
    bool up = step > 0;
    TL_TRY(check_step(ctx, up, (step < 0), (stop > start), (stop < start)));
    /* The distance can pass INT64_MAX. */
    uint64_t distance = up ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    uint64_t count = tl_divide_up(distance, up ? (uint64_t)step : -(uint64_t)step);
    if (count > 0) {
        int64_t last = (int64_t)((uint64_t)start + (count - 1) * (uint64_t)step);
        TL_TRY(tl_is_float(dtype)
                   ? check_ends(ctx, dtype, (double)start, (double)last)
                   : tl_check_holds(ctx, dtype, up ? start : last, up ? last : start));
    }
    return make_range(ctx, dtype, count, TL_I64, (const int64_t[]){start, step}, out);
}

static bool is_i64(double value) {
    return value >= -0x1p63 && value < 0x1p63 && (double)(int64_t)value == value;
}

static tl_status arange(tl_context *ctx, tl_dtype dtype, double start, double stop, double step,
                        tl_tensor **out) {
    TL_TRY(tl_check_dtype(ctx, "dtype", dtype, TL_NUMBERS));
    if (!tl_is_float(dtype)) {
        TL_REQUIRE(ctx, is_i64(start) && is_i64(stop) && is_i64(step), TL_ERR_ARGUMENT,
                   "for %s, start, stop and step must be whole numbers that i64 holds",
                   tl_dtype_name(dtype));
        return arange_int(ctx, dtype, (int64_t)start, (int64_t)stop, (int64_t)step, out);
    }
    TL_REQUIRE(ctx, isfinite(start) && isfinite(stop) && isfinite(step), TL_ERR_ARGUMENT,
               "start, stop and step must be finite");
    TL_TRY(check_step(ctx, (step > 0), (step < 0), (stop > start), (stop < start)));
    double count = ceil((stop - start) / step);
    if (count > 0 && count < 0x1p63) {
        TL_TRY(check_ends(ctx, dtype, start, start + (count - 1) * step));
    }
    return make_range(ctx, dtype, count < 0x1p63 ? (uint64_t)count : UINT64_MAX, TL_F64,
                      (const double[]){start, step}, out);
}

static tl_status identity(tl_context *ctx, tl_dtype dtype, int64_t rows, int64_t columns,
                          tl_tensor **out) {
    TL_TRY(tl_result_new(ctx, dtype, (const int64_t[]){rows, columns}, 2, out));
    tl_fill_elements(ctx, 0, *out);
    tl_tensor diagonal = **out;
    diagonal.rank = 1;
    diagonal.shape[0] = tl_min_int(rows, columns);
    diagonal.strides[0] = columns + 1;
    tl_fill_elements(ctx, 1, &diagonal);
    return TL_OK;
}

tl_status tl_tensor_full(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                         double value, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "full", out, full(ctx, dtype, shape, rank, &value, TL_F64, value, out));
}

tl_status tl_tensor_full_int(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                             int64_t value, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "full_int", out,
                       full(ctx, dtype, shape, rank, &value, TL_I64, (double)value, out));
}

tl_status tl_tensor_arange(tl_context *ctx, tl_dtype dtype, double start, double stop, double step,
                           tl_tensor **out) {
    return TL_CALL_OUT(ctx, "arange", out, arange(ctx, dtype, start, stop, step, out));
}

tl_status tl_tensor_arange_int(tl_context *ctx, tl_dtype dtype, int64_t start, int64_t stop,
                               int64_t step, tl_tensor **out) {
    return TL_CALL_OUT(ctx, "arange_int", out, arange_int(ctx, dtype, start, stop, step, out));
}

tl_status tl_tensor_identity(tl_context *ctx, tl_dtype dtype, int64_t rows, int64_t columns,
                             tl_tensor **out) {
    return TL_CALL_OUT(ctx, "identity", out, identity(ctx, dtype, rows, columns, out));
}
