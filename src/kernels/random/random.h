/* Kernels that turn Philox blocks into distributions. Their results must never change, so they use
 * only operations that IEEE 754 defines exactly: no v_fma, no libm and no fitted constants. */
#ifndef TL_KERNELS_RANDOM_RANDOM_H
#define TL_KERNELS_RANDOM_RANDOM_H

#include "kernels/random/philox.h"

/* Normal samples are generated in whole groups of this many. */
enum { TL_NORMAL_GROUP = 32 };

/* An element is offset + scale * draw. A uniform one is then clamped to at most `maximum`. */
typedef struct tl_distribution {
    tl_sequence sequence;
    double offset, scale, maximum;
} tl_distribution;

/* For tl_map in logical order, with a tl_distribution. Each element uses one lane-sized draw. */
typedef struct tl_random_kernels {
    tl_map_kernel *uniform, *normal;
    tl_map_kernel *bernoulli; /* the second operand has the probabilities */
} tl_random_kernels;

TL_FAMILY_BY_WIDTH(tl_random_kernels)

#endif
