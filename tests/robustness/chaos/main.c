/* chaos tmpfs|overlayfs KILLS JOBS SEED|random [SCENARIO...]: runs each shared structure while its
 * workers are killed and stopped at random moments. The seed fixes which worker is signalled and
 * when; the scheduler decides the rest. */
#include "robustness/chaos/chaos.h"
#include "support/mounts.h"

#include <glob.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

ledger *book;
tl_context *ctx;

static const scenario *const scenarios[] = {
    &segments_scenario, &replacing_scenario, &atomics_scenario, &mutex_scenario,
    &requests_scenario, &semaphore_scenario, &barrier_scenario, &joining_scenario,
    &queue_scenario,    &board_scenario,     &loader_scenario,  &order_scenario,
    &stream_scenario,   &group_scenario,
};
enum { SCENARIOS = sizeof scenarios / sizeof *scenarios };

static const scenario *chosen[SCENARIOS], *current;
static int chosen_count;
static long kills_each;
static bool on_overlay;
static pid_t workers[WORKERS];
static unsigned short random_state[3];

int below(int bound) {
    return (int)(nrand48(random_state) % bound); // NOLINT(concurrency-mt-unsafe): one thread
}

uint64_t total_of(const _Atomic uint64_t *per_worker) {
    uint64_t total = 0;
    for (int number = 0; number < WORKERS; number++) {
        total += per_worker[number];
    }
    return total;
}

static void be_worker(void *number) {
    random_state[0] ^= 1; /* apart from the supervisor's */
    work(current, *(int *)number);
}

static void start_worker(int number) {
    if (current->before_start != NULL) {
        current->before_start(number);
    }
    workers[number] = fork_child(be_worker, &number);
}

/* A worker that failed a check has exited by itself. */
static void kill_worker(int number) {
    book->holders |= 1U << (WORKERS + number);
    CHECK(kill_child(workers[number]) == CHILD_SIGNALLED + SIGKILL);
    book->holders &= ~(1U << number | 1U << (WORKERS + number));
    book->kills[number]++;
    if (current->after_kill != NULL) {
        current->after_kill(number);
    }
}

/* The children of killed workers pass to this process. A worker ends by itself only if it fails. */
static void reap_orphans(void) {
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) > 0;) {
        for (int number = 0; number < WORKERS; number++) {
            CHECK(ended != workers[number]);
        }
    }
}

/* A stopped worker may have finished one step and not yet counted it. */
static void await_progress(void) {
    uint64_t wanted = total_of(book->done) + 2;
    for (int64_t start = now_ns(); total_of(book->done) < wanted; sleep_ns(MILLISECONDS / 5)) {
        CHECK(now_ns() - start < PATIENCE);
        reap_orphans();
    }
}

static void stop_for_a_while(int number) {
    CHECK(kill(workers[number], SIGSTOP) == 0 && await_parked(workers[number]));
    if (current->never_blocks) {
        await_progress();
    }
    sleep_ns(below(3000) * INT64_C(1000));
    CHECK(kill(workers[number], SIGCONT) == 0);
}

static void run_scenario(void) {
    int64_t start = now_ns();
    long stops = 0;
    book = memory_shared_with_children(sizeof *book);
    if (current->create != NULL) {
        current->create();
    }
    for (int number = 0; number < WORKERS; number++) {
        start_worker(number);
    }
    for (long count = 0; count < kills_each; count++) {
        if (below(4) != 0) {
            await_progress();
        }
        if (below(4) == 0) {
            stop_for_a_while(below(WORKERS));
            stops++;
        }
        sleep_ns(below(2000) * INT64_C(1000));
        int number = below(WORKERS);
        kill_worker(number);
        start_worker(number);
    }
    await_progress();
    for (int number = 0; number < WORKERS; number++) {
        kill_worker(number);
    }
    if (current->verify != NULL) {
        current->verify();
    }
    sweep_segments(ctx);
    CHECK(count_segments(ctx) == 0);
    book->is_over = true;
    while (wait(NULL) > 0) {
    }
    dprintf(STDOUT_FILENO,
            "%-10s %6ld %6ld %11" PRIu64 " %10" PRIu64 " %8" PRIu64 " %12" PRIu64 " %9" PRIu64
            " %8.1f\n",
            current->name, kills_each, stops, total_of(book->done), book->cancelled, book->forks,
            book->redelivered, book->unjoined, (double)(now_ns() - start) / SECONDS);
    munmap(book, sizeof *book);
}

