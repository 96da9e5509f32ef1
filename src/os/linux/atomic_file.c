/* Writing a temporary file (O_TMPFILE where possible) in the target's directory, and renaming it
 * into place. */
#include "os/atomic_file.h"

#include "os/descriptor.h"
#include "os/file.h"
#include "os/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_parent(const char *path, char parent[PATH_MAX], tl_atomic_file *file) {
    const char *slash = strrchr(path, '/');
    file->name = slash != NULL ? slash + 1 : path;
    size_t length = (size_t)(file->name - path);
    if (length + sizeof "." > PATH_MAX) {
        return ENAMETOOLONG;
    }
    memcpy(parent, path, length);
    memcpy(parent + length, ".", sizeof ".");
    int error = tl_os_save_directory_open(parent, &file->directory);
    return error == 0 && file->name[0] == '\0' ? EISDIR : error;
}

/* rename replaces any kind of file, so this refuses what opening it for writing would refuse. */
static int check_replaceable(const tl_atomic_file *file, const struct stat *old) {
    if (file->exclusive) {
        return EEXIST;
    }
    int error = tl_os_check_regular(old->st_mode);
    if (error == 0 && faccessat(file->directory.descriptor, file->name, W_OK, AT_EACCESS) != 0) {
        return errno;
    }
    return error;
}

/* Returns EEXIST if the name is taken. It also does if another save mistook the new file for a
 * leftover before it was locked, in which case that save removes it. */
static int create_named(tl_atomic_file *file, unsigned mode, bool locked) {
    int directory = file->directory.descriptor;
    file->descriptor = tl_os_open_at(directory, file->temporary, O_CREAT | O_EXCL | O_WRONLY, mode);
    if (file->descriptor < 0) {
        return errno;
    }
    int error = locked ? tl_os_temporary_claim(directory, file->temporary, file->descriptor) : 0;
    if (error != 0) {
        close(file->descriptor);
        file->descriptor = -1;
    }
    if (error != 0 && error != EEXIST) {
        unlinkat(directory, file->temporary, 0);
    }
    return error;
}

/* /proc/self/fd is empty once the main thread has ended, so this uses /proc/thread-self. */
static int link_unnamed(const tl_atomic_file *file, bool locked) {
    char self[48];
    snprintf(self, sizeof self, "/proc/thread-self/fd/%d", file->descriptor);
    if (locked && tl_os_temporary_lock(file->descriptor) != 0) {
        return ENOLCK;
    }
    int directory = file->directory.descriptor;
    return linkat(AT_FDCWD, self, directory, file->temporary, AT_SYMLINK_FOLLOW) != 0 ? errno : 0;
}

/* Gives the file the first free temporary name, and creates it if it does not exist yet. */
static int name_temporary(tl_atomic_file *file, unsigned mode) {
    int error = EEXIST;
    for (unsigned slot = 0; slot <= TL_TEMPORARY_SLOTS + 1 && (error == EEXIST || error == ENOLCK);
         slot++) {
        bool locked = error != ENOLCK && slot <= TL_TEMPORARY_SLOTS;
        error = tl_os_temporary_name(locked ? &file->directory : NULL, slot, file->temporary);
        if (error == 0) {
            error = file->descriptor < 0 ? create_named(file, mode, locked)
                                         : link_unnamed(file, locked);
        }
    }
    file->linked = error == 0;
    return error;
}

/* An O_TMPFILE file vanishes if the process is killed. Naming it later needs /proc, so without
 * either of those the file is named from the start. */
static int create_temporary(tl_atomic_file *file, unsigned mode) {
    bool has_proc;
    if (tl_os_look_at("/proc/thread-self/fd", &has_proc) == 0 && has_proc) {
        file->descriptor =
            tl_os_open_at(file->directory.descriptor, ".", O_TMPFILE | O_WRONLY, mode);
    }
    return file->descriptor < 0 ? name_temporary(file, mode) : 0;
}

int tl_os_atomic_file_open(const char *path, bool exclusive, uint64_t bytes, char *scratch,
                           tl_atomic_file *file) {
    *file = (tl_atomic_file){.directory.descriptor = -1, .descriptor = -1, .exclusive = exclusive};
    int error = open_parent(path, scratch, file);
    if (error != 0) {
        return error;
    }
    tl_os_remove_leftovers(&file->directory, scratch, bytes);
    struct stat old;
    if (fstatat(file->directory.descriptor, file->name, &old, 0) != 0) {
        return errno == ENOENT ? create_temporary(file, 0666) : errno;
    }
    error = check_replaceable(file, &old);
    error = error == 0 ? create_temporary(file, 0600) : error;
    return error == 0 ? tl_os_copy_attributes(path, &old, file->descriptor, scratch) : error;
}

int tl_os_atomic_file_write(const tl_atomic_file *file, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t wrote =
            TEMP_FAILURE_RETRY(write(file->descriptor, (const char *)data + done, bytes - done));
        if (wrote <= 0) {
            return wrote < 0 ? errno : EIO;
        }
        done += (size_t)wrote;
    }
    return 0;
}

static int rename_into_place(tl_atomic_file *file) {
    int directory = file->directory.descriptor;
    if (file->exclusive) {
        /* link never replaces a file either. It is only the fallback, since some file systems have
         * no hard links. */
        enum { NO_REPLACE = 1 };
        if (syscall(SYS_renameat2, directory, file->temporary, directory, file->name, NO_REPLACE) !=
            0) {
            return linkat(directory, file->temporary, directory, file->name, 0) != 0 ? errno : 0;
        }
    } else if (renameat(directory, file->temporary, directory, file->name) != 0) {
        return errno;
    }
    file->linked = false;
    return 0;
}

int tl_os_atomic_file_commit(tl_atomic_file *file) {
    if (TEMP_FAILURE_RETRY(fsync(file->descriptor)) != 0) {
        return errno;
    }
    int error = file->linked ? 0 : name_temporary(file, 0);
    error = error == 0 ? rename_into_place(file) : error;
    /* Syncing the directory needs read access to it. The file is in place even if that fails. */
    int listing = error == 0 ? tl_os_open_at(file->directory.descriptor, ".", O_RDONLY, 0) : -1;
    if (listing >= 0) {
        TEMP_FAILURE_RETRY(fsync(listing));
        close(listing);
    }
    return error;
}

void tl_os_atomic_file_close(const tl_atomic_file *file) {
    if (file->linked) {
        unlinkat(file->directory.descriptor, file->temporary, 0);
    }
    if (file->descriptor >= 0) {
        tl_os_temporary_close(file->descriptor);
    }
    if (file->directory.descriptor >= 0) {
        close(file->directory.descriptor);
    }
}
