/* A worker of the chaos run. Beside its scenario, it may have its waits cancelled or fork. */
#include "robustness/chaos/chaos.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

/* A child outlives its worker until so many with that number have been killed. */
enum { ORPHAN_LIFETIME_KILLS = 3 };

atomic_uint forks_begun, forks_ended;

static tl_cancellation *cancellation;
static int64_t pause_ns; /* between cancellations or forks */
static pid_t supervisor;
static int own_number;

void dawdle(void) {
    static unsigned calls;
    if (++calls % 16 == 0) {
        sched_yield();
    }
}

bool was_cancelled(tl_status status) {
    if (status == TL_ERR_CANCELLED) {
        CHECK(tl_cancellation_is_cancelled(cancellation));
        tl_cancellation_reset(cancellation);
        book->cancelled++;
    }
    return status == TL_ERR_CANCELLED;
}

static void cancel(int signal) {
    (void)signal;
    tl_cancellation_cancel(cancellation); // NOLINT(bugprone-signal-handler): it is safe there
}

static void cancel_by_signals(void) {
    struct timeval period = {.tv_usec = pause_ns / 1000};
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = cancel}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
}

static void *keep_cancelling(void *user) {
    for (;;) {
        sleep_ns(pause_ns);
        tl_cancellation_cancel(cancellation);
    }
    return user;
}

/* It keeps whatever it inherited. An orphan passes to the supervisor, and ends if that has gone. */
static _Noreturn void linger(pid_t worker, uint64_t last_kill) {
    for (pid_t parent = getppid(); parent == worker || parent == supervisor; parent = getppid()) {
        if (book->is_over || book->kills[own_number] >= last_kill) {
            break;
        }
        sleep_ns(5 * MILLISECONDS);
    }
    _exit(0);
}

/* Each child replaces the last. */
static void *keep_forking(void *user) {
    pid_t worker = getpid();
    uint64_t last_kill = book->kills[own_number] + ORPHAN_LIFETIME_KILLS;
    for (pid_t last = 0;; sleep_ns(pause_ns)) {
        forks_begun++;
        pid_t child = fork();
        if (child == 0) {
            linger(worker, last_kill);
        }
        forks_ended++;
        book->forks++;
        CHECK(child > 0 && (last == 0 || kill_child(last) == CHILD_SIGNALLED + SIGKILL));
        last = child;
    }
    return user;
}

static void start_thread(void *(*body)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
}

void work(const scenario *current, int number) {
    own_number = number;
    supervisor = getppid();
    pause_ns = (200 + below(2000)) * INT64_C(1000);
    ctx = context_beside(ctx);
    CHECK_OK(ctx, tl_cancellation_create(ctx, &cancellation));
    CHECK_OK(ctx, tl_context_set_cancellation(ctx, cancellation));
    int habit = below(8);
    if (habit == 0) {
        cancel_by_signals();
    } else if (habit == 1) {
        start_thread(keep_cancelling);
    }
    if (current->always_forks || below(8) == 0) {
        start_thread(keep_forking);
    }
    if (current->open != NULL) {
        current->open(number);
    }
    for (;;) {
        book->done[number] += current->step(number);
    }
}
