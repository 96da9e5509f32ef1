/* Building a module by name. */
#include "graph/build.h"

#include "graph/node.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <stdio.h>

tl_status tl_graph_new(tl_context *ctx, tl_module *module, tl_graph **out) {
    tl_graph *graph = tl_arena_allocate(ctx, &module->arena, 1, sizeof *graph);
    TL_TRY(tl_allocated(graph));
    graph->module = module;
    graph->sink = (tl_graph_node){.graph = graph, .name = "", .type = "", .domain = ""};
    graph->next_in_module = module->graphs;
    module->graphs = graph;
    *out = graph;
    return TL_OK;
}

tl_status tl_graph_named(tl_context *ctx, tl_graph *graph, const char *name, tl_graph_value **out) {
    const tl_string_map_entry *entry = tl_string_map_find(&graph->names, name);
    *out = entry != NULL ? entry->value : NULL;
    if (entry != NULL || name[0] == '\0') {
        return TL_OK;
    }
    TL_TRY(tl_new_value(ctx, graph, "", out));
    TL_TRY(tl_string_map_add(ctx, &graph->names, name, *out));
    (*out)->name = graph->names.entries[graph->names.count - 1].name;
    return TL_OK;
}

/* How a name is defined. Only an input and an initializer may share one. */
typedef enum { AS_INPUT, AS_INITIALIZER, AS_OUTPUT } definition;

static tl_status define(tl_context *ctx, tl_graph *graph, const char *name, definition kind,
                        tl_graph_value **out) {
    TL_REQUIRE(ctx, name[0] != '\0' || kind != AS_INPUT, TL_ERR_FORMAT, "an input has no name");
    if (name[0] == '\0') {
        return tl_new_value(ctx, graph, "", out);
    }
    TL_TRY(tl_graph_named(ctx, graph, name, out));
    const tl_graph_value *value = *out;
    const bool is_constant = value->constant != NULL || value->unsupported != NULL;
    const bool may_share = kind == AS_INPUT         ? is_constant && !value->is_input
                           : kind == AS_INITIALIZER ? value->is_input && !is_constant
                                                    : false;
    TL_REQUIRE(ctx, !value->is_defined || may_share, TL_ERR_FORMAT, "%s is defined twice",
               tl_quote(name).text);
    return TL_OK;
}

static tl_status keep_ports(tl_context *ctx, tl_arena *arena, const tl_model_port *ports,
                            size_t count, tl_model_port **out) {
    tl_model_port *kept = tl_arena_allocate(ctx, arena, count, sizeof *kept);
    TL_TRY(tl_allocated(kept));
    for (size_t i = 0; i < count; i++) {
        kept[i] = ports[i];
        TL_TRY(tl_arena_keep_text(ctx, arena, &kept[i].name));
        for (size_t axis = 0; axis < kept[i].rank; axis++) {
            kept[i].shape[axis] = tl_max_int(kept[i].shape[axis], -1);
            TL_TRY(tl_arena_keep_text(ctx, arena, &kept[i].dimensions[axis]));
        }
    }
    *out = kept;
    return TL_OK;
}

tl_status tl_graph_set_inputs(tl_context *ctx, tl_graph *graph, const tl_model_port *ports,
                              size_t count) {
    tl_arena *arena = &graph->module->arena;
    TL_TRY(keep_ports(ctx, arena, ports, count, &graph->input_ports));
    graph->inputs = tl_arena_allocate(ctx, arena, count, sizeof(void *));
    TL_TRY(tl_allocated(graph->inputs));
    for (size_t i = 0; i < count; i++) {
        TL_TRY(define(ctx, graph, ports[i].name, AS_INPUT, &graph->inputs[i]));
        graph->inputs[i]->is_input = true;
        graph->inputs[i]->is_defined = true;
    }
    graph->input_count = count;
    return TL_OK;
}

tl_status tl_graph_set_outputs(tl_context *ctx, tl_graph *graph, const tl_model_port *ports,
                               size_t count) {
    TL_TRY(keep_ports(ctx, &graph->module->arena, ports, count, &graph->output_ports));
    TL_TRY(tl_new_inputs(ctx, &graph->sink, count));
    for (size_t i = 0; i < count; i++) {
        tl_graph_value *value = NULL;
        TL_TRY(tl_graph_named(ctx, graph, ports[i].name, &value));
        TL_REQUIRE(ctx, value != NULL, TL_ERR_FORMAT, "an output has no name");
        tl_set_use(&graph->sink.inputs[i], value);
    }
    return TL_OK;
}

tl_status tl_graph_add_initializer(tl_context *ctx, tl_graph *graph, const char *name,
                                   const tl_tensor *tensor, const tl_lazy_tensor *lazy) {
    tl_graph_value *value = NULL;
    TL_TRY(define(ctx, graph, name, AS_INITIALIZER, &value));
    return tl_set_constant(ctx, value, tensor, lazy);
}

static tl_status set_unsupported(tl_context *ctx, tl_graph_value *value, const char *what) {
    value->is_defined = true;
    value->unsupported = what;
    return tl_arena_keep_text(ctx, &value->graph->module->arena, &value->unsupported);
}

tl_status tl_graph_add_unsupported(tl_context *ctx, tl_graph *graph, const char *name,
                                   const char *what) {
    tl_graph_value *value = NULL;
    TL_TRY(define(ctx, graph, name, AS_INITIALIZER, &value));
    return set_unsupported(ctx, value, what);
}

