/* A table of members, as it is stored: see docs/internals/liveness.md. */
#ifndef TL_SHM_CONTROL_MEMBERS_H
#define TL_SHM_CONTROL_MEMBERS_H

#include "shm/control/word.h"
#include "tenlane/sync.h"

/* The members that have one role, such as a queue's producers. An entry is zero or a member id. */
typedef struct tl_member_table {
    _Atomic uint64_t joined; /* the number of joins so far */
    tl_word entries[TL_MAX_PARTICIPANTS];
} tl_member_table;

#endif
