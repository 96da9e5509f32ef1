/* Who is alive. A handle takes a token in each process that uses it: a number that is never used
 * again, whose byte of the file stays locked until the handle goes or the process dies. */
#ifndef TL_SHM_SEGMENT_MEMBER_H
#define TL_SHM_SEGMENT_MEMBER_H

#include "os/liveness.h"
#include "shm/segment/mapping.h"

typedef struct tl_member {
    uint64_t process, token;
    tl_liveness liveness;
    atomic_bool joined[2]; /* a roster, by the structure's own numbering */
    struct tl_member *inherited;
} tl_member;

/* The handle's member in this process, made at the first need. */
tl_status tl_member_of(tl_context *ctx, tl_mapping *mapping, tl_member **member);

/* The same, or NULL if there is none yet. */
tl_member *tl_own_member(const tl_mapping *mapping);

void tl_members_free(tl_mapping *mapping);

/* Asks the kernel. The living are never called dead. */
bool tl_is_dead(const tl_mapping *mapping, uint64_t token);

/* Replaces `seen`, read from `word`, if it holds the token of someone dead. Of all who try, one
 * gets true. */
bool tl_take_from_dead(const tl_mapping *mapping, tl_word *word, uint64_t seen,
                       uint64_t replacement);

/* Vacates the words of the dead. */
void tl_reap(const tl_mapping *mapping, tl_word *words, size_t count);

/* Stores `value` in a word that is vacant or a dead one's, or gives NULL. All look from the start,
 * so with no more takers than words, none is ever refused. */
tl_word *tl_take_seat(const tl_mapping *mapping, tl_word *seats, size_t count, uint64_t value);

/* Puts the handle on a roster, unless it is there. `who` is a plural, for the message. With
 * `replace`, those on it that are dead are forgotten. */
tl_status tl_join(tl_context *ctx, tl_mapping *mapping, tl_roster *roster, size_t number,
                  const char *who, bool replace);
void tl_leave_roster(const tl_mapping *mapping, tl_roster *roster);

typedef struct tl_census {
    uint64_t joined, alive, dead;
} tl_census;

/* Stops counting once it has found `enough` alive. */
tl_census tl_take_census(const tl_mapping *mapping, tl_roster *roster, uint64_t enough);

#endif
