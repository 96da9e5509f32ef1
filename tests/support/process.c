/* Child processes for tests. */
#include "support/process.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void check_failed(const char *condition, const char *file, int line) {
    dprintf(STDERR_FILENO, "%s:%d: failed in process %d: %s\n", file, line, getpid(), condition);
    _exit(1);
}

pid_t fork_child(child_fn *body, void *user) {
    pid_t parent = getpid();
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
        body(user);
        _exit(0);
    }
    return child;
}

typedef struct program {
    const char *const *arguments;
    int output;
} program;

static void become_program(void *user) {
    const program *wanted = user;
    if (wanted->output >= 0) {
        CHECK(dup2(wanted->output, STDOUT_FILENO) >= 0 && dup2(wanted->output, STDERR_FILENO) >= 0);
    }
    execv(wanted->arguments[0], (char *const *)wanted->arguments);
    check_failed(wanted->arguments[0], __FILE__, __LINE__);
}

pid_t spawn_child(const char *const *arguments, int output) {
    return fork_child(become_program, &(program){arguments, output});
}

const char *built_program(const char *name) {
    static char path[PATH_MAX];
    char own[PATH_MAX] = {0};
    CHECK(readlink("/proc/self/exe", own, sizeof own - 1) > 0);
    char *tests = NULL;
    for (char *found = own; (found = strstr(found, "/tests/")) != NULL; found++) {
        tests = found;
    }
    CHECK(tests != NULL);
    snprintf(path, sizeof path, "%.*s/%s", (int)(tests - own), own, name);
    return path;
}

/* Gives in `*status` the child's next change of state, unless PATIENCE runs out first. */
static bool await_change(pid_t child, int flags, int *status) {
    int64_t start = now_ns();
    for (int64_t waited = 0; waited < PATIENCE; waited = now_ns() - start) {
        pid_t changed = waitpid(child, status, flags | WNOHANG);
        CHECK(changed >= 0);
        if (changed == child) {
            return true;
        }
        sleep_ns(waited < 80 * MILLISECONDS ? waited / 4 : 20 * MILLISECONDS);
    }
    return false;
}

int finish_child(pid_t child) {
    int status = 0;
    if (!await_change(child, 0, &status)) {
        kill(child, SIGKILL);
        waitpid(child, &status, 0);
        return CHILD_HUNG;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : CHILD_SIGNALLED + WTERMSIG(status);
}

int run_child(child_fn *body, void *user) {
    return finish_child(fork_child(body, user));
}

void run_children(int count, child_fn *body, void *user) {
    pid_t children[8];
    CHECK(count <= 8);
    for (int index = 0; index < count; index++) {
        children[index] = fork_child(body, user);
    }
    for (int index = 0; index < count; index++) {
        CHECK(finish_child(children[index]) == 0);
    }
}

int kill_child(pid_t child) {
    CHECK(child > 0 && kill(child, SIGKILL) == 0);
    return finish_child(child);
}

void park(void) {
    raise(SIGSTOP);
}

bool await_parked(pid_t child) {
    int status = 0;
    return await_change(child, WUNTRACED, &status) && WIFSTOPPED(status);
}

void *memory_shared_with_children(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* A seccomp filter, with the kernel's numbers written out because musl-gcc lacks its headers. */
void refuse_system_call(uint32_t call, uint32_t index, uint32_t bits, uint32_t error) {
    enum { LOAD = 0x20, AND = 0x54, IF_EQUAL = 0x15, RETURN = 0x06 };
    enum { MODE_FILTER = 2, ARGUMENTS = 16, FAIL = 0x50000, ALLOW = 0x7fff0000 };
    const struct {
        uint16_t code;
        uint8_t skip_if_true, skip_if_false;
        uint32_t operand;
    } steps[] = {
        {LOAD, 0, 0, 0},       {IF_EQUAL, 0, 4, call}, {LOAD, 0, 0, ARGUMENTS + 8 * index},
        {AND, 0, 0, bits},     {IF_EQUAL, 0, 1, bits}, {RETURN, 0, 0, FAIL | error},
        {RETURN, 0, 0, ALLOW},
    };
    const struct {
        unsigned short count;
        const void *steps;
    } filter = {sizeof steps / sizeof steps[0], steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, MODE_FILTER, &filter) == 0);
}

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECONDS + now.tv_nsec;
}

void sleep_ns(int64_t duration) {
    struct timespec left = {duration / SECONDS, duration % SECONDS};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}
