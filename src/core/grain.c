/* Adapting the grain size to the measured core-to-core latency. */
#include "core/grain.h"

#include "kernels/arithmetic.h"

/* The finest grain is two or three microseconds of work, and suits latencies of up to NEAR_NS. The
 * grain grows in proportion to the latency, up to FAR_NS. */
enum { FINEST_CYCLES = 8000, NEAR_NS = 30, FAR_NS = 3 * NEAR_NS };

/* The time constant, in unsplit jobs, with which the grain size shrinks. */
enum { DECAY_JOBS = 2048 };

tl_grain tl_grain_for(tl_isa isa) {
    /* Operations estimate their cycles for 256-bit vectors. */
    double finest = isa == TL_ISA_AVX512 ? 2 * FINEST_CYCLES : FINEST_CYCLES;
    return (tl_grain){.cycles = 2 * finest, .finest = finest};
}

/* Uses the median of three measurements, so that one interrupt does not change the grain size. */
void tl_grain_note_latency(tl_grain *grain, int64_t latency_ns) {
    int64_t *last = grain->latency_ns;
    int64_t median = tl_max_int(tl_min_int(last[0], last[1]),
                                tl_min_int(tl_max_int(last[0], last[1]), latency_ns));
    last[0] = last[1];
    last[1] = latency_ns;
    if (grain->finest != 0) {
        median = tl_clamp_int(median, NEAR_NS, FAR_NS);
        grain->cycles = grain->finest * (double)median / NEAR_NS;
    }
}

void tl_grain_note_unsplit(tl_grain *grain, double job_cycles) {
    if (grain->finest != 0 && job_cycles >= 2 * grain->finest && job_cycles < 2 * grain->cycles) {
        grain->cycles -= grain->cycles / DECAY_JOBS;
    }
}
