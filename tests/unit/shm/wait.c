/* What a signal does to a call that is waiting. */
#include "support/scratch_shm.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>

static void ignore(int signal) {
    (void)signal;
}

SHM_TEST(waiting, sleeps_and_carries_on_after_signals) {
    tl_semaphore *semaphore;
    assert_ok(tl_semaphore_create(ctx, "s", 0, 1, NULL, &semaphore));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    int64_t start = now_ns();
    assert_status(tl_semaphore_wait(ctx, semaphore, 300 * MILLISECONDS), TL_ERR_TIMEOUT,
                  "a permit of \"s\"");
    cr_assert_geq(now_ns() - start, 300 * MILLISECONDS);
    getrusage(RUSAGE_THREAD, &after);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    long sleeps = after.ru_nvcsw - before.ru_nvcsw;
    cr_assert(sleeps >= 1 && sleeps < 100, "slept %ld times", sleeps);
    tl_semaphore_destroy(semaphore);
}

SHM_TEST(waiting, for_an_element_or_a_name_carries_on_after_signals) {
    const int64_t timeout = 100 * MILLISECONDS;
    tl_tensor *counter = keep(new_counters(ctx, "counter", 1));
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    int64_t start = now_ns();
    tl_status on_element = tl_atomic_wait_int(ctx, counter, 0, 0, timeout, NULL);
    int64_t between = now_ns();
    tl_status on_name =
        tl_shared_open(ctx, "absent", SHARED_OPTIONS(.timeout_ns = timeout), slot());
    int64_t end = now_ns();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    cr_assert(on_element == TL_ERR_TIMEOUT && between - start >= timeout);
    cr_assert(on_name == TL_ERR_TIMEOUT && end - between >= timeout);
}
