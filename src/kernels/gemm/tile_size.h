/* The size of the default GEMM kernel's panels, as constants for the code that is specialised on
 * them. All other code reads `nr` from a tl_gemm_config. */
#ifndef TL_KERNELS_GEMM_TILE_SIZE_H
#define TL_KERNELS_GEMM_TILE_SIZE_H

#include "kernels/gemm/args.h"
#include "kernels/simd/vector.h"

enum { NR_VECTORS = 2 };
#define NR (NR_VECTORS * LANES)

/* After each block of `kc` terms a tile drains the pipeline and updates C. So a packed B has the
 * longest blocks whose panel stays in L1 with AVX2. They set the order of the sums, so every
 * instruction set has the same. */
enum { PACKED_KC = 384 };

#endif
