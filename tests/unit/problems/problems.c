/* The four problems that Tenlane exists to solve, in the real /dev/shm. */
#include "support/files.h"
#include "unit/problems/plain/scenarios.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/statvfs.h>

static size_t thread_count(void) {
    return count_files("/proc/self/task");
}

/* The parent's side of the first problem. Its two threads have both been at work. */
static tl_tensor *share_two_tensors(void) {
    struct statvfs room;
    if (statvfs("/dev/shm", &room) == 0 && room.f_bavail * room.f_frsize < 400 << 20) {
        /* Docker gives 64 MB. The problem is about threads and fork, on any file system. */
        tl_context_destroy(ctx);
        ctx = context_in("/tmp", NULL);
    }
    assert_ok(tl_context_set_threads(ctx, 2));
    tl_tensor *large = RESULT(tl_tensor_zeros, TL_F32, SHAPE(157475, 172));
    assert_ok(tl_random_uniform(ctx, 0, 1, large));
    tl_tensor *shared = RESULT(tl_shared_create_from, "large", large, NULL);
    cr_assert_eq(
        memcmp(tl_tensor_data(shared), tl_tensor_data(large), sizeof(float) * 157475 * 172), 0);
    return RESULT(tl_shared_create, "target", TL_F32, SHAPE(9999, 100), NULL);
}

static void zero_with_inherited_context(void *unused) {
    (void)unused;
    zero_target(ctx);
    CHECK(thread_count() == 2);
}

static pid_t start_forked(void) {
    return fork_child(zero_with_inherited_context, NULL);
}

static pid_t start_spawned(void) {
    const tl_runtime *own = tl_context_runtime(ctx);
    return spawn_child((const char *[]){built_program("tests/unit/problems/scenario"),
                                        tl_runtime_shared_directory(own),
                                        tl_runtime_shared_namespace(own), NULL},
                       -1);
}

static void check_child_zeroes(tl_tensor *target, pid_t (*start)(void)) {
    CHECK_OK(ctx, tl_fill(ctx, 1, target));
    CHECK(finish_child(start()) == 0);
    const float *data = tl_tensor_data(target);
    for (int64_t index = 0; index < 9999 * 100; index++) {
        CHECK(data[index] == 0);
    }
}

typedef struct busy_parent {
    tl_tensor *target;
    atomic_bool stop;
    atomic_int products;
} busy_parent;

static void multiply_or_fork(void *argument, int number) {
    busy_parent *parent = argument;
    if (number > 0) {
        multiply_until(&parent->stop, &parent->products);
        return;
    }
    for (int child = 0; child < 10; child++) {
        for (int before = parent->products; parent->products == before;) {
            sleep_ns(MILLISECONDS);
        }
        check_child_zeroes(parent->target, child % 5 == 0 ? start_spawned : start_forked);
    }
    parent->stop = true;
}

TEST(problem_1, forked_and_spawned_children_zero_a_shared_tensor_with_two_threads) {
    busy_parent parent = {.target = share_two_tensors()};
    check_child_zeroes(parent.target, start_forked);
    check_child_zeroes(parent.target, start_spawned);
    run_threads(3, multiply_or_fork, &parent);
}

Test(problem_2, results_have_the_same_bits_on_1_and_on_16_threads) {
    results_do_not_depend_on_other_threads();
}

Test(problem_2, isolated_runtimes_see_only_their_own_weights) {
    isolated_runtimes_see_only_their_own_weights();
}

static atomic_int *tally;

static void take_three_values(void *unused) {
    (void)unused;
    tl_tensor *counter = open_tensor(ctx, "counter");
    for (int count = 0; count < 3; count++) {
        int64_t previous;
        CHECK_OK(ctx, tl_atomic_fetch_add_int(ctx, counter, 0, 1, &previous));
        tally[previous + 1]++;
    }
    tl_tensor_destroy(counter);
}

