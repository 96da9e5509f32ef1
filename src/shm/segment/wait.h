/* Waiting on other processes. A death rings no bell, so every sleep is short, and a waiter
 * patrols between sleeps: it asks the kernel whether those that it depends on still live. */
#ifndef TL_SHM_SEGMENT_WAIT_H
#define TL_SHM_SEGMENT_WAIT_H

#include "shm/segment/mapping.h"

/* Not yet. It never reaches the user. */
#define TL_AGAIN ((tl_status)UINT32_MAX)

enum { TL_SPIN_NS = 20000, TL_NAME_POLL_NS = 10000000, TL_LONGEST_SLEEP_NS = 100000000 };

/* Call it after the change that waiters look for. It makes a system call only if one sleeps. */
void tl_event_signal(tl_event *event);

/* Gives TL_AGAIN to go on waiting. Only with `check_liveness` may it look for the dead. */
typedef tl_status tl_attempt_fn(tl_context *ctx, void *job, bool check_liveness);

/* Repeats `attempt` whenever the bell rings. The last attempt before a timeout always patrols.
 * `what` completes "timed out waiting for". */
tl_status tl_wait(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                  const char *what, tl_attempt_fn *attempt, void *job);

/* True once in a while for each handle, however short its waits are. */
bool tl_liveness_check_is_due(tl_mapping *mapping, int64_t now);

/* Sleeps that grow, for what has no bell. */
typedef struct tl_backoff {
    int64_t deadline, pause, longest_pause;
} tl_backoff;

tl_backoff tl_backoff_for(int64_t timeout_ns, int64_t longest_pause_ns);

/* For waiting until another process has removed a name, which takes it microseconds. */
tl_backoff tl_backoff_for_a_step(void);

/* Both return false in place of sleeping once the time is up. The second sleeps on a futex. */
bool tl_back_off(tl_backoff *backoff);
bool tl_back_off_while(tl_backoff *backoff, const _Atomic uint32_t *word, uint32_t seen);

#endif
