/* Calls that compute: elementwise, reductions, norms, products, random numbers and optimisers. */
#include "robustness/fuzz/script/operands.h"

static tl_dtype any_or_float_dtype(void) {
    return choose(2) ? any_dtype() : float_dtype();
}

static void unary(void) {
    allow_huge();
    tl_tensor *x = leading(any_or_float_dtype(), 0, TL_MAX_RANK, &(form){0});
    tl_unary_op op = (tl_unary_op)mostly_between(TL_UNARY_NEGATE, TL_UNARY_NOT + 1);
    step(op == TL_UNARY_NOT + 1 ? tl_leaky_relu(ctx, x, choose_real(0.1), result())
                                : tl_unary(ctx, op, x, result()));
}

static void binary(void) {
    form f;
    tl_tensor *x = leading(any_or_float_dtype(), 0, TL_MAX_RANK, &f), *y = operand(narrowed(f));
    tl_binary_op op = (tl_binary_op)mostly_between(TL_BINARY_ADD, TL_BINARY_XOR);
    step(choose(2) ? tl_binary(ctx, op, y, x, result()) : tl_binary(ctx, op, x, y, result()));
}

static void ternary(void) {
    allow_huge();
    form f = choose_form(any_or_float_dtype(), 0, TL_MAX_RANK);
    tl_tensor *x = operand(narrowed(f));
    step(choose(2) ? tl_clamp(ctx, x, optional(narrowed(f)), optional(narrowed(f)), result())
                   : tl_where(ctx, operand(narrowed(retyped(f, TL_BOOL))), x, operand(narrowed(f)),
                              result()));
}

static void allclose(void) {
    form f;
    tl_tensor *x = leading(any_or_float_dtype(), 0, TL_MAX_RANK, &f);
    tl_closeness *report = TO_FILL(tl_closeness);
    if (step(tl_allclose(ctx, x, operand(narrowed(f)), choose_real(0.5), choose_real(0.5),
                         choose(2), report))) {
        RECORD(*report);
    }
}

static void reduce(void) {
    form f;
    tl_tensor *x = leading(any_or_float_dtype(), 0, TL_MAX_RANK, &f);
    tl_reduce_op op = (tl_reduce_op)mostly_between(TL_REDUCE_SUM, TL_REDUCE_LOG_SUM_EXP);
    axes over = choose_axes(f, choose(f.rank + 1));
    step(choose(4) == 3 ? tl_reduce_all(ctx, op, x, result())
                        : tl_reduce(ctx, op, x, AXES_OF(over), choose(2), result()));
}

static void variance(void) {
    form f;
    tl_tensor *x = leading(float_dtype(), 0, TL_MAX_RANK, &f);
    axes over = choose_axes(f, choose(f.rank + 1));
    step((choose(2) ? tl_variance : tl_standard_deviation)(ctx, x, AXES_OF(over), choose(2),
                                                           choose_real(1), result()));
}

static void along_an_axis(void) {
    allow_huge();
    form f;
    unsigned kind = choose(4);
    tl_tensor *x = leading(kind == 0 ? any_or_float_dtype() : float_dtype(), 0, TL_MAX_RANK, &f);
    int32_t axis = any_axis(f);
    step(kind == 0   ? tl_cumulative_sum(ctx, x, axis, result())
         : kind == 1 ? tl_softmax(ctx, x, axis, result())
         : kind == 2 ? tl_log_softmax(ctx, x, axis, result())
                     : tl_l2_normalize(ctx, x, axis, choose_real(1e-12), result()));
}

static void trailing_norm(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(float_dtype(), 1, TL_MAX_RANK, &f);
    form last = {f.dtype, f.rank - choose_axis(f), {0}};
    for (size_t axis = 0; axis < last.rank; axis++) {
        last.shape[axis] = f.shape[f.rank - last.rank + axis];
    }
    tl_tensor *weight = optional(last);
    size_t count = (size_t)mostly((int64_t)last.rank);
    double eps = choose_real(1e-5);
    step(choose(2) ? tl_rms_norm(ctx, x, weight, count, eps, result())
                   : tl_layer_norm(ctx, x, weight, optional(last), count, eps, result()));
}

static void channel_norm(void) {
    allow_huge();
    form f;
    tl_tensor *x = leading(float_dtype(), 2, TL_MAX_RANK, &f);
    form channels = FORM(f.dtype, f.shape[1]);
    tl_tensor *weight = optional(channels), *bias = optional(channels);
    int64_t groups = 1 + choose(4);
    groups = mostly(f.shape[1] % groups == 0 ? groups : f.shape[1]);
    double eps = choose_real(1e-5);
    if (choose(3) == 2) {
        tl_tensor *mean = choose(2) ? written(operand(channels)) : NULL;
        tl_tensor *variance = mean != NULL ? written(operand(channels)) : NULL;
        step(tl_batch_norm_train(ctx, x, mean, variance, weight, bias, choose_real(0.1), eps,
                                 result()));
        return;
    }
    step(choose(2) ? tl_group_norm(ctx, x, weight, bias, groups, eps, result())
                   : tl_batch_norm(ctx, x, operand(channels), operand(channels), weight, bias, eps,
                                   result()));
}

