/* The kernels of rotary position embedding (RoPE). */
#ifndef TL_KERNELS_NN_ROTARY_H
#define TL_KERNELS_NN_ROTARY_H

#include "kernels/family.h"

/* Rotates the `pairs` pairs of features at the start of `x`. `y` may be the same memory. */
typedef void tl_rotation(size_t pairs, const void *x, const void *cosines, const void *sines,
                         void *y);

typedef struct tl_rotary_kernels {
    tl_rotation *halves, *interleaved;
} tl_rotary_kernels;

TL_FAMILY_BY_WIDTH(tl_rotary_kernels)

#endif
