/* A group's rounds. A round is a barrier: each rank fills its outgoing buffer and arrives, and once
 * all have, each uses the others' until it next arrives. */
#ifndef TL_SHM_GROUP_ROUND_H
#define TL_SHM_GROUP_ROUND_H

#include "shm/control/group.h"
#include "shm/segment/segment.h"
#include "tenlane/group.h"

struct tl_group {
    tl_segment *segment;
    uint64_t process;
    uint32_t rank, size;
    uint64_t round; /* the next to pass, placed as in the state */
    atomic_bool busy;
};

static inline tl_group_buffer *tl_buffer_of_round(const tl_group *group, uint32_t rank,
                                                  uint64_t round) {
    const tl_segment *segment = group->segment;
    size_t index = 2 * (size_t)rank + round / TL_GROUP_ROUND % 2;
    return (tl_group_buffer *)(segment->mapping.base + segment->layout.data_offset +
                               index * segment->layout.buffer_bytes);
}

/* This rank's buffer for the next round. */
static inline tl_group_buffer *tl_outgoing(const tl_group *group) {
    return tl_buffer_of_round(group, group->rank, group->round);
}

/* Any rank's buffer of the last round that passed. */
static inline tl_group_buffer *tl_incoming(const tl_group *group, uint32_t rank) {
    return tl_buffer_of_round(group, rank, group->round - TL_GROUP_ROUND);
}

static inline bool tl_gave_up(tl_status status) {
    return status == TL_ERR_TIMEOUT || status == TL_ERR_CANCELLED;
}

/* A call's first round. A timeout or a cancellation withdraws the rank from it. */
tl_status tl_first_round(tl_context *ctx, tl_group *group, int64_t timeout_ns);

/* Each later one, from which there is no way back. It fails only if the group is lost. */
tl_status tl_next_round(tl_context *ctx, tl_group *group, int64_t timeout_ns);

/* Does nothing if the group is broken already. */
void tl_break_group(const tl_segment *segment, tl_group_cause cause, uint32_t culprit);

/* Probes the ranks, and breaks the group if one is dead. Returns whether it is broken. */
bool tl_probe_group(const tl_segment *segment);

#endif