bool tl_is_constant_spec(const tl_node_spec *spec) {
    const char *domain = spec->domain != NULL ? spec->domain : "";
    return strcmp(spec->type, "Constant") == 0 &&
           (domain[0] == '\0' || strcmp(domain, "ai.onnx") == 0) &&
           !(spec->attribute_count == 1 && spec->attributes[0].type == TL_ATTR_REFERENCE);
}

tl_status tl_define_constant(tl_context *ctx, const tl_node_spec *spec, tl_graph_value *value) {
    TL_REQUIRE(ctx, spec->attribute_count == 1, TL_ERR_FORMAT,
               "Constant %s has %zu attributes, expected one", tl_quote(value->name).text,
               spec->attribute_count);
    const tl_attribute *from = spec->attributes;
    const int64_t count = (int64_t)from->count;
    tl_tensor view;
    switch (from->type) {
    case TL_ATTR_TENSOR:
        return tl_set_constant(ctx, value, from->tensor, NULL);
    case TL_ATTR_INT:
        view = tl_over(&from->integer, TL_I64, NULL, 0);
        break;
    case TL_ATTR_FLOAT:
        view = tl_over(&from->real, TL_F32, NULL, 0);
        break;
    case TL_ATTR_INTS:
        view = tl_over(from->ints, TL_I64, &count, 1);
        break;
    case TL_ATTR_FLOATS:
        view = tl_over(from->floats, TL_F32, &count, 1);
        break;
    case TL_ATTR_UNSUPPORTED:
        return set_unsupported(ctx, value, from->text);
    case TL_ATTR_TEXT:
    case TL_ATTR_TEXTS:
        return set_unsupported(ctx, value, "dtype string");
    default:
        return tl_fail(ctx, TL_ERR_FORMAT, "Constant %s has no value", tl_quote(value->name).text);
    }
    tl_tensor *copy = NULL;
    TL_TRY(tl_duplicate(ctx, &view, view.dtype, TL_LAYOUT_ROW_MAJOR, &copy));
    const tl_status status = tl_set_constant(ctx, value, copy, NULL);
    tl_tensor_destroy(copy);
    return status;
}

tl_status tl_graph_add_node(tl_context *ctx, tl_graph *graph, const tl_node_spec *spec,
                            const char *const *outputs) {
    tl_graph_value *value = NULL;
    if (tl_is_constant_spec(spec)) {
        TL_REQUIRE(ctx, spec->output_count == 1 && spec->input_count == 0, TL_ERR_FORMAT,
                   "a Constant must have one output and no inputs");
        TL_TRY(define(ctx, graph, outputs[0], AS_OUTPUT, &value));
        return tl_define_constant(ctx, spec, value);
    }
    tl_graph_node *node = NULL;
    TL_TRY(tl_new_node(ctx, &graph->sink, spec, &node));
    for (size_t i = 0; i < spec->output_count; i++) {
        TL_TRY(define(ctx, graph, outputs[i], AS_OUTPUT, &value));
        tl_set_output(node, i, value);
    }
    return TL_OK;
}

enum { MAX_FUNCTION_NAME = 1000 };

typedef struct function_key {
    char text[MAX_FUNCTION_NAME + sizeof "1000,1000,"];
} function_key;

/* Whether the name is within the limit. The lengths keep the key unambiguous. */
static bool key_of(const tl_graph_node *node, function_key *key) {
    const size_t domain = strlen(node->domain), type = strlen(node->type);
    return domain + type + strlen(node->overload) <= MAX_FUNCTION_NAME &&
           snprintf(key->text, sizeof key->text, "%zu,%zu,%s%s%s", domain, type, node->domain,
                    node->type, node->overload) > 0;
}

tl_status tl_module_add_function(tl_context *ctx, tl_module *module, const tl_node_spec *spec,
                                 tl_graph **body) {
    tl_function *function = tl_arena_allocate(ctx, &module->arena, 1, sizeof *function);
    TL_TRY(tl_allocated(function));
    TL_TRY(tl_graph_new(ctx, module, &function->body));
    function->signature.graph = function->body;
    TL_TRY(tl_fill_node(ctx, &function->signature, spec));
    function_key key;
    TL_REQUIRE(ctx, key_of(&function->signature, &key), TL_ERR_LIMIT,
               "the name of function %s is past the limit of %d bytes", tl_quote(spec->type).text,
               MAX_FUNCTION_NAME);
    TL_REQUIRE(ctx, tl_string_map_find(&module->functions, key.text) == NULL, TL_ERR_FORMAT,
               "function %s is defined twice", tl_quote(spec->type).text);
    *body = function->body;
    return tl_string_map_add(ctx, &module->functions, key.text, function);
}

tl_function *tl_function_of(const tl_graph_node *node) {
    const tl_string_map *functions = &node->graph->module->functions;
    function_key key;
    const tl_string_map_entry *entry = functions->count != 0 && key_of(node, &key)
                                           ? tl_string_map_find(functions, key.text)
                                           : NULL;
    return entry != NULL ? entry->value : NULL;
}

tl_status tl_module_set_metadata(tl_context *ctx, tl_module *module, const char *key,
                                 const char *value) {
    TL_TRY(tl_arena_keep_text(ctx, &module->arena, &value));
    tl_string_map_entry *entry = tl_string_map_find(&module->metadata, key);
    if (entry == NULL) {
        return tl_string_map_add(ctx, &module->metadata, key, (void *)value);
    }
    entry->value = (void *)value;
    return TL_OK;
}

tl_status tl_module_refuse(tl_context *ctx, tl_module *module, const char *what) {
    return tl_string_map_find(&module->refusals, what) != NULL
               ? TL_OK
               : tl_string_map_add(ctx, &module->refusals, what, NULL);
}
