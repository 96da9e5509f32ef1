/* The two ends of a run: the user's inputs and outputs. These work inside the run's call. */
#ifndef TL_RUNNER_PORTS_H
#define TL_RUNNER_PORTS_H

#include "runner/model.h"

/* Checks the inputs against the model's ports, and lends them to their slots. */
tl_status tl_bind_inputs(tl_context *ctx, const tl_model *model, const tl_model_input *inputs,
                         size_t count, tl_value *slots);

/* Checks what can be known of the outputs before the run, and gives the index of each. */
tl_status tl_find_outputs(tl_context *ctx, const tl_model *model, const tl_model_output *outputs,
                          size_t count, const uint32_t **indices);

/* Moves or copies the main body's results to the outputs: all of them, or on failure none. */
tl_status tl_deliver_outputs(tl_context *ctx, const tl_model *model, tl_value *slots,
                             const uint32_t *indices, tl_model_output *outputs, size_t count);

#endif
