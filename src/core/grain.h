/* The grain size: the fewest CPU cycles of work that are worth a task of their own.
 *
 * Handing a task to a worker and collecting its results costs about twenty transfers of a cache
 * line between two cores. A transfer takes four times as long between chiplets or sockets as within
 * one, and a virtual machine's cores can be moved at any time. So the thread pool measures this
 * core-to-core latency now and then, and the grain size follows it. No result depends on it. */
#ifndef TL_CORE_GRAIN_H
#define TL_CORE_GRAIN_H

#include "tenlane/runtime.h"

typedef struct tl_grain {
    double cycles;
    double finest;         /* a lower bound for `cycles`; zero turns adaptation off, for tests */
    int64_t latency_ns[2]; /* the last two measurements */
} tl_grain;

tl_grain tl_grain_for(tl_isa isa);

void tl_grain_note_latency(tl_grain *grain, int64_t latency_ns);

/* Call this for a job that was too small to split. If it would have been split at the lowest
 * latency, the grain size slowly shrinks, until a job is split and the latency is measured
 * again. */
void tl_grain_note_unsplit(tl_grain *grain, double job_cycles);

#endif
