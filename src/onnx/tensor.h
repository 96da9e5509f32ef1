/* Reading a TensorProto or a SparseTensorProto. */
#ifndef TL_ONNX_TENSOR_H
#define TL_ONNX_TENSOR_H

#include "onnx/external.h"

/* The most that protobuf allows in one message. It also bounds the dense size of sparse tensors. */
#define TL_ONNX_MAX_BYTES INT32_MAX

typedef struct tl_tensor_reader {
    tl_protobuf *in;
    tl_external_data external;
    uint64_t sparse_bytes; /* of the sparse tensors so far, once dense */
} tl_tensor_reader;

/* Its name, handle and reason belong to the arena that it was read with. */
typedef struct tl_onnx_tensor {
    const char *name;
    const char *unsupported; /* why there is no tensor, as in "dtype uint16", or NULL */
    const tl_tensor *tensor; /* only a description if `lazy` has a `read` */
    tl_lazy_tensor lazy;
} tl_onnx_tensor;

/* A large tensor that is stored as its bytes is left lazy. A sparse one is made dense. */
tl_status tl_read_onnx_tensor(tl_tensor_reader *reader, const tl_proto_field *field, bool is_sparse,
                              tl_arena *arena, tl_onnx_tensor *out);

/* Reads the elements of a lazy tensor, and does nothing to another. */
tl_status tl_fetch_onnx_tensor(tl_context *ctx, tl_arena *arena, tl_onnx_tensor *x);

/* What a refusal says of a tensor of this data type and rank. It is empty if we can hold one. */
tl_text tl_onnx_lack(int64_t data_type, size_t rank);

#endif
