/* RMSprop against the algorithm in PyTorch's manual, and steps over a set against single steps. */
#include "core/state.h"
#include "support/scratch_shm.h"

#include <math.h>

enum { STEPS = 3 };

typedef struct training {
    tl_rmsprop_options options;
    const tl_tensor *start, *gradients[STEPS];
} training;

static tl_tensor *state_for(const tl_tensor *x) {
    return zeros(tl_tensor_dtype(x) == TL_F64 ? TL_F64 : TL_F32, tl_tensor_shape(x),
                 tl_tensor_rank(x));
}

static tl_status train(tl_context *context, const void *user, tl_tensor **result) {
    const training *t = user;
    tl_tensor *square = state_for(t->start), *mean = scrambled(square, 1),
              *velocity = zeros_like(square);
    tl_status status = tl_contiguous(ctx, t->start, result);
    for (size_t i = 0; i < STEPS && status == TL_OK; i++) {
        status = tl_rmsprop_step(context, *result, t->gradients[i], square, mean, velocity, 0.01,
                                 &t->options);
    }
    return status;
}

static double reference(const training *t, int64_t index) {
    const tl_rmsprop_options *o = &t->options;
    const double alpha = o->eps != 0 ? o->alpha : 0.99, eps = o->eps != 0 ? o->eps : 1e-8;
    double p = element(t->start, index), square = 0, mean = 0, velocity = 0;
    for (size_t i = 0; i < STEPS; i++) {
        const double g = element(t->gradients[i], index) + o->weight_decay * p;
        square = alpha * square + (1 - alpha) * g * g;
        mean = o->flags & TL_RMSPROP_CENTERED ? alpha * mean + (1 - alpha) * g : 0;
        velocity = o->momentum * velocity + g / (sqrt(square - mean * mean) + eps);
        p -= 0.01 * velocity;
    }
    return p;
}

TEST(rmsprop, follows_its_algorithm) {
    const size_t size = sizeof(tl_rmsprop_options);
    const tl_rmsprop_options settings[] = {{size, 0, 0, 0, 0, 0},
                                           {size, 0.9, 0.01, 0.1, 0.8, 0},
                                           {size, 0.9, 0.01, 0, 0, TL_RMSPROP_CENTERED},
                                           {size, 0, 0, 0, 0.5, TL_RMSPROP_CENTERED},
                                           {size, 0, 0.1, 0, 0, TL_RMSPROP_NO_DEFAULTS}};
    for (size_t i = 0; i < 3 * COUNT_OF(settings); i++) {
        const tl_dtype dtype = (const tl_dtype[]){TL_F32, TL_F64, TL_F16}[i % 3];
        training t = {settings[i / 3], .start = random_tensor(dtype, SHAPE(7, 43), 9)};
        for (size_t step = 0; step < STEPS; step++) {
            t.gradients[step] = random_tensor(dtype, SHAPE(7, 43), step);
        }
        tl_tensor *expected = zeros(TL_F64, SHAPE(7, 43));
        for (int64_t j = 0; j < tl_tensor_count(expected); j++) {
            set_element(expected, j, reference(&t, j));
        }
        static const double units[] = {0, 0x1p-23, 0x1p-52, 0x1p-10};
        assert_everywhere(train, &t, expected, 0, 4 * units[dtype]);
        drop_kept();
    }
}

TEST(rmsprop, a_steady_gradient_never_has_a_negative_variance) {
    const tl_tensor *g = random_tensor(TL_F32, SHAPE(64), 1);
    tl_tensor *p = zeros_like(g), *square = zeros_like(g), *mean = zeros_like(g);
    for (int step = 0; step < 40; step++) {
        assert_ok(tl_rmsprop_step(
            ctx, p, g, square, mean, NULL, 0.01,
            OPTIONS(tl_rmsprop_options, .alpha = 0.5, .flags = TL_RMSPROP_CENTERED)));
    }
    cr_assert(isfinite(element(RESULT(tl_reduce_all, TL_REDUCE_SUM, p), 0)));
}

/* The mean has a gradient of 100 in it, and a racing step has overwritten its square. */
TEST(rmsprop, a_lost_update_does_not_leave_only_eps_to_divide_by) {
    const tl_tensor *g = tensor_of(TL_F32, SHAPE(3), VALUES(2, -5, 0.01));
    tl_tensor *p = zeros_like(g), *mean = tensor_of(TL_F32, SHAPE(3), VALUES(1, 1, 1));
    assert_ok(tl_rmsprop_step(ctx, p, g, zeros_like(g), mean, NULL, 0.01,
                              OPTIONS(tl_rmsprop_options, .flags = TL_RMSPROP_CENTERED)));
    for (int64_t i = 0; i < 3; i++) {
        cr_assert_lt(fabs(element(p, i)), 0.3); /* an ordinary first step is 0.1 */
    }
}

