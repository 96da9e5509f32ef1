/* Joining, splitting, flipping, padding and the triangular masks. */
#include "support/axes.h"

#include <math.h>

typedef struct joining {
    const tl_tensor *const *parts;
    size_t count;
    int32_t axis;
} joining;

static tl_status run_concatenate(tl_context *context, const void *user, tl_tensor **result) {
    const joining *job = user;
    return tl_concatenate(context, job->parts, job->count, job->axis, result);
}

static tl_status run_stack(tl_context *context, const void *user, tl_tensor **result) {
    const joining *job = user;
    return tl_stack(context, job->parts, job->count, job->axis, result);
}

TEST(join, puts_back_what_was_cut_apart) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        for (int32_t axis = -1; axis < 2; axis++) {
            tl_tensor *x = random_tensor(dtype, SHAPE(19, 19, 19), dtype), *parts[19];
            assert_ok(tl_split(ctx, x, ARRAY(int64_t, 1, 0, 11, 7), axis, parts));
            cr_assert_eq(tl_tensor_data(parts[0]), tl_tensor_data(x));
            assert_same_bits(parts[2], RESULT(tl_tensor_slice, x, axis, 1, 12, 1));
            for (size_t i = 0; i < 4; i++) {
                parts[i] = scrambled(keep(parts[i]), i + dtype);
            }
            joining job = {(const tl_tensor *const *)parts, 4, axis};
            assert_everywhere(run_concatenate, &job, x, 0, 0);
            for (job.count = 0; job.count < 19; job.count++) {
                parts[job.count] = RESULT(tl_tensor_select, x, axis, (int64_t)job.count);
            }
            assert_everywhere(run_stack, &job, x, 0, 0);
            drop_kept();
        }
    }
}

TEST(join, can_write_over_its_inputs) {
    tl_tensor *x = tensor_of(TL_I32, SHAPE(4), VALUES(1, 2, 3, 4)), *halves[2];
    assert_ok(tl_split(ctx, x, NULL, 2, 0, halves));
    const tl_tensor *swapped[] = {keep(halves[1]), keep(halves[0])};
    assert_ok(tl_concatenate(ctx, swapped, 2, 0, &x));
    assert_values(x, SHAPE(4), VALUES(3, 4, 1, 2));
    assert_ok(tl_flip(ctx, x, AXES(0), &x));
    assert_values(x, SHAPE(4), VALUES(2, 1, 4, 3));
}

TEST(join, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 3)), *y = NULL, *parts[] = {x, x};
    const tl_tensor *list[] = {x, zeros(TL_F32, SHAPE(2, 4)), zeros(TL_F64, SHAPE(2, 4)), NULL};
    assert_status(tl_concatenate(ctx, list, 0, 0, &y), TL_ERR_ARGUMENT, "no tensors");
    assert_status(tl_concatenate(ctx, list, 2, 0, &y), TL_ERR_SHAPE, "tensors[1] is [2, 4]");
    assert_status(tl_concatenate(ctx, list, 3, 1, &y), TL_ERR_DTYPE, "tensors[2] is f64");
    assert_status(tl_concatenate(ctx, list + 2, 2, 1, &y), TL_ERR_ARGUMENT, "tensors[1] is NULL");
    assert_status(tl_stack(ctx, list, 2, 1, &y), TL_ERR_SHAPE, "do not fit");
    assert_status(tl_stack(ctx, list, 1, 3, &y), TL_ERR_SHAPE, "axis");
    assert_status(tl_split(ctx, x, NULL, 2, 1, parts), TL_ERR_SHAPE, "2 equal parts");
    assert_status(tl_split(ctx, x, ARRAY(int64_t, 1, 1), 1, parts), TL_ERR_SHAPE, "add up to 3");
    assert_status(tl_split(ctx, x, ARRAY(int64_t, -1, 4), 1, parts), TL_ERR_SHAPE, "negative");
    cr_assert(y == NULL && parts[0] == NULL && parts[1] == NULL);
}

