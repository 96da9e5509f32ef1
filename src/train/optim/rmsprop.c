/* The RMSprop step, on one parameter or a set. */
#include "core/options.h"
#include "tenlane/update.h"
#include "train/optim/step_all.h"

static tl_status read_options(tl_context *ctx, const tl_rmsprop_options *given,
                              tl_rmsprop_options *options) {
    TL_TRY(TL_READ_OPTIONS(ctx, given, options, flags));
    TL_TRY(tl_check_flags(ctx, options->flags, TL_RMSPROP_CENTERED | TL_RMSPROP_NO_DEFAULTS));
    if (!(options->flags & TL_RMSPROP_NO_DEFAULTS)) {
        options->alpha = options->alpha != 0 ? options->alpha : 0.99;
        options->eps = options->eps != 0 ? options->eps : 1e-8;
    }
    TL_REQUIRE(ctx, options->alpha >= 0 && options->alpha <= 1, TL_ERR_ARGUMENT,
               "alpha must be from 0 to 1");
    TL_TRY(tl_check_setting(ctx, "eps", options->eps));
    TL_TRY(tl_check_setting(ctx, "momentum", options->momentum));
    return tl_check_setting(ctx, "weight_decay", options->weight_decay);
}

static tl_status prepare(tl_context *ctx, const void *update, tl_step *step) {
    const tl_rmsprop_update *rmsprop = update;
    tl_rmsprop_options options;
    TL_TRY(read_options(ctx, rmsprop->options, &options));
    TL_TRY(tl_check_setting(ctx, "learning_rate", rmsprop->learning_rate));
    TL_TRY(tl_step_start(ctx, step, rmsprop->parameter, rmsprop->gradient));
    const tl_dtype work = tl_compute_dtype(rmsprop->parameter->dtype);
    const bool centered = (options.flags & TL_RMSPROP_CENTERED) != 0;
    TL_TRY(tl_step_add_state(ctx, step, "square_mean", rmsprop->square_mean, work));
    if (centered) {
        TL_TRY(tl_step_add_state(ctx, step, "mean", rmsprop->mean, work));
    }
    if (options.momentum != 0) {
        TL_TRY(tl_step_add_state(ctx, step, "velocity", rmsprop->velocity, work));
    }
    step->job.kernel = tl_rmsprop_kernels_for(ctx->isa, work)->step;
    step->job.element_cycles = 1.5;
    step->factors.rmsprop = (tl_rmsprop_factors){.rate = rmsprop->learning_rate,
                                                 .alpha = options.alpha,
                                                 .eps = options.eps,
                                                 .weight_decay = options.weight_decay,
                                                 .momentum = options.momentum,
                                                 .centered = centered};
    return TL_OK;
}

tl_status tl_rmsprop_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                          tl_tensor *square_mean, tl_tensor *mean, tl_tensor *velocity,
                          double learning_rate, const tl_rmsprop_options *options) {
    const tl_rmsprop_update update = {parameter, gradient,      square_mean, mean,
                                      velocity,  learning_rate, options};
    return TL_CALL(ctx, "rmsprop_step", tl_step_alone(ctx, prepare, &update));
}

tl_status tl_rmsprop_step_all(tl_context *ctx, const tl_rmsprop_update *updates, size_t count) {
    return TL_CALL(ctx, "rmsprop_step_all",
                   tl_step_all(ctx, prepare, updates, sizeof *updates, count));
}
