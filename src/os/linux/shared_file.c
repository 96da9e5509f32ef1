/* Files that back shared memory. */
#include "os/shared_file.h"

#include "os/allocator.h"
#include "os/descriptor.h"
#include "os/file.h"
#include "os/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { ACCESS = O_RDWR | O_NOCTTY | O_NONBLOCK, OWNER_ONLY = 0600 };

static int error_of(int result) {
    return result < 0 ? errno : 0;
}

static int close_on_error(tl_shared_file *file, int error) {
    if (error != 0) {
        tl_os_shared_close(file);
    }
    return error;
}

static int open_file(const char *path, int flags, tl_shared_file *file) {
    *file = (tl_shared_file){.descriptor = -1};
    file->descriptor = tl_os_open_at(AT_FDCWD, path, ACCESS | flags, OWNER_ONLY);
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0) {
        return close_on_error(file, errno);
    }
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->bytes = (uint64_t)status.st_size;
    if (!S_ISREG(status.st_mode)) {
        return close_on_error(file, EBADF);
    }
    return close_on_error(file, status.st_uid == geteuid() ? 0 : EPERM);
}

int tl_os_shared_open(const char *path, tl_shared_file *file) {
    int error = open_file(path, O_NOFOLLOW, file);
    return error == ELOOP || error == EISDIR || error == ENXIO ? EBADF : error;
}

typedef struct proc_path {
    char text[48];
} proc_path;

/* /proc/self/fd is empty once the main thread has ended, so this uses /proc/thread-self. */
static proc_path proc_path_of(const tl_shared_file *file) {
    proc_path path;
    snprintf(path.text, sizeof path.text, "/proc/thread-self/fd/%d", file->descriptor);
    return path;
}

int tl_os_shared_reopen(const tl_shared_file *file, const char *path, tl_shared_file *reopened) {
    int error = open_file(proc_path_of(file).text, 0, reopened);
    if (error == ENOENT) {
        error = tl_os_shared_open(path, reopened);
    }
    if (error == 0 && (reopened->device != file->device || reopened->inode != file->inode)) {
        error = ENOENT;
    }
    return close_on_error(reopened, error);
}

tl_shared_file tl_os_shared_duplicate(const tl_shared_file *file) {
    tl_shared_file copy = *file;
    copy.descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return copy;
}

bool tl_os_shared_has_name(const tl_shared_file *file) {
    struct stat status;
    return fstat(file->descriptor, &status) != 0 || status.st_nlink != 0;
}

static int create_file(const char *path, int flags, tl_shared_file *file) {
    int error = open_file(path, flags, file);
    /* The umask may have cleared the owner's permissions. */
    return error != 0 ? error
                      : close_on_error(file, error_of(fchmod(file->descriptor, OWNER_ONLY)));
}

int tl_os_shared_create_unnamed(const char *directory, tl_shared_file *file) {
    int error = create_file(directory, O_TMPFILE, file);
    struct stat status;
    if (error == EISDIR || (error == 0 && stat(proc_path_of(file).text, &status) != 0)) {
        error = EOPNOTSUPP;
    }
    return close_on_error(file, error);
}

int tl_os_shared_create(const char *path, tl_shared_file *file) {
    return create_file(path, O_CREAT | O_EXCL | O_NOFOLLOW, file);
}

int tl_os_shared_link(const tl_shared_file *file, const char *old_path, const char *path) {
    if (old_path != NULL) {
        return error_of(link(old_path, path));
    }
    return error_of(linkat(AT_FDCWD, proc_path_of(file).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW));
}

int tl_os_shared_rename(const char *old_path, const char *path) {
    return error_of(renameat(AT_FDCWD, old_path, AT_FDCWD, path));
}

int tl_os_shared_unlink(const char *path) {
    return error_of(unlink(path));
}

int tl_os_shared_check_name(const tl_shared_file *file, const char *path) {
    struct stat status;
    if (lstat(path, &status) != 0) {
        return errno;
    }
    return status.st_dev == file->device && status.st_ino == file->inode ? 0 : ENOENT;
}

void tl_os_shared_close(tl_shared_file *file) {
    if (file->descriptor >= 0) {
        close(file->descriptor);
        file->descriptor = -1;
    }
}

