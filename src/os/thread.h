/* Starting and joining threads. */
#ifndef TL_OS_THREAD_H
#define TL_OS_THREAD_H

#include "os/cpu.h"

#include <pthread.h>

/* The thread blocks every signal. It is bound to `cpus`, unless that is NULL. */
int tl_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                       const tl_cpu_set *cpus);

void tl_os_thread_join(pthread_t thread);

#endif
