/* A child that another thread forks, at each system call of the victim's in turn. It has copies of
 * all the victim's descriptors and mappings, and must keep neither a lock nor a name. */
#include "support/mounts.h"
#include "support/scratch_shm.h"
#include "support/steps.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    atomic_bool fork_wanted, has_forked, victim_is_done;
    _Atomic pid_t helper;
} * shared;

static tl_mutex *mutex;

static void await_flag(const atomic_bool *flag) {
    for (int64_t start = now_ns(); !*flag; sleep_ns(MILLISECONDS / 10)) {
        CHECK(now_ns() - start < PATIENCE);
    }
}

/* The system call, since libc's fork takes locks that the stopped thread may have. */
static void *fork_when_asked(void *unused) {
    (void)unused;
    await_flag(&shared->fork_wanted);
    pid_t helper = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (helper == 0) {
        sleep_ns(PATIENCE);
        _exit(0);
    }
    shared->helper = helper;
    shared->has_forked = true;
    return NULL;
}

static void begin_beside_a_forker(void) {
    pthread_t forker;
    CHECK(pthread_create(&forker, NULL, fork_when_asked, NULL) == 0);
    begin_steps();
}

static void finish(void) {
    shared->victim_is_done = true;
    park();
}

static void fork_a_helper(void) {
    shared->fork_wanted = true;
    await_flag(&shared->has_forked);
    CHECK(shared->helper > 0);
}

static void let_finish(pid_t victim) {
    int status;
    while (!shared->victim_is_done) {
        CHECK(ptrace(PTRACE_CONT, victim, NULL, NULL) == 0);
        CHECK(waitpid(victim, &status, 0) == victim && WIFSTOPPED(status));
    }
}

/* Ends the helper before it reports a failure. */
static void end_trial(bool passed) {
    CHECK(kill_child(shared->helper) == CHILD_SIGNALLED + SIGKILL);
    CHECK(passed);
    shared->fork_wanted = shared->has_forked = shared->victim_is_done = false;
    sweep_segments(ctx);
}

static bool is_free(const char *name) {
    tl_mutex *created;
    tl_status status = tl_mutex_create(ctx, name, NULL, &created);
    tl_mutex_destroy(created);
    return status == TL_OK;
}

static const char *create_mutex(void) {
    CHECK_OK(ctx, tl_mutex_create(ctx, "x", NULL, &mutex));
    return NULL;
}

static void open_and_lock(void *unused) {
    (void)unused;
    tl_mutex *opened;
    begin_beside_a_forker();
    CHECK_OK(ctx, tl_mutex_open(ctx, "x", NULL, &opened));
    CHECK_OK(ctx, tl_mutex_lock(ctx, opened, 0, NULL, &(tl_guard *){NULL}));
    finish();
}

static void check_lock_and_name_come_back(pid_t victim) {
    tl_guard *guard;
    bool holder_died = false;
    fork_a_helper();
    let_finish(victim);
    bool was_held = tl_mutex_lock(ctx, mutex, 0, NULL, &guard) == TL_ERR_TIMEOUT;
    kill_child(victim);
    tl_status status = tl_mutex_lock(ctx, mutex, 0, &holder_died, &guard);
    tl_guard_destroy(guard);
    tl_mutex_destroy(mutex);
    end_trial(was_held && status == TL_OK && holder_died && is_free("x"));
}

static void create_and_close(void *unused) {
    (void)unused;
    begin_beside_a_forker();
    tl_tensor_destroy(new_counters(ctx, "x", 1));
    finish();
}

static void check_name_is_free_after_a_kill(pid_t victim) {
    fork_a_helper();
    kill_child(victim);
    end_trial(is_free("x"));
}

static pid_t creator;

static void create_and_park(void *unused) {
    (void)unused;
    new_counters(ctx, "x", 1);
    park();
}

