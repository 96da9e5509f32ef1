/* Opening a descriptor that is never 0, 1 or 2, even if the program has closed those. */
#ifndef TL_OS_DESCRIPTOR_H
#define TL_OS_DESCRIPTOR_H

#include <stdint.h>

/* As openat, and the library's only way to open a file: it gives a descriptor above 2, with
 * O_CLOEXEC, or -1 and errno. A signal does not interrupt it. */
int tl_os_open_at(int directory, const char *path, int flags, unsigned mode);

/* A descriptor that becomes readable when the process has ended, or -1. */
int tl_os_open_process(uint32_t process_id);

#endif
