/* Decoding and validating a program, and opening its nodes. */
#include "runner/program/decode.h"

#include "core/byte_reader.h"
#include "runner/inner_context.h"
#include "runner/program/bind.h"
#include "runner/program/lifetimes.h"
#include "tensor/packed.h"

typedef struct decoder {
    tl_context *ctx;
    tl_model *model;
    tl_byte_reader bytes;
    uint32_t value_count, node_count; /* as the program states them */
    uint32_t next_value;
    tl_lifetimes lifetimes;
} decoder;

#define EXPECT(d, condition) \
    TL_REQUIRE((d)->ctx, condition, TL_ERR_FORMAT, "the packed model is damaged")

/* The fewest bytes that each takes, which bounds what a count can make us allocate. */
enum { NUMBER_BYTES = 4, PORT_BYTES = 16, NODE_BYTES = 28, LARGEST_PROGRAM = INT32_MAX };

static uint32_t number(decoder *d) {
    return (uint32_t)tl_byte_reader_number(&d->bytes, NUMBER_BYTES);
}

/* Reads a count of items of at least `least_bytes`, and makes room for them. */
static tl_status read_list(decoder *d, size_t least_bytes, size_t size, uint32_t *count,
                           void *pointer) {
    *count = number(d);
    EXPECT(d, tl_byte_reader_has(&d->bytes, *count, least_bytes));
    void *items = tl_arena_allocate(d->ctx, &d->model->arena, *count, size);
    memcpy(pointer, &items, sizeof items);
    return tl_allocated(items);
}

/* A list of numbers, or a text. */
static tl_status read_items(decoder *d, size_t size, size_t *count, const char **items) {
    *count = number(d);
    const char *start = tl_byte_reader_take(&d->bytes, *count, size);
    EXPECT(d, start != NULL);
    *items = tl_arena_bytes(d->ctx, &d->model->arena, start, *count * size);
    return tl_allocated(*items);
}

static tl_status read_text(decoder *d, const char **text) {
    size_t length = 0;
    return read_items(d, 1, &length, text);
}

/* For text that the model gives out. */
static tl_status read_utf8(decoder *d, const char **text) {
    TL_TRY(read_text(d, text));
    TL_REQUIRE(d->ctx, tl_check_utf8(d->ctx, "", *text) == TL_OK, TL_ERR_FORMAT, "%s is not UTF-8",
               tl_quote(*text).text);
    return TL_OK;
}

static tl_status read_port(decoder *d, tl_model_port *port) {
    TL_TRY(read_utf8(d, &port->name));
    port->dtype = number(d);
    port->flags = number(d);
    port->rank = number(d);
    EXPECT(d, port->dtype < TL_DTYPE_END && port->rank <= TL_MAX_RANK);
    for (size_t axis = 0; axis < port->rank; axis++) {
        port->shape[axis] = (int64_t)tl_byte_reader_number(&d->bytes, sizeof(int64_t));
        EXPECT(d, port->shape[axis] >= -1);
        TL_TRY(read_utf8(d, &port->dimensions[axis]));
        if (port->dimensions[axis][0] == '\0') {
            port->dimensions[axis] = NULL;
        }
    }
    return TL_OK;
}

static tl_status read_link(decoder *d, tl_link *link) {
    link->slot = number(d);
    EXPECT(d, link->slot < d->next_value && d->lifetimes.values[link->slot].is_in_scope);
    tl_note_read(&d->lifetimes, link);
    return TL_OK;
}

static tl_status read_body(decoder *d, tl_body *body);

