/* Finding a node's operator, and checking the node against its declaration. */
#ifndef TL_RUNNER_PROGRAM_BIND_H
#define TL_RUNNER_PROGRAM_BIND_H

#include "runner/step.h"

enum { TL_MAX_ATTRIBUTES = 256 };

/* The operator that serves `type` in this version of `domain`, or NULL. `*is_known` is whether one
 * serves it in any version. */
const tl_operator *tl_find_operator(const char *domain, const char *type, int32_t opset,
                                    bool *is_known);

/* Checks the counts of inputs and outputs, and which inputs are left out. */
tl_status tl_check_arity(tl_context *ctx, const tl_instruction *node);

/* Checks one attribute, and sets its `choice`. One that is well formed, but asks for something that
 * we lack, gives TL_ERR_UNSUPPORTED with a message that names just that. */
tl_status tl_bind_attribute(tl_context *ctx, const tl_operator *op, tl_attribute *attribute);

/* Checks that none is repeated, and that the required ones are there. */
tl_status tl_check_attribute_set(tl_context *ctx, const tl_operator *op,
                                 const tl_attribute *attributes, size_t count);

/* Both of those, for all attributes. */
tl_status tl_bind_attributes(tl_context *ctx, const tl_operator *op, tl_attribute *attributes,
                             size_t count);

#endif
