/* Liveness by OFD locks. Each member write-locks the byte of its id, and takes a witnessed lock in
 * the slot that its id hashes to.
 *
 * A forked child inherits descriptors, and so would keep a dead member's locks. The witness exposes
 * that, but only within one pid namespace. So a member also reopens the file, takes its locks, maps
 * it with MADV_DONTFORK, and closes the descriptor. The mapping keeps the open file description and
 * its locks, and only a child that was forked during those steps has them.
 *
 * That works only on the known file systems. On overlayfs, and with FUSE's passthrough, a mapping
 * keeps the description of the underlying file instead, so there the descriptor stays open. */
#include "os/liveness.h"

#include "os/byte_lock.h"
#include "os/witnessed_lock.h"

#include <errno.h>
#include <sys/mman.h>

static bool mapping_keeps_locks(const tl_shared_file *file) {
    return file->on_known_file_system;
}

static uint32_t slot_of(uint64_t id) {
    return TL_MEMBER_SLOTS.first + tl_scatter_number(id, TL_LOCK_SLOT_BITS);
}

static int map_for_this_process(tl_liveness *liveness) {
    int error = tl_os_shared_map(&liveness->file, liveness->bytes, &liveness->mapping);
    return error != 0 || madvise(liveness->mapping, liveness->bytes, MADV_DONTFORK) == 0 ? error
                                                                                         : errno;
}

int tl_os_liveness_hold(const tl_shared_file *file, const char *path, uint64_t id,
                        tl_process_identity owner, tl_liveness *liveness) {
    liveness->mapping = NULL;
    int error = tl_os_shared_reopen(file, path, &liveness->file);
    error = error != 0 ? error : tl_os_lock_slot(&liveness->file, slot_of(id), owner);
    if (error == 0) {
        error = tl_os_lock_byte(&liveness->file, TL_MEMBER_BYTES + id, TL_WRITE_LOCKED);
    }
    error = error != 0 ? error : map_for_this_process(liveness);
    if (error != 0) {
        tl_os_liveness_release(liveness, false);
    } else if (mapping_keeps_locks(file)) {
        tl_os_shared_close(&liveness->file);
    }
    return error;
}

/* A child does not have the mapping, and may have reused its address. */
void tl_os_liveness_release(tl_liveness *liveness, bool inherited) {
    if (!inherited && liveness->file.descriptor >= 0) {
        /* Closing alone would leave the locks with any child that has a copy of the descriptor. */
        tl_os_lock_range(&liveness->file, TL_ALL_BYTES, TL_UNLOCKED);
    }
    if (!inherited && liveness->mapping != NULL) {
        tl_os_shared_unmap(liveness->mapping, liveness->bytes);
    }
    tl_os_shared_close(&liveness->file);
}

/* If the slot has passed to another id, this one has released its locks, and is dead anyway. */
bool tl_os_liveness_probe(const tl_shared_file *file, uint64_t id) {
    tl_byte_lock lock;
    if (tl_os_byte_lock(file, TL_MEMBER_BYTES + id, &lock) != 0) {
        return true;
    }
    return lock != TL_UNLOCKED && !tl_os_is_slot_orphaned(file, slot_of(id));
}

int tl_os_liveness_hold_file(const tl_shared_file *file) {
    return tl_os_lock_byte(file, TL_HOLDERS_BYTE, TL_READ_LOCKED);
}

void tl_os_liveness_keep_by_mapping(tl_shared_file *file) {
    if (mapping_keeps_locks(file)) {
        tl_os_shared_close(file);
    }
}

int tl_os_liveness_exclude_holders(const tl_shared_file *file) {
    return tl_os_lock_byte(file, TL_HOLDERS_BYTE, TL_WRITE_LOCKED);
}

void tl_os_liveness_release_file(const tl_shared_file *file) {
    if (file->descriptor >= 0) {
        tl_os_lock_byte(file, TL_HOLDERS_BYTE, TL_UNLOCKED);
    }
}

int tl_os_liveness_probe_file(const tl_shared_file *file, bool *held) {
    tl_byte_lock lock;
    int error = tl_os_byte_lock(file, TL_HOLDERS_BYTE, &lock);
    *held = lock == TL_READ_LOCKED;
    return error;
}
