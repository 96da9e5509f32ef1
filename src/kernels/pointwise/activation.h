/* The activation functions that a layer can fuse, as elementwise kernels. */
#ifndef TL_KERNELS_POINTWISE_ACTIVATION_H
#define TL_KERNELS_POINTWISE_ACTIVATION_H

#include "kernels/family.h"
#include "tenlane/activation.h"

enum { TL_ACTIVATION_END = TL_ACTIVATION_HARD_SWISH + 1 };

typedef struct tl_activation_kernels {
    /* NULL for those that an epilogue does as a clamp. The parameter is the slope, a double. */
    tl_map_kernel *activate[TL_ACTIVATION_END];
} tl_activation_kernels;

TL_FAMILY_BY_WIDTH(tl_activation_kernels)

#endif
