/* The gradients of elementwise operations. The values at kinks, ties and NaN are PyTorch's. */
#include "support/gradient.h"

#include <math.h>

static tl_status unary(tl_context *context, const tl_tensor *const *x, const void *op,
                       tl_tensor **result) {
    return tl_unary(context, *(const tl_unary_op *)op, x[0], result);
}

static tl_status binary(tl_context *context, const tl_tensor *const *x, const void *op,
                        tl_tensor **result) {
    return tl_binary(context, *(const tl_binary_op *)op, x[0], x[1], result);
}

static tl_status with_itself(tl_context *context, const tl_tensor *const *x, const void *op,
                             tl_tensor **result) {
    return tl_binary(context, *(const tl_binary_op *)op, x[0], x[0], result);
}

static tl_status leaky_relu(tl_context *context, const tl_tensor *const *x, const void *slope,
                            tl_tensor **result) {
    return tl_leaky_relu(context, x[0], *(const double *)slope, result);
}

static tl_status where(tl_context *context, const tl_tensor *const *x, const void *condition,
                       tl_tensor **result) {
    return tl_where(context, condition, x[0], x[1], result);
}

enum { HAS_LOW = 1, HAS_HIGH = 2 };

static tl_status clamp(tl_context *context, const tl_tensor *const *x, const void *user,
                       tl_tensor **result) {
    const int bounds = *(const int *)user;
    return tl_clamp(context, x[0], bounds & HAS_LOW ? x[1] : NULL, bounds & HAS_HIGH ? x[2] : NULL,
                    result);
}

static tl_tensor *between(double low, double high, const int64_t *shape, size_t rank,
                          uint64_t seed) {
    tl_tensor *x = random_tensor(TL_F64, shape, rank, seed);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(x, i, low + (high - low) * (element(x, i) + 1) / 2);
    }
    return x;
}

static tl_tensor *vector(const double *values, size_t count) {
    return tensor_of(TL_F64, SHAPE((int64_t)count), values, count);
}

/* The gradient of one of `count` vectors, where that of each element of the result is `seed`. */
static tl_tensor *gradient_at(forward_fn *forward, const void *user, const tl_tensor *const *x,
                              size_t count, size_t input, double seed) {
    tl_tensor *seeds = zeros_like(x[0]), *gradients[3] = {NULL};
    assert_ok(tl_fill(ctx, seed, seeds));
    gradients_of(forward, user, x, count, seeds, gradients);
    return gradients[input];
}

static tl_tensor *slope_of(tl_unary_op op, const tl_tensor *x, double seed) {
    return gradient_at(unary, &op, &x, 1, 0, seed);
}

TEST(elementwise_gradient, of_every_unary_operation) {
    for (tl_unary_op op = TL_UNARY_NEGATE; op <= TL_UNARY_HARD_SWISH; op++) {
        const bool positive =
            (op >= TL_UNARY_RECIPROCAL && op <= TL_UNARY_RSQRT) || op == TL_UNARY_LOG;
        const double limit = op == TL_UNARY_EXP ? 3 : 8;
        assert_gradients(unary, &op, between(positive ? 0.3 : -limit, limit, SHAPE(3, 15), op));
        drop_kept();
    }
    const tl_unary_op gelu = TL_UNARY_GELU;
    assert_gradients(unary, &gelu, between(-5, 5, SHAPE(7, 150), 1));
    assert_gradients(unary, &gelu, between(-5, 5, SCALAR, 2));
    assert_gradients(unary, &gelu, zeros(TL_F64, SHAPE(2, 0)));
}

TEST(elementwise_gradient, of_leaky_relu_with_any_slope) {
    static const double slopes[] = {0.1, 0, -0.5};
    for (size_t i = 0; i < COUNT_OF(slopes); i++) {
        assert_gradients(leaky_relu, &slopes[i], random_tensor(TL_F64, SHAPE(19), i));
    }
}

TEST(elementwise_gradient, of_every_binary_operation_with_broadcasting) {
    for (tl_binary_op op = TL_BINARY_ADD; op <= TL_BINARY_MAX; op++) {
        const double low = op == TL_BINARY_POWER ? 0.5 : -3;
        tl_tensor *a = between(low, 3, SHAPE(2, 3, 5), op);
        assert_gradients(binary, &op, a, between(0.5, 2, SHAPE(2, 3, 5), 20 + op));
        assert_gradients(binary, &op, between(low, 3, SHAPE(3, 1), 40 + op),
                         between(0.5, 2, SHAPE(2, 1, 5), 60 + op));
        drop_kept();
    }
    const tl_binary_op multiply = TL_BINARY_MULTIPLY;
    tl_tensor *scalar = between(1, 2, SCALAR, 1);
    assert_gradients(binary, &multiply, scalar, random_tensor(TL_F64, SHAPE(40, 9), 2));
    assert_gradients(binary, &multiply, zeros(TL_F64, SHAPE(0, 3)), scalar);
    assert_gradients(with_itself, &multiply, random_tensor(TL_F64, SHAPE(9), 3));
}

TEST(elementwise_gradient, of_where_and_clamp) {
    tl_tensor *x = random_tensor(TL_F64, SHAPE(4, 11), 1);
    assert_gradients(where, random_tensor(TL_BOOL, SHAPE(2, 4, 1), 2), x,
                     random_tensor(TL_F64, SHAPE(11), 3));
    assert_gradients(where, random_tensor(TL_BOOL, SHAPE(4, 11), 2),
                     random_tensor(TL_F64, SCALAR, 3), x);
    for (int bounds = HAS_LOW; bounds <= (HAS_LOW | HAS_HIGH); bounds++) {
        assert_gradients(clamp, &bounds, x, between(-0.8, 0.2, SHAPE(11), 4),
                         between(-0.2, 0.8, SHAPE(4, 1), 5));
    }
}

