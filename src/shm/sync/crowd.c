/* Taking turns at the liveness checks of a wait. */
#include "shm/sync/crowd.h"

/* Up to this many parties or permits, every waiter checks, and so learns of a death sooner. */
enum { SMALL_CAPACITY = 8 };

/* A little under the longest sleep, so that a lone waiter checks each time that it wakes. */
enum { TURN_NS = TL_LONGEST_SLEEP_NS / 10 * 9 };

typedef struct crowd_job {
    tl_turn *turn;
    uint64_t seen; /* the turn when the wait began, or after this waiter's last */
    tl_attempt_fn *attempt;
    void *job;
} crowd_job;

static tl_status attempt_in_turn(tl_context *ctx, void *argument, bool check_liveness) {
    crowd_job *self = argument;
    bool has_turn = check_liveness && tl_take_turn(self->turn, TURN_NS);
    if (has_turn) {
        self->seen = atomic_load(self->turn);
    }
    return self->attempt(ctx, self->job, has_turn);
}

tl_status tl_wait_in_crowd(tl_context *ctx, tl_segment *segment, tl_event *event, tl_turn *turn,
                           int64_t timeout_ns, const char *what, tl_attempt_fn *attempt,
                           void *job) {
    tl_mapping *mapping = &segment->mapping;
    if (segment->layout.contents.capacity <= SMALL_CAPACITY) {
        return tl_wait(ctx, mapping, event, timeout_ns, what, attempt, job);
    }
    crowd_job self = {turn, atomic_load(turn), attempt, job};
    tl_status status = tl_wait(ctx, mapping, event, timeout_ns, what, attempt_in_turn, &self);
    if (status != TL_ERR_TIMEOUT ||
        !atomic_compare_exchange_strong(turn, &self.seen, self.seen + 1)) {
        return status;
    }
    status = attempt(ctx, job, true);
    return status == TL_AGAIN ? TL_ERR_TIMEOUT : status;
}
