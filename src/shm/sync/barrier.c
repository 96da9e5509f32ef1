/* The barrier. Its state is one word, so each transition is one CAS, and all parties see the same
 * result for a round. */
#include "shm/control/barrier.h"
#include "shm/segment/member.h"
#include "shm/sync/crowd.h"

static const char AWAITED[] = "the other parties of";

static tl_status register_opener(tl_context *ctx, tl_segment *barrier, const void *unused) {
    (void)unused;
    tl_barrier_control *control = barrier->control;
    return tl_register_opener(ctx, &barrier->mapping, &control->openers);
}

/* A creator registers before the name appears, since nothing may fail afterwards. */
static tl_status return_registered(tl_context *ctx, tl_segment *barrier, tl_barrier **out) {
    TL_TRY(barrier->created ? TL_OK : register_opener(ctx, barrier, NULL));
    *out = tl_segment_retain(barrier);
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, uint32_t parties,
                        const tl_shared_options *options, tl_barrier **out) {
    tl_contents contents = {.kind = TL_SEGMENT_BARRIER, .capacity = parties};
    tl_segment *barrier;
    TL_TRY(tl_segment_create(ctx, name, &contents, register_opener, NULL, options, &barrier));
    return return_registered(ctx, barrier, out);
}

tl_status tl_barrier_create(tl_context *ctx, const char *name, uint32_t parties,
                            const tl_shared_options *options, tl_barrier **out) {
    return TL_CALL_OUT(ctx, "barrier_create", out, create(ctx, name, parties, options, out));
}

static tl_status open_barrier(tl_context *ctx, const char *name, const tl_shared_options *options,
                              tl_barrier **out) {
    tl_segment *barrier;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_BARRIER, options, &barrier));
    return return_registered(ctx, barrier, out);
}

tl_status tl_barrier_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                          tl_barrier **out) {
    return TL_CALL_OUT(ctx, "barrier_open", out, open_barrier(ctx, name, options, out));
}

/* A party stays in its table, exactly as if its process had died. An opener leaves. */
void tl_barrier_destroy(tl_barrier *barrier) {
    tl_segment_release(barrier);
}

static uint64_t round_of(uint64_t state) {
    return state & ~(TL_BARRIER_ROUND - 1);
}

/* Returns false if a round has begun since the state was `found`: a reset may have cleared the
 * death that the caller saw. */
static bool break_barrier(tl_barrier_control *control, uint64_t found) {
    for (uint64_t state = found; round_of(state) == round_of(found);) {
        if (atomic_compare_exchange_strong(&control->state, &state, state | TL_BARRIER_BROKEN)) {
            tl_event_signal(&control->moved);
            return true;
        }
    }
    return false;
}

/* An opener that died can have been a party only while one is missing. Threads may share a handle,
 * so a round that passed proves that none is, however few handles have joined. */
static bool is_party_gone(const tl_segment *barrier, uint64_t state) {
    tl_barrier_control *control = barrier->control;
    tl_member_counts openers = tl_count_members(&barrier->mapping, &control->openers, UINT64_MAX);
    tl_member_counts parties = tl_count_members(&barrier->mapping, &control->parties, UINT64_MAX);
    bool lacks_party =
        (state & TL_BARRIER_PASSED) == 0 && parties.alive < barrier->layout.contents.capacity;
    return parties.dead > 0 || (openers.dead > 0 && lacks_party);
}

static void break_if_party_died(const tl_segment *barrier) {
    tl_barrier_control *control = barrier->control;
    uint64_t found;
    do {
        found = atomic_load(&control->state);
    } while (is_party_gone(barrier, found) && !break_barrier(control, found));
}

/* A new party may replace one that died waiting, and must not be counted beside it. So it makes the
 * round's last caller check for deaths, which is once for any number of newcomers. */
static void announce_newcomer(tl_barrier_control *control) {
    uint64_t state = atomic_load(&control->state), newcomers;
    do {
        newcomers = (state & TL_BARRIER_NEWCOMERS) % TL_BARRIER_NEWCOMERS + TL_BARRIER_NEWCOMER;
    } while ((state & TL_BARRIER_BROKEN) == 0 &&
             !atomic_compare_exchange_weak(&control->state, &state,
                                           (state & ~TL_BARRIER_NEWCOMERS) | newcomers));
}

