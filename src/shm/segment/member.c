/* Tokens and rosters. */
#include "shm/segment/member.h"

#include "os/byte_lock.h"
#include "os/process.h"

static tl_byte_range witness_stride(uint64_t token) {
    return (tl_byte_range){TL_WITNESS_BYTES + token * TL_WITNESS_STRIDE, TL_WITNESS_STRIDE};
}

/* The length of a witness from this pid namespace, or zero if there is no /proc to tell it. */
static uint64_t witness_length(void) {
    uint64_t inode;
    return tl_os_pid_namespace(&inode) == 0 ? (inode & TL_PID_NAMESPACE_MASK) + 1 : 0;
}

static int lock_witness(const tl_member *member) {
    tl_byte_range witness = {witness_stride(member->token).start + tl_os_process_id(),
                             witness_length()};
    bool possible = witness.length != 0 && member->token < TL_WITNESS_TOKENS;
    return possible ? tl_os_lock_range(&member->file, witness, TL_WRITE_LOCKED) : 0;
}

/* For a token that is still locked, which may be the doing of a child. A process id that has come
 * to mean another process only delays the news. */
static bool has_process_ended(const tl_segment *segment, uint64_t token) {
    tl_byte_range stride = witness_stride(token), witness = stride;
    tl_byte_lock lock;
    return token < TL_WITNESS_TOKENS && tl_os_find_lock(&segment->file, &witness, &lock) == 0 &&
           lock != TL_UNLOCKED && witness.length == witness_length() &&
           tl_os_has_ended((uint32_t)(witness.start - stride.start));
}

static void unlock_token(tl_member *member) {
    if (member->anchor != NULL) {
        tl_os_shared_unmap(member->anchor, 1);
    } else if (member->file.descriptor >= 0) {
        /* Closing would leave the locks with any child that has a copy of the descriptor. */
        tl_os_lock_range(&member->file, TL_ALL_BYTES, TL_UNLOCKED);
    }
    tl_os_shared_close(&member->file);
}

static int lock_token(const tl_segment *segment, tl_member *member) {
    /* A description of its own: the segment's is inherited by children, which would keep the lock
     * after this process has died. */
    int error = tl_os_shared_reopen(&segment->file, segment->path.text, &member->file);
    if (error == 0) {
        error = tl_os_lock_byte(&member->file, TL_MEMBER_BYTES + member->token, TL_WRITE_LOCKED);
    }
    if (error == 0) {
        error = segment->needs_descriptors ? lock_witness(member)
                                           : tl_os_shared_anchor(&member->file, &member->anchor);
    }
    if (error != 0) {
        unlock_token(member);
    } else if (member->anchor != NULL) {
        tl_os_shared_close(&member->file);
    }
    return error;
}

static void free_member(tl_member *member, uint64_t process) {
    /* An inherited lock is the parent's. Its anchor is not mapped here, and that address may be in
     * use again. */
    if (member->process == process) {
        unlock_token(member);
    }
    tl_os_shared_close(&member->file);
    tl_release(member);
}

tl_member *tl_own_member(const tl_segment *segment) {
    tl_member *member = atomic_load(&segment->member);
    return member != NULL && member->process == tl_process_number(segment->runtime) ? member : NULL;
}

tl_status tl_member_of(tl_context *ctx, tl_segment *segment, tl_member **member) {
    uint64_t process = tl_process_number(segment->runtime);
    tl_member *last = atomic_load(&segment->member);
    if (last != NULL && last->process == process) {
        *member = last;
        return TL_OK;
    }
    tl_member *made = tl_allocate(ctx, sizeof *made);
    TL_TRY(tl_allocated(made));
    uint64_t token = atomic_fetch_add(&((tl_header *)segment->base)->last_member_id, 1) + 1;
    *made = (tl_member){
        .process = process, .token = tl_number_in(tl_word_of(token, 0)), .inherited = last};
    int error = lock_token(segment, made);
    if (error != 0) {
        tl_release(made);
        return tl_fail_os(ctx, error, "cannot take part in %s", tl_quote(segment->name).text);
    }
    /* Inherited members stay on the list, since other threads may be looking at them. */
    *member = made;
    if (!atomic_compare_exchange_strong(&segment->member, &last, made)) {
        free_member(made, process);
        *member = last;
    }
    return TL_OK;
}

