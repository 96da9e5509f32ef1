/* The names of files that are being saved, and removing those that killed saves left.
 *
 * A save locks its file, so a file that can be locked is a leftover. Only the holder of the lock
 * removes or renames it. A save takes the first free name of a few slots, so a leftover is found
 * without listing a large directory.
 *
 * A network file system may keep its locks within one machine or one mount. So a name tells the
 * boot and the device, and any other temporary file must also have lain untouched for a day. */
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

#define START ".tenlane-"
#define END ".tmp"

enum { DAY_SECONDS = 24 * 60 * 60, LEAST_DIGITS = 16 };

/* A save lists this many names, and one more for each so many of its bytes. */
enum { LEAST_LISTED = 256, BYTES_FOR_A_NAME = 16 << 10 };

int tl_os_save_directory_open(const char *path, tl_save_directory *place) {
    struct stat status;
    place->directory = tl_os_open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0);
    if (place->directory < 0 || fstat(place->directory, &status) != 0) {
        return errno;
    }
    char boot[] = "00000000";
    tl_file file;
    if (tl_os_file_open("/proc/sys/kernel/random/boot_id", &file) == 0) {
        tl_os_file_read(&file, 0, boot, sizeof boot - 1);
        tl_os_file_close(&file);
    }
    snprintf(place->prefix, sizeof place->prefix, START "%s-%08" PRIx64 "-", boot,
             (uint64_t)status.st_dev);
    return 0;
}

int tl_os_temporary_name(const tl_save_directory *place, unsigned slot,
                         char name[TL_TEMPORARY_NAME]) {
    uint64_t number = slot;
    int error =
        place == NULL || slot >= TL_TEMPORARY_SLOTS ? tl_os_entropy(&number, sizeof number) : 0;
    snprintf(name, TL_TEMPORARY_NAME, "%s%016" PRIx64 END, place != NULL ? place->prefix : START,
             number);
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

int tl_os_temporary_claim(int directory, const char *name, int descriptor) {
    int error = tl_os_temporary_lock(descriptor);
    if (error != 0) {
        return error;
    }
    struct stat opened, named;
    if (fstat(descriptor, &opened) != 0 ||
        fstatat(directory, name, &named, AT_SYMLINK_NOFOLLOW) != 0) {
        return errno == ENOENT || errno == ESTALE ? EEXIST : errno;
    }
    return opened.st_ino == named.st_ino ? 0 : EEXIST;
}

void tl_os_temporary_close(int descriptor) {
    set_lock(descriptor, F_UNLCK);
    close(descriptor);
}

static void remove_if_left(const tl_save_directory *place, const char *name) {
    struct stat status;
    if (fstatat(place->directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode)) {
        return;
    }
    bool lock_is_visible = strncmp(name, place->prefix, strlen(place->prefix)) == 0;
    if (!lock_is_visible && status.st_mtime > tl_os_calendar_seconds() - DAY_SECONDS) {
        return;
    }
    int descriptor = tl_os_open_at(place->directory, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    if (descriptor < 0) {
        return;
    }
    int error = tl_os_temporary_claim(place->directory, name, descriptor);
    if (error == 0 || (error == ENOLCK && !lock_is_visible)) {
        unlinkat(place->directory, name, 0);
    }
    tl_os_temporary_close(descriptor);
}

static bool is_temporary(const char *name) {
    if (strncmp(name, START, strlen(START)) != 0) {
        return false;
    }
    size_t digits = strspn(name + strlen(START), "0123456789abcdef-");
    return digits >= LEAST_DIGITS && strcmp(name + strlen(START) + digits, END) == 0;
}

typedef struct search {
    const tl_save_directory *place;
    uint64_t names_left;
} search;

static bool visit(void *user, const char *name) {
    search *state = user;
    if (is_temporary(name)) {
        remove_if_left(state->place, name);
    }
    return --state->names_left != 0;
}

void tl_os_remove_leftovers(const tl_save_directory *place, const char *path, uint64_t bytes) {
    search state = {place, LEAST_LISTED + bytes / BYTES_FOR_A_NAME};
    bool saw_all = tl_os_each_name(path, visit, &state) == 0 && state.names_left != 0;
    for (unsigned slot = 0; !saw_all && slot < TL_TEMPORARY_SLOTS; slot++) {
        char name[TL_TEMPORARY_NAME];
        tl_os_temporary_name(place, slot, name);
        remove_if_left(place, name);
    }
}
