/* Checking or running one node alone, and reading constants. */
#include "graph/evaluate.h"

#include "graph/node.h"
#include "runner/body.h"
#include "runner/program/bind.h"

typedef struct lone_node {
    tl_instruction node;
    tl_value slots[]; /* the empty one, the inputs and the outputs; their links follow */
} lone_node;

static lone_node *isolate(tl_context *ctx, const tl_graph_node *node) {
    const size_t inputs = node->input_count, count = inputs + node->output_count;
    const size_t bytes = sizeof(lone_node) + (count + 1) * (sizeof(tl_value) + sizeof(tl_link));
    lone_node *lone = tl_allocate(ctx, bytes);
    if (lone == NULL) {
        return NULL;
    }
    memset(lone, 0, bytes);
    tl_link *links = (tl_link *)(lone->slots + count + 1);
    for (size_t i = 0; i < inputs; i++) {
        const tl_graph_value *value = node->inputs[i].value;
        if (value != NULL) {
            links[i].slot = (uint32_t)i + 1;
            lone->slots[i + 1] = (tl_value){.tensor = value->constant, .is_borrowed = true};
        }
    }
    for (size_t i = inputs; i < count; i++) {
        links[i] = (tl_link){(uint32_t)i + 1, node->outputs[i - inputs]->use_count == 0};
    }
    lone->node = (tl_instruction){.op = node->op,
                                  .inputs = links,
                                  .outputs = links + inputs,
                                  .input_count = (uint32_t)inputs,
                                  .output_count = (uint32_t)node->output_count,
                                  .attributes = node->attributes,
                                  .attribute_count = (uint32_t)node->attribute_count,
                                  .name = node->name,
                                  .opset = node->opset};
    return lone;
}

tl_status tl_check_graph_node(tl_context *ctx, const tl_graph_node *node, bool runs_check) {
    lone_node *lone = isolate(ctx, node);
    TL_TRY(tl_allocated(lone));
    tl_status status = tl_check_arity(ctx, &lone->node);
    if (status == TL_OK && runs_check) {
        status = tl_perform(ctx, TL_CHECK_NODE, &lone->node, lone->slots);
    }
    tl_release(lone);
    return status;
}

tl_status tl_graph_read(tl_context *ctx, tl_graph_value *value, const tl_tensor **tensor) {
    if (value->lazy.read != NULL) {
        tl_tensor *read = NULL;
        TL_TRY(TL_CALL(ctx, "model_load",
                       value->lazy.read(ctx, value->constant, value->lazy.offset, &read)));
        /* The handle keeps its address, which a pass may hold. */
        tl_freeze(read);
        tl_tensor *handle = value->constant;
        tl_storage *described = handle->storage;
        atomic_fetch_add(&read->storage->references, 1);
        *handle = *read;
        tl_storage_release(described);
        tl_tensor_destroy(read);
        value->lazy.read = NULL;
    }
    *tensor = value->constant;
    return TL_OK;
}

bool tl_graph_can_evaluate(const tl_graph_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i].value != NULL && node->inputs[i].value->constant == NULL) {
            return false;
        }
    }
    return !(node->op->flags & TL_RANDOM) && !tl_has_subgraph(node);
}

static tl_status open_and_run(tl_context *ctx, lone_node *lone) {
    tl_instruction *node = &lone->node;
    TL_TRY(tl_perform(ctx, TL_CHECK_NODE, node, lone->slots));
    node->state = tl_allocate(ctx, node->op->state_size);
    TL_TRY(tl_allocated(node->state));
    memset(node->state, 0, node->op->state_size);
    tl_status status = tl_perform(ctx, TL_OPEN_NODE, node, lone->slots);
    if (status == TL_OK) {
        status = tl_perform(ctx, TL_RUN_NODE, node, lone->slots);
    }
    if (node->op->close != NULL) {
        node->op->close(node->state);
    }
    tl_release(node->state);
    return status;
}

tl_status tl_graph_evaluate(tl_context *ctx, tl_graph_node *node, tl_tensor **outputs) {
    memset(outputs, 0, node->output_count * sizeof(tl_tensor *));
    for (size_t i = 0; i < node->input_count; i++) {
        const tl_tensor *unused = NULL;
        if (node->inputs[i].value != NULL) {
            TL_TRY(tl_graph_read(ctx, node->inputs[i].value, &unused));
        }
    }
    lone_node *lone = isolate(ctx, node);
    TL_TRY(tl_allocated(lone));
    const tl_status status = open_and_run(ctx, lone);
    for (size_t i = 0; i < node->output_count; i++) {
        tl_value *value = &lone->slots[lone->node.outputs[i].slot];
        if (status == TL_OK && node->outputs[i]->use_count != 0) {
            outputs[i] = value->tensor;
            value->tensor = NULL;
        }
        tl_value_clear(value);
    }
    tl_release(lone);
    return status;
}
