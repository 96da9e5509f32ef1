/* A thread's CPU affinity and floating-point mode. */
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
