/* A node's attributes, which the editable graph and the model hold in the same form. */
#ifndef TL_RUNNER_ATTRIBUTE_H
#define TL_RUNNER_ATTRIBUTE_H

#include "tenlane/tensor.h"

#include <string.h>

/* Each is also its letter in an operator's declaration: see operator.h. */
typedef enum {
    TL_ATTR_INT = 'i',
    TL_ATTR_FLOAT = 'f',
    TL_ATTR_TEXT = 's',
    TL_ATTR_TENSOR = 't',
    TL_ATTR_GRAPH = 'g',
    TL_ATTR_INTS = 'I',
    TL_ATTR_FLOATS = 'F',
    TL_ATTR_TEXTS = 'S',
    TL_ATTR_REFERENCE = 'r',   /* in a function: `text` names an attribute of the call */
    TL_ATTR_UNSUPPORTED = 'u', /* `text` says what, as in "dtype string" */
    TL_ATTR_IGNORED = 'x',     /* a type, which nothing needs */
} tl_attribute_type;

typedef struct tl_attribute {
    const char *name;
    tl_attribute_type type;
    uint32_t choice; /* of a text: its index among the operator's alternatives, set on binding */
    size_t count;    /* of a list */
    union {
        int64_t integer;
        float real;
        const char *text;
        const tl_tensor *tensor; /* row-major */
        const int64_t *ints;
        const float *floats;
        const char *const *texts;
        struct tl_graph *graph;     /* in a graph */
        const struct tl_body *body; /* in a model */
    };
} tl_attribute;

/* Initialisers. */
#define TL_INT_ATTR(key, value) \
    { .name = (key), .type = TL_ATTR_INT, .integer = (value) }
#define TL_FLOAT_ATTR(key, value) \
    { .name = (key), .type = TL_ATTR_FLOAT, .real = (value) }
#define TL_TEXT_ATTR(key, value) \
    { .name = (key), .type = TL_ATTR_TEXT, .text = (value) }
#define TL_INTS_ATTR(key, items, length) \
    { .name = (key), .type = TL_ATTR_INTS, .ints = (items), .count = (length) }

/* `items` is NULL only if the list was not given, which an empty one was. */
typedef struct tl_ints {
    const int64_t *items;
    size_t count;
} tl_ints;

static inline const tl_attribute *tl_find_attribute(const tl_attribute *attributes, size_t count,
                                                    const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (attributes[i].name[0] == name[0] && strcmp(attributes[i].name, name) == 0) {
            return &attributes[i];
        }
    }
    return NULL;
}

/* The dtype of a number of ONNX's TensorProto.DataType, or 0 if we have none. */
tl_dtype tl_dtype_of_onnx(int64_t data_type);

/* ONNX's name for any such number, as in "uint16", or "unknown". */
const char *tl_onnx_dtype_name(int64_t data_type);

#endif
