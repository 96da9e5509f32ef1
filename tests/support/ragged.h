/* Samples of varying length, and a stream of them, for loaders. Failures go through CHECK. */
#ifndef TESTS_SUPPORT_RAGGED_H
#define TESTS_SUPPORT_RAGGED_H

#include "support/sharing.h"

/* "bytes" is u8 `[padded, 3]`, "head" is a stamp, "words" is i16 `[padded]`, and "body" is i64
 * `[packed]`. Each element says which sample and place it is of. */
enum { RAGGED_FIELDS = 4 };
extern const tl_field ragged_fields[RAGGED_FIELDS];
extern const double ragged_pads[RAGGED_FIELDS];

/* The length of a sample's "body". That of "words" is half, and that of "bytes" the remainder of
 * dividing by 3. By default it is from 0 to 10. */
extern int64_t (*ragged_length)(int64_t index);

tl_status load_ragged(void *user, tl_context *context, uint64_t epoch, int64_t index,
                      tl_slot *sample, tl_error *error);

/* Checks every element, pad value, shape, length and offset. */
void check_ragged_batch(tl_context *context, const tl_slot *batch, uint64_t epoch);

/* A stream whose shard `s` has `lengths[s]` items. The hooks may be NULL, and their failure is that
 * of the callback. `load` must be given the index of the item that was read last. */
typedef struct listed_stream {
    const int64_t *lengths;
    tl_sample_fn load;
    tl_status (*on_open)(tl_context *context, tl_shard *shard);
    tl_status (*on_next)(int64_t index);
} listed_stream;

tl_stream callbacks_of(listed_stream *stream);

/* In this process. */
extern int open_readers;

#endif
