/* The elementwise losses against the formulas in PyTorch's manual. */
#include "support/gradient.h"

#include <math.h>

typedef enum { MSE, HUBER, KL, KL_LOG, BCE, KINDS } formula;
static const double DELTA = 0.75;

typedef struct problem {
    formula kind;
    tl_reduction reduction;
    const tl_tensor *x, *target, *weight, *positive_weight;
} problem;

static tl_tensor *positive(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed) {
    return RESULT(tl_unary, TL_UNARY_SIGMOID, random_tensor(dtype, shape, rank, seed));
}

static problem problem_of(tl_dtype dtype, const int64_t *shape, size_t rank, unsigned variant) {
    problem p = {.kind = variant % KINDS,
                 .x = random_tensor(dtype, shape, rank, variant),
                 .target = positive(dtype, shape, rank, 1)};
    p.reduction = variant / KINDS % (p.kind == KL || p.kind == KL_LOG ? 4 : 3);
    if (p.kind == BCE) {
        p.weight = variant & 1 ? positive(dtype, shape, rank, 2) : NULL;
        p.positive_weight =
            variant & 2 ? positive(dtype, shape + rank - (rank > 0), rank > 0, 3) : NULL;
    }
    return p;
}

static double term(const problem *p, int64_t i) {
    const double x = element(p->x, i), t = element(p->target, i), error = fabs(x - t);
    const tl_tensor *favour = p->positive_weight;
    const double s = 1 / (1 + exp(-x));
    switch (p->kind) {
    case MSE:
        return error * error;
    case HUBER:
        return error < DELTA ? error * error / 2 : DELTA * (error - DELTA / 2);
    case KL:
        return t * (log(t) - x);
    case KL_LOG:
        return exp(t) * (t - x);
    default:
        return -(p->weight != NULL ? element(p->weight, i) : 1) *
               ((favour != NULL ? element(favour, i % tl_tensor_count(favour)) : 1) * t * log(s) +
                (1 - t) * log(1 - s));
    }
}

static tl_tensor *reference(const problem *p) {
    tl_tensor *terms = zeros(TL_F64, tl_tensor_shape(p->x), tl_tensor_rank(p->x));
    double sum = 0;
    for (int64_t i = 0; i < tl_tensor_count(terms); i++) {
        set_element(terms, i, term(p, i));
        sum += element(terms, i);
    }
    if (p->reduction == TL_REDUCTION_BATCH_MEAN && tl_tensor_rank(terms) > 0) {
        sum /= (double)tl_tensor_shape(terms)[0];
    }
    sum /= p->reduction == TL_REDUCTION_MEAN ? (double)tl_tensor_count(terms) : 1;
    return p->reduction == TL_REDUCTION_NONE ? terms : tensor_of(TL_F64, SCALAR, VALUES(sum));
}

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    switch (p->kind) {
    case MSE:
        return tl_mse_loss(context, p->x, p->target, p->reduction, result);
    case HUBER:
        return tl_huber_loss(context, p->x, p->target, DELTA, p->reduction, result);
    case BCE:
        return tl_binary_cross_entropy_with_logits(context, p->x, p->target, p->weight,
                                                   p->positive_weight, p->reduction, result);
    default:
        return tl_kl_divergence(context, p->x, p->target, p->kind == KL_LOG, p->reduction, result);
    }
}

static void check(tl_dtype dtype, const int64_t *shape, size_t rank, unsigned variant) {
    problem p = problem_of(dtype, shape, rank, variant);
    const tl_tensor *expected = reference(&p);
    const double tolerance = dtype == TL_F64 ? 1e-13 : dtype == TL_F32 ? 1e-6 : 0x1p-10;
    assert_everywhere(compute, &p, expected, tolerance, tolerance);

    tl_tensor **plain = slot(), **strided = slot();
    assert_ok(compute(ctx, &p, plain));
    p.x = scrambled(p.x, variant);
    assert_ok(compute(ctx, &p, strided));
    assert_same_bits(*plain, *strided);
    drop_kept();
}

