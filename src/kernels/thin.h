/* The f32 product for convolutions with so few outputs that they would leave most lanes empty. */
#ifndef TL_KERNELS_THIN_H
#define TL_KERNELS_THIN_H

#include "kernels/product.h"

enum { TL_THIN_COLUMNS = 4 };

typedef struct tl_thin_kernels {
    /* For a product on runs with at most TL_THIN_COLUMNS columns. `b` is plain, with one row of
     * `taps * k` elements for each column of the result. */
    void (*multiply)(const tl_product *product);
} tl_thin_kernels;

TL_FAMILY_BY_ISA(tl_thin_kernels)

#endif