/* In a process of its own, whose mount no other sees. */
static void supervise(void *directory) {
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    if (on_overlay && !mount_private_overlay(directory)) {
        fputs("chaos: this machine does not let an overlayfs be mounted\n", stderr);
        _exit(1);
    }
    ctx = context_in(directory, "");
    run_scenario();
    char pattern[64];
    snprintf(pattern, sizeof pattern, "%s/*", (const char *)directory);
    CHECK(glob(pattern, 0, NULL, &(glob_t){0}) == GLOB_NOMATCH); // NOLINT(concurrency-mt-unsafe)
}

/* Each scenario has its own random numbers, so that it can be repeated alone. */
static void run_in_directory(void *user) {
    (void)user;
    char directory[] = "/dev/shm/tenlane-chaos-XXXXXX";
    CHECK(mkdtemp(directory) != NULL);
    for (const char *letter = current->name; *letter != '\0'; letter++) {
        random_state[0] = 31 * random_state[0] + *letter;
    }
    int status;
    CHECK(waitpid(fork_child(supervise, directory), &status, 0) > 0);
    bool is_removed = rmdir(directory) == 0;
    if (status != 0 || !is_removed) {
        dprintf(STDERR_FILENO, "chaos: %s FAILED%s%s\n", current->name,
                is_removed ? "" : ", and left ", is_removed ? "" : directory);
        _exit(1);
    }
}

static bool run_chosen(long jobs) {
    dprintf(STDOUT_FILENO, "scenario    kills  stops       steps  cancelled    forks  redelivered  "
                           "unjoined  seconds\n");
    bool passed = true;
    for (int started = 0, ended = 0, status; ended < chosen_count;) {
        if (started < chosen_count && started - ended < jobs) {
            current = chosen[started++];
            fork_child(run_in_directory, NULL);
        } else {
            passed &= wait(&status) > 0 && status == 0;
            ended++;
        }
    }
    return passed;
}

/* All of them, if there are no names. */
static bool choose(char **names, int count) {
    for (int index = 0; index < SCENARIOS; index++) {
        bool is_named = count == 0;
        for (int name = 0; name < count; name++) {
            is_named |= strcmp(names[name], scenarios[index]->name) == 0;
        }
        if (is_named) {
            chosen[chosen_count++] = scenarios[index];
        }
    }
    return chosen_count >= count;
}

int main(int count, char **arguments) {
    long kills = count >= 5 ? strtol(arguments[2], NULL, 10) : 0;
    long jobs = kills > 0 ? strtol(arguments[3], NULL, 10) : 0;
    on_overlay = jobs > 0 && strcmp(arguments[1], "overlayfs") == 0;
    if (jobs <= 0 || !(on_overlay || strcmp(arguments[1], "tmpfs") == 0) ||
        !choose(arguments + 5, count - 5)) {
        fputs("usage: chaos tmpfs|overlayfs KILLS JOBS SEED|random [SCENARIO...]\n", stderr);
        return 2;
    }
    kills_each = (kills + chosen_count - 1) / chosen_count;
    bool is_random = strcmp(arguments[4], "random") == 0;
    uint32_t seed = is_random ? (uint32_t)now_ns() : strtoul(arguments[4], NULL, 10);
    random_state[1] = seed & 0xffff;
    random_state[2] = seed >> 16;
    dprintf(STDOUT_FILENO, "chaos: seed %" PRIu32 ", on %s\n", seed, arguments[1]);
    return run_chosen(jobs) ? 0 : 1;
}
