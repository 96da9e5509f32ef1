/* A dropout mask, as the few numbers from which it is generated. */
#ifndef TL_KERNELS_RANDOM_DROPOUT_MASK_H
#define TL_KERNELS_RANDOM_DROPOUT_MASK_H

#include "kernels/random/philox.h"

/* An element is multiplied by 0 if its 32-bit draw is below `threshold`, and otherwise by
 * `scale`. */
typedef struct tl_dropout_mask {
    tl_sequence sequence;
    uint32_t threshold;
    double scale;
} tl_dropout_mask;

#endif
