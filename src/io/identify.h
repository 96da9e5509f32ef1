/* Identifying a file's format from its first bytes. */
#ifndef TL_IO_IDENTIFY_H
#define TL_IO_IDENTIFY_H

#include "io/source.h"

#define TL_NPY_MAGIC "\x93NUMPY"

bool tl_is_safetensors(const tl_source *source);
bool tl_is_json_object(const tl_source *source);
bool tl_is_npy(const tl_source *source);
bool tl_is_gguf(const tl_source *source);
bool tl_is_lfs_pointer(const tl_source *source);

/* Fails with a message that says what the file is, instead of the `wanted` format, and what to do
 * about it. */
tl_status tl_refuse_file(tl_context *ctx, const tl_source *source, const char *wanted);

/* The same, where an ONNX model was wanted. */
tl_status tl_refuse_model(tl_context *ctx, const tl_source *source);

#endif
