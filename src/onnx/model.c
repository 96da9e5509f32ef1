/* Reading a model's graphs, functions, opsets and metadata. */
#include "onnx/model.h"

#include "graph/build.h"
#include "io/identify.h"
#include "onnx/attribute.h"
#include "onnx/port.h"

/* The field numbers of ModelProto, GraphProto, NodeProto, FunctionProto and two kinds of pair. */
enum { IR_VERSION = 1, GRAPH = 7, OPSET_IMPORT, METADATA_PROPS = 14, FUNCTIONS = 25 };
enum { NODE = 1, INITIALIZER = 5, INPUT = 11, OUTPUT, SPARSE_INITIALIZER = 15 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, OP_TYPE, ATTRIBUTE, NODE_DOMAIN = 7, NODE_OVERLOAD };
enum { FUNCTION_NAME = 1, FUNCTION_INPUT = 4, FUNCTION_OUTPUT, FUNCTION_NODE = 7 };
enum { FUNCTION_OPSET = 9, FUNCTION_DOMAIN, FUNCTION_DEFAULT, FUNCTION_OVERLOAD = 13 };
enum { KEY = 1, VALUE };

/* Reads one occurrence of a field. */
typedef tl_status part_fn(tl_onnx_reader *reader, const tl_proto_field *field, void *user);

static tl_status for_each(tl_onnx_reader *reader, const tl_proto_message *message, uint32_t number,
                          part_fn *read, void *user) {
    tl_proto_span rest = message->span;
    for (uint32_t left = message->fields[number].count; left > 0; left--) {
        tl_proto_field field;
        TL_TRY(tl_proto_take(&reader->in, &rest, number, &field));
        TL_TRY(read(reader, &field, user));
        tl_arena_free(&reader->scratch);
        reader->scratch = (tl_arena){0};
    }
    return TL_OK;
}

static tl_status read_name(tl_onnx_reader *reader, const tl_proto_field *field, const char **name) {
    return tl_proto_name(&reader->in, field, &reader->scratch, name);
}

static tl_status read_domain(tl_onnx_reader *reader, const tl_proto_field *field,
                             const char **domain) {
    TL_TRY(read_name(reader, field, domain));
    *domain = strcmp(*domain, "ai.onnx") == 0 ? "" : *domain;
    return TL_OK;
}

static tl_status read_opset(tl_onnx_reader *reader, const tl_proto_field *field, void *opsets) {
    tl_context *ctx = reader->in.ctx;
    tl_proto_message import;
    const char *domain;
    TL_TRY(tl_proto_open(&reader->in, field, &import));
    TL_TRY(read_domain(reader, &import.fields[KEY], &domain));
    uint64_t given = import.fields[VALUE].value;
    if (given == 0 || given > INT32_MAX) {
        return tl_fail_damaged(&reader->in, "it imports version %" PRId64 " of the domain %s",
                               (int64_t)given, tl_quote(domain).text);
    }
    int32_t *version = tl_arena_allocate(ctx, &reader->module->arena, 1, sizeof *version);
    TL_TRY(tl_allocated(version));
    *version = (int32_t)given;
    tl_string_map_entry *earlier = tl_string_map_find(opsets, domain);
    if (earlier == NULL) {
        return tl_string_map_add(ctx, opsets, domain, version);
    }
    /* Of several versions, ONNX binds a node to the highest. */
    earlier->value = *version > *(int32_t *)earlier->value ? version : earlier->value;
    return TL_OK;
}

/* Optimisers add nodes of their own domain without importing it, and those have one version. */
static tl_status find_opset(tl_onnx_reader *reader, tl_node_spec *spec) {
    const tl_string_map_entry *found = tl_string_map_find(&reader->function_opsets, spec->domain);
    found = found != NULL ? found : tl_string_map_find(&reader->opsets, spec->domain);
    if (found == NULL && spec->domain[0] == '\0') {
        return tl_fail_damaged(&reader->in, "it uses %s, but imports no standard opset",
                               tl_quote(spec->type).text);
    }
    spec->opset = found != NULL ? *(const int32_t *)found->value : 1;
    return TL_OK;
}

