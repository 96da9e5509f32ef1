/* A queue's control block: see docs/internals/queue.md. */
#ifndef TL_SHM_CONTROL_QUEUE_H
#define TL_SHM_CONTROL_QUEUE_H

#include "shm/control/event.h"
#include "shm/control/members.h"
#include "shm/control/slot.h"

/* `slots` is followed by an error text for each slot. */
typedef struct tl_queue_control {
    _Atomic uint64_t next_sequence;
    tl_event filled;
    _Alignas(64) tl_event emptied;
    _Atomic uint32_t expected_consumers;
    _Alignas(64) _Atomic uint32_t closed;
    _Atomic uint32_t expected_producers;
    _Atomic uint64_t abandoned, lost;
    tl_member_table producers, consumers;
    _Alignas(64) tl_word slots[];
} tl_queue_control;

static inline size_t tl_queue_control_bytes(size_t slots) {
    return sizeof(tl_queue_control) + slots * (sizeof(tl_word) + TL_ERROR_TEXT_BYTES);
}

#endif
