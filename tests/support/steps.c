/* Stopping a child at each step of a protocol. */
#include "support/steps.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

const char *no_segment(void) {
    return NULL;
}

void begin_steps(void) {
    CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
    park();
}

static int await_stop(pid_t victim) {
    int status;
    CHECK(waitpid(victim, &status, 0) == victim && WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static pid_t start(child_fn *victim) {
    pid_t child = fork_child(victim, NULL);
    CHECK(await_stop(child) == SIGSTOP);
    return child;
}

/* Returns false once the victim has parked. */
static bool advance(pid_t victim, bool one_instruction) {
    CHECK(ptrace(one_instruction ? PTRACE_SINGLESTEP : PTRACE_SYSCALL, victim, NULL, NULL) == 0);
    int signal = await_stop(victim);
    CHECK(signal == SIGTRAP || signal == SIGSTOP);
    return signal == SIGTRAP;
}

int resume_victim(pid_t victim) {
    int status;
    do {
        CHECK(ptrace(PTRACE_CONT, victim, NULL, NULL) == 0 &&
              waitpid(victim, &status, 0) == victim);
    } while (WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    return WIFEXITED(status) ? WEXITSTATUS(status) : CHILD_SIGNALLED;
}

/* Single-steps until the file has changed `changes` times. Gives the instructions that took, or
 * zero if the victim parked first. */
static long run_to_change(pid_t victim, const char *path, int changes) {
    int file = open(path, O_RDONLY);
    CHECK(file >= 0);
    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    char *live = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0), *last = malloc(bytes);
    CHECK(live != MAP_FAILED && last != NULL);
    memcpy(last, live, bytes);
    long instructions = 0;
    while (changes > 0 && advance(victim, true)) {
        instructions++;
        if (memcmp(last, live, bytes) != 0) {
            memcpy(last, live, bytes);
            changes--;
        }
    }
    free(last);
    munmap(live, bytes);
    close(file);
    return changes == 0 ? instructions : 0;
}

static bool run_for(pid_t victim, long count, bool instructions) {
    while (count > 0 && advance(victim, instructions)) {
        count--;
    }
    return count == 0;
}

int stop_at_each_step(stepping scene) {
    for (int step = 1;; step++) {
        const char *path = scene.prepare();
        pid_t victim = start(scene.victim);
        long reached =
            path != NULL ? run_to_change(victim, path, step) : run_for(victim, step, false);
        scene.check(victim);
        if (reached == 0) {
            return step - 1;
        }
        if (path != NULL) {
            scene.prepare();
            victim = start(scene.victim);
            run_for(victim, reached - 1, true);
            scene.check(victim);
        }
    }
}
