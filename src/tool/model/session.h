/* One invocation of tenlane-model: its options, and the model with its inputs and outputs. */
#ifndef TL_TOOL_MODEL_SESSION_H
#define TL_TOOL_MODEL_SESSION_H

#include "tenlane.h"

enum { MAX_DIMENSIONS = 64 };

typedef struct dimension {
    const char *name;
    int64_t size;
} dimension;

typedef struct session {
    const char *model_path, *inputs_path, *outputs_path;
    tl_model_options options;
    uint32_t threads;
    double seconds;
    dimension dimensions[MAX_DIMENSIONS];
    size_t dimension_count;

    tl_context *ctx;
    tl_model *model;
    uint64_t load_ns;
    tl_model_input *inputs; /* they own their handles */
    size_t input_count;
    tl_model_output *outputs;
    tl_bundle *input_file; /* which holds the names of the inputs */
} session;

/* Each function returns an exit status, and has printed the reason for a failure. */

/* The status of a call on the session's context. */
int report(const session *call, tl_status status);

/* Sets the inputs from their file, if there is one. */
int read_inputs(session *call);

/* Sets the inputs to random floats, and to ones of other dtypes. */
int make_inputs(session *call);

/* Replaces the outputs by those of a new run. */
int run_model(session *call);

int save_outputs(const session *call);

/* Destroys the inputs and outputs. */
void drop_values(session *call);

#endif
