/* Waiting for other processes: spinning, futex sleeps and liveness checks. */
#include "shm/segment/wait.h"

#include "os/clock.h"
#include "os/futex.h"
#include "os/spin.h"

enum { FIRST_PAUSE_NS = 100000, LIVENESS_CHECK_NS = 10000000 };

enum { SPINS_BEFORE_SKIPPING = 4, SPIN_RETRY_PERIOD = 16 };

#define REMOVAL_TIMEOUT_NS (INT64_C(10) * TL_NS_PER_SECOND)

static int64_t deadline_after(int64_t now, int64_t timeout_ns) {
    return timeout_ns < 0 || timeout_ns > INT64_MAX - now ? INT64_MAX : now + timeout_ns;
}

/* Sleepers set flags, because a killed one would leave a count too high for ever. A waiter that
 * goes to sleep between the clear and the wake has set a flag again. */
static void wake_all(tl_event *event) {
    atomic_fetch_and(event, ~(uint32_t)(TL_EVENT_SLEEPING | TL_EVENT_CROWDED));
    tl_os_futex_wake(event, INT32_MAX, TL_FUTEX_SHARED);
}

void tl_event_signal(tl_event *event) {
    if (atomic_fetch_add(event, TL_EVENT_STEP) & TL_EVENT_SLEEPING) {
        wake_all(event);
    }
}

/* In a crowd the flags stay set until a wake finds no one. They are never cleared without waking
 * all, because someone may just have gone to sleep. */
void tl_event_signal_one(tl_event *event) {
    uint32_t flags = atomic_fetch_add(event, TL_EVENT_STEP);
    if ((flags & TL_EVENT_SLEEPING) &&
        !((flags & TL_EVENT_CROWDED) && tl_os_futex_wake(event, 1, TL_FUTEX_SHARED))) {
        wake_all(event);
    }
}

typedef struct waiter {
    tl_event *event;
    tl_cancel_watch watch;
    uint32_t slept_on; /* the event's value at the last sleep, or zero */
} waiter;

/* A waiter that finds the event as it left it has only found its own flag. */
static void sleep_on(waiter *self, uint32_t seen, int64_t duration) {
    bool has_company = (seen & TL_EVENT_SLEEPING) && seen != self->slept_on;
    uint32_t flagged = seen | (has_company ? TL_EVENT_CROWDED : TL_EVENT_SLEEPING);
    if (atomic_compare_exchange_strong(self->event, &seen, flagged)) {
        self->slept_on = flagged;
        tl_sleep_unless_cancelled(self->watch, self->event, flagged, duration);
    }
}

/* For a waiter that leaves without what a signal may have woken it for. */
static void pass_wake_on(const waiter *self) {
    if (self->slept_on != 0 &&
        atomic_load(self->event) / TL_EVENT_STEP != self->slept_on / TL_EVENT_STEP) {
        tl_event_signal_one(self->event);
    }
}

/* Relaxed: a race between threads only causes an extra check. */
static bool is_overdue(tl_mapping *mapping, int64_t now, int64_t slack) {
    if (now - slack < atomic_load_explicit(&mapping->next_liveness_check, memory_order_relaxed)) {
        return false;
    }
    atomic_store_explicit(&mapping->next_liveness_check, now + LIVENESS_CHECK_NS,
                          memory_order_relaxed);
    return true;
}

bool tl_liveness_check_is_due(tl_mapping *mapping, int64_t now) {
    return is_overdue(mapping, now, 0);
}

/* A time that is too far ahead is from another clock, as after a reboot or in another time
 * namespace, and counts as past. */
bool tl_take_turn(tl_turn *turn, int64_t pause_ns) {
    uint64_t due = atomic_load(turn), now = (uint64_t)tl_os_now_ns();
    return due - now > TL_LONGEST_SLEEP_NS &&
           atomic_compare_exchange_strong(turn, &due, now + (uint64_t)pause_ns);
}

/* If spinning keeps failing, the peer is slow or needs this core, so most waits then skip it. A new
 * handle that finds a crowd asleep knows that already. Relaxed, since the count is only a hint. */
static bool is_worth_spinning(tl_mapping *mapping, bool is_crowded) {
    uint32_t waits = atomic_load_explicit(&mapping->waits_since_spin_hit, memory_order_relaxed);
    if (waits == 0) {
        waits = is_crowded ? SPINS_BEFORE_SKIPPING + 1 : 1;
    }
    atomic_store_explicit(&mapping->waits_since_spin_hit, waits + 1, memory_order_relaxed);
    return waits <= SPINS_BEFORE_SKIPPING || waits % SPIN_RETRY_PERIOD == 0;
}

static tl_status fail_cancelled(tl_context *ctx, const char *what, const char *name) {
    return tl_fail(ctx, TL_ERR_CANCELLED, "cancelled while waiting for %s %s", what,
                   tl_quote(name).text);
}

