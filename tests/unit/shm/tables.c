/* Processes that update different rows of one shared table, with no lock. */
#include "support/scratch_shm.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROWS = 64, COLUMNS = 256, STEPS = 1000 };

/* `count` indices of `row`, for each column. */
static tl_tensor *indices_of(int64_t row, int64_t count, int64_t columns) {
    tl_tensor *index = tensor_of(TL_I64, SHAPE(1, 1), VALUES((double)row));
    return RESULT(tl_tensor_broadcast, index, SHAPE(count, columns));
}

static tl_tensor *filled(tl_dtype dtype, int64_t rows, int64_t columns, double value) {
    return RESULT(tl_tensor_full, dtype, SHAPE(rows, columns), value);
}

typedef struct update {
    tl_tensor *table, *indices[2], *ones;
    atomic_int *started;
} update;

static void count_in_own_row(void *user) {
    update *job = user;
    int row = atomic_fetch_add(job->started, 1);
    while (atomic_load(job->started) < 2) {
    }
    for (int step = 0; step < STEPS; step++) {
        CHECK_OK(ctx,
                 tl_scatter_add(ctx, job->table, 0, job->indices[row], job->ones, &job->table));
    }
}

SHM_TEST(shared_table, two_processes_that_add_to_different_f16_rows_lose_nothing) {
    update job = {RESULT(tl_shared_create, "t", TL_F16, SHAPE(ROWS, COLUMNS), NULL),
                  {indices_of(0, 1, COLUMNS), indices_of(1, 1, COLUMNS)},
                  filled(TL_F16, 1, COLUMNS, 1),
                  memory_shared_with_children(sizeof(atomic_int))};
    run_children(2, count_in_own_row, &job);
    assert_same_bits(RESULT(tl_tensor_slice, job.table, 0, 0, 2, 1),
                     filled(TL_F16, 2, COLUMNS, STEPS));
}

/* Each row is a page, and all but row 1 are read-only, so a write to another ends the test. */
static tl_tensor *table_with_one_writable_row(tl_dtype dtype) {
    int64_t page = sysconf(_SC_PAGESIZE), columns = page / (int64_t)tl_dtype_size(dtype);
    tl_tensor *whole = RESULT(tl_shared_create, "t", dtype, SHAPE(4 * columns), NULL);
    int64_t skipped =
        (int64_t)(-(uintptr_t)tl_tensor_data(whole) % (uintptr_t)page / tl_dtype_size(dtype));
    tl_tensor *rows = RESULT(tl_tensor_slice, whole, 0, skipped, skipped + 3 * columns, 1);
    char *data = tl_tensor_data_mut(rows);
    assert_ok(tl_fill(ctx, 1, rows));
    cr_assert(mprotect(data, page, PROT_READ) == 0 &&
              mprotect(data + 2 * page, page, PROT_READ) == 0);
    return RESULT(tl_tensor_reshape, rows, SHAPE(3, columns));
}

static void assert_rows(const tl_tensor *table, double middle) {
    int64_t columns = tl_tensor_shape(table)[1];
    for (int64_t at = 0; at < 3 * columns; at++) {
        cr_assert_eq(element(table, at), at / columns == 1 ? middle : 1);
    }
}

SHM_TEST(shared_table, scatter_add_writes_no_other_row_in_any_dtype_or_overlap) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        tl_tensor *table = table_with_one_writable_row(dtype);
        int64_t columns = tl_tensor_shape(table)[1];
        double sum = 1;
        /* Fewer indices than rows, and more. */
        for (int64_t count = 2; count <= 4; count += 2) {
            assert_ok(tl_scatter_add(ctx, table, 0, indices_of(1, count, columns),
                                     filled(dtype, count, columns, 1), &table));
            sum += (double)count;
        }
        /* The source is a row of the table, and for integers so are the indices. */
        tl_tensor *row = RESULT(tl_tensor_slice, table, 0, 2, 3, 1);
        bool indexes = dtype >= TL_I8 && dtype <= TL_U8;
        assert_ok(
            tl_scatter_add(ctx, table, 0, indexes ? row : indices_of(1, 1, columns), row, &table));
        assert_rows(table, dtype == TL_BOOL ? 1 : sum + 1);
        drop_kept();
    }
}

SHM_TEST(shared_table, scatter_add_is_in_place_through_two_handles_of_one_segment) {
    tl_tensor *table = table_with_one_writable_row(TL_F32), *other = keep(open_tensor(ctx, "t"));
    int64_t columns = tl_tensor_shape(table)[1], first = 0;
    while (element(other, first) == 0) {
        first++;
    }
    other = RESULT(tl_tensor_slice, other, 0, first, first + 3 * columns, 1);
    assert_ok(tl_scatter_add(ctx, RESULT(tl_tensor_reshape, other, SHAPE(3, columns)), 0,
                             indices_of(1, 1, columns), filled(TL_F32, 1, columns, 2), &table));
    assert_rows(table, 3);
}

/* A table of 2^22 rows, each a page, in which only two can be read or written. So any other access
 * ends the test, and even a byte for each row of the table would show in the peak. */
SHM_TEST(shared_table, scatters_in_place_touch_only_the_rows_named) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), rows = (size_t)1 << 22, far = rows - 7;
    char *data =
        mmap(NULL, rows * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    cr_assert(data != MAP_FAILED && mprotect(data + page, page, PROT_READ | PROT_WRITE) == 0 &&
              mprotect(data + far * page, page, PROT_READ | PROT_WRITE) == 0);
    for (tl_dtype dtype = TL_F32; dtype <= TL_U8; dtype++) {
        const tl_tensor *list = tensor_of(TL_I64, SHAPE(3), VALUES((double)far, 1, (double)far));
        const int64_t columns = (int64_t)(page / tl_dtype_size(dtype));
        tl_tensor *table =
            RESULT(tl_tensor_borrow, dtype, SHAPE((int64_t)rows, columns), data, NULL);
        tl_tensor *turned = RESULT(tl_tensor_transpose, table, 0, 1);
        const tl_tensor *twos = filled(dtype, 3, columns, 2), *two = filled(dtype, 1, 1, 2);
        const tl_tensor *spread =
            RESULT(tl_tensor_broadcast, RESULT(tl_tensor_unsqueeze, list, 1), SHAPE(3, columns));
        const tl_tensor *each = RESULT(tl_contiguous, spread);
        const tl_tensor *all = RESULT(tl_tensor_arange_int, TL_I64, 0, columns, 1);
        const tl_tensor *pair[] = {RESULT(tl_tensor_unsqueeze, all, 1), list};
        assert_ok(tl_scatter(ctx, table, 0, each, twos, &table));
        assert_ok(tl_index_copy(ctx, table, 0, list, twos, &table));
        assert_ok(tl_index_put(ctx, table, &list, 1, two, false, &table));
        for (tl_reduce_op op = TL_REDUCE_MAX; op >= TL_REDUCE_SUM; op--) {
            assert_ok(
                tl_scatter_reduce(ctx, op, table, 0, op % 2 ? spread : each, twos, false, &table));
        }
        assert_ok(tl_index_add(ctx, table, 0, list, twos, &table));
        assert_ok(tl_index_put(ctx, turned, pair, 2, two, true, &turned));
        assert_values(RESULT(tl_tensor_select, RESULT(tl_index_select, table, 0, list), 1, -1),
                      SHAPE(3), VALUES(12, 6, 12));
        drop_kept();
    }
    cr_assert_lt(live_counts(runtime).peak_bytes, rows / 2);
    cr_assert_eq(munmap(data, rows * page), 0);
}
