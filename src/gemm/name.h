/* The names by which the profiler reports a layer's GEMM kernel. */
#ifndef TL_GEMM_NAME_H
#define TL_GEMM_NAME_H

#include "kernels/gemm/config.h"

/* Static text, for a config of any format. */
const char *tl_gemm_name(const tl_gemm_config *config);

#endif
