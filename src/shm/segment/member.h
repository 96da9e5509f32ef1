/* Members of a segment, and recovering what dead ones owned.
 *
 * A handle becomes a member in each process that uses it. It gets a member id that is never reused,
 * and that is alive (os/liveness.h) until the handle is destroyed or the process dies. Whatever a
 * member owns is a tl_word that holds its id, so any process can see that the owner has died. */
#ifndef TL_SHM_SEGMENT_MEMBER_H
#define TL_SHM_SEGMENT_MEMBER_H

#include "os/liveness.h"
#include "shm/segment/mapping.h"

typedef struct tl_member {
    uint64_t process, id;
    tl_liveness liveness;
    atomic_bool joined[2]; /* by member table, such as a queue's producers and its consumers */
    struct tl_member *inherited; /* the handle's member in the process that this one forked from */
} tl_member;

/* The handle's member in this process, which is created on first use. */
tl_status tl_member_of(tl_context *ctx, tl_mapping *mapping, tl_member **member);

/* The same, or NULL if there is none yet. */
tl_member *tl_find_member(const tl_mapping *mapping);

void tl_members_free(tl_mapping *mapping);

/* Makes a system call. It never returns true for a live member. */
bool tl_is_dead(const tl_mapping *mapping, uint64_t id);

/* If `seen`, which was read from `word`, holds a dead member's id, replaces it by CAS. Of several
 * racing callers, one gets true. */
bool tl_replace_if_dead(const tl_mapping *mapping, tl_word *word, uint64_t seen,
                        uint64_t replacement);

/* Zeroes each word whose owner is dead. */
void tl_clear_dead_words(const tl_mapping *mapping, tl_word *words, size_t count);

/* Stores `value` in a word that is free or whose owner is dead, or returns NULL. Every caller scans
 * from the start, so none is refused unless there are more callers than words. */
tl_word *tl_claim_word(const tl_mapping *mapping, tl_word *words, size_t count, uint64_t value);

/* Adds this process's member to a table, unless it is already there. `table_index` selects its
 * `joined` flag, and `role`, such as "producers", is for the error message. `clear_dead` removes
 * the table's dead members. */
tl_status tl_join_table(tl_context *ctx, tl_mapping *mapping, tl_member_table *table,
                        size_t table_index, const char *role, bool clear_dead);
void tl_leave_table(const tl_mapping *mapping, tl_member_table *table);

typedef struct tl_member_counts {
    uint64_t joined, alive, dead;
} tl_member_counts;

/* Stops counting once it has found `enough` live members. */
tl_member_counts tl_count_members(const tl_mapping *mapping, tl_member_table *table,
                                  uint64_t enough);

#endif
