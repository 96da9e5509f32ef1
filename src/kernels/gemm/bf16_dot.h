/* The GEMM kernel on the CPU's bf16 dot product. It rounds A to bf16, and sums in f32. B must be
 * packed, and the rows of A contiguous. An indirection table has one tap, and no padding. Only
 * AVX-512 has the kernel: the config of any other instruction set is zeroed, and matches no CPU. */
#ifndef TL_KERNELS_GEMM_BF16_DOT_H
#define TL_KERNELS_GEMM_BF16_DOT_H

#include "kernels/gemm/config.h"

/* Older toolchains cannot assemble the instructions. */
#if __GNUC__ >= 10 || __clang_major__ >= 9
#define TL_BF16_DOT_ASSEMBLES 1
#else
#define TL_BF16_DOT_ASSEMBLES 0
#endif

static inline bool tl_has_bf16_dot(tl_features features) {
    return TL_BF16_DOT_ASSEMBLES && (features & TL_FEATURE_AVX512_BF16) != 0;
}

typedef tl_gemm_config tl_bf16_dot_gemm;
TL_FAMILY_BY_ISA(tl_bf16_dot_gemm)

#endif
