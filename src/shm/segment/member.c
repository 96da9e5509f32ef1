/* Tokens and rosters. */
#include "shm/segment/member.h"

static void free_member(tl_member *member, uint64_t process) {
    tl_os_liveness_release(&member->liveness, member->process != process);
    tl_release(member);
}

tl_member *tl_own_member(const tl_mapping *mapping) {
    tl_member *member = atomic_load(&mapping->member);
    return member != NULL && member->process == tl_process_number(mapping->runtime) ? member : NULL;
}

tl_status tl_member_of(tl_context *ctx, tl_mapping *mapping, tl_member **member) {
    uint64_t process = tl_process_number(mapping->runtime);
    tl_member *last = atomic_load(&mapping->member);
    if (last != NULL && last->process == process) {
        *member = last;
        return TL_OK;
    }
    tl_member *made = tl_allocate(ctx, sizeof *made);
    TL_TRY(tl_allocated(made));
    uint64_t token = atomic_fetch_add(&tl_header_of(mapping)->last_member_id, 1) + 1;
    *made = (tl_member){
        .process = process, .token = tl_number_in(tl_word_of(token, 0)), .inherited = last};
    int error =
        tl_os_liveness_hold(&mapping->file, mapping->path.text, made->token, &made->liveness);
    if (error != 0) {
        tl_release(made);
        return tl_fail_os(ctx, error, "cannot take part in %s", tl_quote(mapping->name).text);
    }
    /* Inherited members stay on the list, since other threads may be looking at them. */
    *member = made;
    if (!atomic_compare_exchange_strong(&mapping->member, &last, made)) {
        free_member(made, process);
        *member = last;
    }
    return TL_OK;
}

void tl_members_free(tl_mapping *mapping) {
    for (tl_member *member = atomic_load(&mapping->member), *next; member != NULL; member = next) {
        next = member->inherited;
        free_member(member, tl_process_number(mapping->runtime));
    }
}

bool tl_is_dead(const tl_mapping *mapping, uint64_t token) {
    return !tl_os_liveness_probe(&mapping->file, token);
}

bool tl_take_from_dead(const tl_mapping *mapping, tl_word *word, uint64_t seen,
                       uint64_t replacement) {
    return tl_number_in(seen) != 0 && tl_is_dead(mapping, tl_number_in(seen)) &&
           atomic_compare_exchange_strong(word, &seen, replacement);
}

void tl_reap(const tl_mapping *mapping, tl_word *words, size_t count) {
    for (size_t index = 0; index < count; index++) {
        tl_take_from_dead(mapping, &words[index], atomic_load(&words[index]), 0);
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

tl_word *tl_take_seat(const tl_mapping *mapping, tl_word *seats, size_t count, uint64_t value) {
    tl_word *seat = take_vacant(seats, count, value);
    if (seat == NULL) {
        tl_reap(mapping, seats, count);
        seat = take_vacant(seats, count, value);
    }
    return seat;
}

tl_status tl_join(tl_context *ctx, tl_mapping *mapping, tl_roster *roster, size_t number,
                  const char *who, bool replace) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, mapping, &member));
    if (atomic_load(&member->joined[number]) || atomic_exchange(&member->joined[number], true)) {
        return TL_OK;
    }
    if (tl_take_seat(mapping, roster->seats, TL_MAX_PARTICIPANTS, tl_word_of(member->token, 0)) ==
        NULL) {
        atomic_store(&member->joined[number], false);
        return tl_fail(ctx, TL_ERR_LIMIT, "%s has %d %s, which is the limit (TL_MAX_PARTICIPANTS)",
                       tl_quote(mapping->name).text, TL_MAX_PARTICIPANTS, who);
    }
    atomic_fetch_add(&roster->joined, 1);
    if (replace) {
        tl_reap(mapping, roster->seats, TL_MAX_PARTICIPANTS);
    }
    return TL_OK;
}

void tl_leave_roster(const tl_mapping *mapping, tl_roster *roster) {
    const tl_member *member = tl_own_member(mapping);
    for (size_t index = 0; member != NULL && index < TL_MAX_PARTICIPANTS; index++) {
        if (tl_number_in(atomic_load(&roster->seats[index])) == member->token) {
            atomic_store(&roster->seats[index], 0);
        }
    }
}

tl_census tl_take_census(const tl_mapping *mapping, tl_roster *roster, uint64_t enough) {
    /* A joiner sits down before it is counted, so all that are counted here are seen below. */
    tl_census census = {.joined = atomic_load(&roster->joined)};
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS && census.alive < enough; index++) {
        uint64_t seat = atomic_load(&roster->seats[index]);
        if (seat == 0) {
            continue;
        }
        if (!tl_is_dead(mapping, tl_number_in(seat))) {
            census.alive++;
        } else if (atomic_load(&roster->seats[index]) == seat) {
            census.dead++; /* and not one that left and then ended its token */
        }
    }
    return census;
}
