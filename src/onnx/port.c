/* The types that a graph declares. */
#include "onnx/port.h"

#include "onnx/tensor.h"
#include "runner/attribute.h"

/* The field numbers of ValueInfoProto, TypeProto, its parts, and TensorShapeProto. */
enum { INFO_NAME = 1, INFO_TYPE };
enum { TENSOR = 1, SEQUENCE = 4, MAP, OPAQUE = 7, SPARSE_TENSOR, OPTIONAL };
enum { ELEM_TYPE = 1, SHAPE };
enum { DIM = 1, DIM_VALUE = 1, DIM_PARAM };

/* Some exporters write -1 or "?" for an axis of any size. */
static tl_status read_axis(tl_protobuf *in, tl_proto_span *rest, tl_arena *arena,
                           tl_model_port *port, size_t axis) {
    tl_proto_message dim;
    const char *name;
    TL_TRY(tl_proto_open_next(in, rest, DIM, &dim));
    TL_TRY(tl_proto_name(in, &dim.fields[DIM_PARAM], arena, &name));
    int64_t size = (int64_t)dim.fields[DIM_VALUE].value;
    port->shape[axis] = dim.fields[DIM_VALUE].count != 0 && size >= 0 ? size : -1;
    bool is_named = port->shape[axis] < 0 && name[0] != '\0' && strcmp(name, "?") != 0;
    port->dimensions[axis] = is_named ? name : NULL;
    return TL_OK;
}

/* Replaces `message` by the one in its field `number`. */
static tl_status descend(tl_protobuf *in, tl_proto_message *message, uint32_t number) {
    tl_proto_field field = message->fields[number];
    return tl_proto_open(in, &field, message);
}

static tl_status read_tensor_type(tl_protobuf *in, tl_proto_message *type, tl_arena *arena,
                                  tl_model_port *port, tl_text *lack) {
    int64_t data_type = (int64_t)type->fields[ELEM_TYPE].value;
    bool has_shape = type->fields[SHAPE].count != 0;
    TL_TRY(descend(in, type, SHAPE));
    size_t rank = type->fields[DIM].count;
    port->dtype = tl_dtype_of_onnx(data_type);
    if (data_type != 0) {
        *lack = tl_onnx_lack(data_type, rank);
    }
    if (!has_shape || rank > TL_MAX_RANK) {
        return TL_OK;
    }
    port->flags &= ~(uint32_t)TL_PORT_ANY_RANK;
    port->rank = rank;
    for (size_t axis = 0; axis < rank; axis++) {
        TL_TRY(read_axis(in, &type->span, arena, port, axis));
    }
    return TL_OK;
}

tl_status tl_read_onnx_port(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                            tl_model_port *port, tl_text *lack) {
    static const uint32_t wrappers[][2] = {{OPTIONAL, TL_PORT_OPTIONAL},
                                           {SEQUENCE, TL_PORT_SEQUENCE}};
    tl_proto_message type;
    *port = (tl_model_port){.flags = TL_PORT_ANY_RANK};
    lack->text[0] = '\0';
    TL_TRY(tl_proto_open(in, field, &type));
    TL_TRY(tl_proto_name(in, &type.fields[INFO_NAME], arena, &port->name));
    TL_TRY(descend(in, &type, INFO_TYPE));
    for (size_t i = 0; i < 2; i++) {
        if (type.fields[wrappers[i][0]].count != 0) {
            port->flags |= wrappers[i][1];
            TL_TRY(descend(in, &type, wrappers[i][0]));
            TL_TRY(descend(in, &type, ELEM_TYPE));
        }
    }
    if (type.fields[MAP].count != 0) {
        *lack = (tl_text){"maps"};
    } else if (type.fields[SPARSE_TENSOR].count + type.fields[OPAQUE].count != 0) {
        *lack = (tl_text){"sparse or opaque inputs and outputs"};
    } else if (type.fields[SEQUENCE].count + type.fields[OPTIONAL].count != 0) {
        *lack = (tl_text){"nested sequences and optionals"};
    }
    TL_TRY(descend(in, &type, TENSOR));
    return read_tensor_type(in, &type, arena, port, lack);
}