TEST(flip, reverses_any_set_of_axes) {
    for (unsigned axes = 0; axes < 8; axes++) {
        tl_tensor *x = scrambled(random_tensor(TL_F32 + axes, SHAPE(3, 4, 9), axes), axes);
        int32_t list[TL_MAX_RANK];
        tl_tensor *y = RESULT(tl_flip, x, list, list_axes(axes, 3, list));
        int64_t length = row_length(x, axes);
        for (int64_t i = 0; i < tl_tensor_count(x); i++) {
            cr_assert_eq(element(y, row_index(x, axes, i / length, i % length)),
                         element(x, row_index(x, axes, i / length, length - 1 - i % length)));
        }
    }
    assert_values(RESULT(tl_flip, tensor_of(TL_U8, SCALAR, VALUES(2)), AXES(0)), SCALAR, VALUES(2));
    cr_assert_eq(tl_tensor_count(RESULT(tl_flip, zeros(TL_U8, SHAPE(0, 2)), AXES(0, 1))), 0);
}

typedef struct padding {
    tl_pad_mode mode;
    const tl_tensor *x;
    int64_t amounts[6];
} padding;

static tl_status run_pad(tl_context *context, const void *user, tl_tensor **result) {
    const padding *job = user;
    return tl_pad(context, job->mode, job->x, job->amounts, 6, job->mode == TL_PAD_CONSTANT,
                  result);
}

static double padded_element(const padding *job, const int64_t *shape, int64_t index) {
    int64_t from = 0, stride = 1;
    for (size_t pair = 0; pair < 3; pair++) {
        int64_t size = tl_tensor_shape(job->x)[2 - pair];
        int64_t at = index % shape[2 - pair] - job->amounts[2 * pair];
        if (at < 0 || at >= size) {
            if (job->mode == TL_PAD_CONSTANT) {
                return 1;
            }
            int64_t edge = at < 0 ? 0 : size - 1;
            at = job->mode == TL_PAD_REFLECT ? 2 * edge - at : edge;
        }
        from += at * stride;
        stride *= size;
        index /= shape[2 - pair];
    }
    return element(job->x, from);
}

TEST(pad, matches_the_reference_in_every_mode) {
    for (uint64_t seed = 0, state = 1; seed < 90; seed++) {
        int64_t shape[] = {2, 5, 11};
        padding job = {TL_PAD_CONSTANT + seed % 3,
                       .x = scrambled(random_tensor(TL_F32 + seed % 10, shape, 3, seed), seed)};
        for (size_t i = 0; i < 6; i++) {
            int64_t size = tl_tensor_shape(job.x)[2 - i / 2];
            job.amounts[i] = (int64_t)pick(&state, (uint64_t)(size + size / 2)) - size / 2;
            shape[2 - i / 2] += job.amounts[i];
        }
        tl_tensor *expected = zeros(TL_F64, shape, 3);
        for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
            set_element(expected, i, padded_element(&job, shape, i));
        }
        assert_everywhere(run_pad, &job, expected, 0, 0);
        drop_kept();
    }
}

TEST(pad, gives_the_results_of_pytorch) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(1, 2, 3));
    assert_values(RESULT(tl_pad, TL_PAD_REFLECT, x, SHAPE(0, 2), 0), SHAPE(5),
                  VALUES(1, 2, 3, 2, 1));
    assert_values(RESULT(tl_pad, TL_PAD_REFLECT, x, SHAPE(-2, 2), 0), SHAPE(3), VALUES(3, 2, 1));
    assert_values(RESULT(tl_pad, TL_PAD_REPLICATE, x, SHAPE(4, -1), 0), SHAPE(6),
                  VALUES(1, 1, 1, 1, 1, 2));
    assert_values(RESULT(tl_pad, TL_PAD_CONSTANT, zeros(TL_F16, SHAPE(0)), SHAPE(1, 1), -INFINITY),
                  SHAPE(2), VALUES(-INFINITY, -INFINITY));
}

