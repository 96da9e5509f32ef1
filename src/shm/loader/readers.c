/* Opening, reading and closing a stream's shards, through the user's callbacks. */
#include "shm/loader/readers.h"

#include "core/options.h"
#include "shm/loader/callback.h"

#include <string.h>

tl_status tl_readers_new(tl_context *ctx, const tl_stream *stream, size_t shards,
                         tl_readers **out) {
    tl_stream own;
    TL_REQUIRE_POINTER(ctx, stream);
    TL_TRY(TL_READ_OPTIONS(ctx, stream, &own, user));
    TL_REQUIRE(ctx, own.open != NULL && own.next != NULL && own.load != NULL, TL_ERR_ARGUMENT,
               "a stream needs the callbacks open, next and load");
    tl_readers *readers = tl_allocate(ctx, sizeof *readers + shards * sizeof(tl_reader));
    TL_TRY(tl_allocated(readers));
    *readers = (tl_readers){.stream = own, .count = shards};
    memset(readers->each, 0, shards * sizeof(tl_reader));
    *out = readers;
    return tl_destroy_on_failure(ctx, tl_release, readers);
}

static void close_reader(const tl_readers *readers, tl_reader *reader) {
    if (reader->is_open && readers->stream.close != NULL) {
        readers->stream.close(reader->user);
    }
    *reader = (tl_reader){0};
}

static void close_all(tl_readers *readers) {
    for (size_t shard = 0; shard < readers->count; shard++) {
        close_reader(readers, &readers->each[shard]);
    }
}

void tl_readers_destroy(tl_readers *readers) {
    if (readers != NULL) {
        close_all(readers);
        tl_release(readers);
    }
}

tl_reader *tl_reader_before(tl_readers *readers, uint64_t pass, uint64_t batch, uint64_t item) {
    tl_reader *reader = &readers->each[batch % readers->count];
    if (pass != readers->pass) {
        close_all(readers);
        readers->pass = pass;
    } else if (reader->count > item) {
        close_reader(readers, reader);
    }
    return reader;
}

static const char *open_reader(tl_context *ctx, const tl_readers *readers, tl_reader *reader,
                               tl_shard shard, tl_error *error) {
    uint64_t unneeded = shard.unneeded;
    tl_status status = readers->stream.open(readers->stream.user, ctx, &shard, error);
    *reader = (tl_reader){shard.reader, shard.skipped, .is_open = status == TL_OK};
    return status == TL_OK && shard.skipped > unneeded ? "it skipped items that are needed"
                                                       : tl_after_callback(ctx, status, error);
}

static const char *read_item(tl_context *ctx, const tl_readers *readers, tl_reader *reader,
                             tl_error *error) {
    bool ended = false;
    tl_status status = readers->stream.next(reader->user, ctx, &ended, error);
    if (status == TL_OK && ended) {
        uint64_t count = reader->count;
        close_reader(readers, reader);
        *reader = (tl_reader){.count = count, .has_ended = true};
        return NULL;
    }
    reader->count++;
    return tl_after_callback(ctx, status, error);
}

const char *tl_reader_advance(tl_context *ctx, const tl_readers *readers, tl_reader *reader,
                              const tl_sampler *sampler, tl_shard shard, tl_error *error) {
    uint64_t index = reader->count * shard.count + shard.index;
    uint64_t stream = reader->is_open ? TL_STREAM_OF_READING + index : TL_STREAM_OF_EPOCH;
    const char *cause = tl_before_callback(ctx, sampler, shard.epoch, stream, error);
    if (cause == NULL) {
        cause = reader->is_open ? read_item(ctx, readers, reader, error)
                                : open_reader(ctx, readers, reader, shard, error);
    }
    if (cause == NULL) {
        return NULL;
    }
    /* The cause may be the context's message, which closing can change. */
    size_t bytes = strnlen(cause, sizeof error->message - 1) + 1;
    memmove(error->message, cause, bytes);
    close_reader(readers, reader);
    return error->message;
}
