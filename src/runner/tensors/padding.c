/* Pad and CenterCropPad. Unlike tl_pad, they crop first, may reflect or wrap any number of times,
 * and take any i64 as the constant. */
#include "runner/tensors/operands.h"
#include "tensor/copy.h"

typedef enum { CONSTANT, REFLECT, EDGE, WRAP } pad_mode;

typedef struct padding {
    pad_mode mode;
    tl_tensor value;
    int64_t before[TL_MAX_RANK], after[TL_MAX_RANK];
} padding;

static void copy_within(tl_context *ctx, const tl_tensor *y, size_t axis, int64_t to, int64_t count,
                        int64_t from, int64_t stride) {
    const tl_tensor source = tl_sliced(y, axis, from, count, stride);
    const tl_tensor target = tl_sliced(y, axis, to, count, 1);
    tl_copy_elements(ctx, &source, &target);
}

/* Fills the positions of `axis` before `begin`, from those up to `end`, and then those after. */
static void fill_borders(tl_context *ctx, const padding *how, const tl_tensor *y, size_t axis,
                         int64_t begin, int64_t end) {
    const int64_t size = y->shape[axis], inside = end - begin;
    const int64_t period = how->mode == WRAP ? inside : 2 * (inside - 1);
    for (int64_t side = 0; side < 2; side++) {
        /* `edge` is the outermost element of the data on this side. */
        const int64_t width = side == 0 ? begin : size - end, inward = side == 0 ? 1 : -1;
        const int64_t edge = side == 0 ? begin : end - 1;
        for (int64_t done = 0, count = 0; done < width; done += count) {
            const bool repeats_edge = how->mode == EDGE || inside == 1;
            const bool mirrors = how->mode == REFLECT && done == 0;
            /* What is filled so far repeats with this period, so the copies double in length. */
            const int64_t shift = how->mode == CONSTANT || repeats_edge ? width
                                  : mirrors                             ? inside - 1
                                            : (inside + done) / period * period;
            count = tl_min_int(shift, width - done);
            const int64_t to = side == 0 ? begin - done - count : end + done;
            if (how->mode == CONSTANT) {
                const tl_tensor border = tl_sliced(y, axis, to, count, 1);
                tl_copy_elements(ctx, &how->value, &border);
            } else if (repeats_edge) {
                copy_within(ctx, y, axis, to, count, edge, 0);
            } else if (mirrors) {
                copy_within(ctx, y, axis, to, count, 2 * edge - to, -1);
            } else {
                copy_within(ctx, y, axis, to, count, to + inward * shift, 1);
            }
        }
    }
}

static tl_status pad_by(tl_context *ctx, tl_step *step, const padding *how) {
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_any_input(ctx, "data", x));
    tl_tensor kept = *x, *y = NULL;
    int64_t shape[TL_MAX_RANK] = {0}, offsets[TL_MAX_RANK] = {0};
    bool changes = false;
    for (size_t axis = 0; axis < x->rank; axis++) {
        const int64_t size = x->shape[axis], before = how->before[axis], after = how->after[axis];
        TL_REQUIRE(ctx,
                   !__builtin_add_overflow(before, after, &shape[axis]) &&
                       !__builtin_add_overflow(shape[axis], size, &shape[axis]) && shape[axis] >= 0,
                   TL_ERR_SHAPE, "axis %zu of %s cannot be padded by %" PRId64 " and %" PRId64,
                   axis, tl_shape_of(x).text, before, after);
        const int64_t start = -tl_clamp_int(before, -size, 0);
        kept =
            tl_sliced(&kept, axis, start, size - start + tl_clamp_int(after, start - size, 0), 1);
        offsets[axis] = tl_clamp_int(before, 0, shape[axis]);
        changes |= before != 0 || after != 0;
    }
    if (!changes) {
        return tl_out_view(ctx, step, 0, x);
    }
    TL_TRY(tl_result(ctx, tl_out(step, 0), &(tl_result_spec){x->dtype, shape, x->rank, .like = x},
                     &y));
    if (tl_count(&kept) == 0) {
        TL_REQUIRE(ctx, how->mode == CONSTANT || tl_count(y) == 0, TL_ERR_SHAPE,
                   "no element of %s is left to pad with", tl_shape_of(x).text);
        tl_copy_elements(ctx, &how->value, y);
        return TL_OK;
    }
    tl_tensor filled = *y;
    for (size_t axis = 0; axis < x->rank; axis++) {
        filled = tl_sliced(&filled, axis, offsets[axis], kept.shape[axis], 1);
    }
    tl_copy_elements(ctx, &kept, &filled);
    for (size_t axis = x->rank; axis-- > 0;) {
        filled = tl_sliced(&filled, axis, -offsets[axis], shape[axis], 1);
        fill_borders(ctx, how, &filled, axis, offsets[axis], offsets[axis] + kept.shape[axis]);
    }
    return TL_OK;
}

static tl_status pad(tl_context *ctx, tl_step *step) {
    const double value = tl_attr_float(step, "value", 0);
    padding how = {tl_attr_choice(step, "mode"), .value = tl_over(&value, TL_F64, NULL, 0)};
    const size_t rank = tl_in(step, 0)->rank;
    tl_ints amounts, given;
    tl_axis_list axes;
    TL_TRY(tl_attr_or_in_ints(ctx, step, "pads", 1, &amounts));
    TL_TRY(tl_in_ints(ctx, step, 3, &given));
    TL_TRY(tl_read_axis_list(ctx, given, rank, rank, &axes));
    TL_TRY(tl_check_length(ctx, "pads", amounts, 2 * axes.count));
    if (how.mode == CONSTANT && tl_has_in(step, 2)) {
        TL_TRY(tl_in_scalar(ctx, step, 2, "constant_value", &how.value));
    }
    for (size_t i = 0; i < axes.count; i++) {
        how.before[axes.items[i]] = amounts.items[i];
        how.after[axes.items[i]] = amounts.items[axes.count + i];
    }
    return pad_by(ctx, step, &how);
}

static tl_status center_crop_pad(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    const double zero = 0;
    padding how = {CONSTANT, .value = tl_over(&zero, TL_F64, NULL, 0)};
    tl_ints sizes;
    tl_axis_list axes;
    TL_TRY(tl_in_ints(ctx, step, 1, &sizes));
    TL_TRY(tl_read_axis_list(ctx, tl_attr_ints(step, "axes"), x->rank, x->rank, &axes));
    TL_TRY(tl_check_length(ctx, "shape", sizes, axes.count));
    for (size_t i = 0; i < axes.count; i++) {
        const int64_t size = sizes.items[i];
        TL_REQUIRE(ctx, size >= 0, TL_ERR_SHAPE, "a size is negative");
        const int64_t growth = size - x->shape[axes.items[i]];
        how.before[axes.items[i]] = growth / 2;
        how.after[axes.items[i]] = growth - growth / 2;
    }
    return pad_by(ctx, step, &how);
}

const tl_operator tl_padding_operators[] = {
    TL_OPERATOR("Pad", pad, 1, 1, .until = 10, .flags = TL_ONE_CALL,
                .attributes = "pads:I! value:f mode:s=constant|reflect|edge"),
    TL_OPERATOR("Pad", pad, 2, 4, .since = 11, .flags = TL_ONE_CALL,
                .attributes = "mode:s=constant|reflect|edge|wrap"),
    TL_OPERATOR("CenterCropPad", center_crop_pad, 2, 2, .flags = TL_ONE_CALL,
                .attributes = "axes:I"),
    {0},
};