TEST(pad, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_U8, SHAPE(0, 3)), *y = NULL;
    assert_status(tl_pad(ctx, 4, x, SHAPE(1, 1), 0, &y), TL_ERR_ARGUMENT, "no mode 4");
    assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(1), 0, &y), TL_ERR_SHAPE, "pair");
    assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(0, 0, 0, 0, 0, 0), 0, &y), TL_ERR_SHAPE,
                  "pair");
    assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(1, 1), 256, &y), TL_ERR_ARGUMENT, "value");
    assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(-2, -2), 0, &y), TL_ERR_SHAPE, "crops");
    assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(INT64_MIN, 1), 0, &y), TL_ERR_SHAPE,
                  "crops");
    assert_status(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(1, INT64_MAX), 0, &y), TL_ERR_LIMIT,
                  "2^63");
    assert_status(tl_pad(ctx, TL_PAD_REFLECT, x, SHAPE(3, 0), 0, &y), TL_ERR_SHAPE,
                  "reflecting by 3");
    assert_status(tl_pad(ctx, TL_PAD_REFLECT, x, SHAPE(1, 0), 1, &y), TL_ERR_ARGUMENT, "value");
    assert_status(tl_pad(ctx, TL_PAD_REPLICATE, x, SHAPE(0, 0, 1, 0), 0, &y), TL_ERR_SHAPE,
                  "empty");
    cr_assert_null(y);
}

TEST(move, keeps_channels_last) {
    tl_tensor *planar = zeros(TL_F32, SHAPE(2, 3, 4, 5)), *x = RESULT(tl_channels_last, planar);
    const tl_tensor *list[] = {zeros(TL_F32, SHAPE(2, 1, 4, 5)), x, planar};
    const tl_tensor *results[] = {
        RESULT(tl_concatenate, list, 2, 1),
        RESULT(tl_flip, x, AXES(1, 3)),
        RESULT(tl_pad, TL_PAD_REFLECT, x, SHAPE(1, 1, 1, 1), 0),
        RESULT(tl_index_select, x, 0, zeros(TL_I64, SHAPE(3))),
    };
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        cr_assert_eq(tl_tensor_strides(results[i])[1], 1, "result %zu", i);
    }
    cr_assert(tl_tensor_is_contiguous(RESULT(tl_concatenate, list, 3, 1)));
}

typedef struct triangle {
    const tl_tensor *x;
    int64_t diagonal;
    bool lower;
} triangle;

static tl_status run_triangle(tl_context *context, const void *user, tl_tensor **result) {
    const triangle *t = user;
    return (t->lower ? tl_lower_triangle : tl_upper_triangle)(context, t->x, t->diagonal, result);
}

TEST(triangle, zeroes_one_side_of_any_diagonal) {
    static const int64_t diagonals[] = {INT64_MIN, -7, -6, -1, 0, 1, 8, 9, INT64_MAX};
    for (size_t i = 0; i < 4 * COUNT_OF(diagonals); i++) {
        tl_tensor *x = random_tensor(TL_F32 + i % 10, SHAPE(2, 7, 9), i);
        x = i % 4 < 2 ? x : scrambled(x, i);
        triangle t = {x, diagonals[i / 4], i % 2};
        tl_tensor *expected = zeros(TL_F64, SHAPE_OF(x));
        for (int64_t at = 0; at < tl_tensor_count(x); at++) {
            int64_t element_diagonal = at % 9 - at / 9 % 7;
            bool kept = t.lower ? element_diagonal <= t.diagonal : element_diagonal >= t.diagonal;
            set_element(expected, at, kept ? element(x, at) : 0);
        }
        assert_everywhere(run_triangle, &t, expected, 0, 0);
        assert_ok(run_triangle(ctx, &t, &x));
        assert_close(x, expected, 0, 0);
    }
    cr_assert_eq(tl_tensor_count(RESULT(tl_lower_triangle, zeros(TL_F32, SHAPE(1LL << 40, 0)), 0)),
                 0);
    assert_status(tl_upper_triangle(ctx, zeros(TL_F32, SHAPE(3)), 0, slot()), TL_ERR_SHAPE, "x");
}
