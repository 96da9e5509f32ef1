/* Reading and mapping ordinary files. Functions that return `int` return 0 or an errno. */
#ifndef TL_OS_FILE_H
#define TL_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tl_file {
    int descriptor;
    uint64_t size, device, inode;
    uint64_t modified_ns; /* modulo 2^64 */
} tl_file;

/* Checks an `st_mode`: a directory gives EISDIR, and a pipe or device ESPIPE. */
int tl_os_check_regular(unsigned mode);

/* Opens a regular file for reading. */
int tl_os_file_open(const char *path, tl_file *file);
void tl_os_file_close(const tl_file *file);

/* Reads all of `bytes`, or returns ENODATA if the file ends first. */
int tl_os_file_read(const tl_file *file, uint64_t offset, void *buffer, size_t bytes);

/* Whether the size or the time of modification differs from when the file was opened. */
int tl_os_file_has_changed(const tl_file *file, bool *changed);

/* Maps the whole file, read-only. The mapping outlasts the descriptor. */
int tl_os_file_map(const tl_file *file, char **start);
void tl_os_file_unmap(char *start, size_t bytes);

/* Returns ENOENT if nothing is at `path`. */
int tl_os_look_at(const char *path, bool *is_directory);

/* Returns ERANGE if the path does not fit. */
int tl_os_working_directory(char *path, size_t capacity);

/* Returns EFBIG if the process may not make a file of this size. Trying would raise SIGXFSZ. */
int tl_os_check_file_size(uint64_t bytes);

#endif
