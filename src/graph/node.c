/* Making, linking and unlinking nodes and values. */
#include "graph/node.h"

#include "runner/program/bind.h"

tl_status tl_new_value(tl_context *ctx, tl_graph *graph, const char *name, tl_graph_value **out) {
    tl_module *module = graph->module;
    tl_graph_value *value = tl_arena_allocate(ctx, &module->arena, 1, sizeof *value);
    TL_TRY(tl_allocated(value));
    *value = (tl_graph_value){
        .name = name, .graph = graph, .rank = -1, .next_in_module = module->values};
    module->values = value;
    *out = value;
    return TL_OK;
}

void tl_set_output(tl_graph_node *node, size_t index, tl_graph_value *value) {
    node->outputs[index] = value;
    node->output_uses += value->use_count;
    value->producer = node;
    value->output = index;
    value->is_defined = true;
}

tl_status tl_set_constant(tl_context *ctx, tl_graph_value *value, const tl_tensor *tensor,
                          const tl_lazy_tensor *lazy) {
    if (lazy != NULL && tl_count(tensor) <= TL_EAGER_ELEMENTS) {
        TL_TRY(lazy->read(ctx, tensor, lazy->offset, &value->constant));
    } else if (lazy != NULL) {
        TL_TRY(tl_tensor_handle(ctx, tensor, &value->constant));
        value->constant->data = NULL;
        value->lazy = *lazy;
    } else if (tl_has_layout(tensor, TL_LAYOUT_ROW_MAJOR)) {
        TL_TRY(tl_tensor_handle(ctx, tensor, &value->constant));
    } else {
        TL_TRY(tl_duplicate(ctx, tensor, tensor->dtype, TL_LAYOUT_ROW_MAJOR, &value->constant));
    }
    tl_set_layout(value->constant, TL_LAYOUT_ROW_MAJOR);
    tl_freeze(value->constant);
    value->dtype = tensor->dtype;
    value->rank = (int32_t)tensor->rank;
    value->is_defined = true;
    return TL_OK;
}

static void count_use(tl_graph_value *value, size_t change) {
    value->use_count += change;
    if (value->producer != NULL) {
        value->producer->output_uses += change;
    }
}

void tl_set_use(tl_graph_use *use, tl_graph_value *value) {
    if (use->value != NULL) {
        *(use->previous != NULL ? &use->previous->next : &use->value->uses) = use->next;
        if (use->next != NULL) {
            use->next->previous = use->previous;
        }
        count_use(use->value, (size_t)-1);
    }
    *use = (tl_graph_use){.value = value, .node = use->node};
    if (value != NULL) {
        use->next = value->uses;
        if (use->next != NULL) {
            use->next->previous = use;
        }
        value->uses = use;
        count_use(value, 1);
    }
}

tl_status tl_new_inputs(tl_context *ctx, tl_graph_node *node, size_t count) {
    tl_graph_use *uses = tl_arena_allocate(ctx, &node->graph->module->arena, count, sizeof *uses);
    TL_TRY(tl_allocated(uses));
    for (size_t i = 0; i < count; i++) {
        uses[i].node = node;
    }
    node->inputs = uses;
    node->input_count = count;
    return TL_OK;
}

static tl_status keep_list(tl_context *ctx, tl_arena *arena, tl_attribute *attribute, size_t size) {
    attribute->text = tl_arena_bytes(ctx, arena, attribute->text, attribute->count * size);
    return tl_allocated(attribute->text);
}

static tl_status keep_attribute(tl_context *ctx, tl_graph_node *node, tl_attribute *attribute) {
    tl_arena *arena = &node->graph->module->arena;
    TL_TRY(tl_arena_keep_text(ctx, arena, &attribute->name));
    switch (attribute->type) {
    case TL_ATTR_TEXT:
    case TL_ATTR_REFERENCE:
    case TL_ATTR_UNSUPPORTED:
        return tl_arena_keep_text(ctx, arena, &attribute->text);
    case TL_ATTR_TENSOR:
        return tl_arena_keep_tensor(ctx, arena, &attribute->tensor);
    case TL_ATTR_GRAPH:
        attribute->graph->owner = node;
        return TL_OK;
    case TL_ATTR_INTS:
        return keep_list(ctx, arena, attribute, sizeof(int64_t));
    case TL_ATTR_FLOATS:
        return keep_list(ctx, arena, attribute, sizeof(float));
    case TL_ATTR_TEXTS:
        TL_TRY(keep_list(ctx, arena, attribute, sizeof(char *)));
        for (size_t i = 0; i < attribute->count; i++) {
            TL_TRY(tl_arena_keep_text(ctx, arena, (const char **)&attribute->texts[i]));
        }
        return TL_OK;
    default:
        return TL_OK;
    }
}

