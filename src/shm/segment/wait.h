/* Waiting for other processes. A killed process cannot signal a futex. Waits therefore time out
 * early, and check between sleeps that the peers they depend on are alive. */
#ifndef TL_SHM_SEGMENT_WAIT_H
#define TL_SHM_SEGMENT_WAIT_H

#include "shm/control/members.h"
#include "shm/segment/cancellation.h"
#include "shm/segment/mapping.h"

/* An attempt must be repeated. This status never reaches the user. */
#define TL_AGAIN ((tl_status)UINT32_MAX)

enum { TL_SPIN_NS = 20000, TL_NAME_POLL_NS = 10000000, TL_LONGEST_SLEEP_NS = 100000000 };

/* Wakes all waiters. Call it after the change that they wait for. It makes a system call only if
 * one may be asleep. */
void tl_event_signal(tl_event *event);

/* The same, but wakes one sleeper. Call it once for each thing that became available, on an event
 * whose waiters can all use any such thing. */
void tl_event_signal_one(tl_event *event);

/* One attempt at an operation, which returns TL_AGAIN to keep waiting. It may probe for dead
 * members, which takes system calls, only if `check_liveness` is set. */
typedef tl_status tl_attempt_fn(tl_context *ctx, void *job, bool check_liveness);

/* Repeats `attempt` whenever `event` is signalled or a liveness check is due. The last attempt
 * before a timeout always checks liveness. `what` completes the message "timed out waiting for".
 * Unless the timeout is zero, cancellation ends it before any attempt, the first included. */
tl_status tl_wait(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                  const char *what, tl_attempt_fn *attempt, void *job);

/* The same for an attempt that only looks and takes nothing, and so passes its wake-up on. */
tl_status tl_wait_ready(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                        const char *what, tl_attempt_fn *attempt, void *job);

/* The check that tl_wait starts with, for a call that takes a step before it waits. */
tl_status tl_check_cancelled(tl_context *ctx, int64_t timeout_ns, const char *what,
                             const char *name);

/* True at a fixed interval for each handle, so that a series of short waits still checks
 * liveness. */
bool tl_liveness_check_is_due(tl_mapping *mapping, int64_t now);

/* Whether the caller is to check for dead members on behalf of all waiters. If so, the next turn
 * comes after `pause_ns`, which is at most TL_LONGEST_SLEEP_NS, whatever becomes of the caller. */
bool tl_take_turn(tl_turn *turn, int64_t pause_ns);

/* Exponential backoff, for conditions that have no event. */
typedef struct tl_backoff {
    int64_t deadline, pause, longest_pause;
    int64_t cancellable_pause; /* shorter pauses ignore cancellation */
    tl_cancel_watch watch;
    bool cancelled; /* that is why it ended */
} tl_backoff;

tl_backoff tl_backoff_for(int64_t timeout_ns, int64_t longest_pause_ns);

/* The backoff for waiting while another process removes a name, which normally takes
 * microseconds. Cancellation ends it only once it has taken far longer, so that a cancelled context
 * can still clean up. */
tl_backoff tl_backoff_for_removal(void);

/* Lets the context's cancellation end the backoff. tl_check_backoff then fails if it did. */
void tl_backoff_watch(tl_backoff *backoff, const tl_context *ctx);
tl_status tl_check_backoff(tl_context *ctx, const tl_backoff *backoff, const char *name);

/* Both sleep once, or return false if the deadline has passed or the wait is cancelled. The second
 * also ends on a futex wake of `word`. */
bool tl_back_off(tl_backoff *backoff);
bool tl_back_off_while(tl_backoff *backoff, const _Atomic uint32_t *word, uint32_t seen);

#endif