/* Extends the file towards `end` by at most one huge page, with `data` or else with zeros. On older
 * kernels a signal undoes the whole of a fallocate, so a long one may never finish. */
static int extend(tl_shared_file *file, uint64_t end, const char *data) {
    uint64_t chunk = TL_HUGE_PAGE - file->bytes % TL_HUGE_PAGE;
    uint64_t step = end - file->bytes < chunk ? end - file->bytes : chunk;
    if (data == NULL) {
        int error = posix_fallocate(file->descriptor, (off_t)file->bytes, (off_t)step);
        file->bytes += error == 0 ? step : 0;
        return error;
    }
    ssize_t written = pwrite(file->descriptor, data, step, (off_t)file->bytes);
    file->bytes += written > 0 ? (uint64_t)written : 0;
    return written < 0 ? errno : written == 0 ? EIO : 0;
}

/* Backs the next 2 MB of the file, which are mapped at `range`, with a huge page. That costs far
 * less to allocate, map and free than small pages. MADV_COLLAPSE needs Linux 6.1, a tmpfs whose
 * huge pages are not denied, and one page already in the range. */
static bool take_huge_page(const tl_shared_file *file, void *range) {
    return posix_fallocate(file->descriptor, (off_t)file->bytes + TL_HUGE_PAGE - 1, 1) == 0 &&
           madvise(range, TL_HUGE_PAGE, MADV_COLLAPSE) == 0;
}

int tl_os_shared_reserve(tl_shared_file *file, uint64_t bytes, tl_file_piece initial) {
    int error = tl_os_check_file_size(bytes);
    if (error == 0 && bytes - file->bytes > tl_os_shared_free_bytes(file)) {
        return ENOSPC; /* trying would briefly fill the file system for everyone */
    }
    void *base = NULL;
    bool huge = error == 0 && bytes >= TL_HUGE_PAGE && tl_os_shared_map(file, bytes, &base) == 0;
    while (file->bytes < bytes && (error == 0 || error == EINTR)) {
        if (huge && file->bytes % TL_HUGE_PAGE == 0 && bytes - file->bytes >= TL_HUGE_PAGE) {
            huge = take_huge_page(file, (char *)base + file->bytes);
        }
        if (file->bytes < initial.offset) {
            error = extend(file, initial.offset, NULL);
        } else if (file->bytes < initial.offset + initial.bytes) {
            error = extend(file, initial.offset + initial.bytes,
                           initial.data + (file->bytes - initial.offset));
        } else {
            error = extend(file, bytes, NULL);
        }
    }
    if (base != NULL) {
        munmap(base, bytes);
    }
    return error;
}

/* As take_huge_page, for a file that is not mapped. */
static void take_huge_page_ahead(const tl_shared_file *file) {
    tl_file_window range;
    if (tl_os_check_file_size(file->bytes + TL_HUGE_PAGE) == 0 &&
        tl_os_shared_map_part(file, file->bytes, TL_HUGE_PAGE, false, &range) == 0) {
        take_huge_page(file, range.start);
        tl_os_shared_unmap_part(&range);
    }
}

int tl_os_shared_append(tl_shared_file *file, tl_file_piece piece) {
    uint64_t end = piece.offset + piece.bytes;
    int error = tl_os_check_file_size(end);
    if (error == 0 && piece.bytes >= TL_HUGE_PAGE &&
        piece.bytes - TL_HUGE_PAGE > tl_os_shared_free_bytes(file)) {
        return ENOSPC; /* as in tl_os_shared_reserve, allowing for a huge page taken ahead */
    }
    file->bytes = piece.offset;
    while (file->bytes < end && (error == 0 || error == EINTR)) {
        if (file->bytes != 0 && file->bytes % TL_HUGE_PAGE == 0) {
            take_huge_page_ahead(file);
        }
        error = extend(file, end, piece.data ? piece.data + (file->bytes - piece.offset) : NULL);
    }
    return error;
}

int tl_os_shared_truncate(tl_shared_file *file, uint64_t bytes) {
    file->bytes = bytes;
    return error_of((int)TEMP_FAILURE_RETRY(ftruncate(file->descriptor, (off_t)bytes)));
}

uint64_t tl_os_shared_free_bytes(const tl_shared_file *file) {
    struct statvfs status;
    uint64_t room;
    if (fstatvfs(file->descriptor, &status) != 0 || status.f_blocks == 0 ||
        __builtin_mul_overflow(status.f_bavail, status.f_frsize, &room)) {
        return UINT64_MAX;
    }
    return room;
}

