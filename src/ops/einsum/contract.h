/* Contracting tensors whose axes have labels. */
#ifndef TL_OPS_EINSUM_CONTRACT_H
#define TL_OPS_EINSUM_CONTRACT_H

#include "ops/einsum/equation.h"

/* A view in which no label repeats, and no axis has size 1. */
typedef struct tl_term {
    tl_tensor view;
    uint8_t labels[TL_MAX_RANK];
    tl_labels set;
} tl_term;

/* Takes the diagonal of each repeated label. */
tl_term tl_term_of(const tl_tensor *x, const tl_subscripts *subscripts);

/* Writes the product of `count` terms to `y`, summed over the labels that `y` lacks, and repeated
 * along those that only it has. It overwrites `terms`, and fails only before it writes `y`. */
tl_status tl_contract(tl_context *ctx, tl_term *terms, size_t count, const tl_term *y);

#endif
