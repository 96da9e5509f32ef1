/* Roots of unity, for twiddles and windows. They use only IEEE 754 arithmetic, so they have the
 * same bits with every C library. */
#ifndef TL_OPS_SIGNAL_ROOTS_H
#define TL_OPS_SIGNAL_ROOTS_H

#include "tenlane/base.h"

typedef struct tl_complex {
    double re, im;
} tl_complex;

/* exp(-2 pi i k / order), for `k < order <= 2^60`. It is exact at quarter turns. */
tl_complex tl_root_of_unity(size_t k, size_t order);

/* Writes the first `count` of those to `table`, as pairs of f32 or f64. */
void tl_roots_of_unity(size_t order, size_t count, tl_dtype dtype, void *table);

static inline void tl_set_pair(tl_dtype dtype, void *table, size_t index, tl_complex z) {
    if (dtype == TL_F64) {
        ((double *)table)[2 * index] = z.re;
        ((double *)table)[2 * index + 1] = z.im;
    } else {
        ((float *)table)[2 * index] = (float)z.re;
        ((float *)table)[2 * index + 1] = (float)z.im;
    }
}

#endif
