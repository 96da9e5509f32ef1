/* SGD, Adam and gradient clipping against the algorithms in PyTorch's manual. */
#include "support/process.h"
#include "support/support.h"

#include <math.h>

enum { STEPS = 3 };

typedef struct training {
    tl_sgd_options sgd;
    tl_adam_options adam; /* used if it has its size */
    const tl_tensor *start, *gradients[STEPS];
} training;

static tl_status train(tl_context *context, const void *user, tl_tensor **result) {
    const training *t = user;
    tl_tensor *blank = zeros_like(t->start);
    tl_tensor *first = scrambled(blank, 1), *count = zeros(TL_I64, SCALAR);
    tl_status status = tl_contiguous(ctx, t->start, result);
    for (size_t i = 0; i < STEPS && status == TL_OK; i++) {
        status = t->adam.size != 0
                     ? tl_adam_step(context, *result, t->gradients[i], first, blank, count, 0.1,
                                    &t->adam)
                     : tl_sgd_step(context, *result, t->gradients[i], first, 0.1, &t->sgd);
    }
    cr_assert_eq(element(count, 0), t->adam.size != 0 ? STEPS : 0);
    return status;
}

static double reference_sgd(const training *t, int64_t index) {
    double p = element(t->start, index), velocity = 0;
    for (size_t i = 0; i < STEPS; i++) {
        double g = element(t->gradients[i], index) + t->sgd.weight_decay * p;
        velocity = t->sgd.momentum * velocity + (i == 0 ? 1 : 1 - t->sgd.dampening) * g;
        p -= 0.1 * (t->sgd.flags & TL_SGD_NESTEROV ? g + t->sgd.momentum * velocity : velocity);
    }
    return p;
}

static double reference_adam(const training *t, int64_t index) {
    tl_adam_options o = t->adam;
    if (o.eps == 0) {
        o = (tl_adam_options){0, 0.9, 0.999, 1e-8, o.weight_decay, o.flags};
    }
    double p = element(t->start, index), m = 0, v = 0;
    for (int step = 1; step <= STEPS; step++) {
        double g = element(t->gradients[step - 1], index);
        if (o.flags & TL_ADAM_DECOUPLED) {
            p -= 0.1 * o.weight_decay * p;
        } else {
            g += o.weight_decay * p;
        }
        m = o.beta1 * m + (1 - o.beta1) * g;
        v = o.beta2 * v + (1 - o.beta2) * g * g;
        p -= 0.1 * m / (1 - pow(o.beta1, step)) / (sqrt(v / (1 - pow(o.beta2, step))) + o.eps);
    }
    return p;
}

static void check(training t, tl_dtype dtype, const int64_t *shape, size_t rank) {
    t.start = random_tensor(dtype, shape, rank, 9);
    for (size_t i = 0; i < STEPS; i++) {
        /* Away from zero, where a step is sensitive to the rounding of its moments. */
        tl_tensor *g = random_tensor(dtype, shape, rank, i);
        for (int64_t j = 0; j < tl_tensor_count(g); j++) {
            set_element(g, j, element(g, j) + copysign(0.5, element(g, j)));
        }
        t.gradients[i] = i == 1 ? scrambled(g, i) : g;
    }
    tl_tensor *expected = zeros(TL_F64, shape, rank);
    for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
        set_element(expected, i, t.adam.size != 0 ? reference_adam(&t, i) : reference_sgd(&t, i));
    }
    /* Four units of 1, since each step rounds the parameter and its state. */
    static const double units[] = {0, 0x1p-23, 0x1p-52, 0x1p-10, 0x1p-7};
    assert_everywhere(train, &t, expected, 0, 4 * units[dtype]);
    drop_kept();
}

TEST(update, sgd_and_adam_follow_their_algorithms) {
    const size_t sgd = sizeof(tl_sgd_options), adam = sizeof(tl_adam_options);
    const training trainings[] = {
        {.sgd = {sgd, 0, 0, 0, 0}},
        {.sgd = {sgd, 0.9, 0.05, 0, 0}},
        {.sgd = {sgd, 0.9, 0.05, 0, 0.25}},
        {.sgd = {sgd, 0.8, 0, TL_SGD_NESTEROV, 0}},
        {.adam = {adam, 0, 0, 0, 0, 0}},
        {.adam = {adam, 0, 0, 0, 0.2, TL_ADAM_DECOUPLED}},
        {.adam = {adam, 0.5, 0.8, 0.01, 0.2, 0}},
        {.adam = {adam, 0, 0.9, 0.01, 0, TL_ADAM_NO_DEFAULTS}},
    };
    for (size_t i = 0; i < COUNT_OF(trainings); i++) {
        for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
            check(trainings[i], dtype, SHAPE(23, 27));
        }
        for (int64_t length = 0; length <= 9; length++) {
            check(trainings[i], length % 3 == 0 ? TL_F64 : TL_F32, &length, 1);
        }
    }
}

