/* Byte-range locks with F_OFD_SETLK, from POSIX.1-2024. */
#include "os/byte_lock.h"

#include <errno.h>
#include <fcntl.h>

static struct flock request_for(tl_byte_range range, tl_byte_lock lock) {
    const short types[] = {
        [TL_UNLOCKED] = F_UNLCK, [TL_READ_LOCKED] = F_RDLCK, [TL_WRITE_LOCKED] = F_WRLCK};
    return (struct flock){.l_type = types[lock],
                          .l_whence = SEEK_SET,
                          .l_start = (off_t)range.start,
                          .l_len = (off_t)range.length};
}

int tl_os_lock_range(const tl_shared_file *file, tl_byte_range range, tl_byte_lock lock) {
    struct flock request = request_for(range, lock);
    int error = fcntl(file->descriptor, F_OFD_SETLK, &request) < 0 ? errno : 0;
    return error == EACCES || error == EINTR ? EAGAIN : error;
}

int tl_os_lock_byte(const tl_shared_file *file, uint64_t byte, tl_byte_lock lock) {
    return tl_os_lock_range(file, (tl_byte_range){byte, 1}, lock);
}

int tl_os_find_lock(const tl_shared_file *file, tl_byte_range *range, tl_byte_lock *lock) {
    struct flock found = request_for(*range, TL_WRITE_LOCKED);
    int error = fcntl(file->descriptor, F_OFD_GETLK, &found) < 0 ? errno : 0;
    *range = (tl_byte_range){(uint64_t)found.l_start, (uint64_t)found.l_len};
    *lock = found.l_type == F_UNLCK   ? TL_UNLOCKED
            : found.l_type == F_RDLCK ? TL_READ_LOCKED
                                      : TL_WRITE_LOCKED;
    return error;
}

int tl_os_byte_lock(const tl_shared_file *file, uint64_t byte, tl_byte_lock *lock) {
    return tl_os_find_lock(file, &(tl_byte_range){byte, 1}, lock);
}
