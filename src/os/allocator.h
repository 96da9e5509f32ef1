/* A runtime's default allocator hooks. */
#ifndef TL_OS_ALLOCATOR_H
#define TL_OS_ALLOCATOR_H

#include <stddef.h>

enum { TL_HUGE_PAGE = 2 << 20 };

void *tl_os_allocate(void *user, size_t size, size_t alignment);
void tl_os_deallocate(void *user, void *memory, size_t size, size_t alignment);

#endif
