/* Checks that loading a model costs as much for each node at 10,000 nodes as at 500, whatever the
 * graph's shape. Cost is the basic blocks that the library runs, and the bytes that it allocates.
 */
#include "os/allocator.h"
#include "support/protobuf.h"
#include "support/sharing.h"

#include <stdio.h>
#include <stdlib.h>

enum { FEW = 500, MANY = 10000 };

/* Names have two more digits, and tables grow in steps. */
static const double MOST_BLOCK_GROWTH = 1.3, MOST_BYTE_GROWTH = 2;

/* Field numbers of onnx.proto. */
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_TYPE = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { GRAPH_NODE = 1, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { FLOAT = 1, BOOL = 9 };

typedef struct cost {
    uint64_t blocks, bytes;
} cost;

static cost spent;

/* The compiler calls this from each basic block of the counted objects. */
void __sanitizer_cov_trace_pc(void);
void __sanitizer_cov_trace_pc(void) {
    CHECK(++spent.blocks < UINT64_C(50000) * MANY);
}

static void *count_and_allocate(void *user, size_t size, size_t alignment) {
    spent.bytes += size;
    return tl_os_allocate(user, size, alignment);
}

static void put_name(message *to, int field, int value) {
    char name[16];
    snprintf(name, sizeof name, "v%06d", value);
    put_text(to, field, name);
}

/* An `input` or `output` of -1 is left for the caller to add. */
static message node_of(const char *type, int input, int output) {
    message node = {0};
    put_text(&node, NODE_TYPE, type);
    if (input >= 0) {
        put_name(&node, NODE_INPUT, input);
    }
    if (output >= 0) {
        put_name(&node, NODE_OUTPUT, output);
    }
    return node;
}

static void put_port(message *graph, int field, int value, int dtype) {
    message port = {0}, type = {0}, tensor = {0};
    put_name(&port, 1, value);
    put_integer(&tensor, 1, dtype);
    put_message(&type, 1, tensor);
    put_message(&port, 2, type);
    put_message(graph, field, port);
}

/* Each adds nodes from value 0, which is an input, to value `count`, which is an output. */
typedef void shape_fn(message *graph, int count);

static void reversed_chain(message *graph, int count) {
    for (int i = count; i > 0; i--) {
        put_message(graph, GRAPH_NODE, node_of("Sin", i - 1, i));
    }
}

static void identities(message *graph, int count) {
    for (int i = 1; i <= count; i++) {
        put_message(graph, GRAPH_NODE, node_of("Identity", i - 1, i));
        put_port(graph, GRAPH_OUTPUT, i, FLOAT);
    }
}

static void many_readers(message *graph, int count) {
    message sum = node_of("Sum", -1, count);
    for (int i = 1; i < count; i++) {
        put_message(graph, GRAPH_NODE, node_of("Sin", 0, i));
        put_name(&sum, NODE_INPUT, i);
    }
    put_message(graph, GRAPH_NODE, sum);
}

static void many_unread_outputs(message *graph, int count) {
    message split = node_of("Split", 0, -1);
    for (int i = 1; i <= count; i++) {
        put_name(&split, NODE_OUTPUT, i);
        put_message(graph, GRAPH_NODE, node_of("Sin", i, count + i));
    }
    put_message(graph, GRAPH_NODE, split);
}

static void many_inputs(message *graph, int count) {
    message sum = node_of("Sum", 0, count);
    for (int i = 1; i < count; i++) {
        put_port(graph, GRAPH_INPUT, i, FLOAT);
        put_name(&sum, NODE_INPUT, i);
    }
    put_message(graph, GRAPH_NODE, sum);
}

static void put_branch(message *node, const char *name, int input, int output) {
    message attribute = {0}, branch = {0};
    put_message(&branch, GRAPH_NODE, node_of("Sin", input, output));
    put_port(&branch, GRAPH_OUTPUT, output, FLOAT);
    put_text(&attribute, 1, name);
    put_integer(&attribute, 20, 5);
    put_message(&attribute, 6, branch);
    put_message(node, NODE_ATTRIBUTE, attribute);
}

static void branches(message *graph, int count) {
    put_port(graph, GRAPH_INPUT, count + 1, BOOL);
    for (int i = 1; i <= count; i++) {
        message node = node_of("If", count + 1, i);
        put_branch(&node, "then_branch", i - 1, count + 2);
        put_branch(&node, "else_branch", 0, count + 2);
        put_message(graph, GRAPH_NODE, node);
    }
}

static void calls(message *graph, int count) {
    for (int i = 1; i <= count; i++) {
        message node = node_of("F", i - 1, i);
        put_text(&node, NODE_DOMAIN, "local");
        put_message(graph, GRAPH_NODE, node);
    }
}

static void put_opset(message *to, int field, const char *domain, int version) {
    message opset = {0};
    put_text(&opset, 1, domain);
    put_integer(&opset, 2, version);
    put_message(to, field, opset);
}

static message model_of(shape_fn *shape, int count) {
    message model = {0}, graph = {0}, function = {0};
    put_port(&graph, GRAPH_INPUT, 0, FLOAT);
    put_port(&graph, GRAPH_OUTPUT, count, FLOAT);
    shape(&graph, count);
    put_text(&function, 1, "F");
    put_name(&function, 4, 0);
    put_name(&function, 5, 1);
    put_message(&function, 7, node_of("Sin", 0, 1));
    put_opset(&function, 9, "", 13);
    put_text(&function, 10, "local");
    put_integer(&model, 1, 8);
    put_message(&model, 7, graph);
    put_opset(&model, 8, "", 13);
    put_opset(&model, 8, "local", 1);
    put_message(&model, 25, function);
    return model;
}

static cost cost_of(tl_context *ctx, shape_fn *shape, int count) {
    message file = model_of(shape, count);
    tl_model *model;
    spent = (cost){0};
    CHECK_OK(ctx, tl_model_load_bytes(ctx, file.data, file.size, NULL, &model));
    tl_model_destroy(model);
    free(file.data);
    return spent;
}

static void compare(tl_context *ctx, const char *what, shape_fn *shape) {
    const cost few = cost_of(ctx, shape, FEW), many = cost_of(ctx, shape, MANY);
    const double blocks = (double)many.blocks / (double)few.blocks * FEW / MANY;
    const double bytes = (double)many.bytes / (double)few.bytes * FEW / MANY;
    printf("%-28s for each node, %.2f times the blocks and %.2f times the bytes\n", what, blocks,
           bytes);
    fflush(stdout);
    CHECK(few.blocks > FEW && blocks < MOST_BLOCK_GROWTH && bytes < MOST_BYTE_GROWTH);
}

int main(void) {
    const tl_runtime_options counting = {
        .size = sizeof counting, .allocate = count_and_allocate, .deallocate = tl_os_deallocate};
    const tl_context_options uncached = {.size = sizeof uncached, .flags = TL_CONTEXT_NO_CACHE};
    tl_runtime *runtime;
    tl_context *ctx;
    CHECK(tl_runtime_create(&counting, NULL, &runtime) == TL_OK);
    CHECK(tl_context_create(runtime, &uncached, NULL, &ctx) == TL_OK);
    compare(ctx, "a chain, in reverse", reversed_chain);
    compare(ctx, "identities, all outputs", identities);
    compare(ctx, "many readers of one value", many_readers);
    compare(ctx, "many unread outputs", many_unread_outputs);
    compare(ctx, "many inputs", many_inputs);
    compare(ctx, "branches", branches);
    compare(ctx, "function calls", calls);
    tl_context_destroy(ctx);
    tl_runtime_destroy(runtime);
    return 0;
}
