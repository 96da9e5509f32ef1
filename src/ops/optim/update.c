/* In-place optimiser steps: SGD and Adam. */
#include "ops/optim/update.h"

#include "core/options.h"

#include <float.h>
#include <math.h>

/* The range of the state's dtype. Arithmetic on subnormal f32 is slow and may be flushed to zero,
 * so only f16's subnormals, which are normal in f32, count as in range. */
static tl_state_range range_of(const tl_tensor *state) {
    static const tl_state_range ranges[] = {[TL_F32] = {FLT_MIN, FLT_MAX, 0},
                                            [TL_F64] = {DBL_MIN, DBL_MAX, 0},
                                            [TL_F16] = {0x1p-24, 65504, 0x1p-10},
                                            [TL_BF16] = {FLT_MIN, 0x1.FEp127, 0x1p-7}};
    return ranges[state->dtype];
}

/* The first step is not dampened. It is the one whose velocity is all +0. */
static void begin_dampened_sgd(tl_context *ctx, tl_step *step) {
    enum { VELOCITY = 2 };
    const tl_map_operand velocity = step->job.operands[VELOCITY];
    atomic_bool written = false;
    tl_map(ctx, &(tl_map_job){.kernel = tl_update_kernels_for(ctx->isa, velocity.dtype)->find_bits,
                              .parameters = &(atomic_bool *){&written},
                              .element_cycles = 0.1,
                              .operand_count = 1,
                              .operands = {{velocity.tensor, velocity.dtype, TL_READ}}});
    if (!written) {
        step->factors.sgd.dampening = 0;
    }
}

static tl_status read_sgd_options(tl_context *ctx, const tl_sgd_options *given,
                                  tl_sgd_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, dampening));
    TL_TRY(tl_check_flags(ctx, options->flags, TL_SGD_NESTEROV));
    TL_TRY(tl_check_setting(ctx, "momentum", options->momentum));
    TL_TRY(tl_check_setting(ctx, "weight_decay", options->weight_decay));
    TL_REQUIRE(ctx, options->dampening >= 0 && options->dampening <= 1, TL_ERR_ARGUMENT,
               "dampening must be from 0 to 1");
    TL_REQUIRE(ctx, options->dampening == 0 || options->momentum > 0, TL_ERR_ARGUMENT,
               "dampening needs a momentum");
    TL_REQUIRE(ctx,
               !(options->flags & TL_SGD_NESTEROV) ||
                   (options->momentum > 0 && options->dampening == 0),
               TL_ERR_ARGUMENT, "TL_SGD_NESTEROV needs a momentum and no dampening");
    return TL_OK;
}

tl_status tl_prepare_sgd(tl_context *ctx, const void *update, tl_step *step) {
    const tl_sgd_update *sgd = update;
    tl_sgd_options options;
    TL_TRY(read_sgd_options(ctx, sgd->options, &options));
    TL_TRY(tl_check_setting(ctx, "learning_rate", sgd->learning_rate));
    TL_TRY(tl_step_start(ctx, step, sgd->parameter, sgd->gradient));
    const tl_dtype dtype = sgd->parameter->dtype;
    step->job.kernel = tl_update_kernels_for(ctx->isa, dtype)->sgd;
    step->job.element_cycles = 0.6;
    step->factors.sgd = (tl_sgd_factors){sgd->learning_rate,
                                         options.momentum,
                                         options.dampening,
                                         options.weight_decay,
                                         .nesterov = (options.flags & TL_SGD_NESTEROV) != 0,
                                         .marks_zeros = options.dampening != 0};
    if (options.momentum != 0) {
        TL_TRY(tl_step_add_state(ctx, step, "velocity", sgd->velocity, dtype));
        step->factors.sgd.range = range_of(sgd->velocity);
        step->begin = options.dampening != 0 ? begin_dampened_sgd : NULL;
    }
    return TL_OK;
}

static tl_status read_adam_options(tl_context *ctx, const tl_adam_options *given,
                                   tl_adam_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, flags));
    TL_TRY(tl_check_flags(ctx, options->flags, TL_ADAM_DECOUPLED | TL_ADAM_NO_DEFAULTS));
    if (!(options->flags & TL_ADAM_NO_DEFAULTS)) {
        options->beta1 = options->beta1 != 0 ? options->beta1 : 0.9;
        options->beta2 = options->beta2 != 0 ? options->beta2 : 0.999;
        options->eps = options->eps != 0 ? options->eps : 1e-8;
    }
    TL_REQUIRE(ctx, options->beta1 >= 0 && options->beta1 < 1, TL_ERR_ARGUMENT,
               "beta1 must be 0 or more, and below 1");
    TL_REQUIRE(ctx, options->beta2 >= 0 && options->beta2 < 1, TL_ERR_ARGUMENT,
               "beta2 must be 0 or more, and below 1");
    TL_TRY(tl_check_setting(ctx, "eps", options->eps));
    return tl_check_setting(ctx, "weight_decay", options->weight_decay);
}