TEST(rmsprop, refuses_bad_arguments) {
    tl_tensor *p = zeros(TL_F16, SHAPE(2)), *g = zeros_like(p), *square = state_for(p);
    assert_status(tl_rmsprop_step(ctx, p, g, zeros_like(p), NULL, NULL, 1, NULL), TL_ERR_DTYPE,
                  "square_mean is f16, expected f32");
    assert_status(tl_rmsprop_step(ctx, p, g, square, NULL, NULL, 1,
                                  OPTIONS(tl_rmsprop_options, .flags = TL_RMSPROP_CENTERED)),
                  TL_ERR_ARGUMENT, "mean is NULL");
    assert_status(tl_rmsprop_step(ctx, p, g, square, NULL, square, 1,
                                  OPTIONS(tl_rmsprop_options, .momentum = 0.5)),
                  TL_ERR_ARGUMENT, "same memory");
    assert_status(
        tl_rmsprop_step(ctx, p, g, square, NULL, NULL, 1, OPTIONS(tl_rmsprop_options, .alpha = 2)),
        TL_ERR_ARGUMENT, "alpha");
}

typedef enum { SGD, ADAM, RMSPROP, KINDS } algorithm;

/* A parameter, its gradient, three tensors of state and a count of steps. */
enum { PARAMETER, GRADIENT, FIRST, SECOND, THIRD, COUNTER, PARTS };
enum { ENTRIES = 10 };

typedef struct set {
    tl_tensor *parts[ENTRIES][PARTS];
} set;

/* Every size, dtype and layout that the loop treats in its own way. If they are `tied`, one entry
 * is there twice, and one has another's parameter as its gradient. */
static set new_set(bool tied) {
    static const int64_t rows[ENTRIES] = {1, 40, 0, 9, 130, 17, 16, 5, 40, 130};
    set s;
    for (size_t i = 0; i < ENTRIES; i++) {
        const tl_dtype dtype = i == 3 ? TL_F64 : i == 5 ? TL_BF16 : TL_F32;
        tl_tensor **parts = s.parts[i];
        parts[PARAMETER] = random_tensor(dtype, SHAPE(rows[i], 16), i);
        parts[GRADIENT] = random_tensor(dtype, SHAPE(rows[i], 16), i + 50);
        for (size_t part = FIRST; part <= THIRD; part++) {
            parts[part] = state_for(parts[PARAMETER]);
        }
        for (size_t part = 0; i == 6 && part <= THIRD; part++) {
            parts[part] = RESULT(tl_tensor_transpose, parts[part], 0, 1);
        }
        parts[COUNTER] = tensor_of(TL_I64, SCALAR, VALUES((double)(i % 3)));
    }
    s.parts[1][GRADIENT] = scrambled(s.parts[1][GRADIENT], 1);
    s.parts[7][GRADIENT] = NULL;
    for (size_t part = 0; tied && part < PARTS; part++) {
        s.parts[9][part] = s.parts[4][part];
    }
    s.parts[8][GRADIENT] = tied ? s.parts[1][PARAMETER] : s.parts[8][GRADIENT];
    return s;
}

static tl_status step_set(tl_context *context, algorithm kind, const set *s, bool at_once) {
    const tl_sgd_options *dampened = OPTIONS(tl_sgd_options, .momentum = 0.9, .dampening = 0.5);
    const tl_adam_options *decayed = OPTIONS(tl_adam_options, .weight_decay = 0.1, .beta1 = 0.7);
    const tl_rmsprop_options *centered =
        OPTIONS(tl_rmsprop_options, .momentum = 0.9, .flags = TL_RMSPROP_CENTERED);
    tl_sgd_update sgd[ENTRIES];
    tl_adam_update adam[ENTRIES];
    tl_rmsprop_update rmsprop[ENTRIES];
    for (size_t i = 0; i < ENTRIES; i++) {
        tl_tensor *const *x = s->parts[i];
        const double rate = 0.01 * (double)(i + 1);
        sgd[i] = (tl_sgd_update){x[0], x[1], x[2], rate, i % 4 ? dampened : NULL, NULL};
        adam[i] = (tl_adam_update){x[0], x[1], x[2], x[3], x[COUNTER], rate, i % 4 ? decayed : NULL,
                                   NULL};
        rmsprop[i] =
            (tl_rmsprop_update){x[0], x[1], x[2], x[3], x[4], rate, i % 4 ? centered : NULL};
        if (!at_once && x[GRADIENT] != NULL) {
            assert_ok(kind == SGD    ? tl_sgd_step(context, x[0], x[1], x[2], rate, sgd[i].options)
                      : kind == ADAM ? tl_adam_step(context, x[0], x[1], x[2], x[3], x[COUNTER],
                                                    rate, adam[i].options)
                                     : tl_rmsprop_step(context, x[0], x[1], x[2], x[3], x[4], rate,
                                                       rmsprop[i].options));
        }
    }
    const size_t count = at_once ? ENTRIES : 0;
    return kind == SGD    ? tl_sgd_step_all(context, sgd, count)
           : kind == ADAM ? tl_adam_step_all(context, adam, count)
                          : tl_rmsprop_step_all(context, rmsprop, count);
}

