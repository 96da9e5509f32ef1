/* Writing a structure's state into a zeroed control block, for the migration from an older format.
 * No process was using the old segment, and none can see the new one yet. The state has been
 * validated, and each buffer keeps its index and its contents. */
#ifndef TL_SHM_CONTROL_RESTORE_H
#define TL_SHM_CONTROL_RESTORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A member id that is dead in every migrated segment. */
enum { TL_DEAD_MEMBER = 1 };

/* A shared tensor is migrated in place, and may be again after a kill. So the block has at most 64
 * bytes, and its first u64 is nonzero exactly if `holder_died`, as in format 1. */
void tl_mutex_restore(void *block, bool holder_died);

void tl_semaphore_restore(void *block, uint32_t limit, uint32_t permits);

/* `broken` says that waits fail until a reset. */
void tl_barrier_restore(void *block, uint32_t parties, bool broken);

typedef struct tl_restored_role {
    uint64_t joined;   /* the number of joins so far */
    uint32_t expected; /* or zero */
    bool has_died;     /* one has, and none has joined since */
} tl_restored_role;

typedef struct tl_restored_message {
    uint32_t slot;
    const char *error_text; /* NULL, or TL_ERROR_TEXT_LENGTH bytes that may lack a NUL */
} tl_restored_message;

typedef struct tl_restored_queue {
    uint32_t slots, message_count;
    const tl_restored_message *messages; /* oldest first; every other slot is free */
    bool closed;
    tl_restored_role producers, consumers;
    uint64_t abandoned, lost;
} tl_restored_queue;

void tl_queue_restore(void *block, const tl_restored_queue *state);

typedef struct tl_restored_board {
    uint32_t readers, writers;
    uint64_t version; /* the latest */
    uint32_t buffer;  /* that holds it */
} tl_restored_board;

void tl_board_restore(void *block, const tl_restored_board *state);

#endif
