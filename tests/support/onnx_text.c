/* The parser of onnx_text.h's notation. The field numbers are those of onnx.proto. */
#include "support/onnx_text.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct word {
    char text[96];
} word;

typedef enum { RAW, PACKED, UNPACKED } encoding;

typedef struct parser {
    const char *text, *at;
    const tl_tensor *const *tensors;
    size_t next_input, temporaries;
    encoding storage;
    bool declares_inputs, in_function;
    int depth;
    int64_t ir_version;
    message defined, undefined, domains; /* lists of words */
    message inputs, opsets, trailer;
} parser;

typedef struct scope {
    message nodes, initializers, inputs;
    message outputs, last_outputs; /* encoded, and a list of words */
} scope;

enum { FLOAT = 1, INT64 = 7, STRING = 8, HALF = 10, DOUBLE = 11, BFLOAT = 16 };

static const struct onnx_dtype {
    const char *name;
    int code;
    size_t size;
} dtypes[] = {{"f32", 1, 4}, {"f64", 11, 8}, {"f16", 10, 2}, {"bf16", 16, 2}, {"i8", 3, 1},
              {"i16", 5, 2}, {"i32", 6, 4},  {"i64", 7, 8},  {"u8", 2, 1},    {"bool", 9, 1},
              {"u16", 4, 2}, {"u32", 12, 4}, {"u64", 13, 8}, {"str", 8, 1},   {"c64", 14, 8},
              {"f8", 17, 1}, {"u4", 21, 1},  {"i4", 22, 1}};
typedef const struct onnx_dtype *dtype;

static dtype dtype_named(const char *name) {
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        if (strcmp(dtypes[i].name, name) == 0) {
            return &dtypes[i];
        }
    }
    return NULL;
}

/* Tokens. */

static _Noreturn void expected(const parser *p, const char *what) {
    fprintf(stderr, "ONNX text: expected %s at `%.40s` in `%.400s`\n", what, p->at, p->text);
    abort();
}

static char peek(parser *p) {
    p->at += strspn(p->at, " \n");
    return *p->at;
}

static bool take(parser *p, char mark) {
    bool found = peek(p) == mark;
    p->at += found;
    return found;
}

static void expect(parser *p, char mark) {
    if (!take(p, mark)) {
        expected(p, (char[]){mark, 0});
    }
}

/* Empty if no name follows. */
static word peek_word(parser *p) {
    word found = {0};
    if (isalpha(peek(p)) || *p->at == '_') {
        for (size_t i = 0; i + 1 < sizeof found.text && p->at[i] != '\0' &&
                           (isalnum(p->at[i]) || strchr("_./:", p->at[i]) != NULL);
             i++) {
            found.text[i] = p->at[i];
        }
    }
    return found;
}

static word take_word(parser *p) {
    word found = peek_word(p);
    p->at += strlen(found.text);
    return found;
}

static char peek_after_word(const parser *p) {
    parser ahead = *p;
    take_word(&ahead);
    return peek(&ahead);
}

static bool take_keyword(parser *p, const char *keyword) {
    char next = peek_after_word(p);
    bool found = strcmp(peek_word(p).text, keyword) == 0 && next != '=' && next != ',';
    p->at += found ? strlen(keyword) : 0;
    return found;
}

typedef struct number {
    double real;
    int64_t whole;
    bool is_real;
} number;

static bool starts_number(parser *p) {
    word name = peek_word(p);
    return isdigit(peek(p)) || *p->at == '-' || !strcmp(name.text, "inf") ||
           !strcmp(name.text, "nan");
}

static number take_number(parser *p) {
    if (!starts_number(p)) {
        expected(p, "a number");
    }
    char *real_end, *whole_end;
    number found = {strtod(p->at, &real_end), strtoll(p->at, &whole_end, 10), false};
    found.is_real = real_end != whole_end;
    p->at = real_end;
    return found;
}

static void put_string(parser *p, message *to, int field) {
    expect(p, '"');
    size_t length = strcspn(p->at, "\"");
    put_bytes(to, field, p->at, length);
    p->at += length;
    expect(p, '"');
}

/* For a loop over a list: takes the comma before an item, or else the closing mark. */
static bool has_item(parser *p, size_t index, char closing) {
    if (take(p, closing)) {
        return false;
    }
    if (index != 0) {
        expect(p, ',');
    }
    return true;
}

