/* Pooling, against plain loops in f64. */
#include "support/support.h"

#include <math.h>

typedef enum { MAXIMUM, AVERAGE, ADAPTIVE } kind;

typedef struct problem {
    kind kind;
    const tl_tensor *x;
    int64_t sizes[2];
    size_t rank;
    tl_pooling_options options;
} problem;

static tl_status pool(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    tl_pooling_options options = p->options;
    options.size = sizeof options;
    return p->kind == ADAPTIVE ? tl_adaptive_average_pool(context, p->x, p->sizes, p->rank, result)
                               : (p->kind == MAXIMUM ? tl_max_pool : tl_average_pool)(
                                     context, p->x, p->sizes, p->rank, &options, result);
}

/* Counts windows one by one. In ceil mode there is one more if the last leaves something out. */
static int64_t output_size(const problem *p, size_t axis) {
    int64_t length = tl_tensor_shape(p->x)[2 + axis];
    int64_t padding = p->options.padding[axis];
    int64_t stride = p->options.stride[axis];
    int64_t count = 0;
    int64_t end = (p->sizes[axis] - 1) * p->options.dilation[axis] + 1 - padding;
    for (; end <= length + padding; end += stride) {
        count++;
    }
    bool more = (p->options.flags & TL_POOLING_CEIL) && end - stride < length + padding &&
                count * stride - padding < length;
    return p->kind == ADAPTIVE ? p->sizes[axis] : count + more;
}

static double pool_one(const problem *p, int64_t plane, const int64_t output[2]) {
    const int64_t *length = tl_tensor_shape(p->x) + 2;
    int64_t start[2];
    int64_t taps[2];
    for (size_t axis = 0; axis < 2; axis++) {
        start[axis] = output[axis] * p->options.stride[axis] - p->options.padding[axis];
        taps[axis] = p->sizes[axis];
        if (p->kind == ADAPTIVE) {
            start[axis] = output[axis] * length[axis] / p->sizes[axis];
            taps[axis] = (int64_t)ceil((double)((output[axis] + 1) * length[axis]) /
                                       (double)p->sizes[axis]) -
                         start[axis];
        }
    }
    double largest = -INFINITY, sum = 0, inside = 0, padded = 0;
    for (int64_t tap = 0; tap < taps[0] * taps[1]; tap++) {
        int64_t row = start[0] + tap / taps[1] * p->options.dilation[0];
        int64_t column = start[1] + tap % taps[1] * p->options.dilation[1];
        padded +=
            row < length[0] + p->options.padding[0] && column < length[1] + p->options.padding[1];
        if (row >= 0 && row < length[0] && column >= 0 && column < length[1]) {
            double value = element(p->x, (plane * length[0] + row) * length[1] + column);
            largest = fmax(largest, value);
            sum += value;
            inside++;
        }
    }
    return p->kind == MAXIMUM
               ? largest
               : sum / (p->options.flags & TL_POOLING_EXCLUDE_PADDING ? inside : padded);
}

