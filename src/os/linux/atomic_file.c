/* Writing a file beside the one that it will replace, and renaming it into place. */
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

static int open_parent(const char *path, char parent[PATH_MAX], tl_atomic_file *draft) {
    const char *slash = strrchr(path, '/');
    draft->name = slash != NULL ? slash + 1 : path;
    size_t length = (size_t)(draft->name - path);
    if (length + sizeof "." > PATH_MAX) {
        return ENAMETOOLONG;
    }
    memcpy(parent, path, length);
    memcpy(parent + length, ".", sizeof ".");
    int error = tl_os_save_directory_open(parent, &draft->place);
    return error == 0 && draft->name[0] == '\0' ? EISDIR : error;
}

/* Renaming would replace anything at all, so this refuses what writing in place would. */
static int check_replaceable(const tl_atomic_file *draft, const struct stat *old) {
    if (draft->exclusive) {
        return EEXIST;
    }
    int error = tl_os_check_regular(old->st_mode);
    if (error == 0 && faccessat(draft->place.directory, draft->name, W_OK, AT_EACCESS) != 0) {
        return errno;
    }
    return error;
}

/* Gives EEXIST if the name is another's, or if another save took the new file for a leftover before
 * it was locked. That save removes it. */
static int create_named(tl_atomic_file *draft, unsigned mode, bool locked) {
    int directory = draft->place.directory;
    draft->descriptor =
        tl_os_open_at(directory, draft->temporary, O_CREAT | O_EXCL | O_WRONLY, mode);
    if (draft->descriptor < 0) {
        return errno;
    }
    int error = locked ? tl_os_temporary_claim(directory, draft->temporary, draft->descriptor) : 0;
    if (error != 0) {
        close(draft->descriptor);
        draft->descriptor = -1;
    }
    if (error != 0 && error != EEXIST) {
        unlinkat(directory, draft->temporary, 0);
    }
    return error;
}

/* /proc/self/fd would not do: it is empty once the main thread has ended. */
static int link_nameless(const tl_atomic_file *draft, bool locked) {
    char self[48];
    snprintf(self, sizeof self, "/proc/thread-self/fd/%d", draft->descriptor);
    if (locked && tl_os_temporary_lock(draft->descriptor) != 0) {
        return ENOLCK;
    }
    int directory = draft->place.directory;
    return linkat(AT_FDCWD, self, directory, draft->temporary, AT_SYMLINK_FOLLOW) != 0 ? errno : 0;
}

/* Takes the first temporary name that is free, and creates the file if it has none yet. */
static int name_draft(tl_atomic_file *draft, unsigned mode) {
    int error = EEXIST;
    for (unsigned slot = 0; slot <= TL_TEMPORARY_SLOTS + 1 && (error == EEXIST || error == ENOLCK);
         slot++) {
        bool locked = error != ENOLCK && slot <= TL_TEMPORARY_SLOTS;
        error = tl_os_temporary_name(locked ? &draft->place : NULL, slot, draft->temporary);
        if (error == 0) {
            error = draft->descriptor < 0 ? create_named(draft, mode, locked)
                                          : link_nameless(draft, locked);
        }
    }
    draft->linked = error == 0;
    return error;
}

/* A file with no name vanishes if the process is killed. It is named later through /proc, so a
 * system without either gets a named file from the start. */
static int create_draft(tl_atomic_file *draft, unsigned mode) {
    bool has_proc;
    if (tl_os_look_at("/proc/thread-self/fd", &has_proc) == 0 && has_proc) {
        draft->descriptor = tl_os_open_at(draft->place.directory, ".", O_TMPFILE | O_WRONLY, mode);
    }
    return draft->descriptor < 0 ? name_draft(draft, mode) : 0;
}

int tl_os_atomic_file_open(const char *path, bool exclusive, uint64_t bytes, char *scratch,
                           tl_atomic_file *draft) {
    *draft = (tl_atomic_file){.place.directory = -1, .descriptor = -1, .exclusive = exclusive};
    int error = open_parent(path, scratch, draft);
    if (error != 0) {
        return error;
    }
    tl_os_remove_leftovers(&draft->place, scratch, bytes);
    struct stat old;
    if (fstatat(draft->place.directory, draft->name, &old, 0) != 0) {
        return errno == ENOENT ? create_draft(draft, 0666) : errno;
    }
    error = check_replaceable(draft, &old);
    error = error == 0 ? create_draft(draft, 0600) : error;
    return error == 0 ? tl_os_copy_attributes(path, &old, draft->descriptor, scratch) : error;
}

int tl_os_atomic_file_write(const tl_atomic_file *draft, const void *data, size_t bytes) {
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

static int rename_draft(tl_atomic_file *draft) {
    int directory = draft->place.directory;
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

int tl_os_atomic_file_commit(tl_atomic_file *draft) {
    if (TEMP_FAILURE_RETRY(fsync(draft->descriptor)) != 0) {
        return errno;
    }
    int error = draft->linked ? 0 : name_draft(draft, 0);
    error = error == 0 ? rename_draft(draft) : error;
    /* The file is in place whether or not the directory can be read, and so synced. */
    int listing = error == 0 ? tl_os_open_at(draft->place.directory, ".", O_RDONLY, 0) : -1;
    if (listing >= 0) {
        TEMP_FAILURE_RETRY(fsync(listing));
        close(listing);
    }
    return error;
}

void tl_os_atomic_file_close(const tl_atomic_file *draft) {
    if (draft->linked) {
        unlinkat(draft->place.directory, draft->temporary, 0);
    }
    if (draft->descriptor >= 0) {
        tl_os_temporary_close(draft->descriptor);
    }
    if (draft->place.directory >= 0) {
        close(draft->place.directory);
    }
}
