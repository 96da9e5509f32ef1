/* Logical operations on bool elements. Any nonzero byte is true. */
#include "kernels/pointwise/elementwise.h"
#include "kernels/simd/loop.h"

typedef int8_t vbool __attribute__((vector_size(TL_VECTOR_BYTES)));

/* `a` and `b` are all ones where the inputs are true. */
#define LOGIC_KERNEL(name, inputs, expression)                       \
    MAP_KERNEL(name) {                                               \
        int8_t *to = operands[0];                                    \
        const int8_t *left = operands[1], *right = operands[inputs]; \
        size_t i = 0;                                                \
        for (; i + sizeof(vbool) <= count; i += sizeof(vbool)) {     \
            vbool a = (vbool)((vbool)v_load(left + i) != 0);         \
            vbool b = (vbool)((vbool)v_load(right + i) != 0);        \
            v_store(to + i, (vreal)(1 & (expression)));              \
        }                                                            \
        for (; i < count; i++) {                                     \
            int a = -(left[i] != 0), b = -(right[i] != 0);           \
            to[i] = (int8_t)(1 & (expression));                      \
        }                                                            \
    }

LOGIC_KERNEL(logical_not, 1, ~(a | b))
LOGIC_KERNEL(logical_and, 2, (a & b))
LOGIC_KERNEL(logical_or, 2, a | b)
LOGIC_KERNEL(logical_xor, 2, a ^ b)

TL_DEFINE_BY_ISA(tl_logic_kernels) = {logical_not, logical_and, logical_or, logical_xor};
