/* Masked fill, masked select and nonzero. The gradient of a masked fill is that of `where`. */
#include "tenlane/select.h"

#include "ops/basic/index.h"
#include "ops/select/bitmap.h"
#include "tape/record.h"
#include "tensor/view.h"

/* Checks `x` and `mask`, and gives `*whole` their broadcast shape. */
static tl_status check_masking(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                               tl_tensor *whole) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_input(ctx, "mask", mask, TL_ONLY(TL_BOOL)));
    *whole = *x;
    return tl_broadcast_shapes(ctx, whole->shape, &whole->rank, mask->shape, mask->rank);
}

/* Processes can fill different elements of one shared tensor concurrently. */
static tl_status fill_in_place(tl_context *ctx, tl_tensor *y, const tl_tensor *mask,
                               const tl_tensor *value) {
    TL_TRY(tl_check_destination(ctx, "result", y, TL_ONLY(value->dtype)));
    if (tl_may_overlap(mask, y)) {
        TL_TRY(tl_snapshot(ctx, &mask, TL_BOOL, TL_LAYOUT_ANY));
    }
    if (tl_may_overlap(value, y)) {
        TL_TRY(tl_snapshot(ctx, &value, value->dtype, TL_LAYOUT_ANY));
    }
    tl_for_each_run(ctx, tl_element_kernels_for(ctx->isa, y->dtype)->fill_in_place, NULL, 0.3,
                    (const tl_tensor *[]){y, mask, value}, 3);
    return TL_OK;
}

static tl_status masked_fill(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                             const tl_tensor *value, tl_tensor **result) {
    tl_tensor whole, *y;
    TL_TRY(check_masking(ctx, x, mask, &whole));
    TL_TRY(tl_check_matching(ctx, "value", value, x));
    TL_TRY(tl_broadcast_shapes(ctx, whole.shape, &whole.rank, value->shape, value->rank));
    if (result != NULL && *result != NULL && tl_is_same_view(x, *result) &&
        tl_has_shape(*result, whole.shape, whole.rank)) {
        return fill_in_place(ctx, *result, mask, value);
    }
    const tl_result_spec spec = {x->dtype, whole.shape, whole.rank, .like = x};
    TL_TRY(tl_result(ctx, result, &spec, &y));
    tl_for_each_run(ctx, tl_element_kernels_for(ctx->isa, y->dtype)->fill, NULL, 0.3,
                    (const tl_tensor *[]){y, mask, value, x}, 4);
    return TL_OK;
}

tl_status tl_masked_fill(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                         const tl_tensor *value, tl_tensor **result) {
    return TL_RECORDED(ctx, "masked_fill", masked_fill(ctx, x, mask, value, result), TL_RULE_WHERE,
                       TL_INPUTS(mask, value, x), TL_RESULTS(result));
}

typedef struct select_job {
    tl_piece_reader x;
    char *y;
    int64_t step;
} select_job;

static void copy_selected(const void *argument, const tl_selection *selection) {
    const select_job *job = argument;
    tl_piece buffer;
    tl_element_kernels_for(job->x.isa, job->x.to)
        ->compress(selection->count, selection->positions,
                   tl_read_piece(&job->x, selection->start, &buffer),
                   job->y + selection->earlier * job->step, job->step);
}

static tl_status masked_select(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                               tl_tensor **result) {
    tl_tensor whole, *y, *bitmap;
    TL_TRY(check_masking(ctx, x, mask, &whole));
    TL_TRY(tl_describe(ctx, x->dtype, whole.shape, whole.rank, &(tl_tensor){0}));
    const tl_tensor all_x = tl_broadcast_to(x, whole.shape, whole.rank);
    const tl_tensor all_mask = tl_broadcast_to(mask, whole.shape, whole.rank);
    TL_TRY(tl_bitmap_and_result(ctx, &all_mask, (tl_result_spec){x->dtype, .rank = 1}, result, &y,
                                &bitmap));
    TL_TRY(tl_keep(ctx, bitmap));
    select_job job;
    tl_piece_reader_init(&job.x, ctx->isa, &all_x, x->dtype);
    job.y = y->data;
    job.step = tl_choices_along(y, 0).stride * (int64_t)tl_element_size(y->dtype);
    tl_for_each_selection(ctx, bitmap, copy_selected, &job);
    return TL_OK;
}

tl_status tl_masked_select(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                           tl_tensor **result) {
    return TL_RECORDED(ctx, "masked_select", masked_select(ctx, x, mask, result),
                       TL_RULE_MASKED_SELECT, TL_INPUTS(x, mask), TL_RESULTS(result));
}

typedef struct coordinate_job {
    const tl_tensor *x; /* of rank 1 or more */
    int64_t *y;
} coordinate_job;

/* Coordinates are counted up like an odometer, so only a step to another row divides. */
static void write_coordinates(const void *argument, const tl_selection *selection) {
    const coordinate_job *job = argument;
    const int64_t *shape = job->x->shape;
    const size_t last = job->x->rank - 1;
    const int64_t length = shape[last];
    int64_t *y = job->y + selection->earlier * (int64_t)job->x->rank;
    int64_t row[TL_MAX_RANK] = {0};
    int64_t origin = selection->start; /* the column that position 0 would have in this row */
    for (size_t i = 0; i < selection->count; i++) {
        int64_t column = origin + selection->positions[i];
        if (column >= length) {
            int64_t carry = column / length;
            origin -= carry * length;
            column -= carry * length;
            for (size_t axis = last; carry != 0 && axis-- > 0;) {
                const int64_t sum = row[axis] + carry;
                carry = sum < shape[axis] ? 0 : sum / shape[axis];
                row[axis] = sum - carry * shape[axis];
            }
        }
        _Pragma("GCC unroll 8") for (size_t axis = 0; axis < TL_MAX_RANK - 1; axis++) {
            if (axis == last) {
                break;
            }
            *y++ = row[axis];
        }
        *y++ = column;
    }
}

static tl_status nonzero(tl_context *ctx, const tl_tensor *x, tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    const tl_result_spec spec = {TL_I64, (const int64_t[]){0, (int64_t)x->rank}, 2,
                                 .work_layout = TL_LAYOUT_ROW_MAJOR};
    tl_tensor *y, *bitmap;
    TL_TRY(tl_bitmap_and_result(ctx, x, spec, result, &y, &bitmap));
    if (x->rank > 0) {
        tl_for_each_selection(ctx, bitmap, write_coordinates,
                              &(coordinate_job){x, (int64_t *)y->data});
    }
    return TL_OK;
}

tl_status tl_nonzero(tl_context *ctx, const tl_tensor *x, tl_tensor **result) {
    return TL_CALL(ctx, "nonzero", nonzero(ctx, x, result));
}
