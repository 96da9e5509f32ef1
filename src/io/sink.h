/* Buffered output to a file being saved. The first error is kept, and reported at the end. */
#ifndef TL_IO_SINK_H
#define TL_IO_SINK_H

#include "core/context.h"
#include "os/atomic_file.h"
#include "tenlane/files.h"

/* A zeroed sink has no file, and only counts. */
typedef struct tl_sink {
    const tl_atomic_file *file;
    char *buffer;
    size_t buffered;
    uint64_t written;
    int error;
    tl_status status; /* a writer's own failure, whose message is set: the file is then discarded */
} tl_sink;

void tl_sink_bytes(tl_sink *sink, const void *data, size_t bytes);
void tl_sink_text(tl_sink *sink, const char *text);

/* Writes a list of numbers, such as "2, 3". */
void tl_sink_sizes(tl_sink *sink, const int64_t *sizes, size_t count, const char *separator);

/* Writes spaces until `position` bytes have been written. */
void tl_sink_pad(tl_sink *sink, uint64_t position);

/* Calls `write` twice: to measure the file, and to write it. The file appears at `path` only once
 * it is complete and synced to disk. */
typedef void tl_writer_fn(tl_sink *sink, const void *user);
tl_status tl_write_file(tl_context *ctx, const char *path, const tl_save_options *options,
                        tl_writer_fn *write, const void *user);

#endif
