/* A barrier's control block: see docs/internals/locks.md. */
#ifndef TL_SHM_CONTROL_BARRIER_H
#define TL_SHM_CONTROL_BARRIER_H

#include "shm/control/event.h"
#include "shm/control/members.h"

/* The fields of `state`. Passing and resetting both begin a new round. Newcomers are nonzero, and
 * change, each time a party joins during the round. */
#define TL_BARRIER_WAITING UINT64_C(0xfff)
#define TL_BARRIER_BROKEN (UINT64_C(1) << 12)
#define TL_BARRIER_NEWCOMER (UINT64_C(1) << 13)
#define TL_BARRIER_PASSED (UINT64_C(1) << 23) /* the round before this one passed */
#define TL_BARRIER_ROUND (UINT64_C(1) << 24)
#define TL_BARRIER_NEWCOMERS (TL_BARRIER_PASSED - TL_BARRIER_NEWCOMER)

/* Enough for a full round, and for all of the round before that have yet to wake. */
enum { TL_BARRIER_TICKETS = 2 * TL_MAX_PARTICIPANTS };

/* Keeps a waiter's result for however long it is stopped. */
typedef struct tl_ticket {
    tl_word owner;
    _Atomic uint64_t round; /* as in `state`. A reset of that round adds TL_BARRIER_BROKEN. */
} tl_ticket;

typedef struct tl_barrier_control {
    _Atomic uint64_t state;
    tl_event moved;
    tl_turn turn;
    tl_member_table parties;
    tl_member_table openers;
    tl_ticket tickets[TL_BARRIER_TICKETS];
} tl_barrier_control;

static inline size_t tl_barrier_control_bytes(size_t parties) {
    (void)parties;
    return sizeof(tl_barrier_control);
}

#endif