static const char *start_a_creator(void) {
    creator = fork_child(create_and_park, NULL);
    CHECK(await_parked(creator));
    return NULL;
}

static void open_and_close(void *unused) {
    (void)unused;
    tl_tensor *x;
    begin_beside_a_forker();
    CHECK_OK(ctx, tl_shared_open(ctx, "x", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY), &x));
    tl_tensor_destroy(x);
    finish();
}

static void check_name_is_free_while_it_lives(pid_t victim) {
    fork_a_helper();
    let_finish(victim);
    bool was_held = !is_free("x");
    kill_child(creator);
    bool passed = was_held && is_free("x");
    kill_child(victim);
    end_trial(passed);
}

static stepping scene;

static void run_scene(void *unused) {
    (void)unused;
    shared = memory_shared_with_children(sizeof *shared);
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    CHECK(stop_at_each_step(scene) > 20);
}

static void run_on_each_file_system(stepping wanted) {
    scene = wanted;
    if (!run_on_private_tmpfs(SEGMENTS, "", run_scene)) {
        cr_assert_eq(run_child(run_scene, NULL), 0);
    }
    run_on_private_overlay(SEGMENTS, run_scene);
}

SHM_TEST(forked_child, keeps_neither_the_lock_nor_the_name_of_a_killed_opener) {
    run_on_each_file_system((stepping){create_mutex, open_and_lock, check_lock_and_name_come_back});
}

SHM_TEST(forked_child, keeps_no_name_that_its_parent_was_creating_or_removing) {
    run_on_each_file_system(
        (stepping){no_segment, create_and_close, check_name_is_free_after_a_kill});
}

SHM_TEST(forked_child, keeps_no_name_that_its_living_parent_has_closed) {
    run_on_each_file_system(
        (stepping){start_a_creator, open_and_close, check_name_is_free_while_it_lives});
}

static void lock_fork_and_park(void *unused) {
    (void)unused;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &(tl_guard *){NULL}));
    if (fork() == 0) {
        sleep_ns(PATIENCE); /* or until the namespace ends */
        _exit(0);
    }
    park();
}

static atomic_bool *stages;
enum { LOCKED_INSIDE, SEEN_ALIVE, LOCKED_OUTSIDE, STAGES };

static void kill_a_locker_inside(void *unused) {
    (void)unused;
    CHECK(!is_free("x"));
    pid_t locker = fork_child(lock_fork_and_park, NULL);
    CHECK(await_parked(locker));
    stages[LOCKED_INSIDE] = true;
    await_flag(&stages[SEEN_ALIVE]);
    kill_child(locker);
    await_flag(&stages[LOCKED_OUTSIDE]);
    CHECK_STATUS(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &(tl_guard *){NULL}), TL_ERR_TIMEOUT);
}

static void start_a_namespace(void *unused) {
    (void)unused;
    run_as_init(kill_a_locker_inside);
}

static void watch_from_outside(void *unused) {
    (void)unused;
    tl_guard *guard;
    bool holder_died;
    stages = memory_shared_with_children(STAGES * sizeof *stages);
    create_mutex();
    pid_t child = fork_child(start_a_namespace, NULL);
    await_flag(&stages[LOCKED_INSIDE]);
    CHECK_STATUS(ctx, tl_mutex_lock(ctx, mutex, 0, NULL, &guard), TL_ERR_TIMEOUT);
    stages[SEEN_ALIVE] = true;
    CHECK_OK(ctx, tl_mutex_lock(ctx, mutex, PATIENCE / 2, &holder_died, &guard));
    stages[LOCKED_OUTSIDE] = true;
    CHECK(finish_child(child) == 0 && holder_died);
}

SHM_TEST(forked_child, keeps_no_lock_on_tmpfs_as_seen_from_another_pid_namespace) {
    if (!run_on_private_tmpfs(SEGMENTS, "", watch_from_outside)) {
        cr_skip_test("no namespaces");
    }
}