static tl_status read_names(tl_onnx_reader *reader, const tl_proto_message *message,
                            uint32_t number, const char ***names) {
    TL_TRY(tl_onnx_list(reader, &message->fields[number], sizeof **names, (void *)names));
    tl_proto_span rest = message->span;
    for (size_t i = 0; i < message->fields[number].count; i++) {
        tl_proto_field field;
        TL_TRY(tl_proto_take(&reader->in, &rest, number, &field));
        TL_TRY(read_name(reader, &field, &(*names)[i]));
    }
    return TL_OK;
}

static tl_status read_inputs(tl_onnx_reader *reader, const tl_proto_message *node, tl_graph *graph,
                             tl_node_spec *spec) {
    const char **names;
    tl_graph_value **values;
    TL_TRY(read_names(reader, node, NODE_INPUT, &names));
    TL_TRY(tl_onnx_list(reader, &node->fields[NODE_INPUT], sizeof(void *), (void *)&values));
    spec->inputs = values;
    for (size_t i = 0; i < spec->input_count; i++) {
        TL_TRY(tl_graph_named(reader->in.ctx, graph, names[i], &values[i]));
    }
    return TL_OK;
}

static tl_status read_node(tl_onnx_reader *reader, const tl_proto_field *field, void *graph) {
    tl_protobuf *in = &reader->in;
    tl_proto_message node;
    const char **outputs;
    TL_TRY(tl_proto_open(in, field, &node));
    tl_node_spec spec = {.input_count = node.fields[NODE_INPUT].count,
                         .output_count = node.fields[NODE_OUTPUT].count};
    TL_TRY(tl_proto_label(in, &node.fields[NODE_NAME], &reader->scratch, &spec.name));
    TL_TRY(read_name(reader, &node.fields[OP_TYPE], &spec.type));
    TL_TRY(read_domain(reader, &node.fields[NODE_DOMAIN], &spec.domain));
    TL_TRY(read_name(reader, &node.fields[NODE_OVERLOAD], &spec.overload));
    TL_TRY(find_opset(reader, &spec));
    TL_TRY(read_inputs(reader, &node, graph, &spec));
    TL_TRY(read_names(reader, &node, NODE_OUTPUT, &outputs));

    /* Some exporters put the weights in Constant nodes. As initializers they can stay lazy. */
    bool is_constant = strcmp(spec.type, "Constant") == 0 && spec.domain[0] == '\0' &&
                       spec.input_count == 0 && spec.output_count == 1 && outputs[0][0] != '\0' &&
                       node.fields[ATTRIBUTE].count == 1 && !reader->in_function;
    tl_lazy_tensor lazy = {0};
    TL_TRY(tl_read_onnx_attributes(reader, &node, ATTRIBUTE, is_constant ? &lazy : NULL, &spec));
    return lazy.read != NULL ? tl_graph_add_initializer(in->ctx, graph, outputs[0],
                                                        spec.attributes[0].tensor, &lazy)
                             : tl_graph_add_node(in->ctx, graph, &spec, outputs);
}

static tl_status read_nodes(tl_onnx_reader *reader, const tl_proto_message *message,
                            uint32_t number, tl_graph *graph) {
    uint32_t count = message->fields[number].count;
    TL_REQUIRE(reader->in.ctx, count <= TL_MAX_MODEL_NODES, TL_ERR_LIMIT,
               "%s has a graph of %" PRIu32 " nodes, and TL_MAX_MODEL_NODES is %d",
               tl_quote(reader->in.source->path).text, count, TL_MAX_MODEL_NODES);
    return for_each(reader, message, number, read_node, graph);
}

