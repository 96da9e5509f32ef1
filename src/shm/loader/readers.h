/* A worker's open shards of a stream. Call these outside any TL_CALL, except the first. */
#ifndef TL_SHM_LOADER_READERS_H
#define TL_SHM_LOADER_READERS_H

#include "shm/loader/sampling.h"
#include "tenlane/loader.h"

typedef struct tl_reader {
    void *user;
    uint64_t count; /* of the items that it has read or skipped */
    bool is_open, has_ended;
} tl_reader;

typedef struct tl_readers {
    tl_stream stream;
    uint64_t pass; /* of the requests that they were opened for */
    size_t count;
    tl_reader each[];
} tl_readers;

/* Checks the user's callbacks. The result is released if the call fails. */
tl_status tl_readers_new(tl_context *ctx, const tl_stream *stream, size_t shards, tl_readers **out);

/* Closes them all. NULL is allowed. */
void tl_readers_destroy(tl_readers *readers);

/* The reader of a batch's shard, which is closed first if it is past `item`. */
tl_reader *tl_reader_before(tl_readers *readers, uint64_t pass, uint64_t batch, uint64_t item);

/* One step towards item `shard.unneeded`: it opens the shard, or reads an item. It returns the
 * cause of a failure, after which the reader is closed, or else NULL. */
const char *tl_reader_advance(tl_context *ctx, const tl_readers *readers, tl_reader *reader,
                              const tl_sampler *sampler, tl_shard shard, tl_error *error);

#endif
