/* Expanding calls of a model's own functions. */
#include "graph/functions.h"

#include "graph/build.h"
#include "graph/node.h"

/* Few nodes can still be vast, if each copies a long list. */
enum { MAX_EXPANDED_BYTES = 1 << 30 };

tl_status tl_check_depth(tl_context *ctx, size_t depth) {
    TL_REQUIRE(ctx, depth <= TL_MAX_MODEL_DEPTH, TL_ERR_LIMIT,
               "subgraphs and function calls nest past the limit of %d (TL_MAX_MODEL_DEPTH)",
               TL_MAX_MODEL_DEPTH);
    return TL_OK;
}

/* Adds to `*count` the nodes that `graph` will have, without making them, so that a few functions
 * that each call the next many times are refused at once. */
static tl_status count_nodes(tl_context *ctx, const tl_graph *graph, size_t depth, size_t *count) {
    TL_TRY(tl_check_depth(ctx, depth));
    for (const tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        tl_function *function = tl_function_of(node);
        if (function != NULL && function->expanded_nodes == 0) {
            size_t nodes = 1;
            TL_TRY(count_nodes(ctx, function->body, depth + 1, &nodes));
            function->expanded_nodes = nodes;
        }
        *count += function != NULL ? function->expanded_nodes : 1;
        TL_REQUIRE(ctx, *count <= TL_MAX_MODEL_NODES, TL_ERR_LIMIT,
                   "functions expand past the limit of %d nodes (TL_MAX_MODEL_NODES)",
                   TL_MAX_MODEL_NODES);
        for (size_t i = 0; i < node->attribute_count; i++) {
            if (node->attributes[i].type == TL_ATTR_GRAPH) {
                TL_TRY(count_nodes(ctx, node->attributes[i].graph, depth + 1, count));
            }
        }
    }
    return TL_OK;
}

typedef struct expansion {
    tl_context *ctx;
    tl_module *module;
    size_t most_bytes; /* for the module's arena */
    tl_graph_node *call;
    const tl_function *function;
} expansion;

/* Constants are not copied, and neither are the caller's values that a subgraph of the call reads.
 */
static tl_graph_value *image_of(tl_graph_value *value) {
    const bool is_copied = value != NULL && value->graph->is_being_copied &&
                           (value->producer != NULL || value->is_input);
    return is_copied ? value->image : value;
}

static tl_status copy_subgraph(expansion *e, tl_graph *from, size_t depth, tl_graph **out);

/* A reference takes the call's attribute or the default, and is dropped if there is neither. */
static tl_status copy_attributes(expansion *e, const tl_graph_node *from, size_t depth,
                                 tl_node_spec *spec) {
    tl_attribute *copies =
        tl_arena_allocate(e->ctx, &e->module->arena, from->attribute_count, sizeof *copies);
    TL_TRY(tl_allocated(copies));
    spec->attributes = copies;
    for (size_t i = 0; i < from->attribute_count; i++) {
        const tl_attribute *source = &from->attributes[i];
        if (source->type == TL_ATTR_REFERENCE) {
            const tl_attribute *given = tl_node_attr(e->call, source->text);
            source = given != NULL ? given : tl_node_attr(&e->function->signature, source->text);
        }
        if (source != NULL) {
            tl_attribute *copy = &copies[spec->attribute_count++];
            *copy = *source;
            copy->name = from->attributes[i].name;
            if (copy->type == TL_ATTR_GRAPH) {
                TL_TRY(copy_subgraph(e, source->graph, depth + 1, &copy->graph));
            }
        }
    }
    return TL_OK;
}

/* Counts work or memory that the arena does not show. */
static void charge(expansion *e, size_t bytes) {
    e->most_bytes -= tl_min_size(e->most_bytes, bytes);
}

static tl_status copy_node(expansion *e, const tl_graph_node *from, tl_graph_node *before,
                           size_t depth) {
    tl_graph_value **inputs =
        tl_arena_allocate(e->ctx, &e->module->arena, from->input_count, sizeof(void *));
    TL_TRY(tl_allocated(inputs));
    for (size_t i = 0; i < from->input_count; i++) {
        inputs[i] = image_of(from->inputs[i].value);
    }
    tl_node_spec spec = {.type = from->type,
                         .domain = from->domain,
                         .name = tl_node_label(e->call),
                         .overload = from->overload,
                         .opset = from->opset,
                         .inputs = inputs,
                         .input_count = from->input_count,
                         .output_count = from->output_count};
    TL_TRY(copy_attributes(e, from, depth, &spec));
    if (tl_is_constant_spec(&spec) && from->output_count == 1) {
        charge(e, spec.attribute_count != 0 ? spec.attributes->count * sizeof(int64_t) : 0);
        from->outputs[0]->image->producer = NULL;
        return tl_define_constant(e->ctx, &spec, from->outputs[0]->image);
    }
    tl_graph_node *node = NULL;
    TL_TRY(tl_new_node(e->ctx, before, &spec, &node));
    node->call_depth = depth;
    for (size_t i = 0; i < from->output_count; i++) {
        tl_set_output(node, i, from->outputs[i]->image);
    }
    return TL_OK;
}

static tl_status check_size(const expansion *e) {
    TL_REQUIRE(e->ctx, e->module->arena.total <= e->most_bytes, TL_ERR_LIMIT,
               "functions expand past the limit of %d bytes", MAX_EXPANDED_BYTES);
    return TL_OK;
}

