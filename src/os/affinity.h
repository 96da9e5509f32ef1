/* CPU affinity: the set of CPUs that a thread may run on. Functions that return `int` return 0 or
 * an errno. */
#ifndef TL_OS_AFFINITY_H
#define TL_OS_AFFINITY_H

#include "tenlane/context.h"

#include <pthread.h>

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

/* Sets the affinity of a running thread, as musl has no attribute to start one with. */
int tl_os_thread_pin(pthread_t thread, const tl_cpu_set *cpus);

#endif
