/* Member tables. A handle remembers its entry, so joining and leaving take one CAS each and a
 * bounded number of probes. Every change to an entry is a CAS, since a full table evicts some. */
#include "shm/segment/member.h"

/* How many live members a joiner probes before it stops looking for dead ones. */
enum { FEW_PROBES = 4 };

static uint64_t handles_in(uint64_t entry) {
    return (entry & TL_ENTRY_MORE_HANDLES) + 1;
}

/* Whether the entry is `single`, but for its count of handles. */
static bool is_like(uint64_t entry, uint64_t single) {
    return (entry & ~(uint64_t)TL_ENTRY_MORE_HANDLES) == single;
}

static bool add_handle(tl_word *entry, uint64_t single) {
    uint64_t seen = atomic_load(entry);
    while (is_like(seen, single) && handles_in(seen) <= TL_ENTRY_MORE_HANDLES) {
        if (atomic_compare_exchange_weak(entry, &seen, seen + 1)) {
            return true;
        }
    }
    return false;
}

static bool remove_handle(tl_word *entry, uint64_t single) {
    uint64_t seen = atomic_load(entry);
    while (is_like(seen, single)) {
        if (atomic_compare_exchange_weak(entry, &seen, seen == single ? 0 : seen - 1)) {
            return true;
        }
    }
    return false;
}

bool tl_entry_is_dead(const tl_mapping *mapping, uint64_t entry) {
    return entry != 0 && ((entry & TL_ENTRY_DEAD) || tl_is_dead(mapping, tl_word_number(entry)));
}

/* Reads an entry, and marks it if its member is dead. The CAS fails if the member left the table
 * and then ended, which is no death. */
static uint64_t examine(const tl_mapping *mapping, tl_probes *probes, tl_word *entry) {
    uint64_t seen = atomic_load(entry);
    while (seen != 0 && !(seen & TL_ENTRY_DEAD) &&
           tl_is_dead_in_scan(mapping, probes, tl_word_number(seen))) {
        uint64_t marked = (seen & ~(uint64_t)TL_ENTRY_LEAVING) | TL_ENTRY_DEAD;
        if (atomic_compare_exchange_strong(entry, &seen, marked)) {
            return marked;
        }
    }
    return seen;
}

/* Goes on until it has met `most_alive` live entries or freed `most_dead` dead ones. It starts with
 * the oldest, whose locks come first in the kernel's list. */
static void clear_dead_entries(const tl_mapping *mapping, tl_member_table *table, size_t most_alive,
                               size_t most_dead) {
    tl_probes probes = {0};
    uint64_t oldest = atomic_load(&table->joined);
    for (size_t step = 0; step < TL_MAX_PARTICIPANTS && most_alive > 0 && most_dead > 0; step++) {
        tl_word *entry = &table->entries[(oldest + step) % TL_MAX_PARTICIPANTS];
        uint64_t seen = examine(mapping, &probes, entry);
        if (seen & TL_ENTRY_DEAD) {
            most_dead -= atomic_compare_exchange_strong(entry, &seen, 0);
        } else {
            most_alive -= seen != 0;
        }
    }
}

void tl_clear_dead_members(const tl_mapping *mapping, tl_member_table *table) {
    clear_dead_entries(mapping, table, SIZE_MAX, SIZE_MAX);
}

/* Replaces the first entry, from index `start` round, that is free or has one of the tags. */
static tl_word *claim_from(tl_member_table *table, uint64_t start, uint32_t tags, uint64_t value) {
    for (size_t step = 0; step < TL_MAX_PARTICIPANTS; step++) {
        tl_word *entry = &table->entries[(start + step) % TL_MAX_PARTICIPANTS];
        uint64_t seen = atomic_load(entry);
        while (seen == 0 || (seen & tags)) {
            if (atomic_compare_exchange_weak(entry, &seen, value)) {
                return entry;
            }
        }
    }
    return NULL;
}

