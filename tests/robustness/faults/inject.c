/* The faults, and a wrapper for each function that can be made to fail. */
#include "robustness/faults/inject.h"

#include "os/allocator.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

/* clang-format off */
#define FAILS(call, error, status) {call, error, 1, status}, {call, error, ALWAYS, status}
#define IS_INTERRUPTED(call) {call, EINTR, 2, TL_OK}
#define IS_SHORT(call) {call, ONE_BYTE_ONLY, 2, TL_OK}

const fault faults[] = {
    /* The library retries a failed allocation once. */
    FAILS("allocate", NO_ERRNO, TL_ERR_MEMORY), {"allocate", NO_ERRNO, 2, TL_ERR_MEMORY},
    FAILS("pthread_create", EAGAIN, TL_ERR_LIMIT),
    FAILS("pthread_setaffinity_np", ENOMEM, TL_ERR_MEMORY),
    FAILS("sched_getaffinity", EPERM, TL_OK),
    FAILS("sched_setaffinity", EINVAL, TL_ERR_ARGUMENT),
    FAILS("getrandom", ENOSYS, TL_ERR_UNSUPPORTED), IS_INTERRUPTED("getrandom"), IS_SHORT("getrandom"),
    FAILS("mmap", ENOMEM, TL_ERR_MEMORY),
    FAILS("madvise", ENOMEM, TL_ERR_MEMORY),
    FAILS("mprotect", ENOMEM, TL_ERR_MEMORY),
    FAILS("open", EMFILE, TL_ERR_LIMIT), IS_INTERRUPTED("open"),
    FAILS("stat", ENOMEM, TL_ERR_MEMORY),
    FAILS("getcwd", ENOENT, TL_ERR_NOT_FOUND),
    FAILS("fstatvfs", EIO, TL_OK),
    FAILS("fstatfs", EIO, TL_OK),
    FAILS("fchmod", EIO, TL_ERR_IO),
    FAILS("fchown", EDQUOT, TL_ERR_NO_SPACE),
    FAILS("xattr", EIO, TL_ERR_IO),
    FAILS("poll", ENOMEM, TL_OK),
    FAILS("fcntl", ENOLCK, TL_ERR_IO),
    FAILS("getdents", EIO, TL_ERR_IO),
    FAILS("fallocate", ENOSPC, TL_ERR_NO_SPACE), IS_INTERRUPTED("fallocate"),
    FAILS("ftruncate", EIO, TL_ERR_IO), IS_INTERRUPTED("ftruncate"),
    FAILS("read", EIO, TL_ERR_IO), IS_INTERRUPTED("read"), IS_SHORT("read"),
    FAILS("write", EDQUOT, TL_ERR_NO_SPACE), IS_INTERRUPTED("write"), IS_SHORT("write"),
    FAILS("fsync", EIO, TL_ERR_IO), IS_INTERRUPTED("fsync"),
    FAILS("link", ENOSPC, TL_ERR_NO_SPACE),
    FAILS("rename", ENOSPC, TL_ERR_NO_SPACE),
    FAILS("unlink", EIO, TL_ERR_IO),
};
/* clang-format on */

const size_t fault_count = sizeof faults / sizeof *faults;
_Static_assert(sizeof faults / sizeof *faults <= MOST_FAULTS, "raise MOST_FAULTS");

static _Thread_local injection *armed;
static _Atomic int64_t heap_bytes, mapped_bytes, threads;

injection *arm(injection *plan) {
    injection *before = armed;
    armed = plan;
    return before;
}

holdings current_holdings(void) {
    enum { DESCRIPTORS = 64 };
    struct pollfd all[DESCRIPTORS];
    for (int index = 0; index < DESCRIPTORS; index++) {
        all[index] = (struct pollfd){.fd = index};
    }
    poll(all, DESCRIPTORS, 0);
    holdings now = {heap_bytes, mapped_bytes, threads, 0};
    for (int index = 0; index < DESCRIPTORS; index++) {
        now.descriptors += !(all[index].revents & POLLNVAL);
    }
    return now;
}

/* Whether this call is to fail. If so, it sets errno. */
static bool fails_now(const char *call) {
    if (armed == NULL) {
        return false;
    }
    for (size_t index = 0; index < fault_count; index++) {
        armed->call_counts[index] += strcmp(faults[index].call, call) == 0;
    }
    const fault *planned = armed->fault;
    if (planned == NULL || armed->over || strcmp(planned->call, call) != 0 ||
        armed->call_counts[planned - faults] <= armed->skipped ||
        armed->injected == planned->times) {
        return false;
    }
    armed->injected++;
    errno = planned->error;
    return true;
}

