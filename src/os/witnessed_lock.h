/* Locks on a shared file that say who took them.
 *
 * A forked child shares its parent's byte locks, and can keep them after the parent's death. So the
 * range of a witnessed lock encodes its owner's identity, and the lock is *live* only while that
 * process has not ended. A file has numbered slots, each for one such lock. Functions that return
 * `int` return 0 or an errno. None of them waits. */
#ifndef TL_OS_WITNESSED_LOCK_H
#define TL_OS_WITNESSED_LOCK_H

#include "os/process.h"
#include "os/shared_file.h"

typedef struct tl_lock_slots {
    uint32_t first, count;
} tl_lock_slots;

/* The slots of each purpose. They are part of the segment format. */
enum { TL_LOCK_SLOT_BITS = 16, TL_LOCK_SLOTS = 1 << TL_LOCK_SLOT_BITS };
#define TL_HOLDER_SLOTS ((tl_lock_slots){0, TL_LOCK_SLOTS})
#define TL_MEMBER_SLOTS ((tl_lock_slots){TL_LOCK_SLOTS, TL_LOCK_SLOTS})
#define TL_NAME_SLOTS ((tl_lock_slots){2 * TL_LOCK_SLOTS, TL_LOCK_SLOTS})

/* Spreads consecutive numbers over `bits` bits, by Fibonacci hashing. */
static inline uint32_t tl_scatter_number(uint64_t number, int bits) {
    return (uint32_t)(number * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits));
}

/* Returns EAGAIN if the slot is locked, even by a lock that is not live. */
int tl_os_lock_slot(const tl_shared_file *file, uint32_t slot, tl_process_identity owner);

/* Releases the locks that `file` has there, for forked children too. */
void tl_os_unlock_slots(const tl_shared_file *file, tl_lock_slots slots);

/* Whether the slot is locked, but for a process that has ended. It is false on any doubt. */
bool tl_os_is_slot_orphaned(const tl_shared_file *file, uint32_t slot);

typedef bool tl_ignore_slot_fn(const void *user, uint32_t slot);

/* Whether one of the slots has a live lock that is not of `file` itself. `ignore` may be NULL. */
int tl_os_find_live_slot(const tl_shared_file *file, tl_lock_slots slots, tl_ignore_slot_fn *ignore,
                         const void *user, bool *found);

#endif