static tl_status add_initializer(tl_onnx_reader *reader, const tl_proto_field *field,
                                 bool is_sparse, tl_graph *graph) {
    tl_onnx_tensor x;
    TL_TRY(tl_read_onnx_tensor(&reader->tensors, field, is_sparse, &reader->scratch, &x));
    if (x.name[0] == '\0') {
        return tl_fail_damaged(&reader->in, "%s", "an initializer has no name");
    }
    return x.unsupported != NULL
               ? tl_graph_add_unsupported(reader->in.ctx, graph, x.name, x.unsupported)
               : tl_graph_add_initializer(reader->in.ctx, graph, x.name, x.tensor,
                                          x.lazy.read != NULL ? &x.lazy : NULL);
}

static tl_status read_dense(tl_onnx_reader *reader, const tl_proto_field *field, void *graph) {
    return add_initializer(reader, field, false, graph);
}

static tl_status read_sparse(tl_onnx_reader *reader, const tl_proto_field *field, void *graph) {
    return add_initializer(reader, field, true, graph);
}

/* A function's inputs and outputs are bare names. */
static tl_status read_ports(tl_onnx_reader *reader, const tl_proto_message *message,
                            uint32_t number, tl_graph *graph) {
    tl_context *ctx = reader->in.ctx;
    tl_model_port *ports;
    size_t count = message->fields[number].count;
    TL_TRY(tl_onnx_list(reader, &message->fields[number], sizeof *ports, (void *)&ports));
    tl_proto_span rest = message->span;
    for (size_t i = 0; i < count; i++) {
        tl_proto_field field;
        tl_text lack = {{0}};
        ports[i].flags = TL_PORT_ANY_RANK;
        TL_TRY(tl_proto_take(&reader->in, &rest, number, &field));
        TL_TRY(number == INPUT || number == OUTPUT
                   ? tl_read_onnx_port(&reader->in, &field, &reader->scratch, &ports[i], &lack)
                   : read_name(reader, &field, &ports[i].name));
        if (lack.text[0] != '\0' && graph == reader->module->main) {
            TL_TRY(tl_module_refuse(ctx, reader->module, lack.text));
        }
    }
    return number == INPUT || number == FUNCTION_INPUT
               ? tl_graph_set_inputs(ctx, graph, ports, count)
               : tl_graph_set_outputs(ctx, graph, ports, count);
}

static tl_status read_unread_graphs(tl_onnx_reader *reader) {
    while (reader->unread != NULL) {
        tl_unread_graph next = *reader->unread;
        reader->unread = next.next;
        reader->depth = next.depth;
        tl_proto_message graph;
        TL_TRY(tl_proto_open(&reader->in, &next.field, &graph));
        TL_TRY(read_nodes(reader, &graph, NODE, next.graph));
        TL_TRY(read_ports(reader, &graph, INPUT, next.graph));
        TL_TRY(read_ports(reader, &graph, OUTPUT, next.graph));
        TL_TRY(for_each(reader, &graph, INITIALIZER, read_dense, next.graph));
        TL_TRY(for_each(reader, &graph, SPARSE_INITIALIZER, read_sparse, next.graph));
    }
    return TL_OK;
}

static tl_status read_function(tl_onnx_reader *reader, const tl_proto_field *field, void *unused) {
    (void)unused;
    tl_proto_message function;
    tl_node_spec spec = {0};
    tl_graph *body;
    reader->in_function = true;
    reader->depth = 0;
    tl_string_map_free(&reader->function_opsets, NULL);
    reader->function_opsets = (tl_string_map){0};
    TL_TRY(tl_proto_open(&reader->in, field, &function));
    TL_TRY(for_each(reader, &function, FUNCTION_OPSET, read_opset, &reader->function_opsets));
    TL_TRY(read_name(reader, &function.fields[FUNCTION_NAME], &spec.type));
    TL_TRY(read_domain(reader, &function.fields[FUNCTION_DOMAIN], &spec.domain));
    TL_TRY(read_name(reader, &function.fields[FUNCTION_OVERLOAD], &spec.overload));
    TL_TRY(tl_read_onnx_attributes(reader, &function, FUNCTION_DEFAULT, NULL, &spec));
    TL_TRY(tl_module_add_function(reader->in.ctx, reader->module, &spec, &body));
    TL_TRY(read_ports(reader, &function, FUNCTION_INPUT, body));
    TL_TRY(read_ports(reader, &function, FUNCTION_OUTPUT, body));
    TL_TRY(read_nodes(reader, &function, FUNCTION_NODE, body));
    return read_unread_graphs(reader);
}

