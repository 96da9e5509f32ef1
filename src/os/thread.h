/* Starting, joining and identifying threads. */
#ifndef TL_OS_THREAD_H
#define TL_OS_THREAD_H

#include <pthread.h>
#include <stdint.h>

/* The thread blocks every signal. Its stack is the C library's default: 128 KB with musl. */
int tl_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

void tl_os_thread_join(pthread_t thread);

/* A nonzero number for the calling thread, which no other running thread of the process has. */
uint64_t tl_os_thread_number(void);

#endif
