/* Random bytes from the operating system. */
#ifndef TL_OS_ENTROPY_H
#define TL_OS_ENTROPY_H

#include <stddef.h>

/* Returns 0 or an errno. */
int tl_os_entropy(void *buffer, size_t bytes);

#endif
