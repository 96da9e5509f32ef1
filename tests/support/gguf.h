/* Writing GGUF files field by field, sound or not. It needs neither Criterion nor the library. */
#ifndef TESTS_SUPPORT_GGUF_H
#define TESTS_SUPPORT_GGUF_H

#include <stddef.h>
#include <stdint.h>

/* The types of metadata, in the order of their numbers. */
enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

/* Some types of tensors. */
enum { GGML_F32 = 0, GGML_Q8_0 = 8, GGML_Q2_K = 10, GGML_Q6_K = 14, GGML_I8 = 24, GGML_I16 = 25 };

/* The file that is being written. */
typedef struct gguf_file {
    size_t bytes;
    char data[1 << 22];
} gguf_file;
extern gguf_file gguf;

/* Stands for two arguments: its bytes and their number. */
#define GGUF_BYTES gguf.data, gguf.bytes

/* Starts again, with the header of version 3. */
void gguf_begin(uint64_t tensors, uint64_t pairs);

void gguf_put(const void *data, size_t bytes);
void gguf_put_number(uint64_t number, size_t bytes);
void gguf_put_string(const char *text, size_t length);

/* A pair whose value is one number, given by its bits. */
void gguf_put_pair(const char *key, uint32_t type, uint64_t bits);

/* The start of a pair, which a string or the items must follow. */
void gguf_put_string_key(const char *key);
void gguf_put_array_key(const char *key, uint32_t type, uint64_t count);

/* The three pairs of a shard, as llama.cpp writes them. */
void gguf_put_split(uint64_t shard, uint64_t shards, uint64_t tensors);

/* The sizes start with the innermost axis. */
void gguf_put_tensor(const char *name, uint32_t type, uint64_t offset, const int64_t *sizes,
                     size_t rank);

/* Pads with zeros, and then adds the bytes `first`, `first + 1` and so on. */
void gguf_put_data(size_t alignment, size_t bytes, uint8_t first);

/* A model with metadata of several types, and the tensors "plain" (i8 [2, 3], 1 to 6) and "blocks"
 * (Q8_0 [2, 32], the bytes 11 to 78). */
void gguf_model(void);

/* One of `shards` shards, counted from 0. Each has one i8 [2] tensor, "t0" and so on, which starts
 * with the shard's number. The first has the metadata "name". */
void gguf_shard(unsigned shard, unsigned shards);

#endif
