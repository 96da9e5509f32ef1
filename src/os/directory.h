/* Listing a directory, and where shared memory is kept by default. */
#ifndef TL_OS_DIRECTORY_H
#define TL_OS_DIRECTORY_H

#include <stdbool.h>

/* The directory for shared segments, unless the runtime is given another. */
const char *tl_os_default_shared_directory(void);

/* Calls `visit` with each name in a directory, until it returns false. Returns 0 or an errno. */
int tl_os_each_name(const char *directory, bool (*visit)(void *user, const char *name), void *user);

#endif
