/* A group's rounds. Arriving, passing, withdrawing and breaking are each one CAS of the state, so a
 * round passes for every rank or for none. */
#include "shm/group/round.h"

#include "shm/segment/member.h"
#include "shm/sync/crowd.h"

static const char AWAITED[] = "the other ranks of";

/* In the middle of a call, a rank is given this long whatever the timeout and the cancellation. It
 * is counted in slices, so that suspending the whole job uses up only one. */
enum { PATIENCE_NS = 1000000000, PATIENCE_SLICES = 10 };

static uint64_t round_of(uint64_t state) {
    return state & ~(TL_GROUP_ROUND - 1);
}

static uint32_t cause_of(uint64_t state) {
    return (uint32_t)(state % TL_GROUP_ROUND / TL_GROUP_CAUSE);
}

static uint64_t broken(uint64_t state, tl_group_cause cause, uint32_t culprit) {
    return round_of(state) | cause * TL_GROUP_CAUSE | culprit * TL_GROUP_CULPRIT;
}

void tl_break_group(const tl_segment *segment, tl_group_cause cause, uint32_t culprit) {
    tl_group_control *control = segment->control;
    uint64_t state = atomic_load(&control->state);
    while (cause_of(state) == 0 &&
           !atomic_compare_exchange_weak(&control->state, &state, broken(state, cause, culprit))) {
    }
    tl_event_signal(&control->moved);
}

bool tl_probe_group(const tl_segment *segment) {
    tl_group_control *control = segment->control;
    tl_probes probes = {0};
    for (uint32_t rank = 0; rank < segment->layout.contents.capacity; rank++) {
        uint64_t id = tl_word_number(atomic_load(&control->seats[rank].owner));
        if (id != 0 && tl_is_dead_in_scan(&segment->mapping, &probes, id)) {
            tl_break_group(segment, TL_RANK_DIED, rank);
            break;
        }
    }
    return cause_of(atomic_load(&control->state)) != 0;
}

static tl_status fail_broken(tl_context *ctx, const tl_group *group, uint64_t state) {
    uint32_t cause = cause_of(state);
    return tl_fail(ctx, TL_ERR_PEER_DIED, "rank %" PRIu64 " of %s %s",
                   state % TL_GROUP_CAUSE / TL_GROUP_CULPRIT,
                   tl_quote(group->segment->mapping.name).text,
                   cause == TL_RANK_LEFT      ? "has destroyed its handle"
                   : cause == TL_RANK_STALLED ? "stalled in the middle of a call"
                                              : "has died");
}

/* A round that has passed stays so, even if the group broke afterwards. */
static tl_status outcome(tl_context *ctx, const tl_group *group, uint64_t state) {
    if (round_of(state) != group->round) {
        return TL_OK;
    }
    return cause_of(state) != 0 ? fail_broken(ctx, group, state) : TL_AGAIN;
}

static tl_status try_to_pass(tl_context *ctx, void *argument, bool check_liveness) {
    const tl_group *group = argument;
    tl_group_control *control = group->segment->control;
    if (check_liveness && round_of(atomic_load(&control->state)) == group->round) {
        tl_probe_group(group->segment);
    }
    return outcome(ctx, group, atomic_load(&control->state));
}

static tl_status wait_to_pass(tl_context *ctx, tl_group *group, int64_t timeout_ns) {
    tl_group_control *control = group->segment->control;
    return tl_wait_in_crowd(ctx, group->segment, &control->moved, &control->turn, timeout_ns,
                            AWAITED, try_to_pass, group);
}

/* Relaxed, because a seat's round only says whom a message names. */
static void note_round(const tl_group *group, uint64_t round) {
    tl_group_control *control = group->segment->control;
    atomic_store_explicit(&control->seats[group->rank].round, round, memory_order_relaxed);
}

/* The first other rank that has not arrived, or else the last. A rank notes its arrival after it
 * has counted, and so may still be a round behind. */
static uint32_t late_rank(const tl_group *group) {
    tl_group_control *control = group->segment->control;
    uint32_t late = group->rank;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        if (rank != group->rank) {
            late = rank;
            if (atomic_load(&control->seats[rank].round) != group->round + TL_GROUP_ROUND) {
                break;
            }
        }
    }
    return late;
}