/* Relaxed is enough for the step counter: it publishes nothing else. */
static int64_t steps_taken(const tl_tensor *counter) {
    return atomic_load_explicit((_Atomic int64_t *)counter->data, memory_order_relaxed);
}

static tl_status check_counter(tl_context *ctx, const tl_tensor *counter) {
    TL_TRY(tl_check_destination(ctx, "step", counter, TL_ONLY(TL_I64)));
    TL_REQUIRE(ctx, tl_count(counter) == 1, TL_ERR_SHAPE, "step has shape %s, expected one element",
               tl_shape_of(counter).text);
    const int64_t taken = steps_taken(counter);
    TL_REQUIRE(ctx, taken >= 0 && taken < INT64_MAX, TL_ERR_ARGUMENT,
               "step holds %" PRId64 ", which no step can follow", taken);
    return TL_OK;
}

/* Increments the counter by CAS, and returns its new value. It may have changed since it was
 * checked, so it is clamped. */
static int64_t take_step_number(const tl_tensor *counter) {
    int64_t seen = steps_taken(counter), number;
    do {
        number = tl_clamp_int(seen, 0, INT64_MAX - 1) + 1;
    } while (!atomic_compare_exchange_weak_explicit((_Atomic int64_t *)counter->data, &seen, number,
                                                    memory_order_relaxed, memory_order_relaxed));
    return number;
}

/* The threshold of this step's stochastic rounding. Multiples of the golden ratio are a
 * low-discrepancy sequence: evenly spread over any range of steps. Step 1 gets 0.5, and so rounds
 * to nearest. */
static double dither_of(int64_t number) {
    uint64_t fraction = (uint64_t)(number - 1) * 0x9E3779B97F4A7C15U + ((uint64_t)1 << 63);
    return (double)(fraction >> 40) * 0x1p-24;
}

/* Sets the factors that depend on the step's number. */
static void begin_adam(tl_context *ctx, tl_step *step) {
    (void)ctx;
    tl_adam_factors *factors = &step->factors.adam;
    const int64_t number = take_step_number(step->counter);
    const double beta1 = factors->beta1, beta2 = factors->beta2;
    const double first_correction = 1 - pow(beta1, (double)number);
    factors->rate /= first_correction;
    factors->first_scale = 1 / first_correction;
    factors->root_scale = 1 / sqrt(1 - pow(beta2, (double)number));
    const double oldest_ratio = sqrt(1 - beta2) * factors->root_scale / (1 - beta1) *
                                pow(sqrt(beta2) / beta1, (double)(number - 1));
    factors->oldest_ratio = oldest_ratio < FLT_MAX ? oldest_ratio : FLT_MAX;
    factors->dither = dither_of(number);
}

tl_status tl_prepare_adam(tl_context *ctx, const void *update, tl_step *step) {
    const tl_adam_update *adam = update;
    tl_adam_options options;
    TL_TRY(read_adam_options(ctx, adam->options, &options));
    TL_TRY(tl_check_setting(ctx, "learning_rate", adam->learning_rate));
    TL_TRY(tl_step_start(ctx, step, adam->parameter, adam->gradient));
    const tl_dtype dtype = adam->parameter->dtype;
    TL_TRY(tl_step_add_state(ctx, step, "first_moment", adam->first_moment, dtype));
    TL_TRY(tl_step_add_state(ctx, step, "second_moment", adam->second_moment, dtype));
    TL_TRY(check_counter(ctx, adam->step));
    step->job.kernel = tl_update_kernels_for(ctx->isa, dtype)->adam;
    step->job.element_cycles = 1.5;
    step->begin = begin_adam;
    step->counter = adam->step;
    const bool decoupled = (options.flags & TL_ADAM_DECOUPLED) != 0;
    step->factors.adam = (tl_adam_factors){
        .beta1 = options.beta1,
        .beta2 = options.beta2,
        .eps = options.eps,
        .weight_decay = decoupled ? 0 : options.weight_decay,
        .kept = decoupled ? 1 - adam->learning_rate * options.weight_decay : 1,
        .rate = adam->learning_rate,
        .first_range = range_of(adam->first_moment),
        .second_range = range_of(adam->second_moment),
    };
    return TL_OK;
}

tl_status tl_sgd_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                      tl_tensor *velocity, double learning_rate, const tl_sgd_options *options) {
    const tl_sgd_update update = {parameter, gradient, velocity, learning_rate, options, NULL};
    return TL_CALL(ctx, "sgd_step", tl_step_alone(ctx, tl_prepare_sgd, &update));
}

tl_status tl_adam_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                       tl_tensor *first_moment, tl_tensor *second_moment, tl_tensor *step,
                       double learning_rate, const tl_adam_options *options) {
    const tl_adam_update update = {parameter, gradient,      first_moment, second_moment,
                                   step,      learning_rate, options,      NULL};
    return TL_CALL(ctx, "adam_step", tl_step_alone(ctx, tl_prepare_adam, &update));
}
