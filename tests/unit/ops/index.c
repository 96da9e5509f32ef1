/* Index-select, embedding, gather and scatter-add, against loops over coordinates. */
#include "ops/basic/index.h"
#include "support/axes.h"
#include "support/process.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct indexing {
    const tl_tensor *x, *indices, *source;
    int32_t axis;
} indexing;

static tl_status run_select(tl_context *context, const void *user, tl_tensor **result) {
    const indexing *i = user;
    return tl_index_select(context, i->x, i->axis, i->indices, result);
}

static tl_status run_gather(tl_context *context, const void *user, tl_tensor **result) {
    const indexing *i = user;
    return tl_gather(context, i->x, i->axis, i->indices, result);
}

static tl_status run_scatter(tl_context *context, const void *user, tl_tensor **result) {
    const indexing *i = user;
    return tl_scatter_add(context, i->x, i->axis, i->indices, i->source, result);
}

static tl_status run_scatter_in_place(tl_context *context, const void *user, tl_tensor **result) {
    const indexing *i = user;
    tl_status status = tl_cast(context, i->x, tl_tensor_dtype(i->x), result);
    return status != TL_OK
               ? status
               : tl_scatter_add(context, *result, i->axis, i->indices, i->source, result);
}

static tl_status run_embedding(tl_context *context, const void *user, tl_tensor **result) {
    const indexing *i = user;
    return tl_embedding(context, i->x, i->indices, result);
}

static tl_tensor *random_indices(const int64_t *shape, size_t rank, int64_t size, uint64_t seed) {
    tl_tensor *indices = zeros(TL_I8 + seed % 5, shape, rank);
    for (int64_t i = 0; i < tl_tensor_count(indices); i++) {
        set_element(indices, i, (double)pick(&seed, (uint64_t)size));
    }
    return seed % 2 ? scrambled(indices, seed) : indices;
}

/* The logical index in `to` of the coordinates of element `index` of `from`, but with `position`
 * along `axis`. */
static int64_t moved(const tl_tensor *from, int64_t index, const tl_tensor *to, int32_t axis,
                     double position) {
    int64_t result = 0, stride = 1;
    for (int32_t own = (int32_t)tl_tensor_rank(from); own-- > 0;) {
        result += stride * (own == axis ? (int64_t)position : index % tl_tensor_shape(from)[own]);
        index /= tl_tensor_shape(from)[own];
        stride *= tl_tensor_shape(to)[own];
    }
    return result;
}

static tl_tensor *random_input(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed) {
    tl_tensor *x = random_tensor(dtype, shape, rank, seed);
    return seed % 2 ? scrambled(x, seed) : x;
}

TEST(index, select_and_gather_match_the_reference) {
    for (uint64_t seed = 0; seed < 60; seed++) {
        int32_t axis = (int32_t)(seed / 20);
        indexing in = {random_input(TL_F32 + seed / 2 % 10, SHAPE(4, 7, 33), seed), .axis = axis};
        int64_t size = tl_tensor_shape(in.x)[axis], whole[] = {4, 7, 33}, part[] = {3, 7, 20};
        whole[axis] = part[axis] = 1 + (int64_t)seed % 40;

        in.indices = random_indices(&whole[axis], 1, size, seed);
        tl_tensor *expected = zeros(TL_F64, whole, 3);
        for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
            double index = element(in.indices, i / row_length(expected, ~1U << axis) % whole[axis]);
            set_element(expected, i, element(in.x, moved(expected, i, in.x, axis, index)));
        }
        assert_everywhere(run_select, &in, expected, 0, 0);

        in.indices = random_indices(part, 3, size, seed);
        expected = zeros(TL_F64, part, 3);
        for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
            set_element(expected, i,
                        element(in.x, moved(expected, i, in.x, axis, element(in.indices, i))));
        }
        assert_everywhere(run_gather, &in, expected, 0, 0);
        tl_tensor *given = scrambled(zeros(tl_tensor_dtype(in.x), part, 3), seed);
        assert_ok(run_gather(ctx, &in, &given));
        assert_close(given, expected, 0, 0);
        drop_kept();
    }
}

TEST(index, scatter_add_adds_in_order_along_the_axis) {
    for (uint64_t seed = 0; seed < 120; seed++) {
        tl_dtype dtype = TL_F32 + seed / 4 % 10;
        int32_t axis = (int32_t)(seed / 40);
        int64_t part[] = {3, 7, 35};
        part[axis] = seed % 4 < 2 ? 40 : 3; /* more indices than places, and fewer */
        tl_tensor *x = random_input(dtype, SHAPE(4, 7, 37), seed);
        indexing in = {
            x, random_indices(part, 3, tl_tensor_shape(x)[axis], seed),
            random_input(dtype, SHAPE(part[0] + 1, part[1], part[2] + 2), seed + seed / 4), axis};
        if (seed % 3 == 0) {
            tl_tensor *first = RESULT(tl_tensor_slice, in.indices, 2, 0, 1, 1);
            in.indices = RESULT(tl_tensor_broadcast, first, part, 3);
        }
        tl_dtype sums = dtype == TL_F64 ? TL_F64 : dtype <= TL_BF16 ? TL_F32 : TL_I64;
        tl_tensor *expected =
            tensor_of(sums, SHAPE_OF(x), values_of(x), (size_t)tl_tensor_count(x));
        for (int64_t i = 0; i < tl_tensor_count(in.indices); i++) {
            int64_t to = moved(in.indices, i, x, axis, element(in.indices, i));
            double added = element(in.source, moved(in.indices, i, in.source, -1, 0));
            set_element(expected, to, element(expected, to) + added);
        }
        expected = RESULT(tl_cast, expected, dtype);
        assert_everywhere(run_scatter, &in, expected, 0, 0);
        assert_everywhere(run_scatter_in_place, &in, expected, 0, 0);
        assert_ok(run_scatter(ctx, &in, &x));
        assert_same_bits(x, expected);
        drop_kept();
    }
}

