/* The f32 GEMM kernel for at most eight columns, where the default microkernel
 * would leave lanes empty or be bound by FMA latency. B must be packed, and the rows of A
 * contiguous. The order of each sum depends only on `k` and `taps`. */
#ifndef TL_KERNELS_GEMM_SMALL_N_H
#define TL_KERNELS_GEMM_SMALL_N_H

#include "kernels/gemm/config.h"

typedef tl_gemm_config tl_small_n_gemm;
TL_FAMILY_BY_ISA(tl_small_n_gemm)

#endif
