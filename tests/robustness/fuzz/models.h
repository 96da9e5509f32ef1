/* What the targets for models share. */
#ifndef TESTS_FUZZ_MODELS_H
#define TESTS_FUZZ_MODELS_H

#include "robustness/fuzz/fuzz.h"

/* A context with so little memory that no node can take long. A loop may never end, so it is
 * cancelled after a fraction of a second. */
tl_context *open_model_context(tl_isa isa, uint32_t threads, uint8_t junk);
void close_model_context(tl_context *ctx);

/* Loads a text of support/onnx_text.h, or gives NULL. */
tl_model *load_text(tl_context *ctx, const char *text, uint64_t flags);

/* What a run gave: digests of its outputs' dtypes and shapes, and of their elements too. */
typedef struct outcome {
    tl_status status;
    uint64_t shapes, values;
} outcome;

/* Reads all that the model says of itself, and runs it on inputs that follow from its ports. */
outcome try_model(tl_context *ctx, const tl_model *model);

/* Whether a failure may have come from the limits on memory and time. */
bool ran_out(tl_status status);

#endif