static bool list_is_real(const parser *p) {
    return strcspn(p->at, ".ein") < strcspn(p->at, "]");
}

static void add_word(message *list, word name) {
    put_raw(list, &name, sizeof name);
}

static bool has_word(const message *list, word name) {
    for (size_t at = 0; at < list->size; at += sizeof name) {
        if (strcmp(list->data + at, name.text) == 0) {
            return true;
        }
    }
    return false;
}

/* Tensors. */

typedef struct literal {
    dtype type;
    size_t rank;
    int64_t shape[16];
    message elements, external, indices;
    bool is_sparse;
} literal;

/* Rounds toward zero. */
static uint16_t half_bits(double value) {
    int exponent = value == 0 || !isfinite(value) ? -14 : ilogb(value);
    exponent = exponent < -14 ? -14 : exponent;
    int bits = isnan(value) ? 0x7E00
               : fabs(value) >= 65536
                   ? 0x7C00
                   : (exponent + 14) * 1024 + (int)ldexp(fabs(value), 10 - exponent);
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

static void add_element(literal *x, number value) {
    float single = (float)value.real;
    uint16_t half = half_bits(value.real);
    int code = x->type->code;
    const void *bits = code == FLOAT    ? (const void *)&single
                       : code == DOUBLE ? (const void *)&value.real
                       : code == HALF   ? (const void *)&half
                       : code == BFLOAT ? (const void *)((char *)&single + 2)
                                        : &value.whole;
    put_raw(&x->elements, bits, x->type->size);
}

static int64_t count_of(const literal *x) {
    uint64_t count = 1;
    for (size_t axis = 0; axis < x->rank; axis++) {
        count *= (uint64_t)x->shape[axis];
    }
    return (int64_t)count;
}

static void fill_randomly(literal *x, uint64_t state) {
    int64_t mask = x->type == dtype_named("bool") ? 1 : -1;
    for (int64_t left = count_of(x); left > 0; left--) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        int64_t drawn = (int64_t)((state ^ state >> 32) * 0x9E3779B97F4A7C15U >> 40);
        add_element(x, (number){(double)drawn / (1 << 23) - 1, (drawn % 256 - 128) & mask, false});
    }
}

static void take_values(parser *p, literal *x) {
    number last = {0};
    size_t count = 0;
    for (; has_item(p, count, '}'); count++) {
        add_element(x, last = take_number(p));
    }
    x->is_sparse = take_keyword(p, "at");
    if (x->is_sparse) {
        expect(p, '[');
        for (size_t i = 0; has_item(p, i, ']'); i++) {
            put_raw(&x->indices, &(int64_t){take_number(p).whole}, sizeof(int64_t));
        }
    }
    for (int64_t left = count == 1 && !x->is_sparse ? count_of(x) : 0; left > 1; left--) {
        add_element(x, last);
    }
}

static void take_location(parser *p, literal *x) {
    static const char *const keys[] = {"location", "offset", "length"};
    for (size_t i = 0; i == 0 || (i < 3 && starts_number(p)); i++) {
        message entry = {0};
        put_text(&entry, 1, keys[i]);
        if (i == 0) {
            put_string(p, &entry, 2);
        } else {
            const char *start = p->at;
            take_number(p);
            put_bytes(&entry, 2, start, (size_t)(p->at - start));
        }
        put_message(&x->external, 13, entry);
    }
    put_integer(&x->external, 14, 1);
}

static literal copy_of(const tl_tensor *tensor) {
    literal x = {dtype_named(tl_dtype_name(tl_tensor_dtype(tensor))),
                 .rank = tl_tensor_rank(tensor)};
    memcpy(x.shape, tl_tensor_shape(tensor), x.rank * sizeof *x.shape);
    for (int64_t i = 0; i < tl_tensor_count(tensor); i++) {
        int64_t offset = 0, rest = i;
        for (size_t axis = x.rank; axis-- > 0; rest /= x.shape[axis]) {
            offset += rest % x.shape[axis] * tl_tensor_strides(tensor)[axis];
        }
        put_raw(&x.elements, (const char *)tl_tensor_data(tensor) + offset * (int64_t)x.type->size,
                x.type->size);
    }
    return x;
}

