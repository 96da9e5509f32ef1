/* Reading GGUF, the file format of GGML and llama.cpp. */
#ifndef TL_IO_GGUF_H
#define TL_IO_GGUF_H

#include "io/source.h"
#include "tensor/bundle.h"

/* Adds the metadata and tensors of a GGUF file to an empty bundle. If the file is a shard of a
 * split model, it adds those of all the shards. */
tl_status tl_read_gguf(tl_context *ctx, tl_source *source, tl_bundle *bundle);

#endif
