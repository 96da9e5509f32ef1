/* Member ids, and the words that they own. */
#include "shm/segment/member.h"

static void free_member(tl_member *member) {
    tl_presence_release(member->presence);
    tl_release(member);
}

tl_member *tl_find_member(const tl_mapping *mapping) {
    tl_member *member = atomic_load(&mapping->member);
    return member != NULL && member->process == tl_process_number(mapping->runtime) ? member : NULL;
}

static tl_status acquire_presence(tl_context *ctx, const tl_mapping *mapping, tl_presence **out) {
    tl_header *header = tl_header_of(mapping);
    tl_presence_site site = {&mapping->file, mapping->path.text, mapping->control_end,
                             &header->last_member_id, header->flags & TL_SHARED_PERSISTENT};
    return tl_presence_acquire(ctx, mapping->runtime, mapping->name, &site, out);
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
    *created = (tl_member){.process = process, .inherited = last};
    tl_status status = acquire_presence(ctx, mapping, &created->presence);
    if (status != TL_OK) {
        tl_release(created);
        return status;
    }
    created->id = created->presence->id;
    /* Members inherited over a fork stay on the list, since other threads may be reading them. */
    *member = created;
    if (!atomic_compare_exchange_strong(&mapping->member, &last, created)) {
        free_member(created);
        *member = last;
    }
    return TL_OK;
}

void tl_members_free(tl_mapping *mapping) {
    for (tl_member *member = atomic_load(&mapping->member), *next; member != NULL; member = next) {
        next = member->inherited;
        free_member(member);
    }
}

bool tl_is_dead(const tl_mapping *mapping, uint64_t id) {
    const tl_member *own = tl_find_member(mapping);
    return (own == NULL || own->id != id) && !tl_os_liveness_probe(&mapping->file, id);
}

bool tl_is_dead_in_scan(const tl_mapping *mapping, tl_probes *probes, uint64_t id) {
    enum { ALIVE = 1, DEAD };
    uint64_t *answer = &probes->answers[id % TL_REMEMBERED_PROBES];
    if (*answer == 0 || tl_word_number(*answer) != id) {
        *answer = tl_word_of(id, tl_is_dead(mapping, id) ? DEAD : ALIVE);
    }
    return tl_word_tag(*answer) == DEAD;
}

bool tl_replace_if_dead(const tl_mapping *mapping, tl_word *word, uint64_t seen,
                        uint64_t replacement) {
    return tl_word_number(seen) != 0 && tl_is_dead(mapping, tl_word_number(seen)) &&
           atomic_compare_exchange_strong(word, &seen, replacement);
}

void tl_clear_dead_words(const tl_mapping *mapping, tl_word *words, size_t count) {
    tl_probes probes = {0};
    for (size_t index = 0; index < count; index++) {
        uint64_t seen = atomic_load(&words[index]), id = tl_word_number(seen);
        if (id != 0 && tl_is_dead_in_scan(mapping, &probes, id)) {
            atomic_compare_exchange_strong(&words[index], &seen, 0);
        }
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
