/* What waiters sleep on, as it is stored: see docs/internals/events.md. */
#ifndef TL_SHM_CONTROL_EVENT_H
#define TL_SHM_CONTROL_EVENT_H

#include <stdatomic.h>
#include <stdint.h>

/* An event count on a futex. The bits above the two flags count signals. */
typedef _Atomic uint32_t tl_event;

enum {
    TL_EVENT_SLEEPING = 1, /* a waiter may be asleep */
    TL_EVENT_CROWDED = 2,  /* several may be */
    TL_EVENT_STEP = 4,
};

#endif
