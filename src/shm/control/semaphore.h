/* A semaphore's control block: see docs/internals/locks.md. */
#ifndef TL_SHM_CONTROL_SEMAPHORE_H
#define TL_SHM_CONTROL_SEMAPHORE_H

#include "shm/control/event.h"
#include "shm/control/members.h"

/* A permit's tag: bit 0 says that it exists, and the bits above count how often it was posted. */
enum { TL_PERMIT_EXISTS = 1, TL_PERMIT_POSTED = 2 };

typedef struct tl_semaphore_control {
    tl_event freed;
    _Atomic uint32_t hint; /* where to start looking */
    tl_turn turn;
    tl_word permits[];
} tl_semaphore_control;

static inline size_t tl_semaphore_control_bytes(size_t limit) {
    return sizeof(tl_semaphore_control) + limit * sizeof(tl_word);
}

#endif
