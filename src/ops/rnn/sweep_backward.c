/* The time steps of a recurrent layer, from the last to the first. Only the hidden state's gradient
 * needs a GEMM at each step. */
#include "ops/rnn/sweep_backward.h"

#include "kernels/nn/cell_backward.h"
#include "ops/rnn/forward.h"

#include <string.h>

enum { UNIT_CYCLES = 4 };

typedef struct step_job {
    const tl_rnn_unwinding *pass;
    tl_cell_backward_kernel *kernel;
    size_t time;
} step_job;

static char *row_of(const tl_tensor *x, size_t row) {
    return x->data + (int64_t)row * x->strides[0] * (int64_t)tl_element_size(x->dtype);
}

/* A step past a sequence's length changes no state, and its projections have no gradient. */
static void unwind_gates(const void *argument, size_t begin, size_t end, uint32_t thread) {
    (void)thread;
    const step_job *job = argument;
    const tl_rnn_unwinding *pass = job->pass;
    const size_t size = tl_element_size(pass->states[TL_HIDDEN].dtype);
    const size_t row_bytes = (size_t)pass->projections[0].shape[1] * size;
    tl_tensor output = {0};
    if (pass->output != NULL) {
        output = tl_selected(pass->output, 0, (int64_t)job->time);
    }
    for (size_t row = begin; row < end; row++) {
        const size_t position = job->time * pass->batch + row;
        const tl_cell_gradients step = {
            .units = pass->hidden,
            .kept = pass->kept + position * TL_KEPT_PER_UNIT * pass->hidden * size,
            .output = pass->output != NULL ? row_of(&output, row) : NULL,
            .hidden = row_of(&pass->states[TL_HIDDEN], row),
            .cell = row_of(&pass->states[TL_CELL], row),
            .from_input = row_of(&pass->projections[0], position),
            .from_hidden = row_of(&pass->projections[1], position)};
        if (pass->lengths != NULL && (int64_t)job->time >= pass->lengths[row]) {
            memset(step.from_input, 0, row_bytes);
            memset(step.from_hidden, 0, row_bytes);
        } else {
            job->kernel(&step);
        }
    }
}

void tl_rnn_sweep_backward(tl_context *ctx, const tl_rnn_unwinding *pass) {
    const tl_tensor *hidden = &pass->states[TL_HIDDEN];
    const tl_cell_backward_kernels *kernels = tl_cell_backward_kernels_for(ctx->isa, hidden->dtype);
    step_job job = {pass, .kernel = pass->cell == TL_CELL_LSTM ? kernels->lstm : kernels->gru};
    for (size_t done = 0; done < pass->steps && pass->batch != 0; done++) {
        job.time = pass->backwards ? done : pass->steps - 1 - done;
        tl_parallel(ctx, pass->batch, UNIT_CYCLES * (double)pass->hidden, unwind_gates, &job);
        if (done + 1 == pass->steps && !pass->wants_initial_hidden) {
            break;
        }
        const tl_tensor gates = tl_sliced(
            &pass->projections[1], 0, (int64_t)(job.time * pass->batch), (int64_t)pass->batch, 1);
        tl_multiply_by_weight(ctx, pass->weight_hh, &gates, hidden, true);
    }
}
