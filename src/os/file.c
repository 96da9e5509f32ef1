/* Reading, mapping and replacing ordinary files on Linux. */
#include "os/file.h"

#include "os/process.h"
#include "os/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int check_regular(const struct stat *status) {
    if (S_ISREG(status->st_mode)) {
        return 0;
    }
    return S_ISDIR(status->st_mode) ? EISDIR : ESPIPE;
}

int tl_os_file_open(const char *path, tl_file *file) {
    /* Without O_NONBLOCK, opening a pipe waits for a writer. */
    int descriptor = tl_os_open_at(AT_FDCWD, path, O_RDONLY | O_NOCTTY | O_NONBLOCK, 0);
    if (descriptor < 0) {
        return errno;
    }
    struct stat status = {0};
    int error = fstat(descriptor, &status) != 0 ? errno : check_regular(&status);
    if (error != 0) {
        close(descriptor);
        return error;
    }
    *file = (tl_file){descriptor, (uint64_t)status.st_size, status.st_dev, status.st_ino};
    return 0;
}

void tl_os_file_close(const tl_file *file) {
    close(file->descriptor);
}

int tl_os_file_read(const tl_file *file, uint64_t offset, void *buffer, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(file->descriptor, (char *)buffer + done, bytes - done, (off_t)(offset + done)));
        if (got <= 0) {
            return got < 0 ? errno : ENODATA;
        }
        done += (size_t)got;
    }
    return 0;
}

int tl_os_file_map(const tl_file *file, char **start) {
    *start = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    return *start == MAP_FAILED ? errno : 0;
}

void tl_os_file_unmap(char *start, size_t bytes) {
    munmap(start, bytes);
}

int tl_os_look_at(const char *path, bool *is_directory) {
    struct stat status;
    int error = stat(path, &status) != 0 ? errno : 0;
    *is_directory = error == 0 && S_ISDIR(status.st_mode);
    return error;
}

int tl_os_working_directory(char *path, size_t capacity) {
    return getcwd(path, capacity) != NULL ? 0 : errno;
}

int tl_os_check_file_size(uint64_t bytes) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur ? EFBIG : 0;
}

static int open_parent(const char *path, tl_draft *draft) {
    const char *slash = strrchr(path, '/');
    draft->name = slash != NULL ? slash + 1 : path;
    char parent[PATH_MAX];
    size_t length = (size_t)(draft->name - path);
    if (length + sizeof "." > sizeof parent) {
        return ENAMETOOLONG;
    }
    memcpy(parent, path, length);
    memcpy(parent + length, ".", sizeof ".");
    draft->directory = tl_os_open_at(AT_FDCWD, parent, O_PATH | O_DIRECTORY, 0);
    if (draft->directory < 0) {
        return errno;
    }
    return draft->name[0] == '\0' ? EISDIR : 0;
}

/* Renaming would replace anything at all, so this refuses what writing in place would. */
static int check_replaceable(const tl_draft *draft, const struct stat *old) {
    if (draft->exclusive) {
        return EEXIST;
    }
    int error = check_regular(old);
    if (error == 0 && faccessat(draft->directory, draft->name, W_OK, AT_EACCESS) != 0) {
        return errno;
    }
    return error;
}

/* A file with no name vanishes if the process is killed. It is named later through /proc, so a
 * system without either gets a named file from the start. /proc/self/fd would not do: it is empty
 * once the main thread has ended. */
static int create_draft(tl_draft *draft, mode_t mode) {
    uint64_t unique;
    int error = tl_os_entropy(&unique, sizeof unique);
    if (error != 0) {
        return error;
    }
    snprintf(draft->temporary, sizeof draft->temporary, ".tenlane-%016" PRIx64 ".tmp", unique);
    bool has_proc;
    if (tl_os_look_at("/proc/thread-self/fd", &has_proc) == 0 && has_proc) {
        draft->descriptor = tl_os_open_at(draft->directory, ".", O_TMPFILE | O_WRONLY, mode);
    }
    if (draft->descriptor < 0) {
        draft->descriptor =
            tl_os_open_at(draft->directory, draft->temporary, O_CREAT | O_EXCL | O_WRONLY, mode);
        draft->linked = draft->descriptor >= 0;
    }
    return draft->descriptor < 0 ? errno : 0;
}

int tl_os_draft_open(const char *path, bool exclusive, tl_draft *draft) {
    *draft = (tl_draft){.directory = -1, .descriptor = -1, .exclusive = exclusive};
    int error = open_parent(path, draft);
    if (error != 0) {
        return error;
    }
    struct stat old;
    if (fstatat(draft->directory, draft->name, &old, 0) != 0) {
        return errno == ENOENT ? create_draft(draft, 0666) : errno;
    }
    error = check_replaceable(draft, &old);
    if (error == 0) {
        error = create_draft(draft, old.st_mode & 0777);
    }
    if (error == 0) {
        /* Undoes the umask. A file system that has no modes may refuse, which does no harm. */
        fchmod(draft->descriptor, old.st_mode & 0777);
    }
    return error;
}

int tl_os_draft_write(const tl_draft *draft, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t wrote =
            TEMP_FAILURE_RETRY(write(draft->descriptor, (const char *)data + done, bytes - done));
        if (wrote <= 0) {
            return wrote < 0 ? errno : EIO;
        }
        done += (size_t)wrote;
    }
    return 0;
}

static int rename_draft(tl_draft *draft) {
    int directory = draft->directory;
    if (draft->exclusive) {
        /* Linking never replaces. It is the second choice, as some file systems have no links. */
        enum { NO_REPLACE = 1 };
        if (syscall(SYS_renameat2, directory, draft->temporary, directory, draft->name,
                    NO_REPLACE) != 0) {
            return linkat(directory, draft->temporary, directory, draft->name, 0) != 0 ? errno : 0;
        }
    } else if (renameat(directory, draft->temporary, directory, draft->name) != 0) {
        return errno;
    }
    draft->linked = false;
    return 0;
}

int tl_os_draft_publish(tl_draft *draft) {
    if (TEMP_FAILURE_RETRY(fsync(draft->descriptor)) != 0) {
        return errno;
    }
    if (!draft->linked) {
        char self[48];
        snprintf(self, sizeof self, "/proc/thread-self/fd/%d", draft->descriptor);
        if (linkat(AT_FDCWD, self, draft->directory, draft->temporary, AT_SYMLINK_FOLLOW) != 0) {
            return errno;
        }
        draft->linked = true;
    }
    int error = rename_draft(draft);
    /* The file is in place whether or not the directory can be read, and so synced. */
    int listing = error == 0 ? tl_os_open_at(draft->directory, ".", O_RDONLY, 0) : -1;
    if (listing >= 0) {
        TEMP_FAILURE_RETRY(fsync(listing));
        close(listing);
    }
    return error;
}

void tl_os_draft_close(const tl_draft *draft) {
    if (draft->linked) {
        unlinkat(draft->directory, draft->temporary, 0);
    }
    if (draft->descriptor >= 0) {
        close(draft->descriptor);
    }
    if (draft->directory >= 0) {
        close(draft->directory);
    }
}
