/* Dropout, against the uniform numbers that the same draws give. */
#include "support/gradient.h"

#include <math.h>

/* A multiple of 2^-24, so a draw is below it exactly when the draw's f32 fraction is. */
static const double PROBABILITY = 0.25;

static tl_status compute(tl_context *context, const void *x, tl_tensor **result) {
    return tl_dropout(context, x, PROBABILITY, result);
}

static tl_tensor *uniform_like(const tl_tensor *x) {
    tl_tensor *draws = zeros(TL_F32, tl_tensor_shape(x), tl_tensor_rank(x));
    assert_ok(tl_random_uniform(ctx, 0, 1, draws));
    return draws;
}

TEST(dropout, has_one_mask_for_any_dtype_and_strides) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        const tl_tensor *x = random_tensor(dtype, SHAPE(3, 7, 131), 1);
        assert_ok(tl_context_seed(ctx, 42, 0));
        const tl_tensor *draws = uniform_like(x);
        tl_tensor *expected = RESULT(tl_cast, x, TL_F64);
        for (int64_t i = 0; i < tl_tensor_count(x); i++) {
            set_element(expected, i, element(draws, i) < PROBABILITY ? 0 : element(x, i) / 0.75);
        }
        static const double tolerances[] = {0, 0x1p-22, 0x1p-51, 0x1p-10, 0x1p-8};
        assert_everywhere(compute, x, expected, tolerances[dtype], dtype == TL_F16 ? 0x1p-24 : 0);
        assert_everywhere(compute, scrambled(x, dtype), expected, tolerances[dtype],
                          dtype == TL_F16 ? 0x1p-24 : 0);
    }
}

TEST(dropout, advances_the_generator_only_when_it_draws) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(5), VALUES(1, 2, 3, INFINITY, 5));
    assert_ok(tl_context_seed(ctx, 1, 0));
    uniform_like(x);
    const tl_tensor *expected = uniform_like(x);

    assert_ok(tl_context_seed(ctx, 1, 0));
    assert_same_bits(RESULT(tl_dropout, x, 0), x);
    assert_status(tl_dropout(ctx, x, 1.5, slot()), TL_ERR_ARGUMENT, "probability");
    assert_status(tl_dropout(ctx, x, NAN, slot()), TL_ERR_ARGUMENT, "probability");
    assert_status(tl_dropout(ctx, x, 0.5, &(tl_tensor *){zeros(TL_F32, SHAPE(4))}), TL_ERR_SHAPE,
                  "result");
    assert_values(RESULT(tl_dropout, x, 1), SHAPE(5), VALUES(0, 0, 0, NAN, 0));
    assert_same_bits(uniform_like(x), expected);
}

static tl_status forward(tl_context *context, const tl_tensor *const *inputs, const void *user,
                         tl_tensor **result) {
    return tl_dropout(context, inputs[0], *(const double *)user, result);
}

TEST(dropout, has_a_gradient) {
    assert_gradients(forward, &PROBABILITY, random_tensor(TL_F64, SHAPE(5, 301), 1));
    assert_gradients(forward, &(double){0}, random_tensor(TL_F64, SHAPE(2, 3), 1));
}

static int64_t bytes_held_for(const tl_tensor *x) {
    const int64_t before = (int64_t)live_counts(runtime).bytes;
    RESULT(tl_dropout, x, 0.5);
    return (int64_t)live_counts(runtime).bytes - before;
}

TEST(dropout, a_tape_holds_no_mask) {
    enum { COUNT = 1 << 19 };
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *x = RESULT(tl_contiguous, zeros(TL_F32, SHAPE(COUNT)));
    const tl_tensor *tracked = RESULT(tl_tape_watch, tape, x);
    cr_assert_lt(bytes_held_for(tracked) - bytes_held_for(x), COUNT / 16);
    tl_tape_destroy(tape);
}
