/* Starting and joining threads. */
#ifndef TL_OS_THREAD_H
#define TL_OS_THREAD_H

#include <pthread.h>

/* The thread blocks every signal. Its stack is the C library's default: 128 KB with musl. */
int tl_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

void tl_os_thread_join(pthread_t thread);

#endif
