/* CPU affinity through sched_setaffinity. */
#include "os/affinity.h"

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

int tl_os_thread_pin(pthread_t thread, const tl_cpu_set *cpus) {
    return pthread_setaffinity_np(thread, sizeof *cpus, (const cpu_set_t *)cpus);
}