TEST(loss, follows_its_formula_under_any_strides) {
    for (unsigned variant = 0; variant < 4 * KINDS; variant++) {
        check(TL_F32, SHAPE(3, 19, 41), variant);
        check(variant % 2 ? TL_F64 : TL_F16, SHAPE(5, 7), variant);
        check(TL_F32, (const int64_t[]){2, 0}, variant & 2, variant);
    }
}

static tl_status forward(tl_context *context, const tl_tensor *const *inputs, const void *user,
                         tl_tensor **result) {
    problem p = *(const problem *)user;
    const tl_dtype dtype = tl_tensor_dtype(inputs[0]);
    p.x = inputs[0];
    p.target = inputs[1];
    p.weight = p.weight != NULL ? RESULT(tl_cast, p.weight, dtype) : NULL;
    p.positive_weight =
        p.positive_weight != NULL ? RESULT(tl_cast, p.positive_weight, dtype) : NULL;
    return compute(context, &p, result);
}

TEST(loss, has_gradients_for_both_operands) {
    for (unsigned variant = 0; variant < 12 * KINDS; variant++) {
        if (variant < 4 * KINDS || variant % KINDS == BCE) {
            const problem p = problem_of(TL_F64, SHAPE(2, 9), variant);
            check_gradients(forward, &p, ARRAY(tl_tensor *, p.x, p.target), true, __FILE__,
                            __LINE__);
            drop_kept();
        }
    }
}

TEST(loss, binary_cross_entropy_is_accurate_for_confident_logits) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(4), VALUES(-30, 30, -1e30, 200));
    const tl_tensor *target = tensor_of(TL_F32, SHAPE(4), VALUES(0, 1, 1, 0));
    assert_close(
        RESULT(tl_binary_cross_entropy_with_logits, x, target, NULL, NULL, TL_REDUCTION_NONE),
        tensor_of(TL_F64, SHAPE(4), VALUES(exp(-30), exp(-30), 1e30, 200)), 1e-6, 0);
    tl_tensor *gradients[2];
    gradients_of(forward, &(problem){BCE, .reduction = TL_REDUCTION_SUM},
                 ARRAY(tl_tensor *, x, target), tensor_of(TL_F32, SCALAR, VALUES(1)), gradients);
    assert_close(gradients[0], tensor_of(TL_F64, SHAPE(4), VALUES(exp(-30), -exp(-30), -1, 1)),
                 1e-6, 0);
}

TEST(loss, a_target_of_zero_has_no_divergence) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(2), VALUES(-3, -1));
    assert_values(RESULT(tl_kl_divergence, x, tensor_of(TL_F32, SHAPE(2), VALUES(0, 1)), false,
                         TL_REDUCTION_NONE),
                  SHAPE(2), VALUES(0, 1));
}

TEST(loss, refuses_bad_arguments) {
    const tl_tensor *x = zeros(TL_F32, SHAPE(3)), *column = zeros(TL_F32, SHAPE(3, 1));
    tl_tensor **y = slot();
    assert_status(tl_mse_loss(ctx, column, x, 0, y), TL_ERR_SHAPE,
                  "target has shape [3], expected [3, 1]");
    assert_status(tl_mse_loss(ctx, x, zeros(TL_I64, SHAPE(3)), 0, y), TL_ERR_DTYPE, "target");
    assert_status(tl_mse_loss(ctx, x, x, 4, y), TL_ERR_ARGUMENT, "unknown reduction: 4");
    assert_status(tl_mse_loss(ctx, x, x, TL_REDUCTION_BATCH_MEAN, y), TL_ERR_ARGUMENT,
                  "batch mean");
    assert_status(tl_huber_loss(ctx, x, x, 0, 0, y), TL_ERR_ARGUMENT, "delta");
    assert_status(tl_binary_cross_entropy_with_logits(ctx, x, x, NULL, column, 0, y), TL_ERR_SHAPE,
                  "positive_weight");

    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *tracked = RESULT(tl_tape_watch, tape, x);
    assert_status(tl_binary_cross_entropy_with_logits(ctx, x, x, tracked, NULL, 0, y),
                  TL_ERR_UNSUPPORTED, "no gradient");
    tl_tape_destroy(tape);
    cr_assert_null(*y);
}
