/* Making an elementwise kernel from an expression on vectors. */
#ifndef TL_KERNELS_SIMD_LOOP_H
#define TL_KERNELS_SIMD_LOOP_H

#include "kernels/simd/vector.h"

/* The head of a tl_map_kernel, which need not use its last two parameters. */
#define MAP_KERNEL(name)                                             \
    static void name(size_t count, void *const *operands,            \
                     __attribute__((unused)) const void *parameters, \
                     __attribute__((unused)) int64_t position)

/* Sets operand 0 to `expression`, which sees the `inputs` others as the vectors a, b and c of
 * `type`. One loop does the body and the tail, so a long expression is compiled once. */
#define MAP_VECTORS(type, inputs, expression)                                                 \
    do {                                                                                      \
        real *to = operands[0];                                                               \
        const real *from[] = {operands[1], operands[(inputs) > 1 ? 2 : 1], operands[inputs]}; \
        for (size_t i = 0; i < count; i += LANES) {                                           \
            vreal in[3];                                                                      \
            bool whole = __builtin_expect(i + LANES <= count, 1);                             \
            for (size_t k = 0; k < (inputs); k++) {                                           \
                in[k] = whole ? v_load(from[k] + i) : v_load_part(from[k] + i, count - i);    \
            }                                                                                 \
            __attribute__((unused)) type a = (type)in[0], b = (type)in[(inputs) > 1],         \
                                         c = (type)in[(inputs)-1];                            \
            vreal y = (vreal)(expression);                                                    \
            if (!whole) {                                                                     \
                v_store_part(to + i, y, count - i);                                           \
                break;                                                                        \
            }                                                                                 \
            v_store(to + i, y);                                                               \
        }                                                                                     \
    } while (0)

#define VECTOR_KERNEL(name, type, inputs, expression) \
    MAP_KERNEL(name) {                                \
        MAP_VECTORS(type, inputs, expression);        \
    }

TL_INLINE vint v_select_int(vint mask, vint a, vint b) {
    return (vint)v_select(mask, (vreal)a, (vreal)b);
}

TL_INLINE vint v_min_int(vint a, vint b) {
    return v_select_int(a < b, a, b);
}

TL_INLINE vint v_max_int(vint a, vint b) {
    return v_select_int(a > b, a, b);
}

/* 1 where the mask is set, and 0 elsewhere. */
TL_INLINE vreal v_one_where(vint mask) {
    return (vreal)(mask & (vint)v_splat(1));
}

#endif
