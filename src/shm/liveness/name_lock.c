/* The name lock is a witnessed lock. A dead owner's child may keep its slot locked, so the next
 * slot is then used, and the lock is held only if no other slot has a live one. */
#include "shm/liveness/name_lock.h"

#include "os/byte_lock.h"
#include "os/witnessed_lock.h"

#include <errno.h>

#define UNLINK_SLOTS ((tl_lock_slots){TL_NAME_SLOTS.first, TL_LOCK_SLOTS / 2})
#define SWEEP_SLOTS ((tl_lock_slots){TL_NAME_SLOTS.first + TL_LOCK_SLOTS / 2, TL_LOCK_SLOTS / 2})

static int check_none_live(const tl_shared_file *file, tl_lock_slots slots) {
    bool found;
    int error = tl_os_find_live_slot(file, slots, NULL, NULL, &found);
    return error == 0 && found ? EAGAIN : error;
}

static int lock_first_usable(const tl_shared_file *file, tl_lock_slots slots) {
    tl_process_identity owner = tl_os_own_identity();
    for (uint32_t slot = slots.first; slot < slots.first + slots.count; slot++) {
        int error = tl_os_lock_slot(file, slot, owner);
        if (error != EAGAIN || !tl_os_is_slot_orphaned(file, slot)) {
            return error;
        }
    }
    return EAGAIN;
}

/* A read lock on the removal byte excludes release 1.0.0, and harms no one else if it is kept. */
static int lock(const tl_shared_file *file, tl_lock_slots slots) {
    int error = tl_os_lock_byte(file, TL_REMOVAL_BYTE, TL_READ_LOCKED);
    error = error != 0 ? error : lock_first_usable(file, slots);
    error = error != 0 ? error : check_none_live(file, TL_NAME_SLOTS);
    if (error != 0) {
        tl_unlock_name(file);
    }
    return error;
}

int tl_lock_name(const tl_shared_file *file) {
    return lock(file, UNLINK_SLOTS);
}

int tl_lock_name_to_sweep(const tl_shared_file *file) {
    return lock(file, SWEEP_SLOTS);
}

void tl_unlock_name(const tl_shared_file *file) {
    tl_os_unlock_slots(file, TL_NAME_SLOTS);
    tl_os_lock_byte(file, TL_REMOVAL_BYTE, TL_UNLOCKED);
}

int tl_check_not_sweeping(const tl_shared_file *file) {
    return check_none_live(file, SWEEP_SLOTS);
}
