/* Reading an AttributeProto. */
#include "onnx/attribute.h"

#include "graph/build.h"

enum { NAME = 1, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TENSORS, GRAPHS };
enum { TYPE_PROTO = 14, TYPE_PROTOS, TYPE = 20, REFERENCE, SPARSE_TENSOR, SPARSE_TENSORS };

/* The field that holds the value, for each AttributeType. */
static const uint8_t field_of_type[] = {
    0,       FLOAT,   INT,    STRING,        TENSOR,         GRAPH,      FLOATS,     INTS,
    STRINGS, TENSORS, GRAPHS, SPARSE_TENSOR, SPARSE_TENSORS, TYPE_PROTO, TYPE_PROTOS};

tl_status tl_onnx_list(tl_onnx_reader *reader, const tl_proto_field *field, size_t size,
                       void *items) {
    tl_context *ctx = reader->in.ctx;
    TL_REQUIRE(ctx, field->count <= TL_MAX_MODEL_NODES, TL_ERR_LIMIT,
               "%s has a list of %" PRIu32 " items, and TL_MAX_MODEL_NODES is %d",
               tl_quote(reader->in.source->path).text, field->count, TL_MAX_MODEL_NODES);
    void *memory = tl_arena_allocate(ctx, &reader->scratch, field->count + 1, size);
    memcpy(items, &memory, sizeof memory);
    return tl_allocated(memory);
}

static void set_unsupported(tl_attribute *attribute, const char *what) {
    *attribute = (tl_attribute){attribute->name, TL_ATTR_UNSUPPORTED, .text = what};
}

/* Operators of other domains keep binary data in strings. */
static tl_status read_text(tl_onnx_reader *reader, const tl_proto_field *field,
                           tl_attribute *attribute, const char **out) {
    char *text;
    TL_TRY(tl_proto_text(&reader->in, field, &reader->scratch, &text));
    *out = text;
    if (strlen(text) != tl_span_bytes(field->span)) {
        set_unsupported(attribute, "binary attributes");
    }
    return TL_OK;
}

static tl_status read_texts(tl_onnx_reader *reader, const tl_proto_message *message,
                            tl_attribute *attribute) {
    const char **texts;
    TL_TRY(tl_onnx_list(reader, &message->fields[STRINGS], sizeof *texts, (void *)&texts));
    attribute->type = TL_ATTR_TEXTS;
    attribute->texts = texts;
    attribute->count = message->fields[STRINGS].count;
    tl_proto_span rest = message->span;
    for (size_t i = 0; i < attribute->count; i++) {
        tl_proto_field field;
        TL_TRY(tl_proto_take(&reader->in, &rest, STRINGS, &field));
        TL_TRY(read_text(reader, &field, attribute, &texts[i]));
    }
    return TL_OK;
}

static tl_status read_numbers(tl_onnx_reader *reader, const tl_proto_message *message,
                              uint32_t number, tl_attribute *attribute) {
    tl_protobuf *in = &reader->in;
    tl_wire_type type = number == INTS ? TL_WIRE_VARINT : TL_WIRE_FIXED32;
    size_t size = number == INTS ? sizeof(int64_t) : sizeof(float), count;
    TL_TRY(tl_proto_numbers(in, message, number, type, size, NULL, 0, &count));
    void *items = tl_arena_allocate(in->ctx, &reader->scratch, count + 1, size);
    TL_TRY(tl_allocated(items));
    attribute->count = count;
    if (number == INTS) {
        attribute->type = TL_ATTR_INTS;
        attribute->ints = items;
    } else {
        attribute->type = TL_ATTR_FLOATS;
        attribute->floats = items;
    }
    return tl_proto_numbers(in, message, number, type, size, items, count, &count);
}

static tl_status read_tensor(tl_onnx_reader *reader, const tl_proto_field *field, bool is_sparse,
                             tl_lazy_tensor *lazy, tl_attribute *attribute) {
    tl_onnx_tensor x;
    TL_TRY(tl_read_onnx_tensor(&reader->tensors, field, is_sparse, &reader->scratch, &x));
    if (x.unsupported != NULL) {
        set_unsupported(attribute, x.unsupported);
        return TL_OK;
    }
    if (lazy != NULL && strcmp(attribute->name, "value") == 0) {
        *lazy = x.lazy;
    } else {
        TL_TRY(tl_fetch_onnx_tensor(reader->in.ctx, &reader->scratch, &x));
    }
    attribute->type = TL_ATTR_TENSOR;
    attribute->tensor = x.tensor;
    return TL_OK;
}

