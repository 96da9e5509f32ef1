/* The GEMM kernels on f16 and bf16 weights. Widening is exact and the terms are added in the same
 * order, so they give the bits of the default f32 kernel. B must be packed, and the rows of A
 * contiguous. An indirection table has one tap, and no padding. */
#ifndef TL_KERNELS_GEMM_HALF_H
#define TL_KERNELS_GEMM_HALF_H

#include "kernels/gemm/config.h"

typedef struct tl_half_gemms {
    tl_gemm_config f16, bf16;
} tl_half_gemms;

TL_FAMILY_BY_ISA(tl_half_gemms)

#endif
