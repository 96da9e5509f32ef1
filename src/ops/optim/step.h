/* An optimiser step on one parameter. It is first prepared, which can fail and writes nothing, and
 * then run, which cannot fail. So a call can check a whole set of steps before it runs any. */
#ifndef TL_OPS_OPTIM_STEP_H
#define TL_OPS_OPTIM_STEP_H

#include "kernels/nn/update.h"
#include "kernels/train/rmsprop.h"
#include "tensor/check.h"
#include "tensor/map.h"

/* It points into itself, so it stays where it was prepared. */
typedef struct tl_step {
    tl_map_job job; /* on the parameter, the gradient and then the state */
    /* The caller's tensors. Where the job's operand is another one, that is a buffer for it. */
    const tl_tensor *given[TL_MAX_OPERANDS];
    /* If not NULL, it completes the factors from the state, just before the job runs. */
    void (*begin)(tl_context *ctx, struct tl_step *step);
    const tl_tensor *counter; /* Adam's */
    /* For a sparse gradient: what runs in place of tl_map, and the index of each of its rows. */
    void (*run)(tl_context *ctx, struct tl_step *step);
    const int64_t *rows;
    union {
        tl_sgd_factors sgd;
        tl_adam_factors adam;
        tl_rmsprop_factors rmsprop;
    } factors;
} tl_step;

/* Checks a learning rate or the like. */
tl_status tl_check_setting(tl_context *ctx, const char *name, double value);

/* Initialises all but the job's kernel and cost, and the factors. */
tl_status tl_step_start(tl_context *ctx, tl_step *step, tl_tensor *parameter,
                        const tl_tensor *gradient);

/* Adds an operand that the step reads and writes. It has the parameter's compute dtype, or else
 * `narrow_dtype`, which may be that too. */
tl_status tl_step_add_state(tl_context *ctx, tl_step *step, const char *name, tl_tensor *state,
                            tl_dtype narrow_dtype);

static inline void tl_step_begin(tl_context *ctx, tl_step *step) {
    if (step->begin != NULL) {
        step->begin(ctx, step);
    }
}

/* Begins the step, and runs its job. */
void tl_step_run(tl_context *ctx, tl_step *step);

/* Prepares a step from an optimiser's own struct of arguments, such as a tl_sgd_update. */
typedef tl_status tl_prepare_fn(tl_context *ctx, const void *update, tl_step *step);

static inline tl_status tl_step_alone(tl_context *ctx, tl_prepare_fn *prepare, const void *update) {
    tl_step step;
    TL_TRY(prepare(ctx, update, &step));
    tl_step_run(ctx, &step);
    return TL_OK;
}

#endif
