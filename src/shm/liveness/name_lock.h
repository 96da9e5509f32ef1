/* The lock of whoever removes or replaces a file's name. It is freed by its owner's death, whatever
 * that has forked, and works on a file of any format. Functions that return `int` return 0 or an
 * errno. None of them waits. */
#ifndef TL_SHM_LIVENESS_NAME_LOCK_H
#define TL_SHM_LIVENESS_NAME_LOCK_H

#include "os/shared_file.h"

/* Release 1.0.0 write-locks this byte instead. */
#define TL_REMOVAL_BYTE 1

/* Both return EAGAIN while another descriptor has the lock. The second is for removing a file that
 * has no holder, and shows in tl_check_not_sweeping. */
int tl_lock_name(const tl_shared_file *file);
int tl_lock_name_to_sweep(const tl_shared_file *file);

void tl_unlock_name(const tl_shared_file *file);

/* Returns EAGAIN while the lock is held for a sweep. */
int tl_check_not_sweeping(const tl_shared_file *file);

#endif
