/* Ordinary files: reading, mapping, and replacing in one step. Functions that return `int` return
 * 0 or an errno. */
#ifndef TL_OS_FILE_H
#define TL_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As openat, and the library's only way to a descriptor: it gives one above 2, with O_CLOEXEC, or
 * -1 and errno. A signal does not interrupt it. */
int tl_os_open_at(int directory, const char *path, int flags, unsigned mode);

typedef struct tl_file {
    int descriptor;
    uint64_t size, device, inode;
} tl_file;

/* Opens a regular file for reading. A directory gives EISDIR, and a pipe or device ESPIPE. */
int tl_os_file_open(const char *path, tl_file *file);
void tl_os_file_close(const tl_file *file);

/* Reads all of `bytes`, or gives ENODATA if the file ends first. */
int tl_os_file_read(const tl_file *file, uint64_t offset, void *buffer, size_t bytes);

/* Maps the whole file, read-only. The mapping outlasts the descriptor. */
int tl_os_file_map(const tl_file *file, char **start);
void tl_os_file_unmap(char *start, size_t bytes);

/* Gives ENOENT if nothing is at `path`. */
int tl_os_look_at(const char *path, bool *is_directory);

/* Gives ERANGE if the path does not fit. */
int tl_os_working_directory(char *path, size_t capacity);

/* Gives EFBIG if the process may not make a file of this size. Trying would raise SIGXFSZ. */
int tl_os_check_file_size(uint64_t bytes);

/* A file that is being written, and that no one sees under its name until it is complete. */
typedef struct tl_draft {
    int directory, descriptor;
    const char *name; /* within the path that was given */
    bool exclusive;
    bool linked; /* the temporary name is in the directory */
    char temporary[32];
} tl_draft;

/* What is at `path` already must be a regular file that the caller may write, and nothing may be
 * there if `exclusive`. Close the draft even on failure. */
int tl_os_draft_open(const char *path, bool exclusive, tl_draft *draft);
int tl_os_draft_write(const tl_draft *draft, const void *data, size_t bytes);

/* Puts the contents on the disk, and then under the name. */
int tl_os_draft_publish(tl_draft *draft);

/* Leaves no trace of a draft that was not published. */
void tl_os_draft_close(const tl_draft *draft);

#endif
