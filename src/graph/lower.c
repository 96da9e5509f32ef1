/* Encoding a module as a program and a list of constants. */
#include "graph/lower.h"

#include "graph/edit.h"
#include "graph/node.h"
#include "runner/program/decode.h"
#include "tensor/packed.h"

static tl_status count_operator(tl_context *ctx, tl_graph_node *node, void *is_optimized) {
    tl_module *module = node->graph->module;
    const tl_text title = tl_operator_title(node->domain, node->type);
    const tl_string_map_entry *entry = tl_string_map_find(&module->usage, title.text);
    tl_model_operator *usage = entry != NULL ? entry->value : NULL;
    if (usage == NULL) {
        usage = tl_arena_allocate(ctx, &module->arena, 1, sizeof *usage);
        TL_TRY(tl_allocated(usage));
        TL_TRY(tl_string_map_add(ctx, &module->usage, title.text, usage));
    }
    (*(*(const bool *)is_optimized ? &usage->optimized : &usage->loaded))++;
    return TL_OK;
}

tl_status tl_count_operators(tl_context *ctx, tl_module *module, bool is_optimized) {
    return tl_graph_visit(ctx, module->main, count_operator, &is_optimized);
}

/* The module is encoded twice: with no `data`, to measure it, and then into the program. */
typedef struct encoder {
    char *data;
    size_t bytes;
    const tl_tensor **tensors; /* the program, the constants, and then tensors of attributes */
    uint32_t next_attribute, next_value, node_count;
} encoder;

static void put_bytes(encoder *e, const void *bytes, size_t count) {
    if (e->data != NULL && count != 0) {
        memcpy(e->data + e->bytes, bytes, count);
    }
    e->bytes += count;
}

