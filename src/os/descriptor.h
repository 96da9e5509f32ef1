/* Opening a descriptor that is never 0, 1 or 2, even if the program has closed those. */
#ifndef TL_OS_DESCRIPTOR_H
#define TL_OS_DESCRIPTOR_H

#include <stdint.h>

/* The library's only way to open a file. Like openat, but it adds O_CLOEXEC and retries on EINTR.
 * Returns a descriptor above 2, or -1 with errno set. */
int tl_os_open_at(int directory, const char *path, int flags, unsigned mode);

/* A descriptor that becomes readable when the process has ended, or -1. */
int tl_os_open_process(uint32_t process_id);

/* A descriptor of this process's pid namespace, which needs no /proc, or -1. */
int tl_os_open_pid_namespace(void);

#endif