static void assert_same_sets(const set *a, const set *b) {
    for (size_t i = 0; i < ENTRIES; i++) {
        for (size_t part = 0; part < PARTS; part++) {
            if (part != GRADIENT) {
                assert_same_bits(a->parts[i][part], b->parts[i][part]);
            }
        }
    }
}

TEST(step_all, has_the_bits_of_single_steps) {
    static const uint32_t threads[] = {1, 2, 7};
    for (size_t variant = 0; variant < COUNT_OF(threads) * KINDS * 2; variant++) {
        const set single = new_set(variant % 2), joint = new_set(variant % 2);
        assert_ok(tl_context_set_threads(ctx, threads[variant / 2 / KINDS]));
        ctx->grain = (tl_grain){.cycles = 1};
        for (int step = 0; step < 2; step++) {
            assert_ok(step_set(ctx, variant / 2 % KINDS, &single, false));
            assert_ok(step_set(ctx, variant / 2 % KINDS, &joint, true));
        }
        assert_same_sets(&joint, &single);
        drop_kept();
    }
}

/* If the overlap were missed, the second step would run first, since it is strided. */
SHM_TEST(step_all, a_step_sees_what_an_earlier_one_wrote_through_another_mapping) {
    const tl_tensor *ones = tensor_of(TL_F32, SHAPE(3), VALUES(1, 1, 1));
    tl_tensor *first = RESULT(tl_shared_create_from, "x", ones, NULL);
    tl_tensor *second = RESULT(tl_tensor_select, zeros(TL_F32, SHAPE(3, 2)), 1, 0);
    assert_ok(tl_context_set_threads(ctx, 2));
    ctx->grain = (tl_grain){.cycles = 1};
    const tl_sgd_update updates[] = {
        {first, ones, .learning_rate = 3},
        {second, RESULT(tl_shared_open, "x", NULL), .learning_rate = 1}};
    assert_ok(tl_sgd_step_all(ctx, updates, COUNT_OF(updates)));
    assert_values(second, SHAPE(3), VALUES(2, 2, 2));
}

TEST(step_all, state_with_no_gradient_decays_to_zero_and_not_to_subnormals) {
    for (algorithm kind = SGD; kind < KINDS; kind++) {
        const set s = new_set(false);
        tl_tensor *const *parts = s.parts[9];
        const size_t last = kind == SGD ? FIRST : kind == ADAM ? SECOND : THIRD;
        assert_ok(tl_fill(ctx, 0, parts[GRADIENT]));
        assert_ok(tl_fill(ctx, 0, parts[PARAMETER]));
        for (size_t part = FIRST; part <= last; part++) {
            assert_ok(tl_fill(ctx, 0x1p-126, parts[part]));
        }
        assert_ok(step_set(ctx, kind, &s, true));
        for (size_t part = FIRST; part <= last; part++) {
            assert_close(parts[part], zeros_like(parts[part]), 0, 0);
        }
        drop_kept();
    }
}

TEST(step_all, checks_every_entry_before_it_writes) {
    const set before = new_set(false);
    set s = new_set(false);
    s.parts[9][GRADIENT] = zeros(TL_F32, SHAPE(3));
    for (algorithm kind = SGD; kind < KINDS; kind++) {
        assert_status(step_set(ctx, kind, &s, true), TL_ERR_SHAPE,
                      "step_all: updates[9]: gradient has shape [3], expected [130, 16]");
    }
    assert_same_sets(&s, &before);
    assert_status(tl_adam_step_all(ctx, NULL, 1), TL_ERR_ARGUMENT, "updates is NULL");
    assert_ok(tl_adam_step_all(ctx, NULL, 0));
}