tl_status tl_check_cancelled(tl_context *ctx, int64_t timeout_ns, const char *what,
                             const char *name) {
    return timeout_ns != 0 && tl_is_cancelled(ctx) ? fail_cancelled(ctx, what, name) : TL_OK;
}

static tl_status wait_for(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                          const char *what, tl_attempt_fn *attempt, void *job, bool takes) {
    waiter self = {.event = event};
    if (timeout_ns != 0) {
        self.watch = tl_watch_cancellation(ctx);
    }
    if (tl_was_cancelled(self.watch)) {
        return fail_cancelled(ctx, what, mapping->name);
    }
    /* The event is read before each attempt, so any change that the attempt misses prevents the
     * sleep. */
    uint32_t seen = atomic_load(event);
    tl_status status = attempt(ctx, job, false);
    if (status != TL_AGAIN) {
        return status;
    }
    int64_t now = tl_os_now_ns(), deadline = deadline_after(now, timeout_ns);
    const bool is_crowded = seen & TL_EVENT_CROWDED;
    int64_t spin_ns = is_worth_spinning(mapping, is_crowded) ? TL_SPIN_NS : 0;
    int64_t spin_end = tl_min_int(now + spin_ns, deadline);
    /* Those who are already asleep make checks, so one who joins a crowd makes the fewest. */
    const int64_t slack = is_crowded ? TL_LONGEST_SLEEP_NS - LIVENESS_CHECK_NS : 0;
    int64_t interval = LIVENESS_CHECK_NS + slack;
    int64_t liveness_check_time = tl_min_int(now + interval, deadline);
    /* A check that is due comes before the first sleep, or a series of waits that are all cancelled
     * would never make one. */
    if (spin_end == now && is_overdue(mapping, now, slack)) {
        liveness_check_time = now;
        interval /= 2;
    }
    do {
        if (now < spin_end) {
            if (tl_os_spin_while(event, seen, spin_end - now)) {
                atomic_store_explicit(&mapping->waits_since_spin_hit, 1, memory_order_relaxed);
            }
        } else if (now < liveness_check_time) {
            sleep_on(&self, seen, liveness_check_time - now);
        }
        if (tl_was_cancelled(self.watch)) {
            status = fail_cancelled(ctx, what, mapping->name);
            break;
        }
        now = tl_os_now_ns();
        bool check_liveness = now >= spin_end && is_overdue(mapping, now, slack);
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
    if (status != TL_OK || !takes) {
        pass_wake_on(&self);
    }
    return status;
}

tl_status tl_wait(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                  const char *what, tl_attempt_fn *attempt, void *job) {
    return wait_for(ctx, mapping, event, timeout_ns, what, attempt, job, true);
}

tl_status tl_wait_ready(tl_context *ctx, tl_mapping *mapping, tl_event *event, int64_t timeout_ns,
                        const char *what, tl_attempt_fn *attempt, void *job) {
    return wait_for(ctx, mapping, event, timeout_ns, what, attempt, job, false);
}

tl_backoff tl_backoff_for(int64_t timeout_ns, int64_t longest_pause_ns) {
    return (tl_backoff){.deadline = deadline_after(tl_os_now_ns(), timeout_ns),
                        .pause = FIRST_PAUSE_NS,
                        .longest_pause = longest_pause_ns};
}

tl_backoff tl_backoff_for_removal(void) {
    tl_backoff backoff = tl_backoff_for(REMOVAL_TIMEOUT_NS, TL_NAME_POLL_NS);
    backoff.cancellable_pause = backoff.longest_pause;
    return backoff;
}

void tl_backoff_watch(tl_backoff *backoff, const tl_context *ctx) {
    backoff->watch = tl_watch_cancellation(ctx);
}

tl_status tl_check_backoff(tl_context *ctx, const tl_backoff *backoff, const char *name) {
    return backoff->cancelled ? fail_cancelled(ctx, "the name", name) : TL_OK;
}

bool tl_back_off_while(tl_backoff *backoff, const _Atomic uint32_t *word, uint32_t seen) {
    int64_t left = backoff->deadline - tl_os_now_ns();
    if (left <= 0) {
        return false;
    }
    tl_cancel_watch watch =
        backoff->pause >= backoff->cancellable_pause ? backoff->watch : (tl_cancel_watch){0};
    tl_sleep_unless_cancelled(watch, word, seen, tl_min_int(backoff->pause, left));
    backoff->pause = tl_min_int(2 * backoff->pause, backoff->longest_pause);
    backoff->cancelled = tl_was_cancelled(watch);
    return !backoff->cancelled;
}

bool tl_back_off(tl_backoff *backoff) {
    const _Atomic uint32_t never_changes = 0;
    return tl_back_off_while(backoff, &never_changes, 0);
}
