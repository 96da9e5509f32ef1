/* A group's control block and buffers: see docs/internals/group.md. */
#ifndef TL_SHM_CONTROL_GROUP_H
#define TL_SHM_CONTROL_GROUP_H

#include "shm/control/event.h"
#include "shm/control/members.h"

/* The fields of `state`. Once it has a cause, it never changes again. */
#define TL_GROUP_WAITING UINT64_C(0xffff)
#define TL_GROUP_CULPRIT (UINT64_C(1) << 16) /* the rank that broke it */
#define TL_GROUP_CAUSE (UINT64_C(1) << 32)
#define TL_GROUP_ROUND (UINT64_C(1) << 40) /* it wraps: no rank is ever two rounds behind */

typedef enum { TL_RANK_DIED = 1, TL_RANK_LEFT, TL_RANK_STALLED } tl_group_cause;

/* A rank's own cache line. */
typedef struct tl_seat {
    tl_word owner;          /* set once */
    _Atomic uint64_t round; /* as in `state`: the first that the rank has not arrived at */
    uint64_t unused[6];
} tl_seat;

typedef struct tl_group_control {
    _Atomic uint64_t state;
    tl_event moved;
    tl_turn turn;
    uint64_t unused[5];
    tl_seat seats[];
} tl_group_control;

/* What a rank was called with. Only `traits` may differ among the ranks. */
typedef struct tl_request {
    uint32_t collective, parameter; /* the parameter is the reduction or the root */
    uint64_t count, bytes;
    uint64_t signature; /* a hash of the dtypes and shapes */
    uint64_t traits;    /* a hash of the axis orders, instruction set and floating-point mode */
    uint32_t refusal;   /* the status of a call that failed early. The payload has its message. */
    uint32_t unused[5];
} tl_request;

/* Each rank has two, for even and odd rounds. */
typedef struct tl_group_buffer {
    tl_request request;
    char payload[];
} tl_group_buffer;

static inline size_t tl_group_control_bytes(size_t ranks) {
    return sizeof(tl_group_control) + ranks * sizeof(tl_seat);
}

/* Small enough to stay in the L2 cache, with room for a cache line for each rank. */
static inline size_t tl_group_payload_bytes(size_t ranks) {
    return ranks <= 32 ? (size_t)256 * 1024 : (size_t)64 * TL_MAX_PARTICIPANTS;
}

static inline size_t tl_group_buffer_bytes(size_t ranks) {
    return sizeof(tl_group_buffer) + tl_group_payload_bytes(ranks);
}

#endif
