/* Atomic operations on tensor elements. */
#include "support/scratch_shm.h"

#include <math.h>

TEST(atomic, integer_operations_give_the_previous_value) {
    for (tl_dtype dtype = TL_I32; dtype <= TL_I64; dtype++) {
        tl_tensor *x = tensor_of(dtype, SHAPE(3), VALUES(1, -5, 1));
        int64_t seen[8];
        bool missed, hit;
        assert_ok(tl_atomic_fetch_add_int(ctx, x, 1, -2, &seen[0]));
        assert_ok(tl_atomic_fetch_max_int(ctx, x, 1, 3, &seen[1]));
        assert_ok(tl_atomic_fetch_max_int(ctx, x, 1, -9, NULL));
        assert_ok(tl_atomic_fetch_min_int(ctx, x, 1, -4, &seen[2]));
        assert_ok(tl_atomic_fetch_min_int(ctx, x, 1, 2, NULL));
        assert_ok(tl_atomic_exchange_int(ctx, x, 1, -8, &seen[3]));
        assert_ok(tl_atomic_compare_exchange_int(ctx, x, 1, 8, 0, &seen[4], &missed));
        assert_ok(tl_atomic_compare_exchange_int(ctx, x, 1, -8, 6, &seen[5], &hit));
        assert_ok(tl_atomic_load_int(ctx, RESULT(tl_tensor_read_only, x), 1, &seen[6]));
        assert_ok(tl_atomic_store_int(ctx, x, 1, -1));
        cr_assert_arr_eq(seen, ((int64_t[]){-5, -7, 3, -4, -8, -8, 6}), 7 * sizeof *seen);
        cr_assert(hit && !missed);
        assert_values(x, SHAPE(3), VALUES(1, -1, 1));
    }
}

TEST(atomic, float_operations_give_the_previous_value) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *x = tensor_of(dtype, SHAPE(3), VALUES(1, -5, 1));
        double seen[8];
        bool missed, hit;
        assert_ok(tl_atomic_fetch_add(ctx, x, 1, -2.5, &seen[0]));
        assert_ok(tl_atomic_fetch_max(ctx, x, 1, -3, &seen[1]));
        assert_ok(tl_atomic_fetch_max(ctx, x, 1, -9, NULL));
        assert_ok(tl_atomic_fetch_min(ctx, x, 1, -4, &seen[2]));
        assert_ok(tl_atomic_fetch_min(ctx, x, 1, 2, NULL));
        assert_ok(tl_atomic_exchange(ctx, x, 1, 0.0, &seen[3]));
        assert_ok(tl_atomic_compare_exchange(ctx, x, 1, -0.0, 1, &seen[4], &missed));
        assert_ok(tl_atomic_compare_exchange(ctx, x, 1, 0.0, 6, &seen[5], &hit));
        assert_ok(tl_atomic_load(ctx, x, 1, &seen[6]));
        assert_ok(tl_atomic_store(ctx, x, 1, -1));
        cr_assert_arr_eq(seen, ((double[]){-5, -7.5, -3, -4, 0, 0, 6}), 7 * sizeof *seen);
        cr_assert(hit && !missed);
        assert_values(x, SHAPE(3), VALUES(1, -1, 1));
    }
}

TEST(atomic, a_nan_wins_and_can_be_exchanged) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        tl_tensor *x = tensor_of(dtype, SHAPE(5), VALUES(1, 1, NAN, NAN, NAN));
        assert_ok(tl_atomic_fetch_min(ctx, x, 0, NAN, NULL));
        assert_ok(tl_atomic_fetch_max(ctx, x, 1, NAN, NULL));
        assert_ok(tl_atomic_fetch_min(ctx, x, 2, -INFINITY, NULL));
        assert_ok(tl_atomic_fetch_max(ctx, x, 3, INFINITY, NULL));
        assert_ok(tl_atomic_compare_exchange(ctx, x, 4, -NAN, 2, NULL, NULL));
        assert_values(x, SHAPE(5), VALUES(NAN, NAN, NAN, NAN, 2));
    }
}

TEST(atomic, the_index_is_logical_and_sums_wrap) {
    tl_tensor *x = scrambled(zeros(TL_I32, SHAPE(2, 1, 3)), 3);
    for (int64_t index = 0; index < 6; index++) {
        assert_ok(tl_atomic_fetch_add_int(ctx, x, index, index, NULL));
    }
    assert_ok(tl_atomic_fetch_add_int(ctx, x, 1, INT32_MAX, NULL));
    assert_values(x, SHAPE(2, 1, 3), VALUES(0, INT32_MIN, 2, 3, 4, 5));
}

