/* Writing GGUF files field by field. */
#include "support/gguf.h"

#include <stdlib.h>
#include <string.h>

gguf_file gguf;

void gguf_put(const void *data, size_t bytes) {
    if (bytes > sizeof gguf.data - gguf.bytes) {
        abort();
    }
    memcpy(gguf.data + gguf.bytes, data, bytes);
    gguf.bytes += bytes;
}

void gguf_put_number(uint64_t number, size_t bytes) {
    gguf_put(&number, bytes);
}

void gguf_put_string(const char *text, size_t length) {
    gguf_put_number(length, 8);
    gguf_put(text, length);
}

void gguf_begin(uint64_t tensors, uint64_t pairs) {
    gguf.bytes = 0;
    gguf_put("GGUF\3\0\0\0", 8);
    gguf_put_number(tensors, 8);
    gguf_put_number(pairs, 8);
}

static void put_key(const char *key, uint32_t type) {
    gguf_put_string(key, strlen(key));
    gguf_put_number(type, 4);
}

void gguf_put_pair(const char *key, uint32_t type, uint64_t bits) {
    static const size_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1};
    put_key(key, type);
    gguf_put_number(bits, type <= GGUF_BOOL ? sizes[type] : 8);
}

void gguf_put_string_key(const char *key) {
    put_key(key, GGUF_STRING);
}

void gguf_put_array_key(const char *key, uint32_t type, uint64_t count) {
    put_key(key, GGUF_ARRAY);
    gguf_put_number(type, 4);
    gguf_put_number(count, 8);
}

void gguf_put_split(uint64_t shard, uint64_t shards, uint64_t tensors) {
    gguf_put_pair("split.no", GGUF_U16, shard);
    gguf_put_pair("split.count", GGUF_U16, shards);
    gguf_put_pair("split.tensors.count", GGUF_I32, tensors);
}

void gguf_put_tensor(const char *name, uint32_t type, uint64_t offset, const int64_t *sizes,
                     size_t rank) {
    gguf_put_string(name, strlen(name));
    gguf_put_number(rank, 4);
    for (size_t axis = 0; axis < rank; axis++) {
        gguf_put_number((uint64_t)sizes[axis], 8);
    }
    gguf_put_number(type, 4);
    gguf_put_number(offset, 8);
}

void gguf_put_data(size_t alignment, size_t bytes, uint8_t first) {
    while (gguf.bytes % alignment != 0) {
        gguf_put_number(0, 1);
    }
    for (size_t index = 0; index < bytes; index++) {
        gguf_put_number(first + index, 1);
    }
}

void gguf_model(void) {
    gguf_begin(2, 5);
    gguf_put_string_key("name");
    gguf_put_string("tiny", 4);
    gguf_put_pair("layers", GGUF_U32, 30);
    gguf_put_pair("eps", GGUF_F32, 0x3727c5ac); /* 1e-5f */
    gguf_put_array_key("tokens", GGUF_STRING, 3);
    gguf_put_string("a\0b", 3);
    gguf_put_string("", 0);
    gguf_put_string("\xff", 1);
    gguf_put_array_key("flags", GGUF_BOOL, 2);
    gguf_put("\0\1", 2);
    gguf_put_tensor("plain", GGML_I8, 0, (const int64_t[]){3, 2}, 2);
    gguf_put_tensor("blocks", GGML_Q8_0, 32, (const int64_t[]){32, 2}, 2);
    gguf_put_data(32, 6, 1);
    gguf_put_data(32, 68, 11);
}

void gguf_shard(unsigned shard, unsigned shards) {
    gguf_begin(1, 3 + (shard == 0));
    if (shard == 0) {
        gguf_put_string_key("name");
        gguf_put_string("split", 5);
    }
    gguf_put_split(shard, shards, shards);
    const char name[] = {'t', (char)('0' + shard), '\0'};
    gguf_put_tensor(name, GGML_I8, 0, (const int64_t[]){2}, 1);
    gguf_put_data(32, 2, (uint8_t)shard);
}
