/* A file that is being saved. Writing is buffered, and a failure is kept until the end. */
#ifndef TL_IO_SINK_H
#define TL_IO_SINK_H

#include "core/context.h"
#include "os/atomic_file.h"
#include "tenlane/files.h"

/* A zeroed sink has no file, and only counts. */
typedef struct tl_sink {
    const tl_atomic_file *draft;
    char *buffer;
    size_t buffered;
    uint64_t written;
    int error;
} tl_sink;

void tl_sink_bytes(tl_sink *sink, const void *data, size_t bytes);
void tl_sink_text(tl_sink *sink, const char *text);

/* Such as "2, 3". */
void tl_sink_sizes(tl_sink *sink, const int64_t *sizes, size_t count, const char *separator);

/* Writes spaces until `position` bytes have been written. */
void tl_sink_pad(tl_sink *sink, uint64_t position);

/* Has `write` write the file, and puts it at `path` once it is whole and on the disk. */
typedef void tl_writer_fn(tl_sink *sink, const void *user);
tl_status tl_write_file(tl_context *ctx, const char *path, const tl_save_options *options,
                        tl_writer_fn *write, const void *user);

#endif
