/* The header of a GGUF file: a magic number, a version and two counts, the metadata, and a
 * description of each tensor. The tensors' data follows, from the next multiple of the file's
 * alignment. */
#ifndef TL_IO_GGUF_HEADER_H
#define TL_IO_GGUF_HEADER_H

#include "io/source.h"
#include "tensor/bundle.h"

typedef struct tl_gguf_tensor {
    const char *name;
    uint32_t type;              /* GGML's number */
    const char *type_name;      /* NULL if the number is unknown */
    tl_dtype dtype;             /* u8 for blocks, and zero if Tenlane lacks the type */
    tl_block_format format;     /* or zero */
    size_t rank;                /* may exceed TL_MAX_RANK */
    int64_t shape[TL_MAX_RANK]; /* row-major, in elements of `dtype` */
    size_t offset, bytes;       /* from the start of the data; an unknown type has no bytes */
} tl_gguf_tensor;

typedef struct tl_gguf_header {
    size_t bytes;
    tl_string_map metadata; /* each value is a tl_encoded_metadata in `values` */
    tl_encoded_metadata *values;
    tl_gguf_tensor *tensors;
    size_t tensor_count;
    char *buffer; /* the start of the file, which names and values point into */
} tl_gguf_header;

/* Fills in a zeroed header, which is to be freed after a failure too. */
tl_status tl_gguf_read_header(tl_context *ctx, const tl_source *source, tl_gguf_header *header);
void tl_gguf_free_header(tl_gguf_header *header);

/* Sets `*number` to the non-negative integer under `key`, or to -1 if there is no such key. */
tl_status tl_gguf_number(tl_context *ctx, const tl_source *source, const tl_gguf_header *header,
                         const char *key, int64_t *number);

#endif
