/* Constants, ranges and identity matrices. */
#include "support/support.h"

#include <math.h>

TEST(create, full_and_identity_work_in_every_dtype) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        double v = dtype == TL_BOOL ? 1 : dtype <= TL_BF16 ? 2.5 : 2, w = dtype == TL_BOOL ? 1 : 7;
        assert_values(RESULT(tl_tensor_full, dtype, SHAPE(1, 3), 2.5), SHAPE(1, 3),
                      VALUES(v, v, v));
        assert_values(RESULT(tl_tensor_full_int, dtype, SCALAR, 7), SCALAR, &w, 1);
        assert_values(RESULT(tl_tensor_identity, dtype, 2, 3), SHAPE(2, 3),
                      VALUES(1, 0, 0, 0, 1, 0));
        assert_values(RESULT(tl_tensor_identity, dtype, 3, 2), SHAPE(3, 2),
                      VALUES(1, 0, 0, 1, 0, 0));
        assert_values(RESULT(tl_tensor_identity, dtype, 3, 0), SHAPE(3, 0), NULL, 0);
        assert_values(RESULT(tl_tensor_full, dtype, SHAPE(0), 1), SHAPE(0), NULL, 0);
    }
}

TEST(create, arange_gives_pytorch_s_elements) {
    assert_values(RESULT(tl_tensor_arange, TL_F16, 1, 2.5, 0.5), SHAPE(3), VALUES(1, 1.5, 2));
    assert_values(RESULT(tl_tensor_arange, TL_I8, 5, -3, -3), SHAPE(3), VALUES(5, 2, -1));
    assert_values(RESULT(tl_tensor_arange_int, TL_U8, 254, 256, 1), SHAPE(2), VALUES(254, 255));
    assert_values(RESULT(tl_tensor_arange_int, TL_F32, 0, 5, 2), SHAPE(3), VALUES(0, 2, 4));
    assert_values(RESULT(tl_tensor_arange, TL_F32, 3, 3, -1), SHAPE(0), NULL, 0);
    cr_assert_eq(tl_tensor_count(RESULT(tl_tensor_arange, TL_F64, 1, 1.3, 0.1)), 4);
}

TEST(create, arange_spans_all_of_i64) {
    tl_tensor *x = RESULT(tl_tensor_arange_int, TL_I64, INT64_MIN, INT64_MAX, INT64_MAX);
    cr_assert_eq(tl_tensor_count(x), 3);
    cr_assert_arr_eq(tl_tensor_data(x), ((int64_t[]){INT64_MIN, -1, INT64_MAX - 1}), 24);
    x = RESULT(tl_tensor_arange_int, TL_I64, INT64_MAX, INT64_MIN, INT64_MIN);
    cr_assert_eq(tl_tensor_count(x), 2);
    cr_assert_arr_eq(tl_tensor_data(x), ((int64_t[]){INT64_MAX, -1}), 16);
}

static tl_status compute_range(tl_context *context, const void *dtype, tl_tensor **result) {
    return *(const tl_dtype *)dtype == TL_F32
               ? tl_tensor_arange(context, TL_F32, -7, 193.05, 0.1, result)
               : tl_tensor_arange_int(context, TL_I16, -70, 1931, 1, result);
}

TEST(create, a_long_range_does_not_drift) {
    tl_tensor *floats = zeros(TL_F32, SHAPE(2001)), *integers = zeros(TL_I16, SHAPE(2001));
    for (int64_t i = 0; i < 2001; i++) {
        set_element(floats, i, -7 + (double)i * 0.1);
        set_element(integers, i, (double)(i - 70));
    }
    assert_everywhere(compute_range, &(tl_dtype){TL_F32}, floats, 0, 0);
    assert_everywhere(compute_range, &(tl_dtype){TL_I16}, integers, 0, 0);
}

