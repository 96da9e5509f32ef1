/* Repeat-interleave. It is a gather at ascending indices, and has a gather's gradient. */
#include "tenlane/select.h"

#include "core/parallel.h"
#include "ops/basic/index.h"
#include "ops/select/traverse.h"
#include "tape/record.h"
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

/* Sets `*indices`, in the shape of `y`, to the position along `axis` that each element repeats. */
static tl_status list_positions(tl_context *ctx, repetition plan, const tl_tensor *y, size_t axis,
                                tl_tensor *indices) {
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
    const tl_tensor list = tl_sliced(padded, 0, 0, plan.total, 1);
    *indices = tl_spread_along(&list, axis, y);
    return TL_OK;
}

typedef struct repeat_job {
    tl_piece_reader x;
    size_t repeats;
    char *y;
} repeat_job;

static void repeat_elements(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const repeat_job *job = argument;
    for (size_t start = begin; start < end; start += TL_PIECE_LENGTH) {
        tl_piece buffer;
        tl_element_kernels_for(job->x.isa, job->x.to)
            ->repeat(tl_min_size(end - start, TL_PIECE_LENGTH),
                     tl_read_piece(&job->x, (int64_t)start, &buffer), job->repeats,
                     job->y + start * job->repeats * tl_element_size(job->x.to));
    }
}

/* Repeats every element of `x` alike, into a row-major `y`. That needs no indices. */
static void repeat_each(tl_context *ctx, const tl_tensor *x, int64_t repeats, const tl_tensor *y) {
    repeat_job job = {.repeats = (size_t)repeats, .y = y->data};
    tl_piece_reader_init(&job.x, ctx->isa, x, x->dtype);
    tl_parallel(ctx, (size_t)tl_count(x), 2 + 0.25 * (double)repeats, repeat_elements, &job);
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
    const bool each_alike = plan.step == 0 && tl_has_layout(y, TL_LAYOUT_ROW_MAJOR) &&
                            tl_count_along(y, tl_axis_range(axis + 1, y->rank)) == 1;
    if (!each_alike || tl_is_recording(ctx)) {
        TL_TRY(list_positions(ctx, plan, y, axis, &indices));
        TL_TRY(tl_keep(ctx, &indices));
    }
    if (each_alike) {
        repeat_each(ctx, &from, plan.counts[0], y);
        return TL_OK;
    }
    return tl_gather_elements(ctx, &from, tl_only_axis(axis), &indices,
                              tl_choices_along(&from, axis), y);
}

tl_status tl_repeat_interleave(tl_context *ctx, const tl_tensor *x, const tl_tensor *repeats,
                               int32_t axis, tl_tensor **result) {
    return TL_RECORDED(ctx, "repeat_interleave", repeat_interleave(ctx, x, repeats, axis, result),
                       TL_RULE_GATHER, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(axis));
}
