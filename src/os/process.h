/* User, process and thread ids, and whether a process has ended. */
#ifndef TL_OS_PROCESS_H
#define TL_OS_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

uint32_t tl_os_user_id(void);
uint32_t tl_os_process_id(void);

/* Never zero. Unlike a pthread_t, it is not reused by a thread of a forked child. */
uint32_t tl_os_thread_id(void);

enum { TL_PID_BITS = 22, TL_PID_NAMESPACE_BITS = 28, TL_START_BITS = 21, TL_IMAGE_BITS = 15 };

/* What tells one run of a program from every other on the machine. A field is zero if it could not
 * be found. The first two are exact. The others are hashes, whose collision only hides a death. */
typedef struct tl_process_identity {
    uint32_t id, pid_namespace;
    uint32_t start; /* differs once the id is reused */
    uint32_t image; /* differs after an exec */
} tl_process_identity;

tl_process_identity tl_os_own_identity(void);

/* That field of it alone. */
uint32_t tl_os_pid_namespace(void);

/* True only if the process has certainly ended, become a zombie or called exec. It is false for a
 * process of another pid namespace. */
bool tl_os_has_ended(tl_process_identity process);

#endif
