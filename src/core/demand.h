/* How much memory a context's recent work has needed at once, which sizes its cache.
 *
 * The need is the deepest fall of the bytes in use from an earlier peak. So temporaries count, and
 * weights and results that are kept do not. Time is counted in allocations, and "recent" is this
 * period and the one before. Only the context touches the struct. */
#ifndef TL_CORE_DEMAND_H
#define TL_CORE_DEMAND_H

#include "kernels/arithmetic.h"

enum { TL_FIRST_PERIOD = 1 << 11, TL_LONGEST_PERIOD = 1 << 17 };

/* A cache of this size is not worth trimming. */
enum { TL_SMALL_CACHE = 4 << 20 };

typedef struct tl_demand {
    struct {
        int64_t peak, fall;
    } current, previous;
    int64_t period, left; /* in allocations */
    int64_t most_need;    /* since the cache was last given up */
    int64_t given_up;     /* `most_need` at that time, or zero */
} tl_demand;

static inline int64_t tl_demand_peak(const tl_demand *demand) {
    return tl_max_int(demand->current.peak, demand->previous.peak);
}

static inline int64_t tl_demand_need(const tl_demand *demand) {
    return tl_max_int(demand->current.fall, demand->previous.fall);
}

/* How far the bytes in use and in the cache may together pass the peak. */
static inline int64_t tl_demand_margin(const tl_demand *demand) {
    return tl_max_int(tl_demand_need(demand) / 4, TL_SMALL_CACHE);
}

/* Gives true if the need has shrunk so far that the cache should be given up. If that need then
 * returns, the work repeats more slowly than the period allows for, and the period grows. */
static inline bool tl_demand_end_period(tl_demand *demand, int64_t in_use) {
    int64_t need = tl_demand_need(demand);
    if (demand->given_up != 0 && need >= demand->given_up / 2) {
        demand->period = tl_min_int(8 * demand->period, TL_LONGEST_PERIOD);
        demand->given_up = 0;
    }
    demand->most_need = tl_max_int(demand->most_need, need);
    bool shrunk = demand->most_need > TL_SMALL_CACHE && need < demand->most_need / 2;
    if (shrunk) {
        demand->given_up = demand->most_need;
        demand->most_need = need;
    }
    demand->previous = demand->current;
    demand->current.peak = in_use;
    demand->current.fall = 0;
    demand->left = demand->period;
    return shrunk;
}

/* Call these two around each allocation. The first gives true at the end of a period. */
static inline bool tl_demand_before(tl_demand *demand, int64_t in_use) {
    demand->current.fall = tl_max_int(demand->current.fall, demand->current.peak - in_use);
    return --demand->left == 0;
}

static inline void tl_demand_after(tl_demand *demand, int64_t in_use) {
    demand->current.peak = tl_max_int(demand->current.peak, in_use);
}

#endif
