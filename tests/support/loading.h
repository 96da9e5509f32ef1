/* One loader for a test, named "l", with workers in forked children. */
#ifndef TESTS_SUPPORT_LOADING_H
#define TESTS_SUPPORT_LOADING_H

#include "support/scratch_shm.h"

extern tl_loader *loader;
extern tl_sample_fn dataset;
extern const tl_stream *streamed; /* if not NULL, the workers run this and not `dataset` */
extern pid_t workers[8];
extern uint32_t worker_count;

/* The loader's fields, and the check of a batch. By default they are the stamped ones. */
typedef struct field_list {
    const tl_field *fields;
    size_t count;
    void (*check)(tl_context *context, const tl_slot *batch, uint64_t epoch);
} field_list;
extern field_list loader_fields;

#define LOADER(...) (*OPTIONS(tl_loader_options, __VA_ARGS__))

void create_loader(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                   tl_loader_options options);

/* A child_fn that loads `dataset`, and must end with the tl_status at `expected`. */
void run_worker(void *expected);
void add_worker(void);

/* Creates the loader and its workers, and starts epoch 0. */
void start_loader(tl_sample_fn load, int64_t samples, uint32_t batch_size,
                  tl_loader_options options);

/* Returns how many workers were killed. The rest must end with the loader. */
int stop_loader(void);

/* Passed as the epoch, to collect the values of the field "head" instead of the indices. */
#define HEADS UINT64_MAX

/* Checks the next batch, and appends its indices. */
tl_status next_batch(uint64_t epoch, int64_t *values, size_t *count);

#define assert_next(status, text) \
    assert_status(next_batch(0, (int64_t[8]){0}, &(size_t){0}), status, text)

/* These do the same for the rest of the epoch. */
size_t drain_epoch(uint64_t epoch, int64_t *values);
void assert_indices(uint64_t epoch, const int64_t *expected, size_t count);

/* Draws a random number into the field "head". */
tl_status load_random(void *user, tl_context *context, uint64_t epoch, int64_t index,
                      tl_slot *sample, tl_error *error);

#endif