/* One element's run of Adam, with the default betas and a rate of 1. */
typedef struct history {
    tl_dtype dtype, moment_dtype;
    int steps;
    double first_gradient, later_gradients;
    double eps; /* zero for the default */
} history;

/* The distance that the parameter goes. It is put back to 0 before each step, so that its own
 * rounding plays no part. */
static double distance_of(history h) {
    tl_tensor *p = zeros(h.dtype, SCALAR), *g = zeros(h.dtype, SCALAR),
              *step = zeros(TL_I64, SCALAR);
    tl_tensor *m = zeros(h.moment_dtype, SCALAR), *v = zeros(h.moment_dtype, SCALAR);
    double distance = 0;
    for (int i = 0; i < h.steps; i++) {
        assert_ok(tl_fill(ctx, 0, p));
        assert_ok(tl_fill(ctx, i == 0 ? h.first_gradient : h.later_gradients, g));
        assert_ok(tl_adam_step(ctx, p, g, m, v, step, 1, OPTIONS(tl_adam_options, .eps = h.eps)));
        distance -= element(p, 0);
    }
    drop_kept();
    return distance;
}

/* The same by the algorithm, in units of the first gradient. */
static double true_distance_of(history h) {
    double m = 0, v = 0, distance = 0, eps = (h.eps != 0 ? h.eps : 1e-8) / h.first_gradient;
    for (int step = 1; step <= h.steps; step++) {
        double g = step == 1 ? 1 : h.later_gradients / h.first_gradient;
        m = 0.9 * m + 0.1 * g;
        v = 0.999 * v + 0.001 * g * g;
        distance += m / (1 - pow(0.9, step)) / (sqrt(v / (1 - pow(0.999, step))) + eps);
    }
    return distance;
}

static void check_history(history h, double rtol) {
    double got = distance_of(h), expected = true_distance_of(h);
    cr_assert_leq(fabs(got - expected), rtol * expected, "%s, %g then %g: went %g, expected %g",
                  tl_dtype_name(h.moment_dtype), h.first_gradient, h.later_gradients, got,
                  expected);
}

static tl_status step_after_one_gradient(tl_context *context, const void *user,
                                         tl_tensor **result) {
    const tl_dtype moment_dtype = *(const tl_dtype *)user;
    tl_tensor *m = zeros(moment_dtype, SHAPE(19)), *v = zeros(moment_dtype, SHAPE(19));
    tl_tensor *step = zeros(TL_I64, SCALAR);
    tl_status status = tl_tensor_full(ctx, TL_F16, SHAPE(19), 1, result);
    for (int i = 0; i < 3 && status == TL_OK; i++) {
        tl_tensor *g = RESULT(tl_tensor_full, TL_F16, SHAPE(19), i == 0 ? 1e-3 : 0);
        status = tl_adam_step(context, *result, g, m, v, step, 1e-3, NULL);
    }
    return status;
}

TEST(update, adam_survives_a_second_moment_that_f16_cannot_hold) {
    tl_tensor *expected = RESULT(tl_tensor_full, TL_F64, SHAPE(19), 0.9978);
    assert_everywhere(step_after_one_gradient, &(tl_dtype){TL_F16}, expected, 0, 0x1p-11);
    assert_everywhere(step_after_one_gradient, &(tl_dtype){TL_F32}, expected, 0, 0x1p-11);

    static const double gradients[] = {1e-5, 1e-4, 1e-3, 6e-3, 0.1, 300, 60000};
    for (size_t i = 0; i < COUNT_OF(gradients); i++) {
        check_history((history){TL_F16, TL_F16, 100, gradients[i], 0, 0}, 0.25);
        check_history((history){TL_F16, TL_F16, 3000, gradients[i], gradients[i], 0}, 0.1);
    }
}

