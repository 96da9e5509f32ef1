/* A table of members, as it is stored: see docs/internals/liveness.md. */
#ifndef TL_SHM_CONTROL_MEMBERS_H
#define TL_SHM_CONTROL_MEMBERS_H

#include "shm/control/word.h"
#include "tenlane/sync.h"

/* An entry's tag. Its low bits count the member's handles beyond the first, which only a table of
 * openers uses. */
enum {
    TL_ENTRY_MORE_HANDLES = 0x3fff,
    TL_ENTRY_LEAVING = 0x4000, /* they have left, but will count as dead if their process fails */
    TL_ENTRY_DEAD = 0x8000,
};

/* The handles that have one role, such as a queue's producers. An entry is zero, or a member id
 * with a tag. */
typedef struct tl_member_table {
    _Atomic uint64_t joined; /* the number of joins so far */
    tl_word entries[TL_MAX_PARTICIPANTS];
} tl_member_table;

/* When a waiter is next to check for dead members on behalf of all, on the monotonic clock. */
typedef _Atomic uint64_t tl_turn;

#endif
