/* The run loop. */
#include "runner/body.h"

#include "runner/inner_context.h"
#include "runner/node_profile.h"

static inline tl_status run_operator(tl_context *ctx, tl_step *step) {
    const tl_instruction *node = step->node;
    const tl_operator *op = node->op;
    for (size_t i = 0; i < node->input_count && !(op->flags & TL_ANY_VALUES); i++) {
        const tl_value *value = &step->slots[node->inputs[i].slot];
        TL_REQUIRE(ctx, value->tensor != NULL || node->inputs[i].slot == 0, TL_ERR_ARGUMENT,
                   "input %zu is %s, expected a tensor", i,
                   value->sequence != NULL ? "a sequence" : "absent");
    }
    return op->flags & TL_ONE_CALL ? TL_CALL(ctx, op->name, op->run(ctx, step))
                                   : op->run(ctx, step);
}

static inline tl_status end_step(tl_context *ctx, tl_step *step, tl_status status) {
    if (step->temps->count != 0) {
        tl_release_temps(step);
    }
    TL_REQUIRE(ctx, !step->lacks_memory, TL_ERR_MEMORY,
               "the allocator or the memory limit refused an intermediate");
    return status;
}

tl_status tl_perform(tl_context *ctx, tl_node_stage stage, const tl_instruction *node,
                     tl_value *slots) {
    tl_temps temps = {0};
    tl_step step = {.node = node, .slots = slots, .ctx = ctx, .temps = &temps};
    const tl_operator *op = node->op;
    tl_status status = TL_OK;
    if (stage == TL_RUN_NODE) {
        status = run_operator(ctx, &step);
    } else if (stage == TL_CHECK_NODE && op->check != NULL) {
        status = op->check(ctx, &step);
    } else if (stage == TL_OPEN_NODE && op->open != NULL) {
        status = op->open(ctx, &step, node->state);
    }
    return end_step(ctx, &step, status);
}

static tl_status run_nodes(tl_context *ctx, tl_step *step, const tl_body *body) {
    tl_node_timer timer = {0};
    for (size_t i = 0; i < body->node_count; i++) {
        const tl_instruction *node = &body->nodes[i];
        step->node = node;
        if (step->clock != NULL) {
            timer = tl_start_timer(step->clock);
        }
        const tl_status status = end_step(ctx, step, run_operator(ctx, step));
        if (status != TL_OK) {
            return step->is_blamed ? status
                                   : tl_blame_node(ctx, status, node->name, node->op->name);
        }
        for (size_t j = 0; j < node->released_count; j++) {
            tl_value_clear(&step->slots[node->released[j]]);
        }
        if (step->clock != NULL) {
            tl_stop_timer(step->clock, &timer, node->number);
        }
    }
    return TL_OK;
}

tl_status tl_run_body(tl_context *ctx, tl_step *outer, const tl_body *body) {
    tl_temps temps;
    temps.previous = NULL;
    temps.count = 0;
    tl_step step = {.slots = outer->slots, .ctx = ctx, .clock = outer->clock, .temps = &temps};
    const tl_status status = run_nodes(ctx, &step, body);
    if (status != TL_OK) {
        outer->is_blamed = true;
        return status;
    }
    for (size_t i = 0; i < body->output_count; i++) {
        tl_value *value = &step.slots[body->outputs[i].slot];
        if (body->outputs[i].is_last) {
            tl_value_move(value, tl_body_result(outer, body, i));
        } else {
            TL_TRY(tl_value_share(ctx, value, tl_body_result(outer, body, i)));
        }
    }
    for (size_t i = 0; i < body->input_count; i++) {
        tl_value_clear(tl_body_input(outer, body, i));
    }
    return TL_OK;
}