static bool starts_typed_tensor(parser *p) {
    return peek(p) == '$' || (dtype_named(peek_word(p).text) != NULL && peek_after_word(p) == '[');
}

static bool starts_tensor(parser *p) {
    return starts_typed_tensor(p) || starts_number(p) || peek(p) == '[';
}

static literal take_tensor(parser *p) {
    literal x = {0};
    if (p->tensors != NULL && take(p, '$')) {
        return copy_of(p->tensors[take_number(p).whole]);
    }
    if (starts_number(p)) {
        number value = take_number(p);
        x.type = dtype_named(value.is_real ? "f32" : "i64");
        add_element(&x, value);
    } else if (take(p, '[')) {
        x = (literal){dtype_named(list_is_real(p) ? "f32" : "i64"), .rank = 1};
        for (; has_item(p, (size_t)x.shape[0], ']'); x.shape[0]++) {
            add_element(&x, take_number(p));
        }
    } else {
        x.type = dtype_named(take_word(p).text);
        for (expect(p, '['); has_item(p, x.rank, ']'); x.rank++) {
            x.shape[x.rank] = take_number(p).whole;
        }
        if (take(p, '~')) {
            fill_randomly(&x, (uint64_t)take_number(p).whole);
        } else if (take(p, '@')) {
            take_location(p, &x);
        } else {
            expect(p, '{');
            take_values(p, &x);
        }
    }
    return x;
}

/* A repeated field of floats or of integers, whose elements have `size` bytes. */
static void put_list(const parser *p, message *to, int field, const void *elements, size_t bytes,
                     size_t size, bool is_real, bool is_signed) {
    message packed = {0};
    for (size_t at = 0; at < bytes; at += size) {
        const char *element = (const char *)elements + at;
        int64_t whole = is_signed && (element[size - 1] & 0x80) != 0 ? -1 : 0;
        memcpy(&whole, element, size);
        if (p->storage == PACKED) {
            is_real ? put_raw(&packed, element, size) : put_varint(&packed, (uint64_t)whole);
        } else {
            is_real ? put_fixed(to, field, element, size) : put_integer(to, field, whole);
        }
    }
    if (packed.data != NULL) {
        put_message(to, field, packed);
    }
}

static message dense_proto(const parser *p, literal x, const char *name) {
    message tensor = {0};
    int code = x.type->code;
    put_list(p, &tensor, 1, x.shape, 8 * x.rank, 8, false, true);
    put_integer(&tensor, 2, code);
    if (p->storage != RAW) {
        int field = code == FLOAT ? 4 : code == DOUBLE ? 10 : code == INT64 ? 7 : 5;
        put_list(p, &tensor, field, x.elements.data, x.elements.size, x.type->size,
                 code == FLOAT || code == DOUBLE, x.type->name[0] == 'i');
    }
    put_text(&tensor, 8, name);
    if (p->storage == RAW && x.external.size == 0) {
        put_bytes(&tensor, 9, x.elements.data, x.elements.size);
    }
    put_fields(&tensor, x.external);
    free(x.elements.data);
    return tensor;
}

/* A TensorProto, or a SparseTensorProto. */
static message tensor_proto(const parser *p, literal x, const char *name) {
    if (!x.is_sparse) {
        return dense_proto(p, x, name);
    }
    int64_t count = (int64_t)(x.elements.size / x.type->size), listed = (int64_t)x.indices.size / 8;
    literal values = {x.type, 1, {count}, .elements = x.elements};
    literal indices = {dtype_named("i64"),
                       listed == count ? 1 : 2,
                       {count, count != 0 ? listed / count : 0},
                       .elements = x.indices};
    message sparse = {0};
    put_message(&sparse, 1, dense_proto(p, values, name));
    put_message(&sparse, 2, dense_proto(p, indices, ""));
    put_list(p, &sparse, 3, x.shape, 8 * x.rank, 8, false, true);
    return sparse;
}

static void put_tensor_attribute(const parser *p, message *attribute, literal x) {
    put_message(attribute, x.is_sparse ? 22 : 5, tensor_proto(p, x, ""));
    put_integer(attribute, 20, x.is_sparse ? 11 : 4);
}

