/* The least work that is worth a task of its own.
 *
 * Handing a task over and getting its results back costs some twenty trips of a cache line between
 * two cores. A trip takes four times as long between chiplets or sockets as within one, and a
 * virtual machine's cores can move at any time. So the pool times a trip now and then, and the
 * grain follows. No result depends on it. */
#ifndef TL_CORE_GRAIN_H
#define TL_CORE_GRAIN_H

#include "tenlane/runtime.h"

typedef struct tl_grain {
    double cycles;
    double finest;      /* zero for a grain that is fixed, as in tests that split every job */
    int64_t trip_ns[2]; /* the last ones */
} tl_grain;

tl_grain tl_grain_for(tl_isa isa);

void tl_grain_note_trip(tl_grain *grain, int64_t trip_ns);

/* For a job that is too small to split. If it would be split between near cores, the grain slowly
 * gets finer, so that a trip is timed again. */
void tl_grain_note_unsplit(tl_grain *grain, double job_cycles);

#endif
