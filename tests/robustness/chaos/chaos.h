/* What the supervisor and the scenarios of the chaos run share. */
#ifndef TESTS_CHAOS_H
#define TESTS_CHAOS_H

#include "support/sharing.h"

#include <stdatomic.h>

enum { WORKERS = 4 };

/* The test's own records, in memory that the library knows nothing of. Zero for each scenario. */
typedef struct ledger {
    _Atomic uint64_t done[WORKERS]; /* steps done by each worker number, over all its restarts */
    _Atomic uint64_t begun[WORKERS];
    _Atomic uint64_t kills[WORKERS];
    /* Bit `n` is for scenarios, while worker `n` holds something. Bit `WORKERS + n` is set from
     * just before it is killed until its first bit has been cleared. */
    _Atomic uint32_t holders;
    _Atomic uint64_t serial;
    _Atomic uint64_t cancelled, forks, redelivered, unjoined; /* what the run has covered */
    atomic_bool is_over;
    _Atomic uint64_t marks[1 << 24];
} ledger;

extern ledger *book;

/* Each process has a runtime of its own, in one directory and namespace. */
extern tl_context *ctx;

typedef struct scenario {
    const char *name;
    bool never_blocks; /* the others make progress while a worker is stopped */
    bool always_forks;
    /* In the supervisor, before the first worker and after the last. Either may be NULL. */
    void (*create)(void), (*verify)(void);
    /* Likewise, before and after each worker. */
    void (*before_start)(int number), (*after_kill)(int number);
    /* In a worker: once, unless NULL, and then over and over. `step` returns whether it made
     * progress. */
    void (*open)(int number);
    bool (*step)(int number);
} scenario;

extern const scenario segments_scenario, replacing_scenario, atomics_scenario, mutex_scenario,
    requests_scenario, semaphore_scenario, barrier_scenario, joining_scenario, queue_scenario,
    board_scenario, loader_scenario, order_scenario, stream_scenario, group_scenario;

uint64_t total_of(const _Atomic uint64_t *per_worker);

/* A seeded random number, for a process's main thread. */
int below(int bound);

_Noreturn void work(const scenario *current, int number);

/* Widens the window in which a worker holds something, and lets others run in it. */
void dawdle(void);

/* If so, it lets the worker's next wait run. */
bool was_cancelled(tl_status status);

#define UNTIL_NOT_CANCELLED(status, call) \
    do {                                  \
        (status) = (call);                \
    } while (was_cancelled(status))

/* By the worker's other thread. */
extern atomic_uint forks_begun, forks_ended;

#endif