TEST(update, adam_with_f32_moments_is_as_exact_as_its_half_parameter) {
    for (tl_dtype dtype = TL_F16; dtype <= TL_BF16; dtype++) {
        check_history((history){dtype, TL_F32, 50, 0x1p-14, 0, 0}, 0x1p-8);
        check_history((history){dtype, TL_F32, 3000, 0x1p15, 0x1p12, 0}, 0x1p-8);
    }
}

/* A step changes the second moment by 0.1% of itself or less, and bf16's numbers are 0.4% to 0.8%
 * apart. */
TEST(update, a_bf16_moment_neither_stalls_nor_stops_decaying) {
    check_history((history){TL_BF16, TL_BF16, 3000, 1, 1, 0}, 0.03);
    check_history((history){TL_BF16, TL_BF16, 3000, 256, 1, 0}, 0.03);
}

TEST(update, adam_steps_on_gradients_whose_squares_are_out_of_range) {
    static const history histories[] = {
        {TL_F32, TL_F32, 20, 1e30, 1e30, 0},   {TL_F32, TL_F32, 20, 1e30, 0, 0},
        {TL_F32, TL_F32, 20, 1e-25, 0, 1e-35}, {TL_F32, TL_F32, 20, 1e-25, 1e-25, 1e-35},
        {TL_F64, TL_F64, 20, 1e200, 0, 0},     {TL_F64, TL_F64, 20, 1e-200, 1e-200, 1e-300},
    };
    for (size_t i = 0; i < COUNT_OF(histories); i++) {
        check_history(histories[i], 1e-5);
    }
}

/* Such a state is in checkpoints: the second moment of small gradients was rounded to 0. */
TEST(update, adam_resumes_from_a_second_moment_that_was_lost) {
    tl_tensor *p = zeros(TL_F16, SCALAR), *m = tensor_of(TL_F16, SCALAR, VALUES(0x1p-10));
    tl_tensor *g = tensor_of(TL_F16, SCALAR, VALUES(0x1p-10));
    tl_tensor *step = tensor_of(TL_I64, SCALAR, VALUES(100000));
    assert_ok(tl_adam_step(ctx, p, g, m, zeros(TL_F16, SCALAR), step, 1, NULL));
    assert_values(p, SCALAR, VALUES(-1));
}

TEST(update, a_half_parameter_takes_an_f32_velocity_and_an_f16_one_saturates) {
    const tl_sgd_options *options = OPTIONS(tl_sgd_options, .momentum = 0.5);
    tl_tensor *p = zeros(TL_F16, SCALAR), *g = tensor_of(TL_F16, SCALAR, VALUES(49152));
    tl_tensor *narrow = tensor_of(TL_F16, SCALAR, VALUES(49152));
    assert_ok(tl_sgd_step(ctx, p, g, narrow, 0x1p-13, options));
    assert_values(p, SCALAR, VALUES(-9));
    assert_values(narrow, SCALAR, VALUES(65504));

    tl_tensor *wide = tensor_of(TL_F32, SCALAR, VALUES(49152));
    assert_ok(tl_sgd_step(ctx, p, g, wide, 0x1p-13, options));
    assert_values(p, SCALAR, VALUES(-18));
    assert_values(wide, SCALAR, VALUES(73728));
    assert_status(tl_sgd_step(ctx, p, g, zeros(TL_BF16, SCALAR), 1, options), TL_ERR_DTYPE,
                  "velocity");
}

TEST(update, dampening_spares_the_first_step_alone_even_if_its_gradient_is_zero) {
    const tl_sgd_options *options = OPTIONS(tl_sgd_options, .momentum = 0.5, .dampening = 0.75);
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        for (int first = 0; first <= 8; first += 8) {
            tl_tensor *p = zeros(dtype, SHAPE(2)), *velocity = zeros(dtype, SHAPE(2));
            tl_tensor *g = tensor_of(dtype, SHAPE(2), VALUES(0, first));
            assert_ok(tl_sgd_step(ctx, p, g, velocity, 1, options));
            assert_values(velocity, SHAPE(2), VALUES(0, first));
            assert_ok(tl_fill(ctx, 4, g));
            assert_ok(tl_sgd_step(ctx, p, g, velocity, 1, options));
            assert_values(velocity, SHAPE(2), VALUES(1, 0.5 * first + 1));
        }
    }
}

typedef struct shared_state {
    double values[3]; /* the parameter and its moments */
    int64_t step;
    int64_t steps_each;
} shared_state;

