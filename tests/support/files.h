/* A directory of its own for each test that reads or writes files. */
#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include "support/support.h"

/* A TEST that runs in a new, empty working directory, which is removed afterwards. */
#define FILE_TEST(suite, name)                                                             \
    static void suite##_##name##_body(void);                                               \
    Test(suite, name, .init = enter_scratch_directory, .fini = remove_scratch_directory) { \
        fixture_open();                                                                    \
        suite##_##name##_body();                                                           \
        drop_bundles();                                                                    \
        fixture_close();                                                                   \
    }                                                                                      \
    static void suite##_##name##_body(void)

void enter_scratch_directory(void);
void remove_scratch_directory(void);

/* Stands for two arguments: a string literal and its length, NULs and all. */
#define BYTES(literal) literal, sizeof(literal) - 1

void write_file(const char *path, const void *data, size_t bytes);

/* The contents, kept. */
char *read_file(const char *path, size_t *bytes);

/* In `header`, ' stands for ". */
void write_safetensors(const char *path, const char *header, const void *data, size_t bytes);

/* The same for a text file. */
void write_json(const char *path, const char *text);

/* The number of names in a directory. */
size_t count_files(const char *directory);

/* A new or loaded bundle that lasts until the test ends or calls drop_bundles. */
tl_bundle *new_bundle(void);
tl_bundle *loaded_bundle(const char *path, uint64_t flags);
void drop_bundles(void);

/* Loading `path` gives `status` and a message with `text`, whether it is read, mapped or lazy. */
#define assert_refused(path, status, text) check_refused(path, status, text, __FILE__, __LINE__)
void check_refused(const char *path, tl_status status, const char *text, const char *file,
                   int line);

#endif
