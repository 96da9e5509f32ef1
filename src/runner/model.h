/* The struct of a model. program/decode.c fills it in, and nothing changes it afterwards. */
#ifndef TL_RUNNER_MODEL_H
#define TL_RUNNER_MODEL_H

#include "core/string_map.h"
#include "runner/arena.h"
#include "runner/body.h"

struct tl_model {
    tl_arena arena;
    const tl_tensor *program; /* encoded, as in program/decode.h */
    uint64_t hash;            /* of the program, by which a profile knows the model */

    tl_body main;
    uint32_t *defaults;     /* the slot of each input's default, or 0 */
    tl_instruction **nodes; /* of all bodies, by number */
    tl_value *constants;    /* what a run's slots start with: slot 0, then each constant */
    uint32_t node_count, constant_count, slot_count;
    bool froze_weights; /* that the file lists as inputs */

    tl_string_map inputs, outputs; /* each name's port */
    tl_string_map metadata;
    tl_model_operator *operators;
    size_t operator_count;
};

#endif
