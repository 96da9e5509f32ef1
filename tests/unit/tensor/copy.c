/* Filling, copying and casting. */
#include "support/support.h"

#include <math.h>

typedef struct conversion {
    const tl_tensor *x;
    tl_dtype dtype;
    uint64_t scramble; /* the destination's strides, or 0 for a new result */
} conversion;

static tl_status convert(tl_context *context, const void *user, tl_tensor **result) {
    const conversion *c = user;
    if (c->scramble != 0) {
        tl_tensor *destination =
            scrambled(zeros(c->dtype, tl_tensor_shape(c->x), tl_tensor_rank(c->x)), c->scramble);
        assert_ok(tl_tensor_alias(context, destination, result));
    }
    return tl_cast(context, c->x, c->dtype, result);
}

static void assert_cast(tl_dtype from, const double *values, size_t count, tl_dtype to,
                        const double *expected, size_t expected_count) {
    /* Repeated, so that each value passes through every vector lane and the loop's tail. */
    tl_tensor *x = RESULT(tl_tensor_broadcast,
                          tensor_of(from, SHAPE((int64_t)count), values, count), SHAPE(37, -1));
    tl_tensor *y =
        RESULT(tl_tensor_broadcast,
               tensor_of(TL_F64, SHAPE((int64_t)count), expected, expected_count), SHAPE(37, -1));
    assert_everywhere(convert, &((conversion){RESULT(tl_contiguous, x), to, 0}), y, 0, 0);
}

TEST(copy, casts_between_every_pair_of_dtypes_and_strides) {
    uint64_t seed = 1;
    for (uint64_t i = 0; i < 300; i++) {
        tl_dtype from = 1 + i % 10;
        tl_dtype to = 1 + i / 10 % 10;
        int64_t shape[] = {1 + (int64_t)pick(&seed, 3), (int64_t)pick(&seed, 5),
                           1 + (int64_t)pick(&seed, i % 3 ? 20 : 300)};
        tl_tensor *x = zeros(from, shape, 3);
        tl_tensor *expected = zeros(TL_F64, shape, 3);
        for (int64_t j = 0; j < tl_tensor_count(x); j++) {
            double value = (double)pick(&seed, from == TL_BOOL ? 2 : 100);
            set_element(x, j, value);
            set_element(expected, j, to == TL_BOOL ? value != 0 : value);
        }
        assert_everywhere(
            convert, &((conversion){pick(&seed, 2) ? x : scrambled(x, i), to, pick(&seed, 2) * i}),
            expected, 0, 0);
        drop_kept();
    }
}

static tl_status make_contiguous(tl_context *context, const void *x, tl_tensor **result) {
    return tl_contiguous(context, x, result);
}

TEST(copy, transposes_around_every_tile_edge) {
    static const int64_t sides[] = {2, 3, 7, 8, 9, 33, 64, 65, 130, 700};
    for (size_t i = 0; i < 99; i++) {
        tl_tensor *x = random_tensor(i % 3 ? TL_F32 : TL_I64,
                                     SHAPE(1 + i % 2, sides[i % 10], sides[i / 10]), i);
        const tl_tensor *reversed = RESULT(tl_tensor_transpose, x, 0, 2);
        x = RESULT(tl_tensor_transpose, x, 1, 2);
        assert_everywhere(make_contiguous, x, x, 0, 0);
        assert_same_bits(RESULT(tl_contiguous, reversed), reversed);
        drop_kept();
    }
}

TEST(copy, rounds_halves_to_the_nearest_even) {
    assert_cast(TL_F32, VALUES(65520, 2049, 65519, -0x1p-25, 0x1.8p-24, NAN), TL_F16,
                VALUES(INFINITY, 2048, 65504, 0, 0x1p-23, NAN));
    assert_cast(TL_F32, VALUES(1.00390625, 1.01171875, 3.4e38, NAN), TL_BF16,
                VALUES(1, 1.015625, INFINITY, NAN));
}

