/* What the kernels of Winograd's F(4, 3) share. It interpolates at 0, A, -A, B, -B and infinity,
 * where these values lose fewer bits than the customary 1 and 2. */
#ifndef TL_KERNELS_CONV_WINOGRAD_POINTS_H
#define TL_KERNELS_CONV_WINOGRAD_POINTS_H

#include "kernels/simd/unroll.h"

#define A 0.625
#define B 1.5

/* The product of a point's distances from the other finite ones. A row of G is the point's powers
 * over that. */
#define DISTANCES(p, other) (2 * (p) * (p) * ((p) * (p) - (other) * (other)))

TL_INLINE vreal plus_times(vreal x, double factor, vreal y) {
    return v_fma(v_splat((real)factor), y, x);
}

#endif