static tl_status read_attribute(decoder *d, tl_attribute *attribute) {
    TL_TRY(read_text(d, &attribute->name));
    attribute->type = (tl_attribute_type)number(d);
    uint32_t word = 0;
    switch (attribute->type) {
    case TL_ATTR_INT:
        attribute->integer = (int64_t)tl_byte_reader_number(&d->bytes, sizeof(int64_t));
        return TL_OK;
    case TL_ATTR_FLOAT:
        word = number(d);
        memcpy(&attribute->real, &word, sizeof word);
        return TL_OK;
    case TL_ATTR_TEXT:
        return read_text(d, &attribute->text);
    case TL_ATTR_INTS:
        return read_items(d, sizeof(int64_t), &attribute->count, &attribute->text);
    case TL_ATTR_FLOATS:
        return read_items(d, sizeof(float), &attribute->count, &attribute->text);
    case TL_ATTR_TEXTS: {
        const char **texts = NULL;
        TL_TRY(read_list(d, NUMBER_BYTES, sizeof *texts, &word, &texts));
        attribute->texts = texts;
        for (; attribute->count < word; attribute->count++) {
            TL_TRY(read_text(d, &texts[attribute->count]));
        }
        return TL_OK;
    }
    case TL_ATTR_TENSOR:
        word = number(d);
        EXPECT(d, word != 0 && word <= d->model->constant_count);
        attribute->tensor = d->model->constants[word].tensor;
        return TL_OK;
    case TL_ATTR_GRAPH: {
        tl_body *body = tl_arena_allocate(d->ctx, &d->model->arena, 1, sizeof *body);
        TL_TRY(tl_allocated(body));
        attribute->body = body;
        return read_body(d, body);
    }
    default:
        EXPECT(d, attribute->type == TL_ATTR_IGNORED);
        return TL_OK;
    }
}

static tl_status read_operator(decoder *d, tl_instruction *node) {
    const char *domain = NULL, *type = NULL;
    TL_TRY(read_utf8(d, &node->name));
    TL_TRY(read_text(d, &domain));
    TL_TRY(read_text(d, &type));
    node->opset = (int32_t)number(d);
    bool is_known = false;
    node->op = tl_find_operator(domain, type, node->opset, &is_known);
    EXPECT(d, node->op != NULL && d->model->node_count < d->node_count);
    node->number = d->model->node_count++;
    d->model->nodes[node->number] = node;
    return TL_OK;
}

static tl_status read_node(decoder *d, tl_instruction *node) {
    TL_TRY(read_operator(d, node));
    tl_link *inputs = NULL;
    TL_TRY(read_list(d, NUMBER_BYTES, sizeof *inputs, &node->input_count, &inputs));
    node->inputs = inputs;
    for (size_t i = 0; i < node->input_count; i++) {
        TL_TRY(read_link(d, &inputs[i]));
    }
    node->output_count = number(d);
    tl_attribute *attributes = NULL;
    TL_TRY(read_list(d, NUMBER_BYTES, sizeof *attributes, &node->attribute_count, &attributes));
    node->attributes = attributes;
    EXPECT(d, node->attribute_count <= TL_MAX_ATTRIBUTES);
    for (size_t i = 0; i < node->attribute_count; i++) {
        TL_TRY(read_attribute(d, &attributes[i]));
    }
    EXPECT(d, node->output_count <= d->value_count - d->next_value);
    tl_link *outputs =
        tl_arena_allocate(d->ctx, &d->model->arena, node->output_count, sizeof *outputs);
    TL_TRY(tl_allocated(outputs));
    node->outputs = outputs;
    for (size_t i = 0; i < node->output_count; i++) {
        outputs[i].slot = d->next_value++;
        tl_note_made(&d->lifetimes, outputs[i].slot, &outputs[i]);
        EXPECT(d, tl_byte_reader_number(&d->bytes, 1) == 0);
    }
    return TL_OK;
}

static tl_status read_outputs(decoder *d, tl_body *body) {
    tl_model_port *ports = NULL;
    TL_TRY(read_list(d, PORT_BYTES, sizeof *ports, &body->output_count, &ports));
    tl_link *links = tl_arena_allocate(d->ctx, &d->model->arena, body->output_count, sizeof *links);
    TL_TRY(tl_allocated(links));
    body->output_ports = ports;
    body->outputs = links;
    for (size_t i = 0; i < body->output_count; i++) {
        TL_TRY(read_port(d, &ports[i]));
        TL_TRY(read_link(d, &links[i]));
    }
    body->first_result = d->model->slot_count;
    d->model->slot_count += body->output_count;
    return TL_OK;
}

