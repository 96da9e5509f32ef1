/* chaos KILLS [SEED]: runs each shared structure while its workers are killed and stopped at random
 * moments. The seed fixes which worker is signalled and when; the scheduler decides the rest. */
#include "robustness/chaos/chaos.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

ledger *book;
tl_context *ctx;

static const scenario *current;
static pid_t workers[WORKERS];
static unsigned short random_state[3];

static int below(int bound) {
    return (int)(nrand48(random_state) % bound); // NOLINT(concurrency-mt-unsafe): one thread
}

uint64_t total_of(const _Atomic uint64_t *per_worker) {
    uint64_t total = 0;
    for (int number = 0; number < WORKERS; number++) {
        total += per_worker[number];
    }
    return total;
}

static void work(void *argument) {
    int number = *(int *)argument;
    ctx = context_beside(ctx);
    if (current->open != NULL) {
        current->open(number);
    }
    for (;;) {
        book->done[number] += current->step(number);
    }
}

/* A worker that failed a check has exited by itself. */
static void kill_worker(int number) {
    book->holders |= 1U << (WORKERS + number);
    CHECK(kill_child(workers[number]) == CHILD_SIGNALLED + SIGKILL);
    book->holders &= ~(1U << number | 1U << (WORKERS + number));
    book->kills[number]++;
}

/* A stopped worker may have finished one step and not yet counted it. */
static void await_progress(void) {
    uint64_t wanted = total_of(book->done) + 2;
    for (int64_t start = now_ns(); total_of(book->done) < wanted; sleep_ns(MILLISECONDS / 5)) {
        CHECK(now_ns() - start < PATIENCE);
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

static void run_scenario(long kills) {
    int64_t start = now_ns();
    long stops = 0;
    book = memory_shared_with_children(sizeof *book);
    if (current->create != NULL) {
        current->create();
    }
    for (int number = 0; number < WORKERS; number++) {
        workers[number] = fork_child(work, &number);
    }
    for (long count = 0; count < kills; count++) {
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
        workers[number] = fork_child(work, &number);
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
    dprintf(STDOUT_FILENO, "%-10s %6ld kills %6ld stops %11" PRIu64 " steps %6.1f s\n",
            current->name, kills, stops, total_of(book->done),
            (double)(now_ns() - start) / SECONDS);
    munmap(book, sizeof *book);
}

int main(int count, char **arguments) {
    long kills = count > 1 ? strtol(arguments[1], NULL, 10) : 0;
    if (kills <= 0 || count > 3) {
        fputs("usage: chaos KILLS [SEED]\n", stderr);
        return 2;
    }
    uint32_t seed = count > 2 ? strtoul(arguments[2], NULL, 10) : (uint32_t)now_ns();
    random_state[1] = seed & 0xffff;
    random_state[2] = seed >> 16;
    char directory[] = "/dev/shm/tenlane-chaos-XXXXXX";
    CHECK(mkdtemp(directory) != NULL);
    dprintf(STDOUT_FILENO, "chaos: seed %" PRIu32 ", in %s\n", seed, directory);
    ctx = context_in(directory, "");
    for (current = scenarios; current < scenarios + scenario_count; current++) {
        run_scenario((kills + (long)scenario_count - 1) / (long)scenario_count);
    }
    tl_context_destroy(ctx);
    CHECK(rmdir(directory) == 0); /* so it was empty */
    return 0;
}