/* `f` with two more axes. */
static form matrices(form f, int64_t rows, int64_t columns) {
    f.shape[f.rank++] = rows;
    f.shape[f.rank++] = columns;
    return f;
}

static void product(void) {
    allow_other_rounding();
    bool scaled = choose(2);
    form batch = choose_form(scaled ? float_dtype() : any_or_float_dtype(), 0, choose(2) ? 0 : 3);
    int64_t m = choose_size(), k = choose_size(), n = choose_size();
    tl_tensor *a = operand(choose(8) == 7 ? FORM(batch.dtype, k) : matrices(narrowed(batch), m, k));
    tl_tensor *b = operand(choose(8) == 7 ? FORM(batch.dtype, k) : matrices(narrowed(batch), k, n));
    step(scaled ? tl_gemm(ctx, choose_real(0.5), a, b, choose_real(choose(3)),
                          operand(narrowed(matrices(narrowed(batch), m, n))), result())
                : tl_matmul(ctx, a, b, result()));
}

/* Sizes that reach the other GEMM paths: small n, packing, and BLIS. */
static void large_product(void) {
    allow_other_rounding();
    tl_dtype dtype = float_dtype();
    unsigned kind = choose(8);
    int64_t m = kind == 7 ? 370 + choose(30) : 20 + choose(80);
    int64_t k = kind == 7 ? 128 + choose(30) : 20 + choose(250);
    int64_t n = kind == 7 ? 128 + choose(30) : kind >= 4 ? 20 + choose(80) : 1 + choose(16);
    step(tl_matmul(ctx, operand(FORM(dtype, m, k)), operand(FORM(dtype, k, n)), result()));
}

static void random_floats(void) {
    tl_tensor *x = written(leading(float_dtype(), 0, TL_MAX_RANK, &(form){0}));
    step((choose(2) ? tl_random_uniform : tl_random_normal)(ctx, choose_real(-1), choose_real(2),
                                                            x));
}

static void random_integers(void) {
    form f;
    unsigned kind = choose(4);
    tl_tensor *x = written(kind == 0 ? leading(integer_dtype(), 1, 1, &f)
                                     : leading(any_dtype(), 0, TL_MAX_RANK, &f));
    step(kind == 0   ? tl_random_permutation(ctx, x)
         : kind == 1 ? tl_random_bernoulli(ctx, choose_real(0.3), x)
         : kind == 2
             ? tl_random_bernoulli_each(ctx, operand(narrowed(retyped(f, float_dtype()))), x)
             : tl_random_integer(ctx, choose(2) ? choose_extreme() : 0,
                                 choose(2) ? choose_extreme() : choose(256), x));
}

static void categorical(void) {
    REQUIRE_OK(valid_ctx, tl_context_seed(valid_ctx, choose(256), (uint64_t)mostly(0)));
    tl_tensor *logits = leading(float_dtype(), 1, TL_MAX_RANK, &(form){0});
    step(tl_random_categorical(ctx, logits, choose_real(0.7),
                               SIZED(tl_categorical_options, .top_k = mostly_between(0, 7),
                                     .top_p = choose_real(choose(4) / 4.0)),
                               result()));
}

static void sgd(void) {
    form f;
    tl_tensor *parameter = written(leading(float_dtype(), 0, TL_MAX_RANK, &f));
    step(tl_sgd_step(ctx, parameter, operand(f), written(operand(f)), choose_real(0.1),
                     SIZED(tl_sgd_options, .momentum = choose_real(choose(2) * 0.9),
                           .weight_decay = choose_real(choose(2) * 0.01),
                           .dampening = choose_real(choose(2) * 0.5),
                           .flags = flags_of(TL_SGD_NESTEROV))));
}

static void adam(void) {
    form f;
    tl_tensor *parameter = written(leading(float_dtype(), 0, TL_MAX_RANK, &f));
    tl_tensor *steps = written(operand(choose_form(TL_I64, 0, 0)));
    step(tl_adam_step(ctx, parameter, operand(f), written(operand(f)), written(operand(f)), steps,
                      choose_real(0.1),
                      SIZED(tl_adam_options, .beta1 = choose_real(0), .beta2 = choose_real(0.99),
                            .eps = choose_real(0), .weight_decay = choose_real(choose(2) * 0.01),
                            .flags = flags_of(TL_ADAM_DECOUPLED | TL_ADAM_NO_DEFAULTS))));
}

static void clip(void) {
    tl_tensor *gradients[20];
    size_t count = rarely() ? COUNT_OF(gradients) : choose(4);
    for (size_t index = 0; index < count; index++) {
        gradients[index] = written(leading(float_dtype(), 0, 3, &(form){0}));
    }
    double norm = 0;
    step(tl_clip_gradient_norm(ctx, EXACTLY(gradients, count), choose_real(1), OR_NULL(&norm)));
    RECORD(norm);
}

FAMILY(arithmetic_family, NULL, unary, binary, ternary, allclose, reduce, variance, along_an_axis,
       trailing_norm, channel_norm, product, large_product, random_floats, random_integers,
       categorical, sgd, adam, clip);
