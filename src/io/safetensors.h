/* The safetensors format: a header's length in 8 little-endian bytes, that header as JSON, and the
 * tensors' row-major, little-endian data with no gaps. */
#ifndef TL_IO_SAFETENSORS_H
#define TL_IO_SAFETENSORS_H

#include "io/source.h"
#include "tensor/bundle.h"

#define TL_METADATA_KEY "__metadata__"

static inline const char *tl_safetensors_dtype(tl_dtype dtype) {
    static const char names[][5] = {
        [TL_F32] = "F32", [TL_F64] = "F64",  [TL_F16] = "F16", [TL_BF16] = "BF16",
        [TL_I8] = "I8",   [TL_I16] = "I16",  [TL_I32] = "I32", [TL_I64] = "I64",
        [TL_U8] = "U8",   [TL_BOOL] = "BOOL"};
    return names[dtype];
}

/* Adds the file's metadata and tensors to `bundle`. `wanted`, unless it is NULL, filters the
 * tensors by name. */
typedef bool tl_wanted_fn(const void *user, const char *name);
tl_status tl_read_safetensors(tl_context *ctx, tl_source *source, tl_wanted_fn *wanted,
                              const void *user, tl_bundle *bundle);

/* The body of tl_bundle_save. */
tl_status tl_write_safetensors(tl_context *ctx, const tl_bundle *bundle, const char *path,
                               const tl_save_options *options);

#endif
