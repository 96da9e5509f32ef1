/* Witnessed locks. Each is a write lock that covers its slot's middle byte, so that two in one slot
 * conflict. How far it reaches to each side encodes its owner. */
#include "os/witnessed_lock.h"

#include "os/byte_lock.h"

#define FIRST_BYTE (UINT64_C(1) << 62)
#define HALF_SLOT (UINT64_C(1) << (TL_PID_BITS + TL_START_BITS))
#define SLOT_BYTES (2 * HALF_SLOT)

_Static_assert(TL_PID_NAMESPACE_BITS + TL_IMAGE_BITS == TL_PID_BITS + TL_START_BITS,
               "an identity has two equal halves");

static tl_byte_range bytes_of(tl_lock_slots slots) {
    return (tl_byte_range){FIRST_BYTE + slots.first * SLOT_BYTES, slots.count * SLOT_BYTES};
}

static uint64_t middle_of(uint32_t slot) {
    return FIRST_BYTE + slot * SLOT_BYTES + HALF_SLOT;
}

int tl_os_lock_slot(const tl_shared_file *file, uint32_t slot, tl_process_identity owner) {
    if (owner.id >> TL_PID_BITS != 0) {
        owner = (tl_process_identity){0};
    }
    uint64_t before = (uint64_t)owner.start << TL_PID_BITS | owner.id;
    uint64_t after = (uint64_t)owner.image << TL_PID_NAMESPACE_BITS | owner.pid_namespace;
    return tl_os_lock_range(file, (tl_byte_range){middle_of(slot) - before, before + 1 + after},
                            TL_WRITE_LOCKED);
}

void tl_os_unlock_slots(const tl_shared_file *file, tl_lock_slots slots) {
    if (file->descriptor >= 0) {
        tl_os_lock_range(file, bytes_of(slots), TL_UNLOCKED);
    }
}

typedef struct slot_lock {
    bool exists;
    uint32_t slot;
    tl_process_identity owner; /* zero if it is some other program's lock */
} slot_lock;

/* Finds any one lock in the slots. */
static int find_lock(const tl_shared_file *file, tl_lock_slots slots, slot_lock *found) {
    tl_byte_range searched = bytes_of(slots), range = searched;
    tl_byte_lock lock;
    int error = tl_os_find_lock(file, &range, &lock);
    *found = (slot_lock){.exists = error == 0 && lock != TL_UNLOCKED, .slot = slots.first};
    if (!found->exists || range.start < searched.start) {
        return error;
    }
    found->slot = (uint32_t)((range.start - FIRST_BYTE) / SLOT_BYTES);
    uint64_t before = middle_of(found->slot) - range.start, after = range.length - before - 1;
    if (before < HALF_SLOT && after < HALF_SLOT) {
        found->owner = (tl_process_identity){.id = before % (1U << TL_PID_BITS),
                                             .pid_namespace = after % (1U << TL_PID_NAMESPACE_BITS),
                                             .start = (uint32_t)(before >> TL_PID_BITS),
                                             .image = (uint32_t)(after >> TL_PID_NAMESPACE_BITS)};
    }
    return 0;
}

bool tl_os_is_slot_orphaned(const tl_shared_file *file, uint32_t slot) {
    slot_lock lock;
    return find_lock(file, (tl_lock_slots){slot, 1}, &lock) == 0 && tl_os_has_ended(lock.owner);
}

/* The kernel reports any one lock of a range, so the search goes on at both sides of a lock that
 * does not count. The smaller side comes first, which bounds the stack, as in quicksort. */
int tl_os_find_live_slot(const tl_shared_file *file, tl_lock_slots slots, tl_ignore_slot_fn *ignore,
                         const void *user, bool *found) {
    tl_lock_slots pending[TL_LOCK_SLOT_BITS + 2] = {slots};
    *found = false;
    for (size_t count = 1; count > 0 && !*found;) {
        tl_lock_slots range = pending[--count];
        slot_lock lock = {0};
        int error = range.count != 0 ? find_lock(file, range, &lock) : 0;
        if (error != 0) {
            return error;
        }
        if (lock.exists) {
            *found = (ignore == NULL || !ignore(user, lock.slot)) && !tl_os_has_ended(lock.owner);
            tl_lock_slots below = {range.first, lock.slot - range.first};
            tl_lock_slots above = {lock.slot + 1, range.count - below.count - 1};
            pending[count++] = below.count > above.count ? below : above;
            pending[count++] = below.count > above.count ? above : below;
        }
    }
    return 0;
}
