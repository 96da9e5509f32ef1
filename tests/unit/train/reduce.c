/* The gradients of reductions and sorting. The values at ties, zeros and NaN are PyTorch's. */
#include "support/axes.h"
#include "support/gradient.h"

#include <math.h>

enum { VARIANCE = TL_REDUCE_LOG_SUM_EXP + 1, DEVIATION, CUMULATIVE_SUM, SORT, TOP_K };

typedef struct reduction {
    tl_reduce_op op;
    unsigned axes; /* a bit for each; the last three operations take the first */
    bool flag;     /* keep the axes; sort downwards; take the indices too */
} reduction;

static tl_status reduce(tl_context *context, const tl_tensor *const *inputs, const void *user,
                        tl_tensor **result) {
    const reduction *r = user;
    const tl_tensor *x = inputs[0];
    int32_t axes[TL_MAX_RANK] = {0};
    const size_t count = list_axes(r->axes, tl_tensor_rank(x), axes);
    tl_tensor *indices = NULL;
    tl_status status;
    switch (r->op) {
    case VARIANCE:
        return tl_variance(context, x, axes, count, r->flag, 1, result);
    case DEVIATION:
        return tl_standard_deviation(context, x, axes, count, r->flag, 0, result);
    case CUMULATIVE_SUM:
        return tl_cumulative_sum(context, x, axes[0], result);
    case SORT:
        return tl_sort(context, x, axes[0], r->flag, result, NULL);
    case TOP_K:
        status = tl_top_k(context, x, 2, axes[0], true, result, r->flag ? &indices : NULL);
        tl_tensor_destroy(indices);
        return status;
    default:
        return tl_reduce(context, r->op, x, axes, count, r->flag, result);
    }
}

static tl_status mean_of_all(tl_context *context, const tl_tensor *const *x, const void *unused,
                             tl_tensor **result) {
    (void)unused;
    return tl_reduce_all(context, TL_REDUCE_MEAN, x[0], result);
}

static bool gives_floats(tl_reduce_op op) {
    return op < TL_REDUCE_ARGMIN || op > TL_REDUCE_ALL;
}

TEST(reduce_gradient, of_every_reduction_and_sort) {
    static const unsigned sets[] = {1, 4, 5};
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= TOP_K; op++) {
        for (size_t i = 0; gives_floats(op) && i < COUNT_OF(sets); i++) {
            assert_gradients(reduce, (&(reduction){op, sets[i], (op + i) % 2 == 0}),
                             random_tensor(TL_F64, SHAPE(3, 2, 5), op + i));
        }
        drop_kept();
    }
    assert_gradients(mean_of_all, NULL, random_tensor(TL_F64, SHAPE(30, 7), 1));
}

TEST(reduce_gradient, works_on_scalars_and_empty_tensors) {
    for (tl_reduce_op op = TL_REDUCE_SUM; op <= SORT; op++) {
        if (gives_floats(op) && op != VARIANCE) {
            assert_gradients(reduce, &(reduction){.op = op}, random_tensor(TL_F64, SCALAR, op));
            assert_gradients(reduce, (&(reduction){op, .axes = 2}), zeros(TL_F64, SHAPE(0, 3)));
        }
    }
    assert_gradients(reduce, (&(reduction){TL_REDUCE_PRODUCT, .axes = 1}),
                     zeros(TL_F64, SHAPE(0, 3)));
}

TEST(reduce_gradient, of_a_product_with_zeros) {
    tl_tensor *x = random_tensor(TL_F64, SHAPE(3, 2, 3), 1);
    set_element(x, 0, 0);
    set_element(x, 2, 0);
    set_element(x, 10, 0);
    for (unsigned axes = 1; axes < 8; axes += 2) {
        assert_gradients(reduce, (&(reduction){TL_REDUCE_PRODUCT, .axes = axes}), x);
    }
}

/* The gradient of a vector's reduction, times 6. */
static tl_tensor *gradient_at(tl_reduce_op op, const double *values, size_t count) {
    const tl_tensor *x = tensor_of(TL_F64, SHAPE((int64_t)count), values, count);
    tl_tensor *gradient = NULL;
    gradients_of(reduce, &(reduction){op, .axes = 1}, &x, 1, tensor_of(TL_F64, SCALAR, VALUES(6)),
                 &gradient);
    return gradient;
}

TEST(reduce_gradient, at_ties_zeros_and_nan_is_pytorchs) {
    assert_values(gradient_at(TL_REDUCE_MAX, VALUES(2, 1, 2, 2)), SHAPE(4), VALUES(2, 0, 2, 2));
    assert_values(gradient_at(TL_REDUCE_MIN, VALUES(1, 1, 2)), SHAPE(3), VALUES(3, 3, 0));
    assert_values(gradient_at(TL_REDUCE_MAX, VALUES(NAN, 1)), SHAPE(2), VALUES(NAN, NAN));
    assert_values(gradient_at(TL_REDUCE_L1_NORM, VALUES(0, -2)), SHAPE(2), VALUES(0, -6));
    assert_values(gradient_at(TL_REDUCE_L2_NORM, VALUES(0, 0)), SHAPE(2), VALUES(0, 0));
    assert_values(gradient_at(DEVIATION, VALUES(3, 3, 3)), SHAPE(3), VALUES(0, 0, 0));
    assert_values(gradient_at(VARIANCE, VALUES(2)), SHAPE(1), VALUES(NAN));
    assert_values(gradient_at(TL_REDUCE_PRODUCT, VALUES(INFINITY, 0, 2)), SHAPE(3),
                  VALUES(0, INFINITY, NAN));
    assert_values(gradient_at(TL_REDUCE_LOG_SUM_EXP, VALUES(-INFINITY, 1000)), SHAPE(2),
                  VALUES(0, 6));
}

TEST(reduce_gradient, of_a_variance_survives_a_large_mean) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(1e7, 1e7, 1e7 + 1));
    tl_tensor *gradient = NULL;
    gradients_of(reduce, &(reduction){VARIANCE, .axes = 1}, &x, 1,
                 tensor_of(TL_F32, SCALAR, VALUES(3)), &gradient);
    assert_close(gradient, tensor_of(TL_F32, SHAPE(3), VALUES(-1, -1, 2)), 1e-6, 0);
}

TEST(reduce_gradient, of_a_sort_leaves_the_indices_writable) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(5, 9, 7));
    tl_tensor **values = slot(), **indices = slot();
    assert_ok(tl_top_k(ctx, RESULT(tl_tape_watch, tape, x), 2, 0, true, values, indices));
    assert_values(*indices, SHAPE(2), VALUES(1, 2));
    assert_ok(tl_fill(ctx, 0, *indices));
    assert_ok(
        tl_tape_backward(ctx, tape, *values, tensor_of(TL_F32, SHAPE(2), VALUES(9, 7)), NULL));
    assert_values(RESULT(tl_tape_gradients, tape, &x, 1), SHAPE(3), VALUES(0, 9, 7));
    tl_tape_destroy(tape);
}
