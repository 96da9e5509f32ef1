/* Decoding Protocol Buffers from memory or from a file. A file is read through a small window, so
 * that a tensor's bytes go straight from the file to the tensor. */
#ifndef TL_ONNX_PROTOBUF_H
#define TL_ONNX_PROTOBUF_H

#include "io/source.h"

typedef struct tl_protobuf {
    tl_context *ctx;
    const char *name;      /* for messages: the quoted path, or words for the bytes */
    const tl_source *file; /* NULL if the window is the whole input */
    uint64_t size;
    char *buffer; /* holds a file's window */
    const char *window;
    uint64_t window_start, window_bytes;
} tl_protobuf;

/* The bytes of the input that remain of a message, a string or a packed list. */
typedef struct tl_proto_span {
    uint64_t at, end;
} tl_proto_span;

typedef enum {
    TL_WIRE_VARINT = 0,
    TL_WIRE_FIXED64 = 1,
    TL_WIRE_BYTES = 2,
    TL_WIRE_FIXED32 = 5
} tl_wire_type;

/* A field's number with its wire type. As in other decoders, a field of a known number with an
 * unexpected wire type is an unknown field. */
#define TL_PROTO_KEY(number, type) ((number) << 3 | TL_WIRE_##type)

typedef struct tl_proto_field {
    uint32_t key;       /* 0 at the end of the message */
    uint64_t value;     /* the bits of a number */
    tl_proto_span span; /* the bytes after the key and any length */
} tl_proto_field;

/* Fails with TL_ERR_FORMAT and a message that names the input. */
#define tl_fail_damaged(in, format, ...) \
    tl_fail((in)->ctx, TL_ERR_FORMAT, "%s is damaged: " format, (in)->name, __VA_ARGS__)

/* `name` must outlast the decoder. The window of a file is scratch memory. */
void tl_protobuf_from_memory(tl_context *ctx, const void *data, size_t bytes, const char *name,
                             tl_protobuf *in);
tl_status tl_protobuf_from_file(tl_context *ctx, const tl_source *file, const char *name,
                                tl_protobuf *in);

/* Takes the next field of `message`. */
tl_status tl_proto_next(tl_protobuf *in, tl_proto_span *message, tl_proto_field *field);

/* Runs the statement that follows for each `field` of a message, and returns any failure. */
#define TL_FOR_EACH_FIELD(in, message, field)                                        \
    for (tl_proto_span rest_ = (message); rest_.at < rest_.end;)                     \
        for (tl_proto_field field = {0}; (field).key == 0; (field).key = UINT32_MAX) \
            if (tl_proto_next(in, &rest_, &(field)) != TL_OK) {                      \
                return tl_failure((in)->status);                                     \
            } else

/* Takes one number of a packed list. The span of a single number is such a list too. */
tl_status tl_proto_number(tl_protobuf *in, tl_proto_span *list, tl_wire_type type, uint64_t *value);

/* Copies the span's bytes. */
tl_status tl_proto_copy(tl_protobuf *in, tl_proto_span span, void *destination);

static inline size_t tl_span_bytes(tl_proto_span span) {
    return span.end - span.at;
}

#endif
