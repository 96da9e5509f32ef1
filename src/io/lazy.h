/* Lazy tensors, which stay in their file until they are asked for. */
#ifndef TL_IO_LAZY_H
#define TL_IO_LAZY_H

#include "io/source.h"
#include "tensor/bundle.h"

/* Adds the dense tensor that starts at `offset`, and keeps the file open for it. After a failure
 * the bundle must be destroyed. */
tl_status tl_add_lazy_tensor(tl_context *ctx, tl_source *source, const tl_tensor *description,
                             tl_block_format format, uint64_t offset, tl_bundle *bundle,
                             const char *name);

#endif
