/* A minimal replacement for the few macros of Criterion that the suites use. Criterion runs each
 * test by executing its own program again, which leaves an emulator, and its runner does not start
 * under ThreadSanitizer. runner.c has the rest. */
#ifndef TESTS_STANDIN_CRITERION_H
#define TESTS_STANDIN_CRITERION_H

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef struct standin_test {
    const char *title;
    void (*body)(void), (*init)(void), (*fini)(void);
    struct standin_test *next;
} standin_test;

void standin_register(standin_test *test);

/* `format` is the test's message, after a space that keeps it from being empty. */
__attribute__((noreturn, format(printf, 4, 5))) void
standin_fail(const char *file, int line, const char *condition, const char *format, ...);

__attribute__((noreturn)) void cr_skip_test(const char *reason);

#define Test(...) STANDIN_TEST(__VA_ARGS__, .next = NULL)
#define STANDIN_TEST(suite, name, ...)                                                     \
    static void suite##_##name##_test(void);                                               \
    __attribute__((constructor)) static void suite##_##name##_register(void) {             \
        static standin_test test = {#suite "/" #name, suite##_##name##_test, __VA_ARGS__}; \
        standin_register(&test);                                                           \
    }                                                                                      \
    static void suite##_##name##_test(void)

/* The message is optional, which C11's macros cannot say. As a system header, this one may. */
#pragma GCC system_header

#define cr_assert(condition, ...) \
    ((condition) ? (void)0 : standin_fail(__FILE__, __LINE__, #condition, " " __VA_ARGS__))
#define cr_assert_fail(...) standin_fail(__FILE__, __LINE__, "", " " __VA_ARGS__)
#define cr_assert_not(condition, ...) cr_assert(!(condition), __VA_ARGS__)
#define cr_assert_null(pointer, ...) cr_assert((pointer) == NULL, __VA_ARGS__)
#define cr_expect_null cr_assert_null
#define cr_assert_not_null(pointer, ...) cr_assert((pointer) != NULL, __VA_ARGS__)
#define cr_assert_eq(a, b, ...) cr_assert((a) == (b), __VA_ARGS__)
#define cr_assert_neq(a, b, ...) cr_assert((a) != (b), __VA_ARGS__)
#define cr_assert_lt(a, b, ...) cr_assert((a) < (b), __VA_ARGS__)
#define cr_assert_leq(a, b, ...) cr_assert((a) <= (b), __VA_ARGS__)
#define cr_assert_gt(a, b, ...) cr_assert((a) > (b), __VA_ARGS__)
#define cr_assert_geq(a, b, ...) cr_assert((a) >= (b), __VA_ARGS__)
#define cr_assert_float_eq(a, b, within, ...) cr_assert(fabs((a) - (b)) <= (within), __VA_ARGS__)
#define cr_assert_arr_eq(a, b, bytes, ...) cr_assert(memcmp(a, b, bytes) == 0, __VA_ARGS__)
#define cr_assert_str_eq(a, b, ...) cr_assert(strcmp(a, b) == 0, __VA_ARGS__)
#define cr_assert_str_empty(text, ...) cr_assert(*(text) == '\0', __VA_ARGS__)

#endif
