/* BLIS's matrix-product microkernels, called by name. They hold no state, unlike bli_sgemm, which
 * reads the environment and locks process-wide pools. src/scripts/blis.sh takes them out of the
 * static archive and gives them our prefix, so that a program's own BLIS cannot collide. */
#include "kernels/gemm/blis.h"

/* The script defines a macro for each CPU family whose kernels this BLIS was configured with. */
#if defined(TL_BLIS_haswell) || defined(TL_BLIS_skx) || defined(TL_BLIS_armv8a)

#define bli_sgemm_haswell_asm_6x16 tl_bli_sgemm_haswell_asm_6x16
#define bli_dgemm_haswell_asm_6x8 tl_bli_dgemm_haswell_asm_6x8
#define bli_sgemm_skx_asm_32x12_l2 tl_bli_sgemm_skx_asm_32x12_l2
#define bli_dgemm_skx_asm_16x14 tl_bli_dgemm_skx_asm_16x14
#define bli_sgemm_armv8a_asm_8x12 tl_bli_sgemm_armv8a_asm_8x12
#define bli_dgemm_armv8a_asm_6x8 tl_bli_dgemm_armv8a_asm_6x8
#undef _POSIX_C_SOURCE /* blis.h defines it again */
#include <blis.h>

/* Alpha is 1 and beta is 0 or 1: with other values, edge tiles and full tiles round differently.
 * The kernels use the next panels' addresses only to prefetch, and never read the context.
 *
 * Our results are row-major. A kernel that stores columns would go through a copy for each tile, so
 * it is `turned`: it is given the transposed product, which also swaps its mr and nr. */
#define DEFINE_MULTIPLY(name, type, microkernel, turned)                                          \
    static void name(size_t m, size_t n, size_t k, const void *a, const void *b, bool accumulate, \
                     void *c, int64_t row_stride, int64_t column_stride) {                        \
        type alpha = 1;                                                                           \
        type beta = accumulate;                                                                   \
        void *left = (void *)((turned) ? b : a), *right = (void *)((turned) ? a : b);             \
        auxinfo_t hints = {.a_next = left, .b_next = right};                                      \
        microkernel((dim_t)((turned) ? n : m), (dim_t)((turned) ? m : n), (dim_t)k, &alpha, left, \
                    right, &beta, c, (turned) ? column_stride : row_stride,                       \
                    (turned) ? row_stride : column_stride, &hints, NULL);                         \
    }

#endif

#if defined(TL_BLIS_haswell)
DEFINE_MULTIPLY(haswell_f32, float, bli_sgemm_haswell_asm_6x16, false)
DEFINE_MULTIPLY(haswell_f64, double, bli_dgemm_haswell_asm_6x8, false)
#endif
#if defined(TL_BLIS_skx)
DEFINE_MULTIPLY(skx_f32, float, bli_sgemm_skx_asm_32x12_l2, true)
DEFINE_MULTIPLY(skx_f64, double, bli_dgemm_skx_asm_16x14, true)
#endif
#if defined(TL_BLIS_armv8a)
DEFINE_MULTIPLY(armv8a_f32, float, bli_sgemm_armv8a_asm_8x12, true)
DEFINE_MULTIPLY(armv8a_f64, double, bli_dgemm_armv8a_asm_6x8, true)
#endif

static const tl_blis_kernel KERNELS[][2] = {
    [TL_ISA_PORTABLE] = {{0}},
#if defined(TL_BLIS_haswell)
    [TL_ISA_AVX2] = {{"haswell", 6, 16, 384, 128, haswell_f32},
                     {"haswell", 6, 8, 384, 128, haswell_f64}},
#endif
#if defined(TL_BLIS_skx)
    [TL_ISA_AVX512] = {{"skx", 12, 32, SIZE_MAX, 512, skx_f32},
                       {"skx", 14, 16, SIZE_MAX, 512, skx_f64}},
#endif
#if defined(TL_BLIS_armv8a)
    [TL_ISA_NEON] = {{"armv8a", 12, 8, 128, 128, armv8a_f32},
                     {"armv8a", 8, 6, 128, 128, armv8a_f64}},
#endif
};

const tl_blis_kernel *tl_blis_kernel_for(tl_isa isa, tl_dtype dtype) {
    bool has_one = isa < sizeof KERNELS / sizeof KERNELS[0] && KERNELS[isa][0].multiply != NULL;
    return has_one ? &KERNELS[isa][dtype == TL_F64] : NULL;
}