static tl_status join(tl_context *ctx, tl_segment *barrier) {
    TL_REQUIRE_POINTER(ctx, barrier);
    tl_barrier_control *control = barrier->control;
    if (!tl_has_joined(&barrier->mapping, 0)) {
        announce_newcomer(control);
    }
    return tl_join_table(ctx, &barrier->mapping, &control->parties, 0, "parties", false);
}

tl_status tl_barrier_join(tl_context *ctx, tl_barrier *barrier) {
    return TL_CALL(ctx, "barrier_join", join(ctx, (tl_segment *)barrier));
}

typedef struct arrival {
    tl_segment *barrier;
    tl_ticket *ticket; /* NULL until the caller has to wait */
    uint64_t round;
} arrival;

/* The scan starts at a ticket that no other waiter of this round or the last started at. */
static tl_status claim_ticket(tl_context *ctx, arrival *job, uint64_t state) {
    tl_barrier_control *control = job->barrier->control;
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &job->barrier->mapping, &member));
    uint64_t owner = tl_word_of(member->id, 0);
    size_t first =
        state / TL_BARRIER_ROUND % 2 * TL_MAX_PARTICIPANTS + (state & TL_BARRIER_WAITING);
    for (size_t step = 0; step < (size_t)2 * TL_BARRIER_TICKETS; step++) {
        tl_ticket *ticket = &control->tickets[(first + step) % TL_BARRIER_TICKETS];
        uint64_t seen = 0;
        if (atomic_compare_exchange_strong(&ticket->owner, &seen, owner) ||
            (step >= TL_BARRIER_TICKETS &&
             tl_replace_if_dead(&job->barrier->mapping, &ticket->owner, seen, owner))) {
            job->ticket = ticket;
            return TL_OK;
        }
    }
    return tl_fail(ctx, TL_ERR_LIMIT, "%d calls are waiting at %s or have yet to wake",
                   TL_BARRIER_TICKETS, tl_quote(job->barrier->mapping.name).text);
}

static tl_status fail_broken(tl_context *ctx, const tl_segment *barrier) {
    return tl_fail(ctx, TL_ERR_PEER_DIED, "a party of %s has died or destroyed its handle",
                   tl_quote(barrier->mapping.name).text);
}

/* The result of a wait, given the current state. A round that is over has passed, unless the reset
 * that ended it marked the ticket first. */
static tl_status wait_result(tl_context *ctx, const arrival *job, uint64_t state) {
    bool is_over = round_of(state) != job->round;
    if ((is_over ? atomic_load(&job->ticket->round) : state) & TL_BARRIER_BROKEN) {
        return fail_broken(ctx, job->barrier);
    }
    return is_over ? TL_OK : TL_AGAIN;
}

static tl_status try_to_pass(tl_context *ctx, void *argument, bool check_liveness) {
    const arrival *job = argument;
    tl_barrier_control *control = job->barrier->control;
    tl_status status = wait_result(ctx, job, atomic_load(&control->state));
    if (status != TL_AGAIN || !check_liveness) {
        return status;
    }
    break_if_party_died(job->barrier);
    return wait_result(ctx, job, atomic_load(&control->state));
}

/* Decrements the waiting count and returns `cause`, unless the round has just ended. */
static tl_status withdraw(tl_context *ctx, const arrival *job, tl_status cause) {
    tl_barrier_control *control = job->barrier->control;
    uint64_t state = atomic_load(&control->state);
    tl_status status;
    while ((status = wait_result(ctx, job, state)) == TL_AGAIN &&
           !atomic_compare_exchange_strong(&control->state, &state, state - 1)) {
    }
    return status == TL_AGAIN ? cause : status;
}

