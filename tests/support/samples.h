/* The stored samples of released formats, which tests/release/interface/store/main.c wrote. */
#ifndef TESTS_SUPPORT_SAMPLES_H
#define TESTS_SUPPORT_SAMPLES_H

#include "support/scratch_shm.h"

/* Like a SHM_TEST, but it finds the samples before it changes directory. */
#define SAMPLE_TEST(suite, name)                                                \
    static void suite##_##name##_body(void);                                    \
    Test(suite, name, .init = find_samples, .fini = remove_scratch_directory) { \
        shm_fixture_open();                                                     \
        suite##_##name##_body();                                                \
        shm_fixture_close();                                                    \
    }                                                                           \
    static void suite##_##name##_body(void)

void find_samples(void);

/* The absolute path of the folder that has a folder for each format. */
const char *samples_folder(void);

/* Copies a sample to SEGMENTS if it is a segment, and otherwise to the working directory. */
void copy_sample(const char *path);

/* A persistent segment among the samples. */
typedef struct segment_sample {
    tl_segment_kind kind;
    const char *name, *file;
    void (*check)(void); /* opens it, checks all its contents, and may use them up */
} segment_sample;

enum { SEGMENT_SAMPLES = 7 };
extern const segment_sample segment_samples[SEGMENT_SAMPLES];

const segment_sample *sample_of_kind(tl_segment_kind kind);

/* Copies one of format 1, and gives the copy's path, which lasts until the next call. */
const char *copy_format_1(const char *file);

#define COUNTING SHAPE(2, 3), VALUES(0, 1, 2, 3, 4, 5)
void assert_every_dtype(const tl_bundle *bundle);

#endif
