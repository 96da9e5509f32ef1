/* The quantised matrix products and convolutions. Each is the same computation, with some of these
 * operands in an order of its own. The internal operators have all of them, in this order:
 *
 *   QuantizedMatMul, QuantizedConv   take plain weights, and pack them on each run;
 *   Int8MatMul, Int8Conv             take a packed layer as W, which has its scale, zero point and
 *                                    bias.
 *
 * The result is bytes if it has a scale, and otherwise floating if X has one, and otherwise i32. */
#ifndef TL_RUNNER_QUANTIZED_PRODUCTS_H
#define TL_RUNNER_QUANTIZED_PRODUCTS_H

#include "ops/int8/forward.h"
#include "runner/step.h"

typedef enum {
    TL_Q_X,
    TL_Q_X_SCALE,
    TL_Q_X_ZERO_POINT,
    TL_Q_W,
    TL_Q_W_SCALE,
    TL_Q_W_ZERO_POINT,
    TL_Q_Y_SCALE,
    TL_Q_Y_ZERO_POINT,
    TL_Q_BIAS,
    TL_Q_RESIDUAL,
    TL_Q_OPERANDS
} tl_q_operand;

/* QAttention starts with a matrix product, whose operands tl_q_place finds. These are the rest. */
enum { TL_Q_ATTENTION_MASK = 5, TL_Q_ATTENTION_PAST = 8 };

typedef enum { TL_Q_OTHER, TL_Q_MATMUL, TL_Q_CONV } tl_q_kind;

/* TL_Q_OTHER unless the operator is one of these, with plain weights and bytes as X. */
tl_q_kind tl_q_kind_of(const tl_operator *op);

/* The index of an operand among such an operator's inputs, or SIZE_MAX. */
size_t tl_q_place(const tl_operator *op, tl_q_operand operand);

/* Packs the operands that belong to the weights, inside a call. A matrix product's W has rank 2. */
tl_status tl_q_pack(tl_context *ctx, tl_q_kind kind, const tl_tensor *const *operands,
                    const tl_attribute *attributes, size_t attribute_count, tl_int8_layer **out);

#endif