/* The same for a call that can transfer fewer bytes than asked. */
static bool fails_transfer(const char *call, size_t *bytes) {
    if (!fails_now(call)) {
        return false;
    }
    *bytes = *bytes != 0;
    return errno != ONE_BYTE_ONLY;
}

static bool nfs_refuses(bool asked_of_it, int error) {
    bool refuses = asked_of_it && armed != NULL && armed->like_nfs;
    errno = refuses ? error : errno;
    return refuses;
}

static void *allocate(void *user, size_t size, size_t alignment) {
    void *memory = fails_now("allocate") ? NULL : tl_os_allocate(user, size, alignment);
    if (memory == NULL && armed != NULL) {
        armed->allocator_refused = true;
    }
    heap_bytes += memory != NULL ? (int64_t)size : 0;
    return memory;
}

static void deallocate(void *user, void *memory, size_t size, size_t alignment) {
    heap_bytes -= (int64_t)size;
    tl_os_deallocate(user, memory, size, alignment);
}

tl_runtime_options failing_options(void) {
    return (tl_runtime_options){
        .size = sizeof(tl_runtime_options), .allocate = allocate, .deallocate = deallocate};
}

/* targets.mk and check-cases.sh read the names from the lines that start with WRAP. */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

WRAP(char *, getcwd, char *path, size_t capacity) {
    return fails_now("getcwd") ? NULL : __real_getcwd(path, capacity);
}

WRAP(char *, realpath, const char *path, char *resolved) {
    return fails_now("stat") ? NULL : __real_realpath(path, resolved);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *),
     void *argument) {
    int error =
        fails_now("pthread_create") ? errno : __real_pthread_create(thread, how, run, argument);
    threads += error == 0;
    return error;
}

WRAP(int, pthread_join, pthread_t thread, void **result) {
    threads--;
    return __real_pthread_join(thread, result);
}

WRAP(void *, mmap, void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
    void *mapped =
        fails_now("mmap") ? MAP_FAILED : __real_mmap(at, bytes, protection, flags, file, offset);
    mapped_bytes += mapped != MAP_FAILED ? (int64_t)bytes : 0;
    return mapped;
}

WRAP(int, munmap, void *at, size_t bytes) {
    mapped_bytes -= (int64_t)bytes;
    return __real_munmap(at, bytes);
}

/* Other madvise calls are only hints, and are made by whichever thread gets there first. */
WRAP(int, madvise, void *at, size_t bytes, int advice) {
    bool matters = advice == MADV_DONTFORK || advice == MADV_WIPEONFORK;
    return matters && fails_now("madvise") ? -1 : __real_madvise(at, bytes, advice);
}

WRAP(int, openat, int directory, const char *path, int flags, ...) {
    bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    mode_t mode = nameless || (flags & O_CREAT) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return fails_now("open") || nfs_refuses(nameless, EOPNOTSUPP)
               ? -1
               : __real_openat(directory, path, flags, mode);
}

WRAP(int, open, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_TMPFILE) == O_TMPFILE || (flags & O_CREAT) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return __wrap_openat(AT_FDCWD, path, flags, mode);
}

WRAP(int, fcntl, int file, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *lock = va_arg(rest, void *);
    va_end(rest);
    bool locks = command == F_OFD_SETLK || command == F_OFD_GETLK;
    return locks && fails_now("fcntl") ? -1 : __real_fcntl(file, command, lock);
}

WRAP(int, fstatfs, int file, struct statfs *status) {
    enum { NFS_MAGIC = 0x6969 };
    int result = fails_now("fstatfs") ? -1 : __real_fstatfs(file, status);
    if (armed != NULL && armed->like_nfs) {
        status->f_type = NFS_MAGIC;
    }
    return result;
}

/* The library passes five arguments at most, which are all in registers. */
WRAP(long, syscall, long number, ...) {
    long with[5];
    va_list rest;
    va_start(rest, number);
    for (int index = 0; index < 5; index++) {
        with[index] = va_arg(rest, long);
    }
    va_end(rest);
    bool fails = (number == SYS_getdents64 && fails_now("getdents")) ||
                 (number == SYS_renameat2 && (fails_now("rename") || nfs_refuses(true, EINVAL)));
    return fails ? -1 : __real_syscall(number, with[0], with[1], with[2], with[3], with[4]);
}

