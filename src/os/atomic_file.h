/* Replacing a file atomically: the new contents appear under the name only once they are complete.
 * Functions that return `int` return 0 or an errno. */
#ifndef TL_OS_ATOMIC_FILE_H
#define TL_OS_ATOMIC_FILE_H

#include "os/attributes.h"
#include "os/temporary.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct tl_atomic_file {
    tl_save_directory directory;
    int descriptor;
    const char *name; /* points into the caller's path */
    bool exclusive;
    bool linked; /* `temporary` exists in the directory */
    char temporary[TL_TEMPORARY_NAME];
} tl_atomic_file;

/* If `path` exists, it must be a regular file that the caller may write, and `exclusive` must be
 * false. `bytes` is the size that will be written. `scratch` has TL_ATTRIBUTE_SCRATCH bytes, and is
 * used only during this call. Close the file even on failure. */
int tl_os_atomic_file_open(const char *path, bool exclusive, uint64_t bytes, char *scratch,
                           tl_atomic_file *file);
int tl_os_atomic_file_write(const tl_atomic_file *file, const void *data, size_t bytes);

/* Syncs the contents to disk, and then renames the file into place. */
int tl_os_atomic_file_commit(tl_atomic_file *file);

/* Deletes the file unless it was committed. */
void tl_os_atomic_file_close(const tl_atomic_file *file);

#endif
