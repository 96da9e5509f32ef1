/* The editable graph, between a file and a model. build.h makes one, and edit.h changes it.
 *
 * Read the fields freely, and change them only through those functions. Nodes and values stay
 * readable until the module is destroyed, even after they are removed. */
#ifndef TL_GRAPH_GRAPH_H
#define TL_GRAPH_GRAPH_H

#include "runner/arena.h"
#include "runner/attribute.h"
#include "runner/operator.h"
#include "tenlane/model.h"
#include "tensor/bundle.h"

typedef struct tl_module tl_module;
typedef struct tl_graph tl_graph;
typedef struct tl_graph_node tl_graph_node;
typedef struct tl_graph_value tl_graph_value;

/* One input of a node, and a link in the list of its value's readers. */
typedef struct tl_graph_use {
    tl_graph_value *value; /* NULL if the input is left out */
    tl_graph_node *node;   /* in the value's graph, or in a subgraph of that at any depth */
    struct tl_graph_use *previous, *next;
} tl_graph_use;

struct tl_graph_value {
    const char *name; /* for messages only; may be empty */
    tl_graph *graph;
    tl_graph_node *producer; /* NULL for an input or a constant */
    size_t output;           /* its index among the producer's outputs */
    tl_graph_use *uses;      /* being an output of a graph is a use, by the graph's `sink` */
    size_t use_count;

    /* A constant, row-major and read-only, or NULL. One of more than TL_EAGER_ELEMENTS may have no
     * data before tl_graph_read. */
    tl_tensor *constant;
    tl_lazy_tensor lazy;

    /* What is certain for every run: 0 and -1 if unknown. They are set for constants and for the
     * model's inputs, and passes may work out more. */
    tl_dtype dtype;
    int32_t rank;
    void *note; /* for the pass that is running */

    const char *unsupported;  /* why the model is refused if anything reads this value */
    tl_graph_value *fallback; /* of an input of the model: the constant that is its default */
    bool is_input, is_defined;
    uint32_t slot;
    tl_graph_value *image, *next_in_module;
};

enum { TL_EAGER_ELEMENTS = 1024 };

struct tl_graph_node {
    const tl_operator *op; /* NULL for a sink, and before the graph is resolved */
    const char *name, *type, *domain, *overload;
    int32_t opset;
    bool is_removed;
    tl_graph *graph;
    tl_graph_node *previous, *next; /* in topological order; a removed node keeps its `next` */
    tl_graph_use *inputs;
    tl_graph_value **outputs; /* none is NULL: one that is left out has no uses */
    tl_attribute *attributes; /* a TL_ATTR_GRAPH is a subgraph */
    size_t input_count, output_count, attribute_count;
    void *note; /* for the pass that is running */
    size_t output_uses, waiting, call_depth;
    tl_graph_node *next_in_work;
};

struct tl_graph {
    tl_module *module;
    tl_graph_node *owner; /* the node that has it as an attribute, or NULL */
    tl_graph_node *first, *last;
    tl_graph_value **inputs;
    size_t input_count;
    tl_graph_node sink; /* its inputs are the graph's outputs; it is not in the list */

    tl_model_port *input_ports, *output_ports; /* as the file declares them */

    tl_string_map names;
    bool is_being_copied;
    tl_graph *next_in_module;
};

/* Everything that one file holds. */
struct tl_module {
    tl_graph *main;
    tl_model_options options;
    int64_t ir_version; /* before 4, an initializer is a constant even if it is an input too */
    tl_arena arena;     /* which the reader and passes may use too */
    tl_string_map metadata, functions, refusals;
    tl_string_map usage; /* a tl_model_operator for each operator */
    tl_graph *graphs;
    tl_graph_value *values;
    size_t node_count; /* ever made, for the limit */
    bool is_resolved;
    bool froze_weights; /* that were inputs, though no flag asked for that */
};

/* What to make a node of. Everything is copied, except subgraphs, which the node adopts. */
typedef struct tl_node_spec {
    const char *type;
    const char *domain; /* NULL or "" is the standard one; internal operators are in "tenlane" */
    const char *name, *overload;   /* may be NULL */
    int32_t opset;                 /* of that domain; a pass may give 0 for the newest */
    tl_graph_value *const *inputs; /* NULL for one that is left out */
    size_t input_count;
    size_t output_count;
    const tl_attribute *attributes;
    size_t attribute_count;
} tl_node_spec;

/* Input `index` of a node, or NULL if it is left out or past the end. */
static inline tl_graph_value *tl_node_input(const tl_graph_node *node, size_t index) {
    return index < node->input_count ? node->inputs[index].value : NULL;
}

/* That input's constant, or NULL. */
static inline const tl_tensor *tl_node_constant(const tl_graph_node *node, size_t index) {
    const tl_graph_value *value = tl_node_input(node, index);
    return value != NULL ? value->constant : NULL;
}

/* Whether `node`, which may be NULL, is this operator. */
static inline bool tl_node_is_in(const tl_graph_node *node, tl_domain domain, const char *type) {
    return node != NULL && node->op != NULL && node->op->domain == domain &&
           strcmp(node->op->name, type) == 0;
}

static inline bool tl_node_is(const tl_graph_node *node, const char *type) {
    return tl_node_is_in(node, TL_DOMAIN_ONNX, type);
}

static inline const tl_attribute *tl_node_attr(const tl_graph_node *node, const char *name) {
    return tl_find_attribute(node->attributes, node->attribute_count, name);
}

static inline int64_t tl_node_int(const tl_graph_node *node, const char *name, int64_t fallback) {
    const tl_attribute *attribute = tl_node_attr(node, name);
    return attribute != NULL ? attribute->integer : fallback;
}

static inline float tl_node_float(const tl_graph_node *node, const char *name, float fallback) {
    const tl_attribute *attribute = tl_node_attr(node, name);
    return attribute != NULL ? attribute->real : fallback;
}

static inline tl_ints tl_node_ints(const tl_graph_node *node, const char *name) {
    const tl_attribute *attribute = tl_node_attr(node, name);
    return attribute != NULL ? (tl_ints){attribute->ints, attribute->count} : (tl_ints){0};
}

/* The node that reads `value`, if there is just one use, and that by an operator in its graph. */
static inline tl_graph_node *tl_sole_reader(const tl_graph_value *value) {
    tl_graph_node *node = value->use_count == 1 ? value->uses->node : NULL;
    return node != NULL && node->op != NULL && node->graph == value->graph ? node : NULL;
}

/* The next node that is still there, after one that may have been removed:
 *     for (tl_graph_node *node = graph->first; node != NULL; node = tl_next_node(node)) */
static inline tl_graph_node *tl_next_node(const tl_graph_node *node) {
    tl_graph_node *next = node->next;
    while (next != NULL && next->is_removed) {
        next = next->next;
    }
    return next;
}

#endif