static void step_shared_state(void *user) {
    shared_state *state = user;
    tl_tensor *values[3], *step, *gradient;
    for (size_t i = 0; i < 3; i++) {
        CHECK(tl_tensor_borrow(ctx, TL_F64, SCALAR, &state->values[i], NULL, &values[i]) == TL_OK);
    }
    CHECK(tl_tensor_borrow(ctx, TL_I64, SCALAR, &state->step, NULL, &step) == TL_OK);
    CHECK(tl_tensor_full(ctx, TL_F64, SCALAR, 1, &gradient) == TL_OK);
    for (int64_t i = 0; i < state->steps_each; i++) {
        CHECK(tl_adam_step(ctx, values[0], gradient, values[1], values[2], step, 0.1, NULL) ==
              TL_OK);
    }
}

TEST(update, workers_share_the_step_count) {
    shared_state *state = memory_shared_with_children(sizeof *state);
    state->steps_each = 1;
    cr_assert(run_child(step_shared_state, state) == 0 && run_child(step_shared_state, state) == 0);
    cr_assert_eq(state->step, 2);
    cr_assert_float_eq(state->values[0], -0.2, 1e-8);

    state->steps_each = 50000;
    run_children(2, step_shared_state, state);
    cr_assert_eq(state->step, 100002);
}

TEST(update, operands_may_interleave_or_overlap) {
    tl_tensor *state = tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 10, 2, 20));
    tl_tensor *parameter = RESULT(tl_tensor_select, state, 1, 0);
    tl_tensor *velocity = RESULT(tl_tensor_select, state, 1, 1);
    tl_sgd_options options = {.size = sizeof options, .momentum = 0.5};
    assert_ok(tl_sgd_step(ctx, parameter, parameter, velocity, 1, &options));
    assert_values(state, SHAPE(2, 2), VALUES(-5, 6, -10, 12));

    assert_ok(tl_sgd_step(ctx, state, RESULT(tl_tensor_transpose, state, 0, 1), NULL, 1, NULL));
    assert_values(state, SHAPE(2, 2), VALUES(0, 16, -16, 0));
}

TEST(update, a_refused_step_changes_nothing) {
    tl_tensor *p = zeros(TL_F32, SHAPE(2)), *m = zeros(TL_F32, SHAPE(2));
    tl_tensor *v = zeros(TL_F32, SHAPE(2)), *g = tensor_of(TL_F32, SHAPE(2), VALUES(1, 1));
    tl_tensor *step = zeros(TL_I64, SHAPE(1)), *wide = zeros(TL_F64, SHAPE(2));
    tl_sgd_options sgd = {.size = sizeof sgd, .flags = TL_SGD_NESTEROV};
    assert_status(tl_sgd_step(ctx, p, g, m, 1, &sgd), TL_ERR_ARGUMENT, "needs a momentum");
    sgd.momentum = 0.9;
    sgd.dampening = 1.5;
    assert_status(tl_sgd_step(ctx, p, g, m, 1, &sgd), TL_ERR_ARGUMENT, "from 0 to 1");
    sgd.dampening = 0.5;
    assert_status(tl_sgd_step(ctx, p, g, m, 1, &sgd), TL_ERR_ARGUMENT, "no dampening");
    sgd.dampening = 0;
    assert_status(tl_sgd_step(ctx, p, g, m, 1, OPTIONS(tl_sgd_options, .dampening = 0.5)),
                  TL_ERR_ARGUMENT, "dampening needs a momentum");
    assert_status(tl_sgd_step(ctx, p, g, NULL, 1, &sgd), TL_ERR_ARGUMENT, "velocity is NULL");
    assert_status(tl_sgd_step(ctx, p, g, m, NAN, &sgd), TL_ERR_ARGUMENT, "learning_rate");
    assert_status(tl_sgd_step(ctx, p, wide, m, 1, &sgd), TL_ERR_DTYPE, "gradient");
    assert_status(tl_sgd_step(ctx, p, zeros(TL_F32, SCALAR), m, 1, &sgd), TL_ERR_SHAPE, "gradient");
    assert_status(tl_sgd_step(ctx, step, step, NULL, 1, NULL), TL_ERR_DTYPE, "i64");

    tl_adam_options adam = {.size = sizeof adam, .beta2 = 1};
    assert_status(tl_adam_step(ctx, p, g, m, v, step, 1, &adam), TL_ERR_ARGUMENT, "beta2");
    adam = (tl_adam_options){.size = sizeof adam, .flags = 4};
    assert_status(tl_adam_step(ctx, p, g, m, v, step, 1, &adam), TL_ERR_ARGUMENT, "flag");
    assert_status(tl_adam_step(ctx, p, g, m, m, step, 1, NULL), TL_ERR_ARGUMENT, "same memory");
    assert_status(tl_adam_step(ctx, p, g, m, wide, step, 1, NULL), TL_ERR_DTYPE, "second_moment");
    assert_status(tl_adam_step(ctx, p, g, RESULT(tl_tensor_read_only, m), v, step, 1, NULL),
                  TL_ERR_READ_ONLY, "first_moment");
    assert_status(tl_adam_step(ctx, p, g, m, v, zeros(TL_I64, SHAPE(2)), 1, NULL), TL_ERR_SHAPE,
                  "one element");
    assert_status(tl_adam_step(ctx, p, g, m, v, wide, 1, NULL), TL_ERR_DTYPE, "step");
    assert_values(step, SHAPE(1), VALUES(0));
    set_element(step, 0, -1);
    assert_status(tl_adam_step(ctx, p, g, m, v, step, 1, NULL), TL_ERR_ARGUMENT, "step holds -1");
    assert_values(p, SHAPE(2), VALUES(0, 0));
    assert_values(m, SHAPE(2), VALUES(0, 0));
}