/* Names and types. */

static void define(parser *p, word name) {
    if (!p->declares_inputs) {
        add_word(&p->defined, name);
    }
}

static word temporary(parser *p) {
    word name = {0};
    snprintf(name.text, sizeof name.text, "%%%zu", p->temporaries++);
    return name;
}

static message take_type(parser *p) { // NOLINT(misc-no-recursion)
    message type = {0}, inner = {0}, shape = {0};
    word kind = take_word(p);
    if (take(p, '(')) {
        put_message(&inner, 1, take_type(p));
        expect(p, ')');
        put_message(&type, strcmp(kind.text, "seq") == 0 ? 4 : 9, inner);
        return type;
    }
    dtype element = dtype_named(kind.text);
    if (element == NULL) {
        expected(p, "a type");
    }
    put_integer(&inner, 1, element->code);
    if (take(p, '[')) {
        for (size_t axis = 0; has_item(p, axis, ']'); axis++) {
            message dimension = {0};
            if (starts_number(p)) {
                put_integer(&dimension, 1, take_number(p).whole);
            } else if (!take(p, '?')) {
                put_text(&dimension, 2, take_word(p).text);
            }
            put_message(&shape, 1, dimension);
        }
        put_message(&inner, 2, shape);
    }
    put_message(&type, 1, inner);
    return type;
}

bool onnx_embeds(const char *text, size_t index) {
    for (const char *at = strchr(text, '$'); at != NULL; at = strchr(at + 1, '$')) {
        if (strtoul(at + 1, NULL, 10) == index) {
            return true;
        }
    }
    return false;
}

/* Makes an undefined name the model's next input. */
static void use(parser *p, word name) {
    if (p->declares_inputs || p->in_function || name.text[0] == '\0' ||
        has_word(&p->defined, name) || has_word(&p->undefined, name)) {
        return;
    }
    add_word(&p->undefined, name);
    while (onnx_embeds(p->text, p->next_input)) {
        p->next_input++;
    }
    const tl_tensor *given = p->tensors != NULL ? p->tensors[p->next_input] : NULL;
    word type = {"f32"};
    if (given != NULL) {
        p->next_input++;
        snprintf(type.text, sizeof type.text, "%s[%.*s]", tl_dtype_name(tl_tensor_dtype(given)),
                 tl_tensor_rank(given) != 0 ? 2 * (int)tl_tensor_rank(given) - 1 : 0,
                 "?,?,?,?,?,?,?,?");
    }
    message info = {0};
    put_text(&info, 1, name.text);
    put_message(&info, 2, take_type(&(parser){.text = type.text, .at = type.text}));
    put_message(&p->inputs, 11, info);
}

/* `field` is a graph's 11 or 12. A function's outputs are bare names. */
static void take_declarations(parser *p, message *to, int field) {
    do {
        word name = take_word(p);
        field == 11 ? define(p, name) : use(p, name);
        message info = {0};
        put_text(&info, 1, name.text);
        word next = peek_word(p);
        if (dtype_named(next.text) || !strcmp(next.text, "seq") || !strcmp(next.text, "optional")) {
            put_message(&info, 2, take_type(p));
        }
        if (p->in_function && p->depth == 1) {
            put_text(to, 5, name.text);
            free(info.data);
        } else {
            put_message(to, field, info);
        }
    } while (take(p, ','));
}

static void import(parser *p, word domain, int64_t version) {
    if (!has_word(&p->domains, domain)) {
        add_word(&p->domains, domain);
        put_raw(&p->opsets, &version, sizeof version);
    }
}

static void put_opsets(parser *p, message *to, int field) {
    import(p, (word){""}, 23);
    for (size_t i = 0; i < p->domains.size / sizeof(word); i++) {
        message opset = {0};
        put_text(&opset, 1, p->domains.data + i * sizeof(word));
        put_integer(&opset, 2, ((const int64_t *)p->opsets.data)[i]);
        put_message(to, field, opset);
    }
}

/* Writes the name of an operator or a function, and its domain. */
static void take_operator(parser *p, message *to, int name_field, int domain_field) {
    word name = take_word(p);
    char *dot = strrchr(name.text, '.');
    put_text(to, name_field, dot != NULL ? dot + 1 : name.text);
    if (dot != NULL) {
        *dot = '\0';
        put_text(to, domain_field, name.text);
        import(p, name, 1);
    }
}

