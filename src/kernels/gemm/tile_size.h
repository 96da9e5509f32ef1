/* The size of the default GEMM kernel's panels, as constants for the code that is specialised on
 * them. All other code reads `nr` from a tl_gemm_config. */
#ifndef TL_KERNELS_GEMM_TILE_SIZE_H
#define TL_KERNELS_GEMM_TILE_SIZE_H

#include "kernels/gemm/args.h"
#include "kernels/simd/vector.h"

enum { NR_VECTORS = 2 };
#define NR (NR_VECTORS * LANES)

#endif
