/* Naming the temporary files of saves, and removing the leftovers of saves that were killed.
 * Functions that return `int` return 0 or an errno. */
#ifndef TL_OS_TEMPORARY_H
#define TL_OS_TEMPORARY_H

#include <stdint.h>

enum { TL_TEMPORARY_SLOTS = 16, TL_TEMPORARY_NAME = 64 };

/* An open directory. Temporary files there whose names start with `prefix` were made under this
 * boot and mount, so this process can see their locks. */
typedef struct tl_save_directory {
    int descriptor; /* the caller's to close, unless it is negative */
    char prefix[40];
} tl_save_directory;

int tl_os_save_directory_open(const char *path, tl_save_directory *directory);

/* The name of slot number `slot`, or a random name from TL_TEMPORARY_SLOTS on. A file must stay
 * locked while it has such a name. If `directory` is NULL, the name is random and needs no lock. */
int tl_os_temporary_name(const tl_save_directory *directory, unsigned slot,
                         char name[TL_TEMPORARY_NAME]);

/* Returns EEXIST if the file is already locked, and ENOLCK if the file system has no locks. */
int tl_os_temporary_lock(int descriptor);

/* Locks likewise, and also returns EEXIST if `name` no longer refers to this file. */
int tl_os_temporary_claim(int parent, const char *name, int descriptor);

/* Unlocks the file first, since a forked child may still have it open. */
void tl_os_temporary_close(int descriptor);

/* `path` is the directory's path. The search is bounded in proportion to `bytes`, the size of the
 * save. */
void tl_os_remove_leftovers(const tl_save_directory *directory, const char *path, uint64_t bytes);

#endif