/* Nodes and graphs. */
// NOLINTBEGIN(misc-no-recursion)

static message take_graph(parser *p, char closing);

static void take_attribute_list(parser *p, message *attribute) {
    if (peek(p) == '[' && p->at[1] == '"') {
        expect(p, '[');
        for (size_t i = 0; has_item(p, i, ']'); i++) {
            put_string(p, attribute, 9);
        }
        put_integer(attribute, 20, 8);
        return;
    }
    literal x = take_tensor(p);
    bool is_real = x.type->code == FLOAT;
    if (x.rank == 1) {
        put_list(p, attribute, is_real ? 7 : 8, x.elements.data, x.elements.size, x.type->size,
                 is_real, true);
    } else {
        put_list(&(parser){0}, attribute, is_real ? 2 : 3, x.elements.data, x.elements.size,
                 x.type->size, is_real, true);
    }
    put_integer(attribute, 20, (x.rank == 1 ? 6 : 1) + !is_real);
    free(x.elements.data);
}

static message take_attribute(parser *p) {
    message attribute = {0};
    put_text(&attribute, 1, take_word(p).text);
    expect(p, '=');
    if (take(p, '@')) {
        put_text(&attribute, 21, take_word(p).text);
    } else if (take(p, '{')) {
        put_message(&attribute, 6, take_graph(p, '}'));
        put_integer(&attribute, 20, 5);
    } else if (peek(p) == '"') {
        put_string(p, &attribute, 4);
        put_integer(&attribute, 20, 3);
    } else if (starts_typed_tensor(p)) {
        put_tensor_attribute(p, &attribute, take_tensor(p));
    } else {
        take_attribute_list(p, &attribute);
    }
    return attribute;
}

static void add_node(parser *p, scope *in, message node) {
    put_message(&in->nodes, p->in_function && p->depth == 1 ? 7 : 1, node);
}

static void take_constant(parser *p, scope *in, word name) {
    literal x = take_tensor(p);
    if (!p->in_function) {
        put_message(&in->initializers, x.is_sparse ? 15 : 5, tensor_proto(p, x, name.text));
        return;
    }
    message node = {0}, attribute = {0};
    put_text(&node, 2, name.text);
    put_text(&node, 4, "Constant");
    put_text(&attribute, 1, x.is_sparse ? "sparse_value" : "value");
    put_tensor_attribute(p, &attribute, x);
    put_message(&node, 5, attribute);
    add_node(p, in, node);
}

static bool starts_node(const parser *p) {
    return peek_after_word(p) == '(' || peek_after_word(p) == '<';
}

/* `node` has its outputs already. */
static void take_node(parser *p, scope *in, message node) {
    take_operator(p, &node, 4, 7);
    if (take(p, '<')) {
        for (size_t i = 0; has_item(p, i, '>'); i++) {
            put_message(&node, 5, take_attribute(p));
        }
    }
    expect(p, '(');
    for (size_t i = 0; has_item(p, i, ')'); i++) {
        word operand;
        if (starts_tensor(p)) {
            take_constant(p, in, operand = temporary(p));
        } else if (starts_node(p)) {
            message inner = {0};
            operand = temporary(p);
            put_text(&inner, 2, operand.text);
            take_node(p, in, inner);
        } else {
            use(p, operand = take_word(p));
        }
        put_text(&node, 1, operand.text);
    }
    add_node(p, in, node);
}

static void take_assignment(parser *p, scope *in) {
    message names = {0}, node = {0};
    if (starts_node(p)) {
        add_word(&names, temporary(p));
    } else {
        for (size_t i = 0; i == 0 || has_item(p, i, '='); i++) {
            add_word(&names, take_word(p));
        }
    }
    const word *outputs = (const word *)names.data;
    size_t count = names.size / sizeof(word);
    if (starts_tensor(p)) {
        take_constant(p, in, outputs[0]);
    } else {
        for (size_t i = 0; i < count; i++) {
            put_text(&node, 2, outputs[i].text);
        }
        take_node(p, in, node);
    }
    for (size_t i = 0; i < count; i++) {
        define(p, outputs[i]);
    }
    free(in->last_outputs.data);
    in->last_outputs = names;
}

