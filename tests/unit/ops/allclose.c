/* tl_allclose: what counts as close, and which pair it reports. */
#include "support/support.h"

#include <math.h>

static tl_closeness compared(const tl_tensor *actual, const tl_tensor *expected, double rtol,
                             double atol, bool equal_nan) {
    tl_closeness report = {.size = sizeof report};
    assert_ok(tl_allclose(ctx, actual, expected, rtol, atol, equal_nan, &report));
    return report;
}

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const tl_tensor *const *pair = user;
    tl_closeness r = {.size = sizeof r};
    assert_ok(tl_allclose(context, pair[0], pair[1], 0.25, 0.5, false, &r));
    double fields[] = {(double)r.count, (double)r.different, (double)r.worst_index,
                       r.worst_actual,  r.worst_expected,    r.worst_difference};
    return tl_tensor_from_data(ctx, TL_F64, SHAPE(6), fields, sizeof fields, result);
}

TEST(allclose, counts_and_finds_the_first_worst_pair_in_every_dtype) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        const tl_tensor *a = scrambled(random_tensor(dtype, SHAPE(9, 1, 31), 1), dtype);
        const tl_tensor *b = scrambled(random_tensor(dtype, SHAPE(5, 31), 2), dtype);
        double fields[6] = {9 * 5 * 31};
        for (int64_t i = 0; i < 9 * 5 * 31; i++) {
            double x = element(a, i / 155 * 31 + i % 31), y = element(b, i % 155);
            bool apart = fabs(x - y) > 0.5 + 0.25 * fabs(y);
            fields[1] += apart;
            if (apart && fabs(x - y) > fields[5]) {
                fields[2] = (double)i;
                fields[3] = x;
                fields[4] = y;
                fields[5] = fabs(x - y);
            }
        }
        assert_everywhere(compute, ((const tl_tensor *[]){a, b}),
                          tensor_of(TL_F64, SHAPE(6), fields, 6), 0, 0);
    }
}

TEST(allclose, a_failing_pair_is_worse_than_a_wider_one_that_passes) {
    tl_tensor *a = tensor_of(TL_F32, SHAPE(3), VALUES(1010, 2, 5));
    tl_tensor *b = tensor_of(TL_F32, SHAPE(3), VALUES(1000, 1, 5));
    tl_closeness report = compared(a, b, 0.1, 0, false);
    cr_assert(report.different == 1 && report.worst_index == 1);
    report = compared(a, b, 0.1, 1, false);
    cr_assert(report.different == 0 && report.worst_index == 0 && report.worst_difference == 10);
}

TEST(allclose, infinities_match_only_themselves_and_nan_only_on_request) {
    tl_tensor *a = tensor_of(TL_F32, SHAPE(7), VALUES(INFINITY, -0.0, NAN, 1, NAN, INFINITY, 1));
    tl_tensor *b =
        tensor_of(TL_F32, SHAPE(7), VALUES(INFINITY, 0, NAN, NAN, 1, -INFINITY, INFINITY));
    tl_closeness report = compared(a, b, 1, INFINITY, false);
    cr_assert(report.different == 5 && report.worst_index == 2 && isinf(report.worst_difference));
    report = compared(a, b, 0, 0, true);
    cr_assert(report.different == 4 && report.worst_index == 3 && isnan(report.worst_expected));
}

TEST(allclose, tells_large_integers_apart) {
    tl_tensor *a = RESULT(tl_tensor_full_int, TL_I64, SCALAR, INT64_MAX);
    tl_closeness report =
        compared(a, RESULT(tl_tensor_full_int, TL_I64, SCALAR, INT64_MAX - 1), 0, 0, false);
    cr_assert(report.different == 1 && report.worst_difference == 1);
    report = compared(a, RESULT(tl_tensor_full_int, TL_I64, SCALAR, INT64_MIN), 0, 9, false);
    cr_assert(report.different == 1 && report.worst_difference == 0x1p64);
}

TEST(allclose, takes_empty_tensors_and_refuses_bad_arguments) {
    tl_tensor *none = zeros(TL_F32, SHAPE(0, 3)), *x = zeros(TL_F32, SHAPE(2));
    tl_closeness r = compared(none, none, 0, 0, false);
    cr_assert(r.count == 0 && r.different == 0 && r.worst_index == -1);
    assert_status(tl_allclose(ctx, x, none, 0, 0, false, &r), TL_ERR_SHAPE, "[0, 3]");
    assert_status(tl_allclose(ctx, x, zeros(TL_F64, SHAPE(2)), 0, 0, false, &r), TL_ERR_DTYPE,
                  "f64");
    assert_status(tl_allclose(ctx, x, x, -1, 0, false, &r), TL_ERR_ARGUMENT, "rtol");
    assert_status(tl_allclose(ctx, x, x, 0, NAN, false, &r), TL_ERR_ARGUMENT, "atol");
    assert_status(tl_allclose(ctx, x, x, 0, 0, false, NULL), TL_ERR_ARGUMENT, "report is NULL");
    assert_status(tl_allclose(ctx, x, x, 0, 0, false, &(tl_closeness){0}), TL_ERR_ARGUMENT, "size");
}
