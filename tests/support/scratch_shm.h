/* Tests of shared memory that may leave segments behind, or that sweep every namespace. */
#ifndef TESTS_SUPPORT_SCRATCH_SHM_H
#define TESTS_SUPPORT_SCRATCH_SHM_H

#include "support/files.h"
#include "support/sharing.h"

/* A FILE_TEST whose runtime keeps its segments in the folder "segments" of the working directory.
 * The test fails if it leaves anything there. */
#define SHM_TEST(suite, name)                                                              \
    static void suite##_##name##_body(void);                                               \
    Test(suite, name, .init = enter_scratch_directory, .fini = remove_scratch_directory) { \
        shm_fixture_open();                                                                \
        suite##_##name##_body();                                                           \
        shm_fixture_close();                                                               \
    }                                                                                      \
    static void suite##_##name##_body(void)

#define SEGMENTS "segments"

void shm_fixture_open(void);
void shm_fixture_close(void);

/* Forks a child that runs `body`, and waits until that calls `park`. */
pid_t parked_child(child_fn *body, void *user);

/* The same, and then kills it. */
void kill_when_parked(child_fn *body, void *user);

/* Waits until a child is asleep in the kernel, has stopped or has ended. */
void await_asleep(pid_t id);

#endif
