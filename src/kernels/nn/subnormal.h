/* Keeping subnormal numbers out of an optimiser's state. Where a gradient stays zero, as for a dead
 * ReLU, a running mean decays until rounding holds it at a subnormal value. Arithmetic on those is
 * several times slower, so the state is stored as zero instead. */
#ifndef TL_KERNELS_NN_SUBNORMAL_H
#define TL_KERNELS_NN_SUBNORMAL_H

#include "kernels/simd/math.h"

/* The magnitude below which state is flushed, if a step divides by its root plus `eps`. Only a
 * large enough `eps` makes that negligible. */
TL_INLINE vreal v_flush_limit(double eps) {
    return v_splat(eps >= 0x1p-50 ? REAL_MIN : 0);
}

TL_INLINE vreal v_flushed(vreal x, vreal limit) {
    return (vreal)((vint)x & ~(v_abs(x) < limit));
}

#endif
