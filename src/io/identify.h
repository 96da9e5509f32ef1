/* Telling what a file is from how it starts. */
#ifndef TL_IO_IDENTIFY_H
#define TL_IO_IDENTIFY_H

#include "io/source.h"

#define TL_NPY_MAGIC "\x93NUMPY"

bool tl_is_safetensors(const tl_source *source);
bool tl_is_json_object(const tl_source *source);
bool tl_is_npy(const tl_source *source);

/* Fails with what the file is, in place of the `wanted` kind, and what to do about it. */
tl_status tl_refuse_file(tl_context *ctx, const tl_source *source, const char *wanted);

#endif
