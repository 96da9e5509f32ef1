/* Calls that join, pad, index, sort, pool and resize. */
#include "robustness/fuzz/script/operands.h"

static void join(void) {
    allow_huge();
    form f = choose_form(any_dtype(), 0, TL_MAX_RANK);
    const tl_tensor *parts[20];
    size_t count = rarely() ? choose(COUNT_OF(parts) + 1) : 1 + choose(3), axis = choose_axis(f);
    bool stacking = choose(2);
    for (size_t index = 0; index < count; index++) {
        parts[index] = operand(f);
        f.shape[axis] = stacking || choose(2) ? f.shape[axis] : choose_size();
    }
    step((stacking ? tl_stack : tl_concatenate)(ctx, EXACTLY(parts, count), axis_argument(f, axis),
                                                result()));
}

static void split(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(any_dtype(), 1, TL_MAX_RANK, &f);
    size_t axis = choose_axis(f), count = choose(5);
    int64_t *sizes = buffer_of(count * sizeof *sizes), left = f.shape[axis];
    tl_tensor **parts = buffer_of(count * sizeof *parts);
    for (size_t index = 0; index < count; index++) {
        int64_t size = index + 1 == count ? left : choose(256) % (left + 1);
        left -= size;
        sizes[index] = mostly(size);
        parts[index] = UNSET;
    }
    bool given = !rarely();
    tl_status status = tl_split(ctx, x, choose(2) ? sizes : NULL, count, axis_argument(f, axis),
                                given ? parts : NULL);
    step(status);
    for (size_t index = 0; given && index < count; index++) {
        check_out(status, &parts[index]);
        record(is_small(parts[index]) ? digest_values(parts[index]) : 0);
        keep(parts[index]);
    }
}

static void flip(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    axes reversed = choose_axes(f, choose(f.rank + 1));
    step(tl_flip(ctx, x, AXES_OF(reversed), result()));
}

static void pad(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    int64_t padding[2 * TL_MAX_RANK + 3];
    size_t count = rarely() ? choose(COUNT_OF(padding) + 1) : 2 * choose(f.rank + 1);
    for (size_t index = 0; index < count; index++) {
        padding[index] = choose(4) == 3 ? mostly_between(-3, 9) : choose(2);
    }
    tl_pad_mode mode = (tl_pad_mode)mostly_between(TL_PAD_CONSTANT, TL_PAD_REPLICATE);
    step(tl_pad(ctx, mode, x, EXACTLY(padding, count), choose_real(mode == TL_PAD_CONSTANT),
                result()));
}

static void triangle(void) {
    allow_huge();
    tl_tensor *x = leading(any_dtype(), 2, TL_MAX_RANK, &(form){0});
    step((choose(2) ? tl_lower_triangle : tl_upper_triangle)(ctx, x, mostly_between(-7, 7),
                                                             result()));
}

static void index_select(void) {
    form f;
    bool embedding = choose(2);
    tl_tensor *x = leading(any_dtype(), embedding ? 2 : 0, embedding ? 2 : TL_MAX_RANK, &f);
    size_t axis = embedding ? 0 : choose_axis(f);
    tl_tensor *indices = operand_below(choose_form(integer_dtype(), 0, embedding ? TL_MAX_RANK : 1),
                                       f.rank != 0 ? f.shape[axis] : 1);
    step(embedding ? tl_embedding(ctx, x, indices, result())
                   : tl_index_select(ctx, x, axis_argument(f, axis), indices, result()));
}

static void gather(void) {
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    size_t along = choose_axis(f);
    form source = f;
    source.shape[along] = choose_size();
    form picked = retyped(source, integer_dtype());
    for (size_t axis = 0; axis < f.rank; axis++) {
        picked.shape[axis] -= picked.shape[axis] > 1 && choose(4) == 3;
    }
    tl_tensor *indices = operand_below(picked, f.rank != 0 ? f.shape[along] : 1);
    int32_t axis = axis_argument(f, along);
    const unsigned kind = choose(4);
    source.rank = kind == 2 && choose(4) == 0 ? 0 : source.rank;
    step(kind == 0   ? tl_gather(ctx, x, axis, indices, result())
         : kind == 1 ? tl_scatter_add(ctx, x, axis, indices, operand(source), result())
         : kind == 2
             ? tl_scatter(ctx, x, axis, indices, operand(source), result())
             : tl_scatter_reduce(ctx, (tl_reduce_op)mostly_between(TL_REDUCE_SUM, TL_REDUCE_MAX), x,
                                 axis, indices, operand(source), choose(2), result()));
}

