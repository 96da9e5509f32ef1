/* Writing Protocol Buffers. A zeroed `message` is an empty one. It needs no Criterion. */
#ifndef TESTS_SUPPORT_PROTOBUF_H
#define TESTS_SUPPORT_PROTOBUF_H

#include <stddef.h>
#include <stdint.h>

typedef struct message {
    char *data; /* from malloc */
    size_t size, capacity;
} message;

/* These append without a key, as in a packed field. */
void put_raw(message *to, const void *data, size_t bytes);
void put_varint(message *to, uint64_t value);

void put_integer(message *to, int field, int64_t value);
/* A float or a double, by its size. */
void put_fixed(message *to, int field, const void *value, size_t bytes);
void put_bytes(message *to, int field, const void *data, size_t bytes);
void put_text(message *to, int field, const char *text);

/* Each frees `inner`. The second appends its fields to those of `to`. */
void put_message(message *to, int field, message inner);
void put_fields(message *to, message inner);

#endif