/* Returns TL_AGAIN unless the caller is the last. */
static tl_status arrive(tl_context *ctx, const tl_group *group) {
    tl_group_control *control = group->segment->control;
    uint64_t state = atomic_load(&control->state), next;
    bool is_last;
    do {
        if (cause_of(state) != 0) {
            return fail_broken(ctx, group, state);
        }
        /* Only the ranks waiting can differ, or the caller would pass and read an old buffer. */
        TL_REQUIRE(ctx, state - group->round < group->size, TL_ERR_FORMAT, "segment %s is damaged",
                   tl_quote(group->segment->mapping.name).text);
        is_last = (state & TL_GROUP_WAITING) + 1 == group->size;
        next = is_last ? group->round + TL_GROUP_ROUND : state + 1;
    } while (!atomic_compare_exchange_weak(&control->state, &state, next));
    if (is_last) {
        tl_event_signal(&control->moved);
    }
    note_round(group, group->round + TL_GROUP_ROUND);
    return is_last ? TL_OK : TL_AGAIN;
}

/* Takes the caller out of the round and returns `cause`, unless the round has just ended. */
static tl_status withdraw(tl_context *ctx, const tl_group *group, tl_status cause) {
    tl_group_control *control = group->segment->control;
    uint64_t state = atomic_load(&control->state);
    do {
        tl_status status = outcome(ctx, group, state);
        if (status != TL_AGAIN) {
            return status;
        }
    } while (!atomic_compare_exchange_weak(&control->state, &state, state - 1));
    note_round(group, group->round);
    uint32_t late = late_rank(group);
    TL_REQUIRE(ctx, cause != TL_ERR_TIMEOUT, TL_ERR_TIMEOUT,
               "timed out waiting for rank %" PRIu32 " of %s%s", late,
               tl_quote(group->segment->mapping.name).text,
               atomic_load(&control->seats[late].owner) == 0 ? ", which has not opened it" : "");
    return cause;
}

static tl_status count_round(tl_group *group, tl_status status) {
    group->round += status == TL_OK ? TL_GROUP_ROUND : 0;
    return status;
}

tl_status tl_first_round(tl_context *ctx, tl_group *group, int64_t timeout_ns) {
    TL_TRY(tl_check_cancelled(ctx, timeout_ns, AWAITED, group->segment->mapping.name));
    tl_status status = arrive(ctx, group);
    status = status == TL_AGAIN ? wait_to_pass(ctx, group, timeout_ns) : status;
    return count_round(group, tl_gave_up(status) ? withdraw(ctx, group, status) : status);
}

/* Breaks the group, unless the round has just ended. */
static tl_status abandon(tl_context *ctx, const tl_group *group) {
    tl_group_control *control = group->segment->control;
    uint64_t state = atomic_load(&control->state);
    tl_status status;
    while ((status = outcome(ctx, group, state)) == TL_AGAIN) {
        atomic_compare_exchange_strong(&control->state, &state,
                                       broken(state, TL_RANK_STALLED, late_rank(group)));
        state = atomic_load(&control->state);
    }
    tl_event_signal(&control->moved);
    return status;
}

static tl_status wait_patiently(tl_context *ctx, tl_group *group, int64_t timeout_ns) {
    struct tl_cancellation *cancellation = ctx->cancellation;
    ctx->cancellation = NULL;
    tl_status status = TL_ERR_TIMEOUT;
    for (int slice = 0; slice < PATIENCE_SLICES && status == TL_ERR_TIMEOUT; slice++) {
        status = wait_to_pass(ctx, group, PATIENCE_NS / PATIENCE_SLICES);
    }
    ctx->cancellation = cancellation;
    if (status == TL_ERR_TIMEOUT && (timeout_ns < 0 || timeout_ns > PATIENCE_NS)) {
        status = wait_to_pass(ctx, group, timeout_ns < 0 ? timeout_ns : timeout_ns - PATIENCE_NS);
    }
    return tl_gave_up(status) ? abandon(ctx, group) : status;
}

tl_status tl_next_round(tl_context *ctx, tl_group *group, int64_t timeout_ns) {
    tl_status status = arrive(ctx, group);
    return count_round(group, status == TL_AGAIN ? wait_patiently(ctx, group, timeout_ns) : status);
}
