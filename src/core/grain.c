/* The least work that is worth a task of its own. */
#include "core/grain.h"

#include "kernels/arithmetic.h"

/* The finest grain is two or three microseconds of work, and suits trips of up to NEAR_NS. */
enum { FINEST_CYCLES = 8000, NEAR_NS = 30, FAR_NS = 3 * NEAR_NS };

tl_grain tl_grain_for(tl_isa isa) {
    /* Operations count their cycles for vectors of 256 bits. */
    double finest = isa == TL_ISA_AVX512 ? 2 * FINEST_CYCLES : FINEST_CYCLES;
    return (tl_grain){.cycles = 2 * finest, .finest = finest};
}

/* The median of three is not moved by one interrupt. */
void tl_grain_note_trip(tl_grain *grain, int64_t trip_ns) {
    int64_t *last = grain->trip_ns;
    int64_t median =
        tl_max_int(tl_min_int(last[0], last[1]), tl_min_int(tl_max_int(last[0], last[1]), trip_ns));
    last[0] = last[1];
    last[1] = trip_ns;
    if (grain->finest != 0) {
        median = tl_clamp_int(median, NEAR_NS, FAR_NS);
        grain->cycles = grain->finest * (double)median / NEAR_NS;
    }
}

void tl_grain_note_unsplit(tl_grain *grain, double job_cycles) {
    if (grain->finest != 0 && job_cycles >= 2 * grain->finest && job_cycles < 2 * grain->cycles) {
        grain->cycles -= grain->cycles / 2048;
    }
}