TEST(problem_3, workers_take_7_to_18_each_exactly_once) {
    tally = memory_shared_with_children(32 * sizeof *tally);
    RESULT(tl_shared_create_from, "counter", tensor_of(TL_I64, SHAPE(1), VALUES(6)), NULL);
    run_children(4, take_three_values, NULL);
    for (int value = 0; value < 32; value++) {
        cr_assert_eq(tally[value], value >= 7 && value <= 18);
    }
}

static void add_a_million(void *unused) {
    (void)unused;
    tl_tensor *counter = open_tensor(ctx, "counter");
    for (int count = 0; count < 1000000; count++) {
        CHECK_OK(ctx, tl_atomic_fetch_add_int(ctx, counter, 0, 1, NULL));
    }
    tl_tensor_destroy(counter);
}

TEST(problem_3, four_processes_adding_a_million_each_lose_nothing) {
    tl_tensor *counter = keep(new_counters(ctx, "counter", 1));
    run_children(4, add_a_million, NULL);
    assert_values(counter, SHAPE(1), VALUES(4000000));
}

Test(problem_4, threads_keep_their_own_settings) {
    threads_keep_their_own_settings();
}

/* Each worker takes another number of threads. */
static void change_settings(void *started) {
    uint32_t threads = ++*(atomic_uint *)started, cpu = (uint32_t)sched_getcpu();
    tl_tensor *x;
    CHECK_OK(ctx, tl_context_set_threads(ctx, threads));
    CHECK_OK(ctx, tl_context_set_cpus(ctx, &cpu, 1));
    CHECK_OK(ctx, tl_pin_calling_thread(ctx, &cpu, 1));
    CHECK_OK(ctx, tl_context_seed(ctx, threads, 0));
    CHECK_OK(ctx, tl_tensor_zeros(ctx, TL_F32, SHAPE(1000000), &x));
    CHECK_OK(ctx, tl_random_uniform(ctx, 0, 1, x));
    CHECK(tl_context_threads(ctx) == threads && thread_count() >= threads);
}

TEST(problem_4, worker_processes_leave_the_parents_settings_and_numbers_alone) {
    tl_tensor *expected = zeros(TL_F32, SHAPE(100)), *drawn = zeros(TL_F32, SHAPE(100));
    cpu_set_t before, after;
    cr_assert_eq(sched_getaffinity(0, sizeof before, &before), 0);
    assert_ok(tl_context_seed(ctx, 7, 0));
    assert_ok(tl_random_uniform(ctx, 0, 1, expected));
    assert_ok(tl_context_seed(ctx, 7, 0));
    run_children(4, change_settings, memory_shared_with_children(sizeof(atomic_uint)));
    assert_ok(tl_random_uniform(ctx, 0, 1, drawn));
    assert_same_bits(drawn, expected);
    cr_assert(tl_context_threads(ctx) == 1 && tl_context_cpus(ctx, NULL, 0) == 0);
    cr_assert(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
}

static void work_on_one_thread(void *unused) {
    (void)unused;
    size_t threads = thread_count(); /* ThreadSanitizer has one of its own */
    tl_context *own = context_in(NULL, NULL);
    tl_tensor *x, *product = NULL;
    CHECK_OK(own, tl_shared_create(own, "x", TL_F32, SHAPE(600, 600), NULL, &x));
    CHECK_OK(own, tl_random_uniform(own, 0, 1, x));
    CHECK_OK(own, tl_matmul(own, x, x, &product));
    tl_tensor_destroy(x);
    CHECK(thread_count() == threads);
}

Test(problem_4, a_one_thread_context_starts_no_thread) {
    cr_assert_eq(run_child(work_on_one_thread, NULL), 0);
}

Test(runtime, sixteen_threads_start_and_stop_their_own_at_once) {
    threads_start_and_stop_runtimes_at_once();
}

Test(sharing, threads_share_every_structure) {
    threads_share_every_structure();
}
