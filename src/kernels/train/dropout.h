/* The dropout kernel. docs/internals/random.md defines its mask. */
#ifndef TL_KERNELS_TRAIN_DROPOUT_H
#define TL_KERNELS_TRAIN_DROPOUT_H

#include "kernels/random/dropout_mask.h"

typedef struct tl_dropout_kernels {
    tl_map_kernel *apply; /* for tl_map in logical order, with a tl_dropout_mask: the result, x */
} tl_dropout_kernels;

TL_FAMILY_BY_WIDTH(tl_dropout_kernels)

#endif
