/* GEMM configs on BLIS's microkernels, where the build found them. */
#ifndef TL_KERNELS_GEMM_BLIS_H
#define TL_KERNELS_GEMM_BLIS_H

#include "kernels/gemm/config.h"

/* BLIS's name for the CPU family whose microkernels serve `isa`, or NULL if there are none. */
const char *tl_blis_family(tl_isa isa);

/* For f32 or f64, on an instruction set that has a family. The kernel takes no indirection or
 * epilogue. Both operands must be packed and aligned, and followed by one more readable panel,
 * because the microkernels load ahead. */
const tl_gemm_config *tl_blis_gemm_for(tl_isa isa, tl_dtype dtype);

#endif