static void put_number(encoder *e, size_t number) {
    put_bytes(e, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static void put_items(encoder *e, const void *items, size_t count, size_t size) {
    put_number(e, count);
    put_bytes(e, items, count * size);
}

static void put_text(encoder *e, const char *text) {
    put_items(e, text, strlen(text), 1);
}

/* A name that is only for messages, where it must be short and printable. */
__attribute__((noinline)) static void put_label(encoder *e, const char *name) {
    tl_text label;
    tl_escape(name, label.text, sizeof label.text);
    put_text(e, label.text);
}

static void put_port(encoder *e, const tl_model_port *port, bool has_names) {
    put_text(e, has_names ? port->name : "");
    put_number(e, port->dtype);
    put_number(e, port->flags);
    put_number(e, port->rank);
    for (size_t axis = 0; axis < port->rank; axis++) {
        put_bytes(e, &port->shape[axis], sizeof(int64_t));
        put_text(e, has_names && port->dimensions[axis] != NULL ? port->dimensions[axis] : "");
    }
}

static void put_value(encoder *e, const tl_graph_value *value) {
    put_number(e, value != NULL ? value->slot : 0);
}

static void put_body(encoder *e, const tl_graph *graph);

static void put_attribute(encoder *e, const tl_attribute *attribute) {
    const tl_attribute_type type = attribute->type;
    put_text(e, attribute->name);
    put_number(e,
               type == TL_ATTR_UNSUPPORTED || type == TL_ATTR_REFERENCE ? TL_ATTR_IGNORED : type);
    switch (type) {
    case TL_ATTR_INT:
        put_bytes(e, &attribute->integer, sizeof(int64_t));
        break;
    case TL_ATTR_FLOAT:
        put_bytes(e, &attribute->real, sizeof(float));
        break;
    case TL_ATTR_TEXT:
        put_text(e, attribute->text);
        break;
    case TL_ATTR_INTS:
        put_items(e, attribute->ints, attribute->count, sizeof(int64_t));
        break;
    case TL_ATTR_FLOATS:
        put_items(e, attribute->floats, attribute->count, sizeof(float));
        break;
    case TL_ATTR_TEXTS:
        put_number(e, attribute->count);
        for (size_t i = 0; i < attribute->count; i++) {
            put_text(e, attribute->texts[i]);
        }
        break;
    case TL_ATTR_TENSOR:
        if (e->data != NULL) {
            e->tensors[e->next_attribute] = attribute->tensor;
        }
        put_number(e, e->next_attribute++);
        break;
    case TL_ATTR_GRAPH:
        put_body(e, attribute->graph);
        break;
    default:
        break;
    }
}

static void put_node(encoder *e, const tl_graph_node *node) {
    e->node_count++;
    put_label(e, tl_node_label(node));
    put_text(e, node->domain);
    put_text(e, node->type);
    put_number(e, (size_t)node->opset);
    put_number(e, node->input_count);
    for (size_t i = 0; i < node->input_count; i++) {
        put_value(e, node->inputs[i].value);
    }
    put_number(e, node->output_count);
    put_number(e, node->attribute_count);
    for (size_t i = 0; i < node->attribute_count; i++) {
        put_attribute(e, &node->attributes[i]);
    }
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->slot = e->next_value++;
        put_bytes(e, "", 1);
    }
}

static void put_body(encoder *e, const tl_graph *graph) {
    const bool is_main = graph == graph->module->main;
    put_number(e, graph->input_count);
    for (size_t i = 0; i < graph->input_count; i++) {
        put_port(e, &graph->input_ports[i], is_main);
        graph->inputs[i]->slot = e->next_value++;
    }
    size_t count = 0;
    for (const tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        count++;
    }
    put_number(e, count);
    for (const tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        put_node(e, node);
    }
    put_number(e, graph->sink.input_count);
    for (size_t i = 0; i < graph->sink.input_count; i++) {
        put_port(e, &graph->output_ports[i], is_main);
        put_value(e, graph->sink.inputs[i].value);
    }
}

static void put_program(encoder *e, const tl_module *module, tl_isa isa, size_t values,
                        size_t nodes) {
    put_bytes(e, TL_LAYER_MAGIC, sizeof TL_LAYER_MAGIC);
    put_bytes(e, TL_PROGRAM_KIND, sizeof TL_PROGRAM_KIND);
    put_text(e, tl_version());
    put_number(e, isa);
    put_number(e, values);
    put_number(e, nodes);
    put_number(e, module->metadata.count);
    for (size_t i = 0; i < module->metadata.count; i++) {
        put_text(e, module->metadata.entries[i].name);
        put_text(e, module->metadata.entries[i].value);
    }
    put_number(e, module->usage.count);
    for (size_t i = 0; i < module->usage.count; i++) {
        const tl_model_operator *usage = module->usage.entries[i].value;
        put_text(e, module->usage.entries[i].name);
        put_number(e, usage->loaded);
        put_number(e, usage->optimized);
    }
    put_body(e, module->main);
    put_number(e, module->froze_weights);
    for (size_t i = 0; i < module->main->input_count; i++) {
        put_value(e, module->main->inputs[i]->fallback);
    }
}

/* Reads a constant, and copies it if it is a part of a larger one, which can then be freed. */
static tl_status settle_constant(tl_context *ctx, tl_graph_value *value) {
    const tl_tensor *x = NULL;
    TL_TRY(tl_graph_read(ctx, value, &x));
    if (!x->storage->is_foreign && !tl_fills_storage(x)) {
        tl_tensor *copy = NULL;
        TL_TRY(tl_duplicate(ctx, x, x->dtype, TL_LAYOUT_ROW_MAJOR, &copy));
        tl_freeze(copy);
        tl_tensor_destroy(value->constant);
        value->constant = copy;
    }
    return TL_OK;
}

tl_status tl_lower_module(tl_context *ctx, tl_module *module, tl_model **out) {
    uint32_t first_attribute = 1;
    for (tl_graph_value *value = module->values; value != NULL; value = value->next_in_module) {
        if (value->constant != NULL) {
            TL_TRY(settle_constant(ctx, value));
            value->slot = first_attribute++;
        }
    }
    encoder size = {.next_attribute = first_attribute};
    put_program(&size, module, ctx->isa, 0, 0);
    TL_REQUIRE(ctx, size.bytes <= INT32_MAX, TL_ERR_LIMIT,
               "the model's nodes and names are past the limit of 2 GiB");

    const uint32_t count = size.next_attribute;
    const tl_tensor **tensors = tl_arena_allocate(ctx, &module->arena, count, sizeof(void *));
    TL_TRY(tl_allocated(tensors));
    for (tl_graph_value *value = module->values; value != NULL; value = value->next_in_module) {
        if (value->constant != NULL) {
            tensors[value->slot] = value->constant;
        } else {
            value->slot = UINT32_MAX; /* so the decoder refuses a read before its definition */
        }
    }
    tl_tensor *program = NULL;
    TL_TRY(tl_tensor_new(ctx, TL_U8, &(int64_t){(int64_t)size.bytes}, 1, &program));
    tensors[0] = program;
    encoder e = {.data = program->data,
                 .tensors = tensors,
                 .next_attribute = first_attribute,
                 .next_value = count};
    put_program(&e, module, ctx->isa, (size_t)count + size.next_value, size.node_count);
    tl_freeze(program);
    const tl_status status = tl_decode_model(ctx, tensors, count, out);
    tl_tensor_destroy(program);
    return status;
}
