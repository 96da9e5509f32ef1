/* Resolving names and operators, sorting nodes, and refusing a model. */
#include "graph/resolve.h"

#include "graph/build.h"
#include "graph/edit.h"
#include "graph/functions.h"
#include "graph/node.h"
#include "runner/inner_context.h"
#include "runner/program/bind.h"

#include <stdio.h>

static tl_graph *outer_of(const tl_graph *graph) {
    return graph->owner != NULL ? graph->owner->graph : NULL;
}

/* A name that a subgraph does not define is that of the nearest graph around it that does. */
static tl_status resolve_names(tl_context *ctx, tl_graph *graph) {
    size_t depth = 0;
    for (const tl_graph *outer = outer_of(graph); outer != NULL; outer = outer_of(outer)) {
        TL_TRY(tl_check_depth(ctx, ++depth));
    }
    for (size_t i = 0; i < graph->names.count; i++) {
        tl_graph_value *value = graph->names.entries[i].value;
        for (const tl_graph *outer = outer_of(graph);
             outer != NULL && !value->is_defined && value->uses != NULL; outer = outer_of(outer)) {
            const tl_string_map_entry *entry = tl_string_map_find(&outer->names, value->name);
            tl_graph_value *found = entry != NULL ? entry->value : NULL;
            while (found != NULL && found->is_defined && value->uses != NULL) {
                tl_set_use(value->uses, found);
            }
        }
    }
    return TL_OK;
}

static tl_status make_default(tl_context *ctx, tl_graph_value *input) {
    tl_graph_value *fallback = NULL;
    TL_TRY(tl_new_value(ctx, input->graph, input->name, &fallback));
    fallback->constant = input->constant;
    fallback->lazy = input->lazy;
    fallback->use_count = 1; /* so that it is not pruned */
    input->constant = NULL;
    input->lazy.read = NULL;
    input->fallback = fallback;
    input->dtype = 0;
    input->rank = -1;
    return TL_OK;
}

/* Some exporters list every weight as an input, and a weight that a run may replace cannot be
 * packed. A default that is meant to be replaced, such as a state, is small beside the weights. */
static bool are_defaults_weights(const tl_module *module) {
    enum { LEAST_BYTES = 1 << 20 };
    size_t defaults = 0, others = 0;
    for (const tl_graph_value *value = module->values; value != NULL;
         value = value->next_in_module) {
        size_t *sum = value->is_input && value->graph == module->main ? &defaults : &others;
        *sum = tl_size_sum(*sum, value->constant != NULL ? tl_bytes(value->constant) : 0);
    }
    return defaults > LEAST_BYTES && defaults > others;
}

/* An input that has an initializer becomes either a constant, or an input with a default. */
static tl_status settle_inputs(tl_context *ctx, tl_graph *graph) {
    const tl_module *module = graph->module;
    const bool is_main = graph == module->main;
    const bool is_asked = module->options.flags & TL_MODEL_FREEZE_DEFAULTS;
    const bool freezes = module->ir_version < 4 || (is_main && (is_asked || module->froze_weights));
    size_t kept = 0;
    for (size_t i = 0; i < graph->input_count; i++) {
        tl_graph_value *input = graph->inputs[i];
        if (input->unsupported != NULL || (input->constant != NULL && freezes)) {
            input->is_input = false;
            continue;
        }
        tl_model_port *port = &graph->input_ports[kept];
        *port = graph->input_ports[i];
        graph->inputs[kept++] = input;
        if (input->constant != NULL) {
            TL_TRY(make_default(ctx, input));
            port->flags |= TL_PORT_HAS_DEFAULT;
        }
        if (is_main && !(port->flags & (TL_PORT_SEQUENCE | TL_PORT_OPTIONAL))) {
            input->dtype = port->dtype;
            input->rank = port->flags & TL_PORT_ANY_RANK ? -1 : (int32_t)port->rank;
        }
    }
    graph->input_count = kept;
    return TL_OK;
}