TEST(index, embedding_gives_rows_in_the_shape_of_the_indices) {
    static const int64_t widths[] = {1, 9, 384, 16385};
    for (uint64_t seed = 0; seed < 8; seed++) {
        int64_t width = widths[seed / 2];
        indexing in = {random_input(seed % 3 ? TL_F32 : TL_F16, SHAPE(5, width), seed),
                       .indices = random_indices(SHAPE(2, 3), 5, seed)};
        tl_tensor *expected = zeros(TL_F64, SHAPE(2, 3, width));
        for (int64_t i = 0; i < 6 * width; i++) {
            set_element(expected, i,
                        element(in.x, (int64_t)element(in.indices, i / width) * width + i % width));
        }
        assert_everywhere(run_embedding, &in, expected, 0, 0);
    }
}

TEST(index, embedding_reads_only_the_rows_asked_for) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int64_t width = (int64_t)page / 2;
    tl_tensor *table = zeros(TL_F16, SHAPE(50000, width));
    set_element(table, 49999 * width + 1, 3);
    cr_assert_eq(mprotect(tl_tensor_data_mut(table), 49999 * page, PROT_NONE), 0);
    tl_tensor *row = RESULT(tl_embedding, table, tensor_of(TL_I32, SCALAR, VALUES(49999)));
    cr_assert(tl_tensor_dtype(row) == TL_F16 && tl_tensor_rank(row) == 1 && element(row, 1) == 3);
}

TEST(index, a_bad_index_leaves_the_destination_untouched) {
    static const double bad[] = {-1, 3, 0x1p32, -0x1p63};
    tl_tensor *x = random_tensor(TL_F32, SHAPE(3, 1), 1), *y = zeros(TL_F32, SHAPE(3, 1));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        tl_tensor *list = tensor_of(TL_I64, SHAPE(3), VALUES(0, 1, bad[i]));
        tl_tensor *column = RESULT(tl_tensor_unsqueeze, list, 1);
        assert_status(tl_index_select(ctx, x, 0, list, &y), TL_ERR_INDEX, "axis of size 3");
        assert_status(tl_embedding(ctx, x, list, &y), TL_ERR_INDEX, "out of range");
        assert_status(tl_gather(ctx, x, 0, column, &y), TL_ERR_INDEX, "out of range");
        assert_status(tl_scatter_add(ctx, x, 0, column, x, &y), TL_ERR_INDEX, "out of range");
        assert_values(y, SHAPE(3, 1), VALUES(0, 0, 0));
    }
}

TEST(index, a_bad_index_anywhere_gives_no_new_result) {
    tl_tensor *x = random_tensor(TL_F32, SHAPE(40, 3), 1), *y = NULL;
    tl_tensor *indices = zeros(TL_I64, SHAPE(40, 3));
    tl_tensor *column = RESULT(tl_tensor_slice, indices, 1, 2, 3, 1);
    const tl_tensor *layouts[] = {indices, column,
                                  RESULT(tl_tensor_broadcast, column, SHAPE(40, 3))};
    set_element(indices, 119, -7);
    for (size_t i = 0; i < 2 * COUNT_OF(layouts); i++) {
        assert_status(tl_gather(ctx, x, (int32_t)(i % 2), layouts[i / 2], &y), TL_ERR_INDEX,
                      "index -7 is out of range");
        cr_assert_null(y);
    }
    assert_status(tl_gather(ctx, zeros(TL_F32, SHAPE(0, 3)), 0, column, &y), TL_ERR_INDEX,
                  "axis of size 0");
}

enum { RACED = 3000 };

static void keep_writing(void *memory) {
    volatile int64_t *values = memory;
    for (uint64_t state = 1;;) {
        volatile int64_t *value = &values[pick(&state, RACED)];
        *value = INT64_MAX / 16;
        *value = (int64_t)pick(&state, 2);
    }
}

