/* Repeat-interleave. It is a gather at ascending indices, and has a gather's gradient. */
#include "tenlane/select.h"

#include "ops/basic/index.h"
#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/view.h"

/* Indices are written this many at a time, whatever the count, so that small counts cost no
 * mispredicted branch. */
enum { INDICES_AT_ONCE = 4 };

/* A private copy of the counts. `step` is 0 if one count serves all positions, and otherwise 1. */
typedef struct repetition {
    const int64_t *counts;
    int64_t step, positions, total;
} repetition;

static tl_status read_counts(tl_context *ctx, const tl_tensor *repeats, int64_t positions,
                             repetition *plan) {
    TL_TRY(tl_check_rank(ctx, "repeats", repeats, 0, 1));
    TL_REQUIRE(ctx, tl_count(repeats) == 1 || tl_count(repeats) == positions, TL_ERR_SHAPE,
               "repeats has %" PRId64 " counts, expected one, or one for each of %" PRId64
               " positions",
               tl_count(repeats), positions);
    const tl_tensor collapsed = tl_without_repeats(repeats), *distinct = &collapsed;
    TL_TRY(tl_snapshot(ctx, &distinct, TL_I64, TL_LAYOUT_ROW_MAJOR));
    const int64_t *counts = (const int64_t *)distinct->data, count = tl_count(distinct);
    size_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        TL_REQUIRE(ctx, counts[i] >= 0, TL_ERR_ARGUMENT, "repeats has a negative count: %" PRId64,
                   counts[i]);
        total = tl_size_sum(total, (size_t)counts[i]);
    }
    total = count == 1 ? tl_size_product(total, (size_t)positions) : total;
    TL_REQUIRE(ctx, total <= (size_t)1 << TL_COUNT_BITS, TL_ERR_LIMIT,
               "the sum of repeats is past the limit of 2^%d elements", TL_COUNT_BITS);
    *plan = (repetition){counts, count != 1, positions, (int64_t)total};
    return TL_OK;
}

/* Sets `*indices` to the position that each position of the result repeats. */
static tl_status list_positions(tl_context *ctx, repetition plan, tl_tensor *indices) {
    tl_tensor *padded;
    TL_TRY(tl_temporary(ctx, TL_I64, &(int64_t){plan.total + INDICES_AT_ONCE}, 1, &padded));
    int64_t *next = (int64_t *)padded->data;
    for (int64_t position = 0; position < plan.positions; position++) {
        int64_t *const end = next + plan.counts[position * plan.step];
        do {
            for (size_t i = 0; i < INDICES_AT_ONCE; i++) {
                next[i] = position;
            }
            next += INDICES_AT_ONCE;
        } while (next < end);
        next = end;
    }
    *indices = tl_sliced(padded, 0, 0, plan.total, 1);
    return TL_OK;
}

/* Copies `x`, broadcast along a new axis after `axis`, to `y` with that axis split in two. */
static void repeat_evenly(tl_context *ctx, const tl_tensor *x, size_t axis, int64_t count,
                          const tl_tensor *y) {
    const tl_tensor from = tl_unsqueezed(x, axis + 1);
    tl_tensor to = tl_unsqueezed(y, axis);
    to.shape[axis] = x->shape[axis];
    to.shape[axis + 1] = count;
    to.strides[axis] = count * to.strides[axis + 1];
    tl_copy_elements(ctx, &from, &to);
}

static tl_status repeat_interleave(tl_context *ctx, const tl_tensor *x, const tl_tensor *repeats,
                                   int32_t given_axis, tl_tensor **result) {
    size_t axis;
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_input(ctx, "repeats", repeats, TL_INTEGERS));
    TL_TRY(tl_resolve_axis(ctx, x->rank, given_axis, &axis));
    tl_tensor from = tl_at_least_1d(x), shaped = from, indices, *y;
    repetition plan;
    TL_TRY(read_counts(ctx, repeats, from.shape[axis], &plan));
    shaped.shape[axis] = plan.total;
    TL_TRY(
        tl_result(ctx, result, &(tl_result_spec){x->dtype, shaped.shape, .rank = from.rank}, &y));
    if (tl_count(y) == 0) {
        tl_tensor *none;
        TL_TRY(tl_temporary(ctx, TL_I64, y->shape, y->rank, &none));
        return tl_keep(ctx, none);
    }
    if (plan.step == 0 && plan.counts[0] >= TL_SHORT_ROW && from.rank < TL_MAX_RANK &&
        !tl_is_recording(ctx)) {
        repeat_evenly(ctx, &from, axis, plan.counts[0], y);
        return TL_OK;
    }
    TL_TRY(list_positions(ctx, plan, &indices));
    while (indices.rank < from.rank - axis) {
        indices = tl_unsqueezed(&indices, indices.rank);
    }
    indices = tl_broadcast_to(&indices, y->shape, y->rank);
    TL_TRY(tl_keep(ctx, &indices));
    return tl_gather_elements(ctx, &from, tl_only_axis(axis), &indices,
                              tl_choices_along(&from, axis), y);
}

tl_status tl_repeat_interleave(tl_context *ctx, const tl_tensor *x, const tl_tensor *repeats,
                               int32_t axis, tl_tensor **result) {
    return TL_RECORDED(ctx, "repeat_interleave", repeat_interleave(ctx, x, repeats, axis, result),
                       TL_RULE_GATHER, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(axis));
}
