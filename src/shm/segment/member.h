/* Members of a segment, and recovering what dead ones owned.
 *
 * A handle becomes a member in each process that uses it. Its member id is shared by all handles of
 * that runtime, process and segment. The id is never reused, and is alive (os/liveness.h) until the
 * last of those is destroyed or the process dies. Whatever a member owns is a tl_word that holds
 * its id, so any process can see that the owner has died. */
#ifndef TL_SHM_SEGMENT_MEMBER_H
#define TL_SHM_SEGMENT_MEMBER_H

#include "shm/liveness/presence.h"
#include "shm/segment/mapping.h"

typedef struct tl_member {
    uint64_t process, id;
    tl_presence *presence;
    _Atomic(tl_member_table *) joined[TL_TABLES];
    _Atomic(tl_word *) entries[TL_TABLES]; /* the handle's, in each of those */
    struct tl_member *inherited; /* the handle's member in the process that this one forked from */
} tl_member;

/* The handle's member in this process, which is created on first use. */
tl_status tl_member_of(tl_context *ctx, tl_mapping *mapping, tl_member **member);

/* The same, or NULL if there is none yet. */
tl_member *tl_find_member(const tl_mapping *mapping);

/* The two steps of releasing a handle. The first needs the mapping: it withdraws an opener, and
 * marks the handle as dead in each table that it has not left. */
void tl_member_end(const tl_mapping *mapping);
void tl_members_free(tl_mapping *mapping);

/* Makes system calls, unless the id is the handle's own. It never returns true for a live member,
 * and true is final. */
bool tl_is_dead(const tl_mapping *mapping, uint64_t id);

/* The answers of one scan, which starts with them zeroed. */
enum { TL_REMEMBERED_PROBES = 64 };
typedef struct tl_probes {
    uint64_t answers[TL_REMEMBERED_PROBES];
} tl_probes;

/* tl_is_dead, with one probe for all the words of an owner. */
bool tl_is_dead_in_scan(const tl_mapping *mapping, tl_probes *probes, uint64_t id);

/* If `seen`, which was read from `word`, holds a dead member's id, replaces it by CAS. Of several
 * racing callers, one gets true. */
bool tl_replace_if_dead(const tl_mapping *mapping, tl_word *word, uint64_t seen,
                        uint64_t replacement);

/* Zeroes each word whose owner is dead. */
void tl_clear_dead_words(const tl_mapping *mapping, tl_word *words, size_t count);

/* Stores `value` in a word that is free or whose owner is dead, or returns NULL. Every caller scans
 * from the start, so none is refused unless there are more callers than words. */
tl_word *tl_claim_word(const tl_mapping *mapping, tl_word *words, size_t count, uint64_t value);

/* Member tables, which are in table.c. */

/* Adds the handle to a table, unless it is already there, and then withdraws it as an opener.
 * `table_index` is 0 or 1, and `role`, such as "producers", is for the error message. `clear_dead`
 * removes dead members until it has met a few live ones. */
tl_status tl_join_table(tl_context *ctx, tl_mapping *mapping, tl_member_table *table,
                        size_t table_index, const char *role, bool clear_dead);
bool tl_has_joined(const tl_mapping *mapping, size_t table_index);

/* If the runtime defers leaving, the handle may later count as dead. */
void tl_leave_table(const tl_mapping *mapping, tl_member_table *table);

/* Counts the handle in `openers` until it joins a table, is withdrawn or is released. Once the
 * table is full of live processes, further ones are left out. */
tl_status tl_register_opener(tl_context *ctx, tl_mapping *mapping, tl_member_table *openers);
void tl_withdraw_opener(const tl_mapping *mapping);

/* `alive` and `dead` count handles. */
typedef struct tl_member_counts {
    uint64_t joined, alive, dead;
} tl_member_counts;

/* Stops counting once it has found `enough` live handles. It marks the dead, who are then not
 * probed again. */
tl_member_counts tl_count_members(const tl_mapping *mapping, tl_member_table *table,
                                  uint64_t enough);

/* The entries in use, live or dead. It makes no probe. */
size_t tl_count_entries(const tl_member_table *table);

/* `entry` is a value that was read from a table. A dead one may be replaced with zero by CAS. */
bool tl_entry_is_dead(const tl_mapping *mapping, uint64_t entry);

/* Probes every entry, and frees the dead. */
void tl_clear_dead_members(const tl_mapping *mapping, tl_member_table *table);

/* Removes up to `most` handles that are already marked as dead, and returns how many. */
uint64_t tl_forget_dead_members(const tl_mapping *mapping, tl_member_table *table, uint64_t most);

#endif
