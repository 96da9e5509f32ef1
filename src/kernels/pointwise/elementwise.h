/* Elementwise kernels for tl_map. The first operand is the result, and the inputs follow. */
#ifndef TL_KERNELS_POINTWISE_ELEMENTWISE_H
#define TL_KERNELS_POINTWISE_ELEMENTWISE_H

#include "kernels/family.h"
#include "tenlane/elementwise.h"

/* One operation on the floats and on the integers of a width. Either may be NULL. */
typedef struct tl_kernel_pair {
    tl_map_kernel *floats, *integers;
} tl_kernel_pair;

typedef struct tl_unary_kernels {
    tl_kernel_pair by_op[TL_UNARY_HARD_SWISH + 1];
} tl_unary_kernels;

TL_FAMILY_BY_WIDTH(tl_unary_kernels)

typedef struct tl_binary_kernels {
    /* Comparisons write bool. Greater-than is less-than with the operands swapped, so it has no
     * entry. Dividing an integer by 0 gives 0. */
    tl_kernel_pair by_op[TL_BINARY_LESS_EQUAL + 1];
    tl_kernel_pair clamp;
    tl_map_kernel *where; /* copies bits; a condition with any bit set is true */
} tl_binary_kernels;

TL_FAMILY_BY_WIDTH(tl_binary_kernels)

/* All operands are bool. */
typedef struct tl_logic_kernels {
    tl_map_kernel *logical_not, *logical_and, *logical_or, *logical_xor;
} tl_logic_kernels;

TL_FAMILY_BY_ISA(tl_logic_kernels)

#endif