TEST(create, refuses_bad_arguments) {
    tl_tensor **out = slot();
    assert_status(tl_tensor_full(ctx, TL_U8, SHAPE(2), 256, out), TL_ERR_ARGUMENT, "fit u8");
    assert_status(tl_tensor_full(ctx, TL_I64, SHAPE(2), NAN, out), TL_ERR_ARGUMENT, "fit i64");
    assert_status(tl_tensor_full_int(ctx, TL_I8, SHAPE(2), -129, out), TL_ERR_ARGUMENT, "fit i8");
    assert_status(tl_tensor_full(ctx, 99, SHAPE(2), 0, out), TL_ERR_DTYPE, "99");
    assert_status(tl_tensor_full(ctx, TL_F32, SHAPE(2), 0, NULL), TL_ERR_ARGUMENT, "out is NULL");
    assert_status(tl_tensor_identity(ctx, TL_F32, -1, 2, out), TL_ERR_SHAPE, "-1");
    assert_status(tl_tensor_arange(ctx, TL_F32, 0, 1, 0, out), TL_ERR_ARGUMENT, "step is zero");
    assert_status(tl_tensor_arange(ctx, TL_F32, 0, 1, -1, out), TL_ERR_ARGUMENT, "away from stop");
    assert_status(tl_tensor_arange_int(ctx, TL_I32, 1, 0, 1, out), TL_ERR_ARGUMENT, "away from");
    assert_status(tl_tensor_arange(ctx, TL_F32, 0, INFINITY, 1, out), TL_ERR_ARGUMENT, "finite");
    assert_status(tl_tensor_arange(ctx, TL_I32, 0, 3, 0.5, out), TL_ERR_ARGUMENT, "whole numbers");
    assert_status(tl_tensor_arange(ctx, TL_U8, 0, 257, 1, out), TL_ERR_ARGUMENT, "0 to 255");
    assert_status(tl_tensor_arange(ctx, TL_BOOL, 0, 2, 1, out), TL_ERR_DTYPE, "bool");
    assert_status(tl_tensor_arange(ctx, TL_F32, 0, 1e300, 1e-300, out), TL_ERR_LIMIT, "2^63");
    cr_assert_null(*out);
}

TEST(create, a_finite_value_never_becomes_infinite) {
    static const double limits[][2] = {[TL_F32] = {0x1.FFFFFEFp127, 0x1.FFFFFFp127},
                                       [TL_F16] = {65519, 65520},
                                       [TL_BF16] = {0x1.FEFp127, 0x1.FFp127}};
    static const tl_dtype dtypes[] = {TL_F32, TL_F16, TL_BF16};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        const tl_dtype dtype = dtypes[i];
        const double inside = limits[dtype][0], past = limits[dtype][1];
        tl_tensor *x = RESULT(tl_tensor_full, dtype, SHAPE(1), inside), *y = NULL;
        cr_assert(isfinite(element(x, 0)));
        assert_status(tl_fill(ctx, -past, x), TL_ERR_ARGUMENT, "does not fit");
        assert_status(tl_tensor_full(ctx, dtype, SCALAR, past, &y), TL_ERR_ARGUMENT, "infinite");
        assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(1, 1), past, &y), TL_ERR_ARGUMENT,
                      "value");
        assert_status(tl_tensor_arange(ctx, dtype, 0, 2 * past, past, &y), TL_ERR_ARGUMENT,
                      "last element");
        assert_status(tl_random_normal(ctx, past, 1, x), TL_ERR_ARGUMENT, "mean");
        assert_ok(tl_fill(ctx, -INFINITY, x));
        assert_values(x, SHAPE(1), VALUES(-INFINITY));
    }
    assert_status(tl_fill_int(ctx, 70000, zeros(TL_F16, SCALAR)), TL_ERR_ARGUMENT, "f16");
    assert_status(tl_tensor_arange_int(ctx, TL_F16, 70000, 0, -1, slot()), TL_ERR_ARGUMENT,
                  "start");
}
