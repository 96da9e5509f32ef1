/* Member ids and member tables. */
#include "shm/segment/member.h"

static void free_member(tl_member *member, uint64_t process) {
    tl_os_liveness_release(&member->liveness, member->process != process);
    tl_release(member);
}

tl_member *tl_find_member(const tl_mapping *mapping) {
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
    tl_member *created = tl_allocate(ctx, sizeof *created);
    TL_TRY(tl_allocated(created));
    uint64_t id = atomic_fetch_add(&tl_header_of(mapping)->last_member_id, 1) + 1;
    id = tl_word_number(tl_word_of(id, 0)); /* a damaged header may count past 48 bits */
    *created = (tl_member){.process = process, .id = id, .inherited = last};
    int error = tl_os_liveness_hold(&mapping->file, mapping->path.text, id, &created->liveness);
    if (error != 0) {
        tl_release(created);
        return tl_fail_os(ctx, error, "cannot take part in %s", tl_quote(mapping->name).text);
    }
    /* Members inherited over a fork stay on the list, since other threads may be reading them. */
    *member = created;
    if (!atomic_compare_exchange_strong(&mapping->member, &last, created)) {
        free_member(created, process);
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

bool tl_is_dead(const tl_mapping *mapping, uint64_t id) {
    return !tl_os_liveness_probe(&mapping->file, id);
}

bool tl_replace_if_dead(const tl_mapping *mapping, tl_word *word, uint64_t seen,
                        uint64_t replacement) {
    return tl_word_number(seen) != 0 && tl_is_dead(mapping, tl_word_number(seen)) &&
           atomic_compare_exchange_strong(word, &seen, replacement);
}

void tl_clear_dead_words(const tl_mapping *mapping, tl_word *words, size_t count) {
    for (size_t index = 0; index < count; index++) {
        tl_replace_if_dead(mapping, &words[index], atomic_load(&words[index]), 0);
    }
}

static tl_word *claim_free_word(tl_word *words, size_t count, uint64_t value) {
    for (size_t index = 0; index < count; index++) {
        uint64_t seen = atomic_load(&words[index]);
        if (seen == 0 && atomic_compare_exchange_strong(&words[index], &seen, value)) {
            return &words[index];
        }
    }
    return NULL;
}

tl_word *tl_claim_word(const tl_mapping *mapping, tl_word *words, size_t count, uint64_t value) {
    tl_word *word = claim_free_word(words, count, value);
    if (word == NULL) {
        tl_clear_dead_words(mapping, words, count);
        word = claim_free_word(words, count, value);
    }
    return word;
}

tl_status tl_join_table(tl_context *ctx, tl_mapping *mapping, tl_member_table *table,
                        size_t table_index, const char *role, bool clear_dead) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, mapping, &member));
    if (atomic_load(&member->joined[table_index]) ||
        atomic_exchange(&member->joined[table_index], true)) {
        return TL_OK;
    }
    if (tl_claim_word(mapping, table->entries, TL_MAX_PARTICIPANTS, tl_word_of(member->id, 0)) ==
        NULL) {
        atomic_store(&member->joined[table_index], false);
        return tl_fail(ctx, TL_ERR_LIMIT, "%s has %d %s, which is the limit (TL_MAX_PARTICIPANTS)",
                       tl_quote(mapping->name).text, TL_MAX_PARTICIPANTS, role);
    }
    atomic_fetch_add(&table->joined, 1);
    if (clear_dead) {
        tl_clear_dead_words(mapping, table->entries, TL_MAX_PARTICIPANTS);
    }
    return TL_OK;
}

void tl_leave_table(const tl_mapping *mapping, tl_member_table *table) {
    const tl_member *member = tl_find_member(mapping);
    for (size_t index = 0; member != NULL && index < TL_MAX_PARTICIPANTS; index++) {
        if (tl_word_number(atomic_load(&table->entries[index])) == member->id) {
            atomic_store(&table->entries[index], 0);
        }
    }
}

tl_member_counts tl_count_members(const tl_mapping *mapping, tl_member_table *table,
                                  uint64_t enough) {
    /* A member writes its entry before it increments `joined`, so the scan sees all that are
     * counted. */
    tl_member_counts members = {.joined = atomic_load(&table->joined)};
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS && members.alive < enough; index++) {
        uint64_t entry = atomic_load(&table->entries[index]);
        if (entry == 0) {
            continue;
        }
        if (!tl_is_dead(mapping, tl_word_number(entry))) {
            members.alive++;
        } else if (atomic_load(&table->entries[index]) == entry) {
            members.dead++; /* it did not just leave the table and then end */
        }
    }
    return members;
}
