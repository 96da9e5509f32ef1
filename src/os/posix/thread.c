/* Starting, joining and identifying threads. */
#include "os/thread.h"

#include <signal.h>

int tl_os_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    /* A thread starts with its creator's mask, so no signal can reach it even briefly. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

void tl_os_thread_join(pthread_t thread) {
    pthread_join(thread, NULL);
}

uint64_t tl_os_thread_number(void) {
    return (uintptr_t)pthread_self();
}
