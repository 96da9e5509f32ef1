/* GEMM configs on BLIS's microkernels, which are called by name. They hold no state, whereas
 * bli_sgemm reads the environment and locks process-wide pools. src/scripts/blis.sh takes them out
 * of the static archive and gives them our prefix, so that a program's own BLIS cannot collide. */
#include "kernels/gemm/blis.h"

#include "kernels/gemm/pack.h"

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

/* Packing A as well pays only if it is then used for many columns and terms. */
static bool suits(tl_gemm_shape shape) {
    enum { MIN_COLUMNS = 128, MIN_K = 128 };
    return shape.n >= MIN_COLUMNS && shape.k >= MIN_K && shape.taps == 1;
}

/* The two loops around the microkernel. Alpha is 1 and beta is 0 or 1: with other values, edge
 * tiles and full tiles round differently. The microkernels use the next panels' addresses only to
 * prefetch, and never read the context.
 *
 * C is row-major. A microkernel that prefers column-major C would go through a copy for each tile,
 * so it is `transposed`: it computes B^T * A^T, and our `mr` is its NR. */
#define DEFINE_MULTIPLY(name, type, microkernel, mr, nr, transposed)                        \
    static void name##_multiply(const tl_gemm_args *args) {                                 \
        type alpha = 1, beta = args->accumulates;                                           \
        const dim_t m = (dim_t)args->m, n = (dim_t)args->n, k = (dim_t)args->k;             \
        const inc_t c_stride = args->c_row_stride;                                          \
        for (dim_t column = 0; column < n; column += (nr)) {                                \
            for (dim_t row = 0; row < m; row += (mr)) {                                     \
                dim_t rows = tl_min_int(m - row, mr), columns = tl_min_int(n - column, nr); \
                void *a = (type *)args->a + row * k, *b = (type *)args->b + column * k;     \
                void *c = (type *)args->c + row * c_stride + column;                        \
                if (transposed) {                                                           \
                    microkernel(columns, rows, k, &alpha, b, a, &beta, c, 1, c_stride,      \
                                &(auxinfo_t){.a_next = b, .b_next = a}, NULL);              \
                } else {                                                                    \
                    microkernel(rows, columns, k, &alpha, a, b, &beta, c, c_stride, 1,      \
                                &(auxinfo_t){.a_next = a, .b_next = b}, NULL);              \
                }                                                                           \
            }                                                                               \
        }                                                                                   \
    }

#define TYPE_F32 float
#define TYPE_F64 double

/* The last arguments are the sizes from which it comes within 3% of the default kernel. Those of
 * armv8a were not timed: see docs/internals/gemm.md. */
#define DEFINE_CONFIG(symbol, text, isa_code, kind, microkernel, rows, columns, transposed, ...) \
    DEFINE_MULTIPLY(symbol, TYPE_##kind, microkernel, rows, columns, transposed)                 \
    static const tl_gemm_config symbol = {.id = TL_GEMM_BLIS_##kind,                             \
                                          .name = (text),                                        \
                                          .isa = (isa_code),                                     \
                                          .weights = TL_WEIGHTS_##kind,                          \
                                          .dtype = TL_##kind,                                    \
                                          .b_dtype = TL_##kind,                                  \
                                          .mr = (rows),                                          \
                                          .nr = (columns),                                       \
                                          .kr = 1,                                               \
                                          .mc = TL_MC,                                           \
                                          .kc = TL_KC,                                           \
                                          .suits = suits,                                        \
                                          .matmul = {__VA_ARGS__, .blocks_per_thread = 1},       \
                                          .packed_bytes = tl_panel_packed_bytes,                 \
                                          .b_offset = tl_panel_b_offset,                         \
                                          .pack_b = tl_panel_pack_b,                             \
                                          .unpack_b = tl_panel_unpack_b,                         \
                                          .pack_a = tl_panel_pack_a,                             \
                                          .multiply = symbol##_multiply};

#endif

#if defined(TL_BLIS_haswell)
DEFINE_CONFIG(haswell_f32, "BLIS haswell", TL_ISA_AVX2, F32, bli_sgemm_haswell_asm_6x16, 6, 16,
              false, .min_rows = TL_MC + 1, .min_columns = 256, .min_elements = 72 << 10,
              .min_rows_strided = 96)
DEFINE_CONFIG(haswell_f64, "BLIS haswell", TL_ISA_AVX2, F64, bli_dgemm_haswell_asm_6x8, 6, 8, false,
              .min_rows = TL_MC + 1, .min_columns = 128, .min_elements = 72 << 10,
              .min_rows_strided = 96)
#endif
#if defined(TL_BLIS_skx)
DEFINE_CONFIG(skx_f32, "BLIS skx", TL_ISA_AVX512, F32, bli_sgemm_skx_asm_32x12_l2, 12, 32, true,
              .min_rows = 512, .min_columns = 1024, .min_rows_strided = 512)
DEFINE_CONFIG(skx_f64, "BLIS skx", TL_ISA_AVX512, F64, bli_dgemm_skx_asm_16x14, 14, 16, true,
              .min_rows = 512, .min_columns = 1024, .min_rows_strided = 512)
#endif
#if defined(TL_BLIS_armv8a)
DEFINE_CONFIG(armv8a_f32, "BLIS armv8a", TL_ISA_NEON, F32, bli_sgemm_armv8a_asm_8x12, 12, 8, true,
              .min_rows = 128, .min_rows_strided = 128)
DEFINE_CONFIG(armv8a_f64, "BLIS armv8a", TL_ISA_NEON, F64, bli_dgemm_armv8a_asm_6x8, 8, 6, true,
              .min_rows = 128, .min_rows_strided = 128)
#endif

/* The names are a table of their own, so that a program with no matmul links no microkernel. */
const char *tl_blis_family(tl_isa isa) {
    static const char *const families[TL_ISA_END] = {
        [TL_ISA_PORTABLE] = NULL,
#if defined(TL_BLIS_haswell)
        [TL_ISA_AVX2] = "haswell",
#endif
#if defined(TL_BLIS_skx)
        [TL_ISA_AVX512] = "skx",
#endif
#if defined(TL_BLIS_armv8a)
        [TL_ISA_NEON] = "armv8a",
#endif
    };
    return families[isa];
}

const tl_gemm_config *tl_blis_gemm_for(tl_isa isa, tl_dtype dtype) {
    static const tl_gemm_config *const configs[TL_ISA_END][2] = {
        [TL_ISA_PORTABLE] = {NULL},
#if defined(TL_BLIS_haswell)
        [TL_ISA_AVX2] = {&haswell_f32, &haswell_f64},
#endif
#if defined(TL_BLIS_skx)
        [TL_ISA_AVX512] = {&skx_f32, &skx_f64},
#endif
#if defined(TL_BLIS_armv8a)
        [TL_ISA_NEON] = {&armv8a_f32, &armv8a_f64},
#endif
    };
    return configs[isa][dtype == TL_F64];
}
