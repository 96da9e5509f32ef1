/* Making tensors, borrowing memory, and views. */
#include "support/support.h"

static tl_tensor *counting(const int64_t *shape, size_t rank) {
    tl_tensor *x = zeros(TL_I32, shape, rank);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(x, i, (double)i);
    }
    return x;
}

TEST(tensor, zeros_come_in_every_dtype_even_from_a_used_buffer) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        tl_tensor *x = RESULT(tl_tensor_zeros, dtype, SHAPE(2, 2));
        assert_values(x, SHAPE(2, 2), VALUES(0, 0, 0, 0));
        cr_assert(tl_tensor_dtype(x) == dtype && (uintptr_t)tl_tensor_data(x) % 64 == 0);
        assert_ok(tl_fill(ctx, 1, x));
        drop_kept();
    }
}

TEST(tensor, names_what_is_wrong_with_a_shape) {
    assert_status(tl_tensor_zeros(ctx, 0, SHAPE(1), slot()), TL_ERR_DTYPE, "unknown dtype: 0");
    assert_status(tl_tensor_zeros(ctx, TL_F32, SHAPE(2, -1), slot()), TL_ERR_SHAPE,
                  "negative: [2, -1]");
    assert_status(tl_tensor_zeros(ctx, TL_F32, NULL, 1, slot()), TL_ERR_ARGUMENT, "shape is NULL");
    assert_status(tl_tensor_zeros(ctx, TL_F32, SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1), slot()),
                  TL_ERR_LIMIT, "limit of 8");
    assert_status(tl_tensor_zeros(ctx, TL_F32, SHAPE(INT64_MAX, 0, INT64_MAX), slot()),
                  TL_ERR_LIMIT, "2^56");
    assert_status(tl_tensor_zeros(ctx, TL_F64, SHAPE(INT64_C(1) << 56), slot()), TL_ERR_MEMORY,
                  "refused");
}

TEST(tensor, data_goes_in_and_out_at_any_alignment) {
    char *buffer = guarded_memory(25);
    tl_tensor *turned = RESULT(tl_tensor_transpose, counting(SHAPE(2, 3)), 0, 1);
    for (int offset = 0; offset < 2; offset++) {
        assert_ok(tl_tensor_to_data(ctx, turned, buffer + offset, 24));
        assert_values(RESULT(tl_tensor_from_data, TL_I32, SHAPE(6), buffer + offset, 24), SHAPE(6),
                      VALUES(0, 3, 1, 4, 2, 5));
    }
    assert_status(tl_tensor_to_data(ctx, turned, buffer, 25), TL_ERR_SHAPE,
                  "takes 24 bytes, but data has 25");
}

static void count_release(void *releases) {
    ++*(int *)releases;
}

TEST(tensor, borrowed_memory_is_released_once_after_its_last_view) {
    float data[] = {1, 2, 3, 4};
    int releases = 0;
    tl_borrow_options options = {sizeof options, (int64_t[]){-2}, count_release, &releases,
                                 TL_BORROW_READ_ONLY};
    tl_tensor *x;
    assert_status(tl_tensor_borrow(ctx, TL_F32, SHAPE(2), (char *)data + 1, &options, &x),
                  TL_ERR_ARGUMENT, "not aligned");
    assert_ok(tl_tensor_borrow(ctx, TL_F32, SHAPE(2), data + 3, &options, &x));
    tl_tensor *view = RESULT(tl_tensor_unsqueeze, x, 0);
    tl_tensor_destroy(x);
    assert_values(view, SHAPE(1, 2), VALUES(4, 2));
    cr_assert(releases == 0 && tl_tensor_data_mut(view) == NULL);
    drop_kept();
    cr_assert_eq(releases, 1);
    options.strides = (int64_t[]){INT64_MIN};
    assert_status(tl_tensor_borrow(ctx, TL_F32, SHAPE(2), data, &options, &x), TL_ERR_LIMIT,
                  "strides");
}

TEST(tensor, a_huge_stride_that_is_never_used_is_dropped) {
    tl_borrow_options options = {.size = sizeof options,
                                 .strides = (int64_t[]){-(INT64_C(1) << 56), 1}};
    tl_tensor *x = RESULT(tl_tensor_borrow, TL_F32, SHAPE(1, 2), guarded_memory(8), &options);
    cr_assert_eq(tl_tensor_strides(x)[0], 2);
}

TEST(view, each_kind_picks_the_right_elements) {
    tl_tensor *x = counting(SHAPE(2, 1, 3));
    assert_values(RESULT(tl_tensor_permute, x, AXES(-1, 0, 1)), SHAPE(3, 2, 1),
                  VALUES(0, 3, 1, 4, 2, 5));
    assert_values(RESULT(tl_tensor_slice, x, 2, -9, INT64_MAX, 2), SHAPE(2, 1, 2),
                  VALUES(0, 2, 3, 5));
    assert_values(RESULT(tl_tensor_slice, x, 2, -2, 3, INT64_MAX), SHAPE(2, 1, 1), VALUES(1, 4));
    assert_values(RESULT(tl_tensor_slice, x, 0, 2, 1, 1), SHAPE(0, 1, 3), NULL, 0);
    assert_values(RESULT(tl_tensor_select, x, 0, -1), SHAPE(1, 3), VALUES(3, 4, 5));
    assert_values(RESULT(tl_tensor_squeeze, x, 1), SHAPE(2, 3), VALUES(0, 1, 2, 3, 4, 5));
    assert_values(RESULT(tl_tensor_squeeze, x, 0), SHAPE(2, 1, 3), VALUES(0, 1, 2, 3, 4, 5));
    assert_values(RESULT(tl_tensor_unsqueeze, x, -1), SHAPE(2, 1, 3, 1), VALUES(0, 1, 2, 3, 4, 5));
    assert_values(RESULT(tl_tensor_broadcast, x, SHAPE(1, -1, 2, 3)), SHAPE(1, 2, 2, 3),
                  VALUES(0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5));
}

