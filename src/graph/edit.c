/* Changing a resolved graph. */
#include "graph/edit.h"

#include "graph/node.h"
#include "runner/inner_context.h"
#include "runner/program/bind.h"

static tl_status bind(tl_context *ctx, tl_graph_node *node) {
    node->opset = node->opset != 0 ? node->opset : TL_NEWEST_OPSET;
    bool is_known = false;
    node->op = tl_find_operator(node->domain, node->type, node->opset, &is_known);
    TL_REQUIRE(ctx, node->op != NULL, TL_ERR_UNSUPPORTED, "a pass needs operator %s",
               tl_operator_title(node->domain, node->type).text);
    tl_status status = tl_bind_attributes(ctx, node->op, node->attributes, node->attribute_count);
    if (status == TL_OK) {
        status = tl_check_graph_node(ctx, node, false);
    }
    return status == TL_OK ? TL_OK : tl_blame_node(ctx, status, tl_node_label(node), node->type);
}

tl_status tl_graph_insert(tl_context *ctx, tl_graph_node *before, const tl_node_spec *spec,
                          tl_graph_node **out) {
    tl_node_spec whole = *spec;
    whole.output_count = tl_max_size(spec->output_count, 1);
    whole.name = spec->name != NULL ? spec->name : tl_node_label(before);
    TL_TRY(tl_new_node(ctx, before, &whole, out));
    for (size_t i = 0; i < whole.output_count; i++) {
        tl_graph_value *value = NULL;
        TL_TRY(tl_new_value(ctx, before->graph, "", &value));
        tl_set_output(*out, i, value);
    }
    return bind(ctx, *out);
}

static void remove_all(tl_graph_node *unread) {
    while (unread != NULL) {
        tl_graph_node *node = unread;
        unread = node->next_in_work;
        tl_unlink_node(node);
        tl_drop_inputs(node, &unread);
    }
}

void tl_graph_prune(tl_graph_value *value) {
    tl_graph_node *unread = NULL;
    tl_note_unread(value, &unread);
    remove_all(unread);
}

void tl_module_prune(tl_module *module) {
    for (tl_graph_value *value = module->values; value != NULL; value = value->next_in_module) {
        tl_graph_prune(value);
    }
}

static bool has_graph(const tl_graph_node *node, const tl_graph *graph) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].type == TL_ATTR_GRAPH && node->attributes[i].graph == graph) {
            return true;
        }
    }
    return false;
}

tl_status tl_graph_rewrite(tl_context *ctx, tl_graph_node *node, const tl_node_spec *spec) {
    tl_graph_node old = *node;
    for (size_t i = spec->output_count; i != 0 && i < old.output_count; i++) {
        TL_REQUIRE(ctx, node->outputs[i]->use_count == 0, TL_ERR_ARGUMENT,
                   "a pass drops an output of %s that is read", node->type);
        node->outputs[i]->producer = NULL;
        node->output_count = spec->output_count;
    }
    TL_TRY(tl_fill_node(ctx, node, spec));
    tl_graph_node *unread = NULL;
    for (size_t i = 0; i < old.attribute_count; i++) {
        if (old.attributes[i].type == TL_ATTR_GRAPH && !has_graph(node, old.attributes[i].graph)) {
            tl_drop_graph(old.attributes[i].graph, &unread);
        }
    }
    old.attribute_count = 0;
    tl_drop_inputs(&old, &unread);
    remove_all(unread);
    return bind(ctx, node);
}

void tl_graph_set_input(tl_graph_node *node, size_t index, tl_graph_value *value) {
    tl_graph_value *old = node->inputs[index].value;
    tl_set_use(&node->inputs[index], value);
    tl_graph_prune(old);
}

static void move_uses(tl_graph_value *old, tl_graph_value *value) {
    while (old != value && old->uses != NULL) {
        tl_set_use(old->uses, value);
    }
}

void tl_graph_replace(tl_graph_value *old, tl_graph_value *value) {
    move_uses(old, value);
    tl_graph_prune(old);
}

tl_status tl_graph_constant(tl_context *ctx, tl_module *module, const tl_tensor *tensor,
                            tl_graph_value **out) {
    TL_TRY(tl_new_value(ctx, module->main, "", out));
    return tl_set_constant(ctx, *out, tensor, NULL);
}

void tl_graph_inline(tl_graph_node *node, tl_graph *body) {
    while (body->first != NULL) {
        tl_graph_node *moved = body->first;
        tl_unlink_node(moved);
        tl_link_node(moved, node);
        for (size_t i = 0; i < moved->output_count; i++) {
            moved->outputs[i]->graph = node->graph;
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        move_uses(node->outputs[i], body->sink.inputs[i].value);
    }
    tl_graph_prune(node->outputs[0]);
}

tl_status tl_graph_visit(tl_context *ctx, tl_graph *graph, tl_visit_fn *visit, void *user) {
    for (tl_graph_node *node = graph->first; node != NULL; node = tl_next_node(node)) {
        for (size_t i = 0; i < node->attribute_count && !node->is_removed; i++) {
            if (node->attributes[i].type == TL_ATTR_GRAPH) {
                TL_TRY(tl_graph_visit(ctx, node->attributes[i].graph, visit, user));
            }
        }
        if (!node->is_removed) {
            TL_TRY(visit(ctx, node, user));
        }
    }
    return TL_OK;
}