static void scatter_slices(void) {
    form f;
    tl_tensor *x = leading(any_dtype(), 1, TL_MAX_RANK, &f);
    const size_t along = choose_axis(f);
    const int64_t size = f.shape[along];
    f.shape[along] = choose_size();
    tl_tensor *indices = operand_below(FORM(integer_dtype(), f.shape[along]), size);
    step((choose(2) ? tl_index_copy : tl_index_add)(ctx, x, axis_argument(f, along), indices,
                                                    operand(f), result()));
}

static void index_put(void) {
    form f;
    tl_tensor *x = leading(any_dtype(), 1, TL_MAX_RANK, &f);
    const form common = choose_form(integer_dtype(), 0, 2);
    const tl_tensor *indices[TL_MAX_RANK + 4];
    const size_t count = rarely() || f.rank == 0 ? choose(COUNT_OF(indices)) : 1 + choose(f.rank);
    for (size_t axis = 0; axis < count; axis++) {
        indices[axis] = choose(8) == 0 ? operand(FORM(TL_BOOL, f.shape[axis]))
                                       : operand_below(narrowed(common), f.shape[axis]);
    }
    form values = retyped(common, f.dtype);
    for (size_t axis = count; axis < f.rank; axis++) {
        values.shape[values.rank++] = f.shape[axis];
    }
    step(tl_index_put(ctx, x, EXACTLY(indices, count), operand(narrowed(values)), choose(2),
                      result()));
}

static void segment_softmax(void) {
    form f;
    tl_tensor *x = leading(float_dtype(), 1, TL_MAX_RANK, &f);
    const size_t along = choose_axis(f);
    tl_tensor *segments = operand_below(FORM(integer_dtype(), f.shape[along]), choose_size());
    step(tl_segment_softmax(ctx, x, axis_argument(f, along), segments, result()));
}

static void sort(void) {
    form f;
    tl_tensor *x = leading(any_dtype(), 0, TL_MAX_RANK, &f);
    size_t along = choose_axis(f);
    int32_t axis = axis_argument(f, along);
    int64_t k = mostly(choose(256) % (f.shape[along] + 1));
    unsigned wanted = choose(4);
    tl_tensor **values = wanted != 1 ? result() : NULL, **indices = wanted != 2 ? result() : NULL;
    step(choose(2) ? tl_sort(ctx, x, axis, choose(2), values, indices)
                   : tl_top_k(ctx, x, k, axis, choose(2), values, indices));
}

static void pool(void) {
    size_t rank = rarely() ? choose(4) : 1 + choose(2);
    tl_tensor *x = leading(float_dtype(), rank + 1, rank + 2, &(form){0});
    int64_t window[3] = {mostly_between(1, 4), mostly_between(1, 4), 1};
    unsigned kind = choose(3);
    if (kind == 0) {
        window[choose(2)] = choose_size();
        step(tl_adaptive_average_pool(ctx, x, EXACTLY(window, rank), result()));
        return;
    }
    tl_pooling_options options = {.size = sizeof options, .flags = flags_of(kind == 1 ? 1 : 3)};
    for (size_t axis = 0; axis < 2 && (axis < rank || rarely()); axis++) {
        options.stride[axis] = mostly_between(0, 3);
        options.padding[axis] = mostly(choose(2) ? window[axis] / 2 : 0);
        options.dilation[axis] = mostly_between(0, kind == 1 ? 2 : 1);
    }
    step((kind == 1 ? tl_max_pool : tl_average_pool)(ctx, x, EXACTLY(window, rank), sized(&options),
                                                     result()));
}

static void resize(void) {
    tl_resize_mode mode = (tl_resize_mode)mostly_between(TL_RESIZE_NEAREST, TL_RESIZE_BILINEAR + 1);
    mode -= mode == TL_RESIZE_BILINEAR + 1 && !rarely();
    bool blends = mode == TL_RESIZE_BILINEAR;
    tl_tensor *x = leading(blends ? float_dtype() : any_dtype(), 4, 4, &(form){0});
    step(tl_resize(ctx, mode, x, mostly(choose_size()), mostly(choose_size()),
                   SIZED(tl_resize_options, .flags = flags_of(blends ? 3 : 0),
                         .height_scale = choose_real(choose(2) ? choose(16) / 4.0 : 0),
                         .width_scale = choose_real(choose(2) ? choose(16) / 4.0 : 0)),
                   result()));
}

FAMILY(movement_family, NULL, join, split, flip, pad, triangle, index_select, gather, sort, pool,
       resize, scatter_slices, index_put, segment_softmax);
