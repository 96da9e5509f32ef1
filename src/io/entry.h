/* Adding one tensor of a file to a bundle, whatever the file's format. */
#ifndef TL_IO_ENTRY_H
#define TL_IO_ENTRY_H

#include "io/source.h"
#include "tensor/bundle.h"

/* Fails, reporting the file as damaged, if the bundle has a tensor of this name. */
tl_status tl_check_first_of_name(tl_context *ctx, const tl_source *source, const tl_bundle *bundle,
                                 const char *name);

/* Records a tensor whose dtype is `lacking`, or if that is NULL, one with too many axes. */
tl_status tl_skip_tensor(tl_context *ctx, tl_bundle *bundle, const char *name, const char *lacking,
                         size_t rank);

/* Reads or maps the little-endian tensor at `offset`. Unless `format` is 0, it holds blocks. */
tl_status tl_load_into_bundle(tl_context *ctx, tl_source *source, const tl_tensor *description,
                              tl_block_format format, uint64_t offset, tl_bundle *bundle,
                              const char *name);

#endif
