/* The parallel loop, its workers, and the grain size. */
#include "core/parallel.h"
#include "support/process.h"
#include "support/support.h"

#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>

typedef struct tally {
    _Atomic uint8_t *visits;
    atomic_int inside[7], clashes;
} tally;

static void visit(const void *job, size_t begin, size_t end, uint32_t thread) {
    tally *t = (tally *)job;
    t->clashes += t->inside[thread]++ != 0;
    for (size_t i = begin; i < end; i++) {
        t->visits[i]++;
    }
    t->inside[thread]--;
}

TEST(parallel, does_each_item_once_and_gives_no_two_tasks_one_thread_number) {
    _Atomic uint8_t visits[200];
    tally t = {.visits = visits};
    size_t wrong = 0;
    for (size_t round = 0; round < 6000; round++) {
        size_t count = round % 200;
        assert_ok(tl_context_set_threads(ctx, 1 + (uint32_t)(round / 1000 + 1) % 7));
        memset((void *)visits, 0, sizeof visits);
        tl_parallel(ctx, count, 1e9, visit, &t);
        for (size_t i = 0; i < COUNT_OF(visits); i++) {
            wrong += visits[i] != (i < count);
        }
    }
    cr_assert(wrong == 0 && t.clashes == 0);
}

typedef struct worker_report {
    atomic_bool seen;
    bool blocks_signals;
    int rounding;
    cpu_set_t cpus;
} worker_report;

/* The calling thread stays in its task until a worker has taken the other task. */
static void look_at_worker(const void *job, size_t begin, size_t end, uint32_t thread) {
    (void)begin, (void)end;
    worker_report *report = (worker_report *)job;
    if (thread != 0 && !report->seen) {
        sigset_t mask;
        volatile float one = 1;
        pthread_sigmask(SIG_SETMASK, NULL, &mask);
        report->blocks_signals = sigismember(&mask, SIGINT) && sigismember(&mask, SIGUSR1);
        report->rounding = one + 0x1p-30F > 1 ? FE_UPWARD : FE_TONEAREST;
        sched_getaffinity(0, sizeof report->cpus, &report->cpus);
        report->seen = true;
    }
    for (int64_t start = now_ns(); !report->seen && now_ns() - start < PATIENCE;) {
        sleep_ns(MILLISECONDS);
    }
}

TEST(parallel, workers_block_signals_and_round_as_the_caller_does) {
    assert_ok(tl_context_set_threads(ctx, 2));
    for (int round = 0; round < 2; round++) {
        worker_report report = {0};
        int rounding = round == 0 ? FE_UPWARD : FE_TONEAREST;
        fesetround(rounding);
        tl_parallel(ctx, 2, 1e9, look_at_worker, &report);
        cr_assert(report.seen && report.blocks_signals && report.rounding == rounding);
    }
}

static void assert_worker_bound(void *cpu) {
    worker_report report = {0};
    tl_parallel(ctx, 2, 1e9, look_at_worker, &report);
    CHECK(report.seen && CPU_COUNT(&report.cpus) == 1 && CPU_ISSET(*(uint32_t *)cpu, &report.cpus));
}

TEST(context, its_cpus_bind_its_workers_alone_also_after_a_fork) {
    cpu_set_t before;
    cpu_set_t after;
    uint32_t cpu = (uint32_t)sched_getcpu();
    uint32_t listed[2];
    sched_getaffinity(0, sizeof before, &before);
    assert_ok(tl_context_set_threads(ctx, 2));
    assert_ok(tl_context_set_cpus(ctx, &cpu, 1));
    assert_status(tl_context_set_cpus(ctx, ARRAY(uint32_t, TL_MAX_CPUS - 1)), TL_ERR_ARGUMENT,
                  "none of the listed CPUs");
    cr_assert_eq(tl_context_os_error(ctx), EINVAL);
    assert_status(tl_context_set_cpus(ctx, ARRAY(uint32_t, TL_MAX_CPUS)), TL_ERR_LIMIT, "limit");
    cr_assert(tl_context_cpus(ctx, listed, 2) == 1 && listed[0] == cpu);
    assert_worker_bound(&cpu);
    cr_assert_eq(run_child(assert_worker_bound, &cpu), 0);
    sched_getaffinity(0, sizeof after, &after);
    cr_assert(CPU_EQUAL(&before, &after));
}

static void hold_the_worker(const void *job, size_t begin, size_t end, uint32_t thread) {
    look_at_worker(job, begin, end, thread);
    if (thread != 0) {
        sleep_ns(20 * MILLISECONDS);
        ((worker_report *)job)->rounding = -1;
    }
}

TEST(parallel, a_caller_that_falls_asleep_still_waits_for_the_last_task) {
    assert_ok(tl_context_set_threads(ctx, 2));
    for (int round = 0; round < 3; round++) {
        worker_report report = {0};
        tl_parallel(ctx, 2, 1e9, hold_the_worker, &report);
        cr_assert_eq(report.rounding, -1);
    }
}

static void count_calls(const void *job, size_t begin, size_t end, uint32_t thread) {
    (void)begin, (void)end, (void)thread;
    ++*(atomic_int *)job;
}

TEST(parallel, a_lone_short_job_lets_the_workers_sleep) {
    assert_ok(tl_context_set_threads(ctx, 2));
    atomic_int calls = 0;
    for (int64_t start = now_ns(); calls != 1 && now_ns() - start < PATIENCE;) {
        sleep_ns(MILLISECONDS);
        calls = 0;
        tl_parallel(ctx, 2, 5 * ctx->grain.finest, count_calls, &calls);
    }
    cr_assert_eq(calls, 1);
    sleep_ns(MILLISECONDS);
    tl_parallel(ctx, 2, 1e9, count_calls, &calls);
    cr_assert_eq(calls, 3);
}

static double after_latencies(tl_grain *grain, int count, int64_t latency_ns) {
    while (count-- > 0) {
        tl_grain_note_latency(grain, latency_ns);
    }
    return grain->cycles / grain->finest;
}

TEST(grain, follows_the_latency_within_bounds_and_ignores_an_outlier) {
    tl_grain grain = tl_grain_for(TL_ISA_AVX2);
    cr_assert_eq(after_latencies(&grain, 3, 10), 1);
    cr_assert_eq(after_latencies(&grain, 1, 1000000), 1);
    cr_assert_eq(after_latencies(&grain, 3, 60), 2);
    cr_assert_eq(after_latencies(&grain, 1, 10), 2);
    cr_assert_eq(after_latencies(&grain, 3, 1000000), 3);

    tl_grain fixed = {.cycles = 5};
    after_latencies(&fixed, 3, 240);
    tl_grain_note_unsplit(&fixed, 6);
    cr_assert_eq(fixed.cycles, 5);
}

TEST(grain, gets_finer_until_a_job_that_near_cores_would_share_is_split) {
    tl_grain grain = tl_grain_for(TL_ISA_AVX2);
    after_latencies(&grain, 3, 120);
    tl_grain_note_unsplit(&grain, grain.finest);
    cr_assert_eq(grain.cycles, 3 * grain.finest);
    for (int job = 0; job < 5000; job++) {
        tl_grain_note_unsplit(&grain, 3 * grain.finest);
    }
    cr_assert(grain.cycles <= 1.5 * grain.finest && grain.cycles > 1.49 * grain.finest);
}
