/* Searchsorted. */
#include "tenlane/select.h"

#include "kernels/select/search.h"
#include "ops/basic/index.h"
#include "ops/select/traverse.h"
#include "tensor/copy.h"
#include "tensor/result.h"

enum { STEP_CYCLES = 2 };

static tl_status searchsorted(tl_context *ctx, const tl_tensor *sorted, const tl_tensor *values,
                              bool right, tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "sorted", sorted));
    TL_TRY(tl_check_matching(ctx, "values", values, sorted));
    TL_TRY(tl_check_rank(ctx, "sorted", sorted, 1, TL_MAX_RANK));
    const size_t last = sorted->rank - 1;
    tl_tensor starts = tl_collapsed(sorted, tl_only_axis(last)), *y;
    const tl_tensor rows = tl_collapsed(values, tl_only_axis(last));
    TL_REQUIRE(
        ctx, last == 0 || tl_has_shape(&rows, starts.shape, starts.rank), TL_ERR_SHAPE,
        "sorted is %s and values is %s: they may differ only on the last axis, unless sorted "
        "has rank 1",
        tl_shape_of(sorted).text, tl_shape_of(values).text);
    TL_TRY(
        tl_result(ctx, result, &(tl_result_spec){TL_I64, values->shape, .rank = values->rank}, &y));
    const int64_t length = sorted->shape[last];
    if (length == 0) {
        tl_fill_elements(ctx, 0, y);
        return TL_OK;
    }
    starts.rank = last == 0 ? 0 : starts.rank;
    const tl_search_parameters search = {
        sorted->dtype, length,
        tl_choices_along(sorted, last).stride * (int64_t)tl_element_size(sorted->dtype), right};
    const int steps = TL_WORD_BITS - __builtin_clzll((uint64_t)length);
    tl_for_each_run(ctx, tl_search_rows, &search, STEP_CYCLES * (steps + 1),
                    (const tl_tensor *[]){y, values, &starts}, 3);
    return TL_OK;
}

tl_status tl_searchsorted(tl_context *ctx, const tl_tensor *sorted, const tl_tensor *values,
                          bool right, tl_tensor **result) {
    return TL_CALL(ctx, "searchsorted", searchsorted(ctx, sorted, values, right, result));
}
