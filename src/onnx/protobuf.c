/* The wire format of Protocol Buffers. */
#include "onnx/protobuf.h"

#include <string.h>

enum { WINDOW_BYTES = 16 << 10, MAX_VARINT_BYTES = 10 };

tl_status tl_protobuf_open(tl_context *ctx, tl_source *source, const void *data, tl_protobuf *in) {
    *in = (tl_protobuf){ctx, source, .window = data, .window_bytes = source->file.size};
    if (data != NULL) {
        return TL_OK;
    }
    in->window = in->buffer = tl_scratch(ctx, WINDOW_BYTES);
    in->window_bytes = 0;
    return tl_allocated(in->buffer);
}

/* The address of `bytes` of the input, which fit in the window. */
static inline tl_status look(tl_protobuf *in, uint64_t at, size_t bytes, const uint8_t **start) {
    if (at < in->window_start || at + bytes > in->window_start + in->window_bytes) {
        size_t wanted = tl_min_size(WINDOW_BYTES, in->source->file.size - at);
        in->window_bytes = 0;
        TL_TRY(tl_source_read(in->ctx, in->source, at, in->buffer, wanted));
        in->window_start = at;
        in->window_bytes = wanted;
    }
    *start = (const uint8_t *)in->window + (at - in->window_start);
    return TL_OK;
}

tl_status tl_proto_copy(tl_protobuf *in, tl_proto_span span, void *destination) {
    size_t bytes = tl_span_bytes(span);
    if (in->buffer != NULL && bytes > WINDOW_BYTES) {
        return tl_source_read(in->ctx, in->source, span.at, destination, bytes);
    }
    if (bytes != 0) {
        const uint8_t *start;
        TL_TRY(look(in, span.at, bytes, &start));
        memcpy(destination, start, bytes);
    }
    return TL_OK;
}

static tl_status malformed(tl_protobuf *in, uint64_t at) {
    return tl_fail_damaged(in, "it is not well-formed protobuf at byte %" PRIu64, at);
}

/* The `bytes` that should start `rest` go past its end. */
static tl_status overrun(tl_protobuf *in, const tl_proto_span *rest, uint64_t bytes) {
    if (rest->end == in->source->file.size && bytes <= UINT32_MAX) {
        TL_TRY(tl_source_needs(in->ctx, in->source, rest->at + bytes));
    }
    return malformed(in, rest->at);
}

static tl_status take_number(tl_protobuf *in, tl_proto_span *rest, tl_wire_type type,
                             uint64_t *value) {
    size_t most = type == TL_WIRE_VARINT ? MAX_VARINT_BYTES : type == TL_WIRE_FIXED32 ? 4 : 8;
    size_t available = tl_min_size(most, tl_span_bytes(*rest));
    const uint8_t *bytes;
    TL_TRY(look(in, rest->at, available, &bytes));
    *value = 0;
    for (size_t i = 0; i < available; i++) {
        bool is_varint = type == TL_WIRE_VARINT;
        *value |= is_varint ? (uint64_t)(bytes[i] & 0x7F) << 7 * i : (uint64_t)bytes[i] << 8 * i;
        if (is_varint ? bytes[i] < 0x80 : i + 1 == most) {
            rest->at += i + 1;
            return TL_OK;
        }
    }
    return tl_failure(available < most ? overrun(in, rest, available + 1)
                                       : malformed(in, rest->at));
}

static tl_status take_field(tl_protobuf *in, tl_proto_span *rest, uint64_t *number,
                            tl_proto_field *field) {
    uint64_t start = rest->at, key;
    TL_TRY(take_number(in, rest, TL_WIRE_VARINT, &key));
    *number = key >> 3;
    *field = (tl_proto_field){.count = 1, .type = key & 7, .span.at = rest->at};
    if (*number == 0 || (field->type > TL_WIRE_BYTES && field->type != TL_WIRE_FIXED32)) {
        return malformed(in, start);
    }
    if (field->type == TL_WIRE_BYTES) {
        uint64_t bytes;
        TL_TRY(take_number(in, rest, TL_WIRE_VARINT, &bytes));
        if (bytes > tl_span_bytes(*rest)) {
            return overrun(in, rest, bytes);
        }
        field->span.at = rest->at;
        rest->at += bytes;
    } else {
        TL_TRY(take_number(in, rest, field->type, &field->value));
    }
    field->span.end = rest->at;
    return TL_OK;
}