/* Every 16-bit float widens exactly. Values just below, at and just above the midpoint of two
 * neighbours round to the lower, the even and the upper one. */
TEST(copy, is_right_at_every_half_and_every_midpoint) {
    for (tl_dtype dtype = TL_F16; dtype <= TL_BF16; dtype++) {
        tl_tensor *halves = zeros(dtype, SHAPE(65536));
        for (int64_t i = 0; i < 65536; i++) {
            *(uint16_t *)element_address(halves, i) = (uint16_t)i;
        }
        assert_everywhere(convert, &((conversion){halves, TL_F32, 0}), halves, 0, 0);
        tl_tensor *near = zeros(TL_F32, SHAPE(65535, 3));
        tl_tensor *expected = zeros(TL_F64, SHAPE(65535, 3));
        for (int64_t i = 0; i < 3 * 65535; i++) {
            double ends[] = {element(halves, i / 3), element(halves, i / 3 + 1)};
            float middle = (float)((ends[0] + ends[1]) / 2);
            if (isfinite(middle)) {
                set_element(near, i, i % 3 == 2 ? middle : nextafterf(middle, (float)ends[i % 3]));
                set_element(expected, i, ends[i % 3 == 2 ? i / 3 % 2 : i % 3]);
            }
        }
        assert_everywhere(convert, &((conversion){near, dtype, 0}), expected, 0, 0);
    }
}

TEST(copy, floats_truncate_or_saturate_and_integers_wrap) {
    assert_cast(TL_F32, VALUES(-1.9, 3e9, -INFINITY, NAN), TL_I32,
                VALUES(-1, INT32_MAX, INT32_MIN, 0));
    assert_cast(TL_F64, VALUES(1e30, -1e30, NAN), TL_I64, VALUES(0x1p63, -0x1p63, 0));
    assert_cast(TL_F32, VALUES(-1, 300), TL_U8, VALUES(255, 44));
    assert_cast(TL_I64, VALUES(0x1p32 + 5, -129), TL_I8, VALUES(5, 127));
    assert_cast(TL_F32, VALUES(0.5, NAN, -0.0), TL_BOOL, VALUES(1, 1, 0));
    assert_cast(TL_BOOL, VALUES(7, 0), TL_I32, VALUES(1, 0));
}

TEST(copy, an_overlapping_source_is_read_first) {
    tl_tensor *x = tensor_of(TL_I16, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    assert_ok(tl_copy(ctx, RESULT(tl_tensor_transpose, x, 0, 1), x));
    assert_values(x, SHAPE(2, 2), VALUES(1, 3, 2, 4));
    assert_ok(tl_copy(ctx, RESULT(tl_tensor_select, x, 1, 0), x));
    assert_values(x, SHAPE(2, 2), VALUES(1, 2, 1, 2));
    assert_status(tl_copy(ctx, zeros(TL_F32, SHAPE(3)), x), TL_ERR_SHAPE,
                  "src has shape [3], which does not broadcast to [2, 2]");
}

TEST(fill, is_exact_and_refuses_what_does_not_fit) {
    tl_tensor *wide = zeros(TL_I64, SCALAR);
    assert_ok(tl_fill_int(ctx, INT64_MAX, wide));
    assert_status(tl_fill(ctx, 0x1p63, wide), TL_ERR_ARGUMENT, "does not fit i64");
    assert_status(tl_fill(ctx, NAN, wide), TL_ERR_ARGUMENT, "does not fit");
    cr_assert_eq(*(const int64_t *)tl_tensor_data(wide), INT64_MAX);
    assert_ok(tl_fill(ctx, -0x1p63, wide));
    tl_tensor *bytes = zeros(TL_U8, SHAPE(4));
    assert_ok(tl_fill(ctx, 255.5, RESULT(tl_tensor_slice, bytes, 0, 1, 4, 2)));
    assert_status(tl_fill_int(ctx, -1, bytes), TL_ERR_ARGUMENT, "u8, which holds 0 to 255");
    assert_values(bytes, SHAPE(4), VALUES(0, 255, 0, 255));
}
