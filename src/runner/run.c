/* Running a model. All the state of a run is its array of slots. */
#include "runner/inner_context.h"
#include "runner/node_profile.h"
#include "runner/ports.h"

typedef struct run_state {
    const tl_model *model;
    tl_value slots[];
} run_state;

static void end_run(tl_context *ctx, tl_status status, void *block, void *generator) {
    run_state *state = block;
    const tl_model *model = state->model;
    /* A run that succeeds has already cleared all but the results, whose slots come last. */
    for (size_t i = status == TL_OK ? model->main.first_result : 0; i < model->slot_count; i++) {
        tl_value_clear(&state->slots[i]);
    }
    tl_release(state);
    if (status != TL_OK) {
        ctx->generator = *(const tl_generator *)generator;
    }
}

static tl_status run_main(tl_context *ctx, void *user) {
    run_state *state = user;
    const tl_model *model = state->model;
    tl_step outer = {.slots = state->slots};
    if (ctx->profile == NULL) {
        return tl_run_body(ctx, &outer, &model->main);
    }
    tl_node_clock clock;
    TL_TRY(tl_open_clock(ctx, model->hash, model->nodes, model->node_count, &clock));
    outer.clock = &clock;
    const tl_status status = tl_run_body(ctx, &outer, &model->main);
    tl_close_clock(&clock);
    return status;
}

static tl_status run(tl_context *ctx, const tl_model *model, const tl_model_input *inputs,
                     size_t input_count, tl_model_output *outputs, size_t output_count,
                     tl_generator *generator) {
    TL_REQUIRE_POINTER(ctx, model);
    run_state *state = tl_allocate(ctx, sizeof *state + model->slot_count * sizeof(tl_value));
    TL_TRY(tl_allocated(state));
    state->model = model;
    const size_t preset = model->constant_count + (size_t)1;
    memcpy(state->slots, model->constants, preset * sizeof(tl_value));
    memset(state->slots + preset, 0, (model->slot_count - preset) * sizeof(tl_value));
    *generator = ctx->generator;
    TL_TRY(tl_defer(ctx, end_run, state, generator));

    const uint32_t *indices = NULL;
    TL_TRY(tl_bind_inputs(ctx, model, inputs, input_count, state->slots));
    TL_TRY(tl_find_outputs(ctx, model, outputs, output_count, &indices));
    TL_TRY(tl_with_inner_context(ctx, run_main, state));
    return tl_deliver_outputs(ctx, model, state->slots, indices, outputs, output_count);
}

tl_status tl_model_run(tl_context *ctx, const tl_model *model, const tl_model_input *inputs,
                       size_t input_count, tl_model_output *outputs, size_t output_count) {
    tl_generator before; /* a failed call must not advance the generator */
    return TL_CALL(ctx, "model_run",
                   run(ctx, model, inputs, input_count, outputs, output_count, &before));
}