static tl_status open_span(tl_protobuf *in, tl_proto_span rest, tl_proto_message *message) {
    *message = (tl_proto_message){.span = rest};
    while (rest.at < rest.end) {
        uint64_t number;
        tl_proto_field field;
        TL_TRY(take_field(in, &rest, &number, &field));
        if (number < TL_PROTO_FIELDS) {
            field.count += message->fields[number].count;
            message->fields[number] = field;
        }
    }
    return TL_OK;
}

static tl_status check_bytes(tl_protobuf *in, const tl_proto_field *field) {
    return field->count == 0 || field->type == TL_WIRE_BYTES ? TL_OK
                                                             : malformed(in, field->span.at);
}

tl_status tl_proto_open_input(tl_protobuf *in, tl_proto_message *message) {
    return open_span(in, (tl_proto_span){0, in->source->file.size}, message);
}

/* Protobuf would merge the occurrences. No exporter writes them, and taking one would be wrong. */
tl_status tl_proto_open(tl_protobuf *in, const tl_proto_field *field, tl_proto_message *message) {
    TL_TRY(check_bytes(in, field));
    if (field->count > 1) {
        return tl_fail_damaged(in, "the part at byte %" PRIu64 " is there more than once",
                               field->span.at);
    }
    return open_span(in, field->span, message);
}

tl_status tl_proto_take(tl_protobuf *in, tl_proto_span *rest, uint32_t number,
                        tl_proto_field *field) {
    for (uint64_t found = 0; found != number;) {
        if (rest->at == rest->end) {
            return tl_fail_source(in->ctx, in->source, "%s", "changed while it was being read");
        }
        TL_TRY(take_field(in, rest, &found, field));
    }
    return TL_OK;
}

tl_status tl_proto_open_next(tl_protobuf *in, tl_proto_span *rest, uint32_t number,
                             tl_proto_message *message) {
    tl_proto_field field = {0};
    TL_TRY(tl_proto_take(in, rest, number, &field));
    return tl_proto_open(in, &field, message);
}

tl_status tl_proto_numbers(tl_protobuf *in, const tl_proto_message *message, uint32_t number,
                           tl_wire_type type, size_t size, void *items, size_t capacity,
                           size_t *count) {
    tl_proto_span rest = message->span;
    *count = 0;
    for (uint32_t left = message->fields[number].count; left > 0; left--) {
        tl_proto_field field = {0};
        TL_TRY(tl_proto_take(in, &rest, number, &field));
        if (field.type != type) {
            TL_TRY(check_bytes(in, &field));
        }
        /* The span of a single number is a packed list of one. */
        for (; field.span.at < field.span.end; ++*count) {
            uint64_t value;
            TL_TRY(take_number(in, &field.span, type, &value));
            if (*count < capacity) {
                memcpy((char *)items + *count * size, &value, size);
            }
        }
    }
    return TL_OK;
}

tl_status tl_proto_text(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                        char **text) {
    TL_TRY(check_bytes(in, field));
    *text = tl_arena_allocate(in->ctx, arena, tl_span_bytes(field->span) + 1, 1);
    TL_TRY(tl_allocated(*text));
    return tl_proto_copy(in, field->span, *text);
}

/* Replaces each NUL and each byte that is not UTF-8, and returns whether there was one. */
static bool mend(char *text, size_t bytes) {
    bool mended = false;
    for (size_t at = 0, length; at < bytes; at += length) {
        length = text[at] != '\0' ? tl_utf8_length(text + at, bytes - at) : 0;
        if (length == 0) {
            text[at] = '?';
            length = 1;
            mended = true;
        }
    }
    return mended;
}

tl_status tl_proto_name(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                        const char **name) {
    char *text;
    TL_TRY(tl_proto_text(in, field, arena, &text));
    *name = text;
    return mend(text, tl_span_bytes(field->span))
               ? tl_fail_damaged(in, "the name %s is not UTF-8 text", tl_quote(text).text)
               : TL_OK;
}

tl_status tl_proto_label(tl_protobuf *in, const tl_proto_field *field, tl_arena *arena,
                         const char **label) {
    char *text;
    TL_TRY(tl_proto_text(in, field, arena, &text));
    mend(text, tl_span_bytes(field->span));
    *label = text;
    return TL_OK;
}
