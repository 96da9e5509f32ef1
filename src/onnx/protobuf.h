/* Decoding Protocol Buffers from memory or from a file. A file is read through a small window, so
 * that a tensor's bytes can go straight from the file to the tensor. */
#ifndef TL_ONNX_PROTOBUF_H
#define TL_ONNX_PROTOBUF_H

#include "io/source.h"
#include "runner/arena.h"

typedef struct tl_protobuf {
    tl_context *ctx;
    tl_source *source;  /* for input in memory, only its path, size and head are set */
    char *buffer;       /* holds the window, or is NULL for input in memory */
    const char *window; /* which is then the whole input */
    uint64_t window_start, window_bytes;
} tl_protobuf;

/* Offsets in the input. */
typedef struct tl_proto_span {
    uint64_t at, end;
} tl_proto_span;

typedef enum {
    TL_WIRE_VARINT = 0,
    TL_WIRE_FIXED64 = 1,
    TL_WIRE_BYTES = 2,
    TL_WIRE_FIXED32 = 5
} tl_wire_type;

/* One occurrence of a field. A zeroed one is absent, and reads as 0, "" or an empty message. */
typedef struct tl_proto_field {
    uint32_t count; /* in a tl_proto_message, of all its occurrences */
    tl_wire_type type;
    uint64_t value;     /* the bits of a number */
    tl_proto_span span; /* the bytes after the key and any length */
} tl_proto_field;

enum { TL_PROTO_FIELDS = 26 };

/* The last occurrence of each field, by number. Fields with higher numbers are ignored. */
typedef struct tl_proto_message {
    tl_proto_span span;
    tl_proto_field fields[TL_PROTO_FIELDS];
} tl_proto_message;

/* Fails with TL_ERR_FORMAT and a message that names the input. */
#define tl_fail_damaged(in, format, ...) \
    tl_fail_source((in)->ctx, (in)->source, "is damaged: " format, __VA_ARGS__)

/* Reads from `data`, or from the source's file if that is NULL. It lasts for the current frame. */
tl_status tl_protobuf_open(tl_context *ctx, tl_source *source, const void *data, tl_protobuf *in);

/* Opens the whole input as a message, or the message in `field`, which must not be repeated. */
tl_status tl_proto_open_input(tl_protobuf *in, tl_proto_message *message);
tl_status tl_proto_open(tl_protobuf *in, const tl_proto_field *field, tl_proto_message *message);

/* The next occurrence of field `number` in `rest`, which starts as the message's span. Call it at
 * most as often as the field's count. */
tl_status tl_proto_take(tl_protobuf *in, tl_proto_span *rest, uint32_t number,
                        tl_proto_field *field);

/* Both of those. */
tl_status tl_proto_open_next(tl_protobuf *in, tl_proto_span *rest, uint32_t number,
                             tl_proto_message *message);

/* Counts the numbers of a repeated field, packed or not, and stores the low `size` bytes of each of
 * the first `capacity`. */
tl_status tl_proto_numbers(tl_protobuf *in, const tl_proto_message *message, uint32_t number,
                           tl_wire_type type, size_t size, void *items, size_t capacity,
                           size_t *count);

/* A copy of a string, with a NUL after it. */
tl_status tl_proto_text(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena, char **text);

/* The same, but it fails unless the string is UTF-8 with no NUL. */
tl_status tl_proto_name(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                        const char **name);

/* For text that only people read: such bytes become question marks. */
tl_status tl_proto_label(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                         const char **label);

tl_status tl_proto_copy(tl_protobuf *in, tl_proto_span span, void *destination);

static inline size_t tl_span_bytes(tl_proto_span span) {
    return span.end - span.at;
}

#endif
