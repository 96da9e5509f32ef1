/* Telling whether a process has ended, from its identity. */
#include "os/process.h"

#include "support/files.h"
#include "support/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NEW_TIME_NAMESPACE = 0x80 };

/* Children report theirs here. */
static tl_process_identity *reported;

static void report_and_park(void *unused) {
    (void)unused;
    CHECK(prctl(PR_SET_NAME, "a) Z 1 (b") == 0);
    *reported = tl_os_own_identity();
    park();
}

static pid_t start(child_fn *body) {
    reported = memory_shared_with_children(sizeof *reported);
    pid_t child = fork_child(body, NULL);
    CHECK(await_parked(child));
    return child;
}

static void await_ended(tl_process_identity process) {
    for (int64_t begin = now_ns(); !tl_os_has_ended(process); sleep_ns(MILLISECONDS)) {
        CHECK(now_ns() - begin < PATIENCE);
    }
}

static void not_run(const char *what) {
    dprintf(STDERR_FILENO, "NOT RUN: a test that needs %s\n", what);
}

static void watch_a_killed_child(void *unused) {
    (void)unused;
    pid_t child = start(report_and_park);
    CHECK(!tl_os_has_ended(*reported) && !tl_os_has_ended(tl_os_own_identity()));
    CHECK(kill(child, SIGKILL) == 0);
    CHECK(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT) == 0);
    CHECK(tl_os_has_ended(*reported));
    finish_child(child);
    CHECK(tl_os_has_ended(*reported));
}

TEST(process, a_stopped_one_lives_and_a_zombie_has_ended) {
    cr_assert_eq(run_child(watch_a_killed_child, NULL), 0);
}

static void *outlive_the_main_thread(void *unused) {
    while (access("/proc/self/cwd", F_OK) == 0) {
        sleep_ns(MILLISECONDS);
    }
    reported[1] = tl_os_own_identity();
    park();
    return unused;
}

static void end_the_main_thread(void *unused) {
    pthread_t other;
    reported[0] = tl_os_own_identity();
    CHECK(pthread_create(&other, NULL, outlive_the_main_thread, unused) == 0);
    pthread_exit(NULL);
}

static void watch_a_child_without_its_main_thread(void *unused) {
    (void)unused;
    reported = memory_shared_with_children(2 * sizeof *reported);
    pid_t child = fork_child(end_the_main_thread, NULL);
    CHECK(await_parked(child));
    CHECK(!tl_os_has_ended(reported[0]) && !tl_os_has_ended(reported[1]));
    kill_child(child);
    CHECK(tl_os_has_ended(reported[0]) && tl_os_has_ended(reported[1]));
}

TEST(process, one_lives_after_its_main_thread_has_ended) {
    cr_assert_eq(run_child(watch_a_child_without_its_main_thread, NULL), 0);
}

static void watch_without_pidfds(void *unused) {
    refuse_system_call(SYS_pidfd_open, 0, 0, ENOSYS);
    watch_a_killed_child(unused);
    watch_a_child_without_its_main_thread(unused);
}

TEST(process, the_answers_are_the_same_on_a_kernel_without_pidfds) {
    cr_assert_eq(run_child(watch_without_pidfds, NULL), 0);
}

/* Seeing an exec needs address space randomisation, which the sanitizers' runs switch off. */
static void exec_when_resumed(void *unused) {
    CHECK(personality(PER_LINUX) != -1);
    report_and_park(unused);
    execlp("sleep", "sleep", "300", NULL);
}

/* One new stack in 2^15 has the old one's hash, so one of two must be seen to differ. */
TEST(process, an_exec_ends_it) {
    pid_t children[2];
    tl_process_identity identities[2];
    for (int index = 0; index < 2; index++) {
        children[index] = start(exec_when_resumed);
        identities[index] = *reported;
        cr_assert(!tl_os_has_ended(identities[index]));
        kill(children[index], SIGCONT);
    }
    for (int64_t begin = now_ns();
         !tl_os_has_ended(identities[0]) && !tl_os_has_ended(identities[1]);
         sleep_ns(MILLISECONDS)) {
        cr_assert_lt(now_ns() - begin, PATIENCE);
    }
    cr_assert_eq(kill_child(children[0]), CHILD_SIGNALLED + SIGKILL);
    cr_assert_eq(kill_child(children[1]), CHILD_SIGNALLED + SIGKILL);
}

static void run_with_namespaces(child_fn *body) {
    cr_assert_eq(mkdir("mounted", 0700), 0);
    if (!run_on_private_tmpfs("mounted", "", body)) {
        cr_skip_test("no namespaces");
    }
}

static void reuse_an_id(void *unused) {
    (void)unused;
    int last_id = mount("proc", "/proc", "proc", 0, NULL) == 0
                      ? open("/proc/sys/kernel/ns_last_pid", O_WRONLY)
                      : -1;
    if (last_id < 0) {
        not_run("ns_last_pid");
        return;
    }
    pid_t first = start(report_and_park);
    tl_process_identity old = *reported;
    kill_child(first);
    sleep_ns(20 * MILLISECONDS); /* start times are in hundredths of a second */
    CHECK(dprintf(last_id, "%d", first - 1) > 0 && start(report_and_park) == first);
    CHECK(tl_os_has_ended(old) && !tl_os_has_ended(*reported));
}

static void reuse_an_id_in_a_namespace(void *unused) {
    (void)unused;
    run_as_init(reuse_an_id);
}

FILE_TEST(process, a_reused_id_is_another_process) {
    run_with_namespaces(reuse_an_id_in_a_namespace);
}

static tl_process_identity outer;

/* /proc is still the outer namespace's, where ids 1 and 2 are other processes. */
static void look_from_inside(void *unused) {
    CHECK(!tl_os_has_ended(outer));
    watch_a_killed_child(unused);
}

static void look_across_a_namespace(void *unused) {
    (void)unused;
    outer = tl_os_own_identity();
    run_as_init(look_from_inside);
}

FILE_TEST(process, none_is_called_ended_through_another_pid_namespace_or_its_proc) {
    run_with_namespaces(look_across_a_namespace);
}

static void look_with_another_clock(void *unused) {
    CHECK(!tl_os_has_ended(outer));
    report_and_park(unused);
}

static void look_across_time(void *unused) {
    (void)unused;
    outer = tl_os_own_identity();
    int offsets =
        unshare(NEW_TIME_NAMESPACE) == 0 ? open("/proc/self/timens_offsets", O_WRONLY) : -1;
    if (offsets < 0 || dprintf(offsets, "%d 1000 0", CLOCK_BOOTTIME) < 0) {
        not_run("a time namespace");
        return;
    }
    pid_t child = start(look_with_another_clock);
    CHECK(!tl_os_has_ended(*reported));
    kill(child, SIGKILL);
    await_ended(*reported);
}

FILE_TEST(process, none_is_called_ended_through_another_time_namespace) {
    run_with_namespaces(look_across_time);
}

static void look_without_proc(void *unused) {
    outer = tl_os_own_identity();
    CHECK(mount("tmpfs", "/proc", "tmpfs", 0, NULL) == 0);
    CHECK(!tl_os_has_ended(outer));
    if (tl_os_own_identity().pid_namespace == 0) {
        not_run("Linux 6.11");
        return;
    }
    CHECK(tl_os_own_identity().pid_namespace == outer.pid_namespace);
    watch_a_killed_child(unused);
}

FILE_TEST(process, an_end_is_seen_without_proc) {
    run_with_namespaces(look_without_proc);
}
