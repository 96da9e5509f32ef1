/* User, process and thread ids, and whether a process has ended. */
#ifndef TL_OS_PROCESS_H
#define TL_OS_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

uint32_t tl_os_user_id(void);
uint32_t tl_os_process_id(void);

/* Never zero. Unlike a pthread_t, it is not reused by a thread of a forked child. */
uint32_t tl_os_thread_id(void);

/* True only if the process has certainly ended. A zombie counts as ended. */
bool tl_os_has_ended(uint32_t process_id);

#endif
