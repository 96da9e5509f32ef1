/* What waiters sleep on, as it is stored: see docs/internals/events.md. */
#ifndef TL_SHM_CONTROL_EVENT_H
#define TL_SHM_CONTROL_EVENT_H

#include <stdatomic.h>
#include <stdint.h>

/* An event count on a futex. Bit 0 says that a waiter may be asleep, and the rest counts
 * signals. */
typedef _Atomic uint32_t tl_event;

#endif
