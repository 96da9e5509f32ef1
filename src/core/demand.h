/* Tracks the working set of a context's recent calls, which sizes its cache of freed blocks.
 *
 * The "need" is the largest drop of the bytes in use from an earlier peak: 100 MB of weights and
 * then 10 MB of temporaries that are freed make a need of 10 MB. It therefore counts temporaries,
 * which are freed again, and not weights or results that are kept. Time is measured in allocations
 * and divided into periods, and "recent" means the current period and the previous one. Only the
 * thread that is inside the context touches the struct. */
#ifndef TL_CORE_DEMAND_H
#define TL_CORE_DEMAND_H

#include "kernels/arithmetic.h"

enum { TL_FIRST_PERIOD = 1 << 11, TL_PERIOD_GROWTH = 8, TL_LONGEST_PERIOD = 1 << 17 };

/* A cache of this size is not worth trimming. */
enum { TL_SMALL_CACHE = 4 << 20 };

/* The margin is this fraction of the need, and at least this many bytes. */
enum { TL_MARGIN_DIVISOR = 4, TL_LEAST_MARGIN = 1 << 20 };

typedef struct tl_demand {
    struct {
        int64_t peak, drop;
    } current, previous;
    int64_t period, remaining; /* in allocations */
    int64_t max_need;          /* since the cache was last emptied */
    int64_t need_when_emptied; /* `max_need` at that time, or zero */
} tl_demand;

static inline int64_t tl_demand_peak(const tl_demand *demand) {
    return tl_max_int(demand->current.peak, demand->previous.peak);
}

static inline int64_t tl_demand_need(const tl_demand *demand) {
    return tl_max_int(demand->current.drop, demand->previous.drop);
}

/* By how much the bytes in use plus the cached bytes may exceed the peak. */
static inline int64_t tl_demand_margin(const tl_demand *demand) {
    return tl_max_int(tl_demand_need(demand) / TL_MARGIN_DIVISOR, TL_LEAST_MARGIN);
}

/* Returns true if the need has halved, so that the cache should be emptied. If the old need then
 * returns, the workload repeats with a longer cycle than the period, and the period grows. */
static inline bool tl_demand_end_period(tl_demand *demand, int64_t in_use) {
    int64_t need = tl_demand_need(demand);
    if (demand->need_when_emptied != 0 && need >= demand->need_when_emptied / 2) {
        demand->period = tl_min_int(TL_PERIOD_GROWTH * demand->period, TL_LONGEST_PERIOD);
        demand->need_when_emptied = 0;
    }
    demand->max_need = tl_max_int(demand->max_need, need);
    bool shrunk = demand->max_need > TL_SMALL_CACHE && need < demand->max_need / 2;
    if (shrunk) {
        demand->need_when_emptied = demand->max_need;
        demand->max_need = need;
    }
    demand->previous = demand->current;
    demand->current.peak = in_use;
    demand->current.drop = 0;
    demand->remaining = demand->period;
    return shrunk;
}

/* Call these two before and after each allocation. The first returns true at the end of a
 * period. */
static inline bool tl_demand_before(tl_demand *demand, int64_t in_use) {
    demand->current.drop = tl_max_int(demand->current.drop, demand->current.peak - in_use);
    demand->remaining--;
    return demand->remaining == 0;
}

static inline void tl_demand_after(tl_demand *demand, int64_t in_use) {
    demand->current.peak = tl_max_int(demand->current.peak, in_use);
}

#endif