TEST(index, stays_in_bounds_while_another_process_writes_the_indices) {
    void *memory = memory_shared_with_children(RACED * sizeof(int64_t));
    tl_tensor *raced = RESULT(tl_tensor_borrow, TL_I64, SHAPE(RACED), memory, NULL);
    tl_tensor *x = tensor_of(TL_F32, SHAPE(2), VALUES(5, 5));
    tl_tensor *y = zeros(TL_F32, SHAPE(RACED)), **sums = slot(), **order = slot(),
              **largest = slot();
    pid_t writer = fork_child(keep_writing, memory);
    for (int round = 0; round < 300; round++) {
        tl_status status = tl_gather(ctx, x, 0, raced, &y);
        cr_assert(status == TL_ERR_INDEX || (status == TL_OK && element(y, round) == 5));
        status = tl_scatter_add(ctx, x, 0, raced, y, sums);
        cr_assert(status == TL_ERR_INDEX || status == TL_OK);
        assert_ok(tl_reduce_all(ctx, TL_REDUCE_ARGMAX, raced, largest));
        cr_assert(element(*largest, 0) >= 0 && element(*largest, 0) < RACED);
        assert_ok(tl_sort(ctx, raced, 0, round % 2, NULL, order));
        double total = 0;
        for (int64_t i = 0; i < RACED; i++) {
            total += element(*order, i);
        }
        cr_assert_eq(total, RACED * (RACED - 1.0) / 2);
    }
    cr_assert_eq(kill_child(writer), CHILD_SIGNALLED + SIGKILL);
}

TEST(index, one_that_goes_bad_after_the_check_reads_position_zero) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(5, 6, 7)), *y = zeros(TL_F32, SHAPE(4));
    tl_tensor *indices = tensor_of(TL_I64, SHAPE(4), VALUES(2, 3, -1, 0x1p40));
    assert_ok(tl_gather_elements(ctx, x, 1, indices, (tl_choices){1, 2}, y));
    assert_values(y, SHAPE(4), VALUES(7, 5, 5, 5));
}

TEST(index, can_write_over_any_input) {
    tl_tensor *x = tensor_of(TL_I64, SHAPE(3), VALUES(1, 2, 0));
    assert_ok(tl_gather(ctx, x, 0, x, &x));
    assert_values(x, SHAPE(3), VALUES(2, 0, 1));
    assert_ok(tl_scatter_add(ctx, x, 0, x, x, &x));
    assert_values(x, SHAPE(3), VALUES(2, 1, 3));
    tl_tensor *base = tensor_of(TL_I64, SHAPE(3), VALUES(10, 20, 30));
    tl_tensor *places = tensor_of(TL_I64, SHAPE(3), VALUES(2, 2, 1));
    assert_ok(tl_scatter_add(ctx, base, 0, places, base, &places));
    assert_values(places, SHAPE(3), VALUES(10, 50, 60));
    assert_ok(tl_scatter_add(ctx, base, 0, tensor_of(TL_U8, SHAPE(3), VALUES(1, 2, 2)), x, &x));
    assert_values(x, SHAPE(3), VALUES(10, 22, 34));
}

TEST(index, accepts_scalars_and_empty_tensors) {
    tl_tensor *scalar = tensor_of(TL_F32, SCALAR, VALUES(4)), *zero = zeros(TL_I64, SCALAR);
    tl_tensor *pair = tensor_of(TL_F32, SHAPE(2), VALUES(7, 8)), *none = zeros(TL_I64, SHAPE(0));
    assert_values(RESULT(tl_index_select, scalar, 0, zero), SCALAR, VALUES(4));
    assert_values(RESULT(tl_index_select, pair, 0, zero), SHAPE(1), VALUES(7));
    assert_values(RESULT(tl_gather, pair, 0, zero), SCALAR, VALUES(7));
    assert_values(RESULT(tl_scatter_add, scalar, 0, zero, scalar), SCALAR, VALUES(8));
    assert_values(RESULT(tl_scatter_add, pair, 0, none, pair), SHAPE(2), VALUES(7, 8));
    assert_same_bits(RESULT(tl_embedding, zeros(TL_F32, SHAPE(0, 3)), none),
                     zeros(TL_F32, SHAPE(0, 3)));
}

TEST(index, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 3)), *wide = zeros(TL_I64, SHAPE(2, 4)), *y = NULL;
    assert_status(tl_index_select(ctx, x, 0, x, &y), TL_ERR_DTYPE, "indices");
    assert_status(tl_index_select(ctx, x, 0, wide, &y), TL_ERR_SHAPE, "indices");
    assert_status(tl_embedding(ctx, zeros(TL_F32, SHAPE(2)), wide, &y), TL_ERR_SHAPE, "table");
    assert_status(tl_gather(ctx, x, 0, wide, &y), TL_ERR_SHAPE,
                  "larger than x [2, 3] along axis 1");
    assert_status(tl_gather(ctx, x, 0, zeros(TL_I64, SHAPE(2)), &y), TL_ERR_SHAPE, "ranks differ");
    assert_status(tl_scatter_add(ctx, x, 1, wide, x, &y), TL_ERR_SHAPE, "larger than source");
    assert_status(tl_scatter_add(ctx, x, 1, wide, wide, &y), TL_ERR_DTYPE, "source is i64");
    cr_assert_null(y);
}
