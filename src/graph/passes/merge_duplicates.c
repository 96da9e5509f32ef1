/* Common subexpression elimination: a node that repeats an earlier one of its graph gives way to
 * it. Nodes are looked up by a text that spells out all that their results depend on. */
#include "graph/passes/pass.h"

/* A node with a longer key is left alone. A constant of few bytes is known by its contents. */
enum { KEY_BYTES = 1024, SMALL_BYTES = 64 };

typedef struct key {
    size_t length; /* past the end if the node has no key */
    char text[KEY_BYTES + 1];
} key;

static void append(key *to, const void *bytes, size_t count) {
    const size_t start = to->length;
    to->length = tl_size_sum(start, tl_size_sum(tl_size_product(count, 2), 1));
    uint8_t copy[KEY_BYTES / 2];
    if (to->length <= KEY_BYTES) {
        memcpy(copy, count != 0 ? bytes : "", count);
        for (size_t i = 0; i < count; i++) {
            to->text[start + 2 * i] = (char)('a' + (copy[i] >> 4));
            to->text[start + 2 * i + 1] = (char)('a' + (copy[i] & 15));
        }
        memcpy(to->text + to->length - 1, " ", 2);
    }
}

static void append_tensor(key *to, const tl_tensor *x) {
    append(to, &(uint8_t){(uint8_t)x->dtype}, 1);
    append(to, x->shape, x->rank * sizeof *x->shape);
    if (x->data != NULL) {
        append(to, x->data, tl_bytes(x));
    } else {
        to->length = SIZE_MAX;
    }
}

static void append_attribute(key *to, const tl_attribute *attribute) {
    append(to, attribute->name, strlen(attribute->name));
    switch (attribute->type) {
    case TL_ATTR_INT:
        append(to, &attribute->integer, sizeof attribute->integer);
        break;
    case TL_ATTR_FLOAT:
        append(to, &attribute->real, sizeof attribute->real);
        break;
    case TL_ATTR_TEXT:
        append(to, attribute->text, strlen(attribute->text));
        break;
    case TL_ATTR_INTS:
        append(to, attribute->ints, attribute->count * sizeof *attribute->ints);
        break;
    case TL_ATTR_FLOATS:
        append(to, attribute->floats, attribute->count * sizeof *attribute->floats);
        break;
    case TL_ATTR_TENSOR:
        append_tensor(to, attribute->tensor);
        break;
    default:
        to->length = SIZE_MAX;
    }
}

tl_status tl_merge_duplicates(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    const uintptr_t head[] = {(uintptr_t)node->graph, (uintptr_t)node->op, (uintptr_t)node->opset,
                              node->input_count, node->output_count};
    key name;
    name.length = node->op->flags & TL_RANDOM ? SIZE_MAX : 0;
    append(&name, head, sizeof head);
    for (size_t i = 0; i < node->input_count; i++) {
        const tl_tensor *constant = tl_node_constant(node, i);
        if (constant != NULL && tl_bytes(constant) <= SMALL_BYTES) {
            append_tensor(&name, constant);
        } else {
            append(&name, &(uintptr_t){(uintptr_t)tl_node_input(node, i)}, sizeof(uintptr_t));
        }
    }
    for (size_t i = 0; i < node->attribute_count; i++) {
        append_attribute(&name, &node->attributes[i]);
    }
    if (name.length > KEY_BYTES) {
        return TL_OK;
    }
    tl_string_map_entry *entry = tl_string_map_find(&sweep->seen, name.text);
    if (entry == NULL) {
        return tl_string_map_add(ctx, &sweep->seen, name.text, node);
    }
    const tl_graph_node *earlier = entry->value;
    if (earlier->is_removed) {
        entry->value = node;
        return TL_OK;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        tl_graph_replace(node->outputs[i], earlier->outputs[i]);
    }
    return TL_OK;
}
