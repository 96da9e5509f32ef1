/* Stopping a child at each step of a protocol, with ptrace, so that the library needs no hooks. */
#ifndef TESTS_SUPPORT_STEPS_H
#define TESTS_SUPPORT_STEPS_H

#include "support/process.h"

typedef struct stepping {
    /* Sets up the state for one run, and returns the path of a segment. A step is then each
     * instruction that changes that file, and the victim is stopped once before it and once after.
     * With NULL, a step is each entry to a system call, and each return. */
    const char *(*prepare)(void);
    /* Runs in the child. It calls `begin_steps`, and `park` after the last. */
    child_fn *victim;
    /* Gets the stopped victim, and must kill or resume it. */
    void (*check)(pid_t victim);
} stepping;

/* A `prepare` with nothing to set up, for steps that are system calls. */
const char *no_segment(void);

void begin_steps(void);

/* Returns how many steps there were. */
int stop_at_each_step(stepping scene);

/* Also checks that it found steps, so that a test cannot pass by finding none. */
#define assert_survives(min_steps, prepare, victim, check) \
    cr_assert_geq(stop_at_each_step((stepping){prepare, victim, check}), min_steps)

/* Lets a stopped victim run to its end, and gives what finish_child does. */
int resume_victim(pid_t victim);

#endif
