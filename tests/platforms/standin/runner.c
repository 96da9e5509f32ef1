/* The minimal test runner, which replaces Criterion. With no argument it lists the tests, and with
 * a test's title it runs that one. */
#include "criterion/criterion.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* run.sh knows this status. */
enum { SKIPPED = 77 };

static standin_test *tests;
static const standin_test *running;
static pid_t running_in;

void standin_register(standin_test *test) {
    test->next = tests;
    tests = test;
}

/* Runs the test's `fini` once, and not in a child of the test. */
static void finish(void) {
    const standin_test *test = running;
    running = NULL;
    if (test != NULL && test->fini != NULL && getpid() == running_in) {
        test->fini();
    }
}

void cr_skip_test(const char *reason) {
    fprintf(stderr, "%s\n", reason);
    finish();
    _exit(SKIPPED);
}

void standin_fail(const char *file, int line, const char *condition, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: %s", file, line, condition);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    finish();
    _exit(1);
}

static void run(const standin_test *test) {
    if (test->init != NULL) {
        test->init();
    }
    running = test;
    running_in = getpid();
    test->body();
    finish();
}

int main(int count, char **arguments) {
    for (const standin_test *test = tests; test != NULL; test = test->next) {
        if (count == 1) {
            puts(test->title);
        } else if (strcmp(test->title, arguments[1]) == 0) {
            run(test);
            return 0;
        }
    }
    cr_assert_eq(count, 1, "no test is called %s", arguments[1]);
    return 0;
}
