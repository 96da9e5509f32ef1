/* What the CPUs can do, and which of them a thread may use. */
#include "os/cpu.h"

#include <errno.h>
#include <sched.h>

uint32_t tl_cpu_set_count(const tl_cpu_set *set) {
    uint32_t count = 0;
    for (size_t i = 0; i < TL_MAX_CPUS / 64; i++) {
        for (uint64_t word = set->words[i]; word != 0; word &= word - 1) {
            count++;
        }
    }
    return count;
}

int tl_os_get_affinity(tl_cpu_set *set) {
    return sched_getaffinity(0, sizeof *set, (cpu_set_t *)set) == 0 ? 0 : errno;
}

int tl_os_set_affinity(const tl_cpu_set *set) {
    return sched_setaffinity(0, sizeof *set, (const cpu_set_t *)set) == 0 ? 0 : errno;
}

#if defined(__x86_64__)

#include <cpuid.h>

tl_isa tl_os_best_isa(void) {
    const unsigned needed = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    /* The registers that the system must save: XMM and YMM, and then the masks and all of ZMM. */
    const unsigned avx_state = 0x06, avx512_state = 0xE0;
    unsigned a = 0, b = 0, c = 0, d = 0, saved = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) {
        return TL_ISA_PORTABLE;
    }
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & avx_state) != avx_state || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !(b & bit_AVX2)) {
        return TL_ISA_PORTABLE;
    }
    bool has_avx512 = (b & avx512) == avx512 && (saved & avx512_state) == avx512_state;
    return has_avx512 ? TL_ISA_AVX512 : TL_ISA_AVX2;
}

/* The low six bits of MXCSR record exceptions, and are not settings. */
uint64_t tl_os_float_mode(void) {
    return __builtin_ia32_stmxcsr() & ~0x3FU;
}

void tl_os_set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined(__aarch64__)

/* The Linux ABI for AArch64 passes floats in NEON's registers, so every CPU has it. */
tl_isa tl_os_best_isa(void) {
    return TL_ISA_NEON;
}

uint64_t tl_os_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

void tl_os_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

#else
#error "Tenlane runs on x86-64 and AArch64"
#endif
