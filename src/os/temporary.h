/* The names of files that are being saved, and removing those that killed saves left. Functions
 * that return `int` return 0 or an errno. */
#ifndef TL_OS_TEMPORARY_H
#define TL_OS_TEMPORARY_H

#include <stdint.h>

enum { TL_TEMPORARY_SLOTS = 16, TL_TEMPORARY_NAME = 64 };

/* A directory, and how the names start of the files there whose locks this process can see. */
typedef struct tl_save_directory {
    int directory; /* the caller's to close, unless it is negative */
    char prefix[40];
} tl_save_directory;

int tl_os_save_directory_open(const char *path, tl_save_directory *place);

/* The name of a slot, or a random one from TL_TEMPORARY_SLOTS on. Its file must be locked while it
 * has that name. With no `place`, the name is random, and needs no lock. */
int tl_os_temporary_name(const tl_save_directory *place, unsigned slot,
                         char name[TL_TEMPORARY_NAME]);

/* Gives EEXIST if another has the lock, and ENOLCK if there are no locks. */
int tl_os_temporary_lock(int descriptor);

/* The same, and EEXIST too if `name` has stopped being this file's. */
int tl_os_temporary_claim(int directory, const char *name, int descriptor);

/* Unlocks the file as well, which a forked child may still have open. */
void tl_os_temporary_close(int descriptor);

/* `path` is the directory's, and `bytes` is the size of the save that pays for the search. */
void tl_os_remove_leftovers(const tl_save_directory *place, const char *path, uint64_t bytes);

#endif
