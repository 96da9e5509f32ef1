/* Lazy tensors, which stay in their file until they are asked for. */
#ifndef TL_IO_LAZY_H
#define TL_IO_LAZY_H

#include "io/source.h"
#include "tensor/bundle.h"

/* A view, and the way to read it, for the dense tensor that starts at `offset`. The file stays open
 * while a handle on the view is alive. */
tl_status tl_describe_lazy(tl_context *ctx, tl_source *source, const tl_tensor *description,
                           uint64_t offset, tl_tensor *without_data, tl_lazy_tensor *where);

/* Adds such a tensor. After a failure the bundle must be destroyed. */
tl_status tl_add_lazy_tensor(tl_context *ctx, tl_source *source, const tl_tensor *description,
                             tl_block_format format, uint64_t offset, tl_bundle *bundle,
                             const char *name);

/* Reads a frozen tensor, and fails if the file's size or time is no longer that in `source`. */
tl_status tl_read_unchanged(tl_context *ctx, tl_source *source, const tl_tensor *description,
                            uint64_t offset, tl_tensor **out);

/* Freezes a new tensor that is likely to be packed and freed, and keeps it out of the cache. */
void tl_freeze_source_tensor(tl_tensor *x);

#endif
