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
    _Atomic uint64_t marks[1 << 24];
} ledger;

extern ledger *book;

/* Each process has a runtime of its own, in one directory and namespace. */
extern tl_context *ctx;

typedef struct scenario {
    const char *name;
    bool never_blocks; /* the others make progress while a worker is stopped */
    /* In the supervisor, before the first worker and after the last. Either may be NULL. */
    void (*create)(void), (*verify)(void);
    /* In a worker: once, unless NULL, and then over and over. `step` returns whether it made
     * progress. */
    void (*open)(int number);
    bool (*step)(int number);
} scenario;

extern const scenario scenarios[];
extern const size_t scenario_count;

uint64_t total_of(const _Atomic uint64_t *per_worker);

#endif
