/* Naming the temporary files of saves, and removing the leftovers of saves that were killed.
 *
 * A save locks its temporary file, so a file that can be locked is a leftover. Only the process
 * that holds the lock removes or renames the file. A save takes the first free one of a few fixed
 * names (slots), so leftovers can be found without listing a large directory.
 *
 * A network file system may keep its locks within one machine or one mount. So a name includes the
 * boot id and the device, and a temporary file with another prefix is removed only if it has also
 * been unmodified for a day. */
#include "os/temporary.h"

#include "os/clock.h"
#include "os/descriptor.h"
#include "os/directory.h"
#include "os/entropy.h"
#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX ".tenlane-"
#define SUFFIX ".tmp"

enum { DAY_SECONDS = 24 * 60 * 60, MIN_DIGITS = 16 };

/* A save lists at most MIN_LISTED directory entries, plus one for each BYTES_PER_LISTED of its
 * size. */
enum { MIN_LISTED = 256, BYTES_PER_LISTED = 16 << 10 };

int tl_os_save_directory_open(const char *path, tl_save_directory *directory) {
    struct stat status;
    directory->descriptor = tl_os_open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);
    if (directory->descriptor < 0 || fstat(directory->descriptor, &status) != 0) {
        return errno;
    }
    char boot[] = "00000000";
    tl_file file;
    if (tl_os_file_open("/proc/sys/kernel/random/boot_id", &file) == 0) {
        tl_os_file_read(&file, 0, boot, sizeof boot - 1);
        tl_os_file_close(&file);
    }
    snprintf(directory->prefix, sizeof directory->prefix, PREFIX "%s-%08" PRIx64 "-", boot,
             (uint64_t)status.st_dev);
    return 0;
}

int tl_os_temporary_name(const tl_save_directory *directory, unsigned slot,
                         char name[TL_TEMPORARY_NAME]) {
    uint64_t number = slot;
    int error =
        directory == NULL || slot >= TL_TEMPORARY_SLOTS ? tl_os_entropy(&number, sizeof number) : 0;
    snprintf(name, TL_TEMPORARY_NAME, "%s%016" PRIx64 SUFFIX,
             directory != NULL ? directory->prefix : PREFIX, number);
    return error;
}

static int set_lock(int descriptor, short type) {
    return fcntl(descriptor, F_OFD_SETLK, &(struct flock){.l_type = type}) != 0 ? errno : 0;
}

int tl_os_temporary_lock(int descriptor) {
    int error = set_lock(descriptor, F_WRLCK);
    if (error == EAGAIN || error == EACCES) {
        return EEXIST;
    }
    return error != 0 ? ENOLCK : 0;
}

int tl_os_temporary_claim(int parent, const char *name, int descriptor) {
    int error = tl_os_temporary_lock(descriptor);
    if (error != 0) {
        return error;
    }
    struct stat opened, named;
    if (fstat(descriptor, &opened) != 0 ||
        fstatat(parent, name, &named, AT_SYMLINK_NOFOLLOW) != 0) {
        return errno == ENOENT || errno == ESTALE ? EEXIST : errno;
    }
    return opened.st_ino == named.st_ino ? 0 : EEXIST;
}

void tl_os_temporary_close(int descriptor) {
    set_lock(descriptor, F_UNLCK);
    close(descriptor);
}

static void remove_if_leftover(const tl_save_directory *directory, const char *name) {
    struct stat status;
    if (fstatat(directory->descriptor, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode)) {
        return;
    }
    bool lock_is_visible = strncmp(name, directory->prefix, strlen(directory->prefix)) == 0;
    if (!lock_is_visible && status.st_mtime > tl_os_calendar_seconds() - DAY_SECONDS) {
        return;
    }
    int descriptor =
        tl_os_open_at(directory->descriptor, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    if (descriptor < 0) {
        return;
    }
    int error = tl_os_temporary_claim(directory->descriptor, name, descriptor);
    if (error == 0 || (error == ENOLCK && !lock_is_visible)) {
        unlinkat(directory->descriptor, name, 0);
    }
    tl_os_temporary_close(descriptor);
}

static bool is_temporary(const char *name) {
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) {
        return false;
    }
    size_t digits = strspn(name + strlen(PREFIX), "0123456789abcdef-");
    return digits >= MIN_DIGITS && strcmp(name + strlen(PREFIX) + digits, SUFFIX) == 0;
}

typedef struct search {
    const tl_save_directory *directory;
    uint64_t names_left;
} search;

static bool visit(void *user, const char *name) {
    search *state = user;
    if (is_temporary(name)) {
        remove_if_leftover(state->directory, name);
    }
    return --state->names_left != 0;
}

void tl_os_remove_leftovers(const tl_save_directory *directory, const char *path, uint64_t bytes) {
    search state = {directory, MIN_LISTED + bytes / BYTES_PER_LISTED};
    bool saw_all = tl_os_each_name(path, visit, &state) == 0 && state.names_left != 0;
    for (unsigned slot = 0; !saw_all && slot < TL_TEMPORARY_SLOTS; slot++) {
        char name[TL_TEMPORARY_NAME];
        tl_os_temporary_name(directory, slot, name);
        remove_if_leftover(directory, name);
    }
}
