/* BLIS's matrix-product microkernels, called by name. They hold no state, unlike bli_sgemm, which
 * reads the environment and locks process-wide pools. tests/build/blis.sh takes them out of the
 * static archive and gives them our prefix, so that a program's own BLIS cannot collide. */
#include "kernels/blis.h"

#if defined(TL_HAVE_BLIS) && defined(__x86_64__)

#define bli_sgemm_haswell_asm_6x16 tl_bli_sgemm_haswell_asm_6x16
#define bli_dgemm_haswell_asm_6x8 tl_bli_dgemm_haswell_asm_6x8
#undef _POSIX_C_SOURCE /* blis.h defines it again */
#include <blis.h>

/* Alpha is 1 and beta is 0 or 1: with other values, edge tiles and full tiles round differently.
 * The kernels use the next panels' addresses only to prefetch, and never read the context. */
#define DEFINE_MULTIPLY(name, type, microkernel)                                                  \
    static void name(size_t m, size_t n, size_t k, const void *a, const void *b, bool accumulate, \
                     void *c, int64_t row_stride, int64_t column_stride) {                        \
        type alpha = 1;                                                                           \
        type beta = accumulate;                                                                   \
        auxinfo_t hints = {.a_next = (void *)a, .b_next = (void *)b};                             \
        microkernel((dim_t)m, (dim_t)n, (dim_t)k, &alpha, (void *)a, (void *)b, &beta, c,         \
                    row_stride, column_stride, &hints, NULL);                                     \
    }

DEFINE_MULTIPLY(haswell_f32, float, bli_sgemm_haswell_asm_6x16)
DEFINE_MULTIPLY(haswell_f64, double, bli_dgemm_haswell_asm_6x8)

const tl_blis_kernel *tl_blis_kernel_for(tl_isa isa, tl_dtype dtype) {
    static const tl_blis_kernel haswell[] = {{"haswell", 6, 16, haswell_f32},
                                             {"haswell", 6, 8, haswell_f64}};
    return isa == TL_ISA_AVX2 ? &haswell[dtype == TL_F64] : NULL;
}

#else

const tl_blis_kernel *tl_blis_kernel_for(tl_isa isa, tl_dtype dtype) {
    (void)isa, (void)dtype;
    return NULL;
}

#endif