static tl_status read_metadata(tl_onnx_reader *reader, const tl_proto_field *field, void *unused) {
    (void)unused;
    tl_proto_message entry;
    const char *key, *value;
    TL_TRY(tl_proto_open(&reader->in, field, &entry));
    TL_TRY(tl_proto_label(&reader->in, &entry.fields[KEY], &reader->scratch, &key));
    TL_TRY(tl_proto_label(&reader->in, &entry.fields[VALUE], &reader->scratch, &value));
    return tl_module_set_metadata(reader->in.ctx, reader->module, key, value);
}

static tl_status open_model(tl_protobuf *in, tl_proto_message *model) {
    uint64_t size = in->source->file.size;
    TL_REQUIRE(in->ctx, size <= TL_ONNX_MAX_BYTES, TL_ERR_LIMIT,
               "%s has %" PRIu64 " bytes, past protobuf's limit of %d; a larger model needs "
               "external data",
               tl_quote(in->source->path).text, size, TL_ONNX_MAX_BYTES);
    TL_TRY(tl_proto_open_input(in, model));
    bool has_graph = model->fields[GRAPH].type == TL_WIRE_BYTES;
    if (!has_graph || model->fields[OPSET_IMPORT].count == 0) {
        return tl_fail_source(in->ctx, in->source, "has no %s: it is cut off, or is not a model",
                              has_graph ? "opset" : "graph");
    }
    return TL_OK;
}

/* The format has no magic number, but writers start with field 1, a varint. */
static bool starts_as_onnx(const tl_source *source) {
    return source->head[0] == IR_VERSION << 3 && !tl_is_safetensors(source);
}

static tl_status read_model(tl_onnx_reader *reader) {
    tl_protobuf *in = &reader->in;
    tl_proto_message model;
    tl_status status = open_model(in, &model);
    if ((status == TL_ERR_FORMAT || status == TL_ERR_LIMIT) && !starts_as_onnx(in->source)) {
        return tl_refuse_model(in->ctx, in->source);
    }
    TL_TRY(status);
    reader->module->ir_version = (int64_t)model.fields[IR_VERSION].value;
    TL_TRY(for_each(reader, &model, OPSET_IMPORT, read_opset, &reader->opsets));
    TL_TRY(for_each(reader, &model, METADATA_PROPS, read_metadata, NULL));
    tl_unread_graph top = {.graph = reader->module->main, .field = model.fields[GRAPH]};
    reader->unread = &top;
    status = read_unread_graphs(reader);
    reader->unread = NULL;
    return status != TL_OK ? status : for_each(reader, &model, FUNCTIONS, read_function, NULL);
}

tl_status tl_read_onnx(tl_context *ctx, tl_source *source, const void *data, tl_module *module) {
    tl_onnx_reader reader = {.module = module};
    reader.tensors.in = &reader.in;
    reader.tensors.external = (tl_external_data){.model_path = data == NULL ? source->path : NULL,
                                                 .folder = module->options.data_folder,
                                                 .arena = &module->arena};
    TL_TRY(tl_protobuf_open(ctx, source, data, &reader.in));
    tl_status status = read_model(&reader);
    tl_string_map_free(&reader.opsets, NULL);
    tl_string_map_free(&reader.function_opsets, NULL);
    tl_arena_free(&reader.scratch);
    return status;
}
