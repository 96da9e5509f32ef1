/* Writing a file atomically, so that no reader ever sees it half written. */
#include "io/sink.h"

#include "core/options.h"
#include "os/file.h"
#include "tensor/check.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* The buffer doubles as the scratch of tl_os_atomic_file_open. */
enum { BUFFER_BYTES = TL_ATTRIBUTE_SCRATCH };

static void write_through(tl_sink *sink, const void *data, size_t bytes) {
    if (sink->error == 0) {
        sink->error = tl_os_atomic_file_write(sink->file, data, bytes);
    }
}

static void flush(tl_sink *sink) {
    write_through(sink, sink->buffer, sink->buffered);
    sink->buffered = 0;
}

void tl_sink_bytes(tl_sink *sink, const void *data, size_t bytes) {
    sink->written += bytes;
    if (sink->file == NULL) {
        return;
    }
    if (bytes > BUFFER_BYTES - sink->buffered) {
        flush(sink);
    }
    if (bytes > BUFFER_BYTES) {
        write_through(sink, data, bytes);
    } else {
        memcpy(sink->buffer + sink->buffered, data, bytes);
        sink->buffered += bytes;
    }
}

void tl_sink_text(tl_sink *sink, const char *text) {
    tl_sink_bytes(sink, text, strlen(text));
}

void tl_sink_sizes(tl_sink *sink, const int64_t *sizes, size_t count, const char *separator) {
    for (size_t index = 0; index < count; index++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRId64, sizes[index]);
        tl_sink_text(sink, index != 0 ? separator : "");
        tl_sink_text(sink, digits);
    }
}

void tl_sink_pad(tl_sink *sink, uint64_t position) {
    while (sink->written < position) {
        tl_sink_text(sink, " ");
    }
}

tl_status tl_write_file(tl_context *ctx, const char *path, const tl_save_options *options,
                        tl_writer_fn *write, const void *user) {
    TL_REQUIRE_POINTER(ctx, path);
    TL_REQUIRE(ctx, path[0] != '\0', TL_ERR_ARGUMENT, "path is empty");
    tl_save_options settings;
    TL_TRY(TL_READ_OPTIONS(ctx, options, &settings, flags));
    TL_TRY(tl_check_flags(ctx, settings.flags, TL_SAVE_EXCLUSIVE));
    tl_sink counter = {0};
    write(&counter, user);
    if (tl_os_check_file_size(counter.written) != 0) {
        return tl_fail_os(ctx, EFBIG, "cannot write the %" PRIu64 " bytes of %s", counter.written,
                          tl_quote(path).text);
    }
    tl_atomic_file file;
    tl_sink sink = {.file = &file, .buffer = tl_scratch(ctx, BUFFER_BYTES)};
    TL_TRY(tl_allocated(sink.buffer));

    bool exclusive = (settings.flags & TL_SAVE_EXCLUSIVE) != 0;
    sink.error = tl_os_atomic_file_open(path, exclusive, counter.written, sink.buffer, &file);
    if (sink.error == 0) {
        write(&sink, user);
        flush(&sink);
    }
    sink.status = sink.status != TL_OK ? sink.status : tl_confirm_leases(ctx);
    bool complete = sink.error == 0 && sink.status == TL_OK;
    int error = complete ? tl_os_atomic_file_commit(&file) : sink.error;
    tl_os_atomic_file_close(&file);
    TL_TRY(sink.status);
    TL_REQUIRE(ctx, error != EISDIR && error != ESPIPE, TL_ERR_ARGUMENT,
               "%s is a %s, not a regular file", tl_quote(path).text,
               error == EISDIR ? "directory" : "pipe or device");
    return error == 0 ? TL_OK : tl_fail_os(ctx, error, "cannot write %s", tl_quote(path).text);
}
