/* Starting, pinning and joining threads. */
#ifndef TL_OS_THREAD_H
#define TL_OS_THREAD_H

#include "os/cpu.h"

#include <pthread.h>

/* The thread blocks every signal. Its stack is the C library's default: 128 KB with musl. */
int tl_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

/* Sets the affinity of a running thread, as musl has no attribute to start one with. */
int tl_os_thread_pin(pthread_t thread, const tl_cpu_set *cpus);

void tl_os_thread_join(pthread_t thread);

#endif
