/* A barrier's control block: see docs/internals/locks.md. */
#ifndef TL_SHM_CONTROL_BARRIER_H
#define TL_SHM_CONTROL_BARRIER_H

#include "shm/control/event.h"
#include "shm/control/members.h"

typedef struct tl_barrier_control {
    _Atomic uint64_t state;
    tl_event moved;
    tl_member_table parties;
} tl_barrier_control;

static inline size_t tl_barrier_control_bytes(size_t parties) {
    (void)parties;
    return sizeof(tl_barrier_control);
}

#endif
