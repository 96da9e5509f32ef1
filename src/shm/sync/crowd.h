/* Waiting where one liveness check probes many members. If every waiter made it, idling would cost
 * the square of their number, so they take turns. */
#ifndef TL_SHM_SYNC_CROWD_H
#define TL_SHM_SYNC_CROWD_H

#include "shm/segment/segment.h"
#include "shm/segment/wait.h"

/* As tl_wait, for a barrier or semaphore whose `attempt` signals `event` if it finds a death.
 * Before a timeout it checks liveness unless another waiter has done so during this wait. */
tl_status tl_wait_in_crowd(tl_context *ctx, tl_segment *segment, tl_event *event, tl_turn *turn,
                           int64_t timeout_ns, const char *what, tl_attempt_fn *attempt, void *job);

#endif