/* `*is_whole` becomes false if one of them is refused. */
static tl_status check_inputs(tl_context *ctx, const tl_graph_node *node, bool *is_whole) {
    for (size_t i = 0; i < node->input_count; i++) {
        const tl_graph_value *value = node->inputs[i].value;
        TL_REQUIRE(ctx, value == NULL || value->is_defined, TL_ERR_FORMAT,
                   "%s is read, but nothing defines it", tl_quote(value->name).text);
        TL_REQUIRE(ctx, value != NULL || node != &node->graph->sink, TL_ERR_FORMAT,
                   "an output of a subgraph is an input that the function's call leaves out");
        if (value != NULL && value->unsupported != NULL) {
            *is_whole = false;
            TL_TRY(tl_module_refuse(ctx, node->graph->module, value->unsupported));
        }
    }
    return TL_OK;
}

static tl_status refuse_operator(tl_context *ctx, const tl_graph_node *node, bool is_known) {
    TL_REQUIRE(ctx, !is_known || node->opset > 0, TL_ERR_FORMAT,
               "the model imports no opset of its domain");
    tl_text what = tl_operator_title(node->domain, node->type);
    const size_t used = strlen(what.text);
    if (is_known) {
        snprintf(what.text + used, sizeof what.text - used, " of opset %" PRId32, node->opset);
    }
    return tl_module_refuse(ctx, node->graph->module, what.text);
}

/* Passes may inline a branch, before the runner would check this. */
static tl_status check_branches(tl_context *ctx, const tl_graph_node *node) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        const tl_graph *branch = node->attributes[i].graph;
        TL_REQUIRE(ctx,
                   node->attributes[i].type != TL_ATTR_GRAPH ||
                       (branch->input_count == 0 && branch->sink.input_count == node->output_count),
                   TL_ERR_FORMAT, "%s must have no inputs and %zu outputs",
                   node->attributes[i].name, node->output_count);
    }
    return TL_OK;
}

static tl_status bind_operator(tl_context *ctx, tl_graph_node *node) {
    tl_module *module = node->graph->module;
    bool is_whole = true, is_known = false;
    TL_TRY(check_inputs(ctx, node, &is_whole));
    if (strcmp(node->domain, tl_domain_name(TL_DOMAIN_TENLANE)) != 0) {
        node->op = tl_find_operator(node->domain, node->type, node->opset, &is_known);
    }
    if (node->op == NULL) {
        return refuse_operator(ctx, node, is_known);
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        tl_status status = tl_bind_attribute(ctx, node->op, &node->attributes[i]);
        if (status == TL_ERR_UNSUPPORTED) {
            is_whole = false;
            status = tl_module_refuse(ctx, module, tl_error_cause(ctx));
        }
        TL_TRY(status);
    }
    if (!is_whole) {
        return TL_OK;
    }
    TL_TRY(tl_check_attribute_set(ctx, node->op, node->attributes, node->attribute_count));
    TL_TRY(tl_node_is(node, "If") ? check_branches(ctx, node) : TL_OK);
    const tl_status status = tl_check_graph_node(ctx, node, !tl_has_subgraph(node));
    if (status != TL_ERR_UNSUPPORTED) {
        return status;
    }
    tl_text what;
    snprintf(what.text, sizeof what.text, "%.40s (%.150s)", node->type, tl_error_cause(ctx));
    return tl_module_refuse(ctx, module, what.text);
}

static tl_status bind_node(tl_context *ctx, tl_graph_node *node, void *unused) {
    (void)unused;
    tl_status status = bind_operator(ctx, node);
    bool is_whole = true;
    for (size_t i = 0; status == TL_OK && i < node->attribute_count; i++) {
        if (node->attributes[i].type == TL_ATTR_GRAPH) {
            status = check_inputs(ctx, &node->attributes[i].graph->sink, &is_whole);
        }
    }
    return status == TL_OK ? TL_OK : tl_blame_node(ctx, status, tl_node_label(node), node->type);
}

/* Returns the message's length, and writes it if there is `room`. */
static size_t list_refusals(const tl_context *ctx, const tl_string_map *refusals, char *message,
                            size_t room) {
    size_t used = (size_t)snprintf(
        message, room, "%s: the model needs what is not supported:", ctx->outermost.operation);
    for (size_t i = 0; i < refusals->count; i++) {
        tl_text item;
        tl_escape(refusals->entries[i].name, item.text, sizeof item.text);
        used += (size_t)snprintf(room != 0 ? message + used : NULL, room != 0 ? room - used : 0,
                                 "%s %s", i != 0 ? "," : "", item.text);
    }
    return used;
}