static tl_status read_body(decoder *d, tl_body *body) {
    tl_lifetimes *lifetimes = &d->lifetimes;
    EXPECT(d, lifetimes->depth <= TL_MAX_MODEL_DEPTH);
    tl_instruction **current = &lifetimes->current[++lifetimes->depth];
    tl_model_port *ports = NULL;
    TL_TRY(read_list(d, PORT_BYTES, sizeof *ports, &body->input_count, &ports));
    EXPECT(d, body->input_count <= d->value_count - d->next_value);
    body->input_ports = ports;
    body->first_input = d->next_value;
    for (size_t i = 0; i < body->input_count; i++) {
        TL_TRY(read_port(d, &ports[i]));
        tl_note_made(lifetimes, d->next_value++, NULL);
    }
    TL_TRY(read_list(d, NODE_BYTES, sizeof *body->nodes, &body->node_count, &body->nodes));
    for (size_t i = 0; i < body->node_count; i++) {
        *current = &body->nodes[i];
        TL_TRY(read_node(d, *current));
    }
    *current = NULL;
    TL_TRY(read_outputs(d, body));
    lifetimes->depth--;
    return tl_end_lifetimes(d->ctx, lifetimes, &d->model->arena, body);
}

static tl_status read_header(decoder *d) {
    const char *magic = tl_byte_reader_take(&d->bytes, 1, sizeof TL_LAYER_MAGIC);
    const char *kind = tl_byte_reader_take(&d->bytes, 1, sizeof TL_PROGRAM_KIND);
    TL_REQUIRE(d->ctx,
               magic != NULL && kind != NULL &&
                   memcmp(magic, TL_LAYER_MAGIC, sizeof TL_LAYER_MAGIC) == 0 &&
                   memcmp(kind, TL_PROGRAM_KIND, sizeof TL_PROGRAM_KIND) == 0,
               TL_ERR_FORMAT, "this is not a packed model");
    const char *release = NULL;
    TL_TRY(read_text(d, &release));
    TL_REQUIRE(d->ctx, strcmp(release, tl_version()) == 0, TL_ERR_VERSION,
               "the model was packed by release %s, and this is %s", tl_quote(release).text,
               tl_version());
    TL_REQUIRE(d->ctx, number(d) == d->ctx->isa, TL_ERR_VERSION,
               "the model was packed for another instruction set");
    d->value_count = number(d);
    d->node_count = number(d);
    EXPECT(d, d->value_count >= d->next_value && d->bytes.bytes <= LARGEST_PROGRAM &&
                  tl_byte_reader_has(&d->bytes, d->value_count - d->next_value, 1) &&
                  tl_byte_reader_has(&d->bytes, d->node_count, NODE_BYTES));
    return TL_OK;
}

static tl_status add_once(decoder *d, tl_string_map *map, const char *name, const void *value) {
    return tl_string_map_find(map, name) != NULL
               ? TL_OK
               : tl_string_map_add(d->ctx, map, name, (void *)value);
}

static tl_status read_description(decoder *d) {
    tl_model *model = d->model;
    for (uint32_t left = number(d); left > 0; left--) {
        const char *key = NULL, *value = NULL;
        TL_TRY(read_utf8(d, &key));
        TL_TRY(read_utf8(d, &value));
        TL_TRY(add_once(d, &model->metadata, key, value));
    }
    uint32_t count = 0;
    TL_TRY(read_list(d, NUMBER_BYTES, sizeof *model->operators, &count, &model->operators));
    for (; model->operator_count < count; model->operator_count++) {
        tl_model_operator *usage = &model->operators[model->operator_count];
        TL_TRY(read_utf8(d, &usage->name));
        usage->loaded = number(d);
        usage->optimized = number(d);
    }
    return TL_OK;
}

static tl_status index_ports(decoder *d) {
    tl_model *model = d->model;
    const tl_body *main = &model->main;
    model->defaults = tl_arena_allocate(d->ctx, &model->arena, main->input_count, sizeof(uint32_t));
    TL_TRY(tl_allocated(model->defaults));
    model->froze_weights = number(d) != 0;
    for (size_t i = 0; i < main->input_count; i++) {
        model->defaults[i] = number(d);
        EXPECT(d, model->defaults[i] <= model->constant_count);
        TL_TRY(add_once(d, &model->inputs, main->input_ports[i].name, &main->input_ports[i]));
    }
    for (size_t i = 0; i < main->output_count; i++) {
        TL_TRY(add_once(d, &model->outputs, main->output_ports[i].name, &main->output_ports[i]));
    }
    return TL_OK;
}