/* clang-format off */
#define FAILING_AS(call, name, ...) { return fails_now(call) ? -1 : __real_##name(__VA_ARGS__); }
#define RETURNING_ERRNO(call, name, ...) { return fails_now(call) ? errno : __real_##name(__VA_ARGS__); }
#define TRANSFERRING(call, name, ...) \
    { return fails_transfer(call, &bytes) ? -1 : __real_##name(__VA_ARGS__); }

WRAP(int, pthread_setaffinity_np, pthread_t thread, size_t bytes, const cpu_set_t *set)
    RETURNING_ERRNO("pthread_setaffinity_np", pthread_setaffinity_np, thread, bytes, set)
WRAP(int, sched_getaffinity, pid_t id, size_t bytes, cpu_set_t *set)
    FAILING_AS("sched_getaffinity", sched_getaffinity, id, bytes, set)
WRAP(int, sched_setaffinity, pid_t id, size_t bytes, const cpu_set_t *set)
    FAILING_AS("sched_setaffinity", sched_setaffinity, id, bytes, set)
WRAP(ssize_t, getrandom, void *to, size_t bytes, unsigned flags)
    TRANSFERRING("getrandom", getrandom, to, bytes, flags)
WRAP(int, mprotect, void *at, size_t bytes, int protection)
    FAILING_AS("mprotect", mprotect, at, bytes, protection)
WRAP(int, stat, const char *path, struct stat *status)
    FAILING_AS("stat", stat, path, status)
WRAP(int, lstat, const char *path, struct stat *status)
    FAILING_AS("stat", lstat, path, status)
WRAP(int, fstat, int file, struct stat *status)
    FAILING_AS("stat", fstat, file, status)
WRAP(int, fstatat, int directory, const char *path, struct stat *status, int flags)
    FAILING_AS("stat", fstatat, directory, path, status, flags)
WRAP(int, faccessat, int directory, const char *path, int mode, int flags)
    FAILING_AS("stat", faccessat, directory, path, mode, flags)
WRAP(int, fstatvfs, int file, struct statvfs *status)
    FAILING_AS("fstatvfs", fstatvfs, file, status)
WRAP(int, fchmod, int file, mode_t mode)
    FAILING_AS("fchmod", fchmod, file, mode)
WRAP(int, poll, struct pollfd *files, nfds_t count, int timeout)
    FAILING_AS("poll", poll, files, count, timeout)
WRAP(int, fchown, int file, uid_t user, gid_t group)
    FAILING_AS("fchown", fchown, file, user, group)
WRAP(ssize_t, listxattr, const char *path, char *names, size_t bytes)
    FAILING_AS("xattr", listxattr, path, names, bytes)
WRAP(ssize_t, getxattr, const char *path, const char *name, void *value, size_t bytes)
    FAILING_AS("xattr", getxattr, path, name, value, bytes)
WRAP(int, fsetxattr, int file, const char *name, const void *value, size_t bytes, int flags)
    FAILING_AS("xattr", fsetxattr, file, name, value, bytes, flags)
WRAP(int, fremovexattr, int file, const char *name)
    FAILING_AS("xattr", fremovexattr, file, name)
WRAP(int, posix_fallocate, int file, off_t offset, off_t bytes)
    RETURNING_ERRNO("fallocate", posix_fallocate, file, offset, bytes)
WRAP(int, ftruncate, int file, off_t bytes)
    FAILING_AS("ftruncate", ftruncate, file, bytes)
WRAP(ssize_t, read, int file, void *to, size_t bytes)
    TRANSFERRING("read", read, file, to, bytes)
WRAP(ssize_t, pread, int file, void *to, size_t bytes, off_t offset)
    TRANSFERRING("read", pread, file, to, bytes, offset)
WRAP(ssize_t, write, int file, const void *from, size_t bytes)
    TRANSFERRING("write", write, file, from, bytes)
WRAP(ssize_t, pwrite, int file, const void *from, size_t bytes, off_t offset)
    TRANSFERRING("write", pwrite, file, from, bytes, offset)
WRAP(int, fsync, int file)
    FAILING_AS("fsync", fsync, file)
WRAP(int, link, const char *from, const char *to)
    FAILING_AS("link", link, from, to)
WRAP(int, linkat, int in, const char *from, int into, const char *to, int flags)
    FAILING_AS("link", linkat, in, from, into, to, flags)
WRAP(int, renameat, int in, const char *from, int into, const char *to)
    FAILING_AS("rename", renameat, in, from, into, to)
WRAP(int, unlink, const char *path)
    FAILING_AS("unlink", unlink, path)
WRAP(int, unlinkat, int directory, const char *path, int flags)
    FAILING_AS("unlink", unlinkat, directory, path, flags)
/* clang-format on */
