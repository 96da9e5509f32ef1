/* Open file description (OFD) locks on ranges of a file. A lock lasts while any descriptor of its
 * description is open, in any process. Functions return 0 or an errno. */
#ifndef TL_OS_BYTE_LOCK_H
#define TL_OS_BYTE_LOCK_H

#include "os/shared_file.h"

typedef enum { TL_UNLOCKED, TL_READ_LOCKED, TL_WRITE_LOCKED } tl_byte_lock;

typedef struct tl_byte_range {
    uint64_t start, length;
} tl_byte_range;

#define TL_ALL_BYTES ((tl_byte_range){0, 0})

/* Neither waits: they return EAGAIN if another description's lock is in the way. */
int tl_os_lock_range(const tl_shared_file *file, tl_byte_range range, tl_byte_lock lock);
int tl_os_lock_byte(const tl_shared_file *file, uint64_t byte, tl_byte_lock lock);

/* The lock that some other description has there. `*range` becomes the range of that lock. */
int tl_os_find_lock(const tl_shared_file *file, tl_byte_range *range, tl_byte_lock *lock);
int tl_os_byte_lock(const tl_shared_file *file, uint64_t byte, tl_byte_lock *lock);

#endif
