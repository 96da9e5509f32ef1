/* Cross-entropy against the formulas in PyTorch's manual. */
#include "support/gradient.h"

#include <math.h>

typedef struct problem {
    const tl_tensor *logits, *target, *weights;
    tl_reduction reduction;
    double smoothing;
} problem;

enum { IGNORED = -100 };

static bool has_probabilities(const problem *p) {
    return tl_tensor_dtype(p->target) == tl_tensor_dtype(p->logits);
}

/* Logits of shape `[N, C, ...]`. A fifth of the class indices are ignored. */
static problem problem_of(tl_dtype dtype, const int64_t *shape, size_t rank, unsigned variant) {
    uint64_t state = variant;
    problem p = {.logits = random_tensor(dtype, shape, rank, variant),
                 .reduction = variant % 3,
                 .smoothing = variant & 4 ? 0.25 : 0};
    if (variant & 2) {
        p.weights = RESULT(tl_unary, TL_UNARY_EXP, random_tensor(dtype, &shape[1], 1, 3));
    }
    if (variant & 1) {
        p.target = RESULT(tl_softmax, random_tensor(dtype, shape, rank, 4), 1);
        return p;
    }
    tl_tensor *target = RESULT(tl_cast, RESULT(tl_tensor_select, p.logits, 1, 0), TL_I16);
    for (int64_t i = 0; i < tl_tensor_count(target); i++) {
        set_element(target, i, i % 5 == 1 ? IGNORED : (double)pick(&state, (uint64_t)shape[1]));
    }
    p.target = target;
    return p;
}

static tl_tensor *reference(const problem *p) {
    const int64_t classes = tl_tensor_shape(p->logits)[1];
    tl_tensor *losses = RESULT(tl_cast, RESULT(tl_tensor_select, p->logits, 1, 0), TL_F64);
    const int64_t count = tl_tensor_count(losses), inner = count / tl_tensor_shape(p->logits)[0];
    const double *logits = values_of(p->logits), *targets = values_of(p->target);
    double sum = 0, total = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t first = i / inner * inner * classes + i % inner;
        double partition = 0, loss = 0;
        for (int64_t c = 0; c < classes; c++) {
            partition += exp(logits[first + c * inner]);
        }
        for (int64_t c = 0; c < classes && (has_probabilities(p) || targets[i] != IGNORED); c++) {
            const double weight = p->weights != NULL ? element(p->weights, c) : 1;
            const double mass =
                has_probabilities(p) ? targets[first + c * inner] : targets[i] == (double)c;
            loss -= weight * (mass * (1 - p->smoothing) + p->smoothing / (double)classes) *
                    (logits[first + c * inner] - log(partition));
            total += has_probabilities(p) ? c == 0 : weight * mass;
        }
        set_element(losses, i, loss);
        sum += loss;
    }
    sum /= p->reduction == TL_REDUCTION_MEAN ? total : 1;
    return p->reduction == TL_REDUCTION_NONE ? losses : tensor_of(TL_F64, SCALAR, VALUES(sum));
}

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    return tl_cross_entropy(context, p->logits, p->target, p->weights, p->reduction,
                            OPTIONS(tl_cross_entropy_options, .label_smoothing = p->smoothing),
                            result);
}

TEST(cross_entropy, follows_its_formula) {
    static const struct {
        int64_t shape[4];
        size_t rank;
    } shapes[] = {{{37, 10}, 2}, {{3, 1100}, 2}, {{21, 33}, 2}, {{2, 19, 3, 7}, 4}, {{4, 1}, 2}};
    for (unsigned variant = 0; variant < 40; variant++) {
        const tl_dtype dtype = variant < 24 ? TL_F32 : variant < 32 ? TL_F64 : TL_BF16;
        problem p = problem_of(dtype, shapes[variant % 5].shape, shapes[variant % 5].rank, variant);
        const tl_tensor *expected = reference(&p);
        if (variant % 7 < 2) {
            p.logits = scrambled(p.logits, variant);
            p.target = scrambled(p.target, variant + 1);
        }
        const double tolerance = dtype == TL_F64 ? 1e-13 : dtype == TL_F32 ? 1e-6 : 0x1p-8;
        assert_everywhere(compute, &p, expected, tolerance, 1e-15);
        drop_kept();
    }
}

static tl_status forward(tl_context *context, const tl_tensor *const *inputs, const void *user,
                         tl_tensor **result) {
    problem p = *(const problem *)user;
    p.target = has_probabilities(&p) ? inputs[1] : p.target;
    p.logits = inputs[0];
    if (p.weights != NULL) {
        p.weights = RESULT(tl_cast, p.weights, tl_tensor_dtype(p.logits));
    }
    return compute(context, &p, result);
}