/* Clips copies of two tensors to norm 2, and gives the first. */
static tl_status compute_clip(tl_context *context, const void *user, tl_tensor **result) {
    const tl_tensor *const *given = user;
    tl_tensor *gradients[] = {scrambled(given[0], 3), RESULT(tl_contiguous, given[1])};
    assert_ok(tl_clip_gradient_norm(context, gradients, 2, 2, NULL));
    return tl_tensor_alias(ctx, gradients[0], result);
}

TEST(update, clipping_scales_by_the_joint_norm) {
    static const double rtol[] = {0, 0x1p-23, 1e-14, 0x1p-10, 0x1p-7};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BF16; dtype++) {
        const tl_tensor *given[] = {random_tensor(dtype, SHAPE(41, 77), 1),
                                    random_tensor(TL_F32, SHAPE(1025), 2)};
        long double squares = 0;
        for (int64_t i = 0; i < 41 * 77 + 1025; i++) {
            squares += pow(i < 1025 ? element(given[1], i) : element(given[0], i - 1025), 2);
        }
        tl_tensor *expected = zeros(TL_F64, SHAPE(41, 77));
        for (int64_t i = 0; i < 41 * 77; i++) {
            set_element(expected, i, element(given[0], i) * 2 / (sqrt((double)squares) + 1e-6));
        }
        assert_everywhere(compute_clip, given, expected, rtol[dtype], dtype == TL_F16 ? 3e-8 : 0);
    }
}

TEST(update, clipping_reports_the_norm_and_leaves_small_gradients) {
    tl_tensor *all[] = {tensor_of(TL_F32, SHAPE(2), VALUES(0x3p100, 0x4p100)),
                        zeros(TL_F64, SHAPE(0)), zeros(TL_I32, SCALAR)};
    double norm;
    assert_ok(tl_clip_gradient_norm(ctx, all, 2, 1e31, &norm));
    cr_assert_eq(norm, 0x5p100);
    assert_status(tl_clip_gradient_norm(ctx, all, 3, 1, &norm), TL_ERR_DTYPE, "gradients[2]");
    assert_status(tl_clip_gradient_norm(ctx, all, 1, -1, &norm), TL_ERR_ARGUMENT, "max_norm");
    assert_status(tl_clip_gradient_norm(ctx, NULL, 1, 1, &norm), TL_ERR_ARGUMENT,
                  "gradients is NULL");
    assert_values(all[0], SHAPE(2), VALUES(0x3p100, 0x4p100));
    assert_ok(tl_clip_gradient_norm(ctx, NULL, 0, 1, &norm));
    cr_assert_eq(norm, 0);

    set_element(all[0], 0, NAN);
    assert_ok(tl_clip_gradient_norm(ctx, all, 1, 1, &norm));
    cr_assert(isnan(norm));
    assert_values(all[0], SHAPE(2), VALUES(NAN, NAN));
}
