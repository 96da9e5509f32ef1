/* The profiler's table: calls, time and FLOPs for each operation of one context. */
#ifndef TL_CORE_PROFILE_H
#define TL_CORE_PROFILE_H

#include "tenlane/profile.h"

/* The bodies of tl_profile_start and tl_profile_stop. */
tl_status tl_profile_reset(tl_context *ctx);
void tl_profile_discard(tl_context *ctx);

/* Adds the public call that is ending to the profile. */
void tl_profile_call(tl_context *ctx);

/* What the profiler shares with the runner of models, which keeps a table of nodes in it. */
typedef struct tl_profile_by_node {
    double flops;       /* of all calls so far */
    const char *kernel; /* the last one that a call named */
    void *table;
    void (*release)(void *table); /* set with `table` */
} tl_profile_by_node;

/* NULL unless the context is being profiled. */
tl_profile_by_node *tl_profile_nodes(const tl_context *ctx);

#endif
