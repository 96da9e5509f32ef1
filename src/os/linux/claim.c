/* Claims, by OFD locks on a directory. A directory takes only read locks, so a claimant takes one
 * and then looks for another's. Of two that race, at least one sees the other, and withdraws.
 *
 * Each key has a range of bytes, in which a lock's offset gives its owner's pid namespace and
 * process id. So a lock that only a dead owner's forked child keeps can be ignored. */
#include "os/claim.h"

#include "os/byte_lock.h"
#include "os/descriptor.h"
#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define KEYS (UINT64_C(1) << 24)
#define NAMESPACES (UINT64_C(1) << 16)
#define PIDS (UINT64_C(1) << 22)
#define KEY_BYTES (NAMESPACES * PIDS)

/* Zero if it is unknown. */
static uint64_t pid_namespace(void) {
    uint32_t exact = tl_os_pid_namespace();
    return exact != 0 ? 1 + exact % (NAMESPACES - 1) : 0;
}

static bool is_orphaned(uint64_t byte, uint64_t own_byte) {
    return own_byte % KEY_BYTES >= PIDS && byte / PIDS == own_byte / PIDS &&
           tl_os_has_ended(
               (tl_process_identity){.id = byte % PIDS, .pid_namespace = tl_os_pid_namespace()});
}

/* The kernel reports any one lock in a range. So this narrows the range to below each orphan, and
 * then goes on above the lowest. */
static int check_for_rivals(const tl_shared_file *directory, uint64_t own_byte) {
    uint64_t start = own_byte - own_byte % KEY_BYTES, end = start + KEY_BYTES, limit = end;
    while (start < end) {
        tl_byte_range found = {start, limit - start};
        tl_byte_lock lock = TL_UNLOCKED;
        int error = start < limit ? tl_os_find_lock(directory, &found, &lock) : 0;
        if (error != 0) {
            return error;
        }
        if (lock == TL_UNLOCKED) {
            start = limit + 1;
            limit = end;
        } else if (found.length != 1) {
            return ENOLCK; /* some other program locks the directory */
        } else if (is_orphaned(found.start, own_byte)) {
            limit = found.start;
        } else {
            return EAGAIN;
        }
    }
    return 0;
}

int tl_os_claim(const char *directory, uint64_t key, tl_claim *claim) {
    claim->descriptor = tl_os_open_at(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY, 0);
    if (claim->descriptor < 0) {
        return errno;
    }
    tl_shared_file file = {.descriptor = claim->descriptor};
    uint64_t byte = key % KEYS * KEY_BYTES + pid_namespace() * PIDS + tl_os_process_id() % PIDS;
    /* The first look keeps those who only wait from turning others away. */
    int error = check_for_rivals(&file, byte);
    error = error != 0 ? error : tl_os_lock_byte(&file, byte, TL_READ_LOCKED);
    error = error != 0 ? error : check_for_rivals(&file, byte);
    if (error != 0) {
        tl_os_claim_release(claim);
    }
    return error;
}

/* Closing alone would leave the lock with any child that has a copy of the descriptor. */
void tl_os_claim_release(tl_claim *claim) {
    if (claim->descriptor >= 0) {
        tl_os_lock_range(&(tl_shared_file){.descriptor = claim->descriptor}, TL_ALL_BYTES,
                         TL_UNLOCKED);
        close(claim->descriptor);
        claim->descriptor = -1;
    }
}
