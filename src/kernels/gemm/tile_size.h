/* The width of the default GEMM kernel's panels, as a constant for the code that is specialised on
 * it. All other code reads `nr` from a tl_gemm_config. */
#ifndef TL_KERNELS_GEMM_TILE_SIZE_H
#define TL_KERNELS_GEMM_TILE_SIZE_H

#include "kernels/simd/vector.h"

enum { NR_VECTORS = 2 };
#define NR (NR_VECTORS * LANES)

#endif
