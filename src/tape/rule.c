/* What a backward rule can ask of its node. */
#include "tape/rule.h"

#include "tape/node.h"

size_t tl_input_count(const tl_node *node) {
    return node->input_count;
}

size_t tl_output_count(const tl_node *node) {
    return node->output_count;
}

size_t tl_kept_count(const tl_node *node) {
    return node->kept_count;
}

static const tl_tensor *value_at(const tl_node *node, size_t position) {
    const tl_tensor *value = &node->variables[position].value;
    return value->dtype != 0 ? value : NULL;
}

const tl_tensor *tl_input(const tl_node *node, size_t index) {
    return value_at(node, index);
}

const tl_tensor *tl_output(const tl_node *node, size_t index) {
    return value_at(node, node->input_count + index);
}

const tl_tensor *tl_kept(const tl_node *node, size_t index) {
    return value_at(node, node->input_count + node->output_count + index);
}

bool tl_holds_inputs(const tl_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->variables[i].recomputer != NULL) {
            return false;
        }
    }
    return true;
}

const void *tl_attributes(const tl_node *node) {
    return node->variables + node->input_count + node->output_count + node->kept_count;
}

bool tl_wants(const tl_node *node, size_t input) {
    return node->variables[input].source != NULL;
}

const tl_tensor *tl_gradient(const tl_node *node, size_t output) {
    return node->variables[node->input_count + output].gradient;
}

tl_tensor **tl_input_gradient(tl_node *node, size_t input) {
    return &node->variables[input].gradient;
}

tl_status tl_pass_gradient(tl_context *ctx, tl_node *node, size_t input, const tl_tensor *view) {
    return TL_CALL(ctx, "tape", tl_tensor_handle(ctx, view, tl_input_gradient(node, input)));
}

tl_status tl_reuse_gradient(tl_context *ctx, tl_node *node, size_t output, size_t input) {
    const tl_tensor *gradient = tl_gradient(node, output);
    return tl_owns_gradient(gradient) ? tl_pass_gradient(ctx, node, input, gradient) : TL_OK;
}

tl_status tl_accumulator(tl_context *ctx, tl_node *node, size_t input, tl_tensor **sum) {
    tl_variable *source = node->variables[input].source;
    if (source->gradient == NULL || !tl_owns_gradient(source->gradient)) {
        TL_TRY(TL_CALL(ctx, "tape", tl_renew_gradient(ctx, source)));
    }
    *sum = source->gradient;
    return TL_OK;
}

tl_tensor **tl_intermediate(tl_node *node) {
    tl_intermediates *all = node->intermediates;
    if (all->count == TL_MAX_INTERMEDIATES) {
        return NULL;
    }
    all->tensors[all->count] = NULL;
    return &all->tensors[all->count++];
}
