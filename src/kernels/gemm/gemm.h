/* The default GEMM kernel for f32 and f64. It takes every shape and every argument, reads A in
 * place with any strides, and fuses the epilogue. */
#ifndef TL_KERNELS_GEMM_GEMM_H
#define TL_KERNELS_GEMM_GEMM_H

#include "kernels/gemm/config.h"

typedef tl_gemm_config tl_default_gemm;
TL_FAMILY_BY_WIDTH(tl_default_gemm)

#endif