/* Outputs that have no image get a new one first, because the nodes may be in any order. */
static tl_status copy_nodes(expansion *e, tl_graph *from, tl_graph_node *before, size_t depth) {
    TL_TRY(tl_check_depth(e->ctx, depth));
    TL_TRY(check_size(e));
    for (const tl_graph_node *node = from->first; node != NULL; node = node->next) {
        for (size_t i = 0; i < node->output_count; i++) {
            tl_graph_value *value = node->outputs[i];
            if (value->image == NULL) {
                TL_TRY(tl_new_value(e->ctx, before->graph, value->name, &value->image));
            }
        }
    }
    from->is_being_copied = true;
    for (const tl_graph_node *node = from->first; node != NULL; node = node->next) {
        TL_TRY(copy_node(e, node, before, depth));
        TL_TRY(check_size(e));
    }
    return TL_OK;
}

static void forget_images(tl_graph *graph) {
    graph->is_being_copied = false;
    for (const tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        for (size_t i = 0; i < node->output_count; i++) {
            node->outputs[i]->image = NULL;
        }
    }
}

static tl_status copy_subgraph(expansion *e, tl_graph *from, size_t depth, tl_graph **out) {
    TL_TRY(tl_graph_new(e->ctx, e->module, out));
    tl_graph *to = *out;
    to->input_ports = from->input_ports;
    to->output_ports = from->output_ports;
    to->inputs = tl_arena_allocate(e->ctx, &e->module->arena, from->input_count, sizeof(void *));
    TL_TRY(tl_allocated(to->inputs));
    to->input_count = from->input_count;
    for (size_t i = 0; i < from->input_count; i++) {
        TL_TRY(tl_new_value(e->ctx, to, from->inputs[i]->name, &to->inputs[i]));
        to->inputs[i]->is_input = true;
        to->inputs[i]->is_defined = true;
        from->inputs[i]->image = to->inputs[i];
    }
    TL_TRY(copy_nodes(e, from, &to->sink, depth));
    TL_TRY(tl_new_inputs(e->ctx, &to->sink, from->sink.input_count));
    for (size_t i = 0; i < from->sink.input_count; i++) {
        tl_set_use(&to->sink.inputs[i], image_of(from->sink.inputs[i].value));
    }
    forget_images(from);
    return TL_OK;
}

/* For an output of the function that is an input, a constant or an earlier output. */
static tl_status add_identity(expansion *e, tl_graph_value *source, tl_graph_value *output) {
    const tl_node_spec spec = {.type = "Identity",
                               .name = tl_node_label(e->call),
                               .opset = TL_NEWEST_OPSET,
                               .inputs = &source,
                               .input_count = 1,
                               .output_count = 1};
    tl_graph_node *node = NULL;
    TL_TRY(tl_new_node(e->ctx, e->call, &spec, &node));
    tl_set_output(node, 0, output);
    return TL_OK;
}

/* The copied nodes make the call's own output values, so no reader has to change. */
static tl_status expand_call(expansion *e, size_t depth) {
    tl_graph_node *call = e->call;
    tl_graph *body = e->function->body;
    TL_REQUIRE(e->ctx,
               call->input_count <= body->input_count &&
                   call->output_count <= body->sink.input_count,
               TL_ERR_FORMAT, "node %s has more inputs or outputs than function %s",
               tl_quote(tl_node_label(call)).text, tl_quote(call->type).text);
    for (size_t i = 0; i < body->input_count; i++) {
        body->inputs[i]->image = tl_node_input(call, i);
    }
    charge(e, body->input_count * sizeof(void *));
    for (size_t i = 0; i < call->output_count; i++) {
        tl_graph_value *result = body->sink.inputs[i].value;
        if (result->producer != NULL && result->image == NULL) {
            result->image = call->outputs[i];
        }
    }
    TL_TRY(copy_nodes(e, body, call, depth + 1));
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]->producer == call) {
            TL_TRY(add_identity(e, image_of(body->sink.inputs[i].value), call->outputs[i]));
        }
    }
    forget_images(body);
    call->is_removed = true;
    tl_unlink_node(call);
    tl_drop_inputs(call, NULL);
    return TL_OK;
}

static tl_status expand_graph(expansion *e, tl_graph *graph, size_t graph_depth) {
    TL_TRY(tl_check_depth(e->ctx, graph_depth));
    for (tl_graph_node *node = graph->first; node != NULL;) {
        const size_t depth = tl_max_size(graph_depth, node->call_depth);
        e->function = tl_function_of(node);
        if (e->function != NULL) {
            const tl_graph_node *previous = node->previous;
            e->call = node;
            TL_TRY(expand_call(e, depth));
            node = previous != NULL ? previous->next : graph->first;
            continue;
        }
        for (size_t i = 0; i < node->attribute_count; i++) {
            if (node->attributes[i].type == TL_ATTR_GRAPH) {
                TL_TRY(expand_graph(e, node->attributes[i].graph, depth + 1));
            }
        }
        node = node->next;
    }
    return TL_OK;
}

tl_status tl_expand_functions(tl_context *ctx, tl_module *module) {
    if (module->functions.count == 0) {
        return TL_OK;
    }
    size_t count = 0;
    TL_TRY(count_nodes(ctx, module->main, 0, &count));
    expansion e = {
        .ctx = ctx, .module = module, .most_bytes = module->arena.total + MAX_EXPANDED_BYTES};
    TL_TRY(expand_graph(&e, module->main, 0));
    for (size_t i = 0; i < module->functions.count; i++) {
        tl_function *function = module->functions.entries[i].value;
        tl_drop_graph(function->body, NULL);
        tl_drop_inputs(&function->signature, NULL);
    }
    return TL_OK;
}
