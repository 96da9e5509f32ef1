/* Calls of the losses, dropout, RMSprop and the steps over a set. */
#include "robustness/fuzz/script/operands.h"

static tl_reduction any_reduction(void) {
    return (tl_reduction)mostly_between(TL_REDUCTION_MEAN, TL_REDUCTION_BATCH_MEAN);
}

static void cross_entropy(void) {
    form f;
    tl_tensor *logits = leading(float_dtype(), 1, 4, &f);
    const size_t axis = f.rank > 1 ? 1 : 0;
    const int64_t classes = f.rank > 0 ? f.shape[axis] : 0;
    form indices = {.dtype = integer_dtype()};
    for (size_t i = 0; i < f.rank; i++) {
        if (i != axis) {
            indices.shape[indices.rank++] = f.shape[i];
        }
    }
    tl_tensor *target = choose(3) ? operand_below(indices, classes) : operand(f);
    step(tl_cross_entropy(ctx, logits, target, optional(FORM(f.dtype, classes)), any_reduction(),
                          SIZED(tl_cross_entropy_options,
                                .label_smoothing = choose_real(choose(2) * 0.1),
                                .ignore_index = mostly_between(-1, 1),
                                .flags = flags_of(TL_CROSS_ENTROPY_IGNORE_ZERO)),
                          result()));
}

static void elementwise_loss(void) {
    form f;
    tl_tensor *x = leading(float_dtype(), 0, TL_MAX_RANK, &f), *target = operand(f);
    const tl_reduction reduction = any_reduction();
    const unsigned kind = choose(4);
    step(kind == 0   ? tl_mse_loss(ctx, x, target, reduction, result())
         : kind == 1 ? tl_huber_loss(ctx, x, target, choose_real(0.5), reduction, result())
         : kind == 2
             ? tl_kl_divergence(ctx, x, target, choose(2), reduction, result())
             : tl_binary_cross_entropy_with_logits(ctx, x, target, optional(narrowed(f)),
                                                   optional(narrowed(f)), reduction, result()));
}

static void dropout(void) {
    REQUIRE_OK(valid_ctx, tl_context_seed(valid_ctx, choose(256), 0));
    tl_tensor *x = leading(float_dtype(), 0, TL_MAX_RANK, &(form){0});
    step(tl_dropout(ctx, x, choose_real(0.3), result()));
}

/* An entry has tensors enough for any optimiser. */
static tl_rmsprop_update any_update(const tl_rmsprop_options *options) {
    const form f = choose_form(float_dtype(), 0, 3);
    const form state = retyped(f, f.dtype == TL_F64 ? TL_F64 : TL_F32);
    tl_rmsprop_update update = {.learning_rate = choose_real(0.1), .options = options};
    update.parameter = written(operand(f));
    update.gradient = choose(4) ? operand(f) : NULL;
    update.square_mean = written(operand(state));
    update.mean = written(operand(state));
    update.velocity = written(operand(state));
    return update;
}

static void steps(void) {
    enum { MOST = 3 };
    const tl_rmsprop_options *options = SIZED(
        tl_rmsprop_options, .alpha = choose_real(0.9), .eps = choose_real(0),
        .weight_decay = choose_real(choose(2) * 0.01), .momentum = choose_real(choose(2) * 0.9),
        .flags = flags_of(TL_RMSPROP_CENTERED | TL_RMSPROP_NO_DEFAULTS));
    const tl_sgd_options *sgd_options =
        SIZED(tl_sgd_options, .momentum = 0.9, .dampening = choose(2) * 0.5);
    const size_t count = choose(MOST + 1);
    tl_sgd_update sgd[MOST];
    tl_adam_update adam[MOST];
    tl_rmsprop_update rmsprop[MOST], u = {0};
    for (size_t i = 0; i < count; i++) {
        u = i > 0 && choose(4) == 0 ? u : any_update(options);
        tl_tensor *counter = written(operand(choose_form(TL_I64, 0, 0)));
        sgd[i] = (tl_sgd_update){u.parameter,     u.gradient,  u.velocity,
                                 u.learning_rate, sgd_options, NULL};
        adam[i] = (tl_adam_update){u.parameter,   u.gradient, u.mean,
                                   u.square_mean, counter,    .learning_rate = u.learning_rate};
        rmsprop[i] = u;
    }
    const unsigned kind = choose(4);
    step(kind == 0   ? tl_sgd_step_all(ctx, EXACTLY(sgd, count))
         : kind == 1 ? tl_adam_step_all(ctx, EXACTLY(adam, count))
         : kind == 2 ? tl_rmsprop_step_all(ctx, EXACTLY(rmsprop, count))
                     : tl_rmsprop_step(ctx, u.parameter, u.gradient, u.square_mean, u.mean,
                                       u.velocity, u.learning_rate, options));
}

static void sparse_lookup(void) {
    form f;
    tl_tensor *table = leading(float_dtype(), 2, 2, &f);
    tl_tensor *indices = operand_below(choose_form(integer_dtype(), 0, 3), f.shape[0]);
    step(tl_sparse_embedding(ctx, table, indices, mostly_between(-1, 0), result()));
}

static void sparse_steps(void) {
    const form f = choose_form(float_dtype(), 1, 3);
    form part = f;
    part.shape[0] = choose_size();
    tl_tensor *indices = operand_below(FORM(integer_dtype(), part.shape[0]), f.shape[0]);
    tl_tensor *rows = operand(part);
    const unsigned kind = choose(3);
    if (kind == 0) {
        tl_tensor **distinct = result(), **sums = result();
        step(tl_coalesce(ctx, indices, rows, distinct, sums));
    } else if (kind == 1) {
        step(tl_sparse_sgd_step(ctx, written(operand(f)), indices, rows, choose_real(0.1)));
    } else {
        tl_tensor *counter = written(operand(choose_form(TL_I64, 0, 0)));
        step(tl_sparse_adam_step(ctx, written(operand(f)), indices, rows, written(operand(f)),
                                 written(operand(f)), counter, choose_real(0.1),
                                 SIZED(tl_adam_options, .beta2 = choose_real(0.99))));
    }
}

FAMILY(loss_family, NULL, cross_entropy, elementwise_loss, dropout, steps, sparse_lookup,
       sparse_steps);
