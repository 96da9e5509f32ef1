/* Which and how many CPUs this process may use, and a thread's floating-point mode. */
#ifndef TL_OS_CPU_H
#define TL_OS_CPU_H

#include "tenlane/context.h"

typedef struct tl_cpu_set {
    uint64_t words[TL_MAX_CPUS / 64];
} tl_cpu_set;

static inline bool tl_cpu_set_has(const tl_cpu_set *set, uint32_t cpu) {
    return (set->words[cpu / 64] >> (cpu % 64) & 1) != 0;
}

uint32_t tl_cpu_set_count(const tl_cpu_set *set);

/* Both act on the calling thread. */
int tl_os_get_affinity(tl_cpu_set *set);
int tl_os_set_affinity(const tl_cpu_set *set);

/* The CPUs' worth of time that the process's cgroups allow, rounded up, or UINT32_MAX. `root` is
 * put before every path. It is short, and empty except in tests. */
uint32_t tl_os_cpu_quota(const char *root);

/* The calling thread's rounding and flush-to-zero settings. */
uint64_t tl_os_float_mode(void);
void tl_os_set_float_mode(uint64_t mode);

#endif