TEST(cross_entropy, has_gradients_for_logits_and_probabilities) {
    for (unsigned variant = 0; variant < 24; variant++) {
        const problem p = variant % 5 == 0 ? problem_of(TL_F64, SHAPE(2, 3, 2, 2), variant)
                          : variant % 5 == 1
                              ? problem_of(TL_F64, SHAPE(7, 37 + variant % 2 * 500), variant)
                              : problem_of(TL_F64, SHAPE(19, 3), variant);
        const tl_tensor *inputs[] = {p.logits, p.target};
        check_gradients(forward, &p, inputs, 1 + has_probabilities(&p), true, __FILE__, __LINE__);
        drop_kept();
    }
}

TEST(cross_entropy, ignored_samples_have_no_effect) {
    const problem p = {tensor_of(TL_F64, SHAPE(2, 2), VALUES(NAN, INFINITY, 1000, 1000)),
                       .target = tensor_of(TL_I64, SHAPE(2), VALUES(IGNORED, 1))};
    tl_tensor *gradient;
    gradients_of(forward, &p, &p.logits, 1, tensor_of(TL_F64, SCALAR, VALUES(1)), &gradient);
    assert_values(gradient, SHAPE(2, 2), VALUES(0, 0, 0.5, -0.5));

    const tl_tensor *first = zeros(TL_U8, SHAPE(2));
    const tl_cross_entropy_options *options =
        OPTIONS(tl_cross_entropy_options, .flags = TL_CROSS_ENTROPY_IGNORE_ZERO);
    assert_values(RESULT(tl_cross_entropy, p.logits, first, NULL, TL_REDUCTION_SUM, options),
                  SCALAR, VALUES(0));
    assert_values(RESULT(tl_cross_entropy, p.logits, first, NULL, TL_REDUCTION_MEAN, options),
                  SCALAR, VALUES(NAN));
}

TEST(cross_entropy, takes_one_sample_or_none) {
    const tl_tensor *row = tensor_of(TL_F32, SHAPE(3), VALUES(0, -INFINITY, -200));
    assert_values(RESULT(tl_cross_entropy, row, tensor_of(TL_I32, SCALAR, VALUES(2)), NULL,
                         TL_REDUCTION_NONE, NULL),
                  SCALAR, VALUES(200));
    const tl_tensor *no_rows = zeros(TL_F32, SHAPE(0, 3)), *no_classes = zeros(TL_F32, SHAPE(2, 0));
    assert_values(
        RESULT(tl_cross_entropy, no_rows, zeros(TL_I64, SHAPE(0)), NULL, TL_REDUCTION_MEAN, NULL),
        SCALAR, VALUES(NAN));
    assert_values(RESULT(tl_cross_entropy, no_classes, no_classes, NULL, TL_REDUCTION_NONE, NULL),
                  SHAPE(2), VALUES(0, 0));
}

TEST(cross_entropy, refuses_bad_arguments) {
    const tl_tensor *x = zeros(TL_F32, SHAPE(2, 3)), *labels = zeros(TL_I64, SHAPE(2));
    const tl_tensor *outside = tensor_of(TL_I64, SHAPE(2), VALUES(0, 3));
    tl_tensor **y = slot();
    assert_status(tl_cross_entropy(ctx, x, outside, NULL, 0, NULL, y), TL_ERR_INDEX,
                  "target 3 is out of range for 3 classes");
    assert_status(tl_cross_entropy(ctx, x, zeros(TL_F32, SHAPE(2)), NULL, 0, NULL, y), TL_ERR_SHAPE,
                  "expected integer class indices of shape [2] or probabilities of shape [2, 3]");
    assert_status(tl_cross_entropy(ctx, x, zeros(TL_F64, SHAPE(2, 3)), NULL, 0, NULL, y),
                  TL_ERR_DTYPE, "target");
    assert_status(tl_cross_entropy(ctx, x, labels, x, 0, NULL, y), TL_ERR_SHAPE, "class_weights");
    assert_status(tl_cross_entropy(ctx, x, labels, NULL, TL_REDUCTION_BATCH_MEAN, NULL, y),
                  TL_ERR_ARGUMENT, "batch mean");
    assert_status(tl_cross_entropy(ctx, x, labels, NULL, 0,
                                   OPTIONS(tl_cross_entropy_options, .label_smoothing = 2), y),
                  TL_ERR_ARGUMENT, "label_smoothing");
    assert_status(tl_cross_entropy(ctx, x, x, NULL, 0,
                                   OPTIONS(tl_cross_entropy_options, .ignore_index = 1), y),
                  TL_ERR_ARGUMENT, "ignore_index needs class indices");
    cr_assert_null(*y);
}
