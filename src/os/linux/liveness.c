/* Liveness by OFD locks. Holders read-lock one byte, and each member write-locks the byte of its
 * id.
 *
 * A forked child inherits descriptors, and so would keep a dead member's lock. A member therefore
 * reopens the file, takes its lock, maps one page with MADV_DONTFORK, and closes the descriptor.
 * The mapping keeps the open file description and its lock, and no child has it.
 *
 * That works only on the known file systems. On overlayfs, and with FUSE's passthrough, a mapping
 * keeps the description of the underlying file instead. There the descriptor stays open, and the
 * member takes a second lock, the pid lock, whose range tells a prober which process to check. */
#include "os/liveness.h"

#include "os/byte_lock.h"
#include "os/process.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Each id below PID_LOCK_IDS has a range of PID_LOCK_STRIDE bytes. The pid lock's offset in that
 * range is the process id, and its length identifies the pid namespace. */
#define PID_LOCK_BYTES (UINT64_C(1) << 62)
#define PID_LOCK_STRIDE (UINT64_C(1) << 29)
#define PID_LOCK_IDS (UINT64_C(1) << 32)
#define PID_NAMESPACE_MASK ((UINT64_C(1) << 28) - 1)

static bool mapping_keeps_locks(const tl_shared_file *file) {
    return file->on_known_file_system;
}

static tl_byte_range pid_lock_range(uint64_t id) {
    return (tl_byte_range){PID_LOCK_BYTES + id * PID_LOCK_STRIDE, PID_LOCK_STRIDE};
}

/* One more than the low bits of the inode of this pid namespace, or zero if there is no /proc. */
static uint64_t pid_lock_length(void) {
    struct stat status;
    if (stat("/proc/thread-self/ns/pid", &status) != 0) {
        return 0;
    }
    return (status.st_ino & PID_NAMESPACE_MASK) + 1;
}

static int take_pid_lock(const tl_shared_file *file, uint64_t id) {
    tl_byte_range range = {pid_lock_range(id).start + tl_os_process_id(), pid_lock_length()};
    bool possible = range.length != 0 && id < PID_LOCK_IDS;
    return possible ? tl_os_lock_range(file, range, TL_WRITE_LOCKED) : 0;
}

/* A process id means nothing in another pid namespace. If the id has been reused, the death is only
 * noticed later. */
static bool has_process_ended(const tl_shared_file *file, uint64_t id) {
    tl_byte_range whole = pid_lock_range(id), found = whole;
    tl_byte_lock lock;
    return id < PID_LOCK_IDS && tl_os_find_lock(file, &found, &lock) == 0 && lock != TL_UNLOCKED &&
           found.length == pid_lock_length() &&
           tl_os_has_ended((uint32_t)(found.start - whole.start));
}

static int replace_descriptor_by_mapping(tl_liveness *liveness) {
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, liveness->file.descriptor, 0);
    if (mapping == MAP_FAILED) {
        return errno;
    }
    if (madvise(mapping, 1, MADV_DONTFORK) != 0) {
        int error = errno;
        munmap(mapping, 1);
        return error;
    }
    liveness->mapping = mapping;
    tl_os_shared_close(&liveness->file);
    return 0;
}

int tl_os_liveness_hold(const tl_shared_file *file, const char *path, uint64_t id,
                        tl_liveness *liveness) {
    liveness->mapping = NULL;
    int error = tl_os_shared_reopen(file, path, &liveness->file);
    if (error == 0) {
        error = tl_os_lock_byte(&liveness->file, TL_MEMBER_BYTES + id, TL_WRITE_LOCKED);
    }
    if (error == 0) {
        error = mapping_keeps_locks(file) ? replace_descriptor_by_mapping(liveness)
                                          : take_pid_lock(&liveness->file, id);
    }
    if (error != 0) {
        tl_os_liveness_release(liveness, false);
    }
    return error;
}

/* A child does not have the mapping, and may have reused its address. */
void tl_os_liveness_release(tl_liveness *liveness, bool inherited) {
    if (!inherited && liveness->mapping != NULL) {
        munmap(liveness->mapping, 1);
    } else if (!inherited && liveness->file.descriptor >= 0) {
        /* Closing alone would leave the locks with any child that has a copy of the descriptor. */
        tl_os_lock_range(&liveness->file, TL_ALL_BYTES, TL_UNLOCKED);
    }
    tl_os_shared_close(&liveness->file);
}

bool tl_os_liveness_probe(const tl_shared_file *file, uint64_t id) {
    tl_byte_lock lock;
    if (tl_os_byte_lock(file, TL_MEMBER_BYTES + id, &lock) != 0) {
        return true;
    }
    return lock != TL_UNLOCKED && (mapping_keeps_locks(file) || !has_process_ended(file, id));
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
