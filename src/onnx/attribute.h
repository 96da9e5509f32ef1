/* The state of reading a model, and reading the attributes of its nodes. */
#ifndef TL_ONNX_ATTRIBUTE_H
#define TL_ONNX_ATTRIBUTE_H

#include "graph/graph.h"
#include "onnx/tensor.h"

/* A graph that is still to be read. A list of them takes the place of recursion. */
typedef struct tl_unread_graph {
    struct tl_unread_graph *next;
    tl_graph *graph;
    tl_proto_field field;
    size_t depth;
} tl_unread_graph;

typedef struct tl_onnx_reader {
    tl_protobuf in;
    tl_tensor_reader tensors;
    tl_module *module;
    /* The version of each domain that the model imports, and the function that is being read. */
    tl_string_map opsets, function_opsets;
    bool in_function;
    size_t depth; /* of the graph that is being read; the main one has 0 */
    tl_unread_graph *unread;
    tl_arena scratch; /* freed after each node, initializer or other part */
} tl_onnx_reader;

/* Zeroed scratch memory for an item for each occurrence of a field. A list may be as long as
 * TL_MAX_MODEL_NODES. */
tl_status tl_onnx_list(tl_onnx_reader *reader, const tl_proto_field *field, size_t size,
                       void *items);

/* Reads the AttributeProtos of field `number` into scratch memory, and adds their subgraphs to the
 * unread ones. If `lazy` is not NULL, a lazy tensor stays so, and that says how to read it. */
tl_status tl_read_onnx_attributes(tl_onnx_reader *reader, const tl_proto_message *owner,
                                  uint32_t number, tl_lazy_tensor *lazy, tl_node_spec *spec);

#endif
