/* The limit that a container or the like puts on this process's CPU time. */
#ifndef TL_OS_QUOTA_H
#define TL_OS_QUOTA_H

#include <stdint.h>

/* The quota in whole CPUs, rounded up, or UINT32_MAX if there is none. `root` is a short prefix for
 * every path that is read, and is empty except in tests. */
uint32_t tl_os_cpu_quota(const char *root);

#endif
