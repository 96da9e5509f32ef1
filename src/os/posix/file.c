/* Reading and mapping ordinary files. */
#include "os/file.h"

#include "os/descriptor.h"
#include "os/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int tl_os_check_regular(unsigned mode) {
    if (S_ISREG(mode)) {
        return 0;
    }
    return S_ISDIR(mode) ? EISDIR : ESPIPE;
}

static uint64_t modified_ns(const struct stat *status) {
    return (uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec;
}

int tl_os_file_open(const char *path, tl_file *file) {
    /* Without O_NONBLOCK, opening a pipe waits for a writer. */
    int descriptor = tl_os_open_at(AT_FDCWD, path, O_RDONLY | O_NOCTTY | O_NONBLOCK, 0);
    if (descriptor < 0) {
        return errno;
    }
    struct stat status = {0};
    int error = fstat(descriptor, &status) != 0 ? errno : tl_os_check_regular(status.st_mode);
    if (error != 0) {
        close(descriptor);
        return error;
    }
    *file = (tl_file){descriptor, (uint64_t)status.st_size, status.st_dev, status.st_ino,
                      modified_ns(&status)};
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

int tl_os_file_has_changed(const tl_file *file, bool *changed) {
    struct stat status;
    if (fstat(file->descriptor, &status) != 0) {
        return errno;
    }
    *changed = (uint64_t)status.st_size != file->size || modified_ns(&status) != file->modified_ns;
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