TEST(elementwise_gradient, at_kinks_is_pytorchs) {
    const tl_tensor *x = vector(VALUES(-INFINITY, -3, 0, 3, 6, INFINITY));
    assert_values(slope_of(TL_UNARY_ABS, x, 2), SHAPE(6), VALUES(-2, -2, 0, 2, 2, 2));
    assert_values(slope_of(TL_UNARY_RELU, x, INFINITY), SHAPE(6),
                  VALUES(0, 0, 0, INFINITY, INFINITY, INFINITY));
    assert_values(slope_of(TL_UNARY_RELU6, x, 2), SHAPE(6), VALUES(0, 0, 0, 2, 0, 0));
    assert_values(slope_of(TL_UNARY_HARD_SIGMOID, x, 6), SHAPE(6), VALUES(0, 0, 1, 0, 0, 0));
    assert_values(slope_of(TL_UNARY_HARD_SWISH, x, 2), SHAPE(6), VALUES(0, 0, 1, 2, 2, 2));
    assert_values(slope_of(TL_UNARY_ROUND, x, NAN), SHAPE(6), VALUES(0, 0, 0, 0, 0, 0));
    assert_values(gradient_at(leaky_relu, &(double){0.25}, &x, 1, 0, 4), SHAPE(6),
                  VALUES(1, 1, 1, 4, 4, 4));
}

TEST(elementwise_gradient, of_smooth_activations_is_finite_for_every_finite_input) {
    const tl_tensor *x = vector(VALUES(-INFINITY, -1e200, -800, 0, 800, 1e200, INFINITY, NAN));
    for (tl_unary_op op = TL_UNARY_GELU; op <= TL_UNARY_SILU; op++) {
        assert_close(slope_of(op, x, 1), vector(VALUES(NAN, 0, 0, 0.5, 1, 1, NAN, NAN)), 1e-15, 0);
    }
    assert_values(slope_of(TL_UNARY_SOFTPLUS, x, 1), SHAPE(8), VALUES(0, 0, 0, 0.5, 1, 1, 1, NAN));
}

TEST(elementwise_gradient, at_ties_is_pytorchs) {
    const tl_tensor *pair[] = {vector(VALUES(1, NAN, 1, 2)), vector(VALUES(1, 1, NAN, 3))};
    const tl_binary_op min = TL_BINARY_MIN, max = TL_BINARY_MAX;
    assert_values(gradient_at(binary, &max, pair, 2, 0, 2), SHAPE(4), VALUES(1, 2, 2, 0));
    assert_values(gradient_at(binary, &min, pair, 2, 1, 2), SHAPE(4), VALUES(1, 2, 2, 0));

    const tl_tensor *clamped[] = {vector(VALUES(0, 1, 3, 4, NAN, 0, 2, 1)),
                                  vector(VALUES(1, 1, 1, 1, 1, 3, 2, 2)),
                                  vector(VALUES(3, 3, 3, 3, 3, 1, 2, 2))};
    const int both = HAS_LOW | HAS_HIGH;
    assert_values(gradient_at(clamp, &both, clamped, 3, 0, 1), SHAPE(8),
                  VALUES(0, 1, 1, 0, 0, 0, 1, 0));
    assert_values(gradient_at(clamp, &both, clamped, 3, 1, 1), SHAPE(8),
                  VALUES(1, 0, 0, 0, 0, 0, 0, 0));
    assert_values(gradient_at(clamp, &both, clamped, 3, 2, 1), SHAPE(8),
                  VALUES(0, 0, 0, 1, 0, 1, 0, 0));
}

TEST(elementwise_gradient, of_a_power_of_zero_is_pytorchs) {
    const tl_tensor *pair[] = {vector(VALUES(0, 0, 0, 0, -1, INFINITY)),
                               vector(VALUES(0, 0.5, -1, 2, 2, 0))};
    const tl_binary_op power = TL_BINARY_POWER;
    assert_values(gradient_at(binary, &power, pair, 2, 0, 1), SHAPE(6),
                  VALUES(0, INFINITY, -INFINITY, 0, -2, 0));
    assert_values(gradient_at(binary, &power, pair, 2, 1, 1), SHAPE(6),
                  VALUES(0, 0, -INFINITY, 0, NAN, INFINITY));
}

TEST(elementwise_gradient, saves_only_what_it_reads) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    tl_tensor *x = RESULT(tl_tensor_full, TL_F32, SHAPE(5), 2);
    const tl_tensor *watched = RESULT(tl_tape_watch, tape, x);
    const tl_tensor *rectified = RESULT(tl_unary, TL_UNARY_RELU, watched);
    RESULT(tl_unary, TL_UNARY_TANH, watched);
    RESULT(tl_unary, TL_UNARY_SIGMOID, watched);
    RESULT(tl_binary, TL_BINARY_ADD, watched, watched);
    RESULT(tl_binary, TL_BINARY_MULTIPLY, watched, zeros_like(x));
    cr_assert_null(tl_tensor_saved_for(x));
    cr_assert_str_eq(tl_tensor_saved_for(rectified), "relu");
    RESULT(tl_unary, TL_UNARY_GELU, watched);
    cr_assert_str_eq(tl_tensor_saved_for(x), "gelu");
    tl_tape_destroy(tape);
}
