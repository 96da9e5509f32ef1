/* Reading and changing the bytes of a segment's file. */
#include "support/stored.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

const char *stored_path;

uint64_t peek(off_t offset, size_t bytes) {
    uint64_t value = 0;
    int file = open(stored_path, O_RDONLY);
    CHECK(pread(file, &value, bytes, offset) == (ssize_t)bytes && close(file) == 0);
    return value;
}

void poke(off_t offset, size_t bytes, uint64_t value) {
    int file = open(stored_path, O_WRONLY);
    CHECK(pwrite(file, &value, bytes, offset) == (ssize_t)bytes && close(file) == 0);
}

off_t stored_bytes(void) {
    struct stat status;
    CHECK(stat(stored_path, &status) == 0);
    return status.st_size;
}