void tl_members_free(tl_segment *segment) {
    for (tl_member *member = atomic_load(&segment->member), *next; member != NULL; member = next) {
        next = member->inherited;
        free_member(member, tl_process_number(segment->runtime));
    }
}

bool tl_is_dead(const tl_segment *segment, uint64_t token) {
    tl_byte_lock lock;
    return tl_os_byte_lock(&segment->file, TL_MEMBER_BYTES + token, &lock) == 0 &&
           (lock == TL_UNLOCKED ||
            (segment->needs_descriptors && has_process_ended(segment, token)));
}

bool tl_take_from_dead(const tl_segment *segment, tl_word *word, uint64_t seen,
                       uint64_t replacement) {
    return tl_number_in(seen) != 0 && tl_is_dead(segment, tl_number_in(seen)) &&
           atomic_compare_exchange_strong(word, &seen, replacement);
}

void tl_reap(const tl_segment *segment, tl_word *words, size_t count) {
    for (size_t index = 0; index < count; index++) {
        tl_take_from_dead(segment, &words[index], atomic_load(&words[index]), 0);
    }
}

static tl_word *take_vacant(tl_word *seats, size_t count, uint64_t value) {
    for (size_t index = 0; index < count; index++) {
        uint64_t seen = atomic_load(&seats[index]);
        if (seen == 0 && atomic_compare_exchange_strong(&seats[index], &seen, value)) {
            return &seats[index];
        }
    }
    return NULL;
}

tl_word *tl_take_seat(const tl_segment *segment, tl_word *seats, size_t count, uint64_t value) {
    tl_word *seat = take_vacant(seats, count, value);
    if (seat == NULL) {
        tl_reap(segment, seats, count);
        seat = take_vacant(seats, count, value);
    }
    return seat;
}

tl_status tl_join(tl_context *ctx, tl_segment *segment, tl_roster *roster, size_t number,
                  const char *who, bool replace) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, segment, &member));
    if (atomic_load(&member->joined[number]) || atomic_exchange(&member->joined[number], true)) {
        return TL_OK;
    }
    if (tl_take_seat(segment, roster->seats, TL_MAX_PARTICIPANTS, tl_word_of(member->token, 0)) ==
        NULL) {
        atomic_store(&member->joined[number], false);
        return tl_fail(ctx, TL_ERR_LIMIT, "%s has %d %s, which is the limit (TL_MAX_PARTICIPANTS)",
                       tl_quote(segment->name).text, TL_MAX_PARTICIPANTS, who);
    }
    atomic_fetch_add(&roster->joined, 1);
    if (replace) {
        tl_reap(segment, roster->seats, TL_MAX_PARTICIPANTS);
    }
    return TL_OK;
}

void tl_leave_roster(const tl_segment *segment, tl_roster *roster) {
    const tl_member *member = tl_own_member(segment);
    for (size_t index = 0; member != NULL && index < TL_MAX_PARTICIPANTS; index++) {
        if (tl_number_in(atomic_load(&roster->seats[index])) == member->token) {
            atomic_store(&roster->seats[index], 0);
        }
    }
}

tl_census tl_take_census(const tl_segment *segment, tl_roster *roster, uint64_t enough) {
    /* A joiner sits down before it is counted, so all that are counted here are seen below. */
    tl_census census = {.joined = atomic_load(&roster->joined)};
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS && census.alive < enough; index++) {
        uint64_t seat = atomic_load(&roster->seats[index]);
        if (seat == 0) {
            continue;
        }
        if (!tl_is_dead(segment, tl_number_in(seat))) {
            census.alive++;
        } else if (atomic_load(&roster->seats[index]) == seat) {
            census.dead++; /* and not one that left and then ended its token */
        }
    }
    return census;
}