static tl_status keep_tensors(decoder *d, const tl_tensor *const *tensors, size_t count) {
    tl_model *model = d->model;
    model->program = tensors[0];
    TL_TRY(tl_arena_keep_tensor(d->ctx, &model->arena, &model->program));
    model->constants = tl_arena_allocate(d->ctx, &model->arena, count, sizeof(tl_value));
    TL_TRY(tl_allocated(model->constants));
    for (size_t i = 1; i < count; i++) {
        const tl_tensor *constant = tensors[i];
        TL_TRY(tl_arena_keep_tensor(d->ctx, &model->arena, &constant));
        model->constants[i] = (tl_value){.tensor = (tl_tensor *)constant, .is_borrowed = true};
    }
    model->constant_count = (uint32_t)count - 1;
    return TL_OK;
}

static tl_status open_node(decoder *d, tl_instruction *node, tl_value *slots) {
    tl_context *ctx = d->ctx;
    TL_TRY(tl_check_arity(ctx, node));
    TL_TRY(
        tl_bind_attributes(ctx, node->op, (tl_attribute *)node->attributes, node->attribute_count));
    TL_TRY(tl_perform(ctx, TL_CHECK_NODE, node, slots));
    node->state = tl_arena_allocate(ctx, &d->model->arena, 1, node->op->state_size);
    TL_TRY(tl_allocated(node->state));
    return tl_perform(ctx, TL_OPEN_NODE, node, slots);
}

static tl_status open_nodes(decoder *d) {
    const tl_model *model = d->model;
    tl_value *slots = tl_allocate(d->ctx, d->value_count * sizeof *slots);
    TL_TRY(tl_allocated(slots));
    for (size_t i = 0; i < d->value_count; i++) {
        slots[i] = model->constants[i <= model->constant_count ? i : 0];
    }
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < model->node_count; i++) {
        tl_instruction *node = model->nodes[i];
        status = open_node(d, node, slots);
        if (status != TL_OK) {
            tl_blame_node(d->ctx, status, node->name, node->op->name);
        }
    }
    tl_release(slots);
    return status;
}

/* FNV-1a. */
static uint64_t hash_of(const tl_byte_reader *bytes) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < bytes->bytes; i++) {
        hash = (hash ^ (unsigned char)bytes->data[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

static tl_status decode(decoder *d, const tl_tensor *const *tensors, size_t count) {
    tl_model *model = d->model;
    TL_TRY(read_header(d));
    TL_TRY(keep_tensors(d, tensors, count));
    TL_TRY(read_description(d));
    model->hash = hash_of(&d->bytes);
    model->slot_count = d->value_count;
    model->nodes = tl_arena_allocate(d->ctx, &model->arena, d->node_count, sizeof(void *));
    TL_TRY(tl_allocated(model->nodes));
    d->lifetimes.values = tl_allocate(d->ctx, d->value_count * sizeof(tl_lifetime));
    TL_TRY(tl_allocated(d->lifetimes.values));
    for (uint32_t slot = 0; slot < count; slot++) {
        tl_note_made(&d->lifetimes, slot, NULL);
    }
    TL_TRY(read_body(d, &model->main));
    TL_TRY(index_ports(d));
    EXPECT(d, d->bytes.needed == 0 && d->bytes.at == d->bytes.bytes);
    return open_nodes(d);
}

tl_status tl_decode_model(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                          tl_model **out) {
    decoder d = {.ctx = ctx,
                 .model = tl_object_allocate(ctx, sizeof(tl_model)),
                 .bytes = {.data = tensors[0]->data, .bytes = tl_bytes(tensors[0])},
                 .next_value = (uint32_t)count};
    TL_TRY(tl_allocated(d.model));
    const tl_status status = decode(&d, tensors, count);
    tl_release(d.lifetimes.values);
    if (status != TL_OK) {
        tl_model_destroy(d.model);
        return status;
    }
    *out = d.model;
    return TL_OK;
}