tl_status tl_fill_node(tl_context *ctx, tl_graph_node *node, const tl_node_spec *spec) {
    TL_REQUIRE(ctx, spec->attribute_count <= TL_MAX_ATTRIBUTES, TL_ERR_LIMIT,
               "a node's %zu attributes are past the limit of %d", spec->attribute_count,
               TL_MAX_ATTRIBUTES);
    tl_arena *arena = &node->graph->module->arena;
    const bool is_standard = spec->domain == NULL || strcmp(spec->domain, "ai.onnx") == 0;
    node->type = spec->type;
    node->domain = is_standard ? "" : spec->domain;
    node->name = spec->name != NULL ? spec->name : node->name != NULL ? node->name : "";
    node->overload = spec->overload != NULL ? spec->overload : "";
    node->opset = spec->opset;
    TL_TRY(tl_arena_keep_text(ctx, arena, &node->type));
    TL_TRY(tl_arena_keep_text(ctx, arena, &node->domain));
    TL_TRY(tl_arena_keep_text(ctx, arena, &node->name));
    TL_TRY(tl_arena_keep_text(ctx, arena, &node->overload));

    TL_TRY(tl_new_inputs(ctx, node, spec->input_count));
    for (size_t i = 0; i < spec->input_count; i++) {
        tl_set_use(&node->inputs[i], spec->inputs[i]);
    }
    while (node->input_count > 0 && node->inputs[node->input_count - 1].value == NULL &&
           !node->graph->module->is_resolved) {
        node->input_count--;
    }
    node->attributes = tl_arena_allocate(ctx, arena, spec->attribute_count, sizeof(tl_attribute));
    TL_TRY(tl_allocated(node->attributes));
    node->attribute_count = spec->attribute_count;
    for (size_t i = 0; i < spec->attribute_count; i++) {
        node->attributes[i] = spec->attributes[i];
        TL_TRY(keep_attribute(ctx, node, &node->attributes[i]));
    }
    return TL_OK;
}

tl_status tl_new_node(tl_context *ctx, tl_graph_node *before, const tl_node_spec *spec,
                      tl_graph_node **out) {
    tl_module *module = before->graph->module;
    TL_REQUIRE(ctx, module->is_resolved || module->node_count < TL_MAX_MODEL_NODES, TL_ERR_LIMIT,
               "the model is past the limit of %d nodes (TL_MAX_MODEL_NODES)", TL_MAX_MODEL_NODES);
    module->node_count++;
    tl_graph_node *node = tl_arena_allocate(ctx, &module->arena, 1, sizeof *node);
    TL_TRY(tl_allocated(node));
    node->outputs = tl_arena_allocate(ctx, &module->arena, spec->output_count, sizeof(void *));
    TL_TRY(tl_allocated(node->outputs));
    node->output_count = spec->output_count;
    tl_link_node(node, before);
    *out = node;
    return tl_fill_node(ctx, node, spec);
}

void tl_link_node(tl_graph_node *node, tl_graph_node *before) {
    tl_graph *graph = before->graph;
    const bool is_last = before == &graph->sink;
    tl_graph_node **previous = is_last ? &graph->last : &before->previous;
    node->graph = graph;
    node->next = is_last ? NULL : before;
    node->previous = *previous;
    *(node->previous != NULL ? &node->previous->next : &graph->first) = node;
    *previous = node;
}

void tl_unlink_node(tl_graph_node *node) {
    tl_graph *graph = node->graph;
    *(node->previous != NULL ? &node->previous->next : &graph->first) = node->next;
    *(node->next != NULL ? &node->next->previous : &graph->last) = node->previous;
}

void tl_note_unread(tl_graph_value *value, tl_graph_node **unread) {
    if (value == NULL || value->use_count != 0 || unread == NULL) {
        return;
    }
    tl_tensor_destroy(value->constant);
    value->constant = NULL;
    tl_graph_node *producer = value->producer;
    if (producer != NULL && producer->output_uses == 0 && !producer->is_removed) {
        producer->is_removed = true;
        producer->next_in_work = *unread;
        *unread = producer;
    }
}

void tl_drop_inputs(tl_graph_node *node, tl_graph_node **unread) {
    for (size_t i = 0; i < node->input_count; i++) {
        tl_graph_value *value = node->inputs[i].value;
        tl_set_use(&node->inputs[i], NULL);
        tl_note_unread(value, unread);
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].type == TL_ATTR_GRAPH) {
            tl_drop_graph(node->attributes[i].graph, unread);
        }
    }
}

void tl_drop_graph(tl_graph *graph, tl_graph_node **unread) {
    for (tl_graph_node *node = graph->first; node != NULL; node = node->next) {
        node->is_removed = true;
        tl_drop_inputs(node, unread);
    }
    tl_drop_inputs(&graph->sink, unread);
}

bool tl_has_subgraph(const tl_graph_node *node) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (node->attributes[i].type == TL_ATTR_GRAPH) {
            return true;
        }
    }
    return false;
}

const char *tl_node_label(const tl_graph_node *node) {
    return node->name[0] != '\0' || node->output_count == 0 ? node->name : node->outputs[0]->name;
}
