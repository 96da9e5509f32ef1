/* Files that back shared memory: naming, sizing and mapping. Functions that return `int` return 0
 * or an errno. */
#ifndef TL_OS_SHARED_FILE_H
#define TL_OS_SHARED_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tl_shared_file {
    int descriptor;            /* negative when closed */
    bool on_known_file_system; /* one that is known to support all that segments need */
    uint64_t device, inode, bytes;
} tl_shared_file;

/* Returns EPERM for another user's file, and EBADF for a symbolic link or other non-regular
 * file. */
int tl_os_shared_open(const char *path, tl_shared_file *file);

/* Sets `on_known_file_system`, which is false until then. */
void tl_os_shared_identify_file_system(tl_shared_file *file);

/* Opens the same file again, with locks of its own. `path` is only a fallback, since the file may
 * have lost its name. */
int tl_os_shared_reopen(const tl_shared_file *file, const char *path, tl_shared_file *reopened);

/* Another descriptor of the same open file description. It is closed if there is none to spare. */
tl_shared_file tl_os_shared_duplicate(const tl_shared_file *file);

/* False only if the file has certainly lost its name. */
bool tl_os_shared_has_name(const tl_shared_file *file);

/* Creates an empty file with no name. Returns EOPNOTSUPP where it could not be linked later. */
int tl_os_shared_create_unnamed(const char *directory, tl_shared_file *file);
int tl_os_shared_create(const char *path, tl_shared_file *file);

/* Hard-links the file as `path`. `old_path` is its current name, or NULL if it has none. */
int tl_os_shared_link(const tl_shared_file *file, const char *old_path, const char *path);

/* Moves a name atomically, over any file that has `path`. */
int tl_os_shared_rename(const char *old_path, const char *path);
int tl_os_shared_unlink(const char *path);
void tl_os_shared_close(tl_shared_file *file);

/* Returns ENOENT if `path` names another file, or none. */
int tl_os_shared_check_name(const tl_shared_file *file, const char *path);

typedef struct tl_file_piece {
    uint64_t offset, bytes;
    const char *data;
} tl_file_piece;

/* Allocates the whole file, so that no access through a mapping can fault for lack of space. The
 * file holds zeros except for `initial`, which may be empty. Writing that here saves zeroing its
 * pages first. */
int tl_os_shared_reserve(tl_shared_file *file, uint64_t bytes, tl_file_piece initial);

/* Allocates and writes a piece, which starts at `file->bytes` or in the same page. Without data it
 * holds zeros. The file may end up to a huge page past `file->bytes`, until it is truncated. */
int tl_os_shared_append(tl_shared_file *file, tl_file_piece piece);

/* Frees all that is past `bytes`, which is at most `file->bytes`. */
int tl_os_shared_truncate(tl_shared_file *file, uint64_t bytes);

/* The bytes free on the file's file system, or UINT64_MAX if it does not say. */
uint64_t tl_os_shared_free_bytes(const tl_shared_file *file);

/* Returns ENODATA if the file ends first. */
int tl_os_shared_read(const tl_shared_file *file, uint64_t offset, void *buffer, size_t bytes);

/* Writes anywhere, also past `file->bytes`, which stays as it is. */
int tl_os_shared_write(const tl_shared_file *file, uint64_t offset, const void *data, size_t bytes);

/* Frees the whole pages in a part of the file, where the file system can. */
void tl_os_shared_discard(const tl_shared_file *file, uint64_t offset, size_t bytes);

int tl_os_shared_map(const tl_shared_file *file, size_t bytes, void **address);
void tl_os_shared_unmap(void *address, size_t bytes);

/* A mapping of the pages that hold part of a file. */
typedef struct tl_file_window {
    void *start;
    size_t bytes;
    char *data; /* the part's first byte */
} tl_file_window;

int tl_os_shared_map_part(const tl_shared_file *file, uint64_t offset, size_t bytes, bool read_only,
                          tl_file_window *window);

/* A zeroed window is allowed. */
void tl_os_shared_unmap_part(const tl_file_window *window);

/* Makes a whole mapping read-only, or writable again. */
int tl_os_shared_protect(void *address, size_t bytes, bool read_only);

/* Moves each whole 2 MB of a window that starts a huge page into one, and returns whether it could.
 * That costs a copy, and next to nothing if they are there already. */
bool tl_os_shared_collapse(const tl_file_window *window);

/* Faults pages in at once, where the kernel can. `address` starts a page. */
void tl_os_shared_populate(void *address, size_t bytes);

#endif
