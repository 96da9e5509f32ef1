/* Makes a fork wait until no thread is starting, ending or freeing memory. At those moments a
 * sanitizer holds locks that it does not take around a fork, such as those of its statistics and
 * its quarantine, and a child that inherits one held would hang.
 *
 * This file is not instrumented, so its locking adds no happens-before edge that could hide a race.
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

__typeof__(fork) __real_fork, __wrap_fork;
__typeof__(free) __real_free, __wrap_free;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

/* Or the id of a thread that is ending, and whose turn lasts until it is gone. */
enum { VACANT, TAKEN = -1 };
static _Atomic pid_t turn;

static pthread_key_t at_thread_end;

static void take_turn(pid_t taker) {
    int error = errno;
    for (;; sched_yield()) {
        pid_t holder = turn;
        bool is_free = holder == VACANT || (holder != TAKEN && tgkill(getpid(), holder, 0) != 0);
        if (is_free && atomic_compare_exchange_strong(&turn, &holder, taker)) {
            break;
        }
    }
    errno = error;
}

static void take_last_turn(void *start) {
    take_turn(gettid());
    __real_free(start);
}

__attribute__((constructor)) static void create_key(void) {
    if (pthread_key_create(&at_thread_end, take_last_turn) != 0) {
        abort();
    }
}

typedef struct thread_start {
    void *(*body)(void *);
    void *argument;
} thread_start;

static void *run_thread(void *argument) {
    const thread_start *start = argument;
    if (pthread_setspecific(at_thread_end, start) != 0) {
        abort();
    }
    return start->body(start->argument);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*body)(void *), void *argument) {
    thread_start *start = malloc(sizeof *start);
    if (start == NULL) {
        return EAGAIN;
    }
    *start = (thread_start){body, argument};
    take_turn(TAKEN);
    int error = __real_pthread_create(thread, attributes, run_thread, start);
    if (error != 0) {
        __real_free(start);
    }
    turn = VACANT;
    return error;
}

void __wrap_free(void *memory) {
    take_turn(TAKEN);
    __real_free(memory);
    turn = VACANT;
}

pid_t __wrap_fork(void) {
    take_turn(TAKEN);
    pid_t child = __real_fork();
    turn = VACANT;
    return child;
}
