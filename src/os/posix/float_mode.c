/* The floating-point control register: MXCSR on x86-64, and FPCR on AArch64. */
#include "os/float_mode.h"

#if defined(__x86_64__)

/* The low six bits of MXCSR record exceptions, and are not settings. */
uint64_t tl_os_float_mode(void) {
    return __builtin_ia32_stmxcsr() & ~0x3FU;
}

void tl_os_set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined(__aarch64__)

uint64_t tl_os_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

void tl_os_set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

#endif
