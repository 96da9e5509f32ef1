/* A file that is being written, and that no one sees under its name until it is complete. Functions
 * that return `int` return 0 or an errno. */
#ifndef TL_OS_ATOMIC_FILE_H
#define TL_OS_ATOMIC_FILE_H

#include "os/attributes.h"
#include "os/temporary.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct tl_atomic_file {
    tl_save_directory place;
    int descriptor;
    const char *name; /* within the path that was given */
    bool exclusive;
    bool linked; /* the temporary name is in the directory */
    char temporary[TL_TEMPORARY_NAME];
} tl_atomic_file;

/* What is at `path` already must be a regular file that the caller may write, and nothing may be
 * there if `exclusive`. The file will have `bytes`. `scratch` has TL_ATTRIBUTE_SCRATCH bytes, for
 * this call only. Close the draft even on failure. */
int tl_os_atomic_file_open(const char *path, bool exclusive, uint64_t bytes, char *scratch,
                           tl_atomic_file *draft);
int tl_os_atomic_file_write(const tl_atomic_file *draft, const void *data, size_t bytes);

/* Puts the contents on the disk, and then under the name. */
int tl_os_atomic_file_commit(tl_atomic_file *draft);

/* Leaves no trace of a draft that was not published. */
void tl_os_atomic_file_close(const tl_atomic_file *draft);

#endif