/* A view exists exactly when each new axis steps through memory evenly. */
static bool has_even_steps(const tl_tensor *x, const int64_t shape[3]) {
    const int64_t steps[] = {shape[1] * shape[2], shape[2], 1};
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        char *expected = element_address(x, 0);
        for (size_t axis = 0; axis < 3; axis++) {
            expected += i / steps[axis] % shape[axis] *
                        ((char *)element_address(x, steps[axis]) - (char *)element_address(x, 0));
        }
        if (expected != element_address(x, i)) {
            return false;
        }
    }
    return true;
}

TEST(view, reshape_copies_only_where_no_view_exists) {
    static const int64_t shapes[][3] = {{2, 3, 4}, {6, 1, 4}, {2, 12, 1}, {1, 24, 1},
                                        {4, 3, 2}, {2, 2, 6}, {6, 2, 2},  {1, 2, 12}};
    int views = 0;
    for (uint64_t i = 0; i < 640; i++) {
        tl_tensor *x = scrambled(counting(shapes[i % 8], 3), i);
        const int64_t *shape = shapes[i / 8 % 8];
        tl_tensor *reshaped = RESULT(tl_tensor_reshape, x, SHAPE(shape[0], -1, shape[2]));
        bool possible = has_even_steps(x, shape);
        assert_same_bits(reshaped, counting(shape, 3));
        cr_assert_eq(tl_tensor_data(reshaped) == tl_tensor_data(x), possible);
        assert_status(tl_tensor_view(ctx, x, shape, 3, slot()), possible ? TL_OK : TL_ERR_SHAPE,
                      "");
        views += possible;
        drop_kept();
    }
    cr_assert(views > 100 && views < 540);
}

TEST(view, row_major_operands_broadcast_to_a_row_major_result) {
    tl_tensor *column = RESULT(tl_tensor_transpose, counting(SHAPE(1, 3)), 0, 1);
    cr_assert(
        tl_tensor_is_contiguous(RESULT(tl_binary, TL_BINARY_ADD, column, counting(SHAPE(1, 4)))));
}

TEST(view, read_only_and_self_overlapping_destinations_are_refused) {
    tl_tensor *x = counting(SHAPE(4));
    assert_status(tl_fill(ctx, 1, RESULT(tl_tensor_broadcast, x, SHAPE(4))), TL_ERR_READ_ONLY,
                  "dst is read-only");
    assert_status(tl_fill(ctx, 1, RESULT(tl_tensor_select, RESULT(tl_tensor_read_only, x), 0, 0)),
                  TL_ERR_READ_ONLY, "");
    tl_borrow_options windows = {.size = sizeof windows, .strides = (int64_t[]){1, 1}};
    assert_status(
        tl_fill(ctx, 1,
                RESULT(tl_tensor_borrow, TL_I32, SHAPE(3, 2), tl_tensor_data_mut(x), &windows)),
        TL_ERR_ARGUMENT, "overlaps itself");
    assert_values(x, SHAPE(4), VALUES(0, 1, 2, 3));
}

TEST(view, names_what_is_wrong) {
    tl_tensor *x = counting(SHAPE(2, 3));
    assert_status(tl_tensor_reshape(ctx, x, SHAPE(4, -1), slot()), TL_ERR_SHAPE,
                  "the 6 elements of [2, 3] do not fit [4, -1]");
    assert_status(tl_tensor_reshape(ctx, x, SHAPE(-1, -1), slot()), TL_ERR_SHAPE, "more than one");
    assert_status(tl_tensor_reshape(ctx, x, SHAPE(0, -1), slot()), TL_ERR_SHAPE, "any size");
    assert_status(tl_tensor_transpose(ctx, x, 0, 2, slot()), TL_ERR_SHAPE,
                  "axis 2 is out of range: expected -2 to 1");
    assert_status(tl_tensor_permute(ctx, x, AXES(1, -1), slot()), TL_ERR_SHAPE,
                  "axis 1 is given twice");
    assert_status(tl_tensor_slice(ctx, x, 0, 0, 1, 0, slot()), TL_ERR_ARGUMENT, "step is 0");
    assert_status(tl_tensor_select(ctx, x, 1, 3, slot()), TL_ERR_INDEX,
                  "index 3 is out of range for axis 1 of [2, 3]");
    assert_status(tl_tensor_broadcast(ctx, x, SHAPE(2, 6), slot()), TL_ERR_SHAPE,
                  "does not broadcast");
    assert_status(tl_tensor_unsqueeze(ctx, counting(SHAPE(1, 1, 1, 1, 1, 1, 1, 1)), 0, slot()),
                  TL_ERR_LIMIT, "rank 9");
}
