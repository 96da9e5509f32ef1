/* Waiting for other processes: spinning, futex sleeps and liveness checks. */
#include "shm/segment/wait.h"

#include "os/clock.h"
#include "os/futex.h"
#include "os/spin.h"

enum { SLEEPING = 1, SIGNAL_STEP = 2, FIRST_PAUSE_NS = 100000, LIVENESS_CHECK_NS = 10000000 };

enum { SPINS_BEFORE_SKIPPING = 4, SPIN_RETRY_PERIOD = 16 };

#define REMOVAL_TIMEOUT_NS (INT64_C(10) * TL_NS_PER_SECOND)

static int64_t deadline_after(int64_t now, int64_t timeout_ns) {
    return timeout_ns < 0 || timeout_ns > INT64_MAX - now ? INT64_MAX : now + timeout_ns;
}

/* SLEEPING is a flag, because a killed waiter would leave a count of sleepers too high for ever. A
 * waiter that goes to sleep between the clear and the wake has set the flag again. */
void tl_event_signal(tl_event *event) {
    if (atomic_fetch_add(event, SIGNAL_STEP) & SLEEPING) {
        atomic_fetch_and(event, ~(uint32_t)SLEEPING);
        tl_os_futex_wake(event, INT32_MAX, TL_FUTEX_SHARED);
    }
}

static void sleep_on(tl_event *event, uint32_t seen, int64_t duration) {
    if (atomic_compare_exchange_strong(event, &seen, seen | SLEEPING)) {
        tl_os_futex_wait(event, seen | SLEEPING, duration, TL_FUTEX_SHARED);
    }
}

/* Relaxed: a race between threads only causes an extra check. */
bool tl_liveness_check_is_due(tl_mapping *mapping, int64_t now) {
    if (now < atomic_load_explicit(&mapping->next_liveness_check, memory_order_relaxed)) {
        return false;
    }
    atomic_store_explicit(&mapping->next_liveness_check, now + LIVENESS_CHECK_NS,
                          memory_order_relaxed);
    return true;
}

/* If spinning keeps failing, the peer is slow or needs this core, so most waits then skip it.
 * Relaxed, because the count is only a hint. */
static bool is_worth_spinning(tl_mapping *mapping) {
    uint32_t waits = atomic_load_explicit(&mapping->waits_since_spin_hit, memory_order_relaxed);
    atomic_store_explicit(&mapping->waits_since_spin_hit, waits + 1, memory_order_relaxed);
    return waits < SPINS_BEFORE_SKIPPING || waits % SPIN_RETRY_PERIOD == 0;
}

tl_status tl_wait(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                  const char *what, tl_attempt_fn *attempt, void *job) {
    /* The event is read before each attempt, so any change that the attempt misses prevents the
     * sleep. */
    uint32_t seen = atomic_load(event);
    tl_status status = attempt(ctx, job, false);
    if (status != TL_AGAIN) {
        return status;
    }
    int64_t now = tl_os_now_ns(), deadline = deadline_after(now, timeout_ns);
    int64_t spin_end = tl_min_int(now + (is_worth_spinning(mapping) ? TL_SPIN_NS : 0), deadline);
    int64_t interval = LIVENESS_CHECK_NS;
    int64_t liveness_check_time = tl_min_int(now + interval, deadline);
    do {
        if (now < spin_end) {
            if (tl_os_spin_while(event, seen, spin_end - now)) {
                atomic_store_explicit(&mapping->waits_since_spin_hit, 0, memory_order_relaxed);
            }
        } else if (now < liveness_check_time) {
            sleep_on(event, seen, liveness_check_time - now);
        }
        now = tl_os_now_ns();
        bool check_liveness = now >= spin_end && tl_liveness_check_is_due(mapping, now);
        if (now >= liveness_check_time) {
            check_liveness = true;
            interval = tl_min_int(2 * interval, TL_LONGEST_SLEEP_NS);
            liveness_check_time = tl_min_int(now + interval, deadline);
        }
        seen = atomic_load(event);
        status = attempt(ctx, job, check_liveness);
    } while (status == TL_AGAIN && now < deadline);
    TL_REQUIRE(ctx, status != TL_AGAIN, TL_ERR_TIMEOUT, "timed out waiting for %s %s", what,
               tl_quote(mapping->name).text);
    return status;
}

tl_backoff tl_backoff_for(int64_t timeout_ns, int64_t longest_pause_ns) {
    return (tl_backoff){deadline_after(tl_os_now_ns(), timeout_ns), FIRST_PAUSE_NS,
                        longest_pause_ns};
}

tl_backoff tl_backoff_for_removal(void) {
    return tl_backoff_for(REMOVAL_TIMEOUT_NS, TL_NAME_POLL_NS);
}

bool tl_back_off_while(tl_backoff *backoff, const _Atomic uint32_t *word, uint32_t seen) {
    int64_t left = backoff->deadline - tl_os_now_ns();
    if (left <= 0) {
        return false;
    }
    tl_os_futex_wait(word, seen, tl_min_int(backoff->pause, left), TL_FUTEX_SHARED);
    backoff->pause = tl_min_int(2 * backoff->pause, backoff->longest_pause);
    return true;
}

bool tl_back_off(tl_backoff *backoff) {
    const _Atomic uint32_t never_changes = 0;
    return tl_back_off_while(backoff, &never_changes, 0);
}
