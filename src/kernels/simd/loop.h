/* Macros that make an elementwise kernel from an expression on vectors. */
#ifndef TL_KERNELS_SIMD_LOOP_H
#define TL_KERNELS_SIMD_LOOP_H

#include "kernels/simd/vector.h"

/* The signature of a tl_map_kernel, whose last two parameters may go unused. */
#define MAP_KERNEL(name)                                             \
    static void name(size_t count, void *const *operands,            \
                     __attribute__((unused)) const void *parameters, \
                     __attribute__((unused)) int64_t position)

/* A whole number of vectors of each operand. A partial last vector is first copied to a full
 * one. */
typedef struct map_run {
    size_t count;
    real *at[4];
} map_run;

TL_INLINE map_run map_run_at(void *const *operands, size_t inputs, size_t done, size_t left,
                             vreal copies[4]) {
    map_run run = {.count = left < LANES ? LANES : left - left % LANES};
    TL_UNROLL
    for (size_t k = 0; k <= inputs; k++) {
        run.at[k] = (real *)operands[k] + done;
        if (left < LANES) {
            copies[k] = k == 0 ? v_zero() : v_load_part(run.at[k], left);
            run.at[k] = (real *)&copies[k];
        }
    }
    return run;
}

/* Sets operand 0 to `expression`, in which the `inputs` other operands are the vectors a, b and c
 * of `type`. The same inner loop runs the body and then the tail, so a long expression is compiled
 * once. */
#define MAP_VECTORS(type, inputs, expression)                                                \
    for (size_t done = 0; done < count;) {                                                   \
        vreal copies[4];                                                                     \
        const map_run run = map_run_at(operands, inputs, done, count - done, copies);        \
        for (size_t i = 0; i < run.count; i += LANES) {                                      \
            __attribute__((unused)) type a = (type)v_load(run.at[1] + i),                    \
                                         b = (type)v_load(run.at[(inputs) > 1 ? 2 : 1] + i), \
                                         c = (type)v_load(run.at[inputs] + i);               \
            v_store(run.at[0] + i, (vreal)(expression));                                     \
        }                                                                                    \
        if (count - done < LANES) {                                                          \
            v_store_part((real *)operands[0] + done, copies[0], count - done);               \
        }                                                                                    \
        done += run.count;                                                                   \
    }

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
