/* Writing Protocol Buffers. */
#include "support/protobuf.h"

#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };

void put_raw(message *to, const void *data, size_t bytes) {
    if (bytes == 0) {
        return;
    }
    if (to->data == NULL || to->size + bytes > to->capacity) {
        to->capacity = 2 * (to->size + bytes) + 32;
        char *grown = realloc(to->data, to->capacity);
        if (grown == NULL) {
            abort();
        }
        to->data = grown;
    }
    memcpy(to->data + to->size, data, bytes);
    to->size += bytes;
}

void put_varint(message *to, uint64_t value) {
    for (; value >= 0x80; value >>= 7) {
        put_raw(to, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    }
    put_raw(to, &(uint8_t){(uint8_t)value}, 1);
}

static void put_key(message *to, int field, int wire_type) {
    put_varint(to, (uint64_t)field << 3 | (uint64_t)wire_type);
}

void put_integer(message *to, int field, int64_t value) {
    put_key(to, field, VARINT);
    put_varint(to, (uint64_t)value);
}

void put_fixed(message *to, int field, const void *value, size_t bytes) {
    put_key(to, field, bytes == 4 ? FIXED32 : FIXED64);
    put_raw(to, value, bytes);
}

void put_bytes(message *to, int field, const void *data, size_t bytes) {
    put_key(to, field, BYTES);
    put_varint(to, bytes);
    put_raw(to, data, bytes);
}

void put_text(message *to, int field, const char *text) {
    put_bytes(to, field, text, strlen(text));
}

void put_message(message *to, int field, message inner) {
    put_bytes(to, field, inner.data, inner.size);
    free(inner.data);
}

void put_fields(message *to, message inner) {
    put_raw(to, inner.data, inner.size);
    free(inner.data);
}
