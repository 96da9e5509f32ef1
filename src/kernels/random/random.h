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

/* One row of logits, with scratch arrays. Each array has `count` elements. */
typedef struct tl_categories {
    size_t count;
    double *logits;
    uint64_t *weights;
    size_t *candidates;
    double temperature;
    uint64_t top_k; /* these two are zero to keep all */
    double top_p;
} tl_categories;

typedef struct tl_categorical_kernels {
    /* Samples a class with draw `index`. Returns -1 for NaN, +inf, or a row of only -inf. */
    int64_t (*choose)(const tl_categories *row, const tl_sequence *sequence, uint64_t index);
} tl_categorical_kernels;

TL_FAMILY_BY_ISA(tl_categorical_kernels)

#endif
