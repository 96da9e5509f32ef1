/* Comparing two tensors within a tolerance. */
#include "tenlane/allclose.h"

#include "core/options.h"
#include "ops/basic/validate.h"
#include "tensor/check.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <string.h>

static void describe_worst(const tl_context *ctx, const tl_tensor *actual,
                           const tl_tensor *expected, const tl_findings *findings,
                           tl_closeness *report) {
    /* If another process changed the worst pair between the two passes, the second found none. */
    report->worst_index = findings->first < report->count ? findings->first : 0;
    tl_iterator iterator;
    tl_cursor cursor;
    tl_iterator_init(&iterator, (const tl_tensor *[]){actual, expected}, 2, TL_ORDER_LOGICAL);
    tl_cursor_seek(&cursor, &iterator, report->worst_index);
    double *values[] = {&report->worst_actual, &report->worst_expected};
    for (size_t i = 0; i < 2; i++) {
        tl_copy_run(ctx->isa, 1, cursor.data[i], actual->dtype, 0, values[i], TL_F64,
                    sizeof(double));
    }
    int64_t bits = findings->worst & INT64_MAX;
    memcpy(&report->worst_difference, &bits, sizeof bits);
}

static tl_status allclose(tl_context *ctx, const tl_tensor *actual, const tl_tensor *expected,
                          tl_validation validation, tl_closeness *report) {
    TL_TRY(tl_check_any_input(ctx, "actual", actual));
    TL_TRY(tl_check_matching(ctx, "expected", expected, actual));
    TL_REQUIRE(ctx, validation.rtol >= 0 && validation.atol >= 0, TL_ERR_ARGUMENT,
               "rtol and atol must be 0 or more");
    TL_REQUIRE_POINTER(ctx, report);
    TL_REQUIRE(ctx, report->size >= TL_SIZE_THROUGH(report, worst_difference), TL_ERR_ARGUMENT,
               "report->size is %zu: set it to sizeof(tl_closeness)", report->size);
    tl_tensor broadcast = *actual;
    TL_TRY(tl_broadcast_shapes(ctx, broadcast.shape, &broadcast.rank, expected->shape,
                               expected->rank));
    tl_tensor checked;
    TL_TRY(tl_describe(ctx, actual->dtype, broadcast.shape, broadcast.rank, &checked));
    broadcast = tl_broadcast_to(actual, checked.shape, checked.rank);

    const tl_validate_kernels *kernels = tl_validate_kernels_for(ctx->isa);
    tl_dtype work = actual->dtype == TL_I64 ? TL_I64 : TL_F64;
    tl_findings findings = {.worst = INT64_MIN, .first = INT64_MAX};
    validation.findings = &findings;
    validation.integers = work == TL_I64;
    tl_map_job job = {.kernel = kernels->compare,
                      .parameters = &validation,
                      .element_cycles = 2,
                      .operand_count = 2,
                      .operands = {{&broadcast, work, TL_READ}, {expected, work, TL_READ}}};
    tl_map(ctx, &job);
    *report = (tl_closeness){.size = report->size,
                             .count = tl_count(&broadcast),
                             .different = findings.count,
                             .worst_index = -1};
    if (report->count > 0) {
        job.kernel = kernels->locate;
        job.order = TL_ORDER_LOGICAL;
        tl_map(ctx, &job);
        describe_worst(ctx, &broadcast, expected, &findings, report);
    }
    return TL_OK;
}

tl_status tl_allclose(tl_context *ctx, const tl_tensor *actual, const tl_tensor *expected,
                      double rtol, double atol, bool equal_nan, tl_closeness *report) {
    tl_validation validation = {.rtol = rtol, .atol = atol, .equal_nan = equal_nan};
    return TL_CALL(ctx, "allclose", allclose(ctx, actual, expected, validation, report));
}