TEST(atomic, bad_input_changes_nothing) {
    tl_tensor *x = zeros(TL_I32, SHAPE(2));
    assert_status(tl_atomic_store_int(ctx, x, 2, 1), TL_ERR_INDEX, "index 2");
    assert_status(tl_atomic_store_int(ctx, x, -1, 1), TL_ERR_INDEX, "index -1");
    assert_status(tl_atomic_store_int(ctx, x, 0, INT64_C(1) << 31), TL_ERR_ARGUMENT, "2147483648");
    assert_status(tl_atomic_store(ctx, x, 0, 1), TL_ERR_DTYPE, "i32");
    assert_status(tl_atomic_store_int(ctx, zeros(TL_I16, SHAPE(1)), 0, 1), TL_ERR_DTYPE, "i16");
    assert_status(tl_atomic_store_int(ctx, RESULT(tl_tensor_read_only, x), 0, 1), TL_ERR_READ_ONLY,
                  "");
    assert_status(tl_atomic_store_int(ctx, NULL, 0, 1), TL_ERR_ARGUMENT, "tensor is NULL");
    assert_status(tl_atomic_load_int(ctx, x, 0, NULL), TL_ERR_ARGUMENT, "value is NULL");
    assert_status(tl_atomic_accumulate(ctx, zeros(TL_I32, SHAPE(3)), x), TL_ERR_SHAPE, "[3]");
    assert_status(tl_atomic_accumulate(ctx, zeros(TL_I64, SHAPE(2)), x), TL_ERR_DTYPE, "i64");
    assert_values(x, SHAPE(2), VALUES(0, 0));
}

static void accumulate_often(void *tensors) {
    tl_tensor **pair = tensors;
    CHECK_OK(ctx, tl_context_set_threads(ctx, 2));
    for (int round = 0; round < 200; round++) {
        CHECK_OK(ctx, tl_atomic_accumulate(ctx, pair[0], pair[1]));
    }
}

SHM_TEST(atomic, racing_accumulations_lose_nothing) {
    const tl_dtype dtypes[] = {TL_F32, TL_F64, TL_I32, TL_I64};
    for (size_t index = 0; index < COUNT_OF(dtypes); index++) {
        tl_tensor *pair[] = {tensor_of(dtypes[index], SHAPE(2), VALUES(1, -2)),
                             RESULT(tl_shared_create, "sum", dtypes[index], SHAPE(2000, 2), NULL)};
        run_children(2, accumulate_often, pair);
        tl_tensor *row = tensor_of(dtypes[index], SHAPE(2), VALUES(400, -800));
        assert_same_bits(pair[1], RESULT(tl_tensor_broadcast, row, SHAPE(2000, 2)));
        drop_kept();
    }
}

TEST(atomic, accumulating_an_overlapping_view_adds_its_old_values) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    assert_ok(tl_atomic_accumulate(ctx, RESULT(tl_tensor_transpose, x, 0, 1), x));
    assert_values(x, SHAPE(2, 2), VALUES(2, 5, 5, 8));
}

static void await_changes(void *unused) {
    (void)unused;
    tl_tensor *reader;
    int64_t integer;
    double real;
    CHECK_OK(ctx,
             tl_shared_open(ctx, "integer", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY), &reader));
    CHECK_OK(ctx, tl_atomic_wait_int(ctx, reader, 1, 0, -1, &integer));
    CHECK_OK(ctx, tl_atomic_wait(ctx, open_tensor(ctx, "real"), 0, 0, -1, &real));
    CHECK(integer == INT64_C(1) << 40 && real == 2);
}

SHM_TEST(atomic, a_waiter_sees_a_change_with_or_without_a_wake) {
    tl_tensor *integer = keep(new_counters(ctx, "integer", 2));
    tl_tensor *real = RESULT(tl_shared_create, "real", TL_F64, SCALAR, NULL);
    assert_status(tl_atomic_wait_int(ctx, integer, 1, 0, 0, NULL), TL_ERR_TIMEOUT, "to change");
    assert_status(tl_atomic_wait(ctx, real, 0, 0, MILLISECONDS, NULL), TL_ERR_TIMEOUT, "to change");
    assert_ok(tl_atomic_wait_int(ctx, integer, 1, 5, 0, NULL));
    pid_t child = fork_child(await_changes, NULL);
    await_asleep(child);
    assert_ok(tl_atomic_store_int(ctx, integer, 1, INT64_C(1) << 40));
    assert_ok(tl_atomic_wake(ctx, integer, 1));
    await_asleep(child);
    assert_ok(tl_atomic_store(ctx, real, 0, 2));
    cr_assert_eq(finish_child(child), 0);
}
