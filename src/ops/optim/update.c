/* In-place optimiser steps: SGD and Adam. */
#include "tenlane/update.h"

#include "core/options.h"
#include "kernels/nn/update.h"
#include "tensor/copy.h"
#include "tensor/map.h"
#include "tensor/result.h"

#include <float.h>
#include <math.h>

static tl_status check_setting(tl_context *ctx, const char *name, double value) {
    TL_REQUIRE(ctx, isfinite(value) && value >= 0, TL_ERR_ARGUMENT,
               "%s must be finite, and 0 or more", name);
    return TL_OK;
}

/* The range of the state's dtype. Arithmetic on subnormal f32 is slow and may be flushed to zero,
 * so only f16's subnormals, which are normal in f32, count as in range. */
static tl_state_range range_of(const tl_tensor *state) {
    static const tl_state_range ranges[] = {[TL_F32] = {FLT_MIN, FLT_MAX, 0},
                                            [TL_F64] = {DBL_MIN, DBL_MAX, 0},
                                            [TL_F16] = {0x1p-24, 65504, 0x1p-10},
                                            [TL_BF16] = {FLT_MIN, 0x1.FEp127, 0x1p-7}};
    return ranges[state->dtype];
}

/* Adds an operand that the step reads and writes. If it may overlap an earlier operand, as two
 * columns of one matrix appear to, the step works on a copy that is written back at the end. */
static tl_status add_state(tl_context *ctx, tl_map_job *job, const char *name, tl_tensor *state,
                           const tl_tensor *parameter) {
    TL_REQUIRE(ctx, state != NULL, TL_ERR_ARGUMENT, "%s is NULL", name);
    tl_dtype work = job->operands[0].dtype;
    tl_result_spec spec = {.dtype = state->dtype == work ? work : parameter->dtype,
                           .shape = parameter->shape,
                           .rank = parameter->rank,
                           .name = name};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, &state, &spec, &y));
    if (y != state) {
        for (size_t i = 0; i < job->operand_count; i++) {
            TL_REQUIRE(ctx, job->operands[i].tensor->data != state->data, TL_ERR_ARGUMENT,
                       "%s is the same memory as another tensor of the step", name);
        }
        tl_copy_elements(ctx, state, y);
    }
    job->operands[job->operand_count++] = (tl_map_operand){y, work, TL_READ_WRITE};
    return tl_check_input(ctx, name, state, TL_FLOATS);
}

static tl_status start_job(tl_context *ctx, tl_map_job *job, tl_tensor *parameter,
                           const tl_tensor *gradient) {
    TL_TRY(tl_check_destination(ctx, "parameter", parameter, TL_FLOATS));
    TL_TRY(tl_check_input(ctx, "parameter", parameter, TL_FLOATS));
    TL_TRY(tl_check_matching(ctx, "gradient", gradient, parameter));
    TL_TRY(tl_check_shape(ctx, "gradient", gradient, parameter->shape, parameter->rank));
    if (tl_may_overlap(gradient, parameter)) {
        TL_TRY(tl_snapshot(ctx, &gradient, gradient->dtype, TL_LAYOUT_ANY));
    }
    tl_dtype work = tl_compute_dtype(parameter->dtype);
    job->operand_count = 2;
    job->operands[0] = (tl_map_operand){parameter, work, TL_READ_WRITE};
    job->operands[1] = (tl_map_operand){gradient, work, TL_READ};
    return TL_OK;
}

/* Whether `velocity` is all +0, which means that this is the first step. */
static bool is_first_step(tl_context *ctx, const tl_tensor *velocity) {
    atomic_bool written = false;
    tl_dtype work = tl_compute_dtype(velocity->dtype);
    tl_map(ctx, &(tl_map_job){.kernel = tl_update_kernels_for(ctx->isa, work)->find_bits,
                              .parameters = &(atomic_bool *){&written},
                              .element_cycles = 0.1,
                              .operand_count = 1,
                              .operands = {{velocity, work, TL_READ}}});
    return !written;
}

