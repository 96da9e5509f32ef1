/* Writing loops over a tile of registers. */
#ifndef TL_KERNELS_SIMD_UNROLL_H
#define TL_KERNELS_SIMD_UNROLL_H

#include "kernels/simd/vector.h"

/* A fully unrolled loop, for a `count` that is a constant after inlining. */
#define EACH(index, count) TL_UNROLL for (size_t index = 0; (index) < (count); (index)++)

/* An optimisation barrier for an address or offset that a loop changes. Without it the compiler
 * makes an induction variable for each load that is based on it, and runs out of registers. */
#define TL_OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

#endif
