/* Whom an event wakes. The sleepers here have no timeout, so only a wake can end them. */
#include "os/futex.h"
#include "shm/segment/wait.h"
#include "support/scratch_shm.h"

#include <sys/syscall.h>
#include <unistd.h>

enum { FLAGS = TL_EVENT_SLEEPING | TL_EVENT_CROWDED };

static tl_event *event;

static void sleep_until_woken(void *unused) {
    (void)unused;
    tl_os_futex_wait(event, atomic_fetch_or(event, FLAGS) | FLAGS, -1, TL_FUTEX_SHARED);
}

static pid_t add_sleeper(void) {
    pid_t sleeper = fork_child(sleep_until_woken, NULL);
    await_asleep(sleeper);
    return sleeper;
}

/* The kernel's count of those that were still asleep. */
static long wake_the_rest(void) {
    enum { FUTEX_WAKE = 1 };
    return syscall(SYS_futex, event, FUTEX_WAKE, INT32_MAX);
}

SHM_TEST(event, one_signal_wakes_one_sleeper) {
    event = memory_shared_with_children(sizeof *event);
    pid_t sleepers[10];
    for (size_t index = 0; index < COUNT_OF(sleepers); index++) {
        sleepers[index] = add_sleeper();
    }
    for (int signals = 0; signals < 3; signals++) {
        tl_event_signal_one(event);
    }
    cr_assert_eq(wake_the_rest(), 7);
    for (size_t index = 0; index < COUNT_OF(sleepers); index++) {
        cr_assert_eq(finish_child(sleepers[index]), 0);
    }
}

SHM_TEST(event, forgets_killed_sleepers_after_one_signal) {
    event = memory_shared_with_children(sizeof *event);
    kill_child(add_sleeper());
    tl_event_signal_one(event);
    cr_assert_eq(*event, TL_EVENT_STEP);
}

static tl_status never_ready(tl_context *context, void *job, bool check_liveness) {
    (void)context, (void)job, (void)check_liveness;
    return TL_AGAIN;
}

static void wait_for_ever(void *unused) {
    (void)unused;
    tl_wait(ctx, &(tl_mapping){0}, event, -1, "nothing", never_ready, NULL);
}

static void await_flags(uint32_t flags) {
    for (int64_t start = now_ns(); (*event & FLAGS) != flags; sleep_ns(MILLISECONDS)) {
        cr_assert_lt(now_ns() - start, PATIENCE);
    }
}

SHM_TEST(event, is_crowded_only_with_a_second_sleeper) {
    event = memory_shared_with_children(sizeof *event);
    pid_t first = fork_child(wait_for_ever, NULL);
    await_flags(TL_EVENT_SLEEPING);
    sleep_ns(50 * MILLISECONDS); /* it wakes for liveness checks, and sleeps again */
    cr_assert_eq(*event, TL_EVENT_SLEEPING);
    pid_t second = fork_child(wait_for_ever, NULL);
    await_flags(FLAGS);
    kill_child(first);
    kill_child(second);
}

typedef struct ending {
    tl_status status;
    tl_cancellation *cancellation;
    int checks;
} ending;

/* Once it has slept, it acts as if a signal had woken it and no one else. */
static tl_status swallow_a_wake(tl_context *context, void *argument, bool check_liveness) {
    (void)context;
    ending *job = argument;
    job->checks += check_liveness;
    if (job->checks < 3) {
        return TL_AGAIN;
    }
    atomic_fetch_add(event, TL_EVENT_STEP);
    tl_cancellation_cancel(job->cancellation);
    return job->status;
}

static long left_asleep_after(__typeof__(tl_wait) *wait, ending job, tl_status expected) {
    pid_t sleeper = add_sleeper();
    cr_assert_eq(wait(ctx, &(tl_mapping){0}, event, -1, "it", swallow_a_wake, &job), expected);
    long asleep = wake_the_rest();
    cr_assert_eq(finish_child(sleeper), 0);
    return asleep;
}

SHM_TEST(event, a_woken_waiter_that_takes_nothing_wakes_another) {
    event = memory_shared_with_children(sizeof *event);
    cr_assert_eq(left_asleep_after(tl_wait, (ending){.status = TL_OK}, TL_OK), 1);
    cr_assert_eq(left_asleep_after(tl_wait_ready, (ending){.status = TL_OK}, TL_OK), 0);
    cr_assert_eq(left_asleep_after(tl_wait, (ending){.status = TL_ERR_MEMORY}, TL_ERR_MEMORY), 0);
    ending cancelled = {.status = TL_AGAIN};
    assert_ok(tl_cancellation_create(ctx, &cancelled.cancellation));
    assert_ok(tl_context_set_cancellation(ctx, cancelled.cancellation));
    cr_assert_eq(left_asleep_after(tl_wait, cancelled, TL_ERR_CANCELLED), 0);
    tl_cancellation_destroy(cancelled.cancellation);
}
