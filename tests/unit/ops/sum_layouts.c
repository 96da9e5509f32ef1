/* A sum has kernels of its own for rows, columns and broadcasts, which must all keep one order. */
#include "support/axes.h"

typedef struct sum {
    const tl_tensor *x;
    unsigned axes;
} sum;

static tl_status add_up(tl_context *context, const void *user, tl_tensor **result) {
    const sum *given = user;
    int32_t axes[TL_MAX_RANK];
    const size_t count = list_axes(given->axes, tl_tensor_rank(given->x), axes);
    return tl_reduce(context, TL_REDUCE_SUM, given->x, axes, count, true, result);
}

/* The L1 norm of positive numbers is their sum, and goes through the general kernels. */
static void check_against_l1_norm(tl_dtype dtype, int64_t length, int64_t count) {
    const tl_tensor *x =
        RESULT(tl_unary, TL_UNARY_ABS, random_tensor(dtype, SHAPE(length, count + 1), 1));
    const tl_tensor *spaced = RESULT(tl_tensor_slice, x, 1, 0, count, 1);
    const tl_tensor *first_row = RESULT(tl_tensor_slice, x, 0, 0, 1, 1);
    tl_tensor *dense = zeros_like(spaced);
    assert_ok(tl_copy(ctx, spaced, dense));
    const tl_tensor *layouts[] = {dense, spaced, column_major(spaced),
                                  RESULT(tl_tensor_broadcast, first_row, SHAPE(length, -1))};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        const tl_tensor *norm = RESULT(tl_reduce, TL_REDUCE_L1_NORM, layouts[i], AXES(0), true);
        assert_everywhere(add_up, (&(sum){layouts[i], 1}), norm, 0, 0);
    }
    drop_kept();
}

TEST(sum_layouts, keep_the_order_of_the_other_reductions) {
    static const int64_t lengths[] = {1,  3,  8,   9,   16,  17,  32,  33,   49,
                                      64, 65, 100, 128, 129, 256, 300, 2048, 2200};
    static const int64_t counts[] = {1, 3, 8, 21};
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        check_against_l1_norm(i % 2 == 0 ? TL_F32 : TL_F64, lengths[i / 2],
                              counts[(i + i / 4) % COUNT_OF(counts)]);
    }
    check_against_l1_norm(TL_F32, 4500, 9); /* whole rows of several pieces */
    check_against_l1_norm(TL_F64, 9, 2100); /* more columns than one run */
}

/* A copy of a tensor of rank 3 whose axes are in this order in memory. */
static tl_tensor *laid_out(const tl_tensor *x, const int32_t order[3]) {
    int32_t back[3];
    for (int32_t i = 0; i < 3; i++) {
        back[order[i]] = i;
    }
    return RESULT(tl_tensor_permute, RESULT(tl_contiguous, RESULT(tl_tensor_permute, x, order, 3)),
                  back, 3);
}

