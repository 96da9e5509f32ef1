/* Linked with --wrap, this has every runtime believe that the CPU has AVX-512 and, where that is
 * emulated, BF16 and both kinds of VNNI. BLIS's kernels are assembly, which SIMDe cannot emulate,
 * so they are used only on a CPU that really has it. */
#include "kernels/gemm/blis.h"

tl_cpu __real_tl_os_detect_cpu(void);
tl_cpu __wrap_tl_os_detect_cpu(void);
const char *__real_tl_blis_family(tl_isa isa);
const char *__wrap_tl_blis_family(tl_isa isa);

tl_cpu __wrap_tl_os_detect_cpu(void) {
    tl_cpu cpu = __real_tl_os_detect_cpu();
    if (cpu.isa != TL_ISA_AVX512) {
        cpu = (tl_cpu){TL_ISA_AVX512,
                       TL_FEATURE_AVX_VNNI | TL_FEATURE_AVX512_VNNI | TL_FEATURE_AVX512_BF16};
    }
    return cpu;
}

const char *__wrap_tl_blis_family(tl_isa isa) {
    bool runs = isa != TL_ISA_AVX512 || __real_tl_os_detect_cpu().isa == TL_ISA_AVX512;
    return runs ? __real_tl_blis_family(isa) : NULL;
}
