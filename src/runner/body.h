/* Running a body: the nodes of a model's graph, or of a subgraph, in order. */
#ifndef TL_RUNNER_BODY_H
#define TL_RUNNER_BODY_H

#include "runner/step.h"

/* All of a model's bodies share one array of slots, so a subgraph reads outer values in place. */
typedef struct tl_body {
    tl_instruction *nodes;
    const tl_link *outputs;
    const tl_model_port *input_ports, *output_ports;
    uint32_t node_count, input_count, output_count;
    uint32_t first_input, first_result; /* slots */
} tl_body;

static inline tl_value *tl_body_input(const tl_step *step, const tl_body *body, size_t index) {
    return &step->slots[body->first_input + index];
}

static inline tl_value *tl_body_result(const tl_step *step, const tl_body *body, size_t index) {
    return &step->slots[body->first_result + index];
}

static inline void tl_value_move(tl_value *from, tl_value *to) {
    *to = *from;
    *from = (tl_value){0};
}

/* Consumes the inputs, and sets the results, which the caller must move or clear before the next
 * time. After a failure, whose message names the node, the run clears every slot. */
tl_status tl_run_body(tl_context *ctx, tl_step *outer, const tl_body *body);

/* What to do with a node that is alone in `slots`, as at load. None names the node on failure. */
typedef enum { TL_CHECK_NODE, TL_OPEN_NODE, TL_RUN_NODE } tl_node_stage;
tl_status tl_perform(tl_context *ctx, tl_node_stage stage, const tl_instruction *node,
                     tl_value *slots);

#endif