static tl_status report_refusals(tl_context *ctx, const tl_string_map *refusals) {
    if (refusals->count == 0) {
        return TL_OK;
    }
    const size_t bytes = list_refusals(ctx, refusals, NULL, 0) + 1;
    char *message = tl_allocate(ctx, bytes);
    TL_TRY(tl_allocated(message));
    list_refusals(ctx, refusals, message, bytes);
    tl_report(ctx, TL_ERR_UNSUPPORTED, 0, "%s",
              message + strlen(ctx->outermost.operation) + strlen(": "));
    if (bytes > sizeof ctx->error.message) {
        ctx->long_error = message;
    } else {
        tl_release(message);
    }
    return TL_ERR_UNSUPPORTED;
}

/* Adds `change` to the count of values that each reader of `node` waits for. A reader in a subgraph
 * stands for the node that has the subgraph. One that was passed over, and is now ready, is pushed.
 */
static void tell_readers(const tl_graph_node *node, size_t change, tl_graph_node **ready) {
    for (size_t i = 0; i < node->output_count; i++) {
        for (const tl_graph_use *use = node->outputs[i]->uses; use != NULL; use = use->next) {
            tl_graph_node *reader = use->node;
            while (reader->graph != node->graph) {
                reader = reader->graph->owner;
            }
            reader->waiting += change;
            if (reader->waiting == 0 && reader->note != NULL) {
                reader->next_in_work = *ready;
                *ready = reader;
            }
        }
    }
}

/* Kahn's algorithm, which here leaves a sorted graph in its order. */
static tl_status sort(tl_context *ctx, tl_graph *graph) {
    tl_graph_node *ready = NULL;
    for (const tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        tell_readers(node, 1, &ready);
    }
    for (tl_graph_node *node = graph->first, *next = NULL; node != NULL; node = next) {
        next = node->next;
        node->note = node;
        node->next_in_work = NULL;
        ready = node->waiting == 0 ? node : NULL;
        while (ready != NULL) {
            tl_graph_node *placed = ready;
            ready = placed->next_in_work;
            placed->note = NULL;
            tl_unlink_node(placed);
            tl_link_node(placed, next != NULL ? next : &graph->sink);
            tell_readers(placed, (size_t)-1, &ready);
        }
    }
    for (const tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        TL_REQUIRE(ctx, node->waiting == 0, TL_ERR_FORMAT, "node %s depends on a cycle",
                   tl_quote(tl_node_label(node)).text);
    }
    return TL_OK;
}

static tl_status sort_subgraphs(tl_context *ctx, tl_graph_node *node, void *unused) {
    (void)unused;
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].type == TL_ATTR_GRAPH) {
            TL_TRY(sort(ctx, node->attributes[i].graph));
        }
    }
    return TL_OK;
}

tl_status tl_resolve_module(tl_context *ctx, tl_module *module) {
    const bool is_told =
        module->options.flags & (TL_MODEL_FREEZE_DEFAULTS | TL_MODEL_KEEP_DEFAULTS);
    module->froze_weights = !is_told && module->ir_version >= 4 && are_defaults_weights(module);
    for (tl_graph *graph = module->graphs; graph != NULL; graph = graph->next_in_module) {
        TL_TRY(resolve_names(ctx, graph));
        TL_TRY(settle_inputs(ctx, graph));
    }
    TL_TRY(tl_expand_functions(ctx, module));
    bool is_whole = true;
    TL_TRY(tl_graph_visit(ctx, module->main, bind_node, NULL));
    TL_TRY(check_inputs(ctx, &module->main->sink, &is_whole));
    TL_TRY(report_refusals(ctx, &module->refusals));
    TL_TRY(sort(ctx, module->main));
    module->is_resolved = true;
    return tl_graph_visit(ctx, module->main, sort_subgraphs, NULL);
}
