/* Detecting the instruction set and its features: by CPUID on x86-64, and by asking the operating
 * system on AArch64. */
#include "os/isa.h"

#if defined(__x86_64__)

#include <cpuid.h>

/* In EAX of leaf 7, subleaf 1. */
enum { CPUID_AVX_VNNI = 1 << 4, CPUID_AVX512_BF16 = 1 << 5 };

/* In XCR0, the registers that the system saves: XMM and YMM, and then the masks and all of ZMM. */
enum { AVX_STATE = 0x06, AVX512_STATE = 0xE0 };

static tl_isa best_isa(void) {
    const unsigned avx = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & avx) != avx) {
        return TL_ISA_PORTABLE;
    }
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & AVX_STATE) != AVX_STATE || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !(b & bit_AVX2)) {
        return TL_ISA_PORTABLE;
    }
    bool has_avx512 = (b & avx512) == avx512 && (saved & AVX512_STATE) == AVX512_STATE;
    return has_avx512 ? TL_ISA_AVX512 : TL_ISA_AVX2;
}

static tl_features features(void) {
    unsigned last_subleaf = 0, a = 0, b = 0, c = 0, d = 0;
    if (!__get_cpuid_count(7, 0, &last_subleaf, &b, &c, &d)) {
        return 0;
    }
    tl_features found = c & bit_AVX512VNNI ? TL_FEATURE_AVX512_VNNI : 0;
    if (last_subleaf >= 1) {
        __cpuid_count(7, 1, a, b, c, d);
        found |= a & CPUID_AVX_VNNI ? TL_FEATURE_AVX_VNNI : 0;
        found |= a & CPUID_AVX512_BF16 ? TL_FEATURE_AVX512_BF16 : 0;
    }
    return found;
}

tl_cpu tl_os_detect_cpu(void) {
    return (tl_cpu){best_isa(), features()};
}

#elif defined(__aarch64__)

#include "os/arm_features.h"

/* The AArch64 calling convention passes floats in NEON's registers, so every CPU has NEON. */
tl_cpu tl_os_detect_cpu(void) {
    return (tl_cpu){TL_ISA_NEON, tl_os_arm_has_dot_product() ? TL_FEATURE_NEON_DOT : 0};
}

#else
#error "Tenlane runs on x86-64 and AArch64"
#endif