/* The ticket names the round before the caller counts in it, so a reset of that round finds it. */
static tl_status arrive(tl_context *ctx, arrival *job, bool *is_last) {
    tl_barrier_control *control = job->barrier->control;
    uint64_t state = atomic_load(&control->state), next;
    do {
        if (state & TL_BARRIER_BROKEN) {
            return fail_broken(ctx, job->barrier);
        }
        job->round = round_of(state);
        *is_last = (state & TL_BARRIER_WAITING) + 1 >= job->barrier->layout.contents.capacity;
        next = *is_last ? job->round + TL_BARRIER_ROUND + TL_BARRIER_PASSED : state + 1;
        if (!*is_last) {
            TL_TRY(job->ticket != NULL ? TL_OK : claim_ticket(ctx, job, state));
            atomic_store(&job->ticket->round, job->round);
        } else if (state & TL_BARRIER_NEWCOMERS) {
            break_if_party_died(job->barrier);
        }
    } while (!atomic_compare_exchange_strong(&control->state, &state, next));
    return TL_OK;
}

static tl_status meet(tl_context *ctx, arrival *job, int64_t timeout_ns, bool *leader) {
    tl_barrier_control *control = job->barrier->control;
    bool is_last;
    TL_TRY(arrive(ctx, job, &is_last));
    if (leader != NULL) {
        *leader = is_last;
    }
    if (is_last) {
        tl_event_signal(&control->moved);
        return TL_OK;
    }
    tl_status status = tl_wait_in_crowd(ctx, job->barrier, &control->moved, &control->turn,
                                        timeout_ns, AWAITED, try_to_pass, job);
    return status == TL_ERR_TIMEOUT || status == TL_ERR_CANCELLED ? withdraw(ctx, job, status)
                                                                  : status;
}

static tl_status arrive_and_wait(tl_context *ctx, tl_segment *barrier, int64_t timeout_ns,
                                 bool *leader) {
    TL_TRY(join(ctx, barrier));
    TL_TRY(tl_check_cancelled(ctx, timeout_ns, AWAITED, barrier->mapping.name));
    arrival job = {.barrier = barrier};
    tl_status status = meet(ctx, &job, timeout_ns, leader);
    if (job.ticket != NULL) {
        atomic_store(&job.ticket->owner, 0);
    }
    return status;
}

tl_status tl_barrier_wait(tl_context *ctx, tl_barrier *barrier, int64_t timeout_ns, bool *leader) {
    return TL_CALL(ctx, "barrier_wait",
                   arrive_and_wait(ctx, (tl_segment *)barrier, timeout_ns, leader));
}

/* The barrier is marked broken before the entry is cleared, so a kill between the two hides no
 * death. */
static void clear_if_dead(const tl_segment *barrier, tl_word *entry) {
    tl_barrier_control *control = barrier->control;
    uint64_t found, party;
    do {
        found = atomic_load(&control->state);
        party = atomic_load(entry);
        if (!tl_entry_is_dead(&barrier->mapping, party)) {
            return;
        }
    } while (!break_barrier(control, found));
    atomic_compare_exchange_strong(entry, &party, 0);
}

/* Only a reset changes a broken state, so if the last CAS fails, another caller has reset it. */
static void end_broken_round(tl_barrier_control *control, uint64_t state) {
    for (size_t index = 0; index < TL_BARRIER_TICKETS; index++) {
        atomic_compare_exchange_strong(&control->tickets[index].round, &(uint64_t){round_of(state)},
                                       round_of(state) | TL_BARRIER_BROKEN);
    }
    atomic_compare_exchange_strong(&control->state, &state, round_of(state) + TL_BARRIER_ROUND);
    tl_event_signal(&control->moved);
}

static tl_status reset(tl_context *ctx, const tl_segment *barrier) {
    TL_REQUIRE_POINTER(ctx, barrier);
    tl_barrier_control *control = barrier->control;
    break_if_party_died(barrier);
    tl_forget_dead_members(&barrier->mapping, &control->openers, UINT64_MAX);
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS; index++) {
        clear_if_dead(barrier, &control->parties.entries[index]);
    }
    uint64_t state = atomic_load(&control->state);
    if (state & TL_BARRIER_BROKEN) {
        end_broken_round(control, state);
    }
    return TL_OK;
}

tl_status tl_barrier_reset(tl_context *ctx, tl_barrier *barrier) {
    return TL_CALL(ctx, "barrier_reset", reset(ctx, (tl_segment *)barrier));
}
