/* Repeating a system call that a signal interrupts. glibc has this macro, and musl does not. */
#ifndef TL_OS_RETRY_H
#define TL_OS_RETRY_H

#include <errno.h>
#include <unistd.h>

#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call)                       \
    __extension__({                                    \
        long call_result;                              \
        do {                                           \
            call_result = (long)(call);                \
        } while (call_result == -1 && errno == EINTR); \
        call_result;                                   \
    })
#endif

#endif
