/* Listing a directory with getdents64, and the default directory for shared memory. */
#include "os/directory.h"

#include "os/descriptor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *tl_os_default_shared_directory(void) {
    return "/dev/shm";
}

/* opendir would call malloc, bypassing the runtime's allocator hooks. */
int tl_os_each_name(const char *directory, bool (*visit)(void *user, const char *name),
                    void *user) {
    int descriptor = tl_os_open_at(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY, 0);
    if (descriptor < 0) {
        return errno;
    }
    _Alignas(struct dirent64) char entries[4096];
    long bytes = 0;
    bool more = true;
    while (more && (bytes = syscall(SYS_getdents64, descriptor, entries, sizeof entries)) > 0) {
        for (long at = 0; more && at < bytes; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            more = visit(user, entries + at + offsetof(struct dirent64, d_name));
        }
    }
    int error = bytes < 0 ? errno : 0;
    close(descriptor);
    return error;
}
