/* The CPUs that a program has, to divide among its contexts or worker processes. */
#ifndef TENLANE_AFFINITY_H
#define TENLANE_AFFINITY_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Writes the first `capacity` CPUs that the calling thread may run on, ascending, and returns how
 * many there are, or 0 if the system does not say. In a container or under `taskset` they need not
 * start at 0.
 */
size_t tl_calling_thread_cpus(uint32_t *cpus, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
