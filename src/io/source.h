/* An open file that is being loaded, and reading its bytes as text or as tensors. */
#ifndef TL_IO_SOURCE_H
#define TL_IO_SOURCE_H

#include "os/file.h"
#include "tenlane/files.h"
#include "tensor/tensor.h"

typedef struct tl_source {
    const char *path;
    tl_file file;
    uint64_t flags;     /* TL_LOAD_ flags */
    tl_tensor *mapping; /* the whole file as bytes, once a tensor has needed it */
    tl_tensor *keeper;  /* its storage owns the descriptor, once a lazy tensor has needed it */
    size_t head_bytes;
    char head[512]; /* the file's first bytes, padded with zeros */
} tl_source;

/* Fails with TL_ERR_FORMAT and a message that starts with the path. */
#define tl_fail_source(ctx, source, format, ...) \
    tl_fail(ctx, TL_ERR_FORMAT, "%s " format, tl_quote((source)->path).text, __VA_ARGS__)

/* Checks the options, which may be NULL, and gives their flags. */
tl_status tl_read_load_options(tl_context *ctx, const tl_load_options *options, uint64_t *flags);

/* Opens the file at `path`, calls `read` on it, and closes it unless it has a keeper. */
typedef tl_status tl_reader_fn(tl_context *ctx, tl_source *source, void *user);
tl_status tl_read_file(tl_context *ctx, const char *path, uint64_t flags, tl_reader_fn *read,
                       void *user);

/* Fails, reporting the file as truncated, unless it has this many bytes. */
tl_status tl_source_needs(tl_context *ctx, const tl_source *source, uint64_t bytes);

/* Reads bytes that the file had when it was opened. */
tl_status tl_source_read(tl_context *ctx, const tl_source *source, uint64_t offset, void *buffer,
                         size_t bytes);

/* Reads a header into scratch memory, which is freed when the call ends, and appends a NUL. */
tl_status tl_source_header(tl_context *ctx, const tl_source *source, uint64_t offset,
                           uint64_t bytes, char **text);

/* Reads or maps the dense tensor that starts at `offset`. With TL_LOAD_MAP the tensor is
 * immutable, even if it had to be copied. */
tl_status tl_source_tensor(tl_context *ctx, tl_source *source, const tl_tensor *description,
                           uint64_t offset, bool big_endian, tl_tensor **out);

#endif