static tl_status sgd(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                     tl_tensor *velocity, double learning_rate, const tl_sgd_options *given) {
    tl_sgd_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, dampening));
    TL_TRY(tl_check_flags(ctx, options.flags, TL_SGD_NESTEROV));
    TL_TRY(check_setting(ctx, "learning_rate", learning_rate));
    TL_TRY(check_setting(ctx, "momentum", options.momentum));
    TL_TRY(check_setting(ctx, "weight_decay", options.weight_decay));
    TL_REQUIRE(ctx, options.dampening >= 0 && options.dampening <= 1, TL_ERR_ARGUMENT,
               "dampening must be from 0 to 1");
    TL_REQUIRE(ctx, options.dampening == 0 || options.momentum > 0, TL_ERR_ARGUMENT,
               "dampening needs a momentum");
    tl_sgd_factors factors = {learning_rate,
                              options.momentum,
                              options.dampening,
                              options.weight_decay,
                              .nesterov = (options.flags & TL_SGD_NESTEROV) != 0,
                              .marks_zeros = options.dampening != 0};
    TL_REQUIRE(ctx, !factors.nesterov || (factors.momentum > 0 && factors.dampening == 0),
               TL_ERR_ARGUMENT, "TL_SGD_NESTEROV needs a momentum and no dampening");

    tl_map_job job = {.parameters = &factors, .element_cycles = 0.6};
    TL_TRY(start_job(ctx, &job, parameter, gradient));
    if (factors.momentum != 0) {
        TL_TRY(add_state(ctx, &job, "velocity", velocity, parameter));
        factors.range = range_of(velocity);
        if (factors.dampening != 0 && is_first_step(ctx, velocity)) {
            factors.dampening = 0;
        }
    }
    job.kernel = tl_update_kernels_for(ctx->isa, parameter->dtype)->sgd;
    tl_map(ctx, &job);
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
    TL_TRY(check_setting(ctx, "eps", options->eps));
    return check_setting(ctx, "weight_decay", options->weight_decay);
}

/* Increments the step counter by CAS, and returns its new value. Relaxed is enough: it publishes
 * nothing else. */
static tl_status take_step_number(tl_context *ctx, const tl_tensor *step, int64_t *number) {
    _Atomic int64_t *count = (_Atomic int64_t *)step->data;
    int64_t seen = atomic_load_explicit(count, memory_order_relaxed);
    do {
        TL_REQUIRE(ctx, seen >= 0 && seen < INT64_MAX, TL_ERR_ARGUMENT,
                   "step holds %" PRId64 ", which no step can follow", seen);
    } while (!atomic_compare_exchange_weak_explicit(count, &seen, seen + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    *number = seen + 1;
    return TL_OK;
}

/* The threshold of this step's stochastic rounding. Multiples of the golden ratio are a
 * low-discrepancy sequence: evenly spread over any range of steps. Step 1 gets 0.5, and so rounds
 * to nearest. */
static double dither_of(int64_t number) {
    uint64_t fraction = (uint64_t)(number - 1) * 0x9E3779B97F4A7C15U + ((uint64_t)1 << 63);
    return (double)(fraction >> 40) * 0x1p-24;
}

static tl_status adam(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                      tl_tensor *first_moment, tl_tensor *second_moment, tl_tensor *step,
                      double learning_rate, const tl_adam_options *given) {
    tl_adam_options options;
    TL_TRY(read_adam_options(ctx, given, &options));
    TL_TRY(check_setting(ctx, "learning_rate", learning_rate));
    tl_map_job job = {.element_cycles = 1.5};
    TL_TRY(start_job(ctx, &job, parameter, gradient));
    TL_TRY(add_state(ctx, &job, "first_moment", first_moment, parameter));
    TL_TRY(add_state(ctx, &job, "second_moment", second_moment, parameter));
    TL_TRY(tl_check_destination(ctx, "step", step, TL_ONLY(TL_I64)));
    TL_REQUIRE(ctx, tl_count(step) == 1, TL_ERR_SHAPE, "step has shape %s, expected one element",
               tl_shape_of(step).text);

    int64_t number;
    TL_TRY(take_step_number(ctx, step, &number));
    bool decoupled = (options.flags & TL_ADAM_DECOUPLED) != 0;
    job.kernel = tl_update_kernels_for(ctx->isa, parameter->dtype)->adam;
    double first_correction = 1 - pow(options.beta1, (double)number);
    double root_scale = 1 / sqrt(1 - pow(options.beta2, (double)number));
    double oldest_ratio = sqrt(1 - options.beta2) * root_scale / (1 - options.beta1) *
                          pow(sqrt(options.beta2) / options.beta1, (double)(number - 1));
    job.parameters = &(tl_adam_factors){
        .beta1 = options.beta1,
        .beta2 = options.beta2,
        .eps = options.eps,
        .weight_decay = decoupled ? 0 : options.weight_decay,
        .kept = decoupled ? 1 - learning_rate * options.weight_decay : 1,
        .rate = learning_rate / first_correction,
        .first_scale = 1 / first_correction,
        .root_scale = root_scale,
        .oldest_ratio = oldest_ratio < FLT_MAX ? oldest_ratio : FLT_MAX,
        .dither = dither_of(number),
        .first_range = range_of(first_moment),
        .second_range = range_of(second_moment),
    };
    tl_map(ctx, &job);
    return TL_OK;
}

tl_status tl_sgd_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                      tl_tensor *velocity, double learning_rate, const tl_sgd_options *options) {
    return TL_CALL(ctx, "sgd_step",
                   sgd(ctx, parameter, gradient, velocity, learning_rate, options));
}

tl_status tl_adam_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                       tl_tensor *first_moment, tl_tensor *second_moment, tl_tensor *step,
                       double learning_rate, const tl_adam_options *options) {
    return TL_CALL(
        ctx, "adam_step",
        adam(ctx, parameter, gradient, first_moment, second_moment, step, learning_rate, options));
}
