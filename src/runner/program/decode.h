/* Making a model of its encoded program and its constants. graph/lower.c writes the program, and
 * every model is made this way, whether it was just loaded or is opened from a segment.
 *
 * A number is a little-endian u32, and `i64` and `f32` are raw. A text is a number of bytes and
 * those bytes. `[x]` is a number of items and those items.
 *
 *     program    TL_LAYER_MAGIC, TL_PROGRAM_KIND, release, instruction set, values, nodes,
 *                [key, value], [operator, loaded, optimized], body,
 *                whether weights that were inputs are frozen, the default of each input
 *     body       [port] of inputs, [node], [port, value] of outputs
 *     port       name, dtype, flags, [i64 size, name]
 *     node       name, domain, type, opset, [value], outputs, [attribute], a zero byte per output
 *     attribute  name, type, and an i64, f32, text, list, constant's value or body
 *
 * Values are not declared but counted. Value 0 is an input that is left out, the constants follow,
 * and then the inputs of each body and the outputs of each node, after its subgraphs. A value's
 * number is its slot. */
#ifndef TL_RUNNER_PROGRAM_DECODE_H
#define TL_RUNNER_PROGRAM_DECODE_H

#include "runner/model.h"

#define TL_PROGRAM_KIND "model"

/* Works outside any call. `tensors` is the program, a u8 vector, and then the constants. All are
 * row-major and never change, and the model takes handles of its own. Nothing in them is trusted.
 */
tl_status tl_decode_model(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                          tl_model **out);

#endif