static void take_function(parser *p) {
    message function = {0};
    take_operator(p, &function, 1, 10);
    if (take(p, '<')) {
        for (size_t i = 0; has_item(p, i, '>'); i++) {
            if (peek_after_word(p) == '=') {
                put_message(&function, 11, take_attribute(p));
            } else {
                put_text(&function, 6, take_word(p).text);
            }
        }
    }
    expect(p, '(');
    for (size_t i = 0; has_item(p, i, ')'); i++) {
        put_text(&function, 4, take_word(p).text);
    }
    expect(p, '{');
    p->in_function = true;
    p->depth--;
    put_fields(&function, take_graph(p, '}'));
    p->depth++;
    p->in_function = false;
    put_opsets(p, &function, 9);
    put_message(&p->trailer, 25, function);
}

static void take_statement(parser *p, scope *in) {
    if (take_keyword(p, "input")) {
        p->declares_inputs |= p->depth == 1;
        take_declarations(p, &in->inputs, 11);
    } else if (take_keyword(p, "output")) {
        take_declarations(p, &in->outputs, 12);
    } else if (take_keyword(p, "opset")) {
        word domain = take_word(p);
        import(p, domain, take_number(p).whole);
    } else if (take_keyword(p, "ir")) {
        p->ir_version = take_number(p).whole;
    } else if (take_keyword(p, "encoding")) {
        char initial = take_word(p).text[0];
        p->storage = initial == 'r' ? RAW : initial == 'p' ? PACKED : UNPACKED;
    } else if (take_keyword(p, "metadata")) {
        message entry = {0};
        put_string(p, &entry, 1);
        put_string(p, &entry, 2);
        put_message(&p->trailer, 14, entry);
    } else if (take_keyword(p, "function")) {
        take_function(p);
    } else {
        take_assignment(p, in);
    }
}

/* A GraphProto, or the nodes and outputs of a FunctionProto. */
static message take_graph(parser *p, char closing) {
    scope in = {0};
    size_t defined = p->defined.size;
    bool is_function = ++p->depth == 1 && p->in_function;
    while (peek(p) != closing) {
        take_statement(p, &in);
        take(p, ';');
    }
    p->at += closing != '\0';
    for (size_t at = 0, end = in.outputs.size == 0 ? in.last_outputs.size : 0; at < end;
         at += sizeof(word)) {
        const char *name = in.last_outputs.data + at;
        if (*name != '\0' && is_function) {
            put_text(&in.outputs, 5, name);
        } else if (*name != '\0') {
            message info = {0};
            put_text(&info, 1, name);
            put_message(&in.outputs, 12, info);
        }
    }
    free(in.last_outputs.data);
    p->defined.size = defined;
    if (!is_function) {
        put_text(&in.nodes, 2, "test");
    }
    put_fields(&in.nodes, in.initializers);
    put_fields(&in.nodes, in.inputs);
    if (--p->depth == 0 && !is_function) {
        put_fields(&in.nodes, p->inputs);
    }
    put_fields(&in.nodes, in.outputs);
    return in.nodes;
}

// NOLINTEND(misc-no-recursion)

message onnx_from_text(const char *text, const tl_tensor *const *tensors) {
    parser p = {.text = text, .at = text, .tensors = tensors, .ir_version = 10};
    message graph = take_graph(&p, '\0'), model = {0};
    put_integer(&model, 1, p.ir_version);
    put_text(&model, 2, "tests");
    put_message(&model, 7, graph);
    put_opsets(&p, &model, 8);
    put_fields(&model, p.trailer);
    free(p.defined.data);
    free(p.undefined.data);
    free(p.domains.data);
    free(p.opsets.data);
    return model;
}

onnx_literal onnx_literal_from_text(const char *text) {
    parser p = {.text = text, .at = text};
    literal x = take_tensor(&p);
    if (peek(&p) != '\0' || x.is_sparse || x.rank > TL_MAX_RANK) {
        expected(&p, "the end of a dense tensor");
    }
    onnx_literal found = {x.type->name, x.rank, .elements = x.elements};
    memcpy(found.shape, x.shape, sizeof found.shape);
    return found;
}
