/* Linked with a miniature library, this prints the family of BLIS microkernels for each instruction
 * set. It runs those that the CPU can, and fails if the process flushes subnormal numbers. */
#include "kernels/gemm/blis.h"
#include "kernels/gemm/pack.h"
#include "os/isa.h"

#include <float.h>
#include <stdio.h>

/* BLIS's configs refer to the packing kernels, which the miniature leaves out and never calls. */
const tl_pack_kernels TL_EACH_ISA(tl_pack_kernels_32), TL_EACH_ISA(tl_pack_kernels_64);

/* Multiplies a column of twos by a row of threes. */
static bool multiplies(const tl_gemm_config *kernel) {
    _Alignas(64) float a[256], b[256];
    float c[32 * 32] = {0};
    for (size_t i = 0; i < 256; i++) {
        a[i] = 2;
        b[i] = 3;
    }
    kernel->multiply(&(tl_gemm_args){.m = kernel->mr,
                                     .n = kernel->nr,
                                     .k = 1,
                                     .a = a,
                                     .b = b,
                                     .c = c,
                                     .c_row_stride = (int64_t)kernel->nr});
    return c[0] == 6 && c[kernel->mr * kernel->nr - 1] == 6;
}

int tl_client(void);
int tl_client(void) {
    const tl_isa sets[] = {TL_ISA_PORTABLE, TL_ISA_AVX2, TL_ISA_AVX512, TL_ISA_NEON};
    for (size_t i = 0; i < sizeof sets / sizeof sets[0]; i++) {
        const char *family = tl_blis_family(sets[i]);
        if (family != NULL && sets[i] <= tl_os_detect_cpu().isa &&
            !multiplies(tl_blis_gemm_for(sets[i], TL_F32))) {
            return 1;
        }
        printf("%s%s", i == 0 ? "" : " ", family != NULL ? family : "-");
    }
    puts("");
    volatile float least = FLT_MIN;
    return least / 2 == 0;
}
