/* Sort and top-k, against counting the elements that come before each one. */
#include "support/axes.h"

#include <math.h>
#include <string.h>

typedef struct ordering {
    const tl_tensor *x;
    int32_t axis;
    int64_t k; /* negative for a full sort */
    bool descending;
} ordering;

static tl_status run(tl_context *context, const ordering *o, tl_tensor **values,
                     tl_tensor **indices) {
    return o->k < 0 ? tl_sort(context, o->x, o->axis, o->descending, values, indices)
                    : tl_top_k(context, o->x, o->k, o->axis, o->descending, values, indices);
}

static tl_status run_for_indices(tl_context *context, const void *user, tl_tensor **result) {
    return run(context, user, NULL, result);
}

static bool below(double a, double b) {
    return a < b || (isnan(b) && !isnan(a));
}

static void check(ordering o) {
    int64_t shape[TL_MAX_RANK], length = tl_tensor_shape(o.x)[o.axis];
    size_t rank = tl_tensor_rank(o.x), size = tl_dtype_size(tl_tensor_dtype(o.x));
    memcpy(shape, tl_tensor_shape(o.x), rank * sizeof *shape);
    shape[o.axis] = o.k < 0 ? length : o.k;
    tl_tensor *indices = zeros(TL_I64, shape, rank),
              *values = zeros(tl_tensor_dtype(o.x), shape, rank);
    double *x = guarded_memory((size_t)length * sizeof *x);
    unsigned axes = 1U << o.axis;
    for (int64_t row = 0; row < tl_tensor_count(o.x) / length; row++) {
        for (int64_t i = 0; i < length; i++) {
            x[i] = element(o.x, row_index(o.x, axes, row, i));
        }
        for (int64_t i = 0; i < length; i++) {
            int64_t place = 0;
            for (int64_t j = 0; j < length; j++) {
                bool tie = !below(x[i], x[j]) && !below(x[j], x[i]);
                place += tie ? j < i : below(x[j], x[i]) != o.descending;
            }
            if (place < shape[o.axis]) {
                int64_t at = row_index(indices, axes, row, place);
                set_element(indices, at, (double)i);
                memcpy(element_address(values, at),
                       element_address(o.x, row_index(o.x, axes, row, i)), size);
            }
        }
    }
    assert_everywhere(run_for_indices, &o, indices, 0, 0);
    tl_tensor *given = scrambled(zeros(TL_I64, shape, rank), (uint64_t)length), **made = slot();
    assert_ok(run(ctx, &o, made, &given));
    assert_close(*made, values, 0, 0);
    assert_same_bits(given, indices);
    drop_kept();
}

/* Random elements, of which a third are ties or special. */
static tl_tensor *awkward(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed) {
    static const double specials[] = {0.0, -0.0, 1, NAN, -NAN, INFINITY, -INFINITY, 1e-40, -1e-40};
    tl_tensor *x = random_tensor(dtype, shape, rank, seed);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        if (pick(&seed, 3) == 0) {
            set_element(x, i, specials[pick(&seed, dtype <= TL_BF16 ? COUNT_OF(specials) : 3)]);
        }
    }
    return x;
}

TEST(sort, is_stable_with_nan_largest_at_every_edge) {
    static const int64_t lengths[] = {1, 2, 7, 8, 9, 33, 64, 65, 300, 1001};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            check((ordering){awkward(dtype, SHAPE(2, lengths[i]), i), 1, -1, (i + dtype) % 2});
        }
        for (int32_t axis = 0; axis < 3; axis++) {
            check((ordering){scrambled(awkward(dtype, SHAPE(5, 70, 19), 1), dtype), axis, -1,
                             axis % 2});
        }
    }
}

TEST(top_k, gives_the_start_of_the_sorted_row) {
    static const int64_t ks[] = {0, 1, 2, 5, 16, 64, 65, 100, 283, 284, 599, 600};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        for (size_t i = 0; i < COUNT_OF(ks); i++) {
            tl_tensor *x =
                i % 3 ? random_tensor(dtype, SHAPE(600, 2), i) : awkward(dtype, SHAPE(600, 2), i);
            check((ordering){x, 0, ks[i], (i + dtype) % 2});
        }
    }
    for (int way = 0; way < 4; way++) {
        tl_tensor *rising = zeros(TL_F32, SHAPE(999));
        for (int64_t i = 0; i < 999; i++) {
            set_element(rising, i, floor((double)i / 3));
        }
        check((ordering){rising, 0, way < 2 ? 10 : 70, way % 2});
    }
}

TEST(top_k, needs_memory_for_k_and_not_for_the_row) {
    tl_tensor *x = zeros(TL_F32, SHAPE(1000000));
    set_element(x, 777777, 1);
    assert_values(RESULT(tl_top_k, x, 2, 0, true, NULL), SHAPE(2), VALUES(777777, 0));
    cr_assert_lt(live_counts(runtime).peak_bytes, 100000);
}

TEST(sort, orders_all_of_i64_and_keeps_the_sign_of_zero) {
    const int64_t values[] = {INT64_MAX, INT64_MIN + 1, INT64_MAX - 1, INT64_MIN, 0};
    tl_tensor *x = RESULT(tl_tensor_from_data, TL_I64, SHAPE(5), values, sizeof values);
    assert_values(RESULT(tl_sort, x, 0, false, NULL), SHAPE(5), VALUES(3, 1, 4, 2, 0));
    x = tensor_of(TL_F32, SHAPE(4), VALUES(0.0, NAN, -0.0, -1));
    assert_ok(tl_sort(ctx, x, 0, false, &x, NULL));
    assert_same_bits(x, tensor_of(TL_F32, SHAPE(4), VALUES(-1, 0.0, -0.0, NAN)));
}

TEST(sort, accepts_scalars_and_empty_tensors) {
    assert_values(RESULT(tl_sort, tensor_of(TL_F32, SCALAR, VALUES(5)), -1, true, NULL), SCALAR,
                  VALUES(0));
    cr_assert_eq(tl_tensor_count(RESULT(tl_sort, zeros(TL_F32, SHAPE(3, 0)), 1, true, NULL)), 0);
    cr_assert_eq(tl_tensor_count(RESULT(tl_top_k, zeros(TL_F32, SHAPE(3, 0)), 2, 0, true, NULL)),
                 0);
}

TEST(sort, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_I64, SHAPE(2, 3)), *same = x, *y = NULL,
              *wrong = zeros(TL_I32, SHAPE(2, 3));
    assert_status(tl_top_k(ctx, x, 4, 1, true, &y, NULL), TL_ERR_ARGUMENT, "k is 4");
    assert_status(tl_top_k(ctx, x, -1, 1, true, &y, NULL), TL_ERR_ARGUMENT, "k is -1");
    assert_status(tl_sort(ctx, x, 2, true, &y, NULL), TL_ERR_SHAPE, "axis");
    assert_status(tl_sort(ctx, x, 0, true, NULL, NULL), TL_ERR_ARGUMENT, "both NULL");
    assert_status(tl_sort(ctx, x, 0, true, &y, &y), TL_ERR_ARGUMENT, "overlap");
    assert_status(tl_sort(ctx, x, 0, true, &x, &same), TL_ERR_ARGUMENT, "overlap");
    assert_status(tl_sort(ctx, x, 0, true, &y, &wrong), TL_ERR_DTYPE, "indices is i32");
    cr_assert_null(y);
}
