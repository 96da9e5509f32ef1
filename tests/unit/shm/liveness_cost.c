/* What many handles cost, in system calls and in the locks that each later call must walk past. */
#include "os/shared_file.h"
#include "support/scratch_shm.h"
#include "support/steps.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void allow_many_descriptors(void) {
    struct rlimit limit;
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

/* Between `begin_steps` and `park`, counting each entry and each return. */
static long count_system_calls(child_fn *body, void *user) {
    pid_t child = fork_child(body, user);
    long stops = -1;
    int status;
    do {
        cr_assert(stops < 0 || ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0);
        cr_assert(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    } while (++stops == 0 || WSTOPSIG(status) == SIGTRAP);
    kill_child(child);
    return stops;
}

typedef struct crowd {
    int producers;
    bool own_runtimes; /* which then share nothing, like processes */
} crowd;

static void join_all(void *user) {
    const crowd *wanted = user;
    tl_queue *queues[1000];
    CHECK_OK(ctx, tl_queue_create(ctx, "q", stamped_fields, STAMPED_FIELDS, 1, NULL, &queues[0]));
    for (int index = 1; index < wanted->producers; index++) {
        tl_context *context = wanted->own_runtimes ? context_beside(ctx) : ctx;
        CHECK_OK(context, tl_queue_open(context, "q", NULL, &queues[index]));
    }
    begin_steps();
    for (int index = 0; index < wanted->producers; index++) {
        CHECK_OK(ctx, tl_queue_join(ctx, queues[index], TL_QUEUE_PRODUCER));
    }
    park();
}

SHM_TEST(liveness_cost, ten_times_the_producers_join_with_about_ten_times_the_system_calls) {
    allow_many_descriptors();
    const crowd crowds[] = {{100, false}, {30, true}};
    for (size_t index = 0; index < 2; index++) {
        crowd few = crowds[index], many = {10 * few.producers, few.own_runtimes};
        cr_assert_leq(count_system_calls(join_all, &many), 12 * count_system_calls(join_all, &few));
    }
    sweep_segments(ctx);
}

static size_t count_locks(const char *name) {
    tl_shared_file file;
    char inode[32], line[256];
    cr_assert_eq(tl_os_shared_open(segment_path(ctx, name), &file), 0);
    snprintf(inode, sizeof inode, ":%llu ", (unsigned long long)file.inode);
    tl_os_shared_close(&file);
    size_t most = 0;
    /* The list is read in pieces, so other processes' unlocking can hide a line. */
    for (int reading = 0; reading < 5; reading++) {
        FILE *locks = fopen("/proc/locks", "r");
        size_t count = 0;
        while (fgets(line, sizeof line, locks) != NULL) {
            count += strstr(line, inode) != NULL;
        }
        fclose(locks);
        most = count > most ? count : most;
    }
    return most;
}

SHM_TEST(liveness_cost, the_handles_of_a_runtime_share_their_locks) {
    enum { HANDLES = 1000, FEW = 10 };
    allow_many_descriptors();
    static tl_tensor *tensors[HANDLES];
    static tl_mutex *mutexes[HANDLES];
    for (int index = 0; index < HANDLES; index++) {
        tl_guard *guard;
        tensors[index] = index == 0 ? new_counters(ctx, "x", 1) : open_tensor(ctx, "x");
        assert_ok(tl_shared_mutex(ctx, tensors[index], &mutexes[index]));
        assert_ok(tl_mutex_lock(ctx, mutexes[index], 0, NULL, &guard));
        tl_guard_destroy(guard);
    }
    size_t locks = count_locks("x");
    cr_assert(locks > 0 && locks < FEW, "%zu locks", locks);

    /* The first handle took the locks, and the last still has them. */
    for (int index = 0; index < HANDLES; index++) {
        cr_assert_eq(index % 100 == 1 ? sweep_segments(ctx) : 0, 0);
        tl_mutex_destroy(mutexes[index]);
        cr_assert_eq(count_files(SEGMENTS), 1);
        tl_tensor_destroy(tensors[index]);
    }
    cr_assert_eq(count_files(SEGMENTS), 0);
}

enum { NAMES = 8 };

static void use_names(tl_context *context, int first, int rounds) {
    for (int round = 0; round < rounds; round++) {
        char name[] = {(char)('a' + (first + round) % NAMES), '\0'};
        tl_mutex *mutex;
        tl_guard *guard;
        bool holder_died;
        CHECK_OK(context, tl_mutex_create(context, name, SHARED_OPTIONS(.flags = TL_SHARED_OR_OPEN),
                                          &mutex));
        CHECK_OK(context, tl_mutex_lock(context, mutex, PATIENCE, &holder_died, &guard));
        CHECK(!holder_died);
        tl_guard_destroy(guard);
        tl_mutex_destroy(mutex);
    }
}

static void use_names_in_a_child(void *context) {
    use_names(context, 0, NAMES);
}

static void use_names_or_fork(void *unused, int number) {
    (void)unused;
    tl_context *context;
    CHECK_OK(NULL, tl_context_create(runtime, NULL, NULL, &context));
    for (int round = 0; round < 30; round++) {
        if (number == 0) {
            CHECK(run_child(use_names_in_a_child, context) == 0);
        } else {
            use_names(context, round, 2 * NAMES);
        }
    }
    tl_context_destroy(context);
}

SHM_TEST(liveness_cost, sharing_is_safe_between_threads_and_over_a_fork) {
    run_threads(4, use_names_or_fork, NULL);
}
