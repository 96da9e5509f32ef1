/* Starting and joining threads. */
#include "os/thread.h"

#include <signal.h>

int tl_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                       const tl_cpu_set *cpus) {
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);
    if (error != 0) {
        return error;
    }
    if (cpus != NULL) {
        error = pthread_attr_setaffinity_np(&attributes, sizeof *cpus, (const cpu_set_t *)cpus);
    }
    if (error == 0) {
        /* A thread starts with its creator's mask, so no signal can reach it even briefly. */
        sigset_t all;
        sigset_t before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        error = pthread_create(thread, &attributes, run, argument);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    pthread_attr_destroy(&attributes);
    return error;
}

void tl_os_thread_join(pthread_t thread) {
    pthread_join(thread, NULL);
}
