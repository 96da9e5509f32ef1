/* The elementwise product of a gated linear layer. It is apart from the binary operations, so that
 * a program with linear layers need not link those. */
#ifndef TL_KERNELS_NN_GATE_H
#define TL_KERNELS_NN_GATE_H

#include "kernels/family.h"

typedef struct tl_gate_kernels {
    tl_map_kernel *multiply; /* operand 0 = operand 1 * operand 2 */
} tl_gate_kernels;

TL_FAMILY_BY_WIDTH(tl_gate_kernels)

#endif
