/* Writing an ONNX file from a short text. It needs no Criterion, and aborts on a mistake.
 *
 *     Relu(Add(x, f32[2]{1, 2}))
 *     opset 11; values, at = TopK<axis=0>(x, [2])
 *     input x f32[n, 3]; y = Gemm<alpha=0.5>(x, f32[3, 4]~1); z = Tanh(y); output y, z
 *     If<then_branch={Neg(x)}, else_branch={output x}>(c)
 *
 * A semicolon may follow a statement. The statements are:
 *
 *     a, , c = Op<attributes>(operands)  a node; an empty name is an omitted output or operand
 *     Op(...)                            a node with one output; `com.microsoft.Gelu` has a domain
 *     w = TENSOR                         an initialiser
 *     input a TYPE, b TYPE               the default is each undefined name, in order of first use
 *     output a TYPE, b                   the default is the outputs of the last node
 *     opset 13, opset DOMAIN 2           the defaults are 23 and 1
 *     ir 3, metadata "key" "value"
 *     encoding raw|packed|unpacked       how the tensors and lists that follow are stored
 *     function local.F<p, q=1>(a, b) { c = Elu<alpha=@p>(a) }
 *
 * An operand is a name, a node with one output, or a TENSOR, which becomes an initialiser. In a
 * function it becomes a Constant node. An attribute is 1, 1.0, "text", a list of one of these in
 * brackets, a TENSOR with a dtype, a subgraph in braces, or @name in a function.
 *
 *     TYPE    f32[n, 3, ?], f32[], f32 (any rank), seq(TYPE) or optional(TYPE); it may be left out
 *     TENSOR  f32[2, 2]{1, 2, inf, nan}  one value fills the tensor
 *             u8[8, 3]~7                 random, by seed 7: in [-1, 1), or any value of a byte
 *             f32[2, 3]{5, 7} at [1, 4]  sparse; indices are linear, or coordinates in a flat list
 *             f32[4]@"w.bin" 16 16       external; the offset and the length may be left out
 *             3, 0.5, [1, 2], [1.0, 2]   i64 or f32, of rank 0 or 1
 *             $0                         a copy of the first of `tensors`
 *
 * The dtypes are Tenlane's, and u16, u32, u64, str, c64, f8, u4 and i4. The `tensors` that no `$`
 * names are the inputs, in order. An undeclared input has its tensor's dtype and rank, or is f32.
 */
#ifndef TESTS_SUPPORT_ONNX_TEXT_H
#define TESTS_SUPPORT_ONNX_TEXT_H

#include "support/protobuf.h"
#include "tenlane/tensor.h"

/* `tensors` is NULL or ends with NULL. The caller frees the result's data. */
message onnx_from_text(const char *text, const tl_tensor *const *tensors);

/* A dense TENSOR, whose elements the caller frees. */
typedef struct onnx_literal {
    const char *dtype;
    size_t rank;
    int64_t shape[TL_MAX_RANK];
    message elements;
} onnx_literal;

onnx_literal onnx_literal_from_text(const char *text);

/* Whether the text has `$index`. */
bool onnx_embeds(const char *text, size_t index);

#endif