TEST(sum_layouts, of_a_large_tensor_give_the_same_bits) {
    static const int64_t shapes[][3] = {
        {33, 70, 9}, {2100, 3, 3}, {9, 45, 45}, {300, 7, 8}, {20, 50, 47}};
    static const int32_t orders[][3] = {{0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const tl_tensor *x = random_tensor(TL_F32, shapes[i], 3, i);
        const tl_tensor *wide = RESULT(tl_cast, RESULT(tl_unary, TL_UNARY_ABS, x), TL_F64);
        x = RESULT(tl_cast, wide, TL_F32);
        for (unsigned axes = 1; axes < 8; axes++) {
            int32_t list[TL_MAX_RANK];
            const size_t count = list_axes(axes, 3, list);
            const tl_tensor *expected = RESULT(add_up, (&(sum){x, axes}));
            assert_close(expected, RESULT(tl_reduce, TL_REDUCE_L1_NORM, wide, list, count, true),
                         1e-6, 0);
            for (size_t j = 0; j < COUNT_OF(orders); j++) {
                assert_same_bits(RESULT(add_up, (&(sum){laid_out(x, orders[j]), axes})), expected);
            }
        }
        drop_kept();
    }
}

TEST(sum_layouts, a_row_has_the_same_bits_in_any_batch) {
    static const int64_t shapes[][3] = {{2, 128, 100}, {20, 130, 9}, {30, 70, 9}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const tl_tensor *x = random_tensor(TL_F32, shapes[i], 3, i);
        const tl_tensor *sums = RESULT(add_up, (&(sum){x, 6}));
        for (int64_t row = 0; row < shapes[i][0]; row++) {
            const tl_tensor *alone = RESULT(tl_tensor_slice, x, 0, row, row + 1, 1);
            cr_assert_eq(element(RESULT(add_up, (&(sum){alone, 6})), 0), element(sums, row));
        }
    }
}

TEST(sum_layouts, a_small_column_sum_needs_less_scratch_than_its_input) {
    const tl_tensor *x = zeros(TL_F32, SHAPE(64, 64));
    const uint64_t before = live_counts(runtime).peak_bytes;
    RESULT(add_up, (&(sum){x, 1}));
    cr_assert_lt(live_counts(runtime).peak_bytes - before, sizeof(float) * 64 * 64 / 2);
}

TEST(sum_layouts, a_broadcast_reduces_as_its_copy_does) {
    static const int64_t shapes[][3] = {{33, 70, 9}, {2100, 3, 3}, {5, 12, 13}};
    static const tl_reduce_op others[] = {TL_REDUCE_MEAN, TL_REDUCE_ARGMAX, TL_REDUCE_L2_NORM,
                                          TL_REDUCE_ANY, TL_REDUCE_LOG_SUM_EXP};
    for (size_t i = 0; i < 7 * COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i / 7];
        int64_t distinct[3];
        for (size_t axis = 0; axis < 3; axis++) {
            distinct[axis] = (i % 7) >> axis & 1 ? shape[axis] : 1;
        }
        const tl_dtype dtype = i % 4 == 3 ? TL_BF16 : TL_F32;
        const tl_tensor *x =
            RESULT(tl_tensor_broadcast, random_tensor(dtype, distinct, 3, i), shape, 3);
        const tl_tensor *copy = RESULT(tl_contiguous, x);
        for (unsigned axes = 1; axes < 8; axes++) {
            const tl_reduce_op op = others[(i + axes) % COUNT_OF(others)];
            int32_t list[TL_MAX_RANK];
            const size_t count = list_axes(axes, 3, list);
            assert_same_bits(RESULT(add_up, (&(sum){x, axes})),
                             RESULT(add_up, (&(sum){copy, axes})));
            assert_same_bits(RESULT(tl_reduce, op, x, list, count, false),
                             RESULT(tl_reduce, op, copy, list, count, false));
        }
        drop_kept();
    }
}

TEST(sum_layouts, a_broadcast_is_not_read_element_by_element) {
    const tl_tensor *row = tensor_of(TL_F32, SHAPE(2), VALUES(1, 2));
    const tl_tensor *x = RESULT(tl_tensor_broadcast, row, SHAPE(1 << 20, 1 << 20, 2));
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_SUM, x), SCALAR, VALUES(0x3p40));
}

TEST(sum_layouts, negative_zeros_add_up_to_a_positive_one) {
    const tl_tensor *repeated =
        RESULT(tl_tensor_broadcast, tensor_of(TL_F32, SCALAR, VALUES(-0.0)), SHAPE(128, 8));
    const tl_tensor *layouts[] = {repeated, RESULT(tl_contiguous, repeated),
                                  column_major(repeated)};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        assert_same_bits(RESULT(add_up, (&(sum){layouts[i], 1})), zeros(TL_F32, SHAPE(1, 8)));
    }
}