int tl_os_shared_read(const tl_shared_file *file, uint64_t offset, void *buffer, size_t bytes) {
    return tl_os_file_read(&(tl_file){.descriptor = file->descriptor}, offset, buffer, bytes);
}

int tl_os_shared_write(const tl_shared_file *file, uint64_t offset, const void *data,
                       size_t bytes) {
    int error = tl_os_check_file_size(offset + bytes);
    for (size_t done = 0; error == 0 && done < bytes;) {
        ssize_t written = TEMP_FAILURE_RETRY(pwrite(file->descriptor, (const char *)data + done,
                                                    bytes - done, (off_t)(offset + done)));
        error = written < 0 ? errno : written == 0 ? EIO : 0;
        done += written > 0 ? (size_t)written : 0;
    }
    return error;
}

void tl_os_shared_discard(const tl_shared_file *file, uint64_t offset, size_t bytes) {
    TEMP_FAILURE_RETRY(syscall(SYS_fallocate, file->descriptor,
                               FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes));
}

/* A hint for mmap: an address aligned to a huge page where `bytes` were free just now, or NULL. */
static void *aligned_space(size_t bytes) {
    char *space = mmap(NULL, bytes + TL_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (space == MAP_FAILED) {
        return NULL;
    }
    char *aligned = space + -(uintptr_t)space % TL_HUGE_PAGE;
    munmap(space, bytes + TL_HUGE_PAGE);
    return aligned;
}

static int map_pages(const tl_shared_file *file, uint64_t offset, size_t bytes, int protection,
                     void **address) {
    void *hint = bytes >= TL_HUGE_PAGE && offset % TL_HUGE_PAGE == 0 ? aligned_space(bytes) : NULL;
    void *mapped = mmap(hint, bytes, protection, MAP_SHARED, file->descriptor, (off_t)offset);
    *address = mapped != MAP_FAILED ? mapped : NULL;
    return mapped != MAP_FAILED ? 0 : errno;
}

int tl_os_shared_map(const tl_shared_file *file, size_t bytes, void **address) {
    return map_pages(file, 0, bytes, PROT_READ | PROT_WRITE, address);
}

int tl_os_shared_map_part(const tl_shared_file *file, uint64_t offset, size_t bytes, bool read_only,
                          tl_file_window *window) {
    size_t before = offset % getauxval(AT_PAGESZ);
    window->bytes = before + bytes;
    int error = map_pages(file, offset - before, window->bytes,
                          read_only ? PROT_READ : PROT_READ | PROT_WRITE, &window->start);
    window->data = error == 0 ? (char *)window->start + before : NULL;
    return error;
}

void tl_os_shared_unmap_part(const tl_file_window *window) {
    if (window->start != NULL) {
        munmap(window->start, window->bytes);
    }
}

/* liveness.c relies on a mapping of each of these keeping its open file description. */
void tl_os_shared_identify_file_system(tl_shared_file *file) {
    /* From statfs(2). Three generations of ext share a number. */
    const uint32_t tmpfs = 0x01021994, ramfs = 0x858458f6, ext4 = 0xef53, xfs = 0x58465342,
                   btrfs = 0x9123683e, f2fs = 0xf2f52010;
    struct statfs status;
    uint32_t type = fstatfs(file->descriptor, &status) == 0 ? (uint32_t)status.f_type : 0;
    file->on_known_file_system = type == tmpfs || type == ramfs || type == ext4 || type == xfs ||
                                 type == btrfs || type == f2fs;
}

void tl_os_shared_unmap(void *address, size_t bytes) {
    munmap(address, bytes);
}

int tl_os_shared_protect(void *address, size_t bytes, bool read_only) {
    return error_of(mprotect(address, bytes, read_only ? PROT_READ : PROT_READ | PROT_WRITE));
}

bool tl_os_shared_collapse(const tl_file_window *window) {
    size_t whole = window->bytes - window->bytes % TL_HUGE_PAGE;
    return whole == 0 || madvise(window->start, whole, MADV_COLLAPSE) == 0;
}

void tl_os_shared_populate(void *address, size_t bytes) {
    madvise(address, bytes, MADV_POPULATE_READ);
}
