/* What a backward rule (rule_type.h) can ask of its node, the tape's record of one call.
 *
 * A rule runs outside any call, so it computes with ordinary public functions, or with a fused
 * kernel under a TL_CALL of its own. It can return at any point, and the tape frees what it made.
 * After a failure it may run again, so a write in place (tl_accumulator, tl_reuse_gradient) must be
 * the last of its steps that can fail.
 *
 *     static tl_status exp_backward(tl_context *ctx, tl_node *node) {
 *         return tl_binary(ctx, TL_BINARY_MULTIPLY, tl_gradient(node, 0), tl_output(node, 0),
 *                          tl_input_gradient(node, 0));
 *     }
 *     const tl_rule tl_exp_rule = {.backward = exp_backward, .saves = TL_OUTPUT(0)};
 */
#ifndef TL_TAPE_RULE_H
#define TL_TAPE_RULE_H

#include "tape/rule_type.h"
#include "tensor/result.h"

size_t tl_input_count(const tl_node *node);
size_t tl_output_count(const tl_node *node);
size_t tl_kept_count(const tl_node *node);

/* An input or a result of the call, or NULL where that was NULL. It has the original's dtype, shape
 * and axis order, and is not tracked. Unless the rule saves it, it has no storage and no data. */
const tl_tensor *tl_input(const tl_node *node, size_t index);
const tl_tensor *tl_output(const tl_node *node, size_t index);

/* Whether the node holds every input that it saves, so that none has to be recomputed. */
bool tl_holds_inputs(const tl_node *node);

/* What the operation gave to tl_keep, in that order. */
const tl_tensor *tl_kept(const tl_node *node, size_t index);

/* The operation's TL_ATTRIBUTES. */
const void *tl_attributes(const tl_node *node);

/* Whether an input is tracked, and so wants a gradient. */
bool tl_wants(const tl_node *node, size_t input);

/* The gradient of a result, with its shape and dtype and any strides, zero included. It is NULL if
 * the loss depends only on the call's other results. */
const tl_tensor *tl_gradient(const tl_node *node, size_t output);

/* The `result` or `out` parameter for an input's gradient. The tape casts the gradient to the
 * input's dtype, and sums it down if the input broadcasts to its shape. NULL adds nothing. */
tl_tensor **tl_input_gradient(tl_node *node, size_t input);

/* Sets an input's gradient to a new handle on `view`, such as a view of a result's gradient. */
tl_status tl_pass_gradient(tl_context *ctx, tl_node *node, size_t input, const tl_tensor *view);

/* If nothing else uses the storage of a result's gradient, makes it the destination in
 * tl_input_gradient(node, input), which must have its shape and dtype. */
tl_status tl_reuse_gradient(tl_context *ctx, tl_node *node, size_t output, size_t input);

/* The sum of an input's gradients so far, or zeros, for the rule to add to in place. That is in
 * place of tl_input_gradient, for an operation that reads only a part of its input. */
tl_status tl_accumulator(tl_context *ctx, tl_node *node, size_t input, tl_tensor **sum);

/* An empty `result` or `out` parameter, whose tensor is destroyed when the rule returns. A rule has
 * TL_MAX_INTERMEDIATES of them, so a loop must reuse its own. */
tl_tensor **tl_intermediate(tl_node *node);

#endif
