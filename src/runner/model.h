/* The struct of a model. program/decode.c fills it in, and nothing changes it afterwards. */
#ifndef TL_RUNNER_MODEL_H
#define TL_RUNNER_MODEL_H

#include "core/string_map.h"
#include "runner/arena.h"
#include "runner/body.h"

/* What a run needs to know of an input, besides its port. */
typedef struct tl_input_rule {
    uint32_t fallback;                /* the slot of its default, or 0 */
    uint32_t dimensions[TL_MAX_RANK]; /* the number of each axis's name, from 1, or 0 */
} tl_input_rule;

struct tl_model {
    tl_arena arena;
    const tl_tensor *program; /* encoded, as in program/decode.h */
    uint64_t hash;            /* of the program, by which a profile knows the model */

    tl_body main;
    tl_input_rule *rules;
    tl_instruction **nodes; /* of all bodies, by number */
    tl_value *constants;    /* what a run's slots start with: slot 0, then each constant */
    uint32_t node_count, constant_count, slot_count, dimension_count;

    tl_string_map inputs, outputs; /* each name's port */
    tl_string_map metadata;
    tl_model_operator *operators;
    size_t operator_count;
};

#endif
