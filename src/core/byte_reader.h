/* Reading little-endian binary data from memory, with bounds checks. */
#ifndef TL_CORE_BYTE_READER_H
#define TL_CORE_BYTE_READER_H

#include "kernels/arithmetic.h"

#include <stdbool.h>
#include <string.h>

typedef struct tl_byte_reader {
    const char *data;
    size_t bytes, at;
    /* Zero until a read runs past the end, and then the least `bytes` that would have served it.
     * All later reads fail too, so a parser can check once after several. */
    size_t needed;
} tl_byte_reader;

/* Whether `count` items of `size` bytes follow. */
static inline bool tl_byte_reader_has(tl_byte_reader *reader, size_t count, size_t size) {
    size_t end = tl_size_sum(reader->at, tl_size_product(count, size));
    if (reader->needed == 0 && end > reader->bytes) {
        reader->needed = end;
    }
    return reader->needed == 0;
}

/* Moves past them, and returns their address or NULL. */
static inline const char *tl_byte_reader_take(tl_byte_reader *reader, size_t count, size_t size) {
    if (!tl_byte_reader_has(reader, count, size)) {
        return NULL;
    }
    const char *start = reader->data + reader->at;
    reader->at += count * size;
    return start;
}

/* An unsigned number of up to 8 bytes, or zero past the end. */
static inline uint64_t tl_byte_reader_number(tl_byte_reader *reader, size_t size) {
    uint64_t number = 0;
    const char *start = tl_byte_reader_take(reader, 1, size);
    if (start != NULL) {
        memcpy(&number, start, size);
    }
    return number;
}

#endif