TEST(pooling, matches_plain_loops_for_any_geometry) {
    uint64_t seed = 1;
    for (uint64_t i = 0; i < 300; i++) {
        tl_dtype dtype = i % 5 == 0 ? TL_F64 : TL_F32;
        int64_t shape[] = {1 + (int64_t)pick(&seed, 2), 1 + (int64_t)pick(&seed, 42),
                           1 + (int64_t)pick(&seed, 7),
                           i % 50 < 3 ? 600 : 1 + (int64_t)pick(&seed, 11)};
        problem p = {(kind)(i % 3), random_tensor(dtype, shape, 4, i), .rank = 2,
                     .options.flags = pick(&seed, 4)};
        p.x = i % 4 == 0 ? p.x : i % 4 == 1 ? scrambled(p.x, i) : RESULT(tl_channels_last, p.x);
        for (size_t axis = 0; axis < 2; axis++) {
            p.sizes[axis] = 1 + (int64_t)pick(&seed, 4);
            p.options.stride[axis] = 1 + (int64_t)pick(&seed, 3);
            p.options.dilation[axis] = p.kind == MAXIMUM ? 1 + (int64_t)pick(&seed, 2) : 1;
            p.options.padding[axis] =
                p.kind == ADAPTIVE ? 0 : (int64_t)pick(&seed, (uint64_t)p.sizes[axis] / 2 + 1);
            shape[2 + axis] = output_size(&p, axis);
        }
        tl_tensor *expected = zeros(TL_F64, shape, 4);
        for (int64_t j = 0; shape[2] != 0 && shape[3] != 0 && j < tl_tensor_count(expected); j++) {
            set_element(expected, j,
                        pool_one(&p, j / (shape[2] * shape[3]),
                                 (int64_t[]){j / shape[3] % shape[2], j % shape[3]}));
        }
        if (tl_tensor_count(expected) == 0) {
            assert_status(pool(ctx, &p, slot()), TL_ERR_SHAPE, "too small");
        } else {
            assert_everywhere(pool, &p, expected, 0,
                              p.kind == MAXIMUM ? 0
                              : dtype == TL_F32 ? 0x1p-22
                                                : 0x1p-50);
        }
        drop_kept();
    }
}

TEST(pooling, nan_wins_the_maximum_in_every_lane_and_tap) {
    for (int64_t i = 0; i < 37 * 4; i++) {
        tl_tensor *x = zeros(TL_F32, SHAPE(1, 37, 4));
        tl_tensor *expected = zeros(TL_F32, SHAPE(1, 37, 1));
        set_element(x, i, NAN);
        set_element(expected, i / 4, NAN);
        assert_everywhere(pool, &((problem){MAXIMUM, x, {4}, .rank = 1}), expected, 0, 0);
        drop_kept();
    }
}

TEST(pooling, padding_never_wins_the_maximum) {
    problem p = {MAXIMUM,
                 tensor_of(TL_F16, SHAPE(1, 3), VALUES(-3, -2, -1)),
                 {3},
                 1,
                 {.stride = {2}, .padding = {1}}};
    assert_values(RESULT(pool, &p), SHAPE(1, 2), VALUES(-2, -1));
}

TEST(pooling, ceil_mode_counts_padding_but_not_what_lies_past_it) {
    problem p = {AVERAGE,
                 tensor_of(TL_F32, SHAPE(1, 4, 4),
                           VALUES(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16)),
                 {3, 3},
                 2,
                 {.stride = {2, 2}, .padding = {1, 1}, .flags = TL_POOLING_CEIL}};
    assert_values(RESULT(tl_tensor_select, RESULT(pool, &p), 1, -1), SHAPE(1, 3),
                  VALUES(4.5, 7.5, 4));
}

TEST(pooling, one_dimension_refuses_a_setting_for_a_second) {
    const tl_pooling_options wrong[] = {
        {.stride = {1, 2}}, {.padding = {0, 1}}, {.dilation = {1, 2}}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        problem p = {AVERAGE, zeros(TL_F32, SHAPE(1, 4)), {2}, 1, wrong[i]};
        assert_status(pool(ctx, &p, slot()), TL_ERR_ARGUMENT, "a 1-D window has no second axis");
    }
}

TEST(pooling, names_what_is_wrong) {
    problem p = {AVERAGE, zeros(TL_F32, SHAPE(1, 4)), {2}, 1, {.dilation = {2}}};
    assert_status(pool(ctx, &p, slot()), TL_ERR_ARGUMENT, "no dilation");
    p.options.padding[0] = 2;
    assert_status(pool(ctx, &p, slot()), TL_ERR_ARGUMENT, "more than half of the window");
    p.sizes[0] = 0;
    assert_status(pool(ctx, &p, slot()), TL_ERR_ARGUMENT, "window must be 1 or more");
    p.rank = 2;
    assert_status(pool(ctx, &p, slot()), TL_ERR_SHAPE, "expected rank at least 3");
    p.x = zeros(TL_I32, SHAPE(1, 4));
    assert_status(pool(ctx, &p, slot()), TL_ERR_DTYPE, "x is i32");
}
