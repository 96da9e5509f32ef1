/* Child processes for tests. Nothing here uses Criterion, whose assertions hang in a child: a child
 * reports by its exit status, and every wait has a deadline. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MILLISECONDS INT64_C(1000000)
#define SECONDS INT64_C(1000000000)

/* How long to wait for what must happen. It is far more than a loaded machine needs. */
#define PATIENCE (120 * SECONDS)

/* In a child, or in a scenario that runs outside Criterion: prints the condition and exits with 1
 * unless it holds. */
#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))
_Noreturn void check_failed(const char *condition, const char *file, int line);

/* Forks a child that runs `body` and exits with 0. The child is killed if the calling thread ends
 * first, so a failed test leaves none behind. */
typedef void child_fn(void *user);
pid_t fork_child(child_fn *body, void *user);

/* The same for a new program. `arguments` ends with NULL, and starts with the program's path. If
 * `output` is not negative, it becomes the child's standard output and error. */
pid_t spawn_child(const char *const *arguments, int output);

/* The path of a program that is built with the tests, given relative to the build folder, such as
 * "tenlane-shm". The text lasts until the next call. */
const char *built_program(const char *name);

enum { CHILD_SIGNALLED = 128, CHILD_HUNG = -1 };

/* Waits for a child, and gives its exit status, or CHILD_SIGNALLED plus the signal that ended it.
 * One that outlasts PATIENCE is killed and gives CHILD_HUNG. */
int finish_child(pid_t child);

/* fork_child, then finish_child. */
int run_child(child_fn *body, void *user);
/* Runs `body` in `count` children at once, and fails unless each exits with 0. */
void run_children(int count, child_fn *body, void *user);

/* Sends SIGKILL, and gives what finish_child does. */
int kill_child(pid_t child);

/* A child calls `park` when it reaches the point under test, and stays there until it is killed or
 * gets SIGCONT. `await_parked` returns whether it got there. */
void park(void);
bool await_parked(pid_t child);

/* Zeroed memory that forked children share with their parent. It is never freed. */
void *memory_shared_with_children(size_t bytes);

/* Has `call` fail in this process when its argument number `index` has all of `bits`. */
void refuse_system_call(uint32_t call, uint32_t index, uint32_t bits, uint32_t error);

int64_t now_ns(void);
void sleep_ns(int64_t duration);

#endif