/* The entry after the latest join's is usually free. The last scan begins at zero for every caller,
 * so none is refused unless there are more callers than entries. */
static tl_word *claim_entry(const tl_mapping *mapping, tl_member_table *table, size_t most_probes,
                            uint64_t value) {
    tl_word *entry = claim_from(table, atomic_load(&table->joined), 0, value);
    if (entry == NULL) {
        clear_dead_entries(mapping, table, most_probes, 1);
        entry = claim_from(table, 0, 0, value);
    }
    if (entry == NULL) {
        tl_count_members(mapping, table, most_probes);
        entry = claim_from(table, 0, TL_ENTRY_DEAD | TL_ENTRY_LEAVING, value);
    }
    return entry;
}

static uint32_t index_of(const tl_member_table *table, const tl_word *entry) {
    return (uint32_t)(entry - table->entries);
}

/* A handle that comes takes the place of one of its process that is still leaving. That keeps the
 * count of a worker that opens and drops handles in a loop from growing. */
static void record_entry(tl_member *member, size_t table_index, tl_member_table *table,
                         tl_word *entry) {
    atomic_store(&member->entries[table_index], entry);
    atomic_fetch_add(&table->joined, 1);
    remove_handle(&table->entries[atomic_load(&member->presence->leaving_entries[table_index])],
                  tl_word_of(member->id, TL_ENTRY_LEAVING));
}

static bool start_joining(tl_member *member, size_t table_index, tl_member_table *table) {
    return atomic_load(&member->joined[table_index]) == NULL &&
           atomic_exchange(&member->joined[table_index], table) == NULL;
}

tl_status tl_join_table(tl_context *ctx, tl_mapping *mapping, tl_member_table *table,
                        size_t table_index, const char *role, bool clear_dead) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, mapping, &member));
    if (!start_joining(member, table_index, table)) {
        return TL_OK;
    }
    tl_word *entry = claim_entry(mapping, table, SIZE_MAX, tl_word_of(member->id, 0));
    if (entry == NULL) {
        atomic_store(&member->joined[table_index], NULL);
        return tl_fail(ctx, TL_ERR_LIMIT, "%s has %d %s, which is the limit (TL_MAX_PARTICIPANTS)",
                       tl_quote(mapping->name).text, TL_MAX_PARTICIPANTS, role);
    }
    record_entry(member, table_index, table, entry);
    tl_withdraw_opener(mapping);
    if (clear_dead) {
        clear_dead_entries(mapping, table, FEW_PROBES, SIZE_MAX);
    }
    return TL_OK;
}

bool tl_has_joined(const tl_mapping *mapping, size_t table_index) {
    const tl_member *member = tl_find_member(mapping);
    return member != NULL && atomic_load(&member->joined[table_index]) != NULL;
}

tl_status tl_register_opener(tl_context *ctx, tl_mapping *mapping, tl_member_table *openers) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, mapping, &member));
    if (!start_joining(member, TL_OPENERS, openers)) {
        return TL_OK;
    }
    uint64_t single = tl_word_of(member->id, 0);
    tl_word *entry = &openers->entries[atomic_load(&member->presence->opener_entry)];
    if (!add_handle(entry, single)) {
        entry = claim_entry(mapping, openers, FEW_PROBES, single);
    }
    if (entry != NULL) {
        atomic_store(&member->presence->opener_entry, index_of(openers, entry));
        record_entry(member, TL_OPENERS, openers, entry);
    }
    return TL_OK;
}

void tl_withdraw_opener(const tl_mapping *mapping) {
    tl_member *member = tl_find_member(mapping);
    tl_word *entry = member != NULL ? atomic_exchange(&member->entries[TL_OPENERS], NULL) : NULL;
    if (entry != NULL) {
        remove_handle(entry, tl_word_of(member->id, 0));
    }
}

