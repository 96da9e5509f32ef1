/* The profiler's table of nodes. */
#ifndef TL_RUNNER_NODE_PROFILE_H
#define TL_RUNNER_NODE_PROFILE_H

#include "core/profile.h"
#include "runner/arena.h"
#include "runner/step.h"

/* One profiled run. */
typedef struct tl_node_clock {
    tl_profile_by_node *profile;
    tl_node_profile_entry *entries; /* by the nodes' numbers */
    /* What has been put down to nodes so far, which the node around them leaves out. */
    int64_t counted_ns;
    double counted_flops;
} tl_node_clock;

typedef struct tl_node_timer {
    int64_t started_ns;
    double started_flops;
} tl_node_timer;

/* Finds or makes the entries for a model's nodes, on a context that is being profiled. */
tl_status tl_open_clock(tl_context *ctx, uint64_t hash, tl_instruction *const *nodes, size_t count,
                        tl_node_clock *clock);

/* Sorts the table. */
void tl_close_clock(const tl_node_clock *clock);

tl_node_timer tl_start_timer(const tl_node_clock *clock);
void tl_stop_timer(tl_node_clock *clock, const tl_node_timer *timer, size_t number);

#endif
