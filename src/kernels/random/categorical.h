/* The categorical sampling kernel. Like those of random.h, its results must never change. */
#ifndef TL_KERNELS_RANDOM_CATEGORICAL_H
#define TL_KERNELS_RANDOM_CATEGORICAL_H

#include "kernels/random/philox.h"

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