/* The handle counts as leaving before it stops counting as alive, so a kill hides no death. */
static void start_leaving(const tl_member *member, size_t table_index, tl_member_table *table,
                          tl_word *entry) {
    _Atomic uint32_t *remembered = &member->presence->leaving_entries[table_index];
    uint64_t single = tl_word_of(member->id, 0), leaving = single | TL_ENTRY_LEAVING;
    if (!add_handle(&table->entries[atomic_load(remembered)], leaving)) {
        if (atomic_compare_exchange_strong(entry, &(uint64_t){single}, leaving)) {
            atomic_store(remembered, index_of(table, entry));
            return;
        }
        const tl_word *fresh = claim_from(table, index_of(table, entry), 0, leaving);
        atomic_store(remembered, fresh != NULL ? index_of(table, fresh) : 0);
    }
    remove_handle(entry, single);
}

static void leave(const tl_mapping *mapping, tl_member *member, size_t table_index) {
    tl_member_table *table = atomic_exchange(&member->joined[table_index], NULL);
    tl_word *entry = atomic_exchange(&member->entries[table_index], NULL);
    if (entry != NULL && tl_is_leaving_deferred(mapping->runtime)) {
        start_leaving(member, table_index, table, entry);
        tl_presence_defer(member->presence, table_index, (size_t)((char *)table - mapping->base),
                          &mapping->file);
    } else if (entry != NULL) {
        remove_handle(entry, tl_word_of(member->id, 0));
    }
}

void tl_leave_table(const tl_mapping *mapping, tl_member_table *table) {
    tl_member *member = tl_find_member(mapping);
    for (size_t index = 0; member != NULL && index < TL_TABLES; index++) {
        if (atomic_load(&member->joined[index]) == table) {
            leave(mapping, member, index);
        }
    }
}

void tl_member_end(const tl_mapping *mapping) {
    tl_member *member = tl_find_member(mapping);
    if (member == NULL) {
        return;
    }
    leave(mapping, member, TL_OPENERS);
    for (size_t index = 0; index < TL_OPENERS; index++) {
        tl_word *entry = atomic_load(&member->entries[index]);
        uint64_t single = tl_word_of(member->id, 0);
        if (entry != NULL) {
            atomic_compare_exchange_strong(entry, &single, single | TL_ENTRY_DEAD);
        }
    }
}

static tl_member_counts count_once(const tl_mapping *mapping, tl_member_table *table,
                                   uint64_t enough) {
    /* A member writes its entry before it increments `joined`, so the scan sees all that are
     * counted. */
    tl_member_counts members = {.joined = atomic_load(&table->joined)};
    tl_probes probes = {0};
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS && members.alive < enough; index++) {
        uint64_t entry = examine(mapping, &probes, &table->entries[index]);
        if (entry & TL_ENTRY_DEAD) {
            members.dead += handles_in(entry);
        } else if (entry != 0 && !(entry & TL_ENTRY_LEAVING)) {
            members.alive += handles_in(entry);
        }
    }
    return members;
}

/* A scan finds no one alive if one joins behind it and another leaves ahead of it. */
tl_member_counts tl_count_members(const tl_mapping *mapping, tl_member_table *table,
                                  uint64_t enough) {
    tl_member_counts members;
    do {
        members = count_once(mapping, table, enough);
    } while (members.alive == 0 && members.joined != atomic_load(&table->joined));
    return members;
}

size_t tl_count_entries(const tl_member_table *table) {
    size_t count = 0;
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS; index++) {
        count += atomic_load(&table->entries[index]) != 0;
    }
    return count;
}

uint64_t tl_forget_dead_members(const tl_mapping *mapping, tl_member_table *table, uint64_t most) {
    (void)mapping;
    uint64_t forgotten = 0;
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS && forgotten < most; index++) {
        uint64_t single = atomic_load(&table->entries[index]) & ~(uint64_t)TL_ENTRY_MORE_HANDLES;
        while ((single & TL_ENTRY_DEAD) && forgotten < most &&
               remove_handle(&table->entries[index], single)) {
            forgotten++;
        }
    }
    return forgotten;
}