static tl_status defer_graph(tl_onnx_reader *reader, const tl_proto_field *field,
                             tl_attribute *attribute) {
    tl_context *ctx = reader->in.ctx;
    TL_REQUIRE(ctx, reader->depth < TL_MAX_MODEL_DEPTH, TL_ERR_LIMIT,
               "the subgraphs of %s nest past the limit of %d (TL_MAX_MODEL_DEPTH)",
               tl_quote(reader->in.source->path).text, TL_MAX_MODEL_DEPTH);
    tl_unread_graph *unread = tl_arena_allocate(ctx, &reader->module->arena, 1, sizeof *unread);
    TL_TRY(tl_allocated(unread));
    attribute->type = TL_ATTR_GRAPH;
    TL_TRY(tl_graph_new(ctx, reader->module, &attribute->graph));
    *unread = (tl_unread_graph){reader->unread, attribute->graph, *field, reader->depth + 1};
    reader->unread = unread;
    return TL_OK;
}

/* Early files have no type, which then follows from the field that is there. */
static uint32_t value_field(const tl_proto_message *message) {
    uint64_t type = message->fields[TYPE].value;
    for (size_t guess = 1; type == 0 && guess < sizeof field_of_type; guess++) {
        type = message->fields[field_of_type[guess]].count != 0 ? guess : 0;
    }
    return type < sizeof field_of_type ? field_of_type[type] : 0;
}

static tl_status read_attribute(tl_onnx_reader *reader, const tl_proto_message *message,
                                tl_lazy_tensor *lazy, tl_attribute *attribute) {
    tl_protobuf *in = &reader->in;
    TL_TRY(tl_proto_name(in, &message->fields[NAME], &reader->scratch, &attribute->name));
    if (tl_span_bytes(message->fields[REFERENCE].span) != 0) {
        attribute->type = TL_ATTR_REFERENCE;
        return tl_proto_name(in, &message->fields[REFERENCE], &reader->scratch, &attribute->text);
    }
    uint32_t number = value_field(message);
    const tl_proto_field *field = &message->fields[number];
    switch (number) {
    case FLOAT:
        attribute->type = TL_ATTR_FLOAT;
        memcpy(&attribute->real, &field->value, sizeof attribute->real);
        return TL_OK;
    case INT:
        attribute->type = TL_ATTR_INT;
        attribute->integer = (int64_t)field->value;
        return TL_OK;
    case STRING:
        attribute->type = TL_ATTR_TEXT;
        return read_text(reader, field, attribute, &attribute->text);
    case TENSOR:
    case SPARSE_TENSOR:
        return read_tensor(reader, field, number == SPARSE_TENSOR, lazy, attribute);
    case GRAPH:
        return defer_graph(reader, field, attribute);
    case FLOATS:
    case INTS:
        return read_numbers(reader, message, number, attribute);
    case STRINGS:
        return read_texts(reader, message, attribute);
    case TYPE_PROTO:
    case TYPE_PROTOS:
        attribute->type = TL_ATTR_IGNORED;
        return TL_OK;
    case 0:
        return tl_fail_damaged(in, "the attribute %s has no known type",
                               tl_quote(attribute->name).text);
    default:
        set_unsupported(attribute, "lists of tensors or graphs as attributes");
        return TL_OK;
    }
}

tl_status tl_read_onnx_attributes(tl_onnx_reader *reader, const tl_proto_message *owner,
                                  uint32_t number, tl_lazy_tensor *lazy, tl_node_spec *spec) {
    tl_attribute *attributes;
    TL_TRY(tl_onnx_list(reader, &owner->fields[number], sizeof *attributes, (void *)&attributes));
    spec->attributes = attributes;
    spec->attribute_count = owner->fields[number].count;
    tl_proto_span rest = owner->span;
    for (size_t i = 0; i < spec->attribute_count; i++) {
        tl_proto_message message;
        TL_TRY(tl_proto_open_next(&reader->in, &rest, number, &message));
        TL_TRY(read_attribute(reader, &message, lazy, &attributes[i]));
    }
    return TL_OK;
}
